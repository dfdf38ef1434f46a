"""A job that runs or has ended."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from mr_magics.core import shutdown
from mr_magics.core.counters import Counters
from mr_magics.core.errors import (
    Failure,
    JobFailed,
    TaskCancelled,
    TaskFailed,
    UsageError,
    about,
    describe,
    shown_as,
)
from mr_magics.core.settings import parse_count
from mr_magics.core.snapshot import Observer, Snapshot, State, StepSnapshot
from mr_magics.core.text import counted

if TYPE_CHECKING:
    import pandas as pd

    from mr_magics.engine.driver.monitor import Monitor, Stopping
    from mr_magics.engine.driver.so_far import AnswerSoFar
    from mr_magics.engine.plan.stages import BuiltStep, Plan
    from mr_magics.engine.result import Result

_WAIT_SECONDS = 0.05

observers: list[Observer] = []
while_waiting: ContextVar[Callable[[Job], None] | None] = ContextVar("while_waiting", default=None)
"""It is called again and again in the thread that has started a job and waits for it."""

_jobs: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
_newest: Job | None = None


class Runner(Protocol):
    """What a job runs in its thread. It raises `TaskCancelled` soon after `stopping` is set."""

    monitor: Monitor
    stopping: Stopping
    preview: AnswerSoFar | None

    def run(self) -> Result: ...

    def user_step(self, number: int | None) -> BuiltStep | None: ...


class Job:
    """A running or finished job. Its result's temporary files go when it does."""

    def __init__(self, runner: Runner) -> None:
        self.failure: Failure | None = None
        self.failed_step: BuiltStep | None = None
        self.failed_plan: Plan | None = None
        self._monitor, self._stopping = runner.monitor, runner.stopping
        self._result: Result | None = None
        self._preview = runner.preview
        self._ended, self._unstarted = threading.Event(), threading.Lock()

    @property
    def snapshot(self) -> Snapshot:
        return self._monitor.latest

    @property
    def id(self) -> str:
        return self.snapshot.id

    @property
    def name(self) -> str:
        return self.snapshot.name

    @property
    def state(self) -> State:
        """One of running, succeeded, failed and killed."""
        return self.snapshot.state

    @property
    def counters(self) -> Counters:
        return self.snapshot.counters

    @property
    def steps(self) -> tuple[StepSnapshot, ...]:
        return self.snapshot.steps

    @property
    def log(self) -> str:
        """What the tasks printed."""
        return self.snapshot.log

    @property
    def result(self) -> Result:
        self.wait()
        if self._result is None:
            raise JobFailed(f"{self.id} was killed, so it has no result", job=self)
        return self._result

    @cached_property
    def df(self) -> pd.DataFrame:
        """The whole result. Waits for the job to end."""
        return self.result.to_pandas()

    def head(self, n: int = 5) -> pd.DataFrame:
        """The first rows of `df`, without loading the rest."""
        with about("head"):
            count = parse_count(n, least=0)
        return self.result.head(count)

    def so_far(self) -> pd.DataFrame | None:
        """While a job whose reducer folds is running, its result for the input read so far; else `None`.

        Its `attrs` have the `share` of the input, and a `note` that says so. It has at most 100,000 rows.
        """
        preview = self._preview if self.state == "running" else None
        return preview.rows() if preview else None

    def to_dask(self) -> Any:
        """The result as a lazy Dask DataFrame, for one that is larger than memory."""
        return self.result.to_dask()

    @property
    def bad_records(self) -> pd.DataFrame:
        """The records that `skip_bad_records` let pass. For a reducer, the record is the key's values."""
        import pandas as pd

        rows = [
            (failure.step, failure.role, failure.file, failure.line, *failure.load_pair(), failure.reason)
            for failure in self._skipped()
        ]
        names = ["step", "function", "file", "line", "key", "record", "error"]
        return pd.DataFrame(rows, columns=names, dtype=object).astype({"step": "int64", "line": "Int64"})

    def wait(self, timeout: float | None = None) -> Job:
        """Wait for the end, and raise `JobFailed` if it failed. An interrupt kills the job."""
        try:
            if not self._has_ended(timeout):
                raise TimeoutError(f"{self.id} is still running after {timeout} s")
        except KeyboardInterrupt:
            raise self._interrupted() from None
        if self.failure:
            raise JobFailed(self.snapshot.error or "", self.failure, self)
        return self

    def kill(self) -> None:
        """Stop the job, and return when its workers are free."""
        self._stopping.set()
        self._has_ended(None)

    def __repr__(self) -> str:
        count = self.snapshot.rows
        rows = "" if count is None else f", {counted(count, 'row')}"
        return f"<Job {self.id} {self.name!r}: {self.state}{rows}>"

    def _skipped(self) -> Iterable[Failure]:
        self._has_ended(None)
        return self._monitor.bad_records()

    def _interrupted(self) -> KeyboardInterrupt:
        self.kill()
        outcome = "was stopped" if self.state == "killed" else f"had already {self.state}"
        return shown_as(KeyboardInterrupt(), [f"KeyboardInterrupt: {self.id} {outcome}"])

    def _has_ended(self, timeout: float | None) -> bool:
        # In short waits: under Polars' signal handler, and on Windows, an interrupt does not end a long one.
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._stopping.listening() as questions:
            while not self._ended.is_set():
                if time.monotonic() > deadline:
                    return False
                with contextlib.suppress(queue.Empty):
                    questions.get(timeout=_WAIT_SECONDS).set()
        return True

    def _run(self, runner: Runner) -> None:
        """Only the first call does anything."""
        if not self._unstarted.acquire(blocking=False):
            return
        try:
            self._result = runner.run()
        except (TaskCancelled, KeyboardInterrupt):  # Polars raises an interrupt in whichever thread calls it
            self._monitor.finish("killed")
        except BaseException as error:
            self.failure = _failure_of(error)
            self.failed_step = runner.user_step(self.failure.step)
            self.failed_plan = getattr(runner, "plan", None)  # a Java job has none
            self._monitor.finish("failed", describe(self.failure))
        else:
            self._monitor.finish("succeeded", rows=self._result.rows.count)
        finally:
            self._preview = None
            self._ended.set()
            self._stopping.wake_listeners()


