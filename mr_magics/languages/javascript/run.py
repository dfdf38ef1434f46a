"""A script's `map`, `combine` and `reduce`, as programs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.languages.javascript.session import JavaScriptError, ScriptFunction, Session
from mr_magics.programs.combiner_check import MOST_PAIRS, Budget, NoVerdict, Pair, Trials
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.shuffle.merge import groups_by_key, is_folded, record_counts

_LARGEST_BUNDLE = 1024  # so that a hot key still streams


class Bundles:
    def kind(self, pairs: pl.DataFrame) -> str | None:
        keys, values = pairs["key"].dtype, pairs["value"].dtype
        return f"integers by {keys}" if values == pl.Int64 and keys in (pl.String, pl.Int64) else None

    def apply(self, *frames: pl.DataFrame) -> pl.DataFrame:
        frame = pl.concat(frames)
        if is_folded(frame):
            return frame
        by_key = frame.group_by("key").agg("value")
        lengths = by_key["value"].list.len().to_numpy().astype(np.int64)
        bundles = -(-lengths // _LARGEST_BUNDLE)
        counts = np.full(bundles.sum(), _LARGEST_BUNDLE)
        counts[bundles.cumsum() - 1] = (lengths - 1) % _LARGEST_BUNDLE + 1
        numbers = pl.Series("number", np.repeat(np.arange(len(counts)), counts)).set_sorted()
        values = pl.DataFrame([numbers, by_key["value"].explode()]).group_by("number", maintain_order=True)
        keys = by_key["key"].gather(np.repeat(np.arange(len(lengths)), bundles))
        return pl.DataFrame({"key": keys, "count": counts, "bundle": values.agg("value")["value"]})


class _InV8:
    def __init__(self, function: ScriptFunction) -> None:
        self._function = function

    def _run_session(self, batches: Iterable[Batch | Groups], sink: Sink, task: TaskContext) -> None:
        with self._function.session(sink, task) as session:
            session.run(batches)

    def explain(self) -> str:
        return "interpreted (JavaScript, on V8)"


class JavaScriptMapper(_InV8, Mapper):
    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        self._run_session(batches, sink, task)


class JavaScriptReducer(_InV8, Reducer):
    fold = Bundles()

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        self._run_session(map(opened, batches), sink, task)


class JavaScriptCombiner(_InV8, Combiner):
    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        self._run_session(groups_by_key(pairs, task), sink, task)


@dataclass
class JavaScriptFunctions:
    """As the combiner check calls them."""

    combiner: ScriptFunction
    reducer: ScriptFunction

    @contextlib.contextmanager
    def trials(self, task: TaskContext, budget: Budget) -> Iterator[Trials]:
        unrecorded = TaskContext(conf=task.conf, limits=task.limits, cancelled=task.cancelled)
        unrecorded.on_progress = lambda _: budget.check()
        with contextlib.ExitStack() as sessions:
            yield _JavaScriptTrials(self, unrecorded, sessions)


class _JavaScriptTrials:
    def __init__(
        self, functions: JavaScriptFunctions, task: TaskContext, sessions: contextlib.ExitStack
    ) -> None:
        self._functions, self._task, self._sessions = functions, task, sessions
        self._idle: dict[ScriptFunction, Session] = {}
        self._emitted: list[pl.DataFrame] = []

    def combine(self, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in self._call(self._functions.combiner, key, values)]

    def reduce(self, key: Any, values: list[Any]) -> list[Pair]:
        return self._call(self._functions.reducer, key, values)

    def keeps_order(self) -> bool:
        return True  # a Set does

    def _call(self, function: ScriptFunction, key: Any, values: list[Any]) -> list[Pair]:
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


class _Opened(Sequence[pl.DataFrame]):
    def __init__(self, frames: Sequence[pl.DataFrame]) -> None:
        self._frames = frames

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        return self._frames[index]["bundle"].explode().to_frame("value")


def opened(batch: Groups) -> Groups:
    """With a row for each value again."""
    if not is_folded(batch.frames[0]):
        return batch
    return Groups(batch.keys, record_counts(batch), _Opened(batch.frames))
