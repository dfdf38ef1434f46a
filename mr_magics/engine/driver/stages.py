"""Drives one stage, from top to bottom: plan its tasks, run them, and collect their parts as its result.

    map only:    splits ─► MapToPart ─► parts
    map/reduce:  splits ─► MapToRuns ─► sorted runs ─► key ranges ─► Reduce ─► parts

The dispatcher retries a task that meets a fault. What spoils other tasks too is dealt with here: a change of
state, a fold that not every map can make, and a damaged run. An earlier stage's lost part is for `run.py`.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from mr_magics.core.batch import WHOLE_FILES
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver import sizing
from mr_magics.engine.driver.dispatch import Dispatcher, Steering, Task
from mr_magics.engine.driver.notes import hooks_note, join_notes, order_note, skew_notes
from mr_magics.engine.driver.progress import PhaseProgress
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.plan.stages import Input, Stage, StageInput, StepRef, StepSpec
from mr_magics.engine.result import Part, PartSpec, Result, best_of
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.shipping.task_code import StateChanged
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.file_tasks import Keep, Scan
from mr_magics.engine.worker.map_task import MapInput, MapToPart, MapToRuns
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.shuffle.blocks import BlockFile, DamagedFile, write_manifest
from mr_magics.shuffle.runs import (
    ABANDONED,
    UNFOLDED,
    Runs,
)
from mr_magics.storage.location import Location

_STEADY_THREADS = 4  # where the answer may depend on which splits share a task, every cluster packs alike


class StageRun:
    def __init__(self, stage: Stage, job: Submission, dispatcher: Dispatcher) -> None:
        self._stage, self._job, self._plan = stage, job, job.plan
        self._dispatcher, self._progress = dispatcher, dispatcher.progress
        self._maps = self._progress.add_phase("map", stage.step)
        self._in_order: set[str] = set()  # the phases that are known to need that
        if stage.shuffle:
            self._reduces = self._progress.add_phase("reduce", stage.step)
            programs = job.plan.programs_of(stage.shuffle)
            self._folds = programs.grouping.may_fold if programs.grouping else programs.fold is not None

    def run(self, results: Mapping[Stage, Result]) -> Result:
        """`results` are those of the earlier stages."""
        stage, folder = self._stage, ScratchFolder(self._job.settings, f"step-{self._stage.step}")
        spec = stage.part_spec(folder.location)
        try:
            if kept := self._parts_to_keep(spec):
                tasks = [
                    Task(Keep(part, spec.folder, stage.map_steps[0].step), part.file.size) for part in kept
                ]
                return self._collect(self._dispatcher.run(self._maps, tasks), spec, folder)
            maps = [task for stage_input in stage.inputs for task in self._plan_maps(stage_input, results)]
            parts = (
                self._map_reduce(maps, stage.shuffle, spec) if stage.shuffle else self._map_only(maps, spec)
            )
            return self._collect(parts, spec, folder)
        except BaseException:
            folder.remove()
            raise

    # Plan: cut each input into splits, and pack the splits into map tasks.

    def _parts_to_keep(self, spec: PartSpec) -> list[Part] | None:
        """An earlier job's, if the stage would only copy them, as `mr.from_(job).to(...)` does."""
        stage, source = self._stage, self._stage.inputs[0].source
        first, *others = stage.map_steps
        is_copy = not (
            others or first.draws or stage.shuffle or stage.limit or self._plan.programs_of(first).mapper
        )
        if is_copy and spec.folder.is_local and isinstance(source, Input) and isinstance(source.plan, Result):
            return source.plan.local_parts() if source.plan.schema == spec.schema else None
        return None

    def _plan_maps(self, stage_input: StageInput, results: Mapping[Stage, Result]) -> list[MapInput]:
        source, steps = stage_input.source, stage_input.steps
        source = source if isinstance(source, Input) else Input("", results[source])
        size = source.split_size or self._split_size(source, steps[0])
        may_stop_early = self._stage.limit and not self._stage.limit.order and not self._stage.shuffle
        folder = None if may_stop_early else self._job.code.location / f"input-{uuid.uuid4().hex[:8]}"
        splits = source.plan.splits(size, partial(self._scan, steps[0].step), folder)
        threads, largest = (
            self._dispatcher.cluster.threads(),
            max((split.size for split in splits), default=0),
        )
        if size == WHOLE_FILES and largest > sizing.fair_share(source.plan.size, threads):
            self._progress.note(hooks_note(steps[0].step.number))
        uses = self._job.state.uses(self._stage, "map")
        if any(self._plan.programs_of(ref).combiner for ref in steps) or uses.reach.is_random:
            threads = _STEADY_THREADS
        tasks = sizing.pack(splits, threads, source.split_size, is_costly=uses.watches_large)
        return [MapInput(task, steps) for task in tasks]

    def _split_size(self, source: Input, first: StepRef) -> int:
        uses = self._job.state.uses(self._stage, "map").uses
        if any(use.programs == first.programs and use.hooks and not use.is_split for use in uses):
            return WHOLE_FILES  # the hooks' state lasts for a split, and the user has not allowed for less
        mapper = self._plan.programs_of(first).mapper
        is_cheap = bool(mapper and not mapper.per_split and source.plan.positional_keys)
        return sizing.default_split_size(source.plan.size, is_cheap, bool(mapper and mapper.starts_slowly))

    def _scan(self, step: StepSpec, calls: Sequence[Callable[[TaskContext], Any]]) -> list[Any]:
        phase = self._progress.add_phase("scan", self._stage.step, before=self._maps)
        may_compile = self._job.settings.compile == "all"
        return self._dispatcher.run(phase, [Task(Scan(call, step, may_compile)) for call in calls])

    # Run: maps that write the parts, or maps that write sorted runs and then reducers that write the parts.

    def _map_only(self, maps: Sequence[MapInput], spec: PartSpec) -> list[Part]:
        state, limit = self._job.state, spec.limit
        reach, later = state.uses(self._stage, "map").reach, state.rules(self._stage, "map").later
        # A later step must see the variables as all the records leave them.
        if not limit or limit.order or (reach.may_change and reach.meets(later)):
            return self._run_maps(MapToPart(maps, spec))
        self._run_maps(MapToPart(maps, spec, stops_early=True), Steering(partial(_has_rows, limit.count)))
        return _first_parts(limit.count, self._maps)

    def _map_reduce(self, maps: Sequence[MapInput], shuffle: StepRef, spec: PartSpec) -> list[Part]:
        folder, attempts = ScratchFolder(self._job.settings, "shuffle"), self._job.settings.attempts
        try:
            for attempt in range(attempts):
                runs = self._map_to_runs(maps, shuffle, folder.location)
                try:
                    return self._reduce(runs, shuffle, folder.location / f"manifest-{attempt}", spec)
                except DamagedFile as damage:
                    failure = keeps_vanishing(damage, attempts, self._stage.step)
                    self._retract_damaged(damage)
            raise failure
        finally:
            folder.remove()

    def _map_to_runs(self, maps: Sequence[MapInput], shuffle: StepRef, folder: Location) -> list[Runs]:
        """Every map's output, all folded alike or none folded."""
        work = MapToRuns(maps, shuffle, folder, self._folds)
        runs = self._run_maps(work, Steering(revised=_folding_while_all_do))
        if not self._folds or _fold_alike(self._maps):
            return runs
        self._folds = False
        for task in (task for task, output in enumerate(runs) if output.is_folded):
            self._maps.retract(task, "run again without folding, as some values do not fold exactly")
        return self._run_maps(replace(work, may_fold=False))

    def _reduce(self, runs: list[Runs], shuffle: StepRef, manifest: Location, spec: PartSpec) -> list[Part]:
        programs, threads = self._plan.programs_of(shuffle), self._dispatcher.cluster.threads()
        files = [run.file for run in runs if run.file and run.file.rows]
        ranges = sizing.key_ranges(runs, programs, self._stage.parts, threads, self._folds)
        work = Reduce(write_manifest(files, manifest), ranges, shuffle, spec, any(r.is_folded for r in runs))
        tasks = [Task(replace(work, ranges=[(keys, size)]), size) for keys, size in ranges]
        parts: list[Part] = list(chain.from_iterable(self._run_phase(self._reduces, tasks, work)))
        written, read = sum(file.rows for file in files), sum(part.records_in for part in parts)
        if written != read:
            raise RuntimeError(f"the maps wrote {written:,} records, but the reducers read {read:,}")
        if programs.groups_by_key:
            counts = self._reduces.counts(self._stage.step)
            self._progress.note(*skew_notes(parts, counts, self._stage.step), *join_notes(parts, counts))
        return parts

    def _retract_damaged(self, damage: DamagedFile) -> None:
        """A map that runs again may emit other pairs, so nothing that was reduced can stand."""
        for task in list(self._reduces.accepted):
            self._reduces.retract(task, f"discarded, as {damage}")
        files = [runs.file for runs in self._maps.outputs()]
        for task, (file, is_intact) in enumerate(zip(files, self.check(files), strict=True)):
            if not is_intact:
                self._maps.retract(task, str(DamagedFile(file.location.name)))

    def check(self, files: Sequence[BlockFile]) -> list[bool]:
        """Which are intact. Damage seldom comes alone, and one file a round would use up the attempts."""
        return self._scan(StepSpec(self._stage.step), [file.is_intact for file in files])

    def _run_maps(self, work: MapToPart | MapToRuns, steering: Steering | None = None) -> list[Any]:
        """`work` is that of all the maps together."""
        tasks = [Task(replace(work, inputs=[one]), one.size, one.splits[0].file) for one in work.inputs]
        first, *others = self._stage.map_steps
        is_simple = not others and not self._plan.programs_of(first).combiner
        return self._run_phase(
            self._maps, tasks, replace(work, inputs=_joined(work.inputs)), is_simple, steering
        )

    def _run_phase(
        self,
        phase: PhaseProgress,
        tasks: Sequence[Task],
        as_one: Work,
        is_simple: bool = True,
        steering: Steering | None = None,
    ) -> list[Any]:
        """Runs the tasks side by side, or `as_one` if the user's functions change state.

        A lone task that `is_simple` does the same either way, so it never has to run twice.
        """
        state, name = self._job.state, phase.name
        rules = state.rules(self._stage, name)
        if tasks and (changed := state.uses(self._stage, name).plain_changes):
            self._needs_order(name, changed)
        if name not in self._in_order:
            try:
                self._dispatcher.run(
                    phase, tasks, replace(rules, in_order=len(tasks) == 1 and is_simple), steering
                )
            except StateChanged as found:
                phase.start_over(f"run again in order, as the step changes {found.args[0]}")
                self._needs_order(name, found.args)
        if name in self._in_order:
            lone = Task(as_one, sum(task.size for task in tasks), tasks[0].file if tasks else None)
            self._dispatcher.run(phase, [lone], replace(rules, in_order=True), steering)
        left = [report.state for report in phase.reports()]
        state.keep(self._stage, name, left)
        if left and left[0].changed:
            self._needs_order(name, left[0].changed)
        return phase.outputs()

    def _needs_order(self, phase: str, changed: Sequence[str]) -> None:
        if phase not in self._in_order:
            self._in_order.add(phase)
            self._progress.note(order_note(self._stage.step, phase, changed))

    # Collect: the parts, in order, are the result.

    def _collect(self, parts: list[Part], spec: PartSpec, folder: ScratchFolder) -> Result:
        stage = self._stage
        if spec.limit and spec.limit.order and len(parts) > 1:
            temp_folder = str(private_folder(self._job.settings))
            limits, stopping = self._dispatcher.spec.limits, self._dispatcher.stopping
            task = TaskContext(step=stage.step, limits=limits, temp_folder=temp_folder, cancelled=stopping)
            parts = [best_of(parts, spec, task)]
        result = stage.result_of(parts, folder, self._job.classes)
        self._progress.note(*result.notes)
        return result


