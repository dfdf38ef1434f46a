"""The job tracker: all jobs, and one job in full."""

from __future__ import annotations

import threading
import time

from mr_magics import history
from mr_magics.core.errors import UsageError
from mr_magics.core.snapshot import Snapshot
from mr_magics.core.text import and_more, columns, counted, duration, moment, shortened
from mr_magics.display import markup as m
from mr_magics.display.job import html as job_html
from mr_magics.display.job.text import report_text
from mr_magics.display.view import View
from mr_magics.job import find_job

_PAGE, _MOST_AS_TEXT = 10, 50
_TEXT_TITLES = ("Job", "Name", "State", "Started", "Time", "Result")
_STATES = ("running", "succeeded", "failed", "killed")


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
        entries = history.entries()
        listed = [entry for entry in entries if self._state in ("", entry.state)]
        page = max(0, min(self._page, (len(listed) - 1) // _PAGE))
        rows = map(self._row, listed[page * _PAGE : (page + 1) * _PAGE])
        table = m.table(("Name", "State", "Started", "Time", "Result", ""), rows, "<<>>>>")
        return m.joined(
            [
                m.heading([m.strong("Jobs")], self._filters(entries)),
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

    def _filters(self, entries: list[history.HistoryEntry]) -> list[m.Html]:
        states: list[str] = [entry.state for entry in entries]
        labels = {
            "": f"all {len(states):,}",
            **{state: f"{states.count(state):,} {state}" for state in _STATES},
        }
        return [
            m.strong(label) if state == self._state else m.link(label, "state", state)
            for state, label in labels.items()
        ]

    def _row(self, entry: history.HistoryEntry) -> list[object]:
        status, started = _status(entry), moment(entry.started)
        progress = m.row(m.bar(entry.share, width="40px"), _done(entry), style="justify-content:flex-end")
        return [
            [m.link(shortened(entry.name, 60), "show", entry.id), m.div("line-height:1", m.small(entry.id))],
            m.state(status),
            started[11:] if started[:10] == moment(time.time())[:10] else started[:16],
            duration(entry.seconds),
            progress if status == "running" else _done(entry),
            self._kills.button(entry),
        ]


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
