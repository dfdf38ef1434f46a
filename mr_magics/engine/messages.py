"""What the driver and an attempt tell each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mr_magics.counters import Name
from mr_magics.errors import Failure
from mr_magics.limits import Limits
from mr_magics.storage.location import Location

StepCounters = Mapping[int, Mapping[Name, int]]


@dataclass(frozen=True)
class Surroundings:
    """What our own workers copy from the kernel for each job."""

    path: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class JobSpec:
    id: str
    code: Location  # the scratch folder that holds the user's code
    folder: str  # the notebook's
    limits: Limits
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class StepSpec:
    number: int
    conf: Mapping[str, str] = field(default_factory=dict)
    skip_bad_records: int = 0


@dataclass(frozen=True)
class Link:
    """One set of the job's programs, and the step that it works for."""

    step: StepSpec
    programs: int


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


@dataclass(frozen=True)
class Report:
    """How an attempt ended: with `output`, a `failure` that ends the job, or an `error` to retry."""

    launch_id: str
    worker: str = ""
    output: Any = None
    failure: Failure | None = None
    error: str | None = None
    blameless: bool = False  # the error costs no attempt
    damaged_file: str | None = None
    seconds: float = 0.0
    counters: StepCounters = field(default_factory=dict)
    bad_records: tuple[Failure, ...] = ()
    log: str = ""
