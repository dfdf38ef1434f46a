"""Pairs or rows as Parquet files. Each column has one type in all of them, which changes no value."""

from __future__ import annotations

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import reduce
from itertools import chain
from types import NoneType
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mr_magics.core import columns
from mr_magics.core.columns import times
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.formats.read.parquet import SCHEMA_KEY, holds_tuple
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.formats.schema.table import ColumnKinds, named, refusal, to_table
from mr_magics.formats.schema.values import SCALARS, are_builtin, is_missing, simpler

_GROUP_BYTES, _SAMPLE = 16 << 20, 1 << 14
_MOST_OPTIONAL_FIELDS = 200  # dicts that have more keys among them become a map, as in DuckDB
_OPTIONAL = {b"optional": b""}  # marks a struct's field that some dicts lack, until the types are settled
_NO_ENTRIES = pa.map_(pa.string(), pa.null())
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
    types = types or final_types([settle_types(frames, schema)], schema, kinds)
    layout = _layout(types, schema, kinds)
    tables = map(pa.Table.from_batches, _row_groups(frames, schema, layout))
    table = next(tables, None)
    options = {"compression": compression, "write_page_checksum": True, "use_dictionary": _repetitive(table)}
    with pq.ParquetWriter(stream, layout, **options) as writer:
        while table is not None:
            writer.write_table(table)
            table = next(tables, None)


def _repetitive(table: Any) -> list[str] | bool:
    """The columns that are worth a dictionary. Trying one for the others would take half of the time."""
    if (
        table is None
        or table.num_rows < _SAMPLE
        or any(pa.types.is_nested(kind) for kind in table.schema.types)
    ):
        return True
    sample = table.slice(0, _SAMPLE)
    return [
        name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if column.type not in _PLAIN.values() or len(column.unique()) < _SAMPLE // 2
    ]


def plain_types(schema: Schema | None, kinds: ColumnKinds) -> ColumnTypes:
    """For a result whose kinds `are_plain`, and so need no scan."""
    found = {name: next(iter(kinds[name] - {NoneType}), NoneType) for name in (schema or PAIR).names}
    return {name: _BY_TYPE[kind] for name, kind in found.items() if isinstance(kind, type)}


def settle_types(frames: Iterable[pl.DataFrame], schema: Schema | None) -> ColumnTypes:
    types = dict.fromkeys((schema or PAIR).names, pa.null())
    for pairs in frames:
        for name, column in named(to_table(pairs, schema)):
            types[name] = _checked(_widened, name, column, types[name], pairs)
    return types


def final_types(parts: Sequence[ColumnTypes], schema: Schema | None, kinds: ColumnKinds) -> ColumnTypes:
    """From those that each part has settled."""
    types, schema = {}, schema or PAIR
    for name, declared in zip(schema.names, schema.types, strict=True):
        try:
            kind = reduce(_common, (part[name] for part in parts))
        except _UNFIT as error:
            reason = f"Parquet cannot hold the column {name!r}: {error}. {_ADVICE}"
            raise TaskFailed(Failure(reason, "writer")) from None
        if declared and pa.types.is_null(kind):
            kind = _PLAIN[declared.dtype] if declared.dtype else _DECLARED[declared.name]
        types[name] = _unmarked(kind, prefers_maps=not kinds.are_rows)
    return types


def types_to_append(types: ColumnTypes, part: IO[bytes]) -> ColumnTypes:
    """Those of an earlier part. It raises `ValueError` unless they hold the new values too."""
    stored = {field.name: field.type for field in pq.read_schema(part)}
    for name, kind in types.items():
        with suppress(*_UNFIT, KeyError):
            if _common(stored[name], kind) == stored[name]:
                continue
        raise ValueError(f"its column {name!r} holds {stored.get(name)}, and the new rows have {kind}")
    return {name: stored[name] for name in types}


