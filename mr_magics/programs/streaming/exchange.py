"""Feeds a child and drains it at the same time, holding a few blocks at most.

One thread serves each pipe, and does nothing else: input is read, and output handled, in the task's thread.
"""

from __future__ import annotations

import contextlib
import queue
import subprocess
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from mr_magics.errors import Failure
from mr_magics.family import Family
from mr_magics.formats.lines import whole_lines
from mr_magics.task import Task

BLOCK = 1 << 19
_POLL_SECONDS = 0.05

Handler = Callable[[bytes], None]


class Exchange:
    def __init__(self, family: Family, task: Task) -> None:
        self.stopped_reading = False
        self._family, self._task = family, task
        self._calls: queue.Queue[Callable[[], None]] = queue.Queue(2)  # from the threads
        self._to_write: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._open_pipes = 3
        self._over = False

    def run(self, blocks: Iterator[bytes], on_lines: Handler, on_stderr: Handler) -> int:
        """Returns the exit code. `on_lines` gets whole lines of stdout."""
        process = self._family.process
        try:
            self._serve(process.stdin, partial(self._write, blocks))
            self._serve(process.stdout, partial(self._read_lines, on_lines))
            self._serve(process.stderr, partial(self._read_stderr, on_stderr))
            while self._open_pipes:
                self._task.check()
                if process.poll():  # what it leaves behind may hold the pipes open
                    self._family.end()
                self._next_call()()
            return self._exit_code()
        finally:
            self._over = True
            self._to_write.put(None)

    def _next_call(self) -> Callable[[], None]:
        try:
            return self._calls.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return lambda: None

    def _exit_code(self) -> int:
        while True:
            self._task.check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._family.process.wait(_POLL_SECONDS)

    def _serve(self, pipe: IO[bytes] | None, work: Callable[[IO[bytes]], None]) -> None:
        assert pipe

        def closed() -> None:
            self._open_pipes -= 1

        def fail(error: Exception) -> None:
            raise error

        def serve() -> None:
            try:
                with contextlib.suppress(BrokenPipeError), pipe:
                    work(pipe)
            except Exception as error:
                self._post(partial(fail, error))
            self._post(closed)

        threading.Thread(target=serve, name="mr-magics-pipe", daemon=True).start()

    def _post(self, call: Callable[[], None]) -> None:
        while not self._over:
            with contextlib.suppress(queue.Full):
                return self._calls.put(call, timeout=_POLL_SECONDS)
        return None

    def _write(self, blocks: Iterator[bytes], stdin: IO[bytes]) -> None:
        def ask() -> None:
            self._post(lambda: self._to_write.put(next(blocks, None)))

        ask()
        while (block := self._to_write.get()) is not None:
            ask()  # so that the next block is made while this one is read
            try:
                stdin.write(block)
                stdin.flush()
            except OSError:  # Windows has its own name for a broken pipe
                self.stopped_reading = True
                with contextlib.suppress(OSError):
                    stdin.close()
                return

    def _read_lines(self, handle: Handler, stdout: IO[bytes]) -> None:
        def refuse() -> None:
            raise self._task.fail(Failure(self._task.limits.too_large("a line of the command's output")))

        for lines in whole_lines(iter(partial(stdout.read, BLOCK), b""), self._task.limits.record):
            self._post(refuse if lines is None else partial(handle, lines))

    def _read_stderr(self, handle: Handler, stderr: IO[bytes]) -> None:
        for data in iter(partial(stderr.read1, BLOCK), b""):  # type: ignore[attr-defined]
            self._post(partial(handle, data))
