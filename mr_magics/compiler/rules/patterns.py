"""The functions of `re`, the methods of a compiled pattern, and matches."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import BOOL, NULL, STR, Const, Node, Term, column, negate, node
from mr_magics.compiler.regex.translate import Regex, group_name, translate
from mr_magics.compiler.regex.tree import END_OR_FINAL_NEWLINE
from mr_magics.compiler.rules import lists
from mr_magics.compiler.rules.table import FUNCTIONS, METHODS, apply, method, perform
from mr_magics.compiler.rules.text import STRINGS, native, text
from mr_magics.compiler.runtime.kernels import is_null, non_ascii_rows, patched
from mr_magics.compiler.runtime.tokens import separator_for, tokens
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Object, Record, Value, constant, select

_ZERO = Const(0)


@dataclass(frozen=True)
class Match(Object):
    subject: Term
    regex: Regex


def matches(subject: pl.Series, *, regex: Regex) -> pl.Series:
    return subject.str.contains(regex.syntax())


def captures(subject: pl.Series, *, regex: Regex, groups: tuple[int, ...]) -> pl.Series:
    """A field for each group. The first takes part in every match."""
    found = subject.str.extract_groups(regex.syntax(groups, narrow=True))
    witness = found.struct.field(group_name(groups[0]))
    if not regex.narrowed or not witness.has_nulls():
        return found
    rows = np.flatnonzero(witness.is_null().to_numpy())
    return patched(found, rows, subject.gather(rows).str.extract_groups(regex.syntax(groups)))


def _is_undisputed(subject: pl.Series, *, disputed: str) -> pl.Series:
    rows, result = non_ascii_rows(subject), np.ones(len(subject), bool)
    result[rows] = ~subject.gather(rows).str.contains(disputed).to_numpy()
    return pl.Series(result)


def _guarded(b: Builder, regex: Regex, subject: Value) -> Node:
    whole = column(text(subject))
    if END_OR_FINAL_NEWLINE in regex.anchors:
        b.guard(negate(node(native, BOOL, whole, Const("\n"), name="ends_with")))
    if regex.disputed:
        b.guard(node(_is_undisputed, BOOL, whole, disputed=regex.disputed))
    return whole


def _match(how: str, b: Builder, pattern: Value, /, string: Value) -> Value:
    regex = translate(constant(pattern, re.Pattern), how)
    subject = _guarded(b, regex, string)
    return select(node(matches, BOOL, subject, regex=regex), Match(subject, regex), NULL)


def _group(match: Match, number: int, default: Value = NULL) -> Value:
    # "group" is a promise: `optimize` makes one capture of all the groups that turn out to be used.
    found = node("group", STR, match.subject, regex=match.regex, number=number)
    return (
        found if number in match.regex.certain_groups else select(node(is_null, BOOL, found), default, found)
    )


@method(Match, "group")
def group(b: Builder, match: Match, /, *names: Value) -> Value:
    pattern, found = match.regex.pattern, []
    for name in (constant(name, int, str) for name in names or [_ZERO]):
        number = pattern.groupindex.get(name, -1) if isinstance(name, str) else int(name)
        b.guard(Const(0 <= number <= pattern.groups))
        found.append(_group(match, number))
    return found[0] if len(found) == 1 else Items(tuple, tuple(found))


@method(Match, "groups")
def _groups(b: Builder, match: Match, /, default: Value = NULL) -> Items:
    return Items(tuple, tuple(_group(match, i + 1, default) for i in range(match.regex.pattern.groups)))


@method(Match, "groupdict")
def _groupdict(b: Builder, match: Match, /, default: Value = NULL) -> Value:
    numbers = match.regex.pattern.groupindex
    return Record(tuple(numbers), tuple(_group(match, number, default) for number in numbers.values()))


def _findall(b: Builder, pattern: Value, /, string: Value) -> Value:
    regex = translate(compiled := constant(pattern, re.Pattern))
    if regex.run_of and separator_for(regex.run_of) and compiled.groups == 0:
        return node(tokens, STRINGS, text(string), chars=regex.run_of)
    if regex.may_be_empty or (regex.anchors and compiled.groups):
        several = pl.Struct({str(i): STR for i in range(compiled.groups)})
        return b.in_python(
            compiled.findall, pl.List(several) if compiled.groups > 1 else STRINGS, text(string)
        )
    found = node(native, STRINGS, _guarded(b, regex, string), Const(regex.syntax()), name="extract_all")

    def groups_in(matched: Value) -> Value:  # with no anchors, the match alone decides its groups
        groups = _groups(b, Match(text(matched), translate(compiled, "fullmatch")), Const(""))
        return groups.items[0] if len(groups.items) == 1 else groups

    return lists.mapped(b, found, groups_in) if compiled.groups else found


def _split(b: Builder, pattern: Value, /, string: Value, maxsplit: Value = _ZERO) -> Value:
    regex = translate(compiled := constant(pattern, re.Pattern))
    if not regex.certain_groups >= set(range(compiled.groups + 1)):
        raise Unsupported("splits at a pattern with an optional group")
    if constant(maxsplit, int) or regex.may_be_empty or compiled.groups:
        return b.in_python(compiled.split, STRINGS, text(string), Const(constant(maxsplit, int)))
    return node(
        native, STRINGS, _guarded(b, regex, string), Const(regex.syntax()), name="split", literal=False
    )


def _sub(b: Builder, pattern: Value, /, repl: Value, string: Value, count: Value = _ZERO) -> Value:
    regex = translate(compiled := constant(pattern, re.Pattern))
    if constant(count, int) or regex.may_be_empty or "\\" in constant(repl, str):
        return b.in_python(compiled.sub, STR, text(repl), text(string), Const(constant(count, int)))
    literal = Const(constant(repl, str).replace("$", "$$"))
    return node(native, STR, _guarded(b, regex, string), Const(regex.syntax()), literal, name="replace_all")


def _module_function(
    name: str, most: int, b: Builder, pattern: Value, /, *args: Value, **named: Value
) -> Value:
    """`re.name(pattern, ..., flags)` is `re.compile(pattern, flags).name(...)`."""
    flags = [*args[most:], *([named.pop("flags")] if "flags" in named else [])]
    compiled = perform(b, re.compile, pattern, *flags)
    return apply(b, METHODS[re.Pattern, name], None, [compiled, *args[:most]], named)


_RULES: dict[str, Any] = {
    **{how: (partial(_match, how), 1) for how in ("match", "search", "fullmatch")},
    "findall": (_findall, 1),
    "split": (_split, 2),
    "sub": (_sub, 3),
}
for _name, (_rule, _most) in _RULES.items():
    METHODS[re.Pattern, _name] = _rule
    FUNCTIONS[getattr(re, _name)] = partial(_module_function, _name, _most)
