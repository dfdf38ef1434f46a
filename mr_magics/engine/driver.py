"""Runs a plan: prepared in the user's thread, so that mistakes raise there, and driven from another."""

from __future__ import annotations

import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mr_magics.engine.cluster.choice import cluster_for, warm_up
from mr_magics.engine.cluster.processes import WORKER_ENVIRONMENT
from mr_magics.engine.code.languages import BuiltStep
from mr_magics.engine.code.packing import pack
from mr_magics.engine.code.parcel import LABEL
from mr_magics.engine.code.variables import uses_of
from mr_magics.engine.dispatch import Dispatcher
from mr_magics.engine.graph import Node
from mr_magics.engine.messages import JobSpec, StepSpec, Surroundings
from mr_magics.engine.monitor import Monitor, new_job_id
from mr_magics.engine.notes import variable_notes
from mr_magics.engine.plan import Stage
from mr_magics.engine.planner import make_plan
from mr_magics.engine.result import Result
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.engine.stages import JobParts, StageRun
from mr_magics.engine.worker.other_tasks import Write
from mr_magics.formats.writers import WriteOptions
from mr_magics.settings import Settings
from mr_magics.snapshot import Snapshot
from mr_magics.storage.location import Location
from mr_magics.storage.output import OutputFolder
from mr_magics.storage.paths import locate_new
from mr_magics.task import Limits

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster


@dataclass(frozen=True)
class Destination:
    path: str
    options: WriteOptions
    overwrite: bool = False


class Driver:
    def __init__(
        self,
        node: Node,
        settings: Settings,
        name: str | None,
        destination: Destination | None,
        source: str | None,
    ) -> None:
        started = time.time()
        self.stopping = threading.Event()
        self.plan = plan = make_plan(node, settings)
        self._settings, self._destination, self._output = settings, destination, None
        if destination:
            location = locate_new(destination.path, settings)
            self._output = OutputFolder(location, overwrite=destination.overwrite, inputs=plan.files)
            self._output.check()
        warm_up(settings)
        steps = list(plan.built.values())
        uses = uses_of(root for built in steps for root in built.roots)
        self._keeps_state = bool(uses.changes) or any(programs.combiner for programs in plan.programs)
        self._surroundings = Surroundings(
            tuple(map(os.path.abspath, sys.path)), os.environ | WORKER_ENVIRONMENT
        )
        self._code = ScratchFolder(settings, "code")
        classes = [cls for source in plan.inputs for cls in source.plan.classes]
        files = [file for built in steps for file in built.step.files or ()]
        try:
            self._classes = pack(plan.programs, uses, classes, files, self._code.location, settings)
        except BaseException:
            self._code.remove()
            raise
        inputs = tuple(source.name for source in plan.inputs)
        first = Snapshot(
            new_job_id(),
            str(name or inputs[0]),
            "running",
            started,
            inputs=inputs,
            output=destination.path if destination else None,
            cluster="local cluster" if settings.scheduler is None else "Dask cluster",
            source=source or "\n".join(filter(None, dict.fromkeys(built.source for built in steps))),
            steps=tuple(plan.steps),
            log="".join(built.log for built in steps),
            notes=(
                *(note for source in plan.inputs for note in source.plan.notes),
                *variable_notes(uses, steps),
            ),
        )
        self.monitor = Monitor(first, settings)

    def run(self) -> Result:
        try:
            staging = self._output.begin() if self._output else None
            cluster = cluster_for(self._settings)
            self._check(cluster, staging)
            dispatcher = Dispatcher(
                cluster, self._job(cluster), self.monitor, self._settings.attempts, self.stopping
            )
            dispatcher.allowances = {
                n: built.step.skip_bad_records or 0 for n, built in self.plan.built.items()
            }
            dispatcher.step_attempts = {n: built.attempts for n, built in self.plan.built.items()}
            with cluster.serving(dispatcher.job.id, dispatcher.events.put):
                result = self._run_stages(dispatcher)
                if staging:
                    self._write(result, staging, dispatcher)
            return result
        finally:
            self._code.remove()
            if self._output:
                self._output.abort()

    def _check(self, cluster: Cluster, staging: Location | None) -> None:
        shared = "that every worker shares"
        paths = [(f"set scratch to a folder or URL {shared}", self._code.location / LABEL)]
        files = self.plan.files
        paths += [(f"keep the input in a folder or store {shared}", file) for file in files[:1] + files[-1:]]
        if staging and staging.is_local:
            paths.append((f"write the output to a folder or store {shared}", staging))
        cluster.check(paths)
        self.monitor.cluster = cluster.describe()

    def _job(self, cluster: Cluster) -> JobSpec:
        settings = self._settings
        limits = Limits.for_worker(*cluster.memory_for_each_task(settings), settings.max_record_size)
        surroundings = self._surroundings if cluster.is_ours else None
        return JobSpec(self.monitor.latest.id, self._code.location, settings.folder, limits, surroundings)

    def _run_stages(self, dispatcher: Dispatcher) -> Result:
        job = JobParts(dispatcher, self._settings, self.plan.programs, self._classes, self._keeps_state)
        stages, results = self.plan.stages, dict[Stage, Result]()
        runs = [StageRun(stage, job) for stage in stages]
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

    def _write(self, result: Result, staging: Location, dispatcher: Dispatcher) -> None:
        assert self._output and self._destination
        parts, options = result.output_parts(), self._destination.options
        step = StepSpec(self.plan.stages[-1].step)
        phase = self.monitor.add_phase("write", step.number)
        phase.begin([part.size for part in parts])
        try:
            dispatcher.run(phase, lambda task: Write(parts[task], staging, options, result.schema, step))
            reports = enumerate(phase.reports())
            self._output.commit(
                {f"part-{task:05}{options.suffix}": report.output for task, report in reports}
            )
        except BaseException:
            result.folder.remove()
            raise

    def user_step(self, number: int | None) -> BuiltStep | None:
        return self.plan.built.get(number or 0)
