"""Lets the tasks on one worker take turns at what its threads share."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator


class Turns:
    """The threads of one party, such as a job, go together. The first arranges, and the last undoes it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._party, self._borrowers = "", 0
        self._waiting: list[str] = []
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def borrowed(
        self,
        party: str,
        arrange: Callable[[], contextlib.AbstractContextManager[None]],
        check: Callable[[], None],
    ) -> Iterator[None]:
        with self._changed:
            self._wait_for_turn(party, check)
            if not self._borrowers:
                self._undo.enter_context(arrange())
            self._party, self._borrowers = party, self._borrowers + 1
        try:
            yield
        finally:
            with self._changed:
                self._borrowers -= 1
                if not self._borrowers:
                    self._undo.close()
                self._changed.notify_all()

    def _wait_for_turn(self, party: str, check: Callable[[], None]) -> None:
        self._waiting.append(party)
        try:
            while self._waiting[0] != party or (self._borrowers and self._party != party):
                self._changed.wait(0.1)
                check()
        finally:
            self._waiting.remove(party)
