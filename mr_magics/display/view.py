"""A view of the console. It has a text form; in a notebook it answers clicks and may refresh itself."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.text import printable
from mr_magics.display import markup as m
from mr_magics.display import surface

_TICK_SECONDS = 1
_UNSEEN_SECONDS = 600  # after which an output that was cleared, closed or hidden stops refreshing


class View(ABC):
    refreshes = False

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> m.Html:
        """What its frame holds."""

    @abstractmethod
    def act(self, action: str, argument: str) -> None:
        """Answers a click."""

    def is_final(self) -> bool:
        """Whether it will never change again."""
        return False

    def show(self) -> None:
        if not surface.is_notebook():
            print(printable(self.text()))
        elif self.is_final():
            surface.show(printable(self.text()), m.frame(self.html()))
        else:
            _Live(self)


class _Live:
    def __init__(self, view: View) -> None:
        from mr_magics.display.panel import Panel

        self._view, self._lock = view, threading.RLock()
        self._problem = ""
        self._seen, self._ticking = 0.0, False
        self._panel = Panel(printable(view.text()), m.frame(view.html()), self._act)
        self._keep_fresh()

    def _act(self, action: str, argument: str) -> None:
        with self._lock:
            if action != "seen":
                try:
                    self._view.act(action, argument)
                    self._problem = ""
                except (OSError, UsageError) as error:
                    self._problem = mask(str(error), settings.current())
                self._draw()
            self._keep_fresh()

    def _keep_fresh(self) -> None:
        with self._lock:
            self._seen = time.monotonic()
            if self._view.refreshes and not self._ticking:
                self._ticking = True
                threading.Thread(target=self._tick, name="mr-magics-view", daemon=True).start()

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if not threading.main_thread().is_alive():
                    return
                if self._view.is_final():
                    self._panel.freeze(printable(self._view.text()), m.frame(self._view.html()))
                    return
                self._draw()
                if time.monotonic() > self._seen + _UNSEEN_SECONDS:
                    self._ticking = False
                    return

    def _draw(self) -> None:
        self._panel.html = m.frame(self._view.html(), m.note(self._problem, m.RED) if self._problem else None)
