"""Calls a user's Python function for record after record, and sends what it emits to a sink."""

from __future__ import annotations

import dis
import inspect
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from operator import length_hint
from types import FunctionType, MappingProxyType
from typing import Any, Literal

from mr_magics.core.counters import ENGINE_GROUPS
from mr_magics.core.errors import Failure, TaskAbort, UsageError, brief
from mr_magics.core.task import TaskContext
from mr_magics.programs.failures import failure_from
from mr_magics.programs.sink import BadPair, ColumnSink, Sink

Function = Callable[..., Any]
ContextStyle = Literal["positional", "keyword"] | None


MOST_COUNTERS = 10_000


_SLICE_SECONDS = 0.1
_LONGEST_SLICE = 1024  # a quick function may turn slow

Locate = Callable[[Failure, int], Failure]
"""Adds the record at this position to a failure."""
Progress = Callable[[float], None]


def context_style(function: Function, role: str, arguments: tuple[str, ...]) -> ContextStyle:
    """How the function takes a context after these arguments. One that cannot be called so is refused."""
    if not callable(function):
        raise UsageError(f"{role} must be a function, not {brief(function)}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{role} must be a plain function; remove its `async`")
    try:
        signature = _signature(function)
    except ValueError:  # some built-in functions describe no parameters
        return None
    style = _style(list(signature.parameters.values()), len(arguments))
    given = [*arguments, "context"] if style == "positional" else arguments
    try:
        signature.bind(*given, **({"context": None} if style == "keyword" else {}))
    except TypeError:
        plain, full = ", ".join(arguments), ", ".join([*arguments, "context"])
        raise UsageError(f"{role} must take ({plain}) or ({full}), but it takes {signature}") from None
    return style


def _signature(function: Function) -> inspect.Signature:
    """A decorator's wrapper has its own parameters, unless it passes on whatever it is given."""
    if isinstance(function, FunctionType) and not function.__code__.co_flags & inspect.CO_VARARGS:
        return inspect.signature(function, follow_wrapped=False)
    return inspect.signature(function)


def _style(parameters: list[inspect.Parameter], position: int) -> ContextStyle:
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) > position:
        extra = positional[position]
        if extra.default is extra.empty or extra.name == "context":
            return "positional"
    return "keyword" if any(p.name == "context" for p in parameters[position:]) else None


def reads_first_argument(function: Function) -> bool:
    """False only when the function certainly ignores it."""
    if not isinstance(function, FunctionType) or not function.__code__.co_argcount:
        return True
    code = function.__code__
    name = code.co_varnames[0]
    if name in code.co_cellvars or {"locals", "vars", "eval", "exec", "f_locals"} & set(code.co_names):
        return True
    loads = (step.argval for step in dis.get_instructions(code) if "LOAD_FAST" in step.opname)
    return any(name in loaded if isinstance(loaded, tuple) else name == loaded for loaded in loads)


def may_yield_rows(function: Function) -> bool:
    """False only when it certainly yields nothing but tuples."""
    if not isinstance(function, FunctionType) or not inspect.isgeneratorfunction(function):
        return True
    return any(
        step.opname == "YIELD_VALUE"
        and (step.is_jump_target or before.opname not in ("BUILD_TUPLE", "LOAD_CONST"))
        for before, step in pairwise(dis.get_instructions(function))
    )


class Context:
    def __init__(self, write: Callable[[Any, Any], None], task: TaskContext) -> None:
        self.write = write
        """`write(key, value)` emits a pair."""
        self.input_file = task.input_file
        self._task = task

    @property
    def conf(self) -> Mapping[str, str]:
        """The step's `conf=` and `-D name=value` settings."""
        return MappingProxyType(self._task.conf)

    def count(self, group: str, name: str, n: int = 1) -> None:
        counters = self._task.counters
        counters[str(group), str(name)] += operator.index(n)
        if (
            len(counters) > MOST_COUNTERS
            and sum(name[0] not in ENGINE_GROUPS for name in counters) > MOST_COUNTERS
        ):
            del counters[str(group), str(name)]
            raise ValueError(f"a task may have {MOST_COUNTERS:,} counters; to count more things, emit pairs")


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
        advice = (
            "a row, write: yield row" if isinstance(result, Mapping) else "a pair, write: yield key, value"
        )
        raise BadPair(f"returned {brief(result)}; to emit {advice}")
    return result


def run_worker_init(user: UserFunction, task: TaskContext) -> None:
    """What it emitted or counted would depend on the number of workers."""

    def refuse(*_: object) -> None:
        raise BadPair("worker_init runs once in each worker, so it cannot emit or count; use mapper_init")

    def call(context: Context) -> None:
        vars(context).update(write=refuse, count=refuse)
        if inspect.isgenerator(user.bound(context)()):
            refuse()

    Caller(UserFunction(call, user.role, "positional"), ColumnSink(refuse, task), task).run_hook()


class Caller:
    def __init__(self, user: UserFunction, sink: Sink, task: TaskContext) -> None:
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

    def try_all(self, *arguments: Any) -> bool:
        """One call. If it fails, what it has emitted and counted is taken back."""
        counters, before = self._task.counters, self._task.counters.copy()
        self._sink.mark()
        try:
            self._emit(self._call(*arguments))
        except Exception as error:
            self._task.end_if_forked(error)
            self._sink.rollback()
            for name in [name for name in counters if name[0] not in ENGINE_GROUPS]:
                counters[name] = before[name]
                if name not in before:
                    del counters[name]
            return False
        return True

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
