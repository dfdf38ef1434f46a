"""Evaluates nodes for the rows of a scope: each node once, and only for the rows that need it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.compiler.ir import OPAQUE, Const, Node, Term, column, narrowed, negate
from mr_magics.compiler.runtime import memory
from mr_magics.compiler.runtime.lists import Column, Integers, Lists, as_series, positions

_BOUND_TO_A_LOOP = ("item", "position", "previous")


class Rows:
    """Rows that each stem from one row of `parent`. A method `_x` evaluates the form "x"."""

    def __init__(self, height: int, parent: Rows | None, loop: Loop | None) -> None:
        self.height, self.parent, self.loop = height, parent, loop
        self._columns: dict[Node, Column] = {}
        self._children: dict[Node, Rows] = {}

    @property
    def sources(self) -> Integers:
        """The row of the parent for each row."""
        raise NotImplementedError

    def rows_of(self, ancestor: Rows) -> Integers:
        if self is ancestor or self.parent is None:
            return np.arange(self.height)
        return self.sources if self.parent is ancestor else self.parent.rows_of(ancestor)[self.sources]

    def within(self, scope: Iterable[Any]) -> Rows:
        rows = self
        for clause in scope:
            if clause not in rows._children:
                rows._children[clause] = Loop(rows, clause) if clause.op == "each" else rows._where(clause)
            rows = rows._children[clause]
        return rows

    def release(self) -> None:
        """Free the columns now: parents and children refer to each other."""
        children, self._children, self._columns, self.loop = self._children, {}, {}, None
        for child in children.values():
            child.release()

    def series(self, term: Term) -> pl.Series:
        return as_series(self.evaluate(column(term)))

    def evaluate(self, term: Term) -> Any:
        if isinstance(term, Const):
            return term.value
        if term not in self._columns:
            result = self._compute(term)
            as_lists = isinstance(term.dtype, pl.List) and isinstance(result, pl.Series)
            self._columns[term] = Lists.of(result) if as_lists else result
        return self._columns[term]

    def _compute(self, node: Node) -> Any:
        if not self.height and node.dtype != OPAQUE:
            return pl.Series(dtype=node.dtype)
        if self.parent and node.op != "repeat" and self._comes_from_parent(node):
            inherited = self.parent.evaluate(node)
            return inherited.gather(self.sources) if isinstance(inherited, Lists) else self._take(inherited)
        if isinstance(node.op, str):
            return getattr(self, f"_{node.op}")(node, *node.args)
        return node.op(*map(self.evaluate, node.args), **node.options)

    def _comes_from_parent(self, node: Node) -> bool:
        if self.loop and self.loop.number not in node.loops:  # the same for every item
            return True
        if node.op in _BOUND_TO_A_LOOP:
            return self is not self.loop
        return node.op == "source" or self._has(node)

    def _has(self, node: Term) -> bool:
        return node in self._columns or (self.parent is not None and self.parent._has(node))

    def _take(self, inherited: pl.Series) -> pl.Series:
        raise NotImplementedError

    def _mask(self, condition: Term) -> pl.Series:
        mask: pl.Series = self.evaluate(condition)
        return mask.fill_null(False) if mask.has_nulls() else mask

    def _where(self, condition: Node) -> Rows:
        mask = self._mask(condition)
        return self if mask.all() else Subset(self, mask)

    def _not(self, _: Node, condition: Term) -> pl.Series:
        return ~self._mask(condition)

    def _repeat(self, _: Node, constant: Const) -> pl.Series:
        return memory.checked(columns.encode([constant.value]).new_from_index(0, self.height))

    def _choose(self, node: Node, condition: Term, yes: Term, no: Term) -> Column:
        taken, passed = (self.within(narrowed((), side)) for side in (condition, negate(condition)))
        if not taken.height or not passed.height:
            only = yes if taken.height else no
            return self.series(only) if node.dtype == OPAQUE else self.evaluate(column(only))
        if node.dtype != OPAQUE and not node.dtype.is_nested() and all(map(self._is_at_hand, (yes, no))):
            return self.series(yes).zip_with(self._mask(condition), self.series(no))
        order = np.empty(self.height, np.int64)
        order[taken.rows_of(self)] = np.arange(taken.height)
        order[passed.rows_of(self)] = np.arange(taken.height, self.height)
        if isinstance(node.dtype, pl.List):
            lists: Lists = taken.evaluate(yes).followed_by(passed.evaluate(no))
            return lists.gather(order)
        return columns.stacked([taken.series(yes), passed.series(no)]).gather(order)

    def _is_at_hand(self, term: Term) -> bool:
        return isinstance(term, Const) or self._has(term)

    def _collect(self, _: Node, item: Term, *scope: Term) -> Lists:
        inner = self.within(scope)
        if isinstance(inner, Loop) and inner.parent is self:
            return Lists(inner.series(item), inner.lists.lengths)
        return Lists(inner.series(item), np.bincount(inner.rows_of(self), minlength=self.height))


class Records(Rows):
    def __init__(self, height: int, inputs: Mapping[str, Column]) -> None:
        super().__init__(height, None, None)
        self._inputs = inputs

    def _source(self, node: Node) -> Column:
        name, *fields = node.options["path"]
        found: Any = self._inputs[name]
        for field in fields:
            found = found.struct.field(field)
        return found  # type: ignore[no-any-return]


class Subset(Rows):
    def __init__(self, parent: Rows, mask: pl.Series) -> None:
        super().__init__(int(mask.sum()), parent, parent.loop)
        self._kept = mask

    @cached_property
    def sources(self) -> Integers:
        return np.flatnonzero(self._kept.to_numpy())

    def _take(self, inherited: pl.Series) -> pl.Series:
        return inherited.filter(self._kept)


class Loop(Rows):
    """A row for each item of a list."""

    def __init__(self, parent: Rows, each: Node) -> None:
        self.number: int = each.options["number"]
        self.lists: Lists = parent.evaluate(each.args[0])
        self._items: pl.Series = self.lists.flat()
        memory.reserve(len(self._items) * memory.ROW_BYTES)
        super().__init__(len(self._items), parent, self)

    @cached_property
    def sources(self) -> Integers:
        return self.lists.owners()

    def _take(self, inherited: pl.Series) -> pl.Series:
        return memory.checked(inherited.gather(self.sources))

    def _item(self, *_: Term) -> pl.Series:
        return self._items

    def _position(self, *_: Term) -> pl.Series:
        return pl.Series(positions(self.lists.lengths))

    def _previous(self, _: Node, each: Term, term: Term) -> pl.Series:
        return self.series(term).shift()
