"""Buffers a map's pairs, folds or combines them, and spills them as sorted runs."""

from __future__ import annotations

import polars as pl

from mr_magics import columns, counters
from mr_magics.engine.worker.chain import to_frames
from mr_magics.programs.program import Combiner, Program, Programs
from mr_magics.programs.sink import Sink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.shuffle.buffer import FrameBuffer
from mr_magics.shuffle.fold import ColumnFold
from mr_magics.shuffle.runs import UNFOLDED, CannotFold, Runs, RunWriter
from mr_magics.task import Task

_SORT_BYTES = 32  # for each row: a sort's prefixes and positions outweigh narrow rows


class ShuffleOutput:
    def __init__(self, programs: Programs, fold: ColumnFold | None, blocks: BlockWriter, task: Task) -> None:
        self._programs, self._fold, self._blocks, self._task = programs, fold, blocks, task
        self._runs = RunWriter(blocks, programs.shuffle, task.limits)
        self._pairs, self._folded = FrameBuffer(task.limits), FrameBuffer(task.limits)
        self._folded_as: str | None = None

    def new_sink(self, program: Program, task: Task) -> Sink:
        return to_frames(self.add, self._programs.groups_by_key)(program, task)

    def add(self, pairs: pl.DataFrame) -> None:
        self._note_kind(pairs)
        if self._pairs.is_too_long_to_mix(pairs):
            self._empty()
        self._pairs.add(pairs)
        room = self._task.limits.fold if self._fold else self._task.limits.buffer
        needed = self._pairs.size + (0 if self._fold else self._pairs.height * _SORT_BYTES)
        if needed >= room or (self._fold and self._pairs.is_loose):
            self._empty()

    def finish(self) -> Runs:
        self._empty(last=True)
        file = self._blocks.finish()
        self._task.counters[counters.MAP_MATERIALIZED_BYTES] += file.stored_size
        return Runs(file, self._runs.samples, self._folded_as)

    def _note_kind(self, pairs: pl.DataFrame) -> None:
        kind = (self._fold and self._fold.kind(pairs)) or UNFOLDED
        if self._folded_as not in (None, kind):
            if self._folded or self._runs.runs:
                raise CannotFold
            kind = UNFOLDED
        self._folded_as = kind
        if kind == UNFOLDED:
            self._fold = None

    def _empty(self, last: bool = False) -> None:
        if self._fold:
            self._fold_pairs(self._fold, last)
        else:
            self._spill_pairs()

    def _fold_pairs(self, fold: ColumnFold, last: bool) -> None:
        room = self._task.limits.fold
        if self._pairs:
            folded = fold.apply(*self._pairs.drain())
            # A large one is spilled soon, and copying it would take several times its size.
            self._folded.add(columns.compact(folded) if columns.size_of(folded) < room // 2 else folded)
        if len(self._folded) > 1 and (last or self._folded.size >= room):
            self._folded.add(fold.apply(*self._folded.drain()))
        if last or (self._folded.size >= room // 2 and len(self._folded) == 1):
            self._spill(self._folded.drain())

    def _spill_pairs(self) -> None:
        frames = self._pairs.drain()
        if frames and self._programs.combiner:
            frames = self._combined(self._programs.combiner, columns.concat(frames))
        if add_columns := self._programs.add_sort_columns:
            frames = [add_columns(frame, self._task) for frame in frames]
        self._spill(frames)

    def _combined(self, combiner: Combiner, pairs: pl.DataFrame) -> list[pl.DataFrame]:
        if check := self._programs.combiner_check:
            check.watch(pairs, self._task)
        frames = combiner.combine(pairs, self._task)
        self._task.counters[counters.COMBINE_INPUT_RECORDS] += pairs.height
        self._task.counters[counters.COMBINE_OUTPUT_RECORDS] += sum(map(len, frames))
        return frames

    def _spill(self, frames: list[pl.DataFrame]) -> None:
        order = self._programs.shuffle.order
        if any(frame.height for frame in frames):
            frame = ordering.concat(frames, order).rechunk()
            frames.clear()
            frame = ordering.sort(frame, order)
            self._runs.add_run(frame)
            self._task.counters.update({counters.SPILLS: 1, counters.SPILLED_RECORDS: frame.height})