def _failure_of(error: BaseException) -> Failure:
    if isinstance(error, TaskFailed):
        return error.failure
    if isinstance(error, OSError | UsageError) or type(error).__module__.startswith("mr_magics."):
        return Failure(str(error))
    return Failure("".join(traceback.format_exception(error)).strip())


def start(runner: Runner, wait: bool) -> Job:
    """An interrupt at any moment in here leaves the job killed."""
    global _newest
    job = Job(runner)
    try:
        _newest = _jobs[job.id] = job
        shutdown.at_exit(shutdown.JOBS, _kill_all)
        for observe in observers:
            runner.monitor.watch(observe(job.snapshot, wait))
        threading.Thread(target=job._run, args=(runner,), name=job.id, daemon=True).start()
        while wait and (look := while_waiting.get()) and not job._has_ended(_WAIT_SECONDS):
            look(job)
        if wait and job.wait().state == "killed":  # by a button, or from another kernel
            raise KeyboardInterrupt
        return job
    except KeyboardInterrupt:
        runner.stopping.set()
        job._run(runner)  # to clear up, if its own thread has not begun
        raise job._interrupted() from None


def last_job() -> Job:
    """The newest job of this kernel."""
    if _newest is None:
        raise UsageError("no job has run yet")
    return _newest


def find_job(job_id: str) -> Job | None:
    """A job of this kernel that still runs, or that something still holds."""
    return _jobs.get(job_id)


def _kill_all() -> None:
    for job in list(_jobs.values()):
        job.kill()
