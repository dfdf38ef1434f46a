"""A Python combiner, held to its contract: it keeps the key, and may run any number of times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.errors import brief
from mr_magics.programs.blame import with_record
from mr_magics.programs.calls import Caller, UserFunction, emitted
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.context import Context
from mr_magics.programs.program import Combiner
from mr_magics.programs.python import Interpreted
from mr_magics.programs.signature import Function
from mr_magics.programs.sink import BadPair, Sink, as_pair
from mr_magics.programs.values import Values, values_of
from mr_magics.shuffle.grouping import groups_by_key
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.task import Task


class PythonCombiner(Interpreted, Combiner):
    def __init__(self, function: Function) -> None:
        super().__init__(UserFunction.checked(function, "combiner", "key", "values"))
        self._check = CombinerCheck(function)

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        caller = Caller(UserFunction(partial(self._combine_group, task), "combiner", None), sink, task)
        for batch in groups_by_key(pairs, task):
            caller.run(columns.decode(batch.keys), values_of(batch), partial(with_record, batch))
            if self._check.is_due(task):
                self._check.run(batch, partial(self._trial, replace(task, counters=Counter())), task)

    def _combine_group(self, task: Task, key: Any, values: Values) -> Iterator[tuple[Any, Any]]:
        written: list[Any] = []
        call = self.function
        if self.user.context:
            call = self.user.bound(Context(lambda *pair: written.append(pair), task))
        for pair in emitted(call(key, values)):
            yield from _under_key(key, [*written, pair])
            written.clear()
        yield from _under_key(key, written)

    def _trial(self, task: Task, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in self._combine_group(task, key, Values(values))]


def _under_key(key: Any, pairs: list[Any]) -> Iterator[tuple[Any, Any]]:
    for emitted_key, value in map(as_pair, pairs):
        if emitted_key is not key and sort_bytes(emitted_key) != sort_bytes(key):
            raise BadPair(
                f"a combiner must keep the key, but it changed {brief(key)} to {brief(emitted_key)}; "
                "change keys in the mapper or the reducer"
            )
        yield key, value
