"""A column of lists as spans of one flat column, so that repeating or slicing a list copies no items."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mr_magics import columns
from mr_magics.compiler.runtime import memory

Integers = NDArray[np.int64]


def integers(column: pl.Series) -> Integers:
    return (column.fill_null(0) if column.has_nulls() else column).to_numpy().astype(np.int64, copy=False)


def positions(lengths: Integers) -> Integers:
    """0, 1, ... afresh for each of these lengths."""
    memory.reserve(lengths.sum(dtype=float) * memory.ROW_BYTES)
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class Lists:
    """Without `starts`, the lists lie end to end and fill `items`."""

    def __init__(self, items: pl.Series, lengths: Integers, starts: Integers | None = None) -> None:
        self.items, self._lengths, self._starts = items, lengths, starts

    @staticmethod
    def of(column: pl.Series) -> Lists:
        return Lists(column.explode(empty_as_null=False, keep_nulls=False), integers(column.list.len()))

    @staticmethod
    def across(fields: Sequence[pl.Series], lengths: Integers) -> Lists:
        """For each row, a list of its first fields."""
        height, width = len(lengths), len(fields)
        order = np.arange(height * width).reshape(width, height).T.ravel()
        return Lists(pl.concat(fields).gather(order), lengths, np.arange(height) * width)

    @property
    def lengths(self) -> Integers:
        return self._lengths

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.lengths) - self.lengths if self._starts is None else self._starts

    def gather(self, rows: Integers) -> Lists:
        return Lists(self.items, self.lengths[rows], self.starts[rows])

    def followed_by(self, other: Lists) -> Lists:
        starts = np.concatenate([self.starts, other.starts + len(self.items)])
        return Lists(
            pl.concat([self.items, other.items]), np.concatenate([self.lengths, other.lengths]), starts
        )

    def flat(self) -> pl.Series:
        """The items of each list in turn."""
        if self._starts is None:
            return self.items
        within = positions(self.lengths)
        return memory.checked(self.items.gather(within + np.repeat(self._starts, self.lengths)))

    def owners(self) -> Integers:
        """The row of each flat item."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def to_series(self) -> pl.Series:
        frame = pl.DataFrame({"item": self.flat(), "owner": pl.Series(self.owners()).set_sorted()})
        filled = frame.group_by("owner", maintain_order=True).agg("item")["item"]
        with_empty = pl.concat([self.items.clear().implode().alias("item"), filled])
        return with_empty.gather(np.cumsum(self.lengths > 0) * (self.lengths > 0))

    def to_python(self) -> list[list[Any]]:
        items, ends = columns.decode(self.flat()), np.cumsum(self.lengths).tolist()
        return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]


Column = pl.Series | Lists


def as_series(column: Column) -> pl.Series:
    return column.to_series() if isinstance(column, Lists) else column
