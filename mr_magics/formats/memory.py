"""Values in the notebook's memory as input."""

from __future__ import annotations

import pickle
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, PairBatch, Split
from mr_magics.errors import UsageError
from mr_magics.formats.plan import RunAll
from mr_magics.formats.records import encode_records, row_numbers
from mr_magics.pickling import ClassNotingPickler, register_class
from mr_magics.task import Task


@dataclass(frozen=True)
class RecordSplit:
    pairs: pl.DataFrame
    size: int
    file: None = None

    def read(self, task: Task) -> Iterator[Batch]:
        for first, last, size in shares(self.pairs.height, self.size, task.limits.chunk):
            yield PairBatch(self.pairs[first:last], size)


@dataclass(frozen=True, eq=False)
class RecordPlan:
    pairs: pl.DataFrame
    size: int
    classes: frozenset[type]
    notes: tuple[str, ...] = ()
    positional_keys: bool = True

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        ranges = shares(self.pairs.height, self.size, split_size)
        return [RecordSplit(self.pairs[first:last], size) for first, last, size in ranges]


def plan_records(values: Iterable[Any]) -> RecordPlan:
    is_one_thing = isinstance(values, str | bytes | Mapping) or hasattr(values, "columns")
    if is_one_thing or not isinstance(values, Iterable):
        raise UsageError(
            f"from_records takes a list of values, not {type(values).__name__}; "
            "for text use .splitlines(), for a dict .items(), and for a path or a DataFrame mr.from_"
        )
    records = list(values)
    plain = set(map(type, records)) <= columns.PLAIN.keys()
    classes = frozenset() if plain else register_classes(records, "the records")
    pairs = columns.pair_frame(row_numbers(range(len(records))), encode_records(records))
    return RecordPlan(pairs, columns.size_of(pairs), classes)


def register_classes(values: object, what: str) -> frozenset[type]:
    finder = ClassNotingPickler(types.SimpleNamespace(write=lambda data: None))
    try:
        finder.dump(values)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"{what} cannot be sent to the workers: {error}") from None
    for cls in finder.classes:
        register_class(cls)
    return frozenset(finder.classes)


def shares(rows: int, size: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Ranges of rows, each of about `most` bytes, with its share of `size`."""
    step = max(1, rows * most // max(1, size))
    for first in range(0, rows, step):
        last = min(first + step, rows)
        yield first, last, size * last // rows - size * first // rows
