"""Consecutive rows of part files, which can be cut anywhere and sent to a worker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

import polars as pl

from mr_magics.batch import Batch, PairBatch
from mr_magics.shuffle.blocks import BlockFile
from mr_magics.task import Task


class Span(NamedTuple):
    file: BlockFile
    start: int
    stop: int

    def frames(self) -> Iterator[pl.DataFrame]:
        index = self.file.index()
        starts = [0, *accumulate(block.rows for block in index)]
        wanted = [i for i in range(len(index)) if starts[i] < self.stop and starts[i + 1] > self.start]
        for i, frame in zip(wanted, self.file.frames([index[i] for i in wanted]), strict=True):
            yield frame[max(0, self.start - starts[i]) : self.stop - starts[i]]


@dataclass(frozen=True)
class Rows:
    """Iterating gives frames of pairs. It is also a split, for the next step to read."""

    spans: tuple[Span, ...] = ()
    file: None = None

    @classmethod
    def of(cls, files: Iterable[BlockFile]) -> Rows:
        return cls(tuple(Span(file, 0, file.rows) for file in files if file.rows))

    @property
    def count(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def size(self) -> int:
        return sum(span.file.size * (span.stop - span.start) // span.file.rows for span in self.spans)

    def between(self, start: int, stop: int) -> Rows:
        spans = []
        for span in self.spans:
            length = span.stop - span.start
            if max(start, 0) < min(stop, length):
                spans.append(Span(span.file, span.start + max(start, 0), span.start + min(stop, length)))
            start, stop = start - length, stop - length
        return Rows(tuple(spans))

    def cut(self, pieces: int) -> list[Rows]:
        count = self.count
        return [self.between(*ends) for ends in pairwise(count * i // pieces for i in range(pieces + 1))]

    def cut_by_size(self, size: int) -> list[Rows]:
        return self.cut(max(1, min(self.count, ceil(self.size / size))))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for span in self.spans:
            yield from span.frames()

    def read(self, task: Task) -> Iterator[Batch]:
        size, count = self.size, self.count
        for frame in self:
            yield PairBatch(frame, size * frame.height // count)
