"""Shows each job as it runs: a card in a notebook, and else a line on stderr."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from dataclasses import replace

from mr_magics.core.snapshot import Snapshot, Watcher, job_number
from mr_magics.core.text import moment, printable, shortened
from mr_magics.display import live
from mr_magics.display import markup as m
from mr_magics.display.job import html
from mr_magics.display.job.text import card_text, status_line, what_was_reused
from mr_magics.display.job.tracker import Kills
from mr_magics.display.view import View, is_notebook, shell
from mr_magics.handle import find_job


def observe(first: Snapshot, waits: bool) -> Watcher | None:
    if is_notebook():
        live.show(card := Card(first, waits))
        card.stand_for_job()
        return card.watch
    return _Line(waits).watch if sys.stderr else None


class Card(View):
    seconds = 0.25
    is_of_a_job = True

    def __init__(self, first: Snapshot, waits: bool) -> None:
        self.blocks_cell = waits and threading.current_thread() is threading.main_thread()
        self._job, self._kills = first, Kills()
        self._shows_error = not waits  # else the cell raises it
        self._remarks: tuple[str, ...] = ()

    def stand_for_job(self) -> None:
        """Until it ends, a job displays as its card. As a cell's value, "<Job: running>" would stay."""

        def display() -> None:
            if not live.is_in_this_cell(self):
                live.show(self)

        if job := find_job(self._job.id):
            vars(job)["_ipython_display_"] = display

    def watch(self, job: Snapshot) -> None:
        self._job = job
        if self.is_final():
            if ended := find_job(job.id):
                vars(ended).pop("_ipython_display_", None)
            live.redraw(self)

    def text(self) -> str:
        return card_text(self._job, with_error=self._shows_error)

    def html(self) -> m.Html:
        job = self._job
        return self._card(job, control=self._kills.button(job, "Cancel"))

    def still(self, html: m.Html, *, orphaned: bool) -> tuple[str, m.Html]:
        job, now, state, hint = self._job, time.time(), "", None
        if job.state == "running" and orphaned:
            job, state = replace(job, state="killed", ended=now), "stopped with its kernel"
        elif job.state == "running":
            way = "Stop (■)" if self.blocks_cell else f"%mr kill {job_number(job.id)}"
            state, hint = f"was {job.status} at {moment(now).partition(' ')[2]}", m.small(f"{way} cancels it")
        return card_text(job, with_error=self._shows_error, state=state), self._card(job, state, hint)

    def act(self, action: str, argument: object) -> None:
        self._kills.start(self._job.id)

    def is_final(self) -> bool:
        return self._job.state != "running"

    def lose_cell(self, *, ran_again: bool) -> None:
        self._shows_error = True
        if ran_again:
            self._remarks = ("An earlier run of this cell started this job.",)

    def _card(self, job: Snapshot, state: str = "", control: m.Html | None = None) -> m.Html:
        job = replace(job, notes=self._remarks + job.notes)
        return html.card(job, with_error=self._shows_error, state=state, control=control)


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
        if shell():
            return card_text(job, with_error=not self._waits)
        notes = [note for note in job.notes if not note.startswith("Skipped")]  # the line has that one
        error = [job.error] if job.error and not self._waits else []
        return printable("\n".join(filter(None, [status_line(job), what_was_reused(job), *notes, *error])))

    def _erased(self) -> str:
        return f"\r{' ' * self._shown}\r" if self._shown else ""

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
