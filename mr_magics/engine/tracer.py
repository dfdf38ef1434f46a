"""Runs a plan on a sample, in the kernel, and keeps what each step was given and what it emitted.

The tasks are the workers' own: one map and one reduce for each stage. Only two things differ from a job.
Inputs end after a sample (`_Sample`), and each program is wrapped in one that takes notes (`_TracedCode`).
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import WHOLE_FILES, Batch, Groups, PairBatch
from mr_magics.core.counters import BYTES_READ, HOW_IT_RAN, NO_RECORDS, Counters
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver.progress import share_of_job
from mr_magics.engine.driver.sizing import key_ranges
from mr_magics.engine.plan.stages import Input, Plan, Stage, StageInput, StepRef
from mr_magics.engine.result import PartSpec, Rows, best_of
from mr_magics.engine.shipping.task_code import Code, StateRules, TaskCode
from mr_magics.engine.worker.kernel import KernelAttempt, KernelCode
from mr_magics.engine.worker.map_task import Consume, MapInput, MapToPart, MapToRuns
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.formats.read.files import Reading
from mr_magics.formats.read.memory import RecordPlan
from mr_magics.programs.program import Combiner, IdentityMapper, Mapper, Programs, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.blocks import write_manifest
from mr_magics.storage.location import Location

Pair = tuple[Any, Any]
EMITTING_RECORDS, MOST_RECORDS = 5, 10_000


@dataclass
class TracedStep:
    """Lists of pairs. `reduce_input` holds `(key, [values])`; a map-only step has neither reduce list."""

    number: int
    kind: str
    title: str
    map_input: list[Pair] = field(default_factory=list)
    map_output: list[Pair] = field(default_factory=list)
    reduce_input: list[Pair] = field(default_factory=list)
    reduce_output: list[Pair] = field(default_factory=list)
    emitted: list[int] = field(default_factory=list)  # how many pairs each record of `map_input` gave


class Tracer:
    """Run each stage in turn, inside `kernel.entered()`. The results last as long as `folder` does."""

    def __init__(self, plan: Plan, kernel: KernelCode, records: int | None, folder: Location) -> None:
        self.steps = [TracedStep(step.number, step.kind, step.title) for step in plan.steps]
        self.results: dict[Stage, Rows] = {}
        self._plan, self._kernel, self._records, self._folder = plan, kernel, records, folder

    def run(self, stage: Stage) -> None:
        maps = [self._map_input(stage_input) for stage_input in stage.inputs]
        folder, attempt = self._folder / f"stage-{len(self.results)}", self._attempt(stage.map_steps, "map")
        os.mkdir(folder.path)
        spec = PartSpec(folder, stage.schema, stage.limit)
        if stage.shuffle:
            runs = MapToRuns(maps, stage.shuffle, folder, may_fold=False, always_combines=True).run(attempt)
            manifest = write_manifest(
                [runs.file] if runs.file and runs.file.rows else [], folder / "manifest"
            )
            ranges = key_ranges([runs], self._plan.programs_of(stage.shuffle), stage.parts, 1, folded=False)
            reduce = Reduce(manifest, ranges, stage.shuffle, spec, is_folded=False)
            parts = reduce.run(self._attempt([stage.shuffle], "reduce"))
        else:
            parts = [MapToPart(maps, spec).run(attempt)]
        if spec.limit and spec.limit.order and len(parts) > 1:
            parts = [best_of(parts, spec, TaskContext(step=stage.step))]
        self.results[stage] = spec.rows_of(parts)

    def totals(self) -> Counters:
        tasks = self._kernel.tasks.items()
        every = Counters(
            NO_RECORDS, *(share_of_job(self.steps[n - 1].kind, Counters(t.counters)) for n, t in tasks)
        )
        # Bytes are counted by the split, of which only a sample was read.
        return Counters(
            {name: n for name, n in every.items() if name[0] != HOW_IT_RAN and name != BYTES_READ}
        )

    def _map_input(self, stage_input: StageInput) -> MapInput:
        source, steps = stage_input.source, stage_input.steps
        if not isinstance(source, Input):
            return MapInput([self.results[source]], steps)
        task = self._kernel.task(steps[0].step)
        splits = source.plan.splits(WHOLE_FILES, lambda calls: [call(task) for call in calls])
        if isinstance(source.plan, RecordPlan) and not self._records:
            return MapInput(splits, steps)
        return _Sample(splits, steps, self.steps[steps[0].step.number - 1].emitted, self._records)

    def _attempt(self, refs: Sequence[StepRef], phase: str) -> KernelAttempt:
        traced = {ref.programs: self.steps[ref.step.number - 1] for ref in refs}
        return KernelAttempt(self._kernel, refs, phase, partial(_TracedCode, traced))


@dataclass(frozen=True)
class _Sample(MapInput):
    """Ends after `records`, or else when a few have emitted something."""

    emitted: list[int]  # the first step's, which grows as its mapper takes the records
    records: int | None

    def read(self, task: TaskContext) -> Iterator[Reading]:
        first = len(self.emitted)
        for split, batches in super().read(task):
            yield split, self._until_enough(batches, first)
            if self._has_enough(first):
                return

    def _until_enough(self, batches: Iterable[Batch], first: int) -> Iterator[Batch]:
        for record in _one_by_one(batches):
            yield record
            if self._has_enough(first):
                return

    def _has_enough(self, first: int) -> bool:
        read = len(self.emitted) - first
        if self.records:
            return read >= self.records
        return read - self.emitted[first:].count(0) >= EMITTING_RECORDS or read >= MOST_RECORDS


class _OneRecord(PairBatch):
    def __init__(self, whole: Batch, pairs: pl.DataFrame, row: int) -> None:
        super().__init__(pairs[row : row + 1], file=whole.file)
        self._whole, self._row = whole, row

    def line(self, row: int) -> int | None:
        return self._whole.line(self._row)


def _one_by_one(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        if isinstance(batch, _OneRecord):
            yield batch
        else:
            pairs = columns.pair_frame(batch.key_column(), batch.value_column())
            yield from (_OneRecord(batch, pairs, row) for row in range(len(batch)))


class _TracedCode(TaskCode):
    def __init__(
        self, traced: Mapping[int, TracedStep], code: Code, rules: StateRules, process: Mapping[str, Any]
    ) -> None:
        """`traced` has the step that takes the notes, by the place of its programs."""
        self._traced = traced
        super().__init__(code, rules, process)

    def load_programs(self) -> list[Programs]:
        programs = super().load_programs()
        for place, step in self._traced.items():
            own = programs[place]
            programs[place] = replace(
                own,
                mapper=_TracedMapper(own.mapper or IdentityMapper(), step),
                combiner=_TracedCombiner(own.combiner, self) if own.combiner else None,
                reducer=_TracedReducer(own.reducer, step) if own.reducer else None,
            )
        return programs


class _TracedMapper(Mapper):
    def __init__(self, mapper: Mapper, step: TracedStep) -> None:
        self._mapper, self._step, self.per_split = mapper, step, mapper.per_split

    def explain(self) -> str:
        return self._mapper.explain()

    def new_sink(self, consume: Consume, task: TaskContext, grouped: bool = False) -> Sink:
        return self._mapper.new_sink(partial(_note_pairs, self._step.map_output, consume), task, grouped)

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        self._mapper.run(self._noted(batches, sink), sink, task)

    def _noted(self, batches: Iterable[Batch], sink: Sink) -> Iterator[Batch]:
        for record in _one_by_one(batches):
            before = sink.count
            self._step.map_input.append(record.pair(0))
            yield record
            self._step.emitted.append(sink.count - before)


class _TracedCombiner(Combiner):
    """What it does to the user's variables is undone, as a job in order would not have called it."""

    def __init__(self, combiner: Combiner, code: TaskCode) -> None:
        self._combiner, self._code = combiner, code

    def explain(self) -> str:
        return self._combiner.explain()

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        with self._code.trial():
            self._combiner.run(pairs, sink, task)


class _TracedReducer(Reducer):
    def __init__(self, reducer: Reducer, step: TracedStep) -> None:
        self._reducer, self._step = reducer, step

    def explain(self) -> str:
        return self._reducer.explain()

    def new_sink(self, consume: Consume, task: TaskContext, grouped: bool = False) -> Sink:
        return self._reducer.new_sink(partial(_note_pairs, self._step.reduce_output, consume), task, grouped)

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        batches = list(batches)  # the reducer may stop reading early
        for batch in batches:
            values = (value for frame in batch.frames for value in columns.decode(frame["value"]))
            sized = zip(columns.decode(batch.keys), batch.sizes, strict=True)
            self._step.reduce_input += [(key, list(islice(values, size))) for key, size in sized]
        self._reducer.run(batches, sink, task)


def _note_pairs(notes: list[Pair], consume: Consume, pairs: pl.DataFrame) -> None:
    notes += columns.decode_pairs(pairs)
    consume(pairs)
