"""Runs a submitted job, in the job's own thread: its stages in order, and then its output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mr_magics.core.limits import Limits
from mr_magics.engine.cluster.registry import cluster_for
from mr_magics.engine.driver.dispatch import Dispatcher
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.progress import JobProgress
from mr_magics.engine.driver.stages import MapOnlyStage, ShuffleStage
from mr_magics.engine.driver.submission import Output, Submission
from mr_magics.engine.plan.stages import BuiltStep, Stage, StepSpec
from mr_magics.engine.result import Result
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.shipping.bundle import MANIFEST
from mr_magics.engine.worker.file_tasks import write_parts
from mr_magics.engine.worker.messages import JobSpec
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster


class Driver:
    def __init__(self, job: Submission) -> None:
        self._progress = JobProgress(job.first.steps)
        self.monitor = Monitor(job.first, self._progress, job.settings)
        self.stopping = Stopping()
        self._job = job

    def run(self) -> Result:
        job, output = self._job, self._job.output
        try:
            self.stopping.check()
            staging = output.folder.begin() if output else None
            cluster = cluster_for(job.settings)
            cluster.check(self._shared_paths(staging), hashes=job.state.has_python)
            spec = self._spec(cluster)
            dispatcher = Dispatcher(cluster, job, spec, self._progress, self.monitor, self.stopping)
            with cluster.serving(job.first.id, dispatcher.events.put):
                result = self._run_stages(dispatcher)
                if output and staging:
                    self._write(result, output, staging, dispatcher)
            return result
        finally:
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
        if any(built.step.skip_bad_records for built in job.plan.built.values()):
            self._progress.skipped = ScratchFolder(settings, "skipped")
        skipped = self._progress.skipped.location if self._progress.skipped else None
        return JobSpec(
            job.first.id, job.code.location, settings.folder, limits, job.environment, local_folder, skipped
        )

    def _run_stages(self, dispatcher: Dispatcher) -> Result:
        stages, results = self._job.plan.stages, dict[Stage, Result]()
        runs = [(ShuffleStage if stage.shuffle else MapOnlyStage)(stage, dispatcher) for stage in stages]
        try:
            for place, (stage, run) in enumerate(zip(stages, runs, strict=True)):
                results[stage] = run.run(results)
                needed = {feed.source for later in stages[place + 1 :] for feed in later.feeds}
                for done in results.keys() - needed - {stage}:
                    results.pop(done).folder.remove()
            return results.pop(stages[-1])
        finally:
            for result in results.values():
                result.folder.remove()

    def _write(self, result: Result, output: Output, staging: Location, dispatcher: Dispatcher) -> None:
        step = StepSpec(self._job.plan.stages[-1].step)

        def run_phase(name: str, tasks: Sequence[Any]) -> list[Any]:
            phase = self._progress.add_phase(name, step.number)
            phase.begin([task.rows.size for task in tasks])
            dispatcher.run(phase, tasks.__getitem__)
            return phase.outputs()

        try:
            parts = write_parts(result, staging, output.options, step, run_phase)
            output.folder.commit(parts, self.stopping.last_chance)
        except BaseException:
            result.folder.remove()
            raise
