"""Drives a stage that shuffles: its maps, its reducers, and again whatever was lost between them."""

from __future__ import annotations

from collections.abc import Sequence

from mr_magics.engine import sizing
from mr_magics.engine.dispatch import Dispatcher
from mr_magics.engine.messages import StepSpec
from mr_magics.engine.notes import join_notes, skew_notes
from mr_magics.engine.plan import Stage
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.engine.stage import StageRun
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.chain import MapInput
from mr_magics.engine.worker.map_task import MapToRuns
from mr_magics.engine.worker.part_output import Part, PartSpec
from mr_magics.engine.worker.reduce_task import Reduce
from mr_magics.errors import Failure, TaskFailed
from mr_magics.shuffle.blocks import DamagedFile
from mr_magics.shuffle.manifest import write_manifest
from mr_magics.shuffle.ranges import KeyRange, Sample, balanced_ranges, partition_ranges, size_in_ranges
from mr_magics.shuffle.runs import ABANDONED, UNFOLDED, Runs
from mr_magics.storage.location import Location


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
