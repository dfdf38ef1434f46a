"""Columns of dates and datetimes to and from ISO 8601 text, spelled as Python spells each one."""

from __future__ import annotations

import datetime as dt
from contextlib import suppress

import polars as pl

from mr_magics.core.columns.times import AWARE, DATE, NAIVE, column_of

_DAY = r"^(?:[1-9][0-9]{3}|0(?:[1-9][0-9]{2}|0[1-9][0-9]|00[1-9]))-[0-9]{2}-[0-9]{2}"
_MOMENT = _DAY + r"[ T][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{6})?"
_OFFSET = "[+-](?:[01][0-9]|2[0-3]):[0-5][0-9]"


def iso_texts(column: pl.Series, separator: str) -> pl.Series | None:
    """`None` for a column of anything else."""
    if column.dtype not in (DATE, NAIVE, AWARE):
        return None
    numbers, *offsets = column.struct.unnest()
    if column.dtype == DATE:
        return numbers.cast(pl.Date).cast(pl.String)
    local = numbers + offsets[0] * 10**6 if offsets else numbers
    texts = local.cast(pl.Datetime("us")).dt.to_string(f"%F{separator}%T%.6f").str.strip_suffix(".000000")
    if not offsets:
        return texts
    met = offsets[0].drop_nulls().unique()
    zones = (dt.timezone(dt.timedelta(seconds=seconds)) for seconds in met)
    spelled = [dt.time(tzinfo=zone).isoformat().removeprefix("00:00:00") for zone in zones]
    return texts + offsets[0].replace_strict(met, spelled, return_dtype=pl.String)


def iso_times(texts: pl.Series, type_name: str) -> pl.Series | None:
    """`None` unless they are all as Python writes that type. The rule for single values takes more."""
    if texts.dtype != pl.String or type_name not in ("date", "datetime"):
        return None
    with suppress(pl.exceptions.PolarsError):  # such as the 30th of February
        if type_name == "date" and texts.str.contains(f"{_DAY}$").all():
            return column_of(DATE, texts.str.to_date("%Y-%m-%d").to_physical())
        if type_name == "datetime" and texts.str.contains(f"{_MOMENT}$").all():
            return column_of(NAIVE, _microseconds(texts))
        if type_name == "datetime" and texts.str.contains(f"{_MOMENT}{_OFFSET}$").all():
            met = (zones := texts.str.tail(6)).drop_nulls().unique()
            seconds = [int(f"{zone[0]}1") * (int(zone[1:3]) * 3600 + int(zone[4:]) * 60) for zone in met]
            offsets = zones.replace_strict(met, seconds, return_dtype=pl.Int64)
            return column_of(AWARE, _microseconds(texts.str.head(-6)) - offsets * 10**6, offsets)
    return None


def _microseconds(texts: pl.Series) -> pl.Series:
    separator = next(iter(texts.drop_nulls()), "")[10:11]
    return texts.str.to_datetime(f"%Y-%m-%d{separator}%H:%M:%S%.f", time_unit="us").to_physical()
