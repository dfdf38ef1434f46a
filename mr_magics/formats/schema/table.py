"""Pairs or rows as the named columns of a schema, and those tables as one pandas DataFrame.

A column gets a native dtype only if that changes no value.
"""

from __future__ import annotations

import datetime as dt
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.columns import EXACT_IN_A_FLOAT
from mr_magics.core.columns.times import AWARE, DATE, DURATION, NAIVE, extremes, is_time
from mr_magics.core.errors import Failure, TaskFailed, brief
from mr_magics.core.pickling import freeze
from mr_magics.formats.schema.fields import MISFITS, PAIR, FieldType, Schema
from mr_magics.formats.schema.values import is_missing, pandas_type

if TYPE_CHECKING:
    import pandas as pd


Refuse = Callable[[int, str], BaseException]  # from a row and a reason


_TYPES = {dtype: kind for kind, dtype in columns.PLAIN.items()}
_NULLABLE = {int: "Int64", float: "Float64", bool: "boolean"}
_NUMPY = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQfdgFDG")
_UNITS = ("s", "ms", "us", "ns")
_ZONE_MODULES = ("datetime", "zoneinfo", "pytz", "dateutil")
_MANY_OBJECTS = 10_000
_NAT = "NaT"
_ALREADY = {"date": (DATE,), "timedelta": (DURATION,), "datetime": (NAIVE, AWARE)}
_MOST_SPARSE_FIELDS = 2000
_MIXED = "The result has both rows and pairs. Emit only dicts, or only pairs."
_NEAR_YEARS, _DAYS_IN_NANOSECONDS = range(1678, 2262), 106_000  # what 64 bits of nanoseconds hold


def refusal(pairs: pl.DataFrame, role: str) -> Refuse:
    def refuse(row: int, reason: str) -> TaskFailed:
        pair = columns.decode_pairs(pairs.slice(row, 1))[0]
        shown = f"row is {brief(pair[1])}" if are_rows(pairs) else f"pair is {brief(pair)}"
        return TaskFailed(Failure(f"{reason}\nThe {shown}.", role, pair=freeze(pair)))

    return refuse


def are_rows(pairs: pl.DataFrame) -> bool:
    return pairs["key"].dtype == columns.ROW_KEYS


