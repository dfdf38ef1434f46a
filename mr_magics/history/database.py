"""The history's SQLite file, which holds each job as JSON: one short entry, and its whole snapshot.

It keeps the default journal, since WAL is unsafe in a home folder on a network.
"""

from __future__ import annotations

import json
import os
import socket
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import psutil

from mr_magics.core.counters import Counters
from mr_magics.core.settings import state_folder
from mr_magics.core.snapshot import AttemptSnapshot, Phase, Snapshot, State, StepSnapshot

Record = TypeVar("Record")

VERSION = 1
MOST_JOBS, MOST_BYTES = 1000, 50_000_000
FAULTS = (sqlite3.Error, OSError, ValueError, TypeError)  # the last two from rows that are not our JSON

_SILENT_SECONDS = 300  # after which a kernel on another machine counts as dead
_CLOCK_SLACK = 5
_WAIT_SECONDS = 2
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS jobs (id TEXT PRIMARY KEY, started REAL, size INT, kill INT DEFAULT 0,"
    " entry TEXT, snapshot TEXT)",
    "CREATE INDEX IF NOT EXISTS newest ON jobs (started, size)",
    f"PRAGMA user_version = {VERSION}",
)
_SAVE = """INSERT INTO jobs (id, started, size, entry, snapshot) VALUES (?, ?, ?, ?, ?) ON CONFLICT (id)
    DO UPDATE SET size = excluded.size, entry = excluded.entry, snapshot = excluded.snapshot"""
_TRIM = """DELETE FROM jobs WHERE rowid IN (SELECT rowid FROM (
    SELECT rowid, count(*) OVER newer AS place, sum(size) OVER newer AS bytes
    FROM jobs WINDOW newer AS (ORDER BY started DESC)) WHERE place > ? OR (bytes > ? AND place > 1))"""


@dataclass(frozen=True)
class HistoryEntry:
    """What a list of jobs shows of one, and which kernel runs it."""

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
    def of(cls, job: Snapshot) -> HistoryEntry:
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


def to_json(record: HistoryEntry | Snapshot) -> str:
    return json.dumps(record, default=_plain, separators=(",", ":"))


def _plain(value: object) -> object:
    if isinstance(value, Counters):
        return [[*name, count] for name, count in value.items()]
    return vars(value)


def entry_from(text: str) -> HistoryEntry:
    return _build(HistoryEntry, json.loads(text))


def snapshot_from(text: str) -> Snapshot:
    return _build(Snapshot, json.loads(text))


_NESTED: dict[str, Any] = {"steps": StepSnapshot, "phases": Phase, "attempts": AttemptSnapshot}


def _build(kind: type[Record], stored: dict[str, Any]) -> Record:
    known = stored.keys() & {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: _field(name, stored[name]) for name in known})


def _field(name: str, value: Any) -> Any:
    if name == "counters":
        return Counters({(group, counter): count for group, counter, count in value})
    if name in _NESTED:
        return tuple(_build(_NESTED[name], item) for item in value)
    return tuple(value) if isinstance(value, list) else value


class Database:
    """Its methods raise one of `FAULTS` if the file is locked, damaged, read-only or of a later version."""

    def __init__(self) -> None:
        self.path = state_folder().absolute() / "history.sqlite"

    def save(self, jobs: Sequence[tuple[HistoryEntry, Snapshot]]) -> list[str]:
        """Gives the ids of those that another kernel has asked to kill."""
        try:
            return self._save(jobs)
        except sqlite3.DatabaseError as error:
            if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise
        self.path.replace(self.path.with_suffix(".damaged"))
        return self._save(jobs)

    def entries(self) -> list[HistoryEntry]:
        return [entry_from(text) for (text,) in self._select("SELECT entry FROM jobs")]

    def load(self, job_id: str) -> tuple[HistoryEntry, Snapshot] | None:
        rows = self._select("SELECT entry, snapshot FROM jobs WHERE id = ?", job_id)
        return (entry_from(rows[0][0]), snapshot_from(rows[0][1])) if rows else None

    def ask_to_kill(self, job_id: str) -> None:
        with self._writing() as connection:
            connection.execute("UPDATE jobs SET kill = 1 WHERE id = ?", [job_id])

    def _save(self, jobs: Sequence[tuple[HistoryEntry, Snapshot]]) -> list[str]:
        texts = [(entry, to_json(entry), to_json(snapshot)) for entry, snapshot in jobs]
        rows = [
            (entry.id, entry.started, len(line) + len(whole), line, whole) for entry, line, whole in texts
        ]
        running = [entry.id for entry, _ in jobs if entry.state == "running"]
        with self._writing() as connection:
            connection.executemany(_SAVE, rows)
            if len(running) < len(jobs):
                connection.execute(_TRIM, [MOST_JOBS, MOST_BYTES])
            asked = "SELECT kill FROM jobs WHERE id = ? AND kill"
            return [job_id for job_id in running if connection.execute(asked, [job_id]).fetchone()]

    def _select(self, query: str, *arguments: str) -> list[tuple[str, ...]]:
        if not self.path.exists():
            return []
        with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as connection:
            return connection.execute(query, arguments).fetchall() if _is_set_up(connection) else []

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        _create_privately(self.path)
        with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for statement in () if _is_set_up(connection) else _SCHEMA:
                connection.execute(statement)
            yield connection
            connection.execute("COMMIT")


def _is_set_up(connection: sqlite3.Connection) -> bool:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version not in (0, VERSION):
        raise sqlite3.NotSupportedError(f"it has format {version}, from another version of mr-magics")
    return bool(version)


def _create_privately(path: Path) -> None:
    if not path.exists():  # closing a file would drop the locks that SQLite holds on it
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
