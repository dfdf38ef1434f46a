"""`sample` and `distinct`, whose choice of records depends on neither splits nor workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
from xxhash import xxh3_64_intdigest

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups, PairBatch
from mr_magics.core.errors import Failure
from mr_magics.core.task import Offsets, TaskContext
from mr_magics.formats.read.jsonl import JsonLines
from mr_magics.formats.records import encode_records
from mr_magics.programs.failures import with_record
from mr_magics.programs.program import Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.keys import BadKey, normal_key, sort_bytes

_FEW = 30  # with less than one line in so many, each is parsed alone
_batches_seen = itertools.count()  # in this process, so it only grows within a task


class NumberedBatch(PairBatch):
    """Rows of a stored result, from its row `first`."""

    def __init__(self, frame: pl.DataFrame, size: int, first: int) -> None:
        super().__init__(frame, size)
        self.first = first


@dataclass(frozen=True)
class Draw:
    """Draws a number for each record from where it is, and keeps those below `fraction`."""

    fraction: float
    seed: str

    def kept(self, places: npt.NDArray[np.uint64], file: str | None = None) -> Offsets:
        draws = _mixed(places, _digest((self.seed, file)))
        return np.flatnonzero((draws >> np.uint64(11)) < self.fraction * 2**53)

    def of(self, batch: Batch) -> Batch:
        """By file and key, as it is read. The mapper then still knows each record's file and line."""
        if not len(batch):
            return batch
        keys = batch.key_column()
        if keys.dtype == pl.Int64 and not keys.has_nulls():
            places = keys.to_numpy().astype(np.uint64)
        else:
            places = np.array(list(map(_digest, columns.decode(keys))), np.uint64)
        return _Picked(batch, keys, self.kept(places, batch.file))


class _Picked(Batch):
    def __init__(self, whole: Batch, keys: pl.Series, rows: Offsets) -> None:
        self._whole, self._keys, self._rows = whole, keys.gather(rows), rows
        self.file, self.size, self.has_columns = whole.file, whole.size, whole.has_columns

    def __len__(self) -> int:
        return len(self._rows)

    def keys(self) -> list[Any]:
        return columns.decode(self._keys)

    def key_column(self) -> pl.Series:
        return self._keys

    def values(self) -> list[Any]:
        if self.has_columns:
            return columns.decode(self.value_column())
        if isinstance(self._whole, JsonLines) and len(self) * _FEW < len(self._whole):
            return [self.pair(row)[1] for row in range(len(self))]
        return list(map(self._whole.values().__getitem__, self._rows.tolist())) if len(self) else []

    def value_column(self) -> pl.Series:
        return (
            self._whole.value_column().gather(self._rows)
            if self.has_columns
            else encode_records(self.values())
        )

    def pair(self, row: int) -> tuple[Any, Any]:
        return self._whole.pair(int(self._rows[row]))

    def line(self, row: int) -> int | None:
        return self._whole.line(int(self._rows[row]))


@dataclass
class Sampler(Mapper):
    """By place in a stored result."""

    draw: Draw
    seen: int = 0  # for a trace, whose records come one by one from the start

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        for batch in filter(len, batches):
            first = batch.first if isinstance(batch, NumberedBatch) else self.seen
            self.seen = first + len(batch)
            if len(rows := self.draw.kept(np.arange(first, self.seen, dtype=np.uint64))):
                sink.add(columns.pair_frame(batch.key_column(), batch.value_column())[rows])

    def explain(self) -> str:
        return "built-in"


def _digest(value: object) -> int:
    return xxh3_64_intdigest(ascii(value).encode())


def _mixed(places: npt.NDArray[np.uint64], seed: int) -> npt.NDArray[np.uint64]:
    """SplitMix64."""
    state = places * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ state >> np.uint64(31))


