"""Shows each job as it runs: a card in a notebook, and else a line on stderr."""

from __future__ import annotations

import shutil
import sys

from mr_magics.core.snapshot import Snapshot, Watcher
from mr_magics.core.text import printable, shortened
from mr_magics.display import surface
from mr_magics.display.job.text import card_text, status_line


def observe(first: Snapshot, waits: bool) -> Watcher | None:
    if surface.is_notebook():
        from mr_magics.display.job.card import Card

        return Card(first, waits).watch
    return _Line(waits).watch if sys.stderr else None


class _Line:
    def __init__(self, waits: bool) -> None:
        self._waits = waits
        self._rewrites = waits and sys.stderr.isatty()  # behind a prompt, it would overwrite the typing
        self._shown = 0

    def watch(self, job: Snapshot) -> None:
        if job.state != "running":
            self._write(f"{self._erased()}{self._last_words(job)}\n")
        elif self._rewrites:
            line = shortened(status_line(job), shutil.get_terminal_size().columns - 1)
            self._write(self._erased() + line)
            self._shown = len(line)

    def _last_words(self, job: Snapshot) -> str:
        if surface.shell():
            return card_text(job, with_error=not self._waits)
        notes = [note for note in job.notes if not note.startswith("Skipped")]  # the line has that one
        error = [job.error] if job.error and not self._waits else []
        return printable("\n".join([status_line(job), *notes, *error]))

    def _erased(self) -> str:
        return f"\r{' ' * self._shown}\r" if self._shown else ""

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
