"""An immutable view of a job, with secrets masked. Cards and history hold these, never a `Job`."""

from __future__ import annotations

import itertools
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from mr_magics.core.counters import Counters

State = Literal["running", "succeeded", "failed", "killed"]

_kernel_id = f"{time.strftime('%Y%m%d%H%M')}{secrets.randbelow(10**6):06}"
_job_numbers = itertools.count(1)


@dataclass(frozen=True)
class AttemptSnapshot:
    """One try at one task. Times are seconds since the epoch. A `killed` one was stopped or superseded."""

    task: int
    worker: str
    state: State
    started: float
    ended: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Phase:
    """The tasks of one kind in one step. `tasks` is 0 until they are planned."""

    name: str  # "scan", "map", "reduce" or "write"
    tasks: int = 0
    tasks_done: int = 0
    bytes_total: int = 0
    bytes_done: int = 0
    started: float | None = None
    ended: float | None = None
    attempts: tuple[AttemptSnapshot, ...] = ()
    is_queued: bool = False  # it has tasks to run, and no worker runs any
    tasks_reused: int = 0  # among those that are done
    bytes_reused: int = 0

    @property
    def share(self) -> float:
        if self.ended is not None:
            return 1.0
        return min(1.0, self.bytes_done / self.bytes_total) if self.bytes_total else 0.0

    def busy_seconds(self, now: float) -> float:
        """The time in which some task ran, so without that in a queue."""
        if not self.attempts:  # a Java job reports none
            return now - self.started if self.started and self.bytes_done else 0.0
        total = reached = 0.0
        for attempt in sorted(self.attempts, key=lambda attempt: attempt.started):
            if attempt.worker:
                end = max(reached, attempt.ended or now)
                total, reached = total + max(0.0, end - max(reached, attempt.started)), end
        return total

    @property
    def durations(self) -> list[float]:
        """Of the accepted attempts."""
        return [a.ended - a.started for a in self.attempts if a.state == "succeeded" and a.ended]

    @property
    def task_seconds(self) -> tuple[float, float, float] | None:
        """The least, mean and greatest time of the accepted attempts."""
        times = self.durations
        return (min(times), sum(times) / len(times), max(times)) if times else None


@dataclass(frozen=True)
class StepSnapshot:
    """One step. Steps are numbered from 1, and `after` holds the numbers of those that feed this one."""

    number: int
    kind: str  # "map/reduce", "map only", or a built-in one, such as "join" or "order by"
    title: str  # such as "mapper → reducer; order by count DESC, take 15"
    after: tuple[int, ...] = ()
    inputs: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()  # such as "mapper: compiled"
    fused_into: int | None = None  # it runs inside that step's map tasks, and has no phases of its own
    phases: tuple[Phase, ...] = ()
    counters: Counters = field(default_factory=Counters)
    records_in: int = 0
    records_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    not_reused: str = ""  # why its functions are not proved pure

    def phase(self, name: str) -> Phase | None:
        return next((phase for phase in self.phases if phase.name == name), None)

    @property
    def maps(self) -> Phase | None:
        return self.phase("map")

    @property
    def reduces(self) -> Phase | None:
        return self.phase("reduce")


@dataclass(frozen=True)
class Snapshot:
    id: str
    name: str
    state: State
    started: float
    ended: float | None = None
    inputs: tuple[str, ...] = ()
    output: str | None = None
    cluster: str = ""  # such as "local cluster, 8 workers"
    source: str = ""  # the user's code
    steps: tuple[StepSnapshot, ...] = ()
    counters: Counters = field(default_factory=Counters)
    rows: int | None = None  # of the result
    notes: tuple[str, ...] = ()  # things the user should see: a hot key, the CSV header, skipped records
    log: str = ""
    error: str | None = None

    @property
    def status(self) -> str:
        """Its state, or "queued" while it waits for workers."""
        is_queued = any(phase.is_queued for step in self.steps for phase in step.phases)
        return "queued" if is_queued and self.state == "running" else self.state


Watcher = Callable[[Snapshot], None]
"""Gets a job's snapshots from its driver thread, a few times a second, and lastly the final one."""

Observer = Callable[[Snapshot, bool], Watcher | None]
"""Called in the user's thread as a job starts, with its first snapshot and whether the caller waits."""

renderers: dict[str, Callable[[Any], dict[str, str]]] = {}
"""By name, what gives an object's MIME bundle. The package root fills it, since the display is above us."""


def new_job_id() -> str:
    """In Hadoop's form."""
    return f"job_{_kernel_id}_{next(_job_numbers):04}"


def job_number(job_id: str) -> str:
    """The end of an id, by which its own kernel knows the job."""
    return job_id.rpartition("_")[2].lstrip("0")


def is_of_this_kernel(job_id: str) -> bool:
    return job_id.startswith(f"job_{_kernel_id}_")
