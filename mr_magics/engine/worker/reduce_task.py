"""A reduce task: one key range of every run, merged, through the reducer, into a part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from mr_magics import columns, counters
from mr_magics.batch import Groups
from mr_magics.engine.code.task_code import TaskCode
from mr_magics.engine.messages import Link
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.engine.worker.part_output import Part, PartOutput, PartSpec
from mr_magics.errors import brief
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.fold import record_counts
from mr_magics.shuffle.grouping import groups
from mr_magics.shuffle.manifest import read_manifest
from mr_magics.shuffle.merge import merge
from mr_magics.shuffle.ranges import KeyRange
from mr_magics.shuffle.runs import Run, runs_in_range
from mr_magics.shuffle.spec import ShuffleSpec
from mr_magics.storage.location import concurrently
from mr_magics.task import Task


@dataclass(frozen=True)
class Reduce:
    manifest: BlockFile
    ranges: Sequence[tuple[KeyRange, int]]  # with the bytes that the driver expects; several if in order
    link: Link
    part: PartSpec

    def run(self, attempt: Attempt) -> list[Part]:
        with attempt.code() as code:
            return [self._reduce(attempt, code, number) for number in range(len(self.ranges))]

    def _reduce(self, attempt: Attempt, code: TaskCode, number: int) -> Part:
        code.begin_split()
        programs, task = code.programs[self.link.programs], attempt.task(self.link.step)
        assert programs.reducer
        keys, size = self.ranges[number]
        runs = self._runs(keys, programs.shuffle, task)
        reading = _Reading(attempt, code, task, size / max(1, sum(run.size for run in runs)))
        batches = groups(merge(runs, programs.shuffle.order, task), programs.shuffle.grouping, task)
        with BlockWriter(self.part.folder / f"part-{attempt.id}-{number}") as blocks:
            output = PartOutput(self.part, blocks, task)

            def consume(pairs: pl.DataFrame) -> None:
                task.counters[counters.REDUCE_OUTPUT_RECORDS] += pairs.height
                task.counters[counters.REDUCE_OUTPUT_BYTES] += columns.size_of(pairs)
                output.add(pairs)

            sink = Sink(consume, task)
            counted = reading.counted(batches)
            programs.reducer.run(counted, sink, task)
            for _ in counted:  # an external program may stop reading early
                pass
            sink.flush()
            return replace(output.finish(), records_in=reading.rows, largest_group=reading.largest)

    def _runs(self, keys: KeyRange, spec: ShuffleSpec, task: Task) -> list[Run]:
        def runs_of(file: BlockFile) -> list[Run]:
            task.check()
            return runs_in_range(file, keys, spec, task.limits)

        each = map if self.manifest.location.is_local else concurrently
        return [run for runs in each(runs_of, read_manifest(self.manifest)) for run in runs]


class _Reading:
    """Counts what the reducer is given."""

    def __init__(self, attempt: Attempt, code: TaskCode, task: Task, scale: float) -> None:
        self.rows = 0
        self.largest: tuple[str, int] | None = None
        self._attempt, self._code, self._task, self._scale = attempt, code, task, scale

    def counted(self, batches: Iterable[Groups]) -> Iterator[Groups]:
        attempt, task = self._attempt, self._task
        for batch in batches:
            records, rows = record_counts(batch), int(batch.sizes.sum())
            first = batch.frames[0]
            size = columns.size_of(first) * rows // first.height
            self.rows += rows
            self._note_largest(batch.keys, records)
            task.counters[counters.REDUCE_INPUT_GROUPS] += len(batch)
            task.counters[counters.REDUCE_INPUT_RECORDS] += int(records.sum())
            task.counters[counters.SHUFFLE_BYTES] += size

            def advance(share: float, before: int = attempt.bytes_done, size: int = size) -> None:
                attempt.bytes_done = before + int(size * self._scale * share)
                self._code.look()

            task.on_progress = advance
            yield batch
            task.reached(1.0)

    def _note_largest(self, keys: pl.Series, records: pl.Series) -> None:
        row = records.arg_max() or 0
        if self.largest is None or records[row] > self.largest[1]:
            self.largest = brief(columns.value_at(keys, row)), records[row]
