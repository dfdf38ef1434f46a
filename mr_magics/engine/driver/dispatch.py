"""Runs the tasks of one phase: launches them in order, retries faults, and stops what is no longer wanted."""

from __future__ import annotations

import contextlib
import heapq
import math
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

import cloudpickle

from mr_magics.core.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.core.task import StopFlag, over_allowance
from mr_magics.engine.driver.monitor import Monitor
from mr_magics.engine.driver.progress import JobProgress, PhaseProgress
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.shipping.task_code import StateChanged, StateRules
from mr_magics.engine.worker.attempt import Assignment, Work
from mr_magics.engine.worker.messages import UNLIKE_HASHING, Heartbeat, JobSpec, Report
from mr_magics.shuffle.blocks import DamagedFile

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster

_POLL_SECONDS = 0.05
_STOP_SECONDS = 1.2
_EARLIER_FAILURE_SECONDS = 1.5
"""How long a failure waits for the tasks before it, one of which may hold the first bad record."""


@dataclass(frozen=True, eq=False)
class Dispatcher:
    cluster: Cluster
    job: Submission
    spec: JobSpec
    progress: JobProgress
    monitor: Monitor
    stopping: StopFlag
    events: queue.SimpleQueue[Report | Heartbeat | None] = field(default_factory=queue.SimpleQueue)
    hashings: set[int] = field(default_factory=set)  # of the workers so far; one may join at any time

    def wake(self) -> None:
        self.events.put(None)

    def run(
        self,
        phase: PhaseProgress,
        work: Callable[[int], Work],
        *,
        enough: Callable[[], bool] = lambda: False,
        input_of: Callable[[int], str | None] = lambda task: None,
        rules: StateRules | None = None,
    ) -> None:
        """Run the phase's tasks that have no accepted attempt, or until `enough` says so.

        Raises `StateChanged` if they cannot run side by side.
        """
        run = _PhaseRun(self, phase, work, input_of, rules or StateRules())
        try:
            while run.has_work() and not enough():
                run.step()
        finally:
            self.cluster.slots.leave_queue(self.wake)
            run.stop_all()
        if not enough():  # else the task that failed was not needed
            run.raise_failure()
        phase.end()


