"""Pairs as Parquet files. Each column has one type in all of them, which changes no value."""

from __future__ import annotations

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import reduce
from itertools import chain
from types import NoneType
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mr_magics.core import columns
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.formats.read.parquet import SCHEMA_KEY, holds_tuple
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.formats.schema.table import ColumnKinds, are_plain, refusal, to_table
from mr_magics.formats.schema.values import SCALARS, are_builtin, is_missing, simpler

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
_BY_TYPE = {kind: _PLAIN[dtype] for kind, dtype in columns.PLAIN.items()}
_DECLARED = {  # for a column in which no value shows more
    "datetime": pa.timestamp("us"),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timedelta": pa.duration("us"),
    **dict.fromkeys(("decimal", "bigdecimal"), pa.decimal128(38, 0)),
    **dict.fromkeys(("list", "bag", "tuple", "set"), pa.list_(pa.null())),
    **dict.fromkeys(("dict", "map"), pa.map_(pa.string(), pa.null())),
}
_ADVICE = "Emit one type, declare it in the schema, or write --output-format jsonl."

ColumnTypes = dict[str, Any]


def write_parquet(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    compression: str,
    schema: Schema | None,
    kinds: ColumnKinds,
    types: ColumnTypes | None,
) -> None:
    """Without the `types` of the whole result, this part settles its own."""
    layout = _layout(types or _plain_types(schema, kinds) or settle_types(frames, schema), schema, kinds)
    with pq.ParquetWriter(stream, layout, compression=compression, write_page_checksum=True) as writer:
        for group in _row_groups(frames, schema, layout):
            writer.write_table(pa.Table.from_batches(group))


def _plain_types(schema: Schema | None, kinds: ColumnKinds) -> ColumnTypes | None:
    if not are_plain(kinds):
        return None
    found = {name: _BY_TYPE[kind] for name, kind in kinds if isinstance(kind, type) and kind is not NoneType}
    return {name: found.get(name, pa.null()) for name in (schema or PAIR).names}


def settle_types(frames: Iterable[pl.DataFrame], schema: Schema | None) -> ColumnTypes:
    types = dict.fromkeys((schema or PAIR).names, pa.null())
    for pairs in frames:
        for column in to_table(pairs, schema):
            types[column.name] = _checked(_widened, column, types[column.name], pairs)
    return types


def common_types(parts: Sequence[ColumnTypes]) -> ColumnTypes:
    types = {}
    for name in parts[0]:
        try:
            types[name] = reduce(_common, (part[name] for part in parts))
        except _UNFIT as error:
            reason = f"Parquet cannot hold the column {name!r}: {error}. {_ADVICE}"
            raise TaskFailed(Failure(reason, "writer")) from None
    return types


def _layout(types: ColumnTypes, schema: Schema | None, kinds: ColumnKinds) -> Any:
    fields, metadata = dict(types), {}
    for name, declared in zip(schema.names, schema.types, strict=True) if schema else ():
        if declared and pa.types.is_null(fields[name]):
            fields[name] = _PLAIN[declared.dtype] if declared.dtype else _DECLARED[declared.name]
    if schema:
        metadata[SCHEMA_KEY] = str(schema)
    # pandas reads integers with gaps as rounded floats, unless its own metadata says otherwise.
    if gapped := [name for name, kind in fields.items() if kind == pa.int64() and (name, NoneType) in kinds]:
        nullable = {"pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        described = [{"name": name, "field_name": name, **nullable} for name in gapped]
        metadata[b"pandas"] = json.dumps({"index_columns": [], "column_indexes": [], "columns": described})
    return pa.schema(fields, metadata)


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
        good, f"Parquet cannot hold the column {column.name!r}: {cause}. {_ADVICE}"
    )


def _widened(column: pl.Series, kind: Any) -> Any:
    if column.null_count() == len(column):
        return kind
    return _common(kind, _type_of(_values(column)) if column.dtype.is_nested() else _PLAIN[column.dtype])


def _array(column: pl.Series, kind: Any) -> Any:
    if _PLAIN.get(column.dtype) == kind:
        return column.rechunk().to_arrow().cast(kind)
    return pa.array(_values(column), kind)


def _values(column: pl.Series) -> list[Any]:
    values = columns.decode(column)
    return values if are_builtin(values) else list(map(_storable, values))


def _storable(value: Any) -> Any:
    if value is None or (
        isinstance(value, SCALARS) and not isinstance(value, Enum) and not is_missing(value)
    ):
        return value
    if isinstance(value, Mapping):
        stored = {_storable(key): _storable(item) for key, item in value.items()}
        if len(stored) < len(value):
            raise ValueError("two keys of a dict would be stored alike")
        return stored
    if isinstance(value, tuple | list | set | frozenset):
        return (tuple if isinstance(value, tuple) else list)(map(_storable, value))
    return _storable(simpler(value))


def _shape(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple, len(value)
    if isinstance(value, dict):
        return dict, tuple(value)
    zone = getattr(value, "tzinfo", None)
    return type(value), zone and repr(zone)  # dateutil's have no hash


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
    if isinstance(first, tuple | list | set):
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
    if pa.types.is_duration(kind) and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.duration("ns")
    return kind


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
    if types.is_duration(one) and types.is_duration(other):
        return pa.duration("ns")
    if types.is_decimal(one) and types.is_decimal(other):
        schemas = [pa.schema({"number": kind}) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    raise TypeError(f"it has values of both {one} and {other}")
