"""A job as one line of the history, and in full; both as JSON."""

from __future__ import annotations

import json
import os
import socket
import time
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import psutil

from mr_magics.counters import Counters
from mr_magics.snapshot import Attempt, Phase, Snapshot, State, StepSnapshot

Record = TypeVar("Record")
_SILENT_SECONDS = 300  # after which a kernel on another machine counts as dead
_CLOCK_SLACK = 5


@dataclass(frozen=True)
class Entry:
    id: str
    name: str
    state: State
    started: float
    ended: float | None
    share: float  # how much is done
    rows: int | None
    inputs: tuple[str, ...]
    output: str | None
    host: str
    process: int
    updated: float

    @classmethod
    def of(cls, job: Snapshot) -> Entry:
        shares = [phase.share for step in job.steps for phase in step.phases if phase.name != "scan"]
        unplanned = sum(not step.phases and not step.fused_into for step in job.steps)
        share = sum(shares) / max(1, len(shares) + unplanned)
        facts = job.id, job.name, job.state, job.started, job.ended, share, job.rows, job.inputs, job.output
        return cls(*facts, socket.gethostname(), os.getpid(), time.time())

    @property
    def seconds(self) -> float:
        return (self.ended or time.time()) - self.started

    def is_orphan(self) -> bool:
        """Whether it seems to run, though its kernel is gone."""
        if self.state != "running":
            return False
        if self.host != socket.gethostname():
            return time.time() > self.updated + _SILENT_SECONDS
        try:
            process = psutil.Process(self.process)
            return process.status() == "zombie" or process.create_time() > self.updated + _CLOCK_SLACK
        except psutil.Error:
            return True


def to_json(record: Entry | Snapshot) -> str:
    return json.dumps(record, default=_plain, separators=(",", ":"))


def _plain(value: object) -> object:
    if isinstance(value, Counters):
        return [[*name, count] for name, count in value.items()]
    return vars(value)


def entry_from(text: str) -> Entry:
    return _build(Entry, json.loads(text))


def snapshot_from(text: str) -> Snapshot:
    return _build(Snapshot, json.loads(text))


_NESTED: dict[str, Any] = {"steps": StepSnapshot, "phases": Phase, "attempts": Attempt}


def _build(kind: type[Record], stored: dict[str, Any]) -> Record:
    known = stored.keys() & {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: _field(name, stored[name]) for name in known})


def _field(name: str, value: Any) -> Any:
    if name == "counters":
        return Counters({(group, counter): count for group, counter, count in value})
    if name in _NESTED:
        return tuple(_build(_NESTED[name], item) for item in value)
    return tuple(value) if isinstance(value, list) else value