class _PhaseRun:
    def __init__(
        self,
        dispatcher: Dispatcher,
        phase: PhaseProgress,
        work: Callable[[int], Work],
        input_of: Callable[[int], str | None],
        rules: StateRules,
    ) -> None:
        self._dispatcher, self._cluster, self._monitor = dispatcher, dispatcher.cluster, dispatcher.monitor
        self._job, self._phase, self._work, self._input_of = dispatcher.job, phase, work, input_of
        self._pending = [task for task in range(len(phase.sizes)) if task not in phase.accepted]
        self._running: dict[str, int] = {}
        self._failures: dict[int, Failure] = {}
        self._give_up_at = math.inf
        self._retry_at = 0.0
        self._rules = rules
        self._counted = 0  # the tasks before this one have their bad records in `_skipped`
        self._skipped: Counter[int] = Counter()
        for skipped in dispatcher.progress.skipped_so_far():
            self._skipped[skipped.step] += skipped.count
        for skipped in (skipped for report in phase.reports() for skipped in report.skipped):
            self._skipped[skipped.step] -= skipped.count

    def has_work(self) -> bool:
        if self._failures:
            waited_for = [*self._running.values(), *(self._pending if self._rules.may_change else ())]
            earlier = any(task < min(self._failures) for task in waited_for)
            return earlier and time.monotonic() < self._give_up_at
        return bool(self._pending or self._running)

    def step(self) -> None:
        if self._dispatcher.stopping.is_set():
            raise TaskCancelled
        self._cluster.raise_if_broken()
        while self._may_launch() and self._cluster.slots.take(self._dispatcher.wake):
            self._launch(heapq.heappop(self._pending))
        if not self._may_launch():
            self._cluster.slots.leave_queue(self._dispatcher.wake)
        if report := self._next_report():
            self._settle(report)
        self._monitor.cluster = self._cluster.describe()
        self._monitor.publish_if_due()

    def raise_failure(self) -> None:
        if self._failures:
            raise TaskFailed(self._failures[min(self._failures)])

    def stop_all(self) -> None:
        """Return only when nothing writes to scratch any more, as far as that is in our power."""
        for stop in (self._cluster.ask_to_stop, self._cluster.force_stop):
            if self._running:
                stop(list(self._running))
            deadline = time.monotonic() + _STOP_SECONDS
            while self._running and time.monotonic() < deadline:
                if report := self._next_report():
                    self._drop(report)
        for launch_id in list(self._running):
            self._drop(Report(launch_id))

    def _drop(self, report: Report) -> None:
        del self._running[report.launch_id]
        self._phase.reject(report, "killed", None)

    def _may_launch(self) -> bool:
        if not self._pending or time.monotonic() < self._retry_at:
            return False
        return not self._failures or (self._rules.may_change and self._pending[0] < min(self._failures))

    def _launch(self, task: int) -> None:
        try:
            phase, spec = self._phase, self._dispatcher.spec
            rules = replace(
                self._rules,
                is_last=task == len(phase.sizes) - 1,
                seed=f"{self._rules.seed} {task}",
                not_compiled=self._cluster.not_compiled,
            )
            payload = cloudpickle.dumps(
                Assignment(
                    spec,
                    phase.name,
                    task,
                    self._work(task),
                    phase.failures[task],
                    rules,
                    task in phase.crashed,
                )
            )
        except BaseException:
            self._cluster.slots.give_back()
            raise
        launch_id = uuid.uuid4().hex
        self._running[launch_id] = task
        self._phase.launched(launch_id, task)
        self._cluster.launch(launch_id, payload, self._dispatcher.events.put)

    def _next_report(self) -> Report | None:
        with contextlib.suppress(queue.Empty):
            event = self._dispatcher.events.get(timeout=_POLL_SECONDS)
            if isinstance(event, Heartbeat):
                self._phase.heard(event)
            elif event and event.launch_id in self._running:
                return event
        return None

    def _settle(self, report: Report) -> None:
        task = self._running.pop(report.launch_id)
        if report.needs_order:
            self._phase.reject(report, "killed", None)
            raise StateChanged(*report.state.changed)
        if failure := report.failure or self._unlike_hashing(report):
            self._phase.reject(report, "failed", "\n".join([failure.reason, *failure.whereabouts()]))
            self._fail(task, failure)
        elif report.error:
            self._retry(task, report)
        else:
            self._phase.accept(report)
            self._count_skipped()

    def _unlike_hashing(self, report: Report) -> Failure | None:
        if self._rules.uses and report.hashing is not None:
            self._dispatcher.hashings.add(report.hashing)
        return Failure(UNLIKE_HASHING) if len(self._dispatcher.hashings) > 1 else None

    def _count_skipped(self) -> None:
        """Each task keeps within the step's allowance of bad records; together, in order, they must too."""
        while report := self._phase.accepted.get(self._counted):
            for skipped in report.skipped:
                allowed = self._job.plan.built[skipped.step].step.skip_bad_records or 0
                room = allowed - self._skipped[skipped.step]
                self._skipped[skipped.step] += skipped.count
                if 0 <= room < skipped.count:
                    self._fail(self._counted, over_allowance(next(islice(skipped, room, None)), allowed))
                    self._phase.retract(self._counted, "one bad record too many")
                    return
            self._counted += 1

    def _retry(self, task: int, report: Report) -> None:
        phase, heard = self._phase, self._phase.last_heard(report.launch_id)
        phase.reject(report, "killed" if report.blameless else "failed", report.error)
        if report.damaged_file and phase.name == "reduce":
            raise DamagedFile(report.damaged_file)
        phase.failures[task] += not report.blameless
        if report.may_be_crash:
            phase.crashed.add(task)
        built = self._job.plan.built.get(phase.step)
        own_limit = built.attempts.get(phase.name) if built else None
        if phase.failures[task] >= (own_limit or self._job.settings.attempts):
            times = "once" if phase.failures[task] == 1 else f"{phase.failures[task]} times"
            reason = f"{phase.name} task {task} failed {times}; the last time, {report.error}"
            self._fail(task, Failure(reason, file=(heard and heard.input_file) or self._input_of(task)))
            return
        heapq.heappush(self._pending, task)
        self._retry_at = time.monotonic() + 0.2 * max(0, phase.failures[task] - 1) ** 2  # let a store recover

    def _fail(self, task: int, failure: Failure) -> None:
        self._failures[task] = replace(failure, step=failure.step or self._phase.step)
        if not self._rules.may_change:  # else it stands only if every earlier task leaves the state as it was
            self._give_up_at = min(self._give_up_at, time.monotonic() + _EARLIER_FAILURE_SECONDS)
