"""Stretches of memory that the runtime goes through, and the entries of a run in them."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mr_magics.compiler.native.lowering.ir import PADDING
from mr_magics.compiler.native.memory import Runtime, address_of, readable
from mr_magics.compiler.native.runtime.shuffle import merge
from mr_magics.shuffle.runs import KEY_PREFIX


@dataclass(frozen=True)
class GroupEntry:
    """Addresses of its parts."""

    sort_bytes: int
    key: int
    values: int
    end: int
    count: int
    is_open: bool  # the next entry has more of this group

    @classmethod
    def at(cls, address: int) -> GroupEntry:
        head, numbers, number, shift = ctypes.string_at(address, 32), [], 0, 0
        for byte in head:
            number, shift, address = number | (byte & 127) << shift, shift + 7, address + 1
            if byte < 128:
                numbers.append(number)
                number = shift = 0
                if len(numbers) == 4:
                    break
        key, values = address + numbers[0], address + numbers[0] + numbers[1]
        return cls(address, key, values, values + numbers[3], numbers[2] >> 1, bool(numbers[2] & 1))

    @property
    def prefix(self) -> bytes:
        """As much of its sort bytes as an index keeps."""
        return ctypes.string_at(self.sort_bytes, min(self.key - self.sort_bytes, KEY_PREFIX))

    def head(self, count: int, size: int, is_open: bool) -> bytes:
        """All but the values of an entry for the same key. Its length does not depend on the numbers."""
        numbers = self.key - self.sort_bytes, self.values - self.key, 2 * count + is_open, size
        varints = bytes(
            number >> shift & 127 | 128 * (shift < 42) for number in numbers for shift in range(0, 49, 7)
        )
        return varints + ctypes.string_at(self.sort_bytes, self.values - self.sort_bytes)


@dataclass(frozen=True)
class Entries:
    """A stretch of a run. `owner` keeps its memory alive, and padded."""

    owner: Any
    start: int
    end: int

    @classmethod
    def of(cls, data: bytes | memoryview) -> Entries:
        return cls(kept := readable(data), start := address_of(kept), start + len(data))

    @classmethod
    def of_padded(cls, data: bytes) -> Entries:
        return cls(data, start := address_of(data), start + len(data) - PADDING)

    @property
    def size(self) -> int:
        return self.end - self.start

    def between(self, start: int, end: int) -> Entries:
        return Entries(self.owner, start, end)

    @cached_property
    def view(self) -> memoryview:
        return memoryview((ctypes.c_char * self.size).from_address(self.start)).cast("B")

    def census(self, runtime: Runtime) -> merge.GroupCensus:
        runtime.call(
            merge.count_groups, self.start, self.end, ctypes.addressof(census := merge.GroupCensus())
        )
        return census

    def stretches(self, runtime: Runtime, size: int) -> list[Stretch]:
        """Of at most this size, or else of one entry."""
        edges = np.empty((2 * self.size // size + 2, 4), np.int64)
        rows = edges[: runtime.call(merge.cut, self.start, self.end, size, address_of(edges))].tolist()
        ends = [*(row[0] for row in rows[1:]), self.end]
        bounded = zip(rows, ends, strict=False)
        return [Stretch(self.between(first, end), *rest) for (first, *rest), end in bounded]


class Stretch(NamedTuple):
    entries: Entries
    last: int  # the address of its last entry
    groups: int
    values: int
