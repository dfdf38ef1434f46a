"""Packed values to and from columns."""

from __future__ import annotations

import ctypes
import datetime as dt
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.compiler.native import extensions
from mr_magics.compiler.native.lowering.types import LONGEST_TUPLE
from mr_magics.compiler.native.memory import Runtime, address_of, padded, readable
from mr_magics.compiler.native.runtime import columns as loops
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.columns import Column
from mr_magics.core import columns
from mr_magics.core.columns import times

Words = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]
_BOOLEANS = 1 << packing.FALSE | 1 << packing.TRUE
_PACKED_NONE = padded(bytes([packing.NONE]))
_PLAIN_TAGS: dict[pl.DataType, int] = {
    pl.Int64(): packing.INTEGER,
    pl.Float64(): packing.FLOAT,
    pl.Boolean(): packing.FALSE,
    pl.String(): packing.TEXT,
}
_ARROW_TAGS = {
    "int64": packing.INTEGER,
    "double": packing.FLOAT,
    "string": packing.TEXT,
    "large_string": packing.TEXT,
}
_YEAR_ONE = (times.EPOCH - dt.datetime.min) // times.MICROSECOND
_TIMES = {  # for each tag, its column's dtype, and what packing makes of that column's 0
    extensions.DATE: (times.DATE, times.EPOCH.toordinal()),
    extensions.DURATION: (times.DURATION, 0),
    extensions.NAIVE_DATETIME: (times.NAIVE, _YEAR_ONE),
    extensions.AWARE_DATETIME: (times.AWARE, _YEAR_ONE),
}
_DEEPEST = 6
_SMALL = 64