def named(table: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    """Its columns, which lose their names: Polars would take one such as "^a$" for a pattern."""
    return ((column.name, column.alias("")) for column in table)


def to_table(pairs: pl.DataFrame, schema: Schema | None) -> pl.DataFrame:
    """One column for each name, in the encoding of `columns`. Without a schema, rows bring theirs."""
    if are_rows(pairs):
        fields = row_fields(pairs, schema.names if schema else None)
        if schema and fields:
            return typed_table(list(fields.values()), schema, refusal(pairs, "schema"))
        return pl.DataFrame(fields) if fields else pl.DataFrame(height=pairs.height)
    if columns.mixes_rows_and_pairs(pairs["key"]):
        raise TaskFailed(Failure(_MIXED))
    if schema is None:
        return pairs if pairs.width == 2 else pairs.select("key", "value")
    refuse = refusal(pairs, "schema")
    items = [pairs["key"], pairs["value"]]
    if len(schema.names) != 2:
        items = _spread_columns(items[0], items[1], schema) or _spread_rows(pairs, schema, refuse)
    return typed_table(items, schema, refuse)


def row_fields(rows: pl.DataFrame, names: Sequence[str] | None) -> dict[str, pl.Series]:
    """Those named, or else all as first seen. A field is null in the rows that lack it."""
    if found := columns.Dicts.of(rows["value"]):
        absent = columns.nulls(rows.height)
        return {name: found.fields.get(name, absent) for name in (found.names() if names is None else names)}
    records = columns.decode(rows["value"])
    if names is None:
        names = list(dict.fromkeys(chain.from_iterable(records)))
        if names and not columns.can_name_fields(names):
            row = next(
                row for row, one in enumerate(records) if one and not columns.can_name_fields(list(one))
            )
            raise refusal(rows, "")(row, "The names of a row's fields must be plain text.")
        if len(names) > _MOST_SPARSE_FIELDS and len(names) * len(records) > 4 * sum(map(len, records)):
            reason = f"The rows have over {_MOST_SPARSE_FIELDS:,} different fields, of which each has few."
            raise refusal(rows, "")(0, f"{reason} Put such a dict in a field, or pick fields with a schema.")
    return {name: columns.encode_nested([record.get(name) for record in records]) for name in names}


def typed_table(fields: Sequence[pl.Series], schema: Schema, refuse: Refuse) -> pl.DataFrame:
    return pl.DataFrame(
        {
            name: _converted(field.alias(""), name, kind, refuse) if kind else field
            for field, name, kind in zip(fields, schema.names, schema.types, strict=True)
        }
    )


def _column_items(column: pl.Series) -> list[pl.Series] | None:
    """The items of every row, if the dtype alone says what they are."""
    if columns.is_tuple(column.dtype):
        return None if column.has_nulls() else column.struct.unnest().get_columns()
    return None if column.dtype == columns.PICKLED else [column]


def _spread_columns(keys: pl.Series, values: pl.Series, schema: Schema) -> list[pl.Series] | None:
    if keys.null_count() == len(keys):
        key_items: list[pl.Series] | None = []
    else:
        key_items = None if keys.has_nulls() or isinstance(keys.dtype, pl.List) else _column_items(keys)
    value_items = _column_items(values)
    if key_items is None or value_items is None:
        return None
    if len(key_items) == len(schema.names) and values.dtype == pl.Null:
        return key_items
    return key_items + value_items if len(key_items + value_items) == len(schema.names) else None


def key_items(key: Any) -> tuple[Any, ...]:
    return () if key is None else tuple(key) if isinstance(key, tuple | list) else (key,)


def _spread_rows(pairs: pl.DataFrame, schema: Schema, refuse: Refuse) -> list[pl.Series]:
    count = len(schema.names)
    rows = []
    for row, (key, value) in enumerate(columns.decode_pairs(pairs)):
        items = key_items(key)
        room = count - len(items)
        # A list is one item where there is room for just one. JavaScript has nothing else for a tuple.
        if isinstance(value, tuple) or (isinstance(value, list) and room != 1):
            items += tuple(value)
        elif value is not None or room:
            items += (value,)
        if len(items) != count:
            raise refuse(row, f"The schema '{schema}' names {count} fields, but a pair has {len(items)}.")
        rows.append(items)
    return [columns.encode(field) for field in (zip(*rows, strict=True) if rows else [()] * count)]


def _cast(column: pl.Series, dtype: pl.DataType | None) -> pl.Series | None:
    """The usual conversions, a column at a time. `None` leaves it to the rule for single values."""
    if dtype is None:
        return None
    if column.dtype == dtype:
        return column
    change: tuple[object, object] = column.dtype, dtype
    if column.dtype == pl.Null or change in ((pl.Int64, pl.String), (pl.String, pl.Binary)):
        return column.cast(dtype)
    if column.dtype == pl.Binary:
        try:
            return _cast(column.cast(pl.String), dtype)
        except pl.exceptions.PolarsError:
            return None
    if change == (pl.String, pl.Int64):
        fits = column.str.contains(r"^[+-]?[0-9]{1,18}$")
    elif change == (pl.String, pl.Float64):
        fits = column.str.contains(r"^[+-]?[0-9]{1,15}(\.[0-9]{1,30})?$")
    elif change in ((pl.Int64, pl.Float64), (pl.Float64, pl.Int64)):
        fits = column.is_between(-EXACT_IN_A_FLOAT, EXACT_IN_A_FLOAT) & (column == column.floor())
    else:
        return None
    return column.cast(dtype) if fits.all() else None


def _converted(column: pl.Series, name: str, kind: FieldType, refuse: Refuse) -> pl.Series:
    if column.dtype in _ALREADY.get(kind.name, ()):
        return column
    if (cast := _cast(column, kind.dtype)) is not None:
        return cast
    values = columns.decode(column)
    for row, value in enumerate(values):
        try:
            values[row] = None if is_missing(value) else kind.convert(value)
        except MISFITS:
            reason = f"{brief(value)} does not fit {name}:{kind.name}. Change the value or the schema."
            raise refuse(row, reason) from None
    return columns.encode(values)


@dataclass(frozen=True)
class _Time:
    """Moments or durations that share a dtype."""

    dtype: str
    unit: str = "us"
    is_far: bool = False  # beyond what nanoseconds reach
    zone: str | None = None
    tzinfo: dt.tzinfo | None = field(default=None, compare=False)  # if pandas knows the zone


_time = cache(_Time)

Kind = type | _Time | str
"""A type that has a native dtype, a `_Time`, NaT, or `object` for all else."""


@dataclass(frozen=True)
class ColumnKinds:
    """What some rows of a result hold: their columns as first seen, each with the kinds of its values."""

    by_name: Mapping[str, frozenset[Kind]] = field(default_factory=dict)
    are_rows: bool | None = None  # until there are any

    def extended(self, pairs: pl.DataFrame, schema: Schema | None) -> ColumnKinds:
        """With these after them. A pair that does not fit the schema fails the job here."""
        by_name = {  # once a column holds objects, no value matters
            name: self[name] if object in self[name] else frozenset(kinds_in(column))
            for name, column in named(to_table(pairs, schema))
        }
        return self | ColumnKinds(by_name, are_rows(pairs)) if pairs.height else self

    def __or__(self, later: ColumnKinds) -> ColumnKinds:
        if self.are_rows is None or later.are_rows is None:
            return later if self.are_rows is None else self
        if self.are_rows != later.are_rows:
            raise TaskFailed(Failure(_MIXED))
        absent, names = frozenset[Kind]({NoneType}), {**self.by_name, **later.by_name}
        by_name = {name: self.by_name.get(name, absent) | later.by_name.get(name, absent) for name in names}
        return ColumnKinds(by_name, self.are_rows)

    def __getitem__(self, name: str) -> frozenset[Kind]:
        return self.by_name.get(name, frozenset())

    def schema(self, declared: Schema | None) -> Schema | None:
        """The columns of the result, unless they are just `key` and `value`."""
        return declared or (Schema.untyped(self.by_name) if self.are_rows else None)

    @property
    def are_plain(self) -> bool:
        """Whether each column is known to hold one of the plain types, and perhaps `None`."""
        present = [kinds - {NoneType} for kinds in self.by_name.values()]
        return bool(present) and all(len(kinds) <= 1 and kinds <= columns.PLAIN.keys() for kinds in present)

    def has_gaps(self, name: str) -> bool:
        return NoneType in self[name]

    def has_values(self, name: str) -> bool:
        return bool(self[name] - {NoneType, _NAT})


UNSEEN = ColumnKinds()
_DECLARED_TIMES = {"datetime": _Time("datetime64"), "timedelta": _Time("timedelta64")}


def kinds_in(column: pl.Series) -> set[Kind]:
    """It unpickles a column only if the first value leaves its dtype open."""
    if not column.dtype.is_nested():
        present = {_TYPES[column.dtype]} if column.null_count() < len(column) else set()
        return {*present, NoneType} if column.has_nulls() else {*present}
    if is_time(column.dtype):
        return _kinds_of(columns.decode(extremes(column)))
    if column.dtype != columns.PICKLED or object in _kinds_of(columns.decode(column[:1])):
        return {object}
    return _kinds_of(columns.decode(column))


def _kinds_of(values: Sequence[Any]) -> set[Kind]:
    types = set(map(type, values))
    present = types - {NoneType}
    if present <= _NUMPY or present <= columns.PLAIN.keys():
        is_unfit = len(present) > 1 or (present <= {int, str} and _needs_pickles(values, present))
        return {object} if is_unfit else {*types}
    if present == {dt.datetime}:  # one of each zone will do
        values = list(
            {value and (id(value.tzinfo), value.year in _NEAR_YEARS): value for value in values}.values()
        )
    kinds: set[Kind] = set()
    for value in values:
        if (kind := _time_kind(value)) is object:
            return {object}
        kinds.add(kind)
    return kinds


def _needs_pickles(values: Sequence[Any], present: set[type]) -> bool:
    return any(columns.of_type(values, kind).dtype.is_nested() for kind in present)


def _time_kind(value: Any) -> Kind:
    name = "" if type(value) is dt.datetime else pandas_type(value)
    unit = value.unit if name in ("Timestamp", "Timedelta") else "us"
    if type(value) is dt.datetime or name == "Timestamp":
        is_far, zone = value.year not in _NEAR_YEARS, value.tzinfo
        if zone is None:
            return _time("datetime64", unit, is_far)
        return _Time("datetime64", unit, is_far, *_zone(zone))
    if (type(value) is dt.timedelta or name == "Timedelta") and abs(value.days) < 1000 * _DAYS_IN_NANOSECONDS:
        return _time("timedelta64", unit, abs(value.days) >= _DAYS_IN_NANOSECONDS)
    return NoneType if value is None else _NAT if name == "NaTType" else object


def _zone(zone: dt.tzinfo) -> tuple[str, dt.tzinfo | None]:
    module = type(zone).__module__.partition(".")[0]
    if module not in _ZONE_MODULES or type(zone).__name__ == "tzlocal":
        return "another", None
    return str(zone) if module == "pytz" else repr(zone), zone  # pytz has an object for each offset


def dtype_of(kinds: Set[Kind], declared: FieldType | None) -> Any:
    """`None` stays `None`, except that a declared number, boolean or time gets pandas' missing value."""
    import pandas as pd

    present, has_gaps = set(kinds) - {NoneType}, NoneType in kinds
    if declared and not present:
        present = {_TYPES[declared.dtype] if declared.dtype else _DECLARED_TIMES.get(declared.name, object)}
    times = [kind for kind in present if isinstance(kind, _Time)]
    if times and present <= {*times, _NAT} and (declared or not has_gaps):
        return _time_dtype(times, declared is not None)
    only = present.pop() if len(present) == 1 else object
    if has_gaps:
        return pd.api.types.pandas_dtype(_NULLABLE.get(only, object) if declared else object)  # type: ignore[arg-type]
    if only is str:
        return pd.Series([""]).dtype  # object before pandas 3
    return np.dtype(only if only in _NUMPY else {int: np.int64, float: float, bool: bool}.get(only, object))  # type: ignore[arg-type]


def _time_dtype(times: list[_Time], declared: bool) -> Any:
    import pandas as pd

    first, zones = times[0], {time.zone for time in times}
    unit: Any = max([time.unit for time in times] + ["us"] * declared, key=_UNITS.index)
    is_one_zone = len(zones) == 1 and first.tzinfo is not None
    if len({time.dtype for time in times}) > 1 or (unit == "ns" and any(time.is_far for time in times)):
        return np.dtype(object)
    if zones == {None}:
        return np.dtype(f"{first.dtype}[{unit}]")
    if None in zones or not (declared or is_one_zone):
        return np.dtype(object)
    return pd.DatetimeTZDtype(unit, first.tzinfo if is_one_zone else "UTC")


def to_pandas(
    tables: Iterable[pl.DataFrame], schema: Schema | None, kinds: ColumnKinds = UNSEEN
) -> pd.DataFrame:
    """`kinds` are those of the whole result, if the tables are only a part of it."""
    import pandas as pd

    filled = [(dict(named(table)), table.height) for table in tables if table.height]
    schema = kinds.schema(schema) or (
        Schema.untyped({name: None for table, _ in filled for name in table}) if filled else PAIR
    )
    fields = {
        name: to_series(
            [table[name] if name in table else columns.nulls(height) for table, height in filled],
            declared,
            kinds[name],
        )
        for name, declared in zip(schema.names, schema.types, strict=True)
    }
    return pd.DataFrame(fields, pd.RangeIndex(sum(height for _, height in filled)), copy=False)


def to_series(
    parts: list[pl.Series], declared: FieldType | None, kinds: Set[Any] = frozenset()
) -> pd.Series[Any]:
    import pandas as pd

    stored = {part.dtype for part in parts} - {pl.Null()}
    if len(stored) <= 1 and not any(dtype.is_nested() for dtype in stored):
        common = stored.pop() if stored else pl.Null()
        column = pl.concat([part.alias("").cast(common) for part in parts] or [pl.Series(dtype=common)])
        dtype = dtype_of(kinds or kinds_in(column), declared)
        if common != pl.Null and not _is_object(dtype):
            return _from_column(column, dtype)
        values = column.to_list()
    elif len(stored) == 1 and is_time(*stored):
        column = columns.stacked([part.alias("") for part in parts])
        if not _is_object(dtype := dtype_of(kinds or kinds_in(column), declared)):
            return _from_times(column, dtype)
        values = columns.decode(column)
    elif any(map(columns.is_container, stored)):
        return _objects(chain.from_iterable(map(columns.decode, parts)), sum(map(len, parts)))
    else:
        values = [value for part in parts for value in columns.decode(part)]
        dtype = dtype_of(kinds or _kinds_of(values), declared)
    if _is_object(dtype):
        return _objects(values, len(values))
    if isinstance(dtype, pd.DatetimeTZDtype):
        moments = pd.DatetimeIndex(values, dtype=f"datetime64[{dtype.unit}, UTC]")
        return pd.Series(moments.tz_convert(dtype.tz))
    if dtype == pd.Float64Dtype():  # pandas would take NaN for a missing value
        return _from_column(columns.of_type(values, float), dtype)
    if dtype.kind == "m" and set(map(type, values)) <= {dt.timedelta, NoneType}:
        return pd.Series(np.array(values, dtype))  # pandas 2 would go by way of nanoseconds, and overflow
    return pd.Series(values, dtype=dtype)


def _objects(values: Iterable[Any], count: int) -> pd.Series[Any]:
    """The collector would walk the new tuples and lists again and again, and find no garbage."""
    import pandas as pd

    was_on = gc.isenabled()
    gc.disable()
    try:
        return pd.Series(np.fromiter(values, object, count), dtype=object, copy=False)
    finally:
        if count > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # which leaves them in the oldest generation
        if was_on:
            gc.enable()


def _is_object(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def _from_column(column: pl.Series, dtype: Any) -> pd.Series[Any]:
    import pandas as pd

    if isinstance(dtype, np.dtype):
        return pd.Series(column.to_numpy(writable=True), copy=False)
    if isinstance(dtype, pd.StringDtype):
        return pd.Series(dtype.__from_arrow__(column.to_arrow()))  # type: ignore[attr-defined]
    filled = column.fill_null(strategy="zero").to_numpy(writable=True)
    return pd.Series(dtype.construct_array_type()(filled, column.is_null().to_numpy(writable=True)))


def _from_times(column: pl.Series, dtype: Any) -> pd.Series[Any]:
    import pandas as pd

    numbers = column.struct[0].fill_null(pd.NaT.value).to_numpy(writable=True)
    series: pd.Series[Any] = pd.Series(numbers.view(f"{dtype.kind}8[us]"), copy=False)
    return (series.dt.tz_localize("UTC") if isinstance(dtype, pd.DatetimeTZDtype) else series).astype(dtype)
