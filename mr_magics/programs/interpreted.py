"""Python mappers, combiners and reducers, run by the interpreter. Compiled ones fall back on them."""

from __future__ import annotations

import contextlib
import dis
import io
import pickle
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, brief
from mr_magics.core.pickling import freeze
from mr_magics.core.task import TaskContext
from mr_magics.programs.calls import Caller, Context, Function, UserFunction, emitted, reads_first_argument
from mr_magics.programs.combiner_check import MOST_PAIRS, Budget, NoVerdict, Pair, Trials
from mr_magics.programs.failures import with_record
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import BadPair, Sink, as_pair
from mr_magics.programs.values import values_of
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.shuffle.merge import groups_by_key

# The C functions through which a trial would reach outside its process, or draw random numbers.
_OUTWARD_MODULES = {"posix", "nt", "_socket", "_ssl", "_posixsubprocess", "_winapi", "sqlite3", "_random"}
_HARMLESS = {"fspath", "getpid", "getcwd", "stat", "lstat"}
_OUTWARD_NAMES = {
    *("open", "write", "writelines", "writerow", "writerows", "execute", "executemany"),
    *("sleep", "input", "breakpoint", "start_new_thread", "start_joinable_thread"),
}
_UNORDERED = {"set", "frozenset", "heapify", "heappush", "heappushpop", "heapreplace", "unique"}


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

    def new_caller(self, sink: Sink, task: TaskContext) -> Caller:
        return Caller(self.user, sink, task)

    @contextlib.contextmanager
    def hooks(self, sink: Sink, task: TaskContext) -> Iterator[None]:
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

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        with self.hooks(sink, task):
            caller = self.new_caller(sink, task)
            for batch in batches:
                self.map(batch, caller, task, self.note)

    def map(self, batch: Batch, caller: Caller, task: TaskContext, obstacle: str) -> None:
        keys = batch.keys() if self.reads_key or task.in_kernel else range(len(batch))
        caller.context.input_file = batch.file
        caller.run(keys, batch.values(), partial(with_record, batch), task.reached)
        task.note_run("mapper", len(batch), obstacle)


class BatchMapper(Interpreted, Mapper):
    """Gives its function up to `size` records at a time. They may come from several files."""

    def __init__(self, function: Function, size: int, init: Function | None, final: Function | None) -> None:
        checked = UserFunction.checked(function, "batch_mapper", "keys", "values")
        super().__init__(replace(checked, role="mapper"), init, final)
        self.per_split, self._size = self.has_hooks, size

    def explain(self) -> str:
        return f"interpreted ({self._obstacle})"

    @property
    def _obstacle(self) -> str:
        return f"in batches of {self._size:,}"

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        with self.hooks(sink, task):
            caller = self.new_caller(sink, task)
            for stretches in self._gathered(batches, task):
                caller.context.input_file = stretches[0].batch.file
                keys = [key for stretch in stretches for key in stretch.keys]
                values = [value for stretch in stretches for value in stretch.values]
                if len(keys) == 1:
                    caller.run([keys], [values], partial(_in_stretch, stretches[0]), None)
                elif not caller.try_all(keys.copy(), values):
                    for stretch in stretches:  # afresh, as the call may have changed them
                        fresh = [
                            stretch.batch.pair(stretch.first + row)[1] for row in range(len(stretch.keys))
                        ]
                        singles = [[key] for key in stretch.keys], [[value] for value in fresh]
                        caller.run(*singles, partial(_in_stretch, stretch), lambda share: task.check())
                task.note_run("mapper", len(keys), self._obstacle)

    def _gathered(self, batches: Iterable[Batch], task: TaskContext) -> Iterator[list[_Stretch]]:
        """A trace shows what each record gives, and a context names one file."""
        size, waiting, count, held = 1 if task.in_kernel else self._size, list[_Stretch](), 0, 0
        for batch in filter(len, batches):
            is_other_file = self.user.context and waiting and waiting[0].batch.file != batch.file
            if waiting and (is_other_file or held > task.limits.buffer):
                yield waiting
                waiting, count, held = [], 0, 0
            keys, values, first = batch.keys(), batch.values(), 0
            while first < len(values):
                last = min(len(values), first + size - count)
                waiting.append(_Stretch(batch, first, keys[first:last], values[first:last]))
                count, held, first = (
                    count + last - first,
                    held + sum(map(sys.getsizeof, values[first:last])),
                    last,
                )
                if count == size:
                    yield waiting
                    waiting, count, held = [], 0, 0
                    task.reached(last / len(values))
        if waiting:
            yield waiting


class _Stretch(NamedTuple):
    """Consecutive records of a reader's batch."""

    batch: Batch
    first: int
    keys: Sequence[Any]
    values: list[Any]


def _in_stretch(stretch: _Stretch, failure: Failure, row: int) -> Failure:
    return with_record(stretch.batch, failure, stretch.first + row)


