"""Lets running JavaScript call Python and wait for the answer, which mini-racer's own callbacks cannot.

The two take turns at one shared buffer. `mailbox.js` is the other side.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

_TURN, _LENGTH, _MORE = range(3)
_SCRIPTS, _OURS = range(2)
_CONTROL_BYTES = 16
_CODEC = "utf-16-le" if sys.byteorder == "little" else "utf-16-be"

Wait = Callable[[Callable[[], bool]], bool]
"""Waits until a condition holds, and says so, or until the script has ended."""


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
