"""Compiled code at work in one task, with its copies of the notebook's tables and of the function's state.

State stays in the arena from record to record. A record that bails may have changed it half way, so the state
is then loaded from its last checkpoint, and the records since are run again, with their pairs dropped.
"""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from mr_magics.compiler.code import Compiled
from mr_magics.compiler.inputs import Records
from mr_magics.compiler.native.lowering.captures import Place
from mr_magics.compiler.native.lowering.intrinsics import SAVE_STATE
from mr_magics.compiler.native.lowering.rules import SLOT_BYTES
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.memory import Buffer, Runtime, address_of, padded
from mr_magics.compiler.native.runtime import loops, python
from mr_magics.compiler.state import containers_in, pack_state, restore_state
from mr_magics.core import counters
from mr_magics.core.task import TaskContext
from mr_magics.programs.calls import MOST_COUNTERS

_TABLE_GROWTH = 96  # at most: native bytes for each packed one
_NEVER_ENOUGH = 2**62

Counts = Counter[counters.Name]


class StateDoesNotFit(Unsupported):
    """It has other types than the code was compiled for."""


@dataclass
class RecordSpan:
    """Records that have changed the state since its checkpoint."""

    records: Records
    start: tuple[int, int]
    count: int


class Instance:
    """`replay` has the interpreter go through records for their effect on the state alone."""

    def __init__(
        self,
        code: Compiled,
        places: list[Place],
        runtime: Runtime,
        task: TaskContext,
        replay: Callable[[Records, int], None],
    ) -> None:
        self.code, self._places, self._runtime, self._task, self._replay = code, places, runtime, task, replay
        self._lowered, self._machine = code.lowered, runtime.machine
        self._function = code.linked.address("run")
        self._slots = ctypes.create_string_buffer(SLOT_BYTES * self._lowered.slot_count)
        self._file: tuple[str | None, bytes] = None, runtime.pack([None])
        self._checkpoint: bytes | None = None  # while the state is here, and not in Python
        self._history: list[RecordSpan] = []
        self.copied_bytes = 0  # of tables and state
        fixed = (
            place.get() for number, place in enumerate(places) if number not in code.lowered.captures.state
        )
        self._constants = cache(partial(containers_in, fixed))
        runtime.call(python.forget_answers)  # a hook may have changed them
        if self._lowered.tables:
            self._load_tables()

    def run(self, records: Records, count: int, table: int, enough: int) -> tuple[int, Counts]:
        """How the loop ended, and what the records counted."""
        if self._checkpoint is not None:
            records.keep()
        start, result = records.position, self._run(records, count, table, enough)
        if self._checkpoint is not None:
            if not self._history or self._history[-1].records is not records:
                self._history.append(RecordSpan(records, start, 0))
            self._history[-1].count += records.loop.row - start[1]
        return result

    def run_apart(self, records: Records, count: int) -> tuple[bytes, Counts, bool]:
        """The pairs, which it does not emit, the counts, and whether a record bailed."""
        pairs, emitted = self._machine.pairs, self._machine.pair_count
        before = pairs.at
        outcome, counts = self._run(records, count, 0, _NEVER_ENOUGH)
        data = bytes(self._runtime.pairs_view(before, pairs.at))
        pairs.at, self._machine.pair_count = before, emitted
        return data, counts, outcome == loops.BAILED

    def sift(self, loop: loops.Loop) -> bool:
        """Whether a function with no state has got through all the lines."""
        loop.function, loop.enough = self._function, _NEVER_ENOUGH
        self._machine.slots = ctypes.addressof(self._slots)
        return self._runtime.call(loops.sift_lines, ctypes.addressof(loop)) == loops.ENDED

    def _run(self, records: Records, count: int, table: int, enough: int) -> tuple[int, Counts]:
        loop, machine, runtime = records.loop, self._machine, self._runtime
        loop.function, loop.last_row, loop.table, loop.enough = (
            self._function,
            min(loop.row + count, records.count),
            table,
            enough,
        )
        loop.keeps_state, machine.slots = self._checkpoint is not None, ctypes.addressof(self._slots)
        if not loop.keeps_state:
            machine.arena.at = machine.arena.start
        if not (self.code.request.context or self.code.request.conversion):  # it cannot count
            return runtime.call(type(records).run, records.address), Counter()
        if self._file[0] != records.file:
            self._file = records.file, runtime.pack([records.file])
        records.held.append(self._file[1])  # the state may come to point into it
        machine.file, machine.counter_room = (
            address_of(self._file[1]),
            MOST_COUNTERS - len(self._task.counters),
        )
        return runtime.call(type(records).run, records.address), Counter(runtime.take_counts())

    def _call(self, name: str, argument: int = 0) -> bool:
        self._machine.slots = ctypes.addressof(self._slots)
        return not self._runtime.call(loops.run_once, self.code.linked.address(name), argument)

    def _load_tables(self) -> None:
        self._packed_tables, arena = self._runtime.pack(self._lowered.tables), self._machine.arena
        self.copied_bytes = len(self._packed_tables)
        self._tables, own = (
            Buffer(_TABLE_GROWTH * self.copied_bytes + 4096),
            (arena.start, arena.at, arena.end),
        )
        self._tables.lend(arena)
        try:
            if not self._call("load_tables", address_of(self._packed_tables)):
                self._task.check()
                raise Unsupported("a table that it reads holds a huge integer, or one object in two places")
        finally:
            arena.start, arena.at, arena.end = own

    # State

    def take_over(self) -> None:
        """Before records are run."""
        if self._lowered.state and self._checkpoint is None:
            packed = pack_state(self._lowered.state, self._places, self._constants, self._runtime)
            if not self._load_state(packed):
                self._task.check()
                raise StateDoesNotFit("its state is too large, or keeps changing its types")
            self._checkpoint = packed

    def hand_back(self, is_spoilt: bool = False) -> None:
        """Before any of the user's Python runs. Python has the state also when this raises `Unsupported`."""
        checkpoint = None if self._task.is_rehearsal else self._checkpoint
        saved = self._saved() if checkpoint and (not is_spoilt or self._ran_again()) else None
        history, self._history, self._checkpoint = self._history, [], None
        self._machine.arena.at = self._machine.arena.start  # packing Python's pairs needs some
        if checkpoint:
            restore_state(self._lowered.state, self._places, saved or checkpoint, self._runtime)
        if checkpoint and not saved:
            for records, count in _rewound(history):
                self._replay(records, count)
            raise Unsupported("its state cannot be handed to Python")

    def share_state(self) -> None:
        """So that Python can run the next records too."""
        if self._history:
            self.hand_back()
            self.take_over()

    def catch_up(self, is_spoilt: bool) -> None:
        """After `run_apart`, whose records Python has run too. It spares copying Python's state again."""
        if self._checkpoint is not None:
            self._checkpoint = None if is_spoilt else self._saved()
            if self._checkpoint is not None and not self._load_state(self._checkpoint):
                self._checkpoint = None

    def tidy(self) -> None:
        """After records are run: a new checkpoint drops their garbage, and the records themselves."""
        machine, room = self._machine, self._runtime.room
        is_full = loops.is_half_full(machine.arena) or loops.is_half_full(machine.answers)
        if self._checkpoint is not None and (
            is_full or sum(one.records.entries.size for one in self._history) > room // 4
        ):
            self._new_checkpoint()
            if machine.arena.at - machine.arena.start > room // 3:
                self.hand_back()
                raise Unsupported("its state has grown too large")

    def _new_checkpoint(self) -> None:
        if (saved := self._saved()) and self._load_state(saved):
            self._checkpoint, self._history = saved, []
        else:
            self.hand_back(is_spoilt=bool(saved))

    def _load_state(self, packed: bytes) -> bool:
        self._machine.arena.at, self.copied_bytes = (
            self._machine.arena.start,
            max(self.copied_bytes, len(packed)),
        )
        self._runtime.call(python.forget_answers)
        return self._call("load_state", address_of(packed))

    def _saved(self) -> bytes | None:
        pairs = self._machine.pairs
        if pairs.end - pairs.at < self._runtime.room:
            self._runtime.enlarge_pairs(2 * self._runtime.room + pairs.at - pairs.start)
        before = pairs.at
        saved = padded(self._runtime.pairs_view(before, pairs.at)) if self._call(SAVE_STATE) else None
        pairs.at = before
        self._task.check()
        return saved

    def _ran_again(self) -> bool:
        assert self._checkpoint is not None
        if not self._load_state(self._checkpoint):
            return False
        pairs, is_whole = self._machine.pairs, True
        for records, count in _rewound(self._history):
            last = records.loop.row + count
            while is_whole and records.loop.row < last:
                before, emitted = pairs.at, self._machine.pair_count
                outcome, _ = self._run(records, last - records.loop.row, 0, before - pairs.start + 4096)
                pairs.at, self._machine.pair_count, is_whole = before, emitted, outcome != loops.BAILED
        return is_whole


def _rewound(history: list[RecordSpan]) -> Iterator[tuple[Records, int]]:
    for stretch in history:
        position, stretch.records.position = stretch.records.position, stretch.start
        yield stretch.records, stretch.count
        stretch.records.position = position
