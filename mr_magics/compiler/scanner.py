"""The runtime's quick looks at a block of lines, for readers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from mr_magics.compiler.entries import Entries
from mr_magics.compiler.native.memory import Runtime
from mr_magics.compiler.native.runtime import lines, python
from mr_magics.core.task import Census, TaskContext

NO_QUOTE = 255


class NativeScanner:
    def __init__(self, task: TaskContext) -> None:
        self._runtime = Runtime(task.limits.buffer // 4, task.cancelled.word)

    def census(self, data: bytes) -> Census:
        self._look(lines.tally, data, ctypes.addressof(found := lines.Tally()))
        ends = found.feeds + found.returns - found.pairs
        return Census(ends, found.feeds, found.returns, not found.is_wide, not found.is_invalid)

    def are_rows(self, data: bytes, delimiter: str, quoted: bool, width: int) -> bool:
        return self._look(lines.are_rows, data, ord(delimiter), ord('"') if quoted else NO_QUOTE, width)

    def are_json(self, data: bytes) -> bool:
        self._runtime.call(python.forget_answers)
        return self._look(lines.are_json, data)

    def _look(self, function: Callable[..., Any], data: bytes, *arguments: int) -> bool:
        block = Entries.of(data)
        return self._runtime.call(function, block.start, block.end, *arguments) == 1
