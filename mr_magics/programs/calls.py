"""Calls a user's function for record after record, and sends what it emits to a sink."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any

from mr_magics.errors import Failure, TaskAbort, brief
from mr_magics.programs.blame import failure_from
from mr_magics.programs.context import Context
from mr_magics.programs.signature import ContextStyle, Function, context_style
from mr_magics.programs.sink import BadPair, ColumnSink, Sink
from mr_magics.task import Task

_SLICE_SECONDS = 0.1
_LONGEST_SLICE = 1024  # a quick function may turn slow

Locate = Callable[[Failure, int], Failure]
"""Adds the record at this position to a failure."""
Progress = Callable[[float], None]


@dataclass(frozen=True)
class UserFunction:
    function: Function
    role: str
    context: ContextStyle

    @classmethod
    def checked(cls, function: Function, role: str, *arguments: str) -> UserFunction:
        return cls(function, role, context_style(function, role, arguments))

    def bound(self, context: Context) -> Function:
        if self.context == "positional":
            return lambda *arguments: self.function(*arguments, context)
        return partial(self.function, context=context) if self.context else self.function


def emitted(result: Any) -> Iterable[Any]:
    """The pairs in what a function returned."""
    if result is None:
        return ()
    if isinstance(result, tuple | str | bytes | Mapping) or not isinstance(result, Iterable):
        raise BadPair(f"returned {brief(result)}; to emit a pair, write: yield key, value")
    return result


def run_worker_init(user: UserFunction, task: Task) -> None:
    """What it emitted or counted would depend on the number of workers."""

    def refuse(*_: object) -> None:
        raise BadPair("worker_init runs once in each worker, so it cannot emit or count; use mapper_init")

    def call(context: Context) -> None:
        vars(context).update(write=refuse, count=refuse)
        if inspect.isgenerator(user.bound(context)()):
            refuse()

    Caller(UserFunction(call, user.role, "positional"), ColumnSink(refuse, task), task).run_hook()


class Caller:
    def __init__(self, user: UserFunction, sink: Sink, task: Task) -> None:
        self._user, self._sink, self._task = user, sink, task
        self.context = Context(sink.write, task)
        self._call = user.bound(self.context)
        self._slice = 1

    def run(
        self, keys: Sequence[Any], values: Sequence[Any], locate: Locate, report: Progress | None
    ) -> None:
        """Call it for every record, in slices short enough to report progress and to stop between."""
        start = 0
        while start < len(values):
            end, began = min(len(values), start + self._slice), time.monotonic()
            if self._user.context or self._task.skip_bad_records:
                self._run_each(keys, values, range(start, end), locate)
            else:
                self._run_together(keys[start:end], values[start:end], start, locate)
            rate = (end - start) / max(time.monotonic() - began, 1e-6)
            self._slice = max(1, min(self._slice * 8, _LONGEST_SLICE, int(rate * _SLICE_SECONDS)))
            start = end
            if report:
                report(end / len(values))

    def _run_each(self, keys: Sequence[Any], values: Sequence[Any], rows: range, locate: Locate) -> None:
        sink, skipping = self._sink, self._task.skip_bad_records
        for row in rows:
            if skipping:
                sink.mark()
            try:
                self._emit(self._call(keys[row], values[row]))
            except BaseException as error:
                self._task.reject(self._failure(error, locate, row))
                sink.rollback()

    def run_hook(self) -> None:
        try:
            self._emit(self._call())
        except BaseException as error:
            failure = self._failure(error, lambda failure, _: failure, 0)
            raise self._task.fail(replace(failure, file=self._task.input_file)) from None
        self._task.end_if_forked()

    def _emit(self, result: Any) -> None:
        if not self._user.context:
            self._sink.extend(emitted(result))
            return
        for pair in emitted(result):  # its `context.write` may come between two yields
            self._sink.extend((pair,))

    def _run_together(self, keys: Sequence[Any], values: Sequence[Any], first: int, locate: Locate) -> None:
        unread = iter(keys)
        generates = inspect.isgeneratorfunction(self._call)
        results = map(self._call, unread, values) if generates else self._results(unread, values)
        try:
            self._sink.extend(chain.from_iterable(results))
        except BaseException as error:
            row = first + len(values) - length_hint(unread) - 1
            raise self._task.fail(self._failure(error, locate, row)) from None

    def _results(self, keys: Iterator[Any], values: Sequence[Any]) -> Iterator[Iterable[Any]]:
        # Inside `map`, a StopIteration from the user's function would silently end the loop.
        call = self._call
        for key, value in zip(keys, values, strict=False):
            result = call(key, value)
            yield result if type(result) is list else emitted(result)

    def _failure(self, error: BaseException, locate: Locate, row: int) -> Failure:
        self._task.end_if_forked(error)
        if isinstance(error, TaskAbort) or (self._task.in_kernel and not isinstance(error, Exception)):
            raise error
        failure = locate(failure_from(error, self._user.role, self._user.function), row)
        if self._task.in_kernel and len(self._task.bad_records) >= self._task.skip_bad_records:
            error.add_note("\n".join(failure.whereabouts()))
            raise error
        return failure
