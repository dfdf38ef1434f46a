"""Pairs as the named columns of a schema."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.columns import EXACT_IN_A_FLOAT
from mr_magics.errors import Failure, TaskFailed, brief
from mr_magics.formats.fieldtypes import MISFITS, FieldType
from mr_magics.formats.schema import Schema
from mr_magics.formats.values import is_missing
from mr_magics.pickling import freeze

Refuse = Callable[[int, str], BaseException]  # from a row and a reason


def refusal(pairs: pl.DataFrame, role: str) -> Refuse:
    def refuse(row: int, reason: str) -> TaskFailed:
        pair = columns.decode_pairs(pairs.slice(row, 1))[0]
        return TaskFailed(Failure(f"{reason}\nThe pair is {brief(pair)}.", role, pair=freeze(pair)))

    return refuse


def to_table(pairs: pl.DataFrame, schema: Schema | None) -> pl.DataFrame:
    """One column for each name, in the encoding of `columns`."""
    if schema is None:
        return pairs if pairs.width == 2 else pairs.select("key", "value")
    refuse = refusal(pairs, "schema")
    fields = [pairs["key"], pairs["value"]]
    if len(schema.names) != 2:
        fields = _spread_columns(fields[0], fields[1], schema) or _spread_rows(pairs, schema, refuse)
    return typed_table(fields, schema, refuse)


def typed_table(fields: Sequence[pl.Series], schema: Schema, refuse: Refuse) -> pl.DataFrame:
    return pl.DataFrame(
        {
            name: _converted(field, name, kind, refuse) if kind else field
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
