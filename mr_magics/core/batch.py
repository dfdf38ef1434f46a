"""What programs read: an input's splits, a mapper's batches of records, and a reducer's of groups."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import polars as pl

from mr_magics.core import columns
from mr_magics.core.task import TaskContext

WHOLE_FILES = 1 << 62
"""A split size that cuts no file."""

RunAll = Callable[[list[Callable[[TaskContext], Any]]], list[Any]]


class Batch(ABC):
    """Consecutive records, as lists or columns, each made only when asked for. Readers keep to one file."""

    file: str | None = None
    size: int = 0  # its share of the split's size; progress counts these
    has_columns: bool = False  # they cost less to make than its values do

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def keys(self) -> Sequence[Any]: ...

    @abstractmethod
    def values(self) -> list[Any]: ...

    def key_column(self) -> pl.Series:
        return columns.encode(self.keys())

    def value_column(self) -> pl.Series:
        return columns.encode(self.values())

    def field_columns(self) -> dict[str, Any] | None:
        """If its records are dicts with the same names: a column, or a plain Arrow array, for each."""
        values = self.value_column()
        if not columns.is_dict(values.dtype) or values.has_nulls():
            return None
        return {field.name.removeprefix(columns.FIELD_PREFIX): field for field in values.struct.unnest()}

    def pair(self, row: int) -> tuple[Any, Any]:
        """One record as it was read, whatever a mapper has done to it since."""
        keys, values = self._columns
        return columns.value_at(keys, row), columns.value_at(values, row)

    @cached_property
    def _columns(self) -> tuple[pl.Series, pl.Series]:
        return self.key_column(), self.value_column()

    def line(self, row: int) -> int | None:
        """The record's line in its file, from 1. It may be slow: only a failure asks."""
        return None


class PairBatch(Batch):
    """Records that are already a frame of pairs."""

    has_columns = True

    def __init__(self, frame: pl.DataFrame, size: int = 0, file: str | None = None) -> None:
        self.frame, self.size, self.file = frame, size, file

    def __len__(self) -> int:
        return self.frame.height

    def keys(self) -> list[Any]:
        return columns.decode(self.frame["key"])

    def values(self) -> list[Any]:
        return columns.decode(self.frame["value"])

    def key_column(self) -> pl.Series:
        return self.frame["key"]

    def value_column(self) -> pl.Series:
        return self.frame["value"]


class Split(Protocol):
    """A picklable piece of input, within one file. The engine packs small ones into one task."""

    @property
    def file(self) -> str | None: ...

    @property
    def size(self) -> int: ...

    def read(self, task: TaskContext) -> Iterator[Batch]: ...


class GroupTally(NamedTuple):
    """Of a batch of groups. `rows` are what the maps wrote for its `records`."""

    groups: int
    records: int
    rows: int
    size: int
    largest: tuple[Any, int]  # a key, and its records


@dataclass(frozen=True)
class Groups:
    """Whole groups in key order: each group's key as first seen, its number of rows, and the rows.

    Small groups share one frame. A large group comes alone, in several frames that may be on disk.
    """

    keys: pl.Series
    sizes: pl.Series
    frames: Sequence[pl.DataFrame]

    @classmethod
    def of(cls, key: Any, values: Sequence[Any]) -> Groups:
        """One group."""
        pairs = columns.pair_frame(columns.encode([key] * len(values)), columns.encode(list(values)))
        return cls(pairs["key"][:1], pl.Series([len(values)]), [pairs])

    def __len__(self) -> int:
        return len(self.keys)


class InputPlan(Protocol):
    @property
    def size(self) -> int:
        """Bytes: the sum of its splits' sizes."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Lines for the job card."""

    @property
    def positional_keys(self) -> bool:
        """Whether the keys are offsets or row numbers."""

    @property
    def classes(self) -> frozenset[type]:
        """The notebook's classes that its values name by token. They must travel with the job."""

    def splits(self, split_size: int, run_all: RunAll, folder: Any = None) -> Sequence[Split]:
        """`run_all` runs picklable calls on the workers, and returns their results in order.

        `folder` is a `Location` in scratch for what the splits need, which goes when the job ends. It is not
        yet created. There is none if only the start of the input may be read.
        """
