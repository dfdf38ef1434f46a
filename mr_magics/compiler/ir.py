"""The intermediate form: typed nodes that compute columns, and steps that emit them.

A node is pure and never raises: where Python would raise or differ, it gives a null or nonsense, and a
`Bail` step sends that record to the interpreter. Equal nodes are one object, so nothing is computed twice.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

STR, INT, FLOAT, BOOL, NONE = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean(), pl.Null()
OPAQUE = pl.Object()  # a column that can only be passed along
DTYPE_OF: dict[type, pl.DataType] = {str: STR, int: INT, float: FLOAT, bool: BOOL, type(None): NONE}
_SURROGATE = re.compile("[\ud800-\udfff]")


def dtype_of(value: object) -> pl.DataType | None:
    """The dtype that holds this scalar unchanged, if there is one."""
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    if type(value) is str and _SURROGATE.search(value):
        return None
    return DTYPE_OF.get(type(value))


class Const:
    """Any Python object that is the same for every record."""

    loops: frozenset[int] = frozenset()

    def __init__(self, value: Any) -> None:
        self.value, self.dtype = value, dtype_of(value)
        exact = value.hex() if type(value) is float else value  # 0.0 is not -0.0
        self._identity = type(value), id(value) if self.dtype is None else exact

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is a function of the evaluated `args` and of `options`, or names a form that `Rows` knows."""

    op: Callable[..., Any] | str
    dtype: pl.DataType
    args: tuple[Term, ...]
    options: dict[str, Any]
    loops: frozenset[int]  # those whose item it depends on


Term = Node | Const
Scope = tuple[Node, ...]
"""Some rows: the records, narrowed by each condition and expanded by each "each" in turn."""

TRUE, FALSE, NULL = Const(True), Const(False), Const(None)
_nodes: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def node(op: Callable[..., Any] | str, dtype: pl.DataType, *args: Term, **options: Any) -> Node:
    loops = frozenset[int]().union(*(arg.loops for arg in args))
    if op == "each":
        loops |= {options["number"]}
    elif op == "collect":
        loops -= {clause.options["number"] for clause in args[1:] if made_by(clause, "each")}  # type: ignore[union-attr]
    with _lock:
        return _nodes.setdefault((op, dtype, args, *options.items()), Node(op, dtype, args, options, loops))


def made_by(term: object, op: object) -> bool:
    return isinstance(term, Node) and term.op == op


def column(term: Term) -> Node:
    """The term as a whole column, even if it is a constant."""
    return term if isinstance(term, Node) else node("repeat", term.dtype or OPAQUE, term)


def negate(condition: Term) -> Term:
    if isinstance(condition, Const):
        return Const(not condition.value)
    return condition.args[0] if condition.op == "not" else node("not", BOOL, condition)


def choose(condition: Term, yes: Term, no: Term, dtype: pl.DataType = BOOL) -> Term:
    """Each side is computed only for the rows that take it."""
    if isinstance(condition, Const):
        return yes if condition.value else no
    if yes == no:
        return yes
    if dtype == BOOL and (yes, no) == (TRUE, FALSE):
        return condition
    if dtype == BOOL and yes == FALSE:
        return choose(negate(condition), no, FALSE)
    return node("choose", dtype, condition, yes, no)


def all_of(*conditions: Term) -> Term:
    result: Term = TRUE
    for condition in reversed(conditions):
        result = choose(condition, result, FALSE)
    return result


def any_of(*conditions: Term) -> Term:
    return negate(all_of(*map(negate, conditions)))


def narrowed(scope: Scope, condition: Term) -> Scope:
    """`a and b` becomes two filters, so that `b` is computed only for the rows that pass `a`."""
    if isinstance(condition, Const):
        return scope if condition == TRUE else (*scope, node("repeat", BOOL, FALSE))
    if condition in scope:
        return scope
    if condition.op == "choose" and condition.args[2] == FALSE:
        return narrowed(narrowed(scope, condition.args[0]), condition.args[1])
    return (*scope, condition)


@dataclass(frozen=True)
class Step:
    """Something done for each row of a scope. `number` orders it among the other steps and the loops."""

    scope: Scope
    args: tuple[Term, ...] = ()
    number: int = 0


class Bail(Step):
    """The records that have a row here go to the interpreter."""


class Emit(Step):
    """Emits the pair `args`."""


class Count(Step):
    """Adds to a counter: `args` are its group, its name and the amount."""


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    verified: bool = False  # against the interpreter, in this task

    @cached_property
    def makes_lists(self) -> bool:
        return any(isinstance(part.dtype, pl.List) for part in self.nodes())

    def nodes(self) -> Iterator[Node]:
        pending = [term for step in self.steps for term in step.scope + step.args]
        seen = set()
        while pending:
            term = pending.pop()
            if isinstance(term, Node) and term not in seen:
                seen.add(term)
                pending += term.args
                yield term
