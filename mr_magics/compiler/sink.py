"""The sink of compiled programs: compiled code and the interpreter pack pairs into one region, in order."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from typing import IO, Any, Protocol

import polars as pl

from mr_magics.compiler.frames import pairs_to_frame
from mr_magics.compiler.native.memory import Runtime, address_of, padded
from mr_magics.compiler.native.runtime import packing, python
from mr_magics.core import columns
from mr_magics.core.task import TaskContext
from mr_magics.programs.sink import BadPair, Sink, as_pair

_PAIR_OVERHEAD = 64  # beyond its text


class Outlet(Protocol):
    """Where packed pairs go, whenever there are `enough` bytes of them."""

    destination: int
    enough: int

    def table_for(self, runtime: Runtime) -> int:
        """The address of a group table that compiled code may add its pairs to directly, or 0."""

    def take(self, runtime: Runtime, start: int, end: int) -> None: ...


class ToFrames:
    def __init__(self, consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool) -> None:
        self._consume, self.enough = consume, task.limits.chunk
        self.destination = packing.TO_SORT if grouped else packing.ANY_KEY

    def table_for(self, runtime: Runtime) -> int:
        return 0

    def take(self, runtime: Runtime, start: int, end: int) -> None:
        self._consume(pairs_to_frame(runtime, start, end))


class PackedSink(Sink):
    def __init__(self, outlet: Outlet, task: TaskContext) -> None:
        super().__init__(task)
        self.outlet, self.runtime = outlet, Runtime(task.limits.buffer, task.cancelled.word)
        self._machine, self._pairs = self.runtime.machine, self.runtime.machine.pairs
        self._machine.largest_pair = min(self._machine.largest_pair, task.limits.record + _PAIR_OVERHEAD)
        self.verified: set[object] = set()  # the code that the safety net has tried in this task
        self._mark: tuple[int, int] | None = None  # the bytes and the pairs before it
        self._held: list[IO[bytes]] = []  # what has not fitted since the mark, which is in the first

    @property
    def count(self) -> int:
        return self._machine.pair_count

    def write(self, key: Any, value: Any) -> None:
        while self.runtime.call_with_gil(python.add_pair, id(key), id(value), self.outlet.destination) < 0:
            self.make_room()
        self.pass_on_if_enough()

    def make_room(self) -> None:
        """After a pair has not fitted."""
        if self._pairs.at > self._pairs.start:
            self._empty()
        elif (size := self._pairs.end - self._pairs.start) < self._machine.largest_pair:
            self.runtime.enlarge_pairs(min(4 * size, self._machine.largest_pair))
        else:
            raise BadPair(self._task.limits.too_large("an emitted pair"))

    def extend(self, pairs: Iterable[Any]) -> None:
        remaining, odd = iter(pairs), list[Any]()
        call, region, outlet = self.runtime.call_with_gil, self._pairs, self.outlet
        while not call(
            python.add_emitted, id(remaining), outlet.destination, region.start + outlet.enough, id(odd)
        ):
            if odd:
                self.write(*as_pair(odd.pop()))
            self.pass_on_if_enough()

    def add(self, pairs: pl.DataFrame) -> None:
        self.extend(columns.decode_pairs(pairs))

    def mark(self) -> None:
        self.unmark()
        self._mark = self._pairs.at - self._pairs.start, self.count

    def unmark(self) -> None:
        self._mark = None
        while self._held:
            with self._held.pop(0) as file:
                size, _ = file.tell(), file.seek(0)
                data = padded(file.read(size))
            self._pass(address_of(data), address_of(data) + size)

    def rollback(self) -> None:
        assert self._mark
        size, self._machine.pair_count = self._mark
        self._pairs.at = self._pairs.start + (0 if self._held else size)
        for file in self._held[1:]:
            file.close()
        del self._held[1:]
        for file in self._held:
            file.seek(size)
        self.unmark()

    def flush(self) -> None:
        self._raise_fault()
        self.unmark()
        self._empty()

    def pass_on_if_enough(self) -> None:
        if self._pairs.at - self._pairs.start >= self.outlet.enough:
            self._empty()

    def _empty(self) -> None:
        start, end = self._pairs.start, self._pairs.at
        if self._mark is None:
            self._pass(start, end)
        elif self._held or end - start > self._mark[0]:
            if not self._held or self._held[-1].tell() > self._task.limits.buffer // 4:
                chunk, folder = self._task.limits.chunk, self._task.temp_folder
                self._held.append(tempfile.SpooledTemporaryFile(chunk, dir=folder))  # noqa: SIM115
            self._held[-1].write(self.runtime.pairs_view(start, end))
        else:
            self._pass(start, end)
            self._mark = 0, self._mark[1]
        self._pairs.at = self._pairs.start

    def _pass(self, start: int, end: int) -> None:
        with self._passing():
            if start < end:
                self.outlet.take(self.runtime, start, end)


def packed_sink(
    consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool = False
) -> PackedSink:
    """One that gives `consume` frames of pairs."""
    return PackedSink(ToFrames(consume, task, grouped), task)