def pairs_to_frame(runtime: Runtime, start: int, end: int) -> pl.DataFrame:
    keys, values = np.empty((2, (end - start) // packing.PAIR_HEADER + 1), np.int64)
    count = runtime.call(loops.find_pairs, start, end, address_of(keys), address_of(values))
    return columns.pair_frame(to_column(runtime, keys[:count]), to_column(runtime, values[:count]))


def value_places(runtime: Runtime, start: int, count: int) -> Words:
    """Where each of these packed values starts, and then where the last one ends."""
    ends = np.zeros(count + 1, np.int64)
    runtime.call(loops.find_ends, start, count, address_of(ends) + 8)
    return ends + start


def to_column(runtime: Runtime, places: Words, depth: int = 0) -> pl.Series:
    """From the address of each row's value. Mixed shapes become what `columns.encode` makes of them."""
    places, rows = np.ascontiguousarray(places), len(places)
    tags, numbers = np.empty(rows, np.uint8), np.empty(rows, np.int64)
    met = runtime.call(loops.survey, address_of(places), rows, address_of(tags), address_of(numbers))
    has_nulls, met = bool(met & 1 << packing.NONE), met & ~(1 << packing.NONE)
    if not met:
        return pl.repeat(None, rows, eager=True)
    tag = packing.FALSE if not met & ~_BOOLEANS else met.bit_length() - 1 if met.bit_count() == 1 else None
    if (column := _plain_column(runtime, places, tag, tags, numbers)) is not None:
        return column.scatter(np.flatnonzero(tags == packing.NONE), None) if has_nulls else column
    if tag == packing.EXTENSION and (tags == extensions.ROW_KEY).all():
        return columns.row_keys(rows)
    if tag == packing.EXTENSION and (column := _times(runtime, places, tags)) is not None:
        return column
    if depth < _DEEPEST and (tag in (packing.LIST, packing.DICT) or (tag == packing.TUPLE and not has_nulls)):
        items = np.empty(int(numbers.sum()) * (1 + (tag == packing.DICT)), np.int64)
        runtime.call(loops.find_items, address_of(places), rows, address_of(items))
        nested = _lists if tag == packing.LIST else _dicts if tag == packing.DICT else _tuples
        if (column := nested(runtime, items, numbers, tags == packing.NONE, depth + 1)) is not None:
            return column
    return columns.encode(objects_at(runtime, places))


def objects_at(runtime: Runtime, places: Words) -> list[Any]:
    objects: list[Any] = []
    places = np.ascontiguousarray(places)
    runtime.call_with_gil(loops.unpack_each, address_of(places), len(places), id(objects))
    return objects


def _plain_column(
    runtime: Runtime, places: Words, tag: int | None, tags: Any, numbers: Words
) -> pl.Series | None:
    if tag in (packing.INTEGER, packing.FLOAT):
        return pl.Series(numbers if tag == packing.INTEGER else numbers.view(np.float64))
    if tag == packing.FALSE:
        return pl.Series(tags == packing.TRUE)
    if tag not in (packing.TEXT, packing.BYTES):
        return None
    ends = np.cumsum(numbers)
    data = bytes(int(ends[-1]) + _SMALL)  # it is written before anything else sees it
    runtime.call(loops.gather_bytes, address_of(places), len(places), address_of(data))
    column = pl.select(pl.lit(data).bin.slice(pl.Series(ends - numbers), pl.Series(numbers))).to_series()
    return column.cast(pl.String) if tag == packing.TEXT else column


def _times(runtime: Runtime, places: Words, tags: Any) -> pl.Series | None:
    is_none, tag = tags == packing.NONE, int(tags.max())
    if tag not in _TIMES or ((tags != tag) & ~is_none).any():
        return None
    (dtype, zero), (numbers, offsets) = _TIMES[tag], np.zeros((2, len(places)), np.int64)
    runtime.call(loops.take_times, address_of(places), len(places), address_of(numbers), address_of(offsets))
    numbers -= zero + offsets * 10**6
    return times.column_of(dtype, _with_nulls(numbers, is_none), *[offsets][: len(dtype.fields) - 1])


def _with_nulls(numbers: Words, is_none: Mask) -> pl.Series:
    return pl.Series(numbers).scatter(np.flatnonzero(is_none), None) if is_none.any() else pl.Series(numbers)


def _tuples(runtime: Runtime, items: Words, counts: Words, is_none: Mask, depth: int) -> pl.Series | None:
    if not 0 < counts[0] <= columns.WIDEST_TUPLE or (counts != counts[0]).any():
        return None
    return columns.tuples([to_column(runtime, field, depth) for field in items.reshape(len(counts), -1).T])


def _lists(runtime: Runtime, items: Words, counts: Words, is_none: Mask, depth: int) -> pl.Series | None:
    inner = to_column(runtime, items, depth)
    return None if inner.dtype == columns.PICKLED else columns.lists(inner, _with_nulls(counts, is_none))


def _dicts(runtime: Runtime, items: Words, counts: Words, is_none: Mask, depth: int) -> pl.Series | None:
    """`None` where the keys are data, and no names."""
    rows, hashes = len(counts), np.empty(len(counts), np.int64)
    runtime.call(loops.hash_names, address_of(items), address_of(counts), rows, address_of(hashes))
    kinds = _with_nulls(hashes, is_none).to_frame("hash").with_row_index().drop_nulls()
    if kinds["hash"].n_unique() > columns.MOST_SHAPES:
        return None
    starts, index = 2 * (np.cumsum(counts) - counts), np.zeros(rows, np.int64)
    shapes, fields = list[tuple[str, ...]](), dict[str, Words]()
    for group in kinds.partition_by("hash"):
        alike = group["index"].to_numpy()
        if (counts[alike] != (width := counts[alike[0]])).any():
            return None
        entries = (
            items.reshape(rows, -1)
            if len(alike) == rows
            else items[starts[alike, None] + np.arange(2 * width)]
        )
        names, entries = objects_at(runtime, entries[0, ::2]), np.ascontiguousarray(entries.T)
        if names and not columns.can_name_fields(names):
            return None
        if columns.is_too_sparse(len({*fields, *names}), rows, len(items) // 2):
            return None
        for name, keys, values in zip(names, entries[::2], entries[1::2], strict=True):
            if not runtime.call(loops.are_all_alike, address_of(keys), len(keys)):
                return None
            if name not in fields:
                fields[name] = np.full(rows, address_of(_PACKED_NONE))
            fields[name][alike] = values
        index[alike] = len(shapes)
        shapes.append(tuple(names))
    made = {name: to_column(runtime, places, depth) for name, places in fields.items()}
    return columns.Dicts(made, shapes, _with_nulls(index, is_none).cast(pl.UInt16)).column()


def layout_at(address: int) -> Any:
    """For code that reads a column where it lies: a plain one's tag, a tuple of layouts, or else `None`."""
    column = Column.from_address(address)
    if column.tag == packing.TUPLE and not column.nulls and column.field_count <= LONGEST_TUPLE:
        return tuple(
            layout_at(column.fields + place * loops.COLUMN_BYTES) for place in range(column.field_count)
        )
    return column.tag if column.tag in (packing.NONE, *_PLAIN_TAGS.values()) else None


class Columns:
    """Describes columns to the runtime, and keeps their buffers alive."""

    def __init__(self, runtime: Runtime) -> None:
        self.size, self._runtime = 0, runtime
        self._kept: list[object] = []

    def address(self, column: pl.Series | Sequence[Any] | None) -> int:
        """Of a column, of the tuples that several make, or of one that is all `None`."""
        if not isinstance(column, Sequence):
            return self._array([Column() if column is None else self._described(column)])
        fields = [self._described(one) if isinstance(one, pl.Series) else self._arrow(one) for one in column]
        return self._array([Column(packing.TUPLE, fields=self._array(fields), field_count=len(fields))])

    def spans(self, data: bytes, starts: Words, ends: Words) -> int:
        """The address of a column whose texts are these stretches of UTF-8."""
        starts, ends = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(ends, np.int64)
        places = {"data": self._keep(readable(data)), "numbers": self._keep(starts), "ends": self._keep(ends)}
        return self._array([Column(packing.TEXT, is_wide=not data.isascii(), **places)])

    def _arrow(self, array: Any) -> Column:
        tag = _ARROW_TAGS.get(str(array.type))
        if tag is None or array.null_count:
            return self._described(pl.Series(array))
        if tag != packing.TEXT:
            return Column(tag, numbers=self._keep(array.to_numpy()))
        _, offsets, data = array.buffers()
        starts = np.frombuffer(offsets, np.int32 if str(array.type) == "string" else np.int64)
        starts = starts[array.offset : array.offset + len(array) + 1].astype(np.int64)
        text = padded(memoryview(data or b"")[starts[0] : starts[-1]])
        first = self._keep(text) - int(starts[0])
        return Column(tag, numbers=self._keep(starts), data=first, is_wide=not text.isascii())

    def _keep(self, data: Any) -> int:
        self._kept.append(data)
        self.size += memoryview(data).nbytes
        return address_of(data)

    def _array(self, fields: Sequence[Column]) -> int:
        self._kept.append(array := (Column * len(fields))(*fields))
        return ctypes.addressof(array)

    def _offsets(self, lengths: pl.Series) -> int:
        return self._keep(np.concatenate([[0], np.cumsum(lengths.fill_null(0).to_numpy(), dtype=np.int64)]))

    def _described(self, column: pl.Series) -> Column:
        dtype = column.dtype
        if dtype == columns.PICKLED or columns.is_varied(dtype) or not len(column):
            return self._packed(columns.decode(column))
        described = Column(nulls=self._keep(column.is_null().to_numpy()) if column.has_nulls() else 0)
        if dtype in (pl.Int64, pl.Float64, pl.Boolean):
            described.tag = _PLAIN_TAGS[dtype]
            numbers = column.fill_null(strategy="zero").to_numpy()
            described.numbers = self._keep(
                numbers.astype(np.int64) if dtype == pl.Boolean else np.ascontiguousarray(numbers)
            )
        elif dtype == pl.String:
            described.tag, described.numbers = packing.TEXT, self._offsets(column.str.len_bytes())
            text = padded(column.str.join("").cast(pl.Binary).item())
            described.data, described.is_wide = self._keep(text), not text.isascii()
        elif dtype == pl.Binary:
            described.tag, described.numbers = packing.BYTES, self._offsets(column.bin.size())
            described.data = self._keep(padded(b"".join(column.drop_nulls().to_list())))
        elif isinstance(dtype, pl.List):
            items, lengths = columns.items_of(column)
            described.tag, described.numbers = packing.LIST, self._offsets(lengths)
            described.fields = self.address(items)
        elif times.is_time(dtype):
            described.tag, zero = next((tag, zero) for tag, (kind, zero) in _TIMES.items() if kind == dtype)
            first, *offsets = column.struct.unnest()
            described.fields = self.address(
                [first + zero + offsets[0] * 10**6, *offsets] if offsets else first + zero
            )
        elif isinstance(dtype, pl.Struct):
            fields = self._fields(column)
            described.tag = packing.DICT if columns.is_dict(dtype) else packing.TUPLE
            described.fields, described.field_count = self._array(fields), len(fields)
        return described

    def _fields(self, column: pl.Series) -> list[Column]:
        fields = []
        for field in column.struct.unnest():
            if columns.is_dict(column.dtype):
                fields.append(self._packed([field.name.removeprefix(columns.FIELD_PREFIX)]))
                fields[-1].is_constant = 1
            fields.append(self._described(field))
        return fields

    def _packed(self, values: list[Any]) -> Column:
        data = self._keep(self._runtime.pack(values))
        return Column(
            tag=loops.PACKED,
            data=data,
            numbers=self._keep(value_places(self._runtime, data, len(values)) - data),
        )
