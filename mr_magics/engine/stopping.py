"""The request to stop a job, and the last moment at which it is heard."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Iterator

from mr_magics.errors import TaskCancelled
from mr_magics.task import StopFlag

_ANSWER_SECONDS = 2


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
