"""Python mappers and reducers, run by the interpreter."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial

from mr_magics import columns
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
        self.init = None if init is None else UserFunction.checked(init, f"{user.role}_init")
        self._final = None if final is None else UserFunction.checked(final, f"{user.role}_final")

    @property
    def has_hooks(self) -> bool:
        return bool(self.init or self._final)

    def explain(self) -> str:
        return f"interpreted ({self.note})" if self.note else "interpreted"

    def new_caller(self, sink: Sink, task: Task) -> Caller:
        return Caller(self.user, sink, task)

    @contextlib.contextmanager
    def hooks(self, sink: Sink, task: Task) -> Iterator[None]:
        if self.init:
            Caller(self.init, sink, task).run_hook()
        yield
        if self._final:
            Caller(self._final, sink, task).run_hook()


class PythonMapper(Interpreted, Mapper):
    def __init__(
        self, function: Function, init: Function | None = None, final: Function | None = None
    ) -> None:
        super().__init__(UserFunction.checked(function, "mapper", "key", "value"), init, final)
        self.per_split = self.has_hooks
        self.reads_key = reads_first_argument(function)

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        with self.hooks(sink, task):
            caller = self.new_caller(sink, task)
            for batch in batches:
                self.map(batch, caller, task, self.note)

    def map(self, batch: Batch, caller: Caller, task: Task, obstacle: str) -> None:
        keys, caller.context.input_file = batch.keys() if self.reads_key else range(len(batch)), batch.file
        caller.run(keys, batch.values(), partial(with_record, batch), task.reached)
        task.note_run("mapper", len(batch), obstacle)


class PythonReducer(Interpreted, Reducer):
    def __init__(
        self, function: Function, init: Function | None = None, final: Function | None = None
    ) -> None:
        super().__init__(UserFunction.checked(function, "reducer", "key", "values"), init, final)

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        with self.hooks(sink, task):
            caller = self.new_caller(sink, task)
            for batch in batches:
                self.reduce(batch, caller, task, self.note)

    def reduce(self, batch: Groups, caller: Caller, task: Task, obstacle: str) -> None:
        caller.run(
            columns.decode(batch.keys), values_of(batch, task), partial(with_record, batch), task.reached
        )
        task.note_run("reducer", len(batch), obstacle)
