"""Plain values that the notebook holds as input, and how anything that it holds reaches the workers."""

from __future__ import annotations

import io
import os
import pickle
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, cast

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, PairBatch, RunAll, Split
from mr_magics.core.errors import UsageError
from mr_magics.core.pickling import ClassNotingPickler, freeze, register_class
from mr_magics.core.task import TaskContext
from mr_magics.formats.records import encode_records, row_numbers
from mr_magics.storage.location import Location, concurrently

_LEAST_STORED = 1 << 19  # less input travels with its tasks


@dataclass(frozen=True)
class Pickles:
    """A split's objects, each of which can be loaded alone."""

    content: bytes | Location
    bounds: Sequence[int]

    @classmethod
    def of(cls, objects: Iterable[Any], file: Location | None) -> Pickles:
        with file.open("wb") if file else io.BytesIO() as stream:
            bounds = [0]
            for one in objects:
                stream.write(frozen := freeze(one))
                bounds.append(bounds[-1] + len(frozen))
            return cls(file or cast(io.BytesIO, stream).getvalue(), bounds)

    def __getitem__(self, place: int) -> Any:
        start, end, content = self.bounds[place], self.bounds[place + 1], self.content
        return pickle.loads(
            content[start:end] if isinstance(content, bytes) else content.read_range(start, end)
        )


def pickled_shares(
    rows: int, size: int, most: int, folder: Location | None, cut: Callable[[int, int], Iterable[Any]]
) -> list[tuple[Pickles, int]]:
    """What `cut` gives for each of the `shares`, with its size. Dask would be slow to carry much."""
    folder = folder if size >= _LEAST_STORED else None
    if folder and folder.is_local:
        os.makedirs(folder.path, exist_ok=True)

    def pickled(share: tuple[int, int, int]) -> tuple[Pickles, int]:
        return Pickles.of(cut(*share[:2]), folder and folder / f"rows-{share[0]}"), share[2]

    return list((concurrently if folder else map)(pickled, list(shares(rows, size, most))))


@dataclass(frozen=True)
class RecordSplit:
    pairs: Pickles
    size: int
    file: None = None

    def read(self, task: TaskContext) -> Iterator[Batch]:
        pairs = columns.from_bytes(self.pairs[0])
        for first, last, size in shares(pairs.height, self.size, task.limits.chunk):
            yield PairBatch(pairs[first:last], size)


@dataclass(frozen=True, eq=False)
class RecordPlan:
    pairs: pl.DataFrame
    size: int
    classes: frozenset[type]
    notes: tuple[str, ...] = ()
    positional_keys: bool = True

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        def cut(first: int, last: int) -> list[bytes]:
            return [columns.to_bytes(self.pairs[first:last], "uncompressed")]

        return list(
            starmap(RecordSplit, pickled_shares(self.pairs.height, self.size, split_size, folder, cut))
        )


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
