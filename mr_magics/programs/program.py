"""What the engine knows of user code: batches in, a sink out.

A program is pickled once for a job and loaded afresh for each task, so it may keep state on itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import polars as pl

from mr_magics.batch import Batch, Groups
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.fold import Fold
from mr_magics.shuffle.spec import BY_KEY, ShuffleSpec
from mr_magics.task import Task


class Program(ABC):
    is_pure: bool = False
    """Whether it is proved to change nothing that outlives a call. Its variables are then not watched."""

    @abstractmethod
    def explain(self) -> str:
        """Such as "compiled", or "interpreted" and the reason."""

    def interpreted(self) -> Program:
        """What runs in its place if a variable that it reads no longer has the notebook's value."""
        return self


class Mapper(Program):
    per_split: bool = False
    """Whether it is loaded afresh and run once for each split. If not, `run` may be called many times."""
    positional_keys: bool = False
    """Whether its input is keyed by offset or row number. The planner sets it."""

    @abstractmethod
    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None: ...


class Reducer(Program):
    fold: Fold | None = None
    """If set, the engine may give it folded rows (see `shuffle.fold`) in place of values."""

    @abstractmethod
    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None: ...


class Combiner(Program):
    @abstractmethod
    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None: ...

    def combine(self, pairs: pl.DataFrame, task: Task) -> list[pl.DataFrame]:
        """Shrink one buffer of a map's output, which comes in the order that it was emitted.

        No group is skipped as a bad record, and the task's progress stays that of its mapper.
        """
        task, frames = replace(task, skip_bad_records=0, on_progress=lambda share: None), list[pl.DataFrame]()
        sink = Sink(frames.append, task, grouped=True)
        self.run(pairs, sink, task)
        sink.flush()
        return frames


@dataclass(frozen=True)
class Programs:
    """One step's code. Without a reducer there is no shuffle."""

    mapper: Mapper | None = None
    combiner: Combiner | None = None
    reducer: Reducer | None = None
    shuffle: ShuffleSpec = BY_KEY
    add_sort_columns: Callable[[pl.DataFrame, Task], pl.DataFrame] | None = None
    """Adds the columns that `shuffle` names beside "key" and "value"."""
    reducers: int | None = None
    """How many reducers it needs when the user names no number."""
    groups_by_key: bool = True
    """Whether the shuffle compares the keys, which must then be of the allowed types."""
    combiner_check: CombinerCheck | None = None

    @property
    def fold(self) -> Fold | None:
        """The fold that may run on the map side."""
        plain = self.reducer and not self.combiner and self.shuffle == BY_KEY
        return self.reducer.fold if self.reducer and plain else None

    def explain(self) -> tuple[str, ...]:
        roles = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return tuple(f"{role}: {program.explain()}" for role, program in roles.items() if program)
