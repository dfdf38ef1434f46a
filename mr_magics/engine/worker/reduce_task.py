"""A reduce task: one key range of every run, merged, through the reducer, into a part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Groups, GroupTally
from mr_magics.core.errors import brief
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepRef
from mr_magics.engine.result import Part, PartSpec
from mr_magics.engine.shipping.task_code import TaskCode
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.shuffle.blocks import BlockFile, read_manifest
from mr_magics.shuffle.merge import groups, merge, record_counts
from mr_magics.shuffle.ordering import ShuffleSpec
from mr_magics.shuffle.runs import KeyRange, Run, runs_in_range
from mr_magics.storage.location import concurrently


@dataclass(frozen=True)
class Reduce:
    manifest: BlockFile
    ranges: Sequence[tuple[KeyRange, int]]  # with the bytes that the driver expects; several if in order
    shuffle: StepRef
    part: PartSpec
    is_folded: bool

    def run(self, attempt: Attempt) -> list[Part]:
        with attempt.code() as code:
            return [self._reduce(attempt, code, number) for number in range(len(self.ranges))]

    def _reduce(self, attempt: Attempt, code: TaskCode, number: int) -> Part:
        code.begin_split()
        programs, task = code.programs[self.shuffle.programs], attempt.task(self.shuffle.step)
        keys, size = self.ranges[number]
        files = _fetching_ahead(read_manifest(self.manifest), keys, task)
        if programs.grouping:
            batches, found = programs.grouping.groups(files, keys, self.is_folded, task)
        else:
            batches, found = _sorted_groups(files, keys, programs.shuffle, task)
        reducer = ReducerRun(attempt, code, self.shuffle, size / max(1, found))
        with self.part.output(f"{attempt.id}-{number}", task) as output:
            reducer.run(batches, output.add)
            return replace(output.finish(), records_in=reducer.rows, largest_group=reducer.largest)


def _fetching_ahead(files: list[BlockFile], keys: KeyRange, task: TaskContext) -> list[BlockFile]:
    """A merge reads one run at a time, so on a store the first reads are made beforehand, side by side."""
    if not files or files[0].location.is_local:
        return files
    allowance = task.limits.buffer // (2 * len(files))

    def fetch(file: BlockFile) -> BlockFile:
        task.check()
        return file.fetching_ahead(lambda block: keys.overlaps(block.first_key, block.last_key), allowance)

    return concurrently(fetch, files)


def _sorted_groups(
    files: list[BlockFile], keys: KeyRange, spec: ShuffleSpec, task: TaskContext
) -> tuple[Iterator[Any], int]:
    def runs_of(file: BlockFile) -> list[Run]:
        task.check()
        return runs_in_range(file, keys, spec, task.limits)

    runs = [run for file in files for run in runs_of(file)]
    return groups(merge(runs, spec.order, task), spec.grouping, task), sum(run.size for run in runs)


class ReducerRun:
    """Gives a reducer its groups, and counts what goes in and what comes out."""

    def __init__(self, attempt: Attempt, code: TaskCode, ref: StepRef, scale: float = 1.0) -> None:
        """`scale` turns the bytes that it reads into those that the driver has estimated."""
        self.rows = 0
        self.largest: tuple[str, int] | None = None
        self._attempt, self._code, self._task, self._scale = attempt, code, attempt.task(ref.step), scale
        self._reducer = code.programs[ref.programs].reducer

    def run(self, batches: Iterable[Any], consume: Callable[[pl.DataFrame], None]) -> None:
        assert self._reducer
        task = self._task

        def count(pairs: pl.DataFrame) -> None:
            task.counters[counters.REDUCE_OUTPUT_RECORDS] += pairs.height
            task.counters[counters.REDUCE_OUTPUT_BYTES] += columns.size_of(pairs)
            consume(pairs)

        sink, counted = self._reducer.new_sink(count, task), self._counted(batches)
        self._reducer.run(counted, sink, task)
        for _ in counted:  # an external program may stop reading early
            pass
        sink.flush()

    def _counted(self, batches: Iterable[Any]) -> Iterator[Any]:
        attempt, task = self._attempt, self._task
        for batch in batches:
            group_count, records, rows, size, (key, most) = (
                _tally(batch) if isinstance(batch, Groups) else batch.tally()
            )
            self.rows += rows
            if self.largest is None or most > self.largest[1]:
                self.largest = brief(key), most
            task.counters[counters.REDUCE_INPUT_GROUPS] += group_count
            task.counters[counters.REDUCE_INPUT_RECORDS] += records
            task.counters[counters.SHUFFLE_BYTES] += size

            def advance(share: float, before: int = attempt.bytes_done, size: int = size) -> None:
                attempt.bytes_done = before + int(size * self._scale * share)
                self._code.look()

            task.on_progress = advance
            yield batch
            task.reached(1.0)


def _tally(batch: Groups) -> GroupTally:
    records, rows, first = record_counts(batch), int(batch.sizes.sum()), batch.frames[0]
    row, size = records.arg_max() or 0, columns.size_of(first) * rows // first.height
    return GroupTally(
        len(batch), int(records.sum()), rows, size, (columns.value_at(batch.keys, row), records[row])
    )
