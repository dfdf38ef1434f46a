"""Rewrites that need the whole plan: they depend on what is used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from mr_magics.compiler.ir import BOOL, STR, Node, Plan, Term, made_by, negate, node
from mr_magics.compiler.regex.charsets import ASCII
from mr_magics.compiler.regex.translate import MATCHED, group_name
from mr_magics.compiler.rules.patterns import captures, matches
from mr_magics.compiler.rules.text import change_case
from mr_magics.compiler.runtime.kernels import field, is_null
from mr_magics.compiler.runtime.tokens import tokens


def optimize(plan: Plan) -> Plan:
    return _change_case_while_cutting(_capture_once(plan))


def _rewritten(plan: Plan, rewrite: Callable[[Node, list[Term]], Term | None]) -> Plan:
    """`rewrite` sees each original node with its new arguments, and gives `None` to keep its operation."""

    @cache
    def visit(term: Term) -> Any:
        if not isinstance(term, Node):
            return term
        args = list(map(visit, term.args))
        if term.op == "not":
            return negate(*args)
        return rewrite(term, args) or node(term.op, term.dtype, *args, **term.options)

    steps = [
        replace(step, scope=tuple(map(visit, step.scope)), args=tuple(map(visit, step.args)))
        for step in plan.steps
    ]
    return replace(plan, steps=steps)


def _capture_once(plan: Plan) -> Plan:
    """One pass of a pattern gives the groups that are used, no others, and whether it matched."""
    used: dict[Any, set[int]] = defaultdict(set)
    for part in plan.nodes():
        if part.op == "group":
            used[part.args[0], part.options["regex"]].add(part.options["number"])

    def rewrite(old: Node, args: list[Term]) -> Term | None:
        if old.op not in ("group", matches) or not (numbers := used.get((old.args[0], old.options["regex"]))):
            return None
        regex = old.options["regex"]
        witness = min(numbers & regex.certain_groups, default=MATCHED)
        groups = (witness, *sorted(numbers - {witness}))
        struct = pl.Struct({group_name(number): STR for number in groups})
        found = node(captures, struct, *args, regex=regex, groups=groups)
        wanted = node(field, STR, found, name=group_name(old.options.get("number", witness)))
        return wanted if old.op == "group" else negate(node(is_null, BOOL, wanted))

    return _rewritten(plan, rewrite)


def _change_case_while_cutting(plan: Plan) -> Plan:
    """`word.lower()` costs nothing if the loop uses its words in no other way."""
    cases: dict[Term, set[str | None]] = defaultdict(set)
    users: list[Any] = [*plan.nodes(), *plan.steps]
    for user in users:
        for item in user.args:
            if isinstance(item, Node) and item.op == "item":
                cases[item.args[0]].add(user.options["case"] if made_by(user, change_case) else None)

    def case_of(each: Any) -> str | None:
        fits = made_by(each.args[0], tokens) and len(cases[each]) == 1
        return next(iter(cases[each])) if fits else None

    def rewrite(old: Any, args: list[Any]) -> Term | None:
        if old.op == "each" and (case := case_of(old)):
            words = node(tokens, args[0].dtype, *args[0].args, **args[0].options, case=case)
            return node("each", old.dtype, words, **old.options)
        if old.op is change_case and made_by(old.args[0], "item") and case_of(each := old.args[0].args[0]):
            beyond_ascii = each.args[0].options["chars"] - ASCII
            return node(change_case, STR, *args, **old.options, ascii_done=True) if beyond_ascii else args[0]
        return None

    return _rewritten(plan, rewrite)
