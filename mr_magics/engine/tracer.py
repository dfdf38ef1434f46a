"""Runs a plan in the kernel: all of it, or a sample, keeping what each step was given and what it emitted.

The tasks are the workers' own: one map and one reduce for each stage. Only two things differ in a trace.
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
from mr_magics.engine.result import PartSpec, Rows, fitted
from mr_magics.engine.shipping.task_code import Code, StateRules, TaskCode
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.engine.worker.kernel import KernelAttempt, KernelCode
from mr_magics.engine.worker.map_task import Consume, MapInput, MapToPart, MapToRuns
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.formats.read.memory import RecordPlan
from mr_magics.formats.read.splits import Reading
from mr_magics.programs.program import Combiner, IdentityMapper, Mapper, Program, Programs, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.blocks import write_manifest
from mr_magics.shuffle.merge import groups_by_key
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
    combine_input: list[Pair] = field(default_factory=list)  # as `reduce_input`
    combine_output: list[Pair] = field(default_factory=list)
    reducers: list[tuple[int, int]] = field(default_factory=list)  # how many keys each got, and pairs it gave
    maps_by_command: bool = False  # which reads many lines before it answers, so `emitted` stays empty


class KernelRun:
    """Run each stage in turn, inside `kernel.entered()`. The results last as long as `folder` does."""

    def __init__(self, plan: Plan, kernel: KernelCode, folder: Location, *, combines: bool = True) -> None:
        self.results: dict[Stage, Rows] = {}
        self._plan, self._kernel, self._folder, self._combines = plan, kernel, folder, combines

    def run(self, stage: Stage) -> None:
        maps = [self._map_input(stage_input) for stage_input in stage.inputs]
        folder, attempt = self._folder / f"stage-{len(self.results)}", self._attempt(stage.map_steps, "map")
        os.mkdir(folder.path)
        spec = PartSpec(folder, stage.schema, stage.limit)
        if stage.shuffle:
            runs = MapToRuns(maps, stage.shuffle, folder, may_fold=False, always_combines=self._combines).run(
                attempt
            )
            manifest = write_manifest(
                [runs.file] if runs.file and runs.file.rows else [], folder / "manifest"
            )
            ranges = key_ranges([runs], self._plan.programs_of(stage.shuffle), stage.parts, 1, folded=False)
            reduce = Reduce(manifest, ranges, stage.shuffle, spec, is_folded=False)
            parts = reduce.run(self._attempt([stage.shuffle], "reduce"))
        else:
            parts = [MapToPart(maps, spec).run(attempt)]
        if spec.limit and spec.limit.order and len(parts) > 1:
            parts = [fitted(parts, spec, TaskContext(step=stage.step))]
        self.results[stage] = spec.rows_of(parts)

    def _map_input(self, stage_input: StageInput) -> MapInput:
        source, steps = stage_input.source, stage_input.steps
        if not isinstance(source, Input):
            return MapInput([self.results[source]], steps)
        task = self._kernel.task(steps[0].step)
        splits = source.plan.splits(
            source.split_size or WHOLE_FILES, lambda calls: [call(task) for call in calls]
        )
        return MapInput(splits, steps)

    def _attempt(self, refs: Sequence[StepRef], phase: str) -> KernelAttempt:
        return KernelAttempt(self._kernel, refs, phase)


class Tracer(KernelRun):
    def __init__(
        self, plan: Plan, kernel: KernelCode, folder: Location, records: int | None, lines: int
    ) -> None:
        """Without `records`, a command gets this many `lines`: nothing tells when it has had enough."""
        super().__init__(plan, kernel, folder)
        self.steps = [TracedStep(step.number, step.kind, step.title) for step in plan.steps]
        self._records, self._lines = records, lines
        for number, built in plan.built.items():
            self.steps[number - 1].maps_by_command = _is_command(built.programs.mapper)

    @property
    def wants_more_lines(self) -> bool:
        starved = (s for s in self.steps if s.maps_by_command and len(s.map_input) == self._lines)
        return not self._records and any(len(step.map_output) < EMITTING_RECORDS for step in starved)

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
        source = stage_input.source
        if not isinstance(source, Input):
            return super()._map_input(stage_input)
        whole = super()._map_input(replace(stage_input, source=replace(source, split_size=None)))
        if isinstance(source.plan, RecordPlan) and not self._records:
            return whole
        step = self.steps[whole.steps[0].step.number - 1]
        return _Sample(whole.splits, whole.steps, step, self._records or step.maps_by_command * self._lines)

    def _attempt(self, refs: Sequence[StepRef], phase: str) -> KernelAttempt:
        traced = {ref.programs: self.steps[ref.step.number - 1] for ref in refs}
        return KernelAttempt(self._kernel, refs, phase, partial(_TracedCode, traced))


@dataclass(frozen=True)
class _Sample(MapInput):
    """Ends after `records`, or else when a few have emitted something."""

    step: TracedStep  # the first, whose notes grow as its mapper takes the records
    records: int

    def read(self, task: TaskContext, attempt: Attempt | None = None) -> Iterator[Reading]:
        first = len(self.step.map_input)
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
        read = len(self.step.map_input) - first
        if self.records:
            return read >= self.records
        return read - self.step.emitted[first:].count(0) >= EMITTING_RECORDS or read >= MOST_RECORDS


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
            notes = _Notes(any(map(_is_command, (own.mapper, own.combiner, own.reducer))))
            programs[place] = replace(
                own,
                mapper=_TracedMapper(own.mapper or IdentityMapper(), step, notes),
                combiner=_TracedCombiner(own.combiner, step, notes, self) if own.combiner else None,
                reducer=_TracedReducer(own.reducer, step, notes) if own.reducer else None,
            )
        return programs


def _is_command(program: Program | None) -> bool:
    return bool(program and program.explain() == "command")


@dataclass(frozen=True)
class _Notes:
    """Columns as the objects that a student expects. What commands pass on as bytes is text to them."""

    as_text: bool

    def values(self, column: pl.Series) -> list[Any]:
        values = columns.decode(column)
        return [_text(value) for value in values] if self.as_text else values

    def pairs(self, frame: pl.DataFrame) -> list[Pair]:
        return list(zip(self.values(frame["key"]), self.values(frame["value"]), strict=True))

    def groups(self, batch: Groups) -> list[Pair]:
        values = (value for frame in batch.frames for value in self.values(frame["value"]))
        sized = zip(self.values(batch.keys), batch.sizes, strict=True)
        return [(key, list(islice(values, size))) for key, size in sized]

    def taken_before(self, consume: Consume, notes: list[Pair]) -> Consume:
        def take(pairs: pl.DataFrame) -> None:
            notes.extend(self.pairs(pairs))
            consume(pairs)

        return take


def _text(value: object) -> object:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


class _TracedMapper(Mapper):
    def __init__(self, mapper: Mapper, step: TracedStep, notes: _Notes) -> None:
        self._mapper, self._step, self._notes, self.per_split = mapper, step, notes, mapper.per_split

    def explain(self) -> str:
        return self._mapper.explain()

    def new_sink(self, consume: Consume, task: TaskContext, grouped: bool = False) -> Sink:
        return self._mapper.new_sink(self._notes.taken_before(consume, self._step.map_output), task, grouped)

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        self._mapper.run(self._noted(batches, sink), sink, task)

    def _noted(self, batches: Iterable[Batch], sink: Sink) -> Iterator[Batch]:
        for record in _one_by_one(batches):
            before, (key, value) = sink.count, record.pair(0)
            self._step.map_input.append((key, _text(value) if self._notes.as_text else value))
            yield record
            if not self._step.maps_by_command:
                self._step.emitted.append(sink.count - before)


class _TracedCombiner(Combiner):
    """What it does to the user's variables is undone, as a job in order would not have called it."""

    def __init__(self, combiner: Combiner, step: TracedStep, notes: _Notes, code: TaskCode) -> None:
        self._combiner, self._step, self._notes, self._code = combiner, step, notes, code

    def explain(self) -> str:
        return self._combiner.explain()

    def combine(self, pairs: pl.DataFrame, task: TaskContext) -> list[pl.DataFrame]:
        for batch in groups_by_key(pairs, task):
            self._step.combine_input += self._notes.groups(batch)
        frames = super().combine(pairs, task)
        self._step.combine_output += [pair for frame in frames for pair in self._notes.pairs(frame)]
        return frames

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        with self._code.trial():
            self._combiner.run(pairs, sink, task)


class _TracedReducer(Reducer):
    """It is run once for each reducer, in order."""

    def __init__(self, reducer: Reducer, step: TracedStep, notes: _Notes) -> None:
        self._reducer, self._step, self._notes = reducer, step, notes

    def explain(self) -> str:
        return self._reducer.explain()

    def new_sink(self, consume: Consume, task: TaskContext, grouped: bool = False) -> Sink:
        return self._reducer.new_sink(
            self._notes.taken_before(consume, self._step.reduce_output), task, grouped
        )

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        batches, before = list(batches), sink.count  # the reducer may stop reading early
        groups = [group for batch in batches for group in self._notes.groups(batch)]
        self._step.reduce_input += groups
        self._reducer.run(batches, sink, task)
        self._step.reducers.append((len(groups), sink.count - before))
