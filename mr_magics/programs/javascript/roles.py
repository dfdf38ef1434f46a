"""A script's `map`, `combine` and `reduce`, as programs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.programs.combiner import CHECK_SETTING, PythonCombiner
from mr_magics.programs.javascript.bundles import Bundles, opened
from mr_magics.programs.javascript.session import Function, Session
from mr_magics.programs.program import Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.grouping import groups
from mr_magics.shuffle.spec import BY_KEY
from mr_magics.task import Log, Task

_EXPLANATION = "interpreted (JavaScript, on V8)"


class _InV8:
    def __init__(self, function: Function) -> None:
        self._function = function

    def run(self, batches: Iterable[Batch | Groups], sink: Sink, task: Task) -> None:
        with self._function.session(sink, task) as session:
            session.run(batches)

    def explain(self) -> str:
        return _EXPLANATION


class JavaScriptMapper(_InV8, Mapper):
    pass


class JavaScriptReducer(_InV8, Reducer):
    fold = Bundles()

    def run(self, batches: Iterable[Any], sink: Sink, task: Task) -> None:
        super().run(map(opened, batches), sink, task)


class JavaScriptCombiner(PythonCombiner):
    """It combines in batches. For the checks on a few groups, it is also a Python function."""

    def __init__(self, function: Function) -> None:
        super().__init__(partial(self._combine_sample))
        self._function = function
        self._trial: Session | None = None
        self._tried: list[pl.DataFrame] = []

    def combine(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        task = replace(task, skip_bad_records=0, on_progress=lambda share: None)
        in_order = ordering.sort(ordering.sortable(pairs, BY_KEY.order), BY_KEY.order)
        batches = list(groups([in_order], BY_KEY.grouping, task))
        with self._function.session(sink, task) as session:
            session.run(batches)
        if self._checks_left and str(task.conf.get(CHECK_SETTING)).lower() != "false":
            self._check_batches(batches, task)

    def explain(self) -> str:
        return _EXPLANATION

    def _check_batches(self, batches: list[Groups], task: Task) -> None:
        unrecorded = replace(task, counters=Counter(), log=Log(), in_kernel=True)
        with self._function.session(Sink(self._tried.append, unrecorded), unrecorded) as self._trial:
            for batch in batches:
                self._check_largest_groups(batch, task)

    def _combine_sample(self, key: Any, values: Sequence[Any]) -> list[tuple[Any, Any]]:
        assert self._trial
        self._tried.clear()
        pairs = columns.pair_frame(columns.encode([key] * len(values)), columns.encode(list(values)))
        self._trial.run([Groups(pairs["key"][:1], pl.Series([len(values)]), [pairs])])
        return [(key, value) for frame in self._tried for value in columns.decode(frame["value"])]
