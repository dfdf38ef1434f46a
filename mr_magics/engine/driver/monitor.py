"""What other threads have of a running job: its snapshots, and the flag that stops it.

the job's thread writes Progress ─► Monitor masks it, as a Snapshot ─► watchers: the card, the history
"""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from itertools import accumulate
from typing import Any

from mr_magics.core import counters
from mr_magics.core.counters import Counters
from mr_magics.core.errors import Failure, TaskCancelled
from mr_magics.core.secrets import Secrets
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import AttemptSnapshot, Phase, Snapshot, State, StepSnapshot, Watcher
from mr_magics.core.task import LOG_END, StopFlag, cut_log
from mr_magics.engine.driver.progress import Progress

_PUBLISH_SECONDS = 0.25
_LOG_LIMIT = 100_000
_FIXED_WORDS = {
    Snapshot: ("id", "state"),
    StepSnapshot: ("kind",),
    Phase: ("name",),
    AttemptSnapshot: ("state",),
}
_ANSWER_SECONDS = 2


class Monitor:
    """The one place where secrets are masked. The job's thread publishes; any thread may read `latest`."""

    def __init__(self, progress: Progress, settings: Settings) -> None:
        self._progress, self._settings = progress, settings
        self._watchers: list[Watcher] = []
        self._mask = _Mask(settings)
        self._published = time.monotonic()
        self._latest = self._snapshot()

    @property
    def latest(self) -> Snapshot:
        return self._latest

    def bad_records(self) -> Iterable[Failure]:
        return self._progress.bad_records()

    def watch(self, watcher: Watcher | None) -> None:
        """Before the job's thread starts."""
        if watcher:
            self._watchers.append(watcher)

    def publish_if_due(self) -> None:
        if time.monotonic() >= self._published + _PUBLISH_SECONDS:
            self._publish(self._snapshot())

    def finish(self, state: State, error: str | None = None, rows: int | None = None) -> None:
        self._mask.learn(self._settings)
        if state != "succeeded":
            self._progress.halt()
        self._publish(replace(self._snapshot(error), state=state, ended=time.time(), rows=rows))
        self._watchers.clear()

    def _publish(self, snapshot: Snapshot) -> None:
        self._latest = snapshot
        for watcher in list(self._watchers):
            try:
                watcher(snapshot)
            except Exception:  # a broken card or history must not fail the job
                logging.getLogger(__name__).exception("a view of %s stopped working", snapshot.id)
                self._watchers.remove(watcher)
        self._published = time.monotonic()

    def _snapshot(self, error: str | None = None) -> Snapshot:
        masked: Snapshot = self._mask(replace(self._progress.snapshot(), error=error))
        return replace(masked, log=self._masked_log(self._progress.logs()))

    def _masked_log(self, logs: Sequence[str]) -> str:
        """Only the logs that reach into the start or the end are masked, but each of those whole."""
        logs = [log if log.endswith("\n") else f"{log}\n" for log in logs if log]
        first, last = _how_many(logs, _LOG_LIMIT), len(logs) - _how_many(logs[::-1], LOG_END)
        if first >= last:
            whole = self._mask.text("".join(logs))
            start, end, dropped = whole[:_LOG_LIMIT], whole[_LOG_LIMIT:], 0
        else:
            start, end = self._mask.text("".join(logs[:first])), self._mask.text("".join(logs[last:]))
            dropped = sum(map(len, logs[first:last])) + len(start[_LOG_LIMIT:])
        kept = end[-LOG_END:].partition("\n")[2] if len(end) > LOG_END else end
        return cut_log(start[:_LOG_LIMIT], dropped + len(end) - len(kept), kept)


def _how_many(logs: Sequence[str], size: int) -> int:
    """Of the first logs, to make up that size."""
    return min(len(logs), bisect_left(list(accumulate(map(len, logs))), size) + 1)


class _Mask:
    """Masks every string of a snapshot, in whichever field, but for our own fixed words."""

    def __init__(self, settings: Settings) -> None:
        self._secrets = Secrets(settings)
        self._known: dict[str | AttemptSnapshot, Any] = {}  # most of a snapshot is as it was in the last

    def learn(self, settings: Settings) -> None:
        """The secrets that have been set since. Those that are gone stay secret."""
        self._secrets.add(settings)
        self._known.clear()

    def text(self, text: str) -> str:
        return self._secrets.mask(text)

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, str | AttemptSnapshot):
            return self._masked(value)
        if value not in self._known:
            self._known[value] = self._masked(value)
        return self._known[value]

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, tuple):
            return tuple(map(self, value))
        if isinstance(value, Counters):
            named = [
                (name if name[0] in counters.BUILT_IN_GROUPS else self(name), n) for name, n in value.items()
            ]
            return Counters(*({name: count} for name, count in named))
        if is_dataclass(value) and not isinstance(value, type):
            fixed = _FIXED_WORDS.get(type(value), ())
            return replace(
                value, **{name: self(part) for name, part in vars(value).items() if name not in fixed}
            )
        return value


class Stopping(StopFlag):
    """Set to stop the job. A job that has passed `last_chance` publishes its output, and succeeds."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners: list[queue.SimpleQueue[threading.Event]] = []

    @contextlib.contextmanager
    def listening(self) -> Iterator[queue.SimpleQueue[threading.Event]]:
        """For a thread that waits for the job. It sets each event that it is sent."""
        questions: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        try:
            self._listeners.append(questions)
            yield questions
        finally:
            with contextlib.suppress(ValueError):
                self._listeners.remove(questions)

    def wake_listeners(self) -> list[threading.Event]:
        answers = []
        for questions in self._listeners.copy():
            questions.put(answer := threading.Event())
            answers.append(answer)
        return answers

    def last_chance(self) -> None:
        """A waiting thread meets an interrupt only when it next runs, so it is asked first."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        for answer in self.wake_listeners():
            while not self.is_set() and not answer.wait(0.005) and time.monotonic() < deadline:
                pass
        self.check()

    def check(self) -> None:
        if self.is_set():
            raise TaskCancelled
