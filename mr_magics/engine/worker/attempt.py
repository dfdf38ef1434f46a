"""One attempt at a task. On a worker that means its heartbeat, its log, its stopping, and its report.

The work itself, such as a map, sees only the base class, so a trace can run it in the kernel too.
"""

from __future__ import annotations

import contextlib
import ctypes
import pickle
import shutil
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from mr_magics.core.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.core.task import BadRecords, Log, StopFlag, TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.shipping.task_code import StartOver, StateChanged, StateLeft, StateRules, TaskCode
from mr_magics.engine.worker.messages import UNLIKE_HASHING, Heartbeat, JobSpec, Report, Skipped, StepCounters
from mr_magics.engine.worker.printing import muted, printing_to
from mr_magics.engine.worker.workspace import Workspace, workspace_for
from mr_magics.programs.sink import SinkFault
from mr_magics.shuffle.blocks import DamagedFile
from mr_magics.shuffle.runs import Runs
from mr_magics.storage.location import is_disk_full

_HEARTBEAT_SECONDS = 0.2
_GRACE_SECONDS = 0.3

_running: dict[str, WorkerAttempt] = {}
_cancelled: deque[str] = deque(maxlen=10_000)  # the request may overtake its task


class Work(Protocol):
    def run(self, attempt: WorkerAttempt) -> Any: ...


class Attempt(ABC):
    """What a task's work needs of the process that runs it."""

    def __init__(self) -> None:
        # Dask may run one task twice, so the name of its files is made here.
        self.id = uuid.uuid4().hex[:12]
        self.bytes_done = 0
        self.input_file: str | None = None
        self.so_far: tuple[Runs, int] | None = (
            None  # a copy of a map's totals, and the bytes that they are of
        )

    def ends_early(self, splits_done: int, may_end: bool) -> bool:
        """A map whose work could be kept asks before each split."""
        return False

    @abstractmethod
    def task(self, step: StepSpec) -> TaskContext:
        """The same one each time, for each of the steps that it works for."""

    @abstractmethod
    def code(self) -> AbstractContextManager[TaskCode]:
        """The job's programs, with the variables that they use, under the phase's rules for state."""

    @abstractmethod
    def finish(self, code: TaskCode) -> None:
        """The user's functions have done the task's work. Leaving `code` says so too."""

    @abstractmethod
    def muted(self) -> AbstractContextManager[None]:
        """Drops what is printed."""


@dataclass(frozen=True)
class Assignment:
    """All that the driver sends for one attempt."""

    job: JobSpec
    phase: str
    index: int
    work: Work
    failures: int = 0  # of earlier attempts
    rules: StateRules = field(default_factory=StateRules)
    follows_crash: bool = False


@dataclass(frozen=True)
class Host:
    """The worker that runs it."""

    name: str
    folder: str
    send: Callable[[dict[str, bytes]], None]


