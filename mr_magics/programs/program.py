"""What the engine knows of user code: batches in, a sink out.

A program is pickled once for a job and loaded afresh for each task, so it may keep state on itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups, PairBatch
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.keys import BadKey
from mr_magics.shuffle.merge import ColumnFold
from mr_magics.shuffle.ordering import BY_KEY, ShuffleSpec
from mr_magics.shuffle.runs import KeyRange, Runs
from mr_magics.storage.location import Location


class Program(ABC):
    may_change: bool = True
    """Whether its functions could change anything that outlives a call. The task that loads it says."""
    is_implicit: bool = False
    """It stands in for a function that the user has left out."""

    @abstractmethod
    def explain(self) -> str:
        """Such as "built-in", or "interpreted" and the reason."""

    def interpreted(self, reason: str) -> Program:
        """What runs in its place where nothing can be compiled."""
        return self

    def rehearse(self, batches: Sequence[PairBatch], task: TaskContext) -> list[pl.DataFrame]:
        """What it emits for those of these pairs that need none of the user's Python."""
        return []

    def new_sink(
        self, consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool = False
    ) -> Sink:
        """The kind that it writes to best."""
        return ColumnSink(consume, task, grouped)


class Mapper(Program):
    per_split: bool = False
    """Whether it is loaded afresh and run once for each split. If not, `run` may be called many times."""
    starts_slowly: bool = False
    """Whether each split costs it as much as starting a process."""
    numbers_tasks: bool = False
    """Whether it emits its task's number, so that what it has emitted is good only in that place."""
    positional_keys: bool = False
    """Whether its input is keyed by offset or row number. The planner sets it."""

    @abstractmethod
    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None: ...


class Reducer(Program):
    fold: ColumnFold | None = None
    """If set, the engine may give it folded rows (see `shuffle.fold`) in place of values."""

    @abstractmethod
    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None: ...


class Combiner(Program):
    @abstractmethod
    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None: ...

    def combine(self, pairs: pl.DataFrame, task: TaskContext) -> list[pl.DataFrame]:
        """Shrink one buffer of a map's output, which comes in the order that it was emitted.

        No group is skipped as a bad record, and the task's progress stays that of its mapper.
        """
        task, frames = replace(task, skip_bad_records=0, on_progress=lambda share: None), list[pl.DataFrame]()
        sink = ColumnSink(frames.append, task, grouped=True)
        self.run(pairs, sink, task)
        sink.flush()
        return frames


class MapOutput(Protocol):
    def new_sink(self, program: Program, task: TaskContext) -> Sink: ...

    def finish(self) -> Runs: ...

    @property
    def seconds_to_peek(self) -> float:
        """A forecast."""

    def peek(self, location: Location) -> Runs | None:
        """Writes a copy of its totals, if it holds those of all its pairs."""


class Grouping(Protocol):
    """A shuffle that groups pairs as they are emitted. Only the programs that it comes with can use it."""

    @property
    def may_fold(self) -> bool: ...

    def output(
        self,
        combiner: Any,
        check: CombinerCheck | None,
        may_fold: bool,
        blocks: BlockWriter,
        task: TaskContext,
    ) -> MapOutput: ...

    def groups(
        self, files: Sequence[BlockFile], keys: KeyRange, is_folded: bool, task: TaskContext
    ) -> tuple[Iterator[Any], int]:
        """Batches that each have a `tally()`, and about how many bytes they are."""


@dataclass(frozen=True)
class Programs:
    """One step's code. Without a reducer there is no shuffle."""

    mapper: Mapper | None = None
    combiner: Combiner | None = None
    reducer: Reducer | None = None
    shuffle: ShuffleSpec = BY_KEY
    add_sort_columns: Callable[[pl.DataFrame, TaskContext], pl.DataFrame] | None = None
    """Adds the columns that `shuffle` names beside "key" and "value"."""
    reducers: int | None = None
    """How many reducers it needs when the user names no number."""
    groups_by_key: bool = True
    """Whether the shuffle compares the keys, which must then be of the allowed types."""
    combiner_check: CombinerCheck | None = None
    grouping: Grouping | None = None
    """In place of the sort of columns."""

    @property
    def fold(self) -> ColumnFold | None:
        """The fold that may run on the map side."""
        plain = self.reducer and not self.combiner and self.shuffle == BY_KEY
        return self.reducer.fold if self.reducer and plain else None

    def explain(self) -> tuple[str, ...]:
        roles = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return tuple(f"{role}: {one.explain()}" for role, one in roles.items() if one and not one.is_implicit)

    def interpreted(self, reason: str) -> Programs:
        roles: dict[str, Any] = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return replace(
            self, grouping=None, **{role: one and one.interpreted(reason) for role, one in roles.items()}
        )


class IdentityMapper(Mapper):
    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            try:
                sink.add(columns.pair_frame(batch.key_column(), batch.value_column()))
            except BadKey as error:
                raise task.fail(Failure(str(error), file=batch.file)) from None

    def explain(self) -> str:
        return "built-in"


class IdentityReducer(Reducer):
    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            for frame in batch.frames:
                sink.add(frame.select("key", "value"))

    def explain(self) -> str:
        return "built-in"
