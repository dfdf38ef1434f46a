"""Joins the lines of small files, for programs that pay a fixed price for each batch."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.errors import TaskFailed
from mr_magics.formats.lines import Lines
from mr_magics.formats.text import LineBatch


class JoinedLines(Batch):
    def __init__(self, batches: list[LineBatch]) -> None:
        self._batches = batches
        self._starts = [0, *accumulate(map(len, batches))]
        self.size = sum(batch.size for batch in batches)

    def __len__(self) -> int:
        return self._starts[-1]

    def keys(self) -> list[Any]:
        return self.key_column().to_list()

    def values(self) -> list[Any]:
        return [value for batch in self._batches for value in batch.values()]

    def key_column(self) -> pl.Series:
        return pl.concat(batch.key_column() for batch in self._batches)

    def value_column(self) -> pl.Series:
        texts = [batch.chunk.lines for batch in self._batches]
        if all(lines.is_utf8 for lines in texts):
            return Lines(b"".join(lines.terminated() for lines in texts), eager=True).column()
        return pl.concat(columns.align([batch.value_column() for batch in self._batches]))

    def pair(self, row: int) -> tuple[Any, Any]:
        batch, row = self._source(row)
        return batch.pair(row)

    def file_of(self, row: int) -> str | None:
        return self._source(row)[0].file

    def line(self, row: int) -> int | None:
        batch, row = self._source(row)
        return batch.line(row)

    def _source(self, row: int) -> tuple[Batch, int]:
        place = bisect.bisect_right(self._starts, row) - 1
        return self._batches[place], row - self._starts[place]


def join_small(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same records, with each stretch of small text batches as one of at most `size` bytes."""
    waiting: list[LineBatch] = []
    room = size
    try:
        for batch in filter(len, batches):
            length = len(batch.chunk.lines.data) if type(batch) is LineBatch else size
            if waiting and (length > room or length > size // 2):
                yield JoinedLines(waiting)
                waiting, room = [], size
            if isinstance(batch, LineBatch) and length <= size // 2:
                waiting.append(batch)
                room -= length
            else:
                yield batch
    except TaskFailed:  # an earlier record may be the first bad one
        yield from [JoinedLines(waiting)] if waiting else ()
        raise
    yield from [JoinedLines(waiting)] if waiting else ()