class WorkerAttempt(Attempt):
    def __init__(self, launch_id: str, assignment: Assignment, host: Host) -> None:
        super().__init__()
        self.cancelled, self._ended = StopFlag(), threading.Event()
        self._launch_id, self._assignment, self._host = launch_id, assignment, host
        self._tasks: dict[int, TaskContext] = {}
        self._log = Log()
        self._state: StateLeft | None = None
        self._held = contextlib.ExitStack()
        self._workspace: Workspace
        self._can_end_early = self._is_ending = False
        self._splits_done: int | None = None

    def stop(self) -> None:
        """A map gets a moment to end after its current split, so that the next job need not start it anew."""
        self._is_ending = True
        if not self._can_end_early:
            self.cancelled.set()
            return
        timer = threading.Timer(_GRACE_SECONDS, self.cancelled.set)
        timer.daemon = True
        timer.start()

    def ends_early(self, splits_done: int, may_end: bool) -> bool:
        self._can_end_early = True
        if may_end and self._is_ending:
            self._splits_done = splits_done
        return self._splits_done is not None

    def task(self, step: StepSpec) -> TaskContext:
        if step.number not in self._tasks:
            job = self._assignment.job
            self._tasks[step.number] = TaskContext(
                job_id=job.id,
                phase=self._assignment.phase,
                index=self._assignment.index,
                step=step.number,
                follows_crash=self._assignment.follows_crash,
                attempt_number=self._assignment.failures,
                conf=step.conf,
                limits=job.limits.under(step.conf),
                temp_folder=self._workspace.folder,
                skip_bad_records=step.skip_bad_records,
                bad_records=BadRecords(self._workspace.folder),
                log=self._log,
                cancelled=self.cancelled,
            )
        return self._tasks[step.number]

    @contextlib.contextmanager
    def code(self) -> Iterator[TaskCode]:
        with self._workspace.code.lent(self._assignment.rules, self.task, self._check) as code:
            try:
                yield code
            except TaskFailed:
                self.finish(code)  # with other state, the record might not have failed
                raise
            self.finish(code)
            saved = code.save(self._assignment.job.code / f"state-{self.id}")
            self._state = replace(self._state or StateLeft(), saved=saved)

    def finish(self, code: TaskCode) -> None:
        if self._state is None:
            self._state = StateLeft()
            self._state = StateLeft(tuple(code.finish()), None, code.process_left)

    def muted(self) -> AbstractContextManager[None]:
        return muted()

    def load_code(self) -> None:
        """For a task that only needs the classes of the values."""
        self._held.enter_context(self.code())

    def run(self) -> Report:
        started = time.monotonic()
        report = Report(self._launch_id, self._host.name, hashing=hash(UNLIKE_HASHING))
        try:
            self._workspace = workspace_for(self._assignment.job, self._host.name, self._host.folder)
            with self._workspace.entered(self._check), printing_to(self._log), self._watched(), self._held:
                output = self._assignment.work.run(self)
                report = replace(
                    report,
                    output=output,
                    skipped=self._skipped(),
                    state=self._state or StateLeft(),
                    splits_done=self._splits_done,
                )
        except BaseException as error:
            self._ended.set()  # the watcher's own interrupt may have cut `_watched` short
            report = _with_error(report, error)
        return replace(
            report, seconds=time.monotonic() - started, counters=self._counters(), log=str(self._log)
        )

    def _skipped(self) -> tuple[Skipped, ...]:
        found, folder = [], self._assignment.job.skipped
        for step, task in self._tasks.items():
            if folder and task.bad_records:
                found.append(Skipped(step, len(task.bad_records), folder / f"{self.id}-{step}"))
                with found[-1].file.open("wb") as stream:
                    shutil.copyfileobj(task.bad_records.pickles(), stream)
        return tuple(found)

    def _check(self) -> None:
        if self.cancelled.is_set() or (not self._can_end_early and self._launch_id in _cancelled):
            raise TaskCancelled

    def _counters(self) -> StepCounters:
        return {number: dict(task.counters) for number, task in self._tasks.copy().items()}

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        ended, interrupting = self._ended, threading.Lock()
        thread = ctypes.c_ulong(threading.get_ident())

        def watch() -> None:
            ignored_for = 0
            while not ended.wait(_HEARTBEAT_SECONDS):
                self._host.send({"heartbeat": pickle.dumps(self._heartbeat())})
                ignored_for += self.cancelled.is_set()
                with interrupting:
                    if ignored_for > 1 and not ended.is_set():  # a loop in the user's code checks no flag
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TaskCancelled))

        self._check()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            with interrupting:
                ended.set()

    def _heartbeat(self) -> Heartbeat:
        return Heartbeat(
            self._assignment.job.id,
            self._launch_id,
            self._host.name,
            self.bytes_done,
            self._counters(),
            str(self._log),
            self.input_file,
            self.so_far,
        )


def _with_error(report: Report, error: BaseException) -> Report:
    if isinstance(error, SinkFault) and error.__cause__:
        error = error.__cause__
    if isinstance(error, TaskFailed):
        return replace(report, failure=error.failure)
    if isinstance(error, TaskCancelled):
        return replace(report, error="stopped", blameless=True)
    if isinstance(error, StateChanged):
        return replace(report, needs_order=True, state=StateLeft(error.args))
    if isinstance(error, StartOver):
        return replace(
            report, error="run again, with a copy of a large variable for each split", blameless=True
        )
    if isinstance(error, DamagedFile):
        return replace(report, error=str(error), damaged_file=error.name)
    if is_disk_full(error):
        reason = "the disk for temporary files is full; free some space, or change the setting scratch"
        return replace(report, failure=Failure(reason, is_disk_full=True))
    return replace(report, error=f"{type(error).__name__}: {error}")


def run_attempt(launch_id: str, payload: bytes, host: Host) -> bytes:
    """Never raises: Dask would log the task's arguments, and they may hold credentials."""
    try:
        attempt = _running[launch_id] = WorkerAttempt(launch_id, pickle.loads(payload), host)
        return pickle.dumps(attempt.run())
    except BaseException as error:
        return pickle.dumps(_with_error(Report(launch_id, host.name), error))
    finally:
        _running.pop(launch_id, None)


def cancel(launch_ids: Sequence[str]) -> None:
    _cancelled.extend(launch_ids)
    for launch_id in launch_ids:
        if attempt := _running.get(launch_id):
            attempt.stop()
