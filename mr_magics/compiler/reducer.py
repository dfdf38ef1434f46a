"""Reducers and combiners that fold their values, and reducers that run as a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import cast

import polars as pl

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.compiler.folds import Residual
from mr_magics.compiler.function import Backoff, CompiledFunction, Inputs
from mr_magics.compiler.ir import Plan
from mr_magics.compiler.runtime.execute import Output
from mr_magics.compiler.runtime.lists import Lists, integers
from mr_magics.compiler.runtime.memory import TooLarge
from mr_magics.programs.blame import with_record
from mr_magics.programs.calls import Caller
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.context import MOST_COUNTERS
from mr_magics.programs.program import Combiner, Reducer
from mr_magics.programs.python import PythonReducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.fold import Fold
from mr_magics.task import Task

_VERIFIED_GROUPS, _VERIFIED_VALUES = 64, 2000


class FoldingReducer(Reducer):
    """Takes its totals as columns. Values that do not fold exactly go to the interpreter."""

    fold: Fold

    def __init__(self, interpreter: PythonReducer, residual: Residual) -> None:
        self._interpreter, self._residual = interpreter, residual
        self._only_total = residual.only_total()
        self.fold = Fold(frozenset(residual.totals) - {"count"})

    def explain(self) -> str:
        return f"compiled (folds {', '.join(self._residual.totals) or 'count'} on the map side)"

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        self._interpreter.run(self._unfolded(batches, sink, task), sink, task)

    def _unfolded(self, batches: Iterable[Groups], sink: Sink, task: Task) -> Iterator[Groups]:
        """Reduces the batches that fold, and yields the others."""
        user = self._interpreter.user
        function = self._residual.function(cast(FunctionType, user.function))
        caller = Caller(replace(user, function=function), sink, task)
        for batch in batches:
            totals = self.fold.totals(batch)
            if totals is None:
                yield batch
            elif self._only_total:
                sink.add(columns.pair_frame(batch.keys, totals[self._only_total]))
            else:
                needed = columns.tuples([totals[name] for name in self._residual.totals or ["count"]])
                caller.run(columns.decode(batch.keys), columns.decode(needed), partial(with_record, batch))


class CompiledReducer(Reducer):
    """Runs many small groups at once. A batch in which any group fails a guard goes to the interpreter."""

    is_pure = True

    def __init__(self, interpreter: PythonReducer, function: CompiledFunction) -> None:
        self._interpreter, self._function = interpreter, function
        self._backoff = Backoff()

    def explain(self) -> str:
        return self._function.explain()

    def interpreted(self) -> Reducer:
        return self._interpreter

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        self._interpreter.run((batch for batch in batches if not self._reduce(batch, sink, task)), sink, task)

    def _reduce(self, batch: Groups, sink: Sink, task: Task) -> bool:
        if len(batch) == 1 or self._backoff.is_resting():  # a lone group is tiny, or too large for memory
            return False
        plan = self._function.plan_for(_inputs(batch), task)
        output = self._output(plan, batch, task) if plan and self._agrees(plan, batch, task) else None
        if output is None or len(task.counters.keys() | output.counts.keys()) > MOST_COUNTERS:
            self._backoff.miss()
            return False
        self._backoff.hit()
        task.counters.update(output.counts)
        sink.add(output.pairs)
        return True

    def _output(self, plan: Plan, batch: Groups, task: Task) -> Output | None:
        try:
            output = self._function.run(plan, len(batch), _inputs(batch), task)
        except TooLarge:
            return None
        return None if output is None or len(output.bailed) else output

    def _agrees(self, plan: Plan, batch: Groups, task: Task) -> bool:
        if not self._function.is_unverified(plan, task):
            return True
        count = min(_VERIFIED_GROUPS, max(1, int((batch.sizes.cum_sum() <= _VERIFIED_VALUES).sum())))
        sizes = batch.sizes.head(count)
        sample = Groups(batch.keys.head(count), sizes, [batch.frames[0].head(int(sizes.sum()))])
        output = self._output(plan, sample, task)
        return bool(
            output and self._function.verify(plan, output, partial(self._interpreter.run, [sample]), task)
        )


def _inputs(batch: Groups) -> Inputs:
    return {"key": batch.keys, "value": Lists(batch.frames[0]["value"], integers(batch.sizes))}


class FoldingCombiner(Combiner):
    """`yield key, sum(values)`, or `min` or `max`, as a group-by."""

    is_pure = True

    def __init__(self, interpreter: PythonCombiner, aggregate: str) -> None:
        self._interpreter, self._aggregate = interpreter, aggregate
        self._fold = Fold(frozenset({aggregate}))

    def explain(self) -> str:
        return f"compiled (folds {self._aggregate})"

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        if self._fold.fits(pairs):
            folded = self._fold.apply(pairs)
            values = folded[self._aggregate].cast(pairs["value"].dtype, strict=False)
            if not values.has_nulls():  # no sum is beyond 64 bits
                sink.add(columns.pair_frame(folded["key"], values))
                return
        self._interpreter.run(pairs, sink, task)