def keeps_vanishing(damage: DamagedFile, attempts: int, step: int) -> TaskFailed:
    reason = f"{damage}, in each of {attempts} attempts; check the disk or store for scratch"
    return TaskFailed(Failure(reason, step=step))


def _joined(maps: Sequence[MapInput]) -> list[MapInput]:
    """Neighbours that go through the same mappers, as one."""
    alike = groupby(maps, lambda one: one.steps)
    return [MapInput([split for one in same for split in one.splits], steps) for steps, same in alike]


def _first_parts(count: int, maps: PhaseProgress) -> list[Part]:
    """Those of the first maps, up to one that has not ended or that completes `count` rows."""
    parts: list[Part] = []
    while count > 0 and len(parts) in maps.accepted:
        parts.append(maps.accepted[len(parts)].output)
        count -= parts[-1].file.rows
        if parts[-1].failure and count > 0:
            raise TaskFailed(parts[-1].failure)
    return parts


def _has_rows(count: int, maps: PhaseProgress) -> bool:
    return sum(part.file.rows for part in _first_parts(count, maps)) >= count


def _fold_alike(maps: PhaseProgress) -> bool:
    kinds = {report.output.folded_as for report in maps.accepted.values()} - {None}
    return len(kinds) <= 1 and not kinds & {UNFOLDED, ABANDONED}


def _folding_while_all_do(work: MapToRuns, maps: PhaseProgress) -> MapToRuns:
    """Once one map could not fold, any that did would only have to run again."""
    return replace(work, may_fold=False) if work.may_fold and not _fold_alike(maps) else work
