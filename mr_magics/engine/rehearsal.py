"""Tries a plan's compiled code on a sample, to tell what compiles. None of the user's Python runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import WHOLE_FILES, PairBatch
from mr_magics.core.errors import TaskAbort
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver.notes import as_they_ran
from mr_magics.engine.plan.stages import Input, Plan, Stage, StepRef
from mr_magics.formats.read.splits import read_splits
from mr_magics.formats.schema.table import are_rows
from mr_magics.programs.program import IdentityMapper, Program
from mr_magics.programs.rows import final_names, renamed
from mr_magics.programs.sink import ColumnSink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.merge import groups

SAMPLED_RECORDS = 1000
_UNDECIDED = "undecided (no sample reaches it without running Python code)"


def rehearsed(plan: Plan) -> Plan:
    """With each function's line as the sample has shown it."""
    if not any(line.endswith(counters.PENDING) for step in plan.steps for line in step.functions):
        return plan
    rehearsal, steps = _Rehearsal(plan), []
    for stage in plan.stages:
        rehearsal.run(stage)
    for step in plan.steps:
        counts = counters.Counters(rehearsal.tasks.get(step.number, TaskContext()).counters)
        lines = (line.replace(counters.PENDING, _UNDECIDED) for line in as_they_ran(step.functions, counts))
        steps.append(replace(step, functions=tuple(lines)))
    return replace(plan, steps=steps)


class _Rehearsal:
    def __init__(self, plan: Plan) -> None:
        self.tasks: dict[int, TaskContext] = {}
        self._plan = plan
        self._results: dict[Stage, list[PairBatch]] = {}

    def run(self, stage: Stage) -> None:
        batches: list[PairBatch] = []
        for stage_input in stage.inputs:
            source = stage_input.source
            mapped = _sample(source) if isinstance(source, Input) else self._results[source]
            for ref in stage_input.steps:
                if mapper := self._plan.programs_of(ref).mapper:
                    mapped = self._through(mapper, ref, mapped)
            batches += mapped
        if stage.shuffle:
            programs = self._plan.programs_of(stage.shuffle)
            for program in filter(None, (programs.combiner, programs.reducer)):
                batches = self._through(program, stage.shuffle, batches)
        found = (columns.Dicts.of(batch.frame["value"]) for batch in batches if are_rows(batch.frame))
        if names := final_names(name for dicts in found if dicts for name in dicts.names()):
            batches = [PairBatch(renamed(batch.frame, names)) for batch in batches]
        self._results[stage] = batches

    def _through(self, program: Program, ref: StepRef, batches: Sequence[PairBatch]) -> list[PairBatch]:
        step, built = ref.step, self._plan.built.get(ref.step.number)
        task = self.tasks.setdefault(step.number, TaskContext(step=step.number, conf=step.conf))
        frames: list[pl.DataFrame] = []
        with contextlib.suppress(TaskAbort):  # the job will report it
            if batches and not built:
                frames = self._built_in(program, ref, batches, task)
            elif batches and built and not built.step.worker_init:
                frames = program.rehearse(batches, task)
        return [PairBatch(pairs[:SAMPLED_RECORDS]) for pairs in frames[:1]]

    def _built_in(
        self, program: Program, ref: StepRef, batches: Sequence[PairBatch], task: TaskContext
    ) -> list[pl.DataFrame]:
        programs, frames = self._plan.programs_of(ref), list[pl.DataFrame]()
        sink = ColumnSink(frames.append, task)
        if program is programs.reducer and not programs.add_sort_columns:
            order = programs.shuffle.order
            in_order = ordering.sort(ordering.concat([batch.frame for batch in batches], order), order)
            programs.reducer.run(groups([in_order], programs.shuffle.grouping, task), sink, task)
        else:
            (programs.mapper or IdentityMapper()).run(batches, sink, task)
        sink.flush()
        return frames


def _sample(source: Input) -> list[PairBatch]:
    task = TaskContext()
    with contextlib.suppress(TaskAbort):
        splits = source.plan.splits(WHOLE_FILES, lambda calls: [call(task) for call in calls])
        for _, batches in read_splits(splits, task):
            for batch in filter(len, batches):
                pairs = columns.pair_frame(batch.key_column(), batch.value_column())
                return [PairBatch(pairs[:SAMPLED_RECORDS], file=batch.file)]
    return []
