"""The history as it is now: the file, this kernel's latest news, and dead kernels' jobs as failed."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from mr_magics.core.errors import UsageError
from mr_magics.core.snapshot import Snapshot
from mr_magics.history.database import FAULTS, Database, HistoryEntry
from mr_magics.history.recording import in_memory

if TYPE_CHECKING:
    import pandas as pd

_ORPHANED = "its kernel ended or crashed before the job did"


def entries() -> list[HistoryEntry]:
    """The newest first."""
    database = Database()
    ours = {job_id: HistoryEntry.of(snapshot) for job_id, snapshot in in_memory(database).items()}
    stored = []
    with _tolerating_faults(database):
        stored = [entry for entry in database.entries() if entry.id not in ours]
    settled = [replace(one, state="failed", ended=one.updated) if one.is_orphan() else one for one in stored]
    return sorted([*ours.values(), *settled], key=lambda entry: entry.started, reverse=True)


def find(job_id: str) -> Snapshot | None:
    database = Database()
    if ours := in_memory(database).get(job_id):
        return ours
    with _tolerating_faults(database):
        if found := database.load(job_id):
            entry, job = found
            orphan = replace(job, state="failed", ended=entry.updated, error=_ORPHANED)
            return orphan if entry.is_orphan() else job
    return None


def ask_to_kill(job_id: str) -> None:
    """For a job of another kernel, which sees the request within seconds."""
    database = Database()
    try:
        database.ask_to_kill(job_id)
    except FAULTS as error:
        raise UsageError(f"cannot reach the kernel of {job_id} through {database.path}: {error}") from None


def jobs() -> pd.DataFrame:
    """The history of all kernels, the newest job first. Times are local."""
    import pandas as pd

    found = entries()

    def times(values: list[float | None]) -> pd.Series[pd.Timestamp]:
        return pd.Series(
            [value and datetime.fromtimestamp(value) for value in values], dtype="datetime64[ms]"
        )

    return pd.DataFrame(
        {
            **{name: pd.Series([getattr(one, name) for one in found], dtype=object) for name in _TEXTS},
            "started": times([entry.started for entry in found]),
            "ended": times([entry.ended for entry in found]),
            "seconds": pd.Series([round(entry.seconds, 3) for entry in found], dtype="float64"),
            "rows": pd.Series([entry.rows for entry in found], dtype="Int64"),
            "inputs": pd.Series([", ".join(entry.inputs) for entry in found], dtype=object),
            "output": pd.Series([entry.output for entry in found], dtype=object),
        }
    )


_TEXTS = ("id", "name", "state")


@contextmanager
def _tolerating_faults(database: Database) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        _say_once(f"The job history {database.path} cannot be read ({error}); earlier jobs are left out.")


@cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
