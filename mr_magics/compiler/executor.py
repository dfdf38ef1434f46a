"""Runs a function over records or groups: compiled where it can, else interpreted, each in its place."""

from __future__ import annotations

import ctypes
import re
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from mr_magics.compiler.code import compiled
from mr_magics.compiler.inputs import Records
from mr_magics.compiler.instance import Counts, Instance, StateDoesNotFit
from mr_magics.compiler.native.function import CompileRequest, Conversion
from mr_magics.compiler.native.lowering.source import Sources, Unsupported
from mr_magics.compiler.native.memory import Runtime, address_of, padded
from mr_magics.compiler.native.runtime import loops, packing, python
from mr_magics.compiler.sink import Outlet, PackedSink
from mr_magics.core import counters
from mr_magics.core.task import TaskContext
from mr_magics.programs.calls import Caller, UserFunction, reads_first_argument
from mr_magics.programs.sink import ColumnSink, Sink

VERIFY_SETTING = "mr.compile.verify"
_VERIFIED, _VERIFIED_BYTES = 64, 1 << 14
_SLICE_SECONDS, _FIRST_SLICE = 0.1, 1 << 13
_MOST_RECOMPILES = 6
_LONGEST_REST = 1 << 16
# Credit is counted in what compiling saves on one record.
_BAIL_COST, _BYTES_FOR_ONE_CREDIT, _FIRST_CREDIT, _MOST_CREDIT = 8, 50, 4000, 200_000


@dataclass(frozen=True)
class SourcedFunction:
    """A user's function, with the sources that a worker could not find."""

    user: UserFunction
    sources: Sources
    new_caller: Callable[[Sink, TaskContext], Caller]
    may_change: bool = True  # whether, in the interpreter, it could change what compiled code has copied
    conversion: Conversion | None = None
    obstacle: str = ""  # why compiling it is not even tried


class Executor:
    def __init__(self, function: SourcedFunction, sink: PackedSink, task: TaskContext) -> None:
        self.sink, self._function, self._task, self._runtime = sink, function, task, sink.runtime
        self.caller = function.new_caller(sink, task)
        self._instance: Instance | None = None
        self.has_given_up = task.follows_crash or bool(function.obstacle)
        self.blame = function.obstacle  # for the last one interpreted
        if task.follows_crash:
            self.blame = "a worker died in an earlier attempt"
            task.log.write(f"The {function.user.role} was interpreted, since {self.blame}.\n")
        self._recompiles = self._bails = self._rest = 0
        self._slice, self._credit, self._next_rest = _FIRST_SLICE, _FIRST_CREDIT, 64

    def run(self, records: Records) -> None:
        loop, reported = records.loop, time.monotonic()
        while loop.row < records.count:
            if self._rest or self.has_given_up:
                count = min(records.count - loop.row, self._rest or records.count)
                self._rest = max(0, self._rest - count)
                self._interpret(records, count)
                continue
            try:
                self._step(records)
            except Unsupported as obstacle:
                self.has_given_up, self.blame, self._instance = True, str(obstacle), None
            if time.monotonic() > reported + _SLICE_SECONDS / 2:
                self._task.reached(loop.row / records.count)
                reported = time.monotonic()

    def finish(self) -> None:
        """Before any more of the user's Python runs, which may look at the state."""
        try:
            if self._instance:
                self._instance.hand_back()
        except Unsupported as obstacle:
            self.has_given_up, self.blame, self._instance = True, str(obstacle), None

    def _step(self, records: Records) -> None:
        instance = self._ready(records)
        if instance.code not in self.sink.verified and self._task.is_on(VERIFY_SETTING):
            self._verify(instance, records)
        else:
            self._run_compiled(instance, records, self._slice)

    # Compiling

    def _ready(self, records: Records) -> Instance:
        if self._instance and not records.suit(self._instance.code.request):
            self._instance.hand_back()
            self._instance = None
        instance = self._instance or self._load(self._request(records))
        try:
            instance.take_over()
        except StateDoesNotFit:
            self._recompiles += 1
            instance = self._load(instance.code.request)
            instance.take_over()
        return instance

    def _request(self, records: Records) -> CompileRequest:
        user, destination = self._function.user, self.sink.outlet.destination
        request = CompileRequest(
            records.kind,
            (),
            (),
            user.context,
            self._task.conf,
            destination,
            reads_first_argument(user.function),
            records.form,
            self._function.conversion,
        )
        return _with_examples(request, records, alone=False)

    def _load(self, request: CompileRequest) -> Instance:
        if self._recompiles > _MOST_RECOMPILES:
            raise Unsupported(
                f"{self.blame or 'it is given values of many types'}, and changes what it was compiled for"
            )
        code, places = compiled(self._function.user.function, self._function.sources, request)
        replay = partial(_replay, self._function, self._task)
        self._instance = Instance(code, places, self._runtime, self._task, replay)
        return self._instance

    # Running

    def _run_compiled(self, instance: Instance, records: Records, count: int) -> None:
        first, began, outlet = records.loop.row, time.monotonic(), self.sink.outlet
        outcome, counts = instance.run(records, count, outlet.table_for(self._runtime), outlet.enough)
        if outcome < 0:
            raise MemoryError("the group table has outgrown its regions")
        done = records.loop.row - first
        if done == self._slice:
            self._slice = min(8 * done, 1 + int(done * _SLICE_SECONDS / max(time.monotonic() - began, 1e-6)))
        self._credit = min(self._credit + done, _MOST_CREDIT)
        self._task.counters.update(counts)
        self._task.note_run(self._function.user.role, done)
        self.sink.pass_on_if_enough()
        if outcome == loops.BAILED:
            if done > _FIRST_SLICE // 8:  # Python may be slow over the next one
                self._task.reached(records.loop.row / records.count)
            self._bail(instance, records)
        else:
            instance.tidy()

    def _bail(self, instance: Instance, records: Records) -> None:
        self._task.check()
        self.blame, self._bails = instance.code.lowered.blame(records.loop.status), self._bails + 1
        instance.hand_back(is_spoilt=True)
        # It may have types that the examples had not. Looking costs, so it is done less and less often.
        if self._recompiles < _MOST_RECOMPILES and (self._bails <= 16 or self._bails.bit_count() == 1):
            request = _with_examples(instance.code.request, records, alone=True)
            if request is not instance.code.request:
                self._recompiles += 1
                self._load(request)
                return
        self._interpret(records, 1)
        self._credit -= (
            _BAIL_COST + self._function.may_change * instance.copied_bytes // _BYTES_FOR_ONE_CREDIT
        )
        if self._credit < 0:  # interpreting in bulk is now faster
            self._rest, self._credit = self._next_rest - self._credit, 4 * _BAIL_COST
            self._next_rest = min(4 * self._next_rest, _LONGEST_REST)
        elif self._credit > _FIRST_CREDIT:
            self._next_rest = 64

    def _interpret(self, records: Records, count: int) -> None:
        self.finish()
        self._task.note_run(self._function.user.role, count, self.blame)
        if self._task.is_rehearsal:
            records.pass_over(count)
            return
        records.interpret(count, self.caller, self._task.reached if count > 1 else None)
        self.sink.unmark()
        if self._instance and self._function.may_change:
            self._runtime.call(python.forget_answers)
            if not self._instance.code.lowered.captures.places(
                self._function.user.function, with_state=False
            ):
                self._instance, self._recompiles = None, self._recompiles + 1

    # The safety net

    def _verify(self, instance: Instance, records: Records) -> None:
        """Runs the first few records both ways, and keeps the interpreter's pairs and counts."""
        count, start, task = min(_VERIFIED, records.count - records.loop.row), records.position, self._task
        while count and records.peek(count).size > _VERIFIED_BYTES:
            count //= 4
        if not count:
            self._run_compiled(instance, records, 1)
            return
        instance.share_state()
        self.sink.flush()
        pairs, counts, has_bailed = instance.run_apart(records, count)
        count, records.position = records.loop.row - start[1], start
        if not count:
            self._bail(instance, records)
            return
        before, outlet = task.counters.copy(), self.sink.outlet
        self.sink.outlet = copied = _Copying(outlet)
        try:
            records.interpret(count, self.caller, None)
            self.sink.flush()
        finally:
            self.sink.outlet = outlet
        if _own(counts, Counter()) != _own(task.counters, before) or not _agree(
            pairs, copied.pairs, self._runtime
        ):
            role, reason = self._function.user.role, "its compiled code gave another result"
            task.log.write(f"The {role} was interpreted, since {reason}.\n")
            task.note_run(role, count, reason)
            raise Unsupported(reason)
        self.sink.verified.add(instance.code)
        task.note_run(self._function.user.role, count)
        instance.catch_up(is_spoilt=has_bailed)


