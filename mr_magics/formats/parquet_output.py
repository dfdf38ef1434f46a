"""Pairs as a Parquet file. A first pass finds one type for each column that changes no value."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mr_magics import columns
from mr_magics.formats.parquet import holds_tuple
from mr_magics.formats.schema import PAIR, Schema
from mr_magics.formats.table import refusal, to_table

_GROUP_BYTES = 16 << 20
_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError, RecursionError)
_PLAIN = {
    pl.String(): pa.string(),
    pl.Int64(): pa.int64(),
    pl.Float64(): pa.float64(),
    pl.Boolean(): pa.bool_(),
    pl.Binary(): pa.binary(),
    pl.Null(): pa.null(),
}


def write_parquet(
    frames: Iterable[pl.DataFrame], stream: IO[bytes], compression: str, schema: Schema | None
) -> None:
    layout = _settle_types(frames, schema)
    with pq.ParquetWriter(stream, layout, compression=compression, write_page_checksum=True) as writer:
        for group in _row_groups(frames, schema, layout):
            writer.write_table(pa.Table.from_batches(group))


def _settle_types(frames: Iterable[pl.DataFrame], schema: Schema | None) -> Any:
    fields = schema or PAIR
    kinds = {
        name: _PLAIN[kind.dtype] if kind and kind.dtype else pa.null()
        for name, kind in zip(fields.names, fields.types, strict=True)
    }
    for pairs in frames:
        for column in to_table(pairs, schema):
            kinds[column.name] = _checked(_widened, column, kinds[column.name], pairs)
    return pa.schema(kinds)


def _row_groups(frames: Iterable[pl.DataFrame], schema: Schema | None, layout: Any) -> Iterator[list[Any]]:
    group, size = [], 0
    for pairs in frames:
        table = to_table(pairs, schema)
        arrays = [_checked(_array, table[field.name], field.type, pairs) for field in layout]
        group.append(pa.record_batch(arrays, schema=layout))
        size += group[-1].nbytes
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _checked(step: Callable[[pl.Series, Any], Any], column: pl.Series, kind: Any, pairs: pl.DataFrame) -> Any:
    """The step's result. If it fails, the refusal names the first row that makes it fail."""
    try:
        return step(column, kind)
    except _UNFIT as error:
        cause = error
    good, bad = 0, len(column)
    while bad - good > 1:
        try:
            step(column[: (middle := (good + bad) // 2)], kind)
            good = middle
        except _UNFIT as error:
            bad, cause = middle, error
    raise refusal(pairs, "writer")(
        good,
        f"Parquet cannot hold the column {column.name!r}: {cause}. "
        "Emit one type, declare it in the schema, or write --output-format jsonl.",
    )


def _widened(column: pl.Series, kind: Any) -> Any:
    return _common(
        kind, _type_of(columns.decode(column)) if column.dtype.is_nested() else _PLAIN[column.dtype]
    )


def _array(column: pl.Series, kind: Any) -> Any:
    if _PLAIN.get(column.dtype) == kind:
        return column.rechunk().to_arrow().cast(kind)
    return pa.array(columns.decode(column), kind)


def _shape(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple, len(value)
    if isinstance(value, dict):
        return dict, tuple(value)
    return type(value), getattr(value, "tzinfo", None)


def _type_of(values: Iterable[Any]) -> Any:
    alike = defaultdict(list)
    for value in values:
        alike[_shape(value)].append(value)
    return reduce(_common, map(_type_of_alike, alike.values()), pa.null())


def _type_of_alike(values: Sequence[Any]) -> Any:
    first = values[0]
    if isinstance(first, tuple) and first:
        return pa.struct(
            {str(place): _type_of(items) for place, items in enumerate(zip(*values, strict=True))}
        )
    if isinstance(first, tuple | list | set | np.ndarray):
        return pa.list_(_type_of(chain.from_iterable(values)))
    if isinstance(first, dict):
        items = [_type_of(items) for items in zip(*map(dict.values, values), strict=True)]
        if first and all(isinstance(name, str) for name in first) and next(iter(first)) != "0":
            return pa.struct(zip(first, items, strict=True))
        return pa.map_(_type_of(first) if first else pa.string(), reduce(_common, items, pa.null()))
    if isinstance(first, dt.time) and first.tzinfo:
        raise TypeError("it has no time of day with a zone")
    kind = pa.array(values).type
    if pa.types.is_timestamp(kind) and any(getattr(value, "nanosecond", 0) for value in values):
        return pa.timestamp("ns", kind.tz)
    return pa.int64() if pa.types.is_integer(kind) else pa.float64() if pa.types.is_floating(kind) else kind


def _item_types(kind: Any) -> list[Any] | None:
    if pa.types.is_list(kind):
        return [kind.value_type]
    return [field.type for field in kind] if holds_tuple(kind) else None


def _entry_types(kind: Any) -> list[tuple[Any, Any]] | None:
    if pa.types.is_map(kind):
        return [] if kind == pa.map_(pa.string(), pa.null()) else [(kind.key_type, kind.item_type)]
    is_dict = pa.types.is_struct(kind) and not holds_tuple(kind)
    return [(pa.string(), field.type) for field in kind] if is_dict else None


def _common(one: Any, other: Any) -> Any:
    """A type for the values of both. Tuples of different lengths make a list, and unlike dicts a map."""
    types = pa.types
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if types.is_struct(one) and types.is_struct(other) and sorted(one.names) == sorted(other.names):
        return pa.struct({field.name: _common(field.type, other.field(field.name).type) for field in one})
    if (items := _item_types(one)) and (more_items := _item_types(other)):
        return pa.list_(reduce(_common, items + more_items))
    if (entries := _entry_types(one)) is not None and (more := _entry_types(other)) is not None:
        return pa.map_(*(reduce(_common, kinds) for kinds in zip(*entries, *more, strict=True)))
    if {one, other} == {pa.int64(), pa.float64()}:
        return pa.float64()
    if types.is_timestamp(one) and types.is_timestamp(other) and bool(one.tz) == bool(other.tz):
        return pa.timestamp(
            "ns" if "ns" in (one.unit, other.unit) else "us", one.tz if one.tz == other.tz else "UTC"
        )
    if types.is_decimal(one) and types.is_decimal(other):
        schemas = [pa.schema({"number": kind}) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    raise TypeError(f"it has values of both {one} and {other}")
