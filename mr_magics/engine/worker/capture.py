"""Sends what a task's thread prints to that task's log."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from mr_magics.task import Log

_current = threading.local()


class _Switch:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        (getattr(_current, "log", None) or self._stream).write(text)
        return len(text)

    def writelines(self, lines: Iterator[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def printing_to(log: Log) -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if not isinstance(getattr(sys, name), _Switch):
            setattr(sys, name, _Switch(getattr(sys, name)))
    _current.log = log
    try:
        yield
    finally:
        _current.log = None


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drops what this thread prints."""
    log, _current.log = _current.log, Log()
    try:
        yield
    finally:
        _current.log = log
