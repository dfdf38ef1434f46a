"""Every job of this user, in all kernels. A thread writes it, so that it never slows or fails a job."""

from mr_magics.history.database import HistoryEntry
from mr_magics.history.reading import ask_to_kill, entries, find, jobs
from mr_magics.history.recording import record

__all__ = ["HistoryEntry", "ask_to_kill", "entries", "find", "jobs", "record"]
