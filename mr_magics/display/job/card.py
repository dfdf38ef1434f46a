"""The job card: live while the job runs, and static HTML after it."""

from __future__ import annotations

import threading

from mr_magics.core.snapshot import Snapshot
from mr_magics.display import markup as m
from mr_magics.display.job import html
from mr_magics.display.job.text import card_text
from mr_magics.display.job.tracker import kill_soon
from mr_magics.display.panel import Panel


class Card:
    def __init__(self, first: Snapshot, waits: bool) -> None:
        self._id = first.id
        self._shows_error = not waits  # else the cell raises it
        blocks = waits and threading.current_thread() is threading.main_thread()
        self._cancel = m.button("Cancel", "interrupt" if blocks else "cancel")
        self._panel = Panel(card_text(first, with_error=False), self._live(first), self._act)

    def watch(self, job: Snapshot) -> None:
        if job.state == "running":
            self._panel.html = self._live(job)
        else:
            text = card_text(job, with_error=self._shows_error)
            self._panel.freeze(text, html.card(job, with_error=self._shows_error))

    def _live(self, job: Snapshot) -> str:
        return html.card(job, with_error=False, control=self._cancel)

    def _act(self, action: str, argument: str) -> None:
        if action == "cancel":
            kill_soon(self._id)
