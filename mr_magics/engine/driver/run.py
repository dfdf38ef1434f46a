"""Runs a submitted job, in the job's own thread: its stages in order, and then its output."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from mr_magics.core.limits import Limits
from mr_magics.engine.cluster.registry import cluster_for
from mr_magics.engine.driver.dispatch import Dispatcher
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.output import write_output
from mr_magics.engine.driver.progress import JobProgress
from mr_magics.engine.driver.stages import StageRun
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.plan.stages import BuiltStep, Stage, StepSpec
from mr_magics.engine.result import Result
from mr_magics.engine.scratch import private_folder
from mr_magics.engine.shipping.bundle import MANIFEST
from mr_magics.engine.worker.messages import JobSpec
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster


class Driver:
    def __init__(self, job: Submission) -> None:
        self._job, self._progress = job, JobProgress(job.first)
        self.monitor = Monitor(self._progress, job.settings)
        self.stopping = Stopping()
        self.plan = job.plan

    def run(self) -> Result:
        job, output = self._job, self._job.output
        try:
            self.stopping.check()
            staging = output.folder.begin() if output else None
            cluster = cluster_for(job.settings)
            cluster.check(self._shared_paths(staging), hashes=job.state.has_python)
            dispatcher = Dispatcher(
                cluster,
                self._spec(cluster),
                job.plan.built,
                job.settings.attempts,
                self._progress,
                self.monitor,
                self.stopping,
            )
            with cluster.serving(job.first.id, dispatcher.events.put), ExitStack() as on_failure:
                result = self._run_stages(dispatcher)
                on_failure.callback(result.folder.remove)
                if output and staging:
                    write_output(result, output, staging, StepSpec(job.plan.stages[-1].step), dispatcher)
                on_failure.pop_all()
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
        may_skip = any(built.step.skip_bad_records for built in job.plan.built.values())
        skipped = self._progress.open_bad_records(settings) if may_skip else None
        return JobSpec(
            job.first.id, job.code.location, settings.folder, limits, job.environment, local_folder, skipped
        )

    def _run_stages(self, dispatcher: Dispatcher) -> Result:
        """Each stage's result is kept until the last stage that reads it has run."""
        stages, results = self._job.plan.stages, dict[Stage, Result]()
        runs = [StageRun(stage, self._job, dispatcher) for stage in stages]
        try:
            for place, (stage, run) in enumerate(zip(stages, runs, strict=True)):
                results[stage] = run.run(results)
                needed = {read.source for later in stages[place + 1 :] for read in later.inputs}
                for done in results.keys() - needed - {stage}:
                    results.pop(done).folder.remove()
            return results.pop(stages[-1])
        finally:
            for result in results.values():
                result.folder.remove()
