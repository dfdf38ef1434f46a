"""A Python combiner, held to its contract; and its step's functions, as the check calls them."""

from __future__ import annotations

import contextlib
import dis
import io
import pickle
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.errors import brief
from mr_magics.pickling import freeze
from mr_magics.programs.blame import with_record
from mr_magics.programs.calls import Caller, UserFunction, emitted
from mr_magics.programs.combiner_check import MOST_PAIRS, Budget, NoVerdict, Pair, Trials
from mr_magics.programs.context import Context
from mr_magics.programs.program import Combiner
from mr_magics.programs.python import Interpreted
from mr_magics.programs.signature import Function
from mr_magics.programs.sink import BadPair, Sink, as_pair
from mr_magics.programs.values import values_of
from mr_magics.shuffle.grouping import groups_by_key
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.task import Task

# The C functions through which a trial would reach outside its process, or draw random numbers.
_OUTWARD_MODULES = {"posix", "nt", "_socket", "_ssl", "_posixsubprocess", "_winapi", "sqlite3", "_random"}
_HARMLESS = {"fspath", "getpid", "getcwd", "stat", "lstat"}
_OUTWARD_NAMES = {
    *("open", "write", "writelines", "writerow", "writerows", "execute", "executemany"),
    *("sleep", "input", "breakpoint", "start_new_thread", "start_joinable_thread"),
}
_UNORDERED = {"set", "frozenset", "heapify", "heappush", "heappushpop", "heapreplace", "unique"}


class PythonCombiner(Interpreted, Combiner):
    def __init__(self, function: Function) -> None:
        super().__init__(UserFunction.checked(function, "combiner", "key", "values"))

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        caller = self.new_caller(sink, task)
        for batch in groups_by_key(pairs, task):
            caller.run(
                columns.decode(batch.keys), values_of(batch, task), partial(with_record, batch), task.reached
            )
            task.note_run("combiner", len(batch), self.note)

    def new_caller(self, sink: Sink, task: Task) -> Caller:
        return Caller(UserFunction(partial(self._combine_group, task), "combiner", None), sink, task)

    def _combine_group(self, task: Task, key: Any, values: list[Any]) -> Iterator[Pair]:
        for emitted_key, value in map(as_pair, _pairs_from(self.user, task, key, values)):
            if emitted_key is not key and sort_bytes(emitted_key) != sort_bytes(key):
                raise BadPair(
                    f"a combiner must keep the key, but it changed {brief(key)} to {brief(emitted_key)}; "
                    "change keys in the mapper or the reducer"
                )
            yield key, value


def _pairs_from(user: UserFunction, task: Task, *arguments: Any) -> Iterator[Any]:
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
    def trials(self, task: Task, budget: Budget) -> Iterator[Trials]:
        yield _PythonTrials(self, replace(task, counters=Counter()), budget)


class _PythonTrials:
    """Each call is watched by a profile function, which stops it before it touches a file or a server."""

    def __init__(self, functions: PythonFunctions, task: Task, budget: Budget) -> None:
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
