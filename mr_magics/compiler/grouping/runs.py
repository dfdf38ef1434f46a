"""Runs of groups, as blocks of packed entries: in memory, and in a map's file.

A block holds whole entries. A group that is larger than a block is cut into several entries, at any byte.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import cramjam
import numpy as np

from mr_magics.compiler.native.lowering.ir import PADDING
from mr_magics.compiler.native.memory import Runtime, address_of, readable
from mr_magics.compiler.native.runtime.shuffle import merge
from mr_magics.shuffle.blocks import Block, BlockFile, BlockWriter
from mr_magics.shuffle.ranges import KEY_PREFIX, KeyRange, Sample, thin
from mr_magics.task import Task

_SAMPLES_OF_A_RUN = 32
_LEAST_BLOCK = 256


@dataclass(frozen=True)
class Entry:
    """Addresses of its parts."""

    sort_bytes: int
    key: int
    values: int
    end: int
    count: int
    is_open: bool  # the next entry has more of this group

    @classmethod
    def at(cls, address: int) -> Entry:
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

    def census(self, runtime: Runtime) -> merge.Census:
        runtime.call(merge.count_groups, self.start, self.end, ctypes.addressof(census := merge.Census()))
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


def blocks_of(run: Entries, runtime: Runtime, size: int, is_folded: bool) -> Iterator[Stretch]:
    """Totals are never cut."""
    size = max(size, _LEAST_BLOCK)
    for stretch in run.stretches(runtime, size):
        block, entry = stretch.entries, Entry.at(stretch.entries.start)
        step = max(size, entry.values - block.start)
        if is_folded or entry.end - entry.values <= step:
            yield stretch
            continue
        for start in range(entry.values, entry.end, step):
            end, is_first = min(start + step, entry.end), start == entry.values
            head = entry.head(entry.count * is_first, end - start, entry.is_open or end < entry.end)
            piece = Entries.of(head + block.between(start, end).view)
            yield Stretch(piece, piece.start, is_first, entry.count * is_first)


class GroupWriter:
    """Writes a map's runs to its file, and samples their keys."""

    def __init__(self, blocks: BlockWriter, task: Task) -> None:
        self.runs = 0
        self._blocks, self._task = blocks, task
        self._samples: list[Sample] = []

    @property
    def samples(self) -> list[Sample]:
        return thin(self._samples)

    def add(self, run: Entries, runtime: Runtime, is_folded: bool) -> tuple[int, int]:
        """To the current run. Returns how many groups and values it has."""
        size, groups, values = min(self._task.limits.block, 1 + run.size // _SAMPLES_OF_A_RUN), 0, 0
        for block, last, its_groups, its_values in blocks_of(run, runtime, size, is_folded):
            data: Any = block.view
            if not self._blocks.location.is_local:
                data = memoryview(cramjam.lz4.compress_block(data))
            keys = Entry.at(block.start).prefix, Entry.at(last).prefix
            self._blocks.add_bytes(data, its_values, block.size, self.runs, *keys)
            self._samples.append(Sample(keys[1], block.size))
            groups, values = groups + its_groups, values + its_values
        return groups, values


@dataclass(frozen=True)
class GroupRun:
    """Blocks, read on demand. None is empty."""

    blocks: Iterable[Entries]
    size: int


def runs_in_range(file: BlockFile, keys: KeyRange, runtime: Runtime, task: Task) -> list[GroupRun]:
    wanted = (block for block in file.index() if keys.overlaps(block.first_key, block.last_key))
    runs = [list(blocks) for _, blocks in groupby(wanted, lambda block: block.run)]
    return [
        GroupRun(_read_range(file, run, keys, runtime, task), sum(block.size for block in run))
        for run in runs
    ]


def _read_range(
    file: BlockFile, blocks: list[Block], keys: KeyRange, runtime: Runtime, task: Task
) -> Iterator[Entries]:
    def seek(entries: Entries, bound: bytes) -> int:
        kept = readable(bound)
        return runtime.call(merge.seek, entries.start, entries.end, address_of(kept), len(bound))

    for block, data in zip(blocks, file.contents(blocks, task.limits.block), strict=True):
        entries = Entries.of(
            data if file.location.is_local else memoryview(cramjam.lz4.decompress_block(data))
        )
        start = seek(entries, keys.low) if block.first_key < keys.low else entries.start
        end = seek(entries, keys.high) if block.last_key >= keys.high else entries.end
        if start < end:
            yield entries.between(start, end)
