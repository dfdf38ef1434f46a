"""Dates, durations and datetimes as integers, which columns hold and sort faster than pickles.

Each kind is a Struct. Its first field orders it: days or microseconds, since 1970 if it is no duration.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from functools import cache
from typing import Any

import polars as pl

DATE, DURATION = pl.Struct({"days": pl.Int64}), pl.Struct({"duration": pl.Int64})
NAIVE, AWARE = pl.Struct({"naive": pl.Int64}), pl.Struct({"instant": pl.Int64, "offset": pl.Int64})
"""An aware datetime's offset from UTC is in seconds."""

KINDS = frozenset({dt.date, dt.datetime, dt.timedelta})
EPOCH = dt.datetime(1970, 1, 1)
MICROSECOND = dt.timedelta(microseconds=1)
_SECOND = dt.timedelta(seconds=1)
_LONGEST_DURATION = 10**8  # days: about what 64 bits of microseconds hold
_POLARS_TYPES = {"days": pl.Date(), "duration": pl.Duration("us"), "naive": pl.Datetime("us")}


def is_time(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name in (*_POLARS_TYPES, "instant")


def zone_offset(zone: Any) -> int | None:
    """In seconds, if that is all there is to the zone."""
    is_bare = type(zone) is dt.timezone and len(zone.__getinitargs__()) == 1  # type: ignore[attr-defined]
    return zone.utcoffset(None) // _SECOND if is_bare and not zone.utcoffset(None).microseconds else None


def column_of(dtype: pl.Struct, *fields: Any) -> pl.Series:
    """From its fields' integers. A null in the first gives `None`."""
    named = {
        field.name: pl.Series(one, dtype=pl.Int64) for field, one in zip(dtype.fields, fields, strict=True)
    }
    table = pl.DataFrame(named)
    if not (first := table.to_series()).has_nulls():
        return table.to_struct()
    return table.select(pl.when(first.is_not_null()).then(pl.struct(pl.all()))).to_series()


def encode(values: Sequence[Any], kind: type) -> pl.Series | None:
    """Of values that are all of this type, or `None`. No column holds a named zone, or a `fold`.

    >>> decode(encode([dt.date(2000, 1, 2), None], dt.date))
    [datetime.date(2000, 1, 2), None]
    """
    present = [value for value in values if value is not None]
    if kind is dt.date:
        return column_of(DATE, [value and value.toordinal() - EPOCH.toordinal() for value in values])
    if kind is dt.timedelta and all(abs(value.days) < _LONGEST_DURATION for value in present):
        return column_of(DURATION, [None if value is None else value // MICROSECOND for value in values])
    if kind is not dt.datetime or any(value.fold for value in present):
        return None
    zones = {id(value.tzinfo): value.tzinfo for value in present}
    if list(zones.values()) == [None]:
        return column_of(NAIVE, [value and (value - EPOCH) // MICROSECOND for value in values])
    offsets, start = {key: zone_offset(zone) for key, zone in zones.items()}, EPOCH.replace(tzinfo=dt.UTC)
    if None in offsets.values():
        return None
    instants = [value and (value - start) // MICROSECOND for value in values]
    return column_of(AWARE, instants, [value and offsets[id(value.tzinfo)] for value in values])


def decode(column: pl.Series) -> list[Any]:
    first, *offsets = column.struct.unnest()
    if not offsets:
        return first.cast(_POLARS_TYPES[first.name]).to_list()
    local = first + offsets[0] * 10**6
    return [
        None if microseconds is None else _epoch_at(offset) + MICROSECOND * microseconds
        for microseconds, offset in zip(local.to_list(), offsets[0].to_list(), strict=True)
    ]


@cache
def _epoch_at(offset: int) -> dt.datetime:
    return EPOCH.replace(tzinfo=dt.timezone(offset * _SECOND))


def extremes(column: pl.Series) -> pl.Series:
    """A few rows that stand for all: the least and the greatest at each offset, and any `None`."""
    numbers, *offsets = column.struct.unnest()
    if not numbers.has_nulls() and all(one.min() == one.max() for one in offsets):
        return column.gather([numbers.arg_min() or 0, numbers.arg_max() or 0][: len(column)])
    table = column.struct.unnest().with_row_index()
    first, rows = pl.nth(1), pl.col("index")
    groups = table.group_by(first.is_null().alias("is missing"), *table.columns[2:], maintain_order=True)
    ends = groups.agg(low=rows.get(first.arg_min().fill_null(0)), high=rows.get(first.arg_max().fill_null(0)))
    return column.gather(pl.concat([ends["low"], ends["high"]]))
