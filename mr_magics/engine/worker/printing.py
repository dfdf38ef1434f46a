"""Sends what a task prints to its log: from Python, from C code and from child processes."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

from mr_magics.core.task import LOG_END, LOG_LIMIT, Log

_DRAIN_SECONDS = 0.05
_MOST_ON_DISK = 1 << 19
_STREAMS = {"stdout": 1, "stderr": 2}

_current = threading.local()


class _Spill:
    """The file behind descriptors 1 and 2. A pipe would block C code that prints while it holds the GIL."""

    def __init__(self) -> None:
        self.logs: list[Log] = []  # of the running tasks; nothing tells whose output it is, so the first's
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._owner, self._taken, self._emptied = os.getpid(), 0, 0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_small, name="mr-magics-output", daemon=True).start()

    def drain(self) -> None:
        if os.getpid() != self._owner or self.file.tell() == self._taken:
            return
        with self._lock:
            start, self._taken = self._taken, self.file.tell()
            if log := next(iter(self.logs), None):
                self._copy(start, self._taken, log)
            # Seldom, as a line that is being written just then is lost. Writers keep their place.
            if not log or self._taken > self._emptied + _MOST_ON_DISK:
                self._emptied = self._taken
                self.file.truncate(0)

    def _copy(self, start: int, stop: int, log: Log) -> None:
        """Of a flood, only what the log will keep. A character has up to four bytes."""
        first = start if log.is_full else min(stop, start + 4 * LOG_LIMIT)
        last = max(first, stop - 4 * LOG_END)
        log.write(self._read(start, first))
        if first < last:
            log.skip(last - first)
        log.write(self._read(last, stop))

    def _read(self, start: int, stop: int) -> str:
        if sys.platform == "win32":
            raise NotImplementedError("only POSIX captures a file descriptor")
        return self._decode(os.pread(self.file.fileno(), stop - start, start)).lstrip("\0")

    def _keep_small(self) -> None:
        while True:
            time.sleep(_DRAIN_SECONDS)
            self.drain()


@cache
def _spill() -> _Spill | None:
    return _Spill() if sys.platform != "win32" else None


class _Switch:
    """Python's own printing goes straight to its thread's log, after all that came before it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if log := getattr(_current, "log", None):
            if not log.is_full and (spill := _spill()):
                spill.drain()
            log.write(text)
        else:
            self._stream.write(text)
            if "\n" in text:  # a forked child may end without flushing
                self._stream.flush()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """For as long as any task runs in this process."""
    with contextlib.ExitStack() as undo:
        if spill := _spill():
            _flush()
            for name, descriptor in _STREAMS.items():
                original = undo.enter_context(open(os.dup(descriptor), "w", errors="backslashreplace"))
                _keep_dasks_log(getattr(sys, name), original, undo)
                undo.callback(os.dup2, original.fileno(), descriptor)
                os.dup2(spill.file.fileno(), descriptor)
        undo.enter_context(contextlib.redirect_stdout(_Switch(sys.stdout)))
        undo.enter_context(contextlib.redirect_stderr(_Switch(sys.stderr)))
        yield


def _keep_dasks_log(stream: Any, original: Any, undo: contextlib.ExitStack) -> None:
    for handler in logging.getLogger("distributed").handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is stream:
            undo.callback(handler.setStream, handler.setStream(original))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError):  # the user's code may have closed it
            stream.flush()
    _c_library().fflush(None)


@cache
def _c_library() -> Any:
    return ctypes.CDLL(None)


@contextlib.contextmanager
def printing_to(log: Log) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if spill := _spill():
            spill.drain()
            spill.logs.append(log)
            for step in (partial(spill.logs.remove, log), spill.drain, _flush):
                undo.callback(step)
        undo.callback(setattr, _current, "log", None)
        _current.log = log
        yield


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drops what this thread prints."""
    log, _current.log = _current.log, Log()
    try:
        yield
    finally:
        _current.log = log


if hasattr(os, "register_at_fork"):  # a child's copy of the log would never be read
    os.register_at_fork(after_in_child=lambda: setattr(_current, "log", None))
