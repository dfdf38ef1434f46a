"""A V8 context whose code can call Python, and can be stopped at any time."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache, partial
from importlib.resources import files
from typing import Any

from mr_magics.core.errors import import_extra

_TURN, _LENGTH, _MORE = range(3)
_SCRIPTS, _OURS = range(2)
_CONTROL_BYTES = 16
_CODEC = "utf-16-le" if sys.byteorder == "little" else "utf-16-be"

Wait = Callable[[Callable[[], bool]], bool]
"""Waits until a condition holds, and says so, or until the script has ended."""


_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.004
_creating = threading.Lock()  # two threads that make their first contexts at once may abort the process


class Mailbox:
    def __init__(self, memory: memoryview) -> None:
        self._control, self._units = memory[:_CONTROL_BYTES].cast("i"), memory[_CONTROL_BYTES:]
        self._lock = threading.Lock()

    def receive(self, wait: Wait) -> str | None:
        """The script's next request, or `None` once it has ended."""
        pieces = []
        while wait(self._is_our_turn):
            self._fence()
            pieces.append(bytes(self._units[: 2 * self._control[_LENGTH]]))
            if not self._control[_MORE]:
                return b"".join(pieces).decode(_CODEC)
            self._hand_over()
        return None

    def answer(self, text: str, wait: Wait) -> None:
        data, room = text.encode(_CODEC, "surrogatepass"), len(self._units)
        for start in range(0, max(1, len(data)), room):
            if not wait(self._is_our_turn):
                return
            piece = data[start : start + room]
            self._fence()
            self._units[: len(piece)] = piece
            self._control[_LENGTH], self._control[_MORE] = len(piece) // 2, start + room < len(data)
            self._hand_over()

    def _is_our_turn(self) -> bool:
        return self._control[_TURN] == _OURS

    def _hand_over(self) -> None:
        self._fence()
        self._control[_TURN] = _SCRIPTS

    def _fence(self) -> None:
        """Python has no atomic store. No processor moves an access across a release and then an acquire."""
        for _ in range(2):
            with self._lock:
                pass


class ScriptError(Exception):
    """What V8 says of an uncaught exception."""


@cache
def _runtime() -> str:
    parts = [files(__package__).joinpath(f"{name}.js") for name in ("mailbox", "columns", "runtime")]
    return "(() => {'use strict';\n" + "\n".join(part.read_text("utf-8") for part in parts) + "})()"


class V8:
    def __init__(self, racer: Any, loop: asyncio.AbstractEventLoop, check: Callable[[], None]) -> None:
        self._racer, self._loop, self._check = racer, loop, check
        racer.eval(_runtime())
        self._mailbox = Mailbox(racer.eval("$mr.mailbox"))
        self._inbox = racer.eval("$mr.inbox")

    def post(self, **texts: str | None) -> None:
        """For the code that runs next."""
        for name, text in texts.items():
            self._inbox[name] = text

    def run(self, code: str, answer: Callable[[str], str]) -> Any:
        """The code's value. Meanwhile `answer` is given each of its requests."""
        running = asyncio.run_coroutine_threadsafe(self._racer.eval_cancelable(code), self._loop)
        wait = partial(self._wait, running)
        while (request := self._mailbox.receive(wait)) is not None:
            self._mailbox.answer(answer(request), wait)
        if error := running.exception():
            raise ScriptError(str(error))
        return running.result()

    def _wait(self, running: Future[Any], condition: Callable[[], bool]) -> bool:
        began = time.monotonic()
        while not condition():
            if running.done():
                return False
            self._check()
            pause = min(_SHORTEST_PAUSE + (time.monotonic() - began) / 4, _LONGEST_PAUSE)
            concurrent.futures.wait([running], pause)
        return True


async def _stop_running_code() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.contextmanager
def open_v8(check: Callable[[], None]) -> Iterator[V8]:
    """`check` is called while the code runs. If it raises, the code is stopped."""
    mini_racer = import_extra("py_mini_racer", "js").mini_racer
    with contextlib.ExitStack() as undo:
        # Left to itself, mini-racer would take a notebook's event loop, on which nothing can be stopped.
        loop = undo.enter_context(contextlib.closing(asyncio.new_event_loop()))
        thread = threading.Thread(target=loop.run_forever, name="mr-magics-v8", daemon=True)
        thread.start()
        undo.callback(thread.join)
        undo.callback(loop.call_soon_threadsafe, loop.stop)
        with _creating:
            racer = undo.enter_context(mini_racer(loop))
        undo.callback(lambda: asyncio.run_coroutine_threadsafe(_stop_running_code(), loop).result())
        yield V8(racer, loop, check)
