"""Drives one stage, from top to bottom: plan its tasks, run them, and collect their parts as its result.

    map only:    splits ─► MapToPart ─► parts
    map/reduce:  splits ─► MapToRuns ─► sorted runs ─► key ranges ─► Reduce ─► parts

The dispatcher retries a task that meets a fault. What spoils other tasks too is dealt with here: a change of
state, a fold that not every map can make, and a damaged run. An earlier stage's lost part is for `run.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver import sizing
from mr_magics.engine.driver.dispatch import Dispatcher, Steering, Task
from mr_magics.engine.driver.map_plan import MapPlanner, PlannedMap
from mr_magics.engine.driver.notes import join_notes, order_note, skew_notes
from mr_magics.engine.driver.progress import PhaseProgress
from mr_magics.engine.driver.so_far import Mapped
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.plan.stages import Input, Stage, StepRef, StepSpec
from mr_magics.engine.result import Part, PartSpec, Result, fitted
from mr_magics.engine.reuse.cache import Delivery
from mr_magics.engine.reuse.job import JobCache
from mr_magics.engine.reuse.maps import coverage_of
from mr_magics.engine.reuse.stage import StageReuse
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.shipping.task_code import StateChanged
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.file_tasks import Keep, Refit, Scan
from mr_magics.engine.worker.map_task import MapInput, MapToPart, MapToRuns
from mr_magics.engine.worker.messages import Report
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.programs.sorting import Limit
from mr_magics.shuffle.blocks import BlockFile, DamagedFile, write_manifest
from mr_magics.shuffle.runs import (
    ABANDONED,
    UNFOLDED,
    Runs,
)
from mr_magics.storage.location import Location


class _KeptMapsAreVoid(Exception):
    """Their input has not been cut into splits, so the maps have to be planned anew. It says why."""


class StageRun:
    def __init__(self, stage: Stage, job: Submission, dispatcher: Dispatcher, kept: JobCache) -> None:
        self._stage, self._job, self._plan, self._kept = stage, job, job.plan, kept
        self._dispatcher, self._progress = dispatcher, dispatcher.progress
        self._maps = self._progress.add_phase("map", stage.step)
        self._phases = [self._maps]
        self._in_order: set[str] = set()  # the phases that are known to need that
        self._notes: list[str] = []
        self._reuse: StageReuse | None = None
        self._runs_folder: Location | None = None
        self._folds = False
        if stage.shuffle:
            self._reduces = self._progress.add_phase("reduce", stage.step)
            self._phases.append(self._reduces)
            programs = job.plan.programs_of(stage.shuffle)
            self._folds = programs.grouping.may_fold if programs.grouping else programs.fold is not None
        self._peeks = bool(job.preview and job.preview.stage is stage and not dispatcher.cluster.not_compiled)
        if job.preview and self._peeks:
            job.preview.mapped = self._mapped_so_far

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
            given = (one.source for one in stage.inputs)
            sources = [one if isinstance(one, Input) else Input("", results[one]) for one in given]
            self._reuse = self._stage_reuse(sources)
            return self._kept_result(folder) or self._computed(sources, spec, folder)
        except BaseException:
            folder.remove()
            raise

    def _computed(self, sources: Sequence[Input], spec: PartSpec, folder: ScratchFolder) -> Result:
        for may_reuse in (True, True, False):  # the second plan knows what the first has found
            try:
                parts = self._parts(sources, spec, self._reuse_in("map") if may_reuse else None)
                break
            except _KeptMapsAreVoid as void:
                for phase in self._phases:
                    phase.start_over(str(void))
        result = self._collect(self._fitting(parts, spec), spec, folder)
        for part in parts:
            for file in filter(None, (part.whole, part.file if part.is_loose else None)):
                file.remove()
        if not self._reuse:
            return result
        result = replace(result, is_inert=self._reuse.is_proved)
        phases = {
            phase.name: [(phase.sizes[task], phase.accepted[task]) for task in sorted(phase.accepted)]
            for phase in self._phases
        }
        self._reuse.keep_result(result, phases, self._notes)
        return result

    def _parts(self, sources: Sequence[Input], spec: PartSpec, reuse: StageReuse | None) -> list[Part]:
        if not (shuffle := self._stage.shuffle):
            return self._map_only(self._plan_maps(sources, reuse, spec.folder), spec)
        folder = ScratchFolder(self._job.settings, "shuffle")
        try:
            self._runs_folder = folder.location
            return self._map_reduce(
                self._plan_maps(sources, reuse, folder.location), shuffle, folder.location, spec
            )
        finally:
            folder.remove()

    # Reuse: what the state allows of it.

    def _stage_reuse(self, sources: Sequence[Input]) -> StageReuse | None:
        job, cluster = self._job, self._dispatcher.cluster
        if not job.keys or job.state.inherits(self._stage, "map"):
            return None
        workers = cluster.not_compiled, cluster.hashing, job.code.location.is_local
        return StageReuse(self._stage, sources, job.keys, self._kept, workers)

    def _reuse_in(self, phase: str) -> StageReuse | None:
        """If each of its tasks may be taken or kept alone."""
        is_alone = phase not in self._in_order and self._job.state.has_separate_tasks(self._stage, phase)
        return self._reuse if is_alone else None

    def _kept_result(self, folder: ScratchFolder) -> Result | None:
        kept = self._reuse and self._reuse.result(self._delivery(folder.location))
        if not kept or self._job.state.may_leave(self._stage, kept.changes_state):
            return None
        for phase in self._phases:
            self._dispatcher.run(
                phase, [Task(None, size, done=done) for size, done in kept.phases[phase.name]]
            )
        self._progress.note(*kept.notes)
        return replace(kept.result, folder=folder, classes=self._job.classes)

    def _delivery(self, folder: Location) -> Delivery:
        task = TaskContext(cancelled=self._dispatcher.stopping)
        return Delivery(folder, self._dispatcher.spec.skipped, self._kept.tokens, task)

    def _keep_map(self, maps: Sequence[PlannedMap], task: int, report: Report) -> None:
        one, done = maps[task], report.splits_done
        if self._reuse and one.stretches and (coverage := coverage_of(one.stretches, done)):
            size = sum(split.size for split in one.given.splits[:done])
            self._reuse.keep_map(one.place, coverage, size, report)

    def _with_room(self, spec: PartSpec, reuse: StageReuse | None, tasks: int) -> PartSpec:
        return replace(spec, room_for_whole=reuse.room_for_whole_parts() // max(1, tasks)) if reuse else spec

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

    def _plan_maps(
        self, sources: Sequence[Input], reuse: StageReuse | None, folder: Location
    ) -> list[PlannedMap]:
        """Kept maps' files come into `folder`."""
        finders = reuse.map_finders(self._folds, self._delivery(folder)) if reuse else [None] * len(sources)
        threads = self._dispatcher.cluster.threads()
        planners = (
            MapPlanner(self._job, self._stage, place, source, threads, self._scan, self._note)
            for place, source in enumerate(sources)
        )
        return [
            one for planner, finder in zip(planners, finders, strict=True) for one in planner.plan(finder)
        ]

    def _scan(self, step: StepSpec, calls: Sequence[Callable[[TaskContext], Any]]) -> list[Any]:
        phase = self._progress.add_phase("scan", self._stage.step, before=self._maps)
        may_compile = self._job.settings.compile == "all"
        return self._dispatcher.run(phase, [Task(Scan(call, step, may_compile)) for call in calls])

    # Run: maps that write the parts, or maps that write sorted runs and then reducers that write the parts.

    def _map_only(self, maps: Sequence[PlannedMap], spec: PartSpec) -> list[Part]:
        state, limit = self._job.state, spec.limit
        reach, later = state.uses(self._stage, "map").reach, state.rules(self._stage, "map").later
        spec = self._with_room(spec, self._reuse_in("map"), len(maps))
        # A later step must see the variables as all the records leave them.
        if not limit or limit.order or (reach.may_change and reach.meets(later)):
            return self._run_maps(maps, MapToPart((), spec), Steering())
        maps = [replace(one, given=replace(one.given, breaks=frozenset())) for one in maps]  # no need to wait
        self._run_maps(maps, MapToPart((), spec, stops_early=True), Steering(partial(_has_rows, limit.count)))
        return _first_parts(limit.count, self._maps)

    def _map_reduce(
        self, maps: Sequence[PlannedMap], shuffle: StepRef, folder: Location, spec: PartSpec
    ) -> list[Part]:
        attempts = self._job.settings.attempts
        for attempt in range(attempts):
            runs = self._map_to_runs(maps, shuffle, folder)
            try:
                return self._reduce(runs, shuffle, folder / f"manifest-{attempt}", spec)
            except DamagedFile as damage:
                failure = keeps_vanishing(damage, attempts, self._stage.step)
                self._retract_damaged(damage)
        raise failure

    def _map_to_runs(self, maps: Sequence[PlannedMap], shuffle: StepRef, folder: Location) -> list[Runs]:
        """Every map's output, all folded alike or none folded."""
        work = MapToRuns((), shuffle, folder, self._folds, peeks=self._peeks)
        runs = self._run_maps(maps, work, Steering(revised=_folding_while_all_do))
        if not self._folds or _fold_alike(self._maps):
            return runs
        self._folds = False
        for task in (task for task, output in enumerate(runs) if output.is_folded):
            self._retract_map(task, "run again without folding, as some values do not fold exactly")
        return self._run_maps(maps, replace(work, may_fold=False), Steering())

    def _reduce(self, runs: list[Runs], shuffle: StepRef, manifest: Location, spec: PartSpec) -> list[Part]:
        programs, threads = self._plan.programs_of(shuffle), self._dispatcher.cluster.threads()
        files = [run.file for run in runs if run.file and run.file.rows]
        ranges = sizing.key_ranges(runs, programs, self._stage.parts, threads, self._folds)
        reuse, steering = self._reuse_in("reduce"), Steering()
        spec = self._with_room(spec, reuse, len(ranges))
        work = Reduce(write_manifest(files, manifest), ranges, shuffle, spec, any(r.is_folded for r in runs))
        tasks = [Task(replace(work, ranges=[(keys, size)]), size) for keys, size in ranges]
        if reuse and (family := reuse.reducer_family(runs)):
            found = (reuse.reduced(family, keys, self._delivery(spec.folder)) for keys, _ in ranges)
            tasks = [replace(task, done=done) for task, done in zip(tasks, found, strict=True)]
            steering = Steering(keep=lambda task, report: reuse.keep_reduced(family, ranges[task][0], report))
        parts: list[Part] = list(
            chain.from_iterable(self._run_phase(self._reduces, tasks, work, True, steering))
        )
        written, read = sum(file.rows for file in files), sum(part.records_in for part in parts)
        if written != read:
            raise RuntimeError(f"the maps wrote {written:,} records, but the reducers read {read:,}")
        if programs.groups_by_key:
            counts = self._reduces.counts(self._stage.step)
            self._note(*skew_notes(parts, counts, self._stage.step), *join_notes(parts, counts))
        return parts

    def _retract_damaged(self, damage: DamagedFile) -> None:
        """A map that runs again may emit other pairs, so nothing that was reduced can stand."""
        for task in list(self._reduces.accepted):
            self._reduces.retract(task, f"discarded, as {damage}")
        files = [runs.file for runs in self._maps.outputs()]
        for task, (file, is_intact) in enumerate(zip(files, self.check(files), strict=True)):
            if not is_intact:
                self._retract_map(task, str(DamagedFile(file.location.name)))

    def _retract_map(self, task: int, why: str) -> None:
        if self._maps.is_reused(task):
            raise _KeptMapsAreVoid(why)
        self._maps.retract(task, why)

    def check(self, files: Sequence[BlockFile]) -> list[bool]:
        """Which are intact. Damage seldom comes alone, and one file a round would use up the attempts."""
        return self._scan(StepSpec(self._stage.step), [file.is_intact for file in files])

    def _run_maps(
        self, maps: Sequence[PlannedMap], work: MapToPart | MapToRuns, steering: Steering
    ) -> list[Any]:
        """`work` lacks only its inputs."""
        tasks = [
            Task(None, one.size, done=one.kept.report)
            if one.kept
            else Task(replace(work, inputs=[one.given]), one.size, one.given.splits[0].file)
            for one in maps
        ]
        first, *others = self._stage.map_steps
        is_simple = not others and not self._plan.programs_of(first).combiner
        as_one = None if any(one.kept for one in maps) else replace(work, inputs=_joined(maps))
        return self._run_phase(
            self._maps, tasks, as_one, is_simple, replace(steering, keep=partial(self._keep_map, maps))
        )

    def _run_phase(
        self,
        phase: PhaseProgress,
        tasks: Sequence[Task],
        as_one: Work | None,
        is_simple: bool,
        steering: Steering,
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
                self._needs_order(name, found.args)
                phase.start_over(why := f"run again in order, as the step changes {found.args[0]}")
                if not as_one:
                    raise _KeptMapsAreVoid(why) from None
        if name in self._in_order:
            lone = Task(as_one, sum(task.size for task in tasks), tasks[0].file if tasks else None)
            self._dispatcher.run(
                phase, [lone], replace(rules, in_order=True), Steering(steering.is_enough, steering.revised)
            )
        left = [report.state for report in phase.reports()]
        state.keep(self._stage, name, left)
        if left and left[0].changed:
            self._needs_order(name, left[0].changed)
        return phase.outputs()

    def _needs_order(self, phase: str, changed: Sequence[str]) -> None:
        if phase not in self._in_order:
            self._in_order.add(phase)
            self._note(order_note(self._stage.step, phase, changed))

    def _note(self, *notes: str) -> None:
        self._notes += notes
        self._progress.note(*notes)

    def _mapped_so_far(self) -> Mapped | None:
        """In another thread. The reducer must not read what the job's own functions have changed."""
        state, folder = self._job.state, self._runs_folder
        if not folder or state.reducer_may_see_changes(self._stage, "map" in self._in_order):
            return None
        return Mapped.of(self._maps, folder)

    # Collect: the parts, in order, are the result.

    def _fitting(self, parts: Sequence[Part], spec: PartSpec) -> list[Part]:
        """With each loose one under the stage's schema and limit. Rows that `take` drops are not checked."""
        needed, tasks = list[Part](), dict[int, Task]()
        for part in parts:
            if part.is_loose:
                tasks[len(needed)] = Task(Refit(part, spec, StepSpec(self._stage.step)), part.file.size)
            needed.append(part)
            if spec.limit and not spec.limit.order:
                if part.file.rows >= spec.limit.count:
                    break
                spec = replace(spec, limit=Limit(spec.limit.count - part.file.rows))
        if not tasks:
            return list(parts)
        phase = self._progress.add_phase("scan", self._stage.step)
        made = dict(zip(tasks, self._dispatcher.run(phase, list(tasks.values())), strict=True))
        return [made.get(place, part) for place, part in enumerate(needed)]

    def _collect(self, parts: list[Part], spec: PartSpec, folder: ScratchFolder) -> Result:
        stage = self._stage
        if spec.limit and spec.limit.order and len(parts) > 1:
            temp_folder = str(private_folder(self._job.settings))
            limits, stopping = self._dispatcher.spec.limits, self._dispatcher.stopping
            task = TaskContext(step=stage.step, limits=limits, temp_folder=temp_folder, cancelled=stopping)
            parts = [fitted(parts, spec, task)]
        result = stage.result_of(parts, folder, self._job.classes)
        self._note(*result.notes)
        return result


def keeps_vanishing(damage: DamagedFile, attempts: int, step: int) -> TaskFailed:
    reason = f"{damage}, in each of {attempts} attempts; check the disk or store for scratch"
    return TaskFailed(Failure(reason, step=step))


def _joined(maps: Sequence[PlannedMap]) -> list[MapInput]:
    """Neighbours that go through the same mappers, as one."""
    alike = groupby((one.given for one in maps), lambda one: one.steps)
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
