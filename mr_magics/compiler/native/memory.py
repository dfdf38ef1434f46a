"""Python's hold on a machine: its memory, the calls into it, and values to and from its packed format."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from mr_magics.compiler.native import jit
from mr_magics.compiler.native.lowering.ir import PADDING
from mr_magics.compiler.native.runtime import loops, python
from mr_magics.compiler.native.runtime.machine import Machine, Region
from mr_magics.compiler.native.runtime.text import BOOKMARK_BYTES, BOOKMARKS

SLACK = 1 << 20
"""After each region, for what is written before its room is checked."""
LEAST_REGION = 1 << 18
LARGEST_PAIR = 2**31  # its sizes take 32 bits
_HUGE_PAGE = 2 << 20


class Buffer:
    """Zeros that take memory only once they are written, with room to read and write past their end."""

    def __init__(self, size: int) -> None:
        self.size = size + 7 & -8
        if sys.platform == "win32":
            self._map = mmap.mmap(-1, self.size + SLACK)
        else:
            self._map = mmap.mmap(-1, self.size + SLACK, mmap.MAP_PRIVATE)
        # The start stays cheap for small jobs.
        if sys.platform != "win32" and hasattr(mmap, "MADV_HUGEPAGE") and size > 2 * _HUGE_PAGE:
            with contextlib.suppress(OSError):
                self._map.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE // 4)
        self.start = address_of(self._map)

    def lend(self, region: Region) -> None:
        region.start = region.at = self.start
        region.end = self.start + self.size

    def view(self, start: int, end: int) -> memoryview:
        return memoryview(self._map)[start - self.start : end - self.start]


def address_of(data: Any) -> int:
    """It is good for as long as the object lives."""
    if type(data) is bytes:
        return id(data) + bytes.__basicsize__ - 1
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])


def padded(data: bytes | memoryview) -> bytes:
    """A copy that compiled code may read."""
    return b"".join((data, bytes(PADDING)))


def readable(data: bytes | memoryview) -> bytes:
    """No copy is needed where reading past the end stays within a page."""
    room = -(address_of(data) + len(data)) % mmap.PAGESIZE
    return data if isinstance(data, bytes) and data and room >= PADDING else padded(data)


class Runtime:
    """A machine whose regions are sized by `room`, the bytes that one record or group may take."""

    def __init__(self, room: int, stop: ctypes.c_int64) -> None:
        self.machine = machine = Machine()
        self.address, self.room, self._stop = ctypes.addressof(machine), max(room, LEAST_REGION), stop
        machine.stop, machine.largest_pair = ctypes.addressof(stop), LARGEST_PAIR
        self._buffers = {name: Buffer(self.room // share) for name, share in _SHARES.items()}
        for name, buffer in self._buffers.items():
            buffer.lend(getattr(machine, name))
        self._bookmarks = ctypes.create_string_buffer(BOOKMARKS * BOOKMARK_BYTES)
        machine.bookmarks = ctypes.addressof(self._bookmarks)
        self.call(python.forget_answers)
        self.take_counts()

    def call(self, function: Callable[..., Any], *arguments: int) -> int:
        """An `@entry` function, during which other threads run. A negative result is a status."""
        return jit.entry_point(function)(self.address, *arguments)

    def call_with_gil(self, function: Callable[..., Any], *arguments: int) -> int:
        return jit.entry_point(function, True)(self.address, *arguments)

    def take_counts(self) -> dict[tuple[str, str], int]:
        found: list[Any] = []
        self.call_with_gil(loops.take_counts, id(found))
        return dict(zip(found[::2], found[1::2], strict=True))

    def pairs_view(self, start: int, end: int) -> memoryview:
        return self._buffers["pairs"].view(start, end)

    def enlarge_pairs(self, size: int) -> None:
        """Gives the region for pairs this size, and keeps what it has."""
        pairs, larger = self.machine.pairs, Buffer(size)
        used = pairs.at - pairs.start
        ctypes.memmove(larger.start, pairs.start, used)
        larger.lend(pairs)
        pairs.at, self._buffers["pairs"] = pairs.start + used, larger

    def pack(self, values: list[Any]) -> bytes:
        """One after the other, and padded."""
        return self.packed_by(lambda: self.call_with_gil(python.pack_values, id(values)) >= 0)

    def packed_by(self, write: Callable[[], bool]) -> bytes:
        """What it adds to the region for pairs, which grows until it says that all has fitted."""
        pairs = self.machine.pairs
        while True:
            used = pairs.at - pairs.start
            try:
                if write():
                    return padded(self.pairs_view(pairs.start + used, pairs.at))
            finally:
                pairs.at = pairs.start + used
            self.enlarge_pairs(4 * (pairs.end - pairs.start))

    def unpack(self, at: int, count: int) -> list[Any]:
        values: list[Any] = []
        self.call_with_gil(python.unpack_values, at, count, id(values))
        return values


_SHARES = {"arena": 1, "pairs": 2, "answers": 4, "counts": 8, "names": 8}
