"""The job tracker: all jobs, and one job in full."""

from __future__ import annotations

import threading
import time
from itertools import starmap

from mr_magics import history
from mr_magics.core.errors import UsageError
from mr_magics.core.snapshot import Snapshot
from mr_magics.core.text import and_more, columns, counted, duration, moment, shortened
from mr_magics.display import markup as m
from mr_magics.display.job import html as job_html
from mr_magics.display.job.text import report_text
from mr_magics.display.view import View
from mr_magics.handle import find_job

_PAGE, _MOST_AS_TEXT = 10, 50
_TEXT_TITLES = ("Job", "Name", "State", "Started", "Time", "Result")
_STATES = ("queued", "running", "succeeded", "failed", "killed")


class Kills:
    """The jobs that a view has been asked to kill. Its button says so only once the kernel has heard."""

    def __init__(self) -> None:
        self._asked: set[str] = set()

    def start(self, job_id: str) -> None:
        if job := find_job(job_id):
            threading.Thread(target=job.kill, daemon=True).start()
        else:
            history.ask_to_kill(job_id)
        self._asked.add(job_id)

    def button(self, job: Snapshot | history.HistoryEntry, label: str = "Kill") -> m.Html | None:
        if job.state != "running":
            return None
        is_asked = job.id in self._asked
        return m.button("Stopping…" if is_asked else label, "kill", job.id, enabled=not is_asked)


class JobView(View):
    seconds = 1

    def __init__(self, job_id: str, *, whole_log: bool = False) -> None:
        if not (job := history.find(job_id)):
            raise UsageError(f"{job_id} is no longer in the history")
        self._job: Snapshot = job
        self._whole_log, self._kills = whole_log, Kills()

    def text(self) -> str:
        return report_text(self._latest(), whole_log=self._whole_log)

    def html(self) -> m.Html:
        job = self._latest()
        return job_html.report(job, whole_log=self._whole_log, control=self._kills.button(job))

    def act(self, action: str, argument: str) -> None:
        self._kills.start(self._job.id)

    def is_final(self) -> bool:
        return self._latest().state != "running"

    def _latest(self) -> Snapshot:
        if self._job.state == "running":
            self._job = history.find(self._job.id) or self._job
        return self._job


class Tracker(View):
    seconds = 1

    def __init__(self) -> None:
        self._page, self._state = 0, ""
        self._chosen: JobView | None = None
        self._kills = Kills()

    def text(self) -> str:
        if not (entries := history.entries()):
            return "No job has run yet."
        table = columns([_TEXT_TITLES, *map(_text_row, entries[:_MOST_AS_TEXT])], "<<<<>>")
        older = and_more(len(entries) - _MOST_AS_TEXT, "older jobs; mr.jobs() has all")
        return f"{table}\n{older}" if older else table

    def html(self) -> m.Html:
        if self._chosen:
            back = m.div("margin-bottom:6px", m.link("← All jobs", "show", ""))
            return m.tag("div", back, self._chosen.html(), data_key="job")
        entries = [(entry, _status(entry)) for entry in history.entries()]
        listed = [(entry, status) for entry, status in entries if self._state in ("", status)]
        page = max(0, min(self._page, (len(listed) - 1) // _PAGE))
        rows = starmap(self._row, listed[page * _PAGE : (page + 1) * _PAGE])
        table = m.table(("Name", "State", "Time", "Result"), rows, "<<>>")
        return m.joined(
            [
                m.heading([m.strong("Jobs")], self._filters([status for _, status in entries])),
                table if listed else m.muted("None." if entries else "No job has run yet."),
                m.pager(page, _PAGE, len(listed)),
            ]
        )

    def act(self, action: str, argument: str) -> None:
        if action == "kill" and self._chosen:
            self._chosen.act(action, argument)
        elif action == "kill":
            self._kills.start(argument)
        elif action == "page":
            self._page = int(argument)
        elif action == "state":
            self._page, self._state = 0, argument
        else:
            self._chosen = JobView(argument, whole_log=True) if argument else None

    def _filters(self, states: list[str]) -> list[m.Html]:
        labels = {
            "": f"all {len(states):,}",
            **{
                state: f"{states.count(state):,} {state}"
                for state in _STATES
                if state in (*states, self._state)
            },
        }
        return [
            m.strong(label) if state == self._state else m.link(label, "state", state)
            for state, label in labels.items()
        ]

    def _row(self, entry: history.HistoryEntry, status: str) -> list[object]:
        """Two lines, so that it fits a narrow window."""
        started = moment(entry.started)
        is_of_today = started[:10] == moment(time.time())[:10]
        progress = [m.bar(entry.share, width="36px"), _done(entry)] if status == "running" else None
        kill = self._kills.button(entry)
        return [
            [m.link(shortened(entry.name, 60), "show", entry.id), _under(entry.id)],
            m.state(status),
            [duration(entry.seconds), _under(f"from {started[11:]}" if is_of_today else started[:16])],
            m.row(progress, kill, style="justify-content:flex-end;flex-wrap:wrap;row-gap:0")
            if kill
            else _done(entry),
        ]


def _under(text: str) -> m.Html:
    return m.div("opacity:0.6;font-size:11px;line-height:1.2", text)


def _status(entry: history.HistoryEntry) -> str:
    job = history.find(entry.id) if entry.state == "running" else None
    return job.status if job else entry.state


def _done(entry: history.HistoryEntry) -> str:
    if entry.state == "running":
        return f"{int(entry.share * 100)}%"
    return "" if entry.rows is None else counted(entry.rows, "row")


def _text_row(entry: history.HistoryEntry) -> tuple[str, ...]:
    name, started = shortened(entry.name, 40), moment(entry.started)
    return entry.id, name, _status(entry), started, duration(entry.seconds), _done(entry)
