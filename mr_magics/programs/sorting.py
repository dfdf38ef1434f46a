"""The orders that a user can ask for: `sort_values`, `order_by`, and `take` of the first rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.errors import Failure, UsageError, unknown_name
from mr_magics.core.task import TaskContext
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.formats.schema.table import are_rows, named, row_fields, to_table
from mr_magics.programs.calls import Function
from mr_magics.programs.failures import failure_from, with_pair
from mr_magics.shuffle import buffers, ordering
from mr_magics.shuffle.buffers import FrameBuffer
from mr_magics.shuffle.keys import BadKey, normal_key
from mr_magics.shuffle.merge import merge, run_on_disk
from mr_magics.shuffle.ordering import ShuffleSpec, SortColumn
from mr_magics.shuffle.runs import Run

_TERM = re.compile(r"(.+?)(?:\s+(asc|desc))?", re.IGNORECASE)


@dataclass(frozen=True)
class ValueOrder:
    """Values, or what `rank` gives for them, sort as keys do."""

    rank: Function | None

    @property
    def shuffle(self) -> ShuffleSpec:
        return ShuffleSpec((SortColumn("key"), SortColumn("rank" if self.rank else "value")), group=1)

    def add_columns(self, pairs: pl.DataFrame, task: TaskContext) -> pl.DataFrame:
        if not self.rank and columns.is_plain(pairs["value"].dtype):
            return pairs
        ranks = [self._ranks(piece, task) for piece in buffers.slices(pairs, task.limits.chunk)]
        return pairs.with_columns(rank=columns.stacked(ranks)) if self.rank else pairs

    def _ranks(self, pairs: pl.DataFrame, task: TaskContext) -> pl.Series:
        task.check()
        ranks: list[Any] = []
        try:
            for value in columns.decode(pairs["value"]):
                ranks.append(normal_key(self.rank(value) if self.rank else value))
        except Exception as error:
            pair = columns.decode_pairs(pairs.slice(len(ranks), 1))[0]
            raise task.fail(with_pair(failure_from(error, "sort_values", self.rank), *pair)) from None
        return columns.encode(ranks)


@dataclass(frozen=True)
class RowOrder:
    terms: tuple[SortColumn, ...]
    schema: Schema | None

    @classmethod
    def parse(cls, text: str, schema: Schema | None) -> RowOrder:
        """Without a schema, any name may be a field of rows."""
        terms = []
        for term in str(text).split(","):
            if not (found := _TERM.fullmatch(term.strip())):
                raise UsageError(f"order_by {text!r} has an empty term; write it as 'count DESC, word'")
            terms.append(SortColumn(found[1].strip("`"), (found[2] or "").lower() == "desc"))
        order = cls(tuple(terms), schema)
        if schema:
            order.check_among(schema.names)
        return order

    def check_among(self, names: Sequence[str]) -> None:
        for term in self.terms:
            if term.name not in names:
                hint = (
                    ", or name the columns with a schema" if names == PAIR.names and not self.schema else ""
                )
                raise UsageError(f"{unknown_name('order_by column', term.name, names)}{hint}")

    def __str__(self) -> str:
        return ", ".join(f"{term.name} DESC" if term.descending else term.name for term in self.terms)

    @property
    def shuffle(self) -> ShuffleSpec:
        order = [
            column
            for i, term in enumerate(self.terms)
            for column in (SortColumn(f"missing {i}"), SortColumn(f"sort {i}", term.descending))
        ]
        return ShuffleSpec(tuple(order), group=len(order))

    def add_columns(self, pairs: pl.DataFrame, task: TaskContext) -> pl.DataFrame:
        if are_rows(pairs) and not self.schema:
            table = row_fields(pairs, [term.name for term in self.terms])
        else:
            table = dict(named(to_table(pairs, self.schema)))
            try:
                self.check_among(tuple(table))
            except UsageError as error:
                raise task.fail(Failure(str(error))) from None
        added = []
        for i, term in enumerate(self.terms):
            column = _nan_as_none(table[term.name])
            added += [column.is_null().alias(f"missing {i}"), column.alias(f"sort {i}")]
        try:
            return ordering.sortable(pairs.hstack(added), self.shuffle.order)
        except BadKey as error:
            raise task.fail(Failure(f"order by {self}: {error}")) from None


def _nan_as_none(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float64:
        return column.fill_nan(None)
    if column.dtype != columns.PICKLED:
        return column
    rows = [None if _is_missing(value) else row for row, value in enumerate(columns.decode(column))]
    return column.gather(pl.Series(rows, dtype=pl.UInt32))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | Decimal | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own, without importing it


@dataclass(frozen=True)
class Limit:
    """The first `count` rows, in the given order or else as they come."""

    count: int
    order: RowOrder | None = None

    def __str__(self) -> str:
        return f"order by {self.order}, take {self.count:,}" if self.order else f"take {self.count:,}"

    def collector(self, task: TaskContext) -> TopK:
        assert self.order
        return TopK(self.count, self.order, task)


class TopK:
    """Keeps the first rows in an order, holding few more than those. What is still too much goes to disk."""

    def __init__(self, count: int, order: RowOrder, task: TaskContext) -> None:
        self._count, self._order, self._task = count, order, task
        self._held = FrameBuffer(task.limits)
        self._runs: list[Run] = []

    def add(self, pairs: pl.DataFrame) -> None:
        held, limits = self._held, self._task.limits
        held.add(self._order.add_columns(pairs, self._task))
        if held.size > (limits.chunk if held.height > 2 * self._count else limits.buffer // 2):
            best = self._best()
            if columns.size_of(best) > limits.buffer // 4:
                self._runs.append(run_on_disk([best], self._task))
            else:
                held.add(columns.compact(best))

    def rows(self) -> Iterator[pl.DataFrame]:
        frames: Iterable[pl.DataFrame] = [self._best()] if self._held else []
        if self._runs:
            frames = merge(
                [*self._runs, run_on_disk(frames, self._task)], self._order.shuffle.order, self._task
            )
        wanted = self._count
        for frame in frames:
            yield frame[:wanted].select("key", "value")
            if (wanted := wanted - frame.height) <= 0:
                return

    def _best(self) -> pl.DataFrame:
        order = self._order.shuffle.order
        return ordering.first(ordering.concat(self._held.drain(), order), order, self._count)
