"""A list of frames that overflows to disk."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO, Any

import polars as pl

from mr_magics import columns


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
