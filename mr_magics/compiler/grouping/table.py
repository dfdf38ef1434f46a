"""A map's group table, which spills a sorted run whenever it is full."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from mr_magics.compiler.entries import Entries
from mr_magics.compiler.folds import Fold
from mr_magics.compiler.native.memory import Buffer, Runtime
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.shuffle import folds
from mr_magics.compiler.native.runtime.shuffle import table as native
from mr_magics.compiler.native.runtime.sorting import ENTRY
from mr_magics.core.task import TaskContext
from mr_magics.shuffle.runs import CannotFold

_STAGED = 1 << 15  # pairs wait until there are this many bytes of them, which stay in the nearest cache
_GROWTH = 8  # a new group can take this many times its pair's bytes
_LEAST_BUDGET = 1 << 14


class GroupTable:
    """An `Outlet`. `spill` gets each run. If the first pairs do not fold, it logs all values instead."""

    destination = packing.TO_TABLE

    def __init__(
        self, fold: Fold | None, spill: Callable[[Entries, Runtime], None], task: TaskContext
    ) -> None:
        self.fold, self.enough = fold, min(_STAGED, task.limits.chunk)
        self._spill, self._task = spill, task
        self._table = native.Table(budget=max(task.limits.buffer, _LEAST_BUDGET))
        self._address = ctypes.addressof(self._table)
        self._totals = Fold.lend(fold, self._table)
        self._table.is_combining = bool(fold and fold.is_combiner)
        self._batch = ctypes.create_string_buffer(16 * native.BATCH)
        self._table.batch = ctypes.addressof(self._batch)
        self._buffers: list[Buffer] = []
        self._has_spilled = False
        self._largest = 0  # the most bytes of pairs that its regions are sure to take at once

    def table_for(self, runtime: Runtime) -> int:
        pairs = runtime.machine.pairs
        return self._address if pairs.end - pairs.start <= self._largest else 0

    @property
    def pair_count(self) -> int:
        """Since the last spill."""
        return self._table.pair_count

    @property
    def group_count(self) -> int:
        return self._table.group_count

    @property
    def pair_bytes(self) -> int:
        return self._table.pair_bytes

    @property
    def shapes(self) -> tuple[int, ...]:
        """Only tables with the same ones have totals that can be merged."""
        return tuple(total.shape for total in self._totals)

    def take(self, runtime: Runtime, start: int, end: int) -> None:
        """Compiled code may have added the first of them already."""
        table, is_first = self._table, not self._buffers
        if table.has_failed:
            raise CannotFold
        if end - start > self._largest or not self.table_for(runtime):
            self.spill(runtime)
            self._allocate(runtime, max(end - start, runtime.machine.pairs.end - runtime.machine.pairs.start))
        while (status := runtime.call(native.add_pairs, self._address, start, end)) != 1:
            if status:
                raise MemoryError("the group table has outgrown its regions")
            if not table.has_failed:
                self.spill(runtime)
            elif is_first and not self._has_spilled:
                self.fold, table.total_count, table.is_combining, table.next = None, native.LOGS, 0, 0
                runtime.call(native.clear, self._address)
            else:
                raise CannotFold

    def spill(self, runtime: Runtime) -> None:
        if not self._table.group_count:
            return
        self._has_spilled = True
        self._spill(self.as_run(runtime), runtime)
        runtime.call(native.clear, self._address)

    def as_run(self, runtime: Runtime) -> Entries:
        """A table that folds can go on afterwards. One that logs has to be cleared."""
        entries = Buffer(2 * ENTRY * self._table.group_count)
        run = Buffer(runtime.call(native.used, self._address) + len(self._totals) * folds.LARGEST_TERM)
        size = runtime.call(native.write_run, self._address, entries.start, run.start)
        if size < 0:
            raise MemoryError("the sort has outgrown the arena")
        return Entries(run, run.start, run.start + size)

    def _allocate(self, runtime: Runtime, largest: int) -> None:
        table, self._largest = self._table, largest
        room = (
            table.budget
            + (2 + len(self._totals)) * largest
            + _GROWTH * native.BATCH * 64 * (1 + len(self._totals))
        )
        self._buffers = [Buffer(room), Buffer(4 * table.budget + (1 << 16)), Buffer(room)]
        for buffer, region in zip(self._buffers, (table.groups, table.index, table.values), strict=True):
            buffer.lend(region)
        runtime.call(native.clear, self._address)
