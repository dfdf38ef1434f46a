"""A script's `map`, `combine` and `reduce`, as programs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.errors import TaskFailed
from mr_magics.programs.combiner_check import MOST_PAIRS, Budget, NoVerdict, Pair, Trials
from mr_magics.programs.javascript.bundles import Bundles, opened
from mr_magics.programs.javascript.script import JavaScriptError
from mr_magics.programs.javascript.session import Function, Session
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.shuffle.grouping import groups_by_key
from mr_magics.task import Task


class _InV8:
    def __init__(self, function: Function) -> None:
        self._function = function

    def _run_session(self, batches: Iterable[Batch | Groups], sink: Sink, task: Task) -> None:
        with self._function.session(sink, task) as session:
            session.run(batches)

    def explain(self) -> str:
        return "interpreted (JavaScript, on V8)"


class JavaScriptMapper(_InV8, Mapper):
    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        self._run_session(batches, sink, task)


class JavaScriptReducer(_InV8, Reducer):
    fold = Bundles()

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        self._run_session(map(opened, batches), sink, task)


class JavaScriptCombiner(_InV8, Combiner):
    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        self._run_session(groups_by_key(pairs, task), sink, task)


@dataclass
class JavaScriptFunctions:
    """As the combiner check calls them."""

    combiner: Function
    reducer: Function

    @contextlib.contextmanager
    def trials(self, task: Task, budget: Budget) -> Iterator[Trials]:
        unrecorded = Task(conf=task.conf, limits=task.limits, cancelled=task.cancelled)
        unrecorded.on_progress = lambda _: budget.check()
        with contextlib.ExitStack() as sessions:
            yield _JavaScriptTrials(self, unrecorded, sessions)


class _JavaScriptTrials:
    def __init__(self, functions: JavaScriptFunctions, task: Task, sessions: contextlib.ExitStack) -> None:
        self._functions, self._task, self._sessions = functions, task, sessions
        self._idle: dict[Function, Session] = {}
        self._emitted: list[pl.DataFrame] = []

    def combine(self, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in self._call(self._functions.combiner, key, values)]

    def reduce(self, key: Any, values: list[Any]) -> list[Pair]:
        return self._call(self._functions.reducer, key, values)

    def keeps_order(self) -> bool:
        return True  # a Set does

    def _call(self, function: Function, key: Any, values: list[Any]) -> list[Pair]:
        """A session in which a call has failed is not used again."""
        self._emitted.clear()
        try:
            session = self._idle.pop(function, None) or self._sessions.enter_context(
                function.session(ColumnSink(self._emitted.append, self._task), self._task)
            )
            session.run([Groups.of(key, values)])
        except TaskFailed as failed:
            raise JavaScriptError(failed.failure.reason) from None
        self._idle[function] = session
        if sum(map(len, self._emitted)) >= MOST_PAIRS:
            raise NoVerdict
        return [pair for frame in self._emitted for pair in columns.decode_pairs(frame)]
