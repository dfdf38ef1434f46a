"""Merges runs of groups in bounded memory, into blocks of whole groups for a reducer."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from mr_magics.compiler.entries import Entries, GroupEntry
from mr_magics.compiler.folds import Fold
from mr_magics.compiler.grouping.runs import GroupRun, blocks_of
from mr_magics.compiler.native.lowering.ir import PADDING
from mr_magics.compiler.native.memory import Buffer, Runtime, address_of
from mr_magics.compiler.native.runtime.shuffle import merge as native
from mr_magics.core import counters
from mr_magics.core.task import TaskContext

_DROP_SECONDS = 0.02


def merge(
    runs: Sequence[GroupRun], fold: Fold | None, runtime: Runtime, task: TaskContext
) -> Iterator[Entries]:
    """Each block is good until the next is asked for. A large group comes alone, and may be on disk."""
    fan_in = task.limits.fan_in
    while len(runs) > fan_in:
        task.counters[counters.MERGE_PASSES] += 1
        runs = [
            _merged_on_disk(runs[i : i + fan_in], fold, runtime, task) for i in range(0, len(runs), fan_in)
        ]
    large: _LargeGroup | None = None
    for block, open_entry in _merge_at_once(runs, fold, runtime, task):
        if large:
            large.add(first := GroupEntry.at(block.start))
            if first.is_open:
                continue
            with large.whole() as entries:
                yield entries
            block, large = block.between(first.end, block.end), None
        if open_entry:
            block, large = (
                block.between(block.start, open_entry),
                _LargeGroup(GroupEntry.at(open_entry), task),
            )
        if block.size:
            yield block


def _merge_at_once(
    runs: Sequence[GroupRun], fold: Fold | None, runtime: Runtime, task: TaskContext
) -> Iterator[tuple[Entries, int]]:
    """With each block, the address of its last entry if the next block has more of that group."""
    heads = (native.Head * (1 << (len(runs) - 1).bit_length()))()
    readers, blocks = dict(enumerate(iter(run.blocks) for run in runs)), dict[int, Entries]()
    merging = native.Merge(ctypes.addressof(heads), len(heads), enough=max(1, task.limits.chunk // 2))
    _totals = Fold.lend(fold, merging)
    output = Buffer(0)
    while True:
        task.check()
        for number in [number for number in readers if heads[number].at >= heads[number].end]:
            if block := next(readers[number], None):
                blocks[number], heads[number].at, heads[number].end = block, block.start, block.end
            else:
                del readers[number]
        if not readers:
            return
        # One entry may take a part of every block.
        if (
            needed := 2 * (merging.enough + sum(block.size for block in blocks.values())) + 4096
        ) > output.size:
            output = Buffer(2 * needed)
        output.lend(merging.output)
        if runtime.call(native.merge, ctypes.addressof(merging)) < 0:
            raise MemoryError("the merge has outgrown its buffer")
        yield Entries(output, output.start, merging.output.at), merging.open_entry


def _merged_on_disk(
    runs: Sequence[GroupRun], fold: Fold | None, runtime: Runtime, task: TaskContext
) -> GroupRun:
    file, sizes = tempfile.TemporaryFile(dir=task.temp_folder), []  # noqa: SIM115
    for merged, _ in _merge_at_once(runs, fold, runtime, task):
        for block in blocks_of(merged, runtime, task.limits.block, fold is not None):
            task.counters[counters.SPILLED_RECORDS] += block.groups if fold else block.values
            sizes.append(file.write(block.entries.view))
    return GroupRun(_read_back(file, sizes), sum(sizes))


def _read_back(file: IO[bytes], sizes: Iterable[int]) -> Iterator[Entries]:
    with file:
        file.seek(0)
        yield from (Entries.of(file.read(size)) for size in sizes)


class _LargeGroup:
    """Gathers the entries of one group into one."""

    def __init__(self, first: GroupEntry, task: TaskContext) -> None:
        self._head = Entries.of(first.head(0, 0, False))
        self._count, self._in_memory = 0, task.limits.buffer // 4
        self._file = tempfile.SpooledTemporaryFile(self._in_memory, dir=task.temp_folder)  # noqa: SIM115
        self._file.write(self._head.view)
        self.add(first)

    def add(self, entry: GroupEntry) -> None:
        self._count += entry.count
        self._file.write(Entries(None, entry.values, entry.end).view)

    @contextlib.contextmanager
    def whole(self) -> Iterator[Entries]:
        with self._file as file:
            size = file.tell()
            file.write(bytes(PADDING))
            file.seek(0)
            file.write(GroupEntry.at(self._head.start).head(self._count, size - self._head.size, False))
            file.seek(0)
            if size <= self._in_memory:
                data = file.read()
                yield Entries(data, address_of(data), address_of(data) + size)
                return
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with _dropping_pages(mapped):
                yield Entries(mapped, address_of(mapped), address_of(mapped) + size)


@contextlib.contextmanager
def _dropping_pages(mapped: mmap.mmap) -> Iterator[None]:
    """Pages that have been read would count as the worker's memory. They come back if they are read again."""
    ended = threading.Event()

    def drop() -> None:
        if sys.platform != "win32":
            while hasattr(mmap, "MADV_DONTNEED") and not ended.wait(_DROP_SECONDS):
                mapped.madvise(mmap.MADV_DONTNEED)

    threading.Thread(target=drop, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
