"""Drives one stage, from its inputs' splits to its result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver import sizing
from mr_magics.engine.driver.dispatch import Dispatcher
from mr_magics.engine.driver.notes import hooks_note, join_notes, order_note, skew_notes
from mr_magics.engine.driver.progress import PhaseProgress
from mr_magics.engine.plan.stages import Input, Stage, StageInput, StepRef, StepSpec
from mr_magics.engine.result import Part, PartOutput, PartSpec, Result, Rows
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.shipping.task_code import StateChanged
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.file_tasks import Scan
from mr_magics.engine.worker.map_task import MapInput, MapToPart, MapToRuns
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.shuffle.blocks import BlockWriter, DamagedFile, write_manifest
from mr_magics.shuffle.runs import (
    ABANDONED,
    UNFOLDED,
    KeyRange,
    Runs,
    Sample,
    balanced_ranges,
    partition_ranges,
    size_in_ranges,
)
from mr_magics.storage.location import Location

_STEADY_THREADS = 4  # where the answer may depend on which splits share a task, every cluster packs alike
_WHOLE = 1 << 62

Piece = TypeVar("Piece")


class StageRun(ABC):
    def __init__(self, stage: Stage, dispatcher: Dispatcher) -> None:
        self._stage, self._dispatcher = stage, dispatcher
        self._job, self._progress = dispatcher.job, dispatcher.progress
        self._maps = self._progress.add_phase("map", stage.step)
        self._inputs: list[MapInput] = []
        self._in_order: set[str] = set()  # the phases that are known to need that

    def run(self, results: Mapping[Stage, Result]) -> Result:
        stage, folder = self._stage, ScratchFolder(self._job.settings, f"step-{self._stage.step}")
        try:
            self._inputs = [task for feed in stage.feeds for task in self._map_inputs(feed, results)]
            spec = PartSpec(folder.location, stage.schema, stage.head)
            return self._result(self._parts(spec), spec, folder)
        except BaseException:
            folder.remove()
            raise

    @abstractmethod
    def _parts(self, spec: PartSpec) -> list[Part]: ...

    def _map_inputs(self, feed: StageInput, results: Mapping[Stage, Result]) -> list[MapInput]:
        source = feed.source if isinstance(feed.source, Input) else Input("", results[feed.source])
        mapper = self._job.plan.programs[feed.links[0].programs].mapper
        is_cheap = bool(mapper and not mapper.per_split and source.plan.positional_keys)
        size = source.split_size or sizing.default_split_size(source.plan.size, is_cheap)
        if not source.split_size and self._has_hooks(feed.links[0]):
            size = _WHOLE
        splits = source.plan.splits(size, lambda calls: self._scan(calls, feed.links[0].step))
        threads = self._dispatcher.cluster.threads()
        if size == _WHOLE and max((split.size for split in splits), default=0) > sizing.fair_share(
            source.plan.size, threads
        ):
            self._note(hooks_note(feed.links[0].step.number))
        uses = self._job.state.uses(self._stage, "map")
        has_combiner = any(self._job.plan.programs[link.programs].combiner for link in feed.links)
        if has_combiner or any(use.reach.is_random for use in uses.uses):
            threads = _STEADY_THREADS
        tasks = sizing.pack(splits, threads, source.split_size, is_costly=uses.watches_large)
        return [MapInput(task, feed.links) for task in tasks]

    def _has_hooks(self, link: StepRef) -> bool:
        """Their state lasts for a split, so that is a whole file, unless the user allows for less."""
        uses = self._job.state.uses(self._stage, "map").uses
        return any(use.programs == link.programs and use.hooks and not use.is_split for use in uses)

    def _note(self, note: str) -> None:
        if note not in self._dispatcher.monitor.notes:
            self._dispatcher.monitor.notes.append(note)

    def _scan(self, calls: Sequence[Callable[[TaskContext], Any]], step: StepSpec) -> list[Any]:
        phase = self._progress.add_phase("scan", self._stage.step, before=self._maps)
        phase.begin([1] * len(calls))
        self._dispatcher.run(phase, lambda task: Scan(calls[task], step, self._job.settings.compile == "all"))
        return phase.outputs()

    def _run_phase(
        self,
        phase: PhaseProgress,
        pieces: Sequence[Piece],
        sizes: Sequence[int],
        work: Callable[[Sequence[Piece]], Work],
        *,
        is_simple: bool = True,
        enough: Callable[[], bool] = lambda: False,
        input_of: Callable[[int], str | None] = lambda task: None,
    ) -> None:
        """A task for each piece; or one for them all, if the user's functions change state.

        A lone task that `is_simple` does the same either way, so it never has to run twice.
        """
        state, name = self._job.state, phase.name
        rules = state.rules(self._stage, name)
        if pieces and (changed := state.uses(self._stage, name).plain_changes):
            self._needs_order(name, changed)
        if name not in self._in_order:
            phase.begin(sizes)
            try:
                lone = replace(rules, in_order=len(pieces) == 1 and is_simple)
                self._dispatcher.run(
                    phase, lambda task: work([pieces[task]]), enough=enough, input_of=input_of, rules=lone
                )
            except StateChanged as found:
                phase.start_over(f"run again in order, as the step changes {found.args[0]}")
                self._needs_order(name, found.args)
        if name in self._in_order:
            phase.begin([sum(sizes)])
            rules = replace(rules, in_order=True)
            self._dispatcher.run(phase, lambda _: work(pieces), enough=enough, input_of=input_of, rules=rules)
        left = [report.state for report in phase.reports()]
        state.keep(self._stage, name, left)
        if left and left[0].changed:
            self._needs_order(name, left[0].changed)

    def _needs_order(self, phase: str, changed: Sequence[str]) -> None:
        if phase not in self._in_order:
            self._in_order.add(phase)
            self._note(order_note(self._stage.step, phase, changed))

    def _run_maps(
        self, work: Callable[[Sequence[MapInput]], Work], enough: Callable[[], bool] = lambda: False
    ) -> None:
        inputs = self._inputs
        links = [link for feed in self._stage.feeds for link in feed.links]
        self._run_phase(
            self._maps,
            inputs,
            [sum(split.size for split in task.splits) for task in inputs],
            lambda tasks: work(_joined(tasks)),
            is_simple=len(links) == 1 and not self._job.plan.programs[links[0].programs].combiner,
            enough=enough,
            input_of=lambda task: inputs[task].splits[0].file,
        )

    def _result(self, parts: list[Part], spec: PartSpec, folder: ScratchFolder) -> Result:
        stage = self._stage
        if stage.head and stage.head.order and len(parts) > 1:
            parts = [self._best_of(parts, spec)]
        rows = Rows.of(part.file for part in parts)
        rows = rows.between(0, stage.head.count) if stage.head else rows
        fixed = None
        if stage.parts:
            by_reducer = stage.shuffle and not stage.head
            fixed = [Rows.of([part.file]) for part in parts] if by_reducer else rows.cut(stage.parts)
        kinds = frozenset().union(*(part.kinds for part in parts))
        return Result(rows, folder, stage.schema, self._job.classes, kinds, fixed, stage.positional_keys)

    def _best_of(self, parts: list[Part], spec: PartSpec) -> Part:
        task = TaskContext(
            step=self._stage.step,
            limits=self._dispatcher.spec.limits,
            temp_folder=str(private_folder(self._job.settings)),
            cancelled=self._dispatcher.stopping,
        )
        with BlockWriter(spec.folder / "part-best") as blocks:
            output = PartOutput(spec, blocks, task)
            for pairs in Rows.of(part.file for part in parts):
                task.check()
                output.add(pairs)
            return output.finish()


def _joined(tasks: Sequence[MapInput]) -> list[MapInput]:
    by_feed = groupby(tasks, lambda task: task.links)
    return [MapInput([split for task in same for split in task.splits], links) for links, same in by_feed]


class MapOnlyStage(StageRun):
    def _parts(self, spec: PartSpec) -> list[Part]:
        state = self._job.state
        reach, later = state.uses(self._stage, "map").reach, state.rules(self._stage, "map").later
        # A later step must see the variables as all the records leave them.
        if spec.head and not spec.head.order and not (reach.may_change and reach.meets(later)):
            self._run_maps(
                lambda inputs: MapToPart(inputs, spec, stops_early=True), lambda: self._first_parts(spec)[1]
            )
            return self._first_parts(spec)[0]
        self._run_maps(lambda inputs: MapToPart(inputs, spec))
        return self._maps.outputs()

    def _first_parts(self, spec: PartSpec) -> tuple[list[Part], bool]:
        """Those of the first maps, and whether they hold the rows that `take` wants."""
        assert spec.head
        parts, wanted = list[Part](), spec.head.count
        while wanted > 0 and len(parts) in self._maps.accepted:
            parts.append(self._maps.accepted[len(parts)].output)
            wanted -= parts[-1].file.rows
            if parts[-1].failure and wanted > 0:
                raise TaskFailed(parts[-1].failure)
        return parts, wanted <= 0


class ShuffleStage(StageRun):
    def __init__(self, stage: Stage, dispatcher: Dispatcher) -> None:
        super().__init__(stage, dispatcher)
        assert stage.shuffle
        self._link = stage.shuffle
        self._programs = self._job.plan.programs[stage.shuffle.programs]
        self._reduces = self._progress.add_phase("reduce", stage.step)
        grouping = self._programs.grouping
        self._folds = grouping.may_fold if grouping else self._programs.fold is not None

    def _parts(self, spec: PartSpec) -> list[Part]:
        folder, attempts = ScratchFolder(self._job.settings, "shuffle"), self._job.settings.attempts
        try:
            for attempt in range(attempts):
                try:
                    runs = self._sorted_runs(folder.location)
                    return self._reduce(runs, folder.location / f"manifest-{attempt}", spec)
                except DamagedFile as damage:
                    reason = f"{damage}, in each of {attempts} attempts; check the disk or store for scratch"
                    self._forget(damage)
            raise TaskFailed(Failure(reason, step=self._stage.step))
        finally:
            folder.remove()

    def _sorted_runs(self, folder: Location) -> list[Runs]:
        """Every map's output, all folded alike or none folded."""

        def work(inputs: Sequence[MapInput]) -> Work:
            return MapToRuns(inputs, self._link, folder, self._still_folds())

        self._run_maps(work)
        if not self._still_folds():
            for task, report in list(self._maps.accepted.items()):
                if report.output.folded_as not in (None, UNFOLDED):
                    self._maps.retract(task, "run again without folding, as some values do not fold exactly")
            self._run_maps(work)
        return self._maps.outputs()

    def _still_folds(self) -> bool:
        if self._folds:
            kinds = {report.output.folded_as for report in self._maps.accepted.values()} - {None}
            self._folds = len(kinds) <= 1 and not kinds & {UNFOLDED, ABANDONED}
        return self._folds

    def _reduce(self, runs: list[Runs], manifest_at: Location, spec: PartSpec) -> list[Part]:
        phase, step = self._reduces, self._stage.step
        files = [run.file for run in runs if run.file and run.file.rows]
        manifest = write_manifest(files, manifest_at)
        samples = [sample for run in runs for sample in run.samples]
        ranges = self._ranges(samples, sum(file.size for file in files))
        sizes = size_in_ranges(samples, ranges)
        pieces = list(zip(ranges, sizes, strict=True))
        is_folded = any(run.folded_as not in (None, UNFOLDED) for run in runs)
        self._run_phase(
            phase, pieces, sizes, lambda some: Reduce(manifest, some, self._link, spec, is_folded)
        )
        parts: list[Part] = [part for output in phase.outputs() for part in output]
        written, read = sum(file.rows for file in files), sum(part.records_in for part in parts)
        if written != read:
            raise RuntimeError(f"the maps wrote {written:,} records, but the reducers read {read:,}")
        if self._programs.groups_by_key:
            counts = phase.counts(step)
            self._dispatcher.monitor.notes += skew_notes(parts, counts, step) + join_notes(parts, counts)
        return parts

    def _ranges(self, samples: list[Sample], size: int) -> list[KeyRange]:
        count = self._stage.parts or self._programs.reducers
        if self._programs.shuffle.partitioned:
            return partition_ranges(count or 1)
        if count:
            return balanced_ranges(samples, count)
        distinct = len({sample.key for sample in samples})
        count = sizing.reducer_count(size, distinct, self._dispatcher.cluster.threads(), self._folds)
        return [keys for keys in balanced_ranges(samples, count) if keys.low < keys.high]

    def _forget(self, damage: DamagedFile) -> None:
        """A map that runs again may emit other pairs, so nothing that was reduced can stand."""
        for task in list(self._reduces.accepted):
            self._reduces.retract(task, f"discarded, as {damage}")
        files = [runs.file for runs in self._maps.outputs()]
        # Damage seldom comes alone, and finding it one file a round would use up the attempts.
        intact = self._scan([file.is_intact for file in files], StepSpec(self._stage.step))
        for task, file in enumerate(files):
            if not intact[task]:
                self._maps.retract(task, str(DamagedFile(file.location.name)))
