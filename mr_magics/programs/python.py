"""Python mappers and reducers, run by the interpreter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from mr_magics import columns, counters
from mr_magics.batch import Batch, Groups
from mr_magics.programs.blame import with_record
from mr_magics.programs.calls import Caller, UserFunction
from mr_magics.programs.program import Mapper, Reducer
from mr_magics.programs.signature import Function, reads_first_argument
from mr_magics.programs.sink import Sink
from mr_magics.programs.values import values_of
from mr_magics.task import Task


class Interpreted:
    """A function with its optional hooks."""

    def __init__(
        self, user: UserFunction, init: Function | None = None, final: Function | None = None
    ) -> None:
        self.user, self.function = user, user.function
        self.note = ""  # why it is not compiled
        self._init = None if init is None else UserFunction.checked(init, f"{user.role}_init")
        self._final = None if final is None else UserFunction.checked(final, f"{user.role}_final")

    @property
    def has_hooks(self) -> bool:
        return bool(self._init or self._final)

    def explain(self) -> str:
        return f"interpreted ({self.note})" if self.note else "interpreted"

    def _run_hook(self, hook: UserFunction | None, sink: Sink, task: Task) -> None:
        if hook:
            Caller(hook, sink, task).run_hook()


class PythonMapper(Interpreted, Mapper):
    def __init__(
        self, function: Function, init: Function | None = None, final: Function | None = None
    ) -> None:
        super().__init__(UserFunction.checked(function, "mapper", "key", "value"), init, final)
        self.per_split = self.has_hooks
        self.reads_key = reads_first_argument(function)

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        self._run_hook(self._init, sink, task)
        caller = Caller(self.user, sink, task)
        for batch in batches:
            caller.cursor.batch = batch
            caller.run(self._keys(batch), batch.values(), partial(with_record, batch))
            task.counters[counters.MAP_INTERPRETED_RECORDS] += len(batch)
        self._run_hook(self._final, sink, task)

    def run_rows(self, batch: Batch, rows: Sequence[int], sink: Sink, task: Task) -> list[int]:
        """Interpret only these rows. Returns how many pairs each emitted."""
        keys, values = self._keys(batch), dict(zip(rows, _values_at(batch, rows), strict=True))
        before, caller = sink.count, Caller(self.user, sink, task)
        caller.cursor.batch = batch
        counts = caller.run_each(keys, values, rows, partial(with_record, batch))
        task.counters[counters.MAP_INTERPRETED_RECORDS] += len(rows)
        return [after - earlier for earlier, after in pairwise([before, *counts])]

    def _keys(self, batch: Batch) -> Sequence[Any]:
        return batch.keys() if self.reads_key else range(len(batch))


class PythonReducer(Interpreted, Reducer):
    def __init__(
        self, function: Function, init: Function | None = None, final: Function | None = None
    ) -> None:
        super().__init__(UserFunction.checked(function, "reducer", "key", "values"), init, final)

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        self._run_hook(self._init, sink, task)
        caller = Caller(self.user, sink, task)
        for batch in batches:
            caller.run(columns.decode(batch.keys), values_of(batch, task), partial(with_record, batch))
        self._run_hook(self._final, sink, task)


def _values_at(batch: Batch, rows: Sequence[int]) -> list[Any]:
    return columns.decode(batch.value_column().gather(list(rows)))
