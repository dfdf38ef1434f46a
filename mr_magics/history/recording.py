"""Follows this kernel's jobs. They are known here at once, and a thread then writes them to the file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mr_magics.core import shutdown
from mr_magics.core.snapshot import Snapshot, Watcher
from mr_magics.history.database import FAULTS, Database, HistoryEntry

_PROGRESS_SECONDS = 2
_MOST_UNSAVED = 100  # finished jobs that memory holds while the file cannot be written


@dataclass(eq=False)
class Recording:
    database: Database
    snapshot: Snapshot
    kill: Callable[[], None]
    saved: Snapshot | None = None
    queued: float = 0.0

    def watch(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if snapshot.state != "running" or time.monotonic() > self.queued + _PROGRESS_SECONDS:
            self.queued = time.monotonic()
            _changed.set()


_recordings: dict[str, Recording] = {}  # until each is saved in its final state
_changed, _saving, _starting = threading.Event(), threading.Lock(), threading.Lock()
_writer: threading.Thread | None = None


def record(first: Snapshot, kill: Callable[[], None]) -> Watcher:
    """`kill` is called if another kernel asks for that."""
    global _writer
    recording = _recordings[first.id] = Recording(Database(), first, kill, queued=time.monotonic())
    with _starting:
        if _writer is None:
            _writer = threading.Thread(target=_write_for_ever, name="mr-magics-history", daemon=True)
            _writer.start()
            shutdown.at_exit(shutdown.CLUSTERS, flush)  # after the jobs have been stopped
    _changed.set()
    return recording.watch


def in_memory(database: Database) -> dict[str, Snapshot]:
    """The jobs that the file may not yet have as they are now."""
    return {
        job_id: recording.snapshot
        for job_id, recording in _recordings.copy().items()
        if recording.database.path == database.path
    }


def _write_for_ever() -> None:
    while _changed.wait():
        _changed.clear()
        flush()


def flush() -> None:
    with _saving:
        waiting = [one for one in _recordings.copy().values() if one.saved is not one.snapshot]
        for path in {recording.database.path for recording in waiting}:
            with suppress(*FAULTS):  # they stay in memory, for the next try
                _save([recording for recording in waiting if recording.database.path == path])
        ended = [one for one in _recordings.copy().values() if one.snapshot.state != "running"]
        for place, recording in enumerate(reversed(ended)):
            if recording.saved is recording.snapshot or place >= _MOST_UNSAVED:
                del _recordings[recording.snapshot.id]


def _save(recordings: list[Recording]) -> None:
    snapshots = [recording.snapshot for recording in recordings]
    doomed = recordings[0].database.save([(HistoryEntry.of(snapshot), snapshot) for snapshot in snapshots])
    for recording, snapshot in zip(recordings, snapshots, strict=True):
        recording.saved = snapshot
        if snapshot.id in doomed:
            threading.Thread(target=recording.kill, daemon=True).start()
