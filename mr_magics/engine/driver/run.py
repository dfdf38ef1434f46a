"""Runs a submitted job, in the job's own thread: its stages in order, and then its output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.engine.cluster.registry import cluster_for
from mr_magics.engine.driver.dispatch import Dispatcher
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.output import write_output
from mr_magics.engine.driver.progress import JobProgress
from mr_magics.engine.driver.stages import StageRun, keeps_vanishing
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.plan.stages import BuiltStep, Input, Stage, StepSpec
from mr_magics.engine.result import Result
from mr_magics.engine.reuse.job import JobCache
from mr_magics.engine.scratch import private_folder
from mr_magics.engine.shipping.bundle import MANIFEST
from mr_magics.engine.worker.messages import JobSpec
from mr_magics.shuffle.blocks import BlockFile, DamagedFile
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster


class Driver:
    def __init__(self, job: Submission) -> None:
        self._job, self._progress = job, JobProgress(job.first)
        self.monitor = Monitor(self._progress, job.settings)
        self.stopping = Stopping()
        self.plan, self.preview = job.plan, job.preview

    def run(self) -> Result:
        job, output = self._job, self._job.output
        try:
            self.stopping.check()
            staging = output.folder.begin() if output else None
            cluster = cluster_for(job.settings)
            cluster.check(self._shared_paths(staging), hashes=job.state.has_python)
            kept = JobCache(job.settings, job.first.name, job.classes)
            dispatcher = Dispatcher(
                cluster,
                self._spec(cluster),
                job.plan.built,
                job.settings.attempts,
                self._progress,
                self.monitor,
                self.stopping,
                make_room=kept.cache.make_room,
            )
            with cluster.serving(job.first.id, dispatcher.events.put):
                result = _Stages(job, dispatcher, staging, kept).run()
            kept.keep_result(job.first.id, result, self._progress.skipped_so_far())
            return result
        finally:
            if job.preview:
                job.preview.close()
            job.state.return_generators()
            job.code.remove()
            if output:
                output.folder.abort()

    def user_step(self, number: int | None) -> BuiltStep | None:
        return self._job.plan.built.get(number or 0)

    def _shared_paths(self, staging: Location | None) -> list[tuple[str, Location]]:
        """What every worker must see, each with what to do if one does not."""
        shared, files = "that every worker shares", self._job.plan.files
        paths = [(f"set scratch to a folder or URL {shared}", self._job.code.location / MANIFEST)]
        paths += [(f"keep the input in a folder or store {shared}", file) for file in files[:1] + files[-1:]]
        if staging and staging.is_local:
            paths.append((f"write the output to a folder or store {shared}", staging))
        return paths

    def _spec(self, cluster: Cluster) -> JobSpec:
        job, settings = self._job, self._job.settings
        limits = Limits.for_worker(*cluster.memory_for_each_task(settings), settings.max_record_size)
        local_folder = str(private_folder(settings)) if cluster.is_ours else None
        may_skip = any(built.step.skip_bad_records for built in job.plan.built.values())
        skipped = self._progress.open_bad_records(settings) if may_skip else None
        return JobSpec(
            job.first.id, job.code.location, settings.folder, limits, job.environment, local_folder, skipped
        )


class _Stages:
    """Each stage's result is kept until the last stage that reads it has run."""

    def __init__(
        self, job: Submission, dispatcher: Dispatcher, staging: Location | None, kept: JobCache
    ) -> None:
        self._job, self._dispatcher, self._staging = job, dispatcher, staging
        self._stages = job.plan.stages
        self._runs = [StageRun(stage, job, dispatcher, kept) for stage in self._stages]
        self._results: dict[Stage, Result] = {}
        self._done = 0

    def run(self) -> Result:
        attempts = self._job.settings.attempts
        losses = Counter[int]()  # by how far the job had come
        try:
            while True:
                try:
                    return self._run_the_rest()
                except DamagedFile as damage:
                    losses[self._done] += 1
                    if losses[self._done] >= attempts:
                        step = self._stages[min(self._done, len(self._stages) - 1)].step
                        raise keeps_vanishing(damage, attempts, step) from None
                    self._go_back(damage)
        finally:
            self._drop(self._results)

    def _run_the_rest(self) -> Result:
        for place in range(self._done, len(self._stages)):
            stage = self._stages[place]
            self._results[stage] = self._runs[place].run(self._results)
            self._done += 1
            self._drop(self._results.keys() - self._read_from(self._done) - {stage})
        last, output = self._stages[-1], self._job.output
        if output and self._staging:
            write_output(self._results[last], output, self._staging, StepSpec(last.step), self._dispatcher)
        return self._results.pop(last)

    def _go_back(self, damage: DamagedFile) -> None:
        """To the first stage that has lost a part, or whose removed result a stage from there on reads.

        A stage that runs again may emit other pairs, or leave other state, so no later one can stand.
        """
        for given in self._job.plan.inputs:
            if isinstance(given.plan, Result) and damage.name in (
                at.location.name for at in _files(given.plan)
            ):
                raise TaskFailed(Failure(f"{damage}: it held an earlier job's result; run that job again"))
        held = [place for place, stage in enumerate(self._stages) if stage in self._results]
        lost = [at for at in held if not all(self._runs[at].check(_files(self._results[self._stages[at]])))]
        first = min([self._done, len(self._stages) - 1, *lost])
        for place in reversed(range(first)):
            if self._stages[place] in self._read_from(first) - self._results.keys():
                first = place
        again = self._stages[first:]
        self._dispatcher.progress.start_over({stage.step for stage in again}, f"run again, as {damage}")
        self._drop(self._results.keys() & set(again))
        self._done = first

    def _read_from(self, place: int) -> set[Input | Stage]:
        return {read.source for later in self._stages[place:] for read in later.inputs}

    def _drop(self, stages: Iterable[Stage]) -> None:
        for stage in list(stages):
            self._results.pop(stage).folder.remove()


def _files(result: Result) -> list[BlockFile]:
    return [span.file for span in result.rows.spans]
