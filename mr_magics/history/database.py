"""The SQLite file. It keeps the default journal, since WAL is unsafe in a home folder on a network."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from mr_magics.history.entry import Entry, entry_from, snapshot_from, to_json
from mr_magics.settings import state_folder
from mr_magics.snapshot import Snapshot

VERSION = 1
MOST_JOBS, MOST_BYTES = 1000, 50_000_000
FAULTS = (sqlite3.Error, OSError, ValueError, TypeError)  # the last two from rows that are not our JSON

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


class Database:
    """Its methods raise one of `FAULTS` if the file is locked, damaged, read-only or of a later version."""

    def __init__(self) -> None:
        self.path = state_folder().absolute() / "history.sqlite"

    def save(self, jobs: Sequence[tuple[Entry, Snapshot]]) -> list[str]:
        """Gives the ids of those that another kernel has asked to kill."""
        try:
            return self._save(jobs)
        except sqlite3.DatabaseError as error:
            if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise
        self.path.replace(self.path.with_suffix(".damaged"))
        return self._save(jobs)

    def entries(self) -> list[Entry]:
        return [entry_from(text) for (text,) in self._select("SELECT entry FROM jobs")]

    def load(self, job_id: str) -> tuple[Entry, Snapshot] | None:
        rows = self._select("SELECT entry, snapshot FROM jobs WHERE id = ?", job_id)
        return (entry_from(rows[0][0]), snapshot_from(rows[0][1])) if rows else None

    def ask_to_kill(self, job_id: str) -> None:
        with self._writing() as connection:
            connection.execute("UPDATE jobs SET kill = 1 WHERE id = ?", [job_id])

    def _save(self, jobs: Sequence[tuple[Entry, Snapshot]]) -> list[str]:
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
