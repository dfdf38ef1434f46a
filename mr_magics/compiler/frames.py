"""Packed values to and from columns."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.compiler.native.memory import Runtime, address_of, padded
from mr_magics.compiler.native.runtime import columns as loops
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.columns import Column
from mr_magics.core import columns
from mr_magics.formats.records import can_name_fields

Words = npt.NDArray[np.int64]
_BOOLEANS = 1 << packing.FALSE | 1 << packing.TRUE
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
    if not has_nulls and depth < _DEEPEST and tag in (packing.TUPLE, packing.LIST, packing.DICT):
        items = np.empty(int(numbers.sum()) * (1 + (tag == packing.DICT)), np.int64)
        runtime.call(loops.find_items, address_of(places), rows, address_of(items))
        if (column := _nested_column(runtime, tag, numbers, items, depth + 1)) is not None:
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


def _nested_column(runtime: Runtime, tag: int, counts: Words, items: Words, depth: int) -> pl.Series | None:
    if tag == packing.LIST:
        inner = to_column(runtime, items, depth)
        return (
            None if inner.dtype.is_nested() and not columns.is_plain(inner.dtype) else _lists(inner, counts)
        )
    if not 0 < counts[0] <= columns.WIDEST_TUPLE or (counts != counts[0]).any():
        return None
    fields = items.reshape(len(counts), -1).T
    if tag == packing.TUPLE:
        return columns.tuples([to_column(runtime, field, depth) for field in fields])
    names = objects_at(runtime, fields[::2, 0])
    keys = (np.ascontiguousarray(field) for field in fields[::2])
    if not can_name_fields(names) or not all(
        runtime.call(loops.are_all_alike, address_of(k), len(k)) for k in keys
    ):
        return None
    return columns.dicts(
        {name: to_column(runtime, field, depth) for name, field in zip(names, fields[1::2], strict=True)}
    )


def _lists(items: pl.Series, counts: Words) -> pl.Series:
    owners = pl.Series(np.repeat(np.arange(len(counts)), counts)).set_sorted()
    filled = (
        pl.DataFrame({"row": owners, "items": items})
        .group_by("row", maintain_order=True)
        .agg("items")["items"]
    )
    if counts.all():
        return filled
    empty = pl.Series([[]], dtype=filled.dtype)
    return pl.concat([filled, empty]).gather(np.where(counts, np.cumsum(counts > 0) - 1, len(filled)))


class Columns:
    """Describes columns to the runtime, and keeps their buffers alive."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kept: list[object] = []

    def address(self, column: pl.Series) -> int:
        return self._array([self._described(column)])

    def _keep(self, data: Any) -> int:
        self._kept.append(data)
        return address_of(data)

    def _array(self, fields: Sequence[Column]) -> int:
        self._kept.append(array := (Column * len(fields))(*fields))
        return ctypes.addressof(array)

    def _offsets(self, lengths: pl.Series) -> int:
        return self._keep(np.concatenate([[0], np.cumsum(lengths.fill_null(0).to_numpy(), dtype=np.int64)]))

    def _described(self, column: pl.Series) -> Column:
        dtype = column.dtype
        if dtype == columns.PICKLED or not len(column):
            return self._packed(columns.decode(column))
        described = Column(nulls=self._keep(column.is_null().to_numpy()) if column.has_nulls() else 0)
        if dtype in (pl.Int64, pl.Float64, pl.Boolean):
            described.tag = (
                packing.INTEGER
                if dtype == pl.Int64
                else packing.FLOAT
                if dtype == pl.Float64
                else packing.FALSE
            )
            numbers = column.fill_null(strategy="zero").to_numpy()
            described.numbers = self._keep(
                numbers.astype(np.int64) if dtype == pl.Boolean else np.ascontiguousarray(numbers)
            )
        elif dtype == pl.String:
            described.tag, described.numbers = packing.TEXT, self._offsets(column.str.len_bytes())
            described.data = self._keep(padded(column.str.join("").cast(pl.Binary).item()))
        elif dtype == pl.Binary:
            described.tag, described.numbers = packing.BYTES, self._offsets(column.bin.size())
            described.data = self._keep(padded(b"".join(column.drop_nulls().to_list())))
        elif isinstance(dtype, pl.List):
            lengths = column.list.len()
            described.tag, described.numbers = packing.LIST, self._offsets(lengths)
            described.fields = self.address(column.filter(lengths > 0).explode())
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