def _replay(function: SourcedFunction, task: TaskContext, records: Records, count: int) -> None:
    counts, task = dict(task.counters), replace(task, on_progress=lambda share: None)
    records.interpret(count, function.new_caller(ColumnSink(lambda pairs: None, task), task), None)
    task.counters.clear()
    task.counters.update(counts)


def _with_examples(request: CompileRequest, records: Records, alone: bool) -> CompileRequest:
    for examples in records.examples(alone):
        request = request.widened(*examples)
    return request


class _Copying:
    """An outlet that keeps what passes through it."""

    def __init__(self, outlet: Outlet) -> None:
        self.pairs, self._outlet = b"", outlet
        self.destination, self.enough, self.table_for = outlet.destination, outlet.enough, outlet.table_for

    def take(self, runtime: Runtime, start: int, end: int) -> None:
        self.pairs += ctypes.string_at(start, end - start)
        self._outlet.take(runtime, start, end)


def _own(counts: Counts, before: Counts) -> dict[counters.Name, int]:
    added = {name: n - before[name] for name, n in counts.items() if name[0] not in counters.ENGINE_GROUPS}
    return {name: n for name, n in added.items() if n}


def _agree(one: bytes, other: bytes, runtime: Runtime) -> bool:
    """Their bytes may differ where a key is packed needlessly, or in a pickle."""

    def shown(part: bytes) -> str:
        readable = padded(part)
        return re.sub(" at 0x[0-9a-fA-F]+", "", repr(runtime.unpack(address_of(readable), 1)))

    def is_alike(a: bytes, b: bytes) -> bool:
        return a == b or not a or not b or shown(a) == shown(b)

    if one == other:
        return True
    ours, theirs = list(_parts(one)), list(_parts(other))
    return len(ours) == len(theirs) and all(
        a[0] == b[0] and all(map(is_alike, a[1:], b[1:])) for a, b in zip(ours, theirs, strict=True)
    )


def _parts(pairs: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    at = 0
    while at < len(pairs):
        sort_size, key_size, value_size = struct.unpack_from("<IIq", pairs, at)
        key = (start := at + packing.PAIR_HEADER) + packing.padded(sort_size)
        at = key + key_size + value_size
        yield pairs[start : start + sort_size], pairs[key : key + key_size], pairs[key + key_size : at]
