"""A script's `map`, `combine` and `reduce`, as programs."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.programs.combiner_check import Combine, CombinerCheck
from mr_magics.programs.javascript.bundles import Bundles, opened
from mr_magics.programs.javascript.session import Function
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.grouping import groups_by_key
from mr_magics.task import Log, Task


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
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._check = CombinerCheck()

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        batches = list(groups_by_key(pairs, task))
        self._run_session(batches, sink, task)
        if self._check.is_due(task):
            with self._trials(task) as combine:
                for batch in batches:
                    self._check.run(batch, combine, task)

    @contextlib.contextmanager
    def _trials(self, task: Task) -> Iterator[Combine]:
        unrecorded = replace(task, counters=Counter(), log=Log(), in_kernel=True)
        emitted: list[pl.DataFrame] = []

        def combine(key: Any, values: list[Any]) -> list[Any]:
            emitted.clear()
            session.run([Groups.of(key, values)])
            return [value for frame in emitted for value in columns.decode(frame["value"])]

        with self._function.session(Sink(emitted.append, unrecorded), unrecorded) as session:
            yield combine
