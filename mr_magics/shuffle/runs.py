"""A map's output as sorted runs in one file, and the key ranges that reducers read back from it."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from mr_magics.core.errors import TaskAbort
from mr_magics.core.limits import Limits
from mr_magics.shuffle import buffers, ordering
from mr_magics.shuffle.blocks import Block, BlockFile, BlockWriter
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.shuffle.ordering import ShuffleSpec

SAMPLES = 128
KEY_PREFIX = 256
"""Indexes and samples keep only this much of a key. Bounds are no longer, so comparisons still hold."""

UNFOLDED, ABANDONED = "unfolded", "abandoned"


class Sample(NamedTuple):
    key: bytes
    size: float  # the bytes that it stands for


class KeyRange(NamedTuple):
    """From `low` up to, but not including, `high`."""

    low: bytes = b""
    high: bytes = b"\xff" * (KEY_PREFIX + 1)

    def overlaps(self, first_key: bytes, last_key: bytes) -> bool:
        return self.low <= last_key and first_key < self.high and self.low < self.high


def thin(samples: list[Sample]) -> list[Sample]:
    if len(samples) <= SAMPLES:
        return samples
    size = sum(sample.size for sample in samples) / SAMPLES
    return [Sample(key, size) for key in _quantiles(samples, ((i + 0.5) / SAMPLES for i in range(SAMPLES)))]


def balanced_ranges(samples: list[Sample], count: int) -> list[KeyRange]:
    """Exactly `count` ranges, of about equal bytes. A hot key leaves some of them empty.

    >>> samples = [Sample(b"a", 10), Sample(b"b", 10), Sample(b"c", 15), Sample(b"d", 5)]
    >>> ranges = balanced_ranges(samples, 2)
    >>> [keys.low for keys in ranges], size_in_ranges(samples, ranges)
    ([b'', b'c'], [20, 20])
    """
    shares = [i / count for i in range(1, count)]
    return _between(_quantiles(samples, shares) if samples else [b""] * len(shares))


def partition_ranges(count: int) -> list[KeyRange]:
    return _between([sort_bytes(partition) for partition in range(1, count)])


def size_in_ranges(samples: list[Sample], ranges: list[KeyRange]) -> list[int]:
    """An estimate of the bytes in each."""
    highs, sizes = [keys.high for keys in ranges], [0.0] * len(ranges)
    for sample in samples:
        sizes[bisect.bisect_right(highs, sample.key)] += sample.size
    return list(map(round, sizes))


def _quantiles(samples: list[Sample], shares: Iterable[float]) -> list[bytes]:
    samples = sorted(samples)
    ends = list(accumulate(sample.size for sample in samples))
    return [samples[bisect.bisect_right(ends, share * ends[-1])].key for share in shares]


def _between(bounds: list[bytes]) -> list[KeyRange]:
    everything = KeyRange()
    return [KeyRange(*ends) for ends in pairwise([everything.low, *bounds, everything.high])]


class CannotFold(TaskAbort):
    """Values that do not fold came after others were folded."""


@dataclass(frozen=True)
class Runs:
    """What a map has written."""

    file: BlockFile | None
    samples: list[Sample]
    folded_as: str | None  # a kind of fold, UNFOLDED or ABANDONED; `None` if it goes with any

    @property
    def is_folded(self) -> bool:
        """Or was, until it had to be abandoned."""
        return self.folded_as not in (None, UNFOLDED)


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
        sizes = buffers.row_sizes(frame)
        edges = buffers.boundaries(sizes, self._limits.block)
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
