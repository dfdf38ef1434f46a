"""Writes a map's output as sorted runs in one file, and reads a key range of them back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import polars as pl

from mr_magics.errors import TaskAbort
from mr_magics.limits import Limits
from mr_magics.shuffle import ordering, slicing
from mr_magics.shuffle.blocks import Block, BlockFile, BlockWriter
from mr_magics.shuffle.ranges import KEY_PREFIX, SAMPLES, KeyRange, Sample, thin
from mr_magics.shuffle.spec import ShuffleSpec

UNFOLDED, ABANDONED = "unfolded", "abandoned"


class CannotFold(TaskAbort):
    """Values that do not fold came after others were folded."""


@dataclass(frozen=True)
class Runs:
    """What a map has written."""

    file: BlockFile | None
    samples: list[Sample]
    folded_as: str | None  # a kind of fold, UNFOLDED or ABANDONED; `None` if it goes with any


class RunWriter:
    def __init__(self, blocks: BlockWriter, spec: ShuffleSpec, limits: Limits) -> None:
        self.runs = 0
        self._blocks, self._spec, self._limits = blocks, spec, limits
        self._samples: list[Sample] = []

    @property
    def samples(self) -> list[Sample]:
        return thin(self._samples)

    def add_run(self, frame: pl.DataFrame) -> None:
        """Write a frame that is sorted and not empty."""
        sizes = slicing.row_sizes(frame)
        edges = slicing.boundaries(sizes, self._limits.block)
        first_keys = self._keys(frame, np.array(edges[:-1]))
        last_keys = self._keys(frame, np.array(edges[1:]) - 1)
        for (start, end), first, last in zip(pairwise(edges), first_keys, last_keys, strict=True):
            self._blocks.add(frame[start:end], self.runs, first, last)
        self.runs += 1
        self._sample(frame, np.cumsum(sizes))

    def _keys(self, frame: pl.DataFrame, rows: ordering.Rows) -> list[bytes]:
        return [key[:KEY_PREFIX] for key in ordering.row_keys(frame, rows, self._spec.grouping)]

    def _sample(self, frame: pl.DataFrame, ends: ordering.Rows) -> None:
        spacing = ends[-1] / SAMPLES
        rows, hits = np.unique(
            np.searchsorted(ends, (np.arange(SAMPLES) + 0.5) * spacing), return_counts=True
        )
        self._samples += map(Sample, self._keys(frame, rows), (hits * spacing).tolist())


@dataclass(frozen=True)
class Run:
    """Sorted frames, read on demand."""

    frames: Iterable[pl.DataFrame]
    size: int
    largest_frame: int


def runs_in_range(file: BlockFile, keys: KeyRange, spec: ShuffleSpec, limits: Limits) -> list[Run]:
    wanted = (block for block in file.index() if keys.overlaps(block.first_key, block.last_key))
    runs = [list(blocks) for _, blocks in groupby(wanted, lambda block: block.run)]
    return [
        Run(
            _read_range(file, blocks, keys, spec, limits),
            size=sum(block.size for block in blocks),
            largest_frame=max(block.size for block in blocks),
        )
        for blocks in runs
    ]


def _read_range(
    file: BlockFile, blocks: list[Block], keys: KeyRange, spec: ShuffleSpec, limits: Limits
) -> Iterator[pl.DataFrame]:
    for block, frame in zip(blocks, file.frames(blocks, limits.block), strict=True):
        if block.last_key >= keys.high:
            frame = frame[: ordering.rows_before(frame, keys.high, spec.grouping)]
        if block.first_key < keys.low:
            frame = frame[ordering.rows_before(frame, keys.low, spec.grouping) :]
        if frame.height:
            yield frame
