"""Runs of groups, as blocks of packed entries: in memory, and in a map's file.

A block holds whole entries. A group that is larger than a block is cut into several entries, at any byte.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cramjam

from mr_magics.compiler.entries import Entries, GroupEntry, Stretch
from mr_magics.compiler.native.memory import Runtime, address_of, readable
from mr_magics.compiler.native.runtime.shuffle import merge
from mr_magics.core.task import TaskContext
from mr_magics.shuffle.blocks import Block, BlockFile, BlockWriter
from mr_magics.shuffle.runs import KeyRange, Sample, thin

_SAMPLES_OF_A_RUN = 32
_LEAST_BLOCK = 256


def blocks_of(run: Entries, runtime: Runtime, size: int, is_folded: bool) -> Iterator[Stretch]:
    """Totals are never cut."""
    size = max(size, _LEAST_BLOCK)
    for stretch in run.stretches(runtime, size):
        block, entry = stretch.entries, GroupEntry.at(stretch.entries.start)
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

    def __init__(self, blocks: BlockWriter, task: TaskContext) -> None:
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
            keys = GroupEntry.at(block.start).prefix, GroupEntry.at(last).prefix
            self._blocks.add_bytes(data, its_values, block.size, self.runs, *keys)
            self._samples.append(Sample(keys[1], block.size))
            groups, values = groups + its_groups, values + its_values
        return groups, values


@dataclass(frozen=True)
class GroupRun:
    """Blocks, read on demand. None is empty."""

    blocks: Iterable[Entries]
    size: int


def runs_in_range(file: BlockFile, keys: KeyRange, runtime: Runtime, task: TaskContext) -> list[GroupRun]:
    wanted = (block for block in file.index() if keys.overlaps(block.first_key, block.last_key))
    runs = [list(blocks) for _, blocks in groupby(wanted, lambda block: block.run)]
    return [
        GroupRun(_read_range(file, run, keys, runtime, task), sum(block.size for block in run))
        for run in runs
    ]


def _read_range(
    file: BlockFile, blocks: list[Block], keys: KeyRange, runtime: Runtime, task: TaskContext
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
