"""Joins the batches of small files, for programs that pay a fixed price for each batch."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.errors import TaskFailed
from mr_magics.task import Task


class Joined(Batch):
    """Consecutive batches of one `form`, from any files."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches, self.form = batches, batches[0].form
        self._starts = [0, *accumulate(map(len, batches))]
        self.size = sum(batch.size for batch in batches)

    def __len__(self) -> int:
        return self._starts[-1]

    def keys(self) -> list[Any]:
        return [key for batch in self._batches for key in batch.keys()]  # noqa: SIM118

    def values(self) -> list[Any]:
        return [value for batch in self._batches for value in batch.values()]

    def key_column(self) -> pl.Series:
        return columns.stacked([batch.key_column() for batch in self._batches])

    def value_column(self) -> pl.Series:
        return type(self._batches[0]).value_column_of(self._batches)

    def file_column(self) -> pl.Series:
        files = columns.encode([batch.file for batch in self._batches])
        return files.gather(np.repeat(np.arange(len(files)), np.diff(self._starts)))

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


def join_small(batches: Iterable[Batch], task: Task) -> Iterator[Batch]:
    """The same records, with each stretch of small batches as one. The caller maps each before the next."""
    stretch = _Stretch(task)
    try:
        for batch in filter(len, batches):
            if not stretch.goes_on_with(batch):
                yield from stretch.end()
            if _is_small(batch, task):
                stretch.add(batch)
            else:
                yield batch
    except TaskFailed:  # an earlier record may be the first bad one
        yield from stretch.end()
        raise
    yield from stretch.end()


def _is_small(batch: Batch, task: Task) -> bool:
    return batch.form is not None and batch.weight <= task.limits.chunk // 2


class _Stretch:
    """Batches that wait while the reader runs ahead. A bad record that it meets ends the stretch."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._batches: list[Batch] = []
        self._weight = self._bad_records = 0

    def goes_on_with(self, batch: Batch) -> bool:
        if not self._batches or batch.form != self._batches[0].form:
            return False
        fits = _is_small(batch, self._task) and self._weight + batch.weight <= self._task.limits.chunk
        return fits and len(self._task.bad_records) == self._bad_records

    def add(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._weight += batch.weight
        self._bad_records = len(self._task.bad_records)

    def end(self) -> Iterator[Batch]:
        batches, self._batches, self._weight = self._batches, [], 0
        if not batches:
            return
        later = self._task.take_back_rejections(self._bad_records)  # the mapper's come before these
        yield Joined(batches) if len(batches) > 1 else batches[0]
        for failure in later:
            self._task.reject(failure)