class DistinctMapper(Mapper):
    """Emits `identity, (position, key, value)`. A value that is its own identity travels once."""

    numbers_tasks = True

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        for batch in filter(len, batches):
            values, count = batch.value_column(), len(batch)
            identities = _whole_identities(values)
            if identities is None:
                identities = self._identities(batch, values, task)
            position = [
                pl.repeat(n, count, dtype=pl.Int64, eager=True) for n in (task.index, next(_batches_seen))
            ]
            position.append(pl.int_range(count, eager=True))
            is_own = values.dtype in (pl.String, pl.Binary)  # equal numbers may differ in type
            own = columns.nulls(count) if is_own else values
            records = columns.tuples([columns.tuples(position), batch.key_column(), own])
            pairs = columns.pair_frame(identities, records)
            sink.add(
                pairs.filter(values.is_first_distinct()) if values.dtype in (pl.String, pl.Int64) else pairs
            )

    def explain(self) -> str:
        return "built-in"

    def _identities(self, batch: Batch, values: pl.Series, task: TaskContext) -> pl.Series:
        found = []
        try:
            for value in columns.decode(values):
                found.append(_identity(value))
        except (BadKey, RecursionError):
            reason = (
                "distinct() compares what can be a key, and lists, sets and dicts of that. Emit such a value."
            )
            raise task.fail(with_record(batch, Failure(reason), len(found))) from None
        return columns.encode(found)


def _identity(value: Any) -> Any:
    """A key that is equal for equal values."""
    if type(value) in columns.PLAIN:
        return value
    if isinstance(value, Mapping):
        names = sorted(value) if set(map(type, value)) <= {str} else sorted(value, key=sort_bytes)
        return "{", *(part for name in names for part in (_identity(name), _identity(value[name])))
    if isinstance(value, list | tuple):
        return "[" if isinstance(value, list) else "(", *map(_identity, value)
    return normal_key(frozenset(value) if isinstance(value, set) else value)


def _whole_identities(values: pl.Series) -> pl.Series | None:
    """`_identity` of each, if the dtype alone says how."""

    def constant(text: str) -> pl.Series:
        return pl.repeat(text, len(values), eager=True)

    if values.dtype in columns.PLAIN.values():
        return values
    if values.has_nulls() or not (columns.is_tuple(values.dtype) or columns.is_dict(values.dtype)):
        return None
    fields, parts = (
        values.struct.unnest().get_columns(),
        [constant("(" if columns.is_tuple(values.dtype) else "{")],
    )
    for field in fields if columns.is_tuple(values.dtype) else sorted(fields, key=lambda field: field.name):
        if (identities := _whole_identities(field)) is None:
            return None
        names = [constant(field.name.removeprefix(columns.FIELD_PREFIX))] * columns.is_dict(values.dtype)
        parts += [*names, identities]
    return columns.tuples(parts)


class FirstOfEach(Reducer):
    """Emits `position, (key, value)` for the first record of each group. The shuffle has kept their order."""

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            firsts = batch.frames[0]["value"].gather(batch.sizes.cum_sum() - batch.sizes)
            positions, keys, values = firsts.struct.unnest()
            sink.add(columns.pair_frame(positions, columns.tuples([keys, _with_own(values, batch.keys)])))

    def explain(self) -> str:
        return "built-in"


def _with_own(values: pl.Series, identities: pl.Series) -> pl.Series:
    """`None` stands for the identity, which it also is of `None`."""
    if values.dtype == pl.Null and not identities.dtype.is_nested():
        return identities
    found = columns.Dicts.of(values)
    if values.dtype != columns.PICKLED and not (found.index if found else values).has_nulls():
        return values
    both = zip(columns.decode(values), columns.decode(identities), strict=True)
    return columns.encode([identity if value is None else value for value, identity in both])


class Unwrapper(Reducer):
    """After the sort by position."""

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            for frame in batch.frames:
                sink.add(columns.pair_frame(*frame["value"].struct.unnest()))

    def explain(self) -> str:
        return "built-in"
