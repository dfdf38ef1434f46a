"""Drives one stage: its maps, then its reducers, and again whatever was lost between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mr_magics.batch import Split
from mr_magics.engine import sizing
from mr_magics.engine.dispatch import Dispatcher
from mr_magics.engine.messages import Link, StepSpec
from mr_magics.engine.notes import join_notes, skew_notes
from mr_magics.engine.plan import Feed, Input, Stage
from mr_magics.engine.result import Result
from mr_magics.engine.rows import Rows
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.map_task import MapToPart, MapToRuns
from mr_magics.engine.worker.other_tasks import Scan
from mr_magics.engine.worker.part_output import Part, PartOutput, PartSpec
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.engine.worker.shuffle_output import ABANDONED, UNFOLDED, Runs
from mr_magics.errors import Failure, TaskFailed
from mr_magics.programs.program import Programs
from mr_magics.settings import Settings
from mr_magics.shuffle.blocks import BlockWriter, DamagedFile
from mr_magics.shuffle.manifest import write_manifest
from mr_magics.shuffle.ranges import KeyRange, balanced_ranges, partition_ranges, size_in_ranges
from mr_magics.task import Task

_STEADY_THREADS = 4


@dataclass(frozen=True)
class JobParts:
    """What all of a job's stages share."""

    dispatcher: Dispatcher
    settings: Settings
    programs: Sequence[Programs]
    classes: frozenset[type]
    keeps_state: bool  # its answer may depend on which records share a task


@dataclass(frozen=True)
class _MapInput:
    splits: Sequence[Split]
    links: Sequence[Link]


