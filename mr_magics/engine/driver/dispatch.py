"""Runs the tasks of one phase: launches them in order, retries faults, and stops what is no longer wanted.

Each attempt ends in a report, and the report decides what becomes of its task:

    an output     it is accepted
    an error      the machine's fault, such as a dead worker: the task runs again, up to its limit
    a failure     the job's own fault, such as a bad record: the job fails, with that of the earliest task
    needs_order   it has changed the user's state: the caller runs the phase again, as one task
"""

from __future__ import annotations

import contextlib
import heapq
import math
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.pickling import pickled_task
from mr_magics.core.task import over_allowance
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.progress import JobProgress, PhaseProgress
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.engine.shipping.task_code import StateChanged, StateRules
from mr_magics.engine.worker.attempt import Assignment, Work
from mr_magics.engine.worker.messages import UNLIKE_HASHING, Heartbeat, JobSpec, Report
from mr_magics.shuffle.blocks import DamagedFile

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster

_POLL_SECONDS = 0.05
_STOP_SECONDS = 1.2
_BACKOFF_SECONDS = 0.2  # lets a store recover; it grows with the square of the failures
_EARLIER_FAILURE_SECONDS = 1.5
"""How long a failure waits for the tasks before it, one of which may hold the first bad record."""


@dataclass(frozen=True)
class Task:
    work: Work | None  # `None` if it is `done`
    size: int = 1  # its share of the phase, in bytes
    file: str | None = None  # named if the task dies before it can say what it was reading
    done: Report | None = None  # an earlier job's, which stands for it


def _never(phase: PhaseProgress) -> bool:
    return False


def _as_planned(work: Work, phase: PhaseProgress) -> Work:
    return work


@dataclass(frozen=True)
class Steering:
    """How the tasks that have ended bear on the rest of their phase."""

    is_enough: Callable[[PhaseProgress], bool] = _never
    revised: Callable[[Any, PhaseProgress], Work] = _as_planned  # a task's work, as it is launched
    keep: Callable[[int, Report], None] = lambda task, report: None  # gets each output, also after a stop


@dataclass(frozen=True, eq=False)
class Dispatcher:
    """One for each job. The cluster's threads put into `events`, and the job's thread does all else."""

    cluster: Cluster
    spec: JobSpec
    steps: Mapping[int, BuiltStep]  # for their own limits on attempts and on bad records
    attempts: int
    progress: JobProgress
    monitor: Monitor
    stopping: Stopping
    events: queue.SimpleQueue[Report | Heartbeat | None] = field(default_factory=queue.SimpleQueue)
    hashings: set[int] = field(default_factory=set)  # of the workers so far; one may join at any time
    make_room: Callable[[], bool] = lambda: False  # on a full disk; whether it has freed any

    def wake(self) -> None:
        self.events.put(None)

    def run(
        self,
        phase: PhaseProgress,
        tasks: Sequence[Task],
        rules: StateRules | None = None,
        steering: Steering | None = None,
    ) -> list[Any]:
        """Runs those of the tasks that have no accepted attempt, and returns the accepted outputs in order.

        Raises `TaskFailed`, `TaskCancelled`, `DamagedFile`, or `StateChanged` if the tasks cannot run side by
        side. However it ends, none of them is left running.
        """
        steering = steering or Steering()
        phase.begin([task.size for task in tasks])
        for number, task in enumerate(tasks):
            if task.done and number not in phase.accepted:
                phase.take_as_done(number, task.done)
        run = _PhaseRun(self, phase, tasks, rules or StateRules(), steering)
        try:
            while run.has_work() and not steering.is_enough(phase):
                run.step()
        finally:
            self.cluster.slots.leave_queue(self.wake)
            run.stop_all()
        if not steering.is_enough(phase):  # else the task that failed was not needed
            run.raise_failure()
        phase.end()
        return phase.outputs()


