"""The grouped shuffle as the engine uses it: a map's output, and a reducer's input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from mr_magics.compiler.entries import Entries
from mr_magics.compiler.folds import Fold
from mr_magics.compiler.grouping.merge import merge
from mr_magics.compiler.grouping.runs import GroupWriter, runs_in_range
from mr_magics.compiler.grouping.table import GroupTable
from mr_magics.compiler.inputs import GroupRecords
from mr_magics.compiler.native.memory import Runtime
from mr_magics.compiler.sink import PackedSink
from mr_magics.core import columns, counters
from mr_magics.core.batch import GroupTally
from mr_magics.core.task import TaskContext
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.program import Program
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.runs import UNFOLDED, KeyRange, Runs
from mr_magics.storage.location import Location, concurrently

_SAMPLED_GROUPS, _SAMPLED_VALUES, _SAMPLED_BYTES = 256, 2000, 1 << 16
_SECONDS_FOR_A_GROUP = 1.5e-7  # to sort and write it


@dataclass(frozen=True)
class GroupBlock:
    """Whole groups in key order. With a `fold`, each has its totals in place of its values."""

    entries: Entries
    fold: Fold | None
    runtime: Runtime
    task: TaskContext

    @cached_property
    def _census(self) -> Any:
        return self.entries.census(self.runtime)

    def records(self, runtime: Runtime) -> GroupRecords:
        total_count = len(self.fold.totals) if self.fold else None
        return GroupRecords(self.entries, self._census.groups, total_count, runtime, self.task)

    def tally(self) -> GroupTally:
        census = self._census
        largest = self.records(self.runtime).key_at(census.largest), census.most_values
        return GroupTally(census.groups, census.values, census.values, self.entries.size, largest)

    def sample(self) -> list[tuple[Any, Any]]:
        """Some pairs of its largest group, and of others from all over."""
        records, spacing = self.records(self.runtime), 1 + self.entries.size // _SAMPLED_GROUPS
        chosen = {self._census.largest, *(one.last for one in self.entries.stretches(self.runtime, spacing))}
        groups = (
            (
                records.key_at(at),
                records.spread_values(
                    at, _SAMPLED_VALUES if at == self._census.largest else 64, _SAMPLED_BYTES
                ),
            )
            for at in sorted(chosen)
        )
        return [(key, value) for key, values in groups for value in values]


class BlockCombiner(Protocol):
    def combine_blocks(self, blocks: Iterable[GroupBlock], sink: PackedSink, task: TaskContext) -> None: ...


@dataclass(frozen=True)
class GroupedShuffle:
    """`fold` is the reducer's, or the combiner's if that cannot change the answer."""

    fold: Fold | None
    keeps_keys: bool = True  # whether the combiner is made to

    @property
    def may_fold(self) -> bool:
        return self.fold is not None

    def output(
        self,
        combiner: Any,
        check: CombinerCheck | None,
        may_fold: bool,
        blocks: BlockWriter,
        task: TaskContext,
    ) -> GroupedOutput:
        is_needless = self.fold and self.fold.is_combiner and not combiner
        shuffle = self if may_fold and not is_needless else replace(self, fold=None)
        return GroupedOutput(shuffle, combiner, check, blocks, task)

    def groups(
        self, files: Sequence[BlockFile], keys: KeyRange, is_folded: bool, task: TaskContext
    ) -> tuple[Iterator[GroupBlock], int]:
        runtime, fold = Runtime(task.limits.buffer, task.cancelled.word), self.fold if is_folded else None
        each = map if not files or files[0].location.is_local else concurrently
        runs = [
            run
            for found in each(lambda file: runs_in_range(file, keys, runtime, task), files)
            for run in found
        ]
        blocks = (GroupBlock(entries, fold, runtime, task) for entries in merge(runs, fold, runtime, task))
        return blocks, sum(run.size for run in runs)

    def merged(self, files: Sequence[BlockFile], blocks: BlockWriter, task: TaskContext) -> BlockFile:
        """Files of totals, as one."""
        writer = GroupWriter(blocks, task)
        for block in self.groups(files, KeyRange(), True, task)[0]:
            writer.add(block.entries, block.runtime, is_folded=True)
        return blocks.finish()


class GroupedOutput:
    def __init__(
        self,
        shuffle: GroupedShuffle,
        combiner: BlockCombiner | None,
        check: CombinerCheck | None,
        blocks: BlockWriter,
        task: TaskContext,
    ) -> None:
        self._combiner, self._check, self._blocks, self._task = combiner, check, blocks, task
        self._table, self._writer = GroupTable(shuffle.fold, self._spill, task), GroupWriter(blocks, task)
        self._keeps_keys = shuffle.keeps_keys
        self._sink: PackedSink | None = None

    def new_sink(self, program: Program, task: TaskContext) -> Sink:
        self._sink = PackedSink(self._table, task)
        return self._sink

    def finish(self) -> Runs:
        table = self._table
        if self._sink:
            table.spill(self._sink.runtime)
        del self._table, self._sink  # they refer to this object, and hold much memory
        file = self._blocks.finish()
        self._task.counters.update(
            {counters.MAP_OUTPUT_BYTES: table.pair_bytes, counters.MAP_MATERIALIZED_BYTES: file.stored_size}
        )
        return Runs(file, self._writer.samples, _folded_as(table) if file.rows else None)

    @property
    def seconds_to_peek(self) -> float:
        return self._table.group_count * _SECONDS_FOR_A_GROUP

    def peek(self, location: Location) -> Runs | None:
        table, runtime = self._table, self._sink and self._sink.runtime
        if not (runtime and table.fold and table.group_count) or self._writer.runs:
            return None
        with BlockWriter(location) as blocks:
            GroupWriter(blocks, self._task).add(table.as_run(runtime), runtime, is_folded=True)
            return Runs(blocks.finish(), [], _folded_as(table))

    def _spill(self, run: Entries, runtime: Runtime) -> None:
        fold, counts = self._table.fold, self._task.counters
        counts[counters.SPILLS] += 1
        if self._combiner and not fold:
            self._combine(self._combiner, run, runtime)
        else:
            self._write(run, runtime)
        if self._combiner:
            counts[counters.COMBINE_INPUT_RECORDS] += self._table.pair_count
            if fold:
                self._task.note_run("combiner", run.census(runtime).groups)
        self._writer.runs += 1

    def _write(self, run: Entries, runtime: Runtime) -> None:
        fold = self._table.fold
        groups, values = self._writer.add(run, runtime, is_folded=fold is not None)
        self._task.counters[counters.SPILLED_RECORDS] += groups if fold else values
        if self._combiner:
            self._task.counters[counters.COMBINE_OUTPUT_RECORDS] += values

    def _combine(self, combiner: BlockCombiner, run: Entries, runtime: Runtime) -> None:
        """If it keeps the keys, what it emits for one stretch after another is one sorted run."""
        task = replace(self._task, skip_bad_records=0, on_progress=lambda share: None)
        if self._check and self._check.is_watching(task):
            keys, values = zip(*GroupBlock(run, None, runtime, task).sample(), strict=True)
            self._check.watch(columns.pair_frame(columns.encode(keys), columns.encode(values)), task)

        def write(combined: Entries, runtime: Runtime) -> None:
            self._write(combined, runtime)
            self._writer.runs += not self._keeps_keys

        def blocks() -> Iterator[GroupBlock]:
            for stretch in run.stretches(runtime, task.limits.chunk):
                yield GroupBlock(stretch.entries, None, runtime, task)
                if self._keeps_keys:
                    empty()

        def empty() -> None:
            sink.flush()
            table.spill(sink.runtime)

        table = GroupTable(None, write, task)
        sink = PackedSink(table, task)
        combiner.combine_blocks(blocks(), sink, task)
        empty()


def _folded_as(table: GroupTable) -> str | None:
    if not table.fold:
        return UNFOLDED
    return None if table.fold.is_combiner else f"totals of the shapes {table.shapes}"