class StageRun:
    def __init__(self, stage: Stage, job: JobParts) -> None:
        self._stage, self._job, self._dispatcher = stage, job, job.dispatcher
        self._monitor = job.dispatcher.monitor
        self._maps = self._monitor.add_phase("map", stage.step)
        self._reduces = self._monitor.add_phase("reduce", stage.step) if stage.shuffle else None
        self._inputs: list[_MapInput] = []
        self._may_fold = True

    def run(self, results: Mapping[Stage, Result]) -> Result:
        stage, folder = self._stage, ScratchFolder(self._job.settings, f"step-{self._stage.step}")
        try:
            self._inputs = [task for feed in stage.feeds for task in self._map_inputs(feed, results)]
            spec = PartSpec(folder.location, stage.schema, stage.head)
            parts = self._shuffle(spec) if stage.shuffle else self._map_only(spec)
            return self._result(parts, spec, folder)
        except BaseException:
            folder.remove()
            raise

    def _map_inputs(self, feed: Feed, results: Mapping[Stage, Result]) -> list[_MapInput]:
        source = feed.source if isinstance(feed.source, Input) else Input("", results[feed.source])
        size = source.split_size or sizing.default_split_size(source.plan.size)
        splits = source.plan.splits(size, lambda calls: self._scan(calls, feed.links[0].step))
        threads = _STEADY_THREADS if self._job.keeps_state else self._dispatcher.cluster.threads()
        return [_MapInput(task, feed.links) for task in sizing.pack(splits, threads, source.split_size)]

    def _scan(self, calls: list[Callable[[Task], Any]], step: StepSpec) -> list[Any]:
        phase = self._monitor.add_phase("scan", self._stage.step, before=self._maps)
        phase.begin([1] * len(calls))
        self._dispatcher.run(phase, lambda task: Scan(calls[task], step))
        return [report.output for report in phase.reports()]

    def _run_maps(
        self, work: Callable[[_MapInput], Work], enough: Callable[[], bool] = lambda: False
    ) -> None:
        inputs = self._inputs
        self._maps.begin([sum(split.size for split in task.splits) for task in inputs])
        self._dispatcher.run(
            self._maps,
            lambda task: work(inputs[task]),
            enough=enough,
            input_of=lambda task: inputs[task].splits[0].file,
        )

    def _map_only(self, spec: PartSpec) -> list[Part]:
        if not spec.head or spec.head.order:
            self._run_maps(lambda task: MapToPart(task.splits, task.links, spec))
            return [report.output for report in self._maps.reports()]
        parts, wanted = list[Part](), spec.head.count

        def has_enough() -> bool:
            nonlocal wanted
            while wanted > 0 and len(parts) in self._maps.accepted:
                parts.append(self._maps.accepted[len(parts)].output)
                wanted -= parts[-1].file.rows
                if parts[-1].failure and wanted > 0:
                    raise TaskFailed(parts[-1].failure)
            return wanted <= 0

        self._run_maps(lambda task: MapToPart(task.splits, task.links, spec), has_enough)
        has_enough()
        return parts

    def _shuffle(self, spec: PartSpec) -> list[Part]:
        folder = ScratchFolder(self._job.settings, f"shuffle-{self._stage.step}")
        try:
            for attempt in range(1, self._dispatcher.attempts + 1):
                try:
                    return self._reduce(self._sorted_runs(folder), spec, folder, attempt)
                except DamagedFile as damage:
                    reason = (
                        f"{damage}, {attempt} times in a row; check the disk or store of the setting scratch"
                    )
                    self._forget(damage)
            raise TaskFailed(Failure(reason, step=self._stage.step))
        finally:
            folder.remove()

    def _sorted_runs(self, folder: ScratchFolder) -> list[Runs]:
        """Every map's output, all folded alike or none folded."""
        link = self._stage.shuffle
        assert link

        def kinds() -> set[str]:
            return {report.output.folded_as for report in self._maps.accepted.values()} - {None}

        def work(task: _MapInput) -> Work:
            self._may_fold = self._may_fold and not kinds() & {UNFOLDED, ABANDONED}
            return MapToRuns(task.splits, task.links, link, folder.location, self._may_fold)

        self._run_maps(work)
        if len(kinds()) > 1 or ABANDONED in kinds():
            self._may_fold = False
            for task, report in list(self._maps.accepted.items()):
                if report.output.folded_as not in (None, UNFOLDED):
                    self._maps.retract(task, "run again without folding, as some values do not fold exactly")
            self._run_maps(work)
        return [report.output for report in self._maps.reports()]

    def _reduce(self, runs: list[Runs], spec: PartSpec, folder: ScratchFolder, attempt: int) -> list[Part]:
        link, phase = self._stage.shuffle, self._reduces
        assert link and phase
        files = [run.file for run in runs if run.file and run.file.rows]
        manifest = write_manifest(files, folder.location / f"manifest-{attempt}")
        ranges = self._ranges(runs, self._job.programs[link.programs])
        phase.begin(size_in_ranges([sample for run in runs for sample in run.samples], ranges))
        self._dispatcher.run(
            phase, lambda task: Reduce(manifest, ranges[task], phase.sizes[task], link, spec)
        )
        parts: list[Part] = [report.output for report in phase.reports()]
        written, read = sum(file.rows for file in files), sum(part.records_in for part in parts)
        if written != read:
            raise RuntimeError(f"the maps wrote {written:,} records, but the reducers read {read:,}")
        self._monitor.notes += skew_notes(parts, self._stage.step) + join_notes(
            parts, phase.counts(self._stage.step)
        )
        return parts

    def _ranges(self, runs: list[Runs], programs: Programs) -> list[KeyRange]:
        samples = [sample for run in runs for sample in run.samples]
        count = self._stage.parts or programs.reducers
        if programs.shuffle.partitioned:
            return partition_ranges(count or 1)
        if count:
            return balanced_ranges(samples, count)
        size, folded = sum(run.file.size for run in runs if run.file), bool(programs.fold and self._may_fold)
        folded = folded and all(run.folded_as != UNFOLDED for run in runs)
        distinct = len({sample.key for sample in samples})
        ranges = balanced_ranges(
            samples, sizing.reducer_count(size, distinct, self._dispatcher.cluster.threads(), folded)
        )
        return [keys for keys in ranges if keys.low < keys.high]

    def _forget(self, damage: DamagedFile) -> None:
        """A map that runs again may emit other pairs, so nothing that was reduced can stand."""
        assert self._reduces
        for task in list(self._reduces.accepted):
            self._reduces.retract(task, f"discarded, as {damage}")
        files = [report.output.file for report in self._maps.reports()]
        # Damage seldom comes alone, and finding it one file a round would use up the attempts.
        intact = self._scan([file.is_intact for file in files], StepSpec(self._stage.step))
        for task, file in enumerate(files):
            if not intact[task]:
                self._maps.retract(task, str(DamagedFile(file.location.name)))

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
        with BlockWriter(spec.folder / "part-best") as blocks:
            output = PartOutput(spec, blocks, Task(step=self._stage.step, limits=self._dispatcher.job.limits))
            for pairs in Rows.of(part.file for part in parts):
                output.add(pairs)
            return output.finish()