class _PhaseRun:
    def __init__(
        self,
        dispatcher: Dispatcher,
        phase: PhaseProgress,
        tasks: Sequence[Task],
        rules: StateRules,
        steering: Steering,
    ) -> None:
        self._dispatcher, self._cluster = dispatcher, dispatcher.cluster
        self._phase, self._tasks, self._rules, self._steering = phase, tasks, rules, steering
        self._pending = [task for task in range(len(tasks)) if task not in phase.accepted]  # a heap
        self._running: dict[str, int] = {}  # by launch id
        self._failures: dict[int, Failure] = {}
        self._give_up_at = math.inf
        self._retry_at = 0.0
        self._counted = 0  # the tasks before this one have their bad records in `_skipped`
        self._skipped: Counter[int] = Counter()
        for skipped in dispatcher.progress.skipped_so_far():
            self._skipped[self._skipping_step(skipped.step)] += skipped.count
        for skipped in (skipped for report in phase.reports() for skipped in report.skipped):
            self._skipped[self._skipping_step(skipped.step)] -= skipped.count
        self._given_room: set[int] = set()
        self._count_skipped()

    def _skipping_step(self, number: int) -> int:
        """A built-in step that reads the files skips records on the allowance of the user's next step."""
        steps = self._dispatcher.steps
        return min(later for later in steps if later >= number and steps[later].step.skip_bad_records)

    def has_work(self) -> bool:
        if self._failures:
            waited_for = [*self._running.values(), *(self._pending if self._rules.may_change else ())]
            earlier = any(task < min(self._failures) for task in waited_for)
            return earlier and time.monotonic() < self._give_up_at
        return bool(self._pending or self._running)

    def step(self) -> None:
        self._dispatcher.stopping.check()
        self._cluster.raise_if_broken()
        while self._may_launch() and self._cluster.slots.take(self._dispatcher.wake):
            self._launch(heapq.heappop(self._pending))
        if not self._may_launch():
            self._cluster.slots.leave_queue(self._dispatcher.wake)
        if report := self._next_report():
            self._settle(report)
        self._dispatcher.progress.runs_on(self._cluster.describe())
        self._dispatcher.monitor.publish_if_due()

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
        task = self._running.pop(report.launch_id)
        self._phase.reject(report, "killed", None)
        if report.output is not None and not self._unlike_hashing(report):
            self._steering.keep(task, report)

    def _may_launch(self) -> bool:
        if not self._pending or time.monotonic() < self._retry_at:
            return False
        return not self._failures or (self._rules.may_change and self._pending[0] < min(self._failures))

    def _launch(self, task: int) -> None:
        try:
            payload = pickled_task(self._assignment(task))
        except BaseException:
            self._cluster.slots.give_back()
            raise
        launch_id = uuid.uuid4().hex
        self._running[launch_id] = task
        self._phase.launched(launch_id, task)
        self._cluster.launch(launch_id, payload, self._dispatcher.events.put)

    def _assignment(self, task: int) -> Assignment:
        phase, work = self._phase, self._steering.revised(self._tasks[task].work, self._phase)
        rules = replace(
            self._rules,
            is_last=task == len(self._tasks) - 1,
            seed=f"{self._rules.seed} {task}",
            not_compiled=self._cluster.not_compiled,
        )
        return Assignment(
            self._dispatcher.spec, phase.name, task, work, phase.failures[task], rules, task in phase.crashed
        )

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
        if report.failure and report.failure.is_disk_full and self._has_made_room(task):
            self._retry(task, replace(report, error="run again, after the cache gave way", blameless=True))
        elif failure := report.failure or self._unlike_hashing(report):
            self._phase.reject(report, "failed", "\n".join([failure.reason, *failure.whereabouts()]))
            self._fail(task, failure)
        elif report.error:
            self._retry(task, report)
        else:
            self._phase.accept(report)
            self._steering.keep(task, report)
            self._count_skipped()

    def _has_made_room(self, task: int) -> bool:
        is_first_time = task not in self._given_room
        self._given_room.add(task)
        return is_first_time and self._dispatcher.make_room()

    def _unlike_hashing(self, report: Report) -> Failure | None:
        if self._rules.uses and report.hashing is not None:
            self._dispatcher.hashings.add(report.hashing)
        return Failure(UNLIKE_HASHING) if len(self._dispatcher.hashings) > 1 else None

    def _count_skipped(self) -> None:
        """Each task keeps within the step's allowance of bad records; together, in order, they must too."""
        while report := self._phase.accepted.get(self._counted):
            for skipped in report.skipped:
                step = self._skipping_step(skipped.step)
                allowed = self._dispatcher.steps[step].step.skip_bad_records or 0
                room = allowed - self._skipped[step]
                self._skipped[step] += skipped.count
                if 0 <= room < skipped.count:
                    self._fail(self._counted, over_allowance(next(islice(skipped, room, None)), allowed))
                    self._phase.retract(self._counted, "one bad record too many")
                    return
            self._counted += 1

    def _retry(self, task: int, report: Report) -> None:
        phase, heard = self._phase, self._phase.last_heard(report.launch_id)
        phase.reject(report, "killed" if report.blameless else "failed", report.error)
        if report.damaged_file:  # no retry of this task can mend it
            raise DamagedFile(report.damaged_file)
        used, built = phase.charge(task, report), self._dispatcher.steps.get(phase.step)
        if used >= ((built and built.attempts.get(phase.name)) or self._dispatcher.attempts):
            times = "once" if used == 1 else f"{used} times"
            reason = f"{phase.name} task {task} failed {times}; the last time, {report.error}"
            self._fail(task, Failure(reason, file=(heard and heard.input_file) or self._tasks[task].file))
            return
        heapq.heappush(self._pending, task)
        self._retry_at = time.monotonic() + _BACKOFF_SECONDS * max(0, used - 1) ** 2

    def _fail(self, task: int, failure: Failure) -> None:
        self._failures[task] = replace(failure, step=failure.step or self._phase.step)
        if not self._rules.may_change:  # else it stands only if every earlier task leaves the state as it was
            self._give_up_at = min(self._give_up_at, time.monotonic() + _EARLIER_FAILURE_SECONDS)