def _layout(fields: ColumnTypes, schema: Schema | None, kinds: ColumnKinds) -> Any:
    metadata = {SCHEMA_KEY: str(schema)} if schema else {}
    # pandas reads integers with gaps as rounded floats, unless its own metadata says otherwise.
    if gapped := [name for name, kind in fields.items() if kind == pa.int64() and kinds.has_gaps(name)]:
        nullable = {"pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        described = [{"name": name, "field_name": name, **nullable} for name in gapped]
        metadata[b"pandas"] = json.dumps({"index_columns": [], "column_indexes": [], "columns": described})
    return pa.schema(fields, metadata)


def _row_groups(frames: Iterable[pl.DataFrame], schema: Schema | None, layout: Any) -> Iterator[list[Any]]:
    group, size = [], 0
    for pairs in frames:
        table = dict(named(to_table(pairs, schema)))
        arrays = [_checked(_array, field.name, table[field.name], field.type, pairs) for field in layout]
        group.append(pa.record_batch(arrays, schema=layout))
        size += group[-1].nbytes
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _checked(
    step: Callable[[pl.Series, Any], Any], name: str, column: pl.Series, kind: Any, pairs: pl.DataFrame
) -> Any:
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
    raise refusal(pairs, "writer")(good, f"Parquet cannot hold the column {name!r}: {cause}. {_ADVICE}")


def _widened(column: pl.Series, kind: Any) -> Any:
    return _common(kind, _column_type(column))


def _column_type(column: pl.Series) -> Any:
    if column.null_count() == len(column):
        return pa.null()
    if column.dtype in _PLAIN:
        return _PLAIN[column.dtype]
    if times.is_time(column.dtype):
        return _type_of(_values(times.extremes(column)))
    if isinstance(column.dtype, pl.List):
        return pa.list_(_column_type(columns.items_of(column)[0]))
    if columns.is_tuple(column.dtype):
        return pa.struct({item.name: _column_type(item) for item in column.struct.unnest()})
    found = columns.Dicts.of(column)
    names, shapes = (found.names(), found.shapes_in_use()) if found else ([], [])
    if not found or any(map(_are_places, shapes)) or not 0 < len(names) <= _MOST_OPTIONAL_FIELDS:
        return _type_of(_values(column))
    marks = {name: None if all(name in shape for shape in shapes) else _OPTIONAL for name in names}
    return pa.struct(pa.field(name, _column_type(found.fields[name]), metadata=marks[name]) for name in names)


def _are_places(names: Collection[str]) -> bool:
    """A struct with such fields would be read as a tuple."""
    return bool(names) and all(name == str(place) for place, name in enumerate(names))


def _array(column: pl.Series, kind: Any) -> Any:
    """Column by column, as far as the dtype goes."""
    if column.null_count() == len(column):
        return pa.nulls(len(column), kind)
    if _PLAIN.get(column.dtype) == kind or (column.dtype == pl.Int64 and kind == pa.float64()):
        return column.rechunk().to_arrow().cast(kind)  # which refuses to round
    if times.is_time(column.dtype) and (kind == pa.date32() or getattr(kind, "unit", None) == "us"):
        return (
            column.struct[0]
            .cast(pl.Int32 if column.dtype == times.DATE else pl.Int64)
            .rechunk()
            .to_arrow()
            .cast(kind)
        )
    if isinstance(column.dtype, pl.List) and pa.types.is_list(kind):
        items, counts = columns.items_of(column)
        offsets = pl.concat([pl.Series([0], dtype=pl.Int32), counts.fill_null(0).cum_sum().cast(pl.Int32)])
        arrays: Any = offsets.rechunk().to_arrow(), _array(items, kind.value_type)
        return pa.ListArray.from_arrays(*arrays, kind, mask=_gaps(column))
    if columns.is_tuple(column.dtype) and holds_tuple(kind):
        arrays = map(_array, column.struct.unnest(), (field.type for field in kind))
        return pa.StructArray.from_arrays(list(arrays), fields=list(kind), mask=_gaps(column))
    if pa.types.is_struct(kind) and (found := columns.Dicts.of(column)):
        absent = columns.nulls(len(column))
        arrays = (_array(found.fields.get(field.name, absent), field.type) for field in kind)
        return pa.StructArray.from_arrays(list(arrays), fields=list(kind), mask=_gaps(found.index))
    return pa.array(_values(column), kind)


def _gaps(column: pl.Series) -> Any:
    return column.is_null().rechunk().to_arrow() if column.has_nulls() else None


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
        if first and all(isinstance(name, str) for name in first) and not _are_places(first):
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
        return [] if kind == _NO_ENTRIES else [(kind.key_type, kind.item_type)]
    is_dict = pa.types.is_struct(kind) and not holds_tuple(kind)
    return [(pa.string(), field.type) for field in kind] if is_dict else None


def _has_names(kind: Any) -> bool:
    return bool(kind == _NO_ENTRIES or (pa.types.is_struct(kind) and not holds_tuple(kind)))


def _merged(*kinds: Any) -> Any:
    """A struct with the fields of both."""
    sides = [{field.name: field for field in kind} if pa.types.is_struct(kind) else {} for kind in kinds]
    fields = []
    for name in sides[0] | sides[1]:
        both = [side[name] for side in sides if name in side]
        is_optional = len(both) == 1 or any(field.metadata for field in both)
        kind = reduce(_common, (field.type for field in both))
        fields.append(pa.field(name, kind, metadata=_OPTIONAL if is_optional else None))
    return pa.struct(fields) if fields else _NO_ENTRIES


def _as_map(struct: Any) -> Any:
    """Unless its fields have no type in common."""
    with suppress(*_UNFIT):
        return pa.map_(pa.string(), reduce(_common, (field.type for field in struct)))
    return struct


def _unmarked(kind: Any, prefers_maps: bool) -> Any:
    """A map gives back just the keys that each dict had. A struct lets other tools name its fields."""
    if pa.types.is_struct(kind) and prefers_maps and any(field.metadata for field in kind):
        kind = _as_map(kind)
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _unmarked(field.type, prefers_maps) for field in kind})
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _unmarked(kind.item_type, prefers_maps))
    return pa.list_(_unmarked(kind.value_type, prefers_maps)) if pa.types.is_list(kind) else kind


def _common(one: Any, other: Any) -> Any:
    """A type for the values of both. Tuples of different lengths make a list."""
    types = pa.types
    if types.is_null(other) or (not types.is_nested(one) and one == other):
        return one
    if types.is_null(one):
        return other
    if types.is_struct(one) and types.is_struct(other) and sorted(one.names) == sorted(other.names):
        return _merged(one, other)
    if _has_names(one) and _has_names(other):
        merged = _merged(one, other)
        return _as_map(merged) if merged.num_fields > _MOST_OPTIONAL_FIELDS else merged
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