class PythonReducer(Interpreted, Reducer):
    def __init__(
        self, function: Function, init: Function | None = None, final: Function | None = None
    ) -> None:
        super().__init__(UserFunction.checked(function, "reducer", "key", "values"), init, final)

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        with self.hooks(sink, task):
            caller = self.new_caller(sink, task)
            for batch in batches:
                self.reduce(batch, caller, task, self.note)

    def reduce(self, batch: Groups, caller: Caller, task: TaskContext, obstacle: str) -> None:
        caller.run(
            columns.decode(batch.keys), values_of(batch, task), partial(with_record, batch), task.reached
        )
        task.note_run(self.user.role, len(batch), obstacle)


class PythonCombiner(Interpreted, Combiner):
    def __init__(self, function: Function) -> None:
        super().__init__(UserFunction.checked(function, "combiner", "key", "values"))

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        caller = self.new_caller(sink, task)
        for batch in groups_by_key(pairs, task):
            caller.run(
                columns.decode(batch.keys), values_of(batch, task), partial(with_record, batch), task.reached
            )
            task.note_run("combiner", len(batch), self.note)

    def new_caller(self, sink: Sink, task: TaskContext) -> Caller:
        return Caller(UserFunction(partial(self._combine_group, task), "combiner", None), sink, task)

    def _combine_group(self, task: TaskContext, key: Any, values: list[Any]) -> Iterator[Pair]:
        for emitted_key, value in map(as_pair, _pairs_from(self.user, task, key, values)):
            emitted_key = None if emitted_key is columns.ROW else emitted_key
            if emitted_key is not key and sort_bytes(emitted_key) != sort_bytes(key):
                raise BadPair(
                    f"a combiner must keep the key, but it changed {brief(key)} to {brief(emitted_key)}; "
                    "change keys in the mapper or the reducer"
                )
            yield key, value


def _pairs_from(user: UserFunction, task: TaskContext, *arguments: Any) -> Iterator[Any]:
    """What one call yields and writes, in that call's order."""
    written: list[Any] = []
    call = user.bound(Context(lambda *pair: written.append(pair), task)) if user.context else user.function
    for pair in emitted(call(*arguments)):
        if written:
            yield from written
            written.clear()
        yield pair
    yield from written


@dataclass
class PythonFunctions:
    combiner: Function
    reducer: Function
    reducer_init: Function | None = None
    reducer_final: Function | None = None

    @contextlib.contextmanager
    def trials(self, task: TaskContext, budget: Budget) -> Iterator[Trials]:
        yield _PythonTrials(self, replace(task, counters=Counter()), budget)


class _PythonTrials:
    """Each call is watched by a profile function, which stops it before it touches a file or a server."""

    def __init__(self, functions: PythonFunctions, task: TaskContext, budget: Budget) -> None:
        self._task, self._budget = task, budget
        self._combiner = UserFunction.checked(functions.combiner, "combiner", "key", "values")
        self._reducer = UserFunction.checked(functions.reducer, "reducer", "key", "values")
        self._init, self._final = (
            None if hook is None else UserFunction.checked(hook, "hook")
            for hook in (functions.reducer_init, functions.reducer_final)
        )
        self._code_run: set[CodeType] = set()
        self._events = 0

    def combine(self, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in self._call(self._combiner, key, values)]

    def reduce(self, key: Any, values: list[Any]) -> list[Pair]:
        return [*self._call(self._init), *self._call(self._reducer, key, values), *self._call(self._final)]

    def keeps_order(self) -> bool:
        """The order of a set or a heap is not one that the user has asked for."""
        return not any(
            _UNORDERED.intersection(code.co_names) or dis.opmap["BUILD_SET"] in code.co_code[::2]
            for code in self._code_run
        )

    def _call(self, user: UserFunction | None, *arguments: Any) -> list[Pair]:
        if user is None:
            return []
        if sys.getprofile():  # a profiler's, which could not be put back
            raise NoVerdict
        pairs = _pairs_from(user, self._task, *map(_copied, arguments))
        sys.setprofile(self._watch)
        try:
            kept = [(_copied(key), _copied(value)) for key, value in map(as_pair, islice(pairs, MOST_PAIRS))]
            is_whole = sys.getprofile() and len(kept) < MOST_PAIRS  # a bare `except` may swallow a stop
        finally:
            sys.setprofile(None)
        if not is_whole:
            raise NoVerdict
        return kept

    def _watch(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            if not str(frame.f_globals.get("__name__")).startswith("mr_magics"):
                self._code_run.add(frame.f_code)
            self._events += 1
            if not self._events % 256 and not _is_importing(frame):
                self._budget.check()
        elif event == "c_call" and _reaches_outside(function) and not _is_importing(frame):
            raise NoVerdict


def _copied(value: Any) -> Any:
    if type(value) in columns.PLAIN:
        return value
    if type(value) in (list, tuple) and set(map(type, value)) <= columns.PLAIN.keys():
        return value[:]
    return pickle.loads(freeze(value))


def _reaches_outside(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if function.__name__ in _OUTWARD_NAMES:
        streams = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
        return not isinstance(owner, io.StringIO | io.BytesIO) and all(owner is not one for one in streams)
    module = function.__module__ or _defining_module(type(owner), function.__name__)
    return module in _OUTWARD_MODULES and function.__name__ not in _HARMLESS


def _defining_module(cls: type, method: str) -> str:
    return next((base.__module__ for base in reversed(cls.__mro__) if method in vars(base)), "")


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not _PythonTrials._call.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
