"""Frames that wait in memory or on disk, and cutting them by bytes."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.limits import Limits
from mr_magics.shuffle.ordering import Rows

_MIXED_ROW_BYTES = 200  # while columns of different kinds are pickled to match


class FrameBuffer:
    """Its `size` is honest: small frames, which may be cut from much larger ones, are soon copied."""

    def __init__(self, limits: Limits) -> None:
        self.size = self.height = 0
        self._limits = limits
        self._frames: list[pl.DataFrame] = []
        self._loose: list[int] = []  # places in `_frames`
        self._kinds: set[tuple[pl.DataType, ...]] = set()

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def is_loose(self) -> bool:
        """Whether the next small frame starts a round of copying."""
        return len(self._loose) >= self._limits.loose_frames

    def is_too_long_to_mix(self, frame: pl.DataFrame) -> bool:
        """Whether with this frame the rows would differ in kind, and be too many to bring to one."""
        many = self.height * _MIXED_ROW_BYTES > self._limits.buffer
        return many and self._kinds != {tuple(frame.dtypes)}

    def add(self, frame: pl.DataFrame) -> None:
        if self.is_loose:
            for place in self._loose:
                self._frames[place] = columns.compact(self._frames[place])
            self._loose.clear()
        size = columns.size_of(frame)
        if size < self._limits.chunk:
            self._loose.append(len(self._frames))
        self._frames.append(frame)
        self._kinds.add(tuple(frame.dtypes))
        self.size, self.height = self.size + size, self.height + frame.height

    def drain(self) -> list[pl.DataFrame]:
        frames, self._frames, self._loose = self._frames, [], []
        self.size = self.height = 0
        self._kinds.clear()
        return frames


class Spool(Sequence[pl.DataFrame]):
    """Keeps the first `memory` bytes in memory, and the rest in a nameless file that goes when it does."""

    def __init__(self, memory: int, folder: str | None) -> None:
        self.heights: list[int] = []
        self._room, self._folder = memory, folder
        self._entries: list[pl.DataFrame | tuple[int, int]] = []
        self._file: IO[bytes] | None = None

    def append(self, frame: pl.DataFrame) -> None:
        self.heights.append(frame.height)
        self._room -= columns.size_of(frame)
        if self._room >= 0:
            self._entries.append(frame)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._entries.append((self._file.seek(0, os.SEEK_END), self._file.write(columns.to_bytes(frame))))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        entry = self._entries[index]
        if not isinstance(entry, tuple):
            return entry
        assert self._file is not None
        self._file.seek(entry[0])
        return columns.from_bytes(self._file.read(entry[1]))


def _value_sizes(column: pl.Series) -> Rows:
    if isinstance(column.dtype, pl.Struct):
        return row_sizes(column.struct.unnest())
    if column.dtype == pl.String:
        return column.str.len_bytes().fill_null(0).to_numpy().astype(np.int64) + columns.VIEW_BYTES
    if column.dtype == pl.Binary:
        return column.bin.size().fill_null(0).to_numpy().astype(np.int64) + columns.VIEW_BYTES
    if isinstance(column.dtype, pl.List):
        lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
        return lengths * (int(column.estimated_size()) // max(1, int(lengths.sum())) + columns.VIEW_BYTES)
    return np.full(len(column), 8)


def row_sizes(frame: pl.DataFrame) -> Rows:
    return sum(map(_value_sizes, frame), start=np.zeros(frame.height, dtype=np.int64))


def boundaries(sizes: Rows, size: int) -> list[int]:
    """The first row of each slice of about `size` bytes, and then the number of rows.

    >>> boundaries(np.array([60, 60, 30, 500, 10]), 100)
    [0, 2, 4, 5]
    """
    slice_of_row = (np.cumsum(sizes) - sizes) // size
    return [0, *(np.flatnonzero(np.diff(slice_of_row)) + 1).tolist(), len(sizes)]


def slices(frame: pl.DataFrame, size: int) -> Iterator[pl.DataFrame]:
    """Slices that exceed `size` by at most their last row. One at a time, as a slice may copy its text."""
    if columns.size_of(frame) > size:
        yield from (frame[start:end] for start, end in pairwise(boundaries(row_sizes(frame), size)))
    elif frame.height:
        yield frame
