"""Reducers and combiners that fold their values."""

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
from mr_magics.programs.calls import Caller
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.program import Combiner, Reducer
from mr_magics.programs.python import PythonReducer, locate_group
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.fold import Fold
from mr_magics.task import Task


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
                caller.run(columns.decode(batch.keys), columns.decode(needed), partial(locate_group, batch))


class FoldingCombiner(Combiner):
    """`yield key, sum(values)`, or `min` or `max`, as a group-by."""

    def __init__(self, interpreter: PythonCombiner, aggregate: str) -> None:
        self._interpreter, self._aggregate = interpreter, aggregate
        self._fold = Fold(frozenset({aggregate}))

    def explain(self) -> str:
        return f"compiled (folds {self._aggregate})"

    def combine(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        if self._fold.fits(pairs):
            folded = self._fold.apply(pairs)
            values = folded[self._aggregate].cast(pairs["value"].dtype, strict=False)
            if not values.has_nulls():  # no sum is beyond 64 bits
                sink.add(columns.pair_frame(folded["key"], values))
                return
        self._interpreter.combine(pairs, sink, task)
