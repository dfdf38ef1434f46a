"""The runtime's quick looks at a block of lines, for readers."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mr_magics.compiler.code import compiled
from mr_magics.compiler.entries import Entries
from mr_magics.compiler.instance import Instance
from mr_magics.compiler.native.function import CompileRequest
from mr_magics.compiler.native.lowering.source import Sources, Unsupported
from mr_magics.compiler.native.memory import Runtime, address_of
from mr_magics.compiler.native.runtime import lines, loops, python
from mr_magics.core.task import Census, Offsets, TaskContext


def _test_of(pattern: re.Pattern[str]) -> Callable[..., Any]:
    def test(_: int, line: str) -> Iterator[tuple[None, None]]:
        if pattern.match(line):
            yield None, None

    return test


class NativeScanner:
    def __init__(self, task: TaskContext) -> None:
        self._runtime, self._task = Runtime(task.limits.buffer // 4, task.cancelled.word), task

    def census(self, data: bytes) -> Census:
        self._look(lines.tally, data, ctypes.addressof(found := lines.Tally()))
        ends = found.feeds + found.returns - found.pairs
        return Census(ends, found.feeds, found.returns, not found.is_wide, not found.is_invalid)

    def are_rows(self, data: bytes, delimiter: str, quoted: bool, width: int) -> bool:
        return self._look(lines.are_rows, data, ord(delimiter), ord('"') if quoted else lines.NO_QUOTE, width)

    def are_json(self, data: bytes) -> bool:
        self._runtime.call(python.forget_answers)
        return self._look(lines.are_json, data)

    def places(self, data: bytes, mark: bytes) -> Offsets:
        block, sought, found = Entries.of(data), Entries.of(mark), np.empty(len(data) // len(mark), np.int64)
        given = block.start, block.end, sought.start, sought.end, address_of(found)
        return found[: self._runtime.call(lines.find_all, *given)]

    def matches(
        self, data: bytes, census: Census, pattern: re.Pattern[str]
    ) -> tuple[Offsets, Offsets] | None:
        try:
            code, places = compiled(_test_of(pattern), Sources(), CompileRequest("lines"))
            test = Instance(code, places, self._runtime, self._task, lambda records, count: None)
        except Unsupported:
            return None
        block, found = Entries.of(data), np.empty(census.ends + 2, np.int64)
        loop = loops.Loop(at=block.start, end=block.end, offset=-block.start, table=address_of(found))
        loop.is_plain, loop.has_returns = census.is_ascii, census.returns
        if not test.sift(loop):
            return None
        found[loop.row] = 2 * len(data)
        return found[: loop.row + 1] >> 1, np.flatnonzero(found[: loop.row].astype(np.uint8) & 1 == 1)

    def _look(self, function: Callable[..., Any], data: bytes, *arguments: int) -> bool:
        block = Entries.of(data)
        return self._runtime.call(function, block.start, block.end, *arguments) == 1
