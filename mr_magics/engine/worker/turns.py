"""Lets the jobs on one worker take turns at what its threads share."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator


class Turns:
    """A process has one working folder and one import path, so its threads serve one job at a time."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._job_id, self._borrowers = "", 0
        self._waiting: list[str] = []
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def borrowed(
        self,
        job_id: str,
        arrange: Callable[[], contextlib.AbstractContextManager[None]],
        check: Callable[[], None],
    ) -> Iterator[None]:
        with self._changed:
            self._wait_for_turn(job_id, check)
            if not self._borrowers:
                self._undo.enter_context(arrange())
            self._job_id, self._borrowers = job_id, self._borrowers + 1
        try:
            yield
        finally:
            with self._changed:
                self._borrowers -= 1
                if not self._borrowers:
                    self._undo.close()
                self._changed.notify_all()

    def _wait_for_turn(self, job_id: str, check: Callable[[], None]) -> None:
        self._waiting.append(job_id)
        try:
            while self._waiting[0] != job_id or (self._borrowers and self._job_id != job_id):
                self._changed.wait(0.1)
                check()
        finally:
            self._waiting.remove(job_id)
