"""What the driver and an attempt tell each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mr_magics.core.counters import Name
from mr_magics.core.errors import Failure
from mr_magics.core.limits import Limits
from mr_magics.core.task import failures_in
from mr_magics.engine.shipping.task_code import StateLeft
from mr_magics.shuffle.runs import Runs
from mr_magics.storage.location import Location

StepCounters = Mapping[int, Mapping[Name, int]]
UNLIKE_HASHING = (
    "the workers hash text differently, so sets would come in different orders; "
    "start every one with the same PYTHONHASHSEED in its environment, such as PYTHONHASHSEED=0"
)


@dataclass(frozen=True)
class JobSpec:
    id: str
    code: Location  # the scratch folder that holds the user's code
    folder: str  # the notebook's
    limits: Limits
    environment: bytes = field(repr=False)  # the kernel's settings; they may hold secrets, so not in scratch
    local_folder: str | None = None  # for our own workers' temporary files; others have Dask's
    skipped: Location | None = None  # the scratch folder for bad records


@dataclass(frozen=True)
class Heartbeat:
    """An attempt's totals so far."""

    job_id: str
    launch_id: str
    worker: str
    bytes_done: int
    counters: StepCounters
    log: str
    input_file: str | None
    so_far: tuple[Runs, int] | None = None  # see `Attempt`


@dataclass(frozen=True)
class Skipped:
    """The bad records of one step in one attempt."""

    step: int
    count: int
    file: Location

    def __iter__(self) -> Iterator[Failure]:
        with self.file.open() as stream:
            yield from failures_in(stream, self.count)


@dataclass(frozen=True)
class Report:
    """How an attempt ended: with `output`, a `failure` that ends the job, or an `error` to retry."""

    launch_id: str
    worker: str = ""
    output: Any = None
    failure: Failure | None = None
    error: str | None = None
    blameless: bool = False  # the error costs no attempt
    may_be_crash: bool = False  # the worker died, and nobody killed it
    damaged_file: str | None = None
    seconds: float = 0.0
    counters: StepCounters = field(default_factory=dict)
    skipped: tuple[Skipped, ...] = ()
    state: StateLeft = field(default_factory=StateLeft)
    needs_order: bool = False  # it changed state, so the attempts of its phase are void
    hashing: int | None = None  # the same on workers that hash text alike
    log: str = ""
    splits_done: int | None = None  # it was asked to stop, and its output is of only so many
