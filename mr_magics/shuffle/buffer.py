"""Frames that wait in memory."""

from __future__ import annotations

import polars as pl

from mr_magics import columns
from mr_magics.limits import Limits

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
