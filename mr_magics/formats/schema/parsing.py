"""Values from what text, CSV and JSON have made of them, by a declared or a stored type."""

from __future__ import annotations

import ast
import datetime as dt
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from mr_magics.core import columns
from mr_magics.formats.schema.fields import CONTAINERS, MISFITS, TYPES, FieldType, Schema
from mr_magics.formats.schema.iso import iso_times
from mr_magics.formats.schema.stored import StoredType
from mr_magics.formats.schema.table import Refuse, typed_table

_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d\d?):(\d\d):(\d\d)(?:\.(\d{1,9}))?", re.ASCII)
_DTYPES = {"int": pl.Int64(), "double": pl.Float64(), "boolean": pl.Boolean(), "str": pl.String()}
_TEXT_IN_JSON = ("decimal", "datetime", "date", "time")


def plain_dtype(kind: StoredType) -> pl.DataType:
    """What Polars can parse it as; else it is left as text, for `restored`."""
    return _DTYPES.get(kind.name, pl.String())


def declared_fields(fields: Sequence[pl.Series], schema: Schema, format: str, refuse: Refuse) -> pl.DataFrame:
    """The fields of a file in that format, with the schema's types."""
    parsed = [
        _parsed(field, kind, format) if kind else field
        for field, kind in zip(fields, schema.types, strict=True)
    ]
    return typed_table(parsed, schema, refuse)


def _parsed(field: pl.Series, kind: FieldType, format: str) -> pl.Series:
    """What `str` or `json` wrote, for the types that take no text. A `None` inside a tuple is written out."""
    if format in ("text", "csv") and field.dtype == pl.String and kind.dtype != pl.String:
        if kind.dtype == pl.Binary:  # a command's output has its bytes as they are
            is_ours = format == "text" and field.str.contains(r"""^(b'.*'|b".*"|None)$""").all()
            return _each(_literal, field) if is_ours else field
        field = field.replace(["None", ""], None)
        if kind.name == "timedelta":
            return _each(_duration, field)
        if kind.name in CONTAINERS:
            field = _each(_literal if format == "text" else _json, field)
    if (times := iso_times(field, kind.name)) is not None:
        return times
    return _each(_as_set, field) if kind.name == "set" else field


def restored(field: pl.Series, kind: StoredType, format: str) -> pl.Series:
    """As the job had it. A value whose text does not say enough for that stays text."""
    if format == "parquet" or (format == "jsonl" and not _differs_in_json(kind)):
        return field
    if format != "jsonl" and field.dtype != pl.String:
        return field
    if format == "text" and kind.has_gaps:
        field = field.replace("None", None)
    if format == "csv" and kind.name not in ("str", "object"):
        field = field.replace("", None)
    if kind.name in ("str", "object") or field.null_count() == len(field):
        return field
    if not kind.zone and (times := iso_times(field, kind.name)) is not None:
        return times
    if kind.name in _DTYPES and (fitting := TYPES[kind.name]):
        with suppress(ValueError):
            schema = Schema(("",), (fitting,))
            return typed_table([field], schema, lambda row, reason: ValueError(reason)).to_series()
    return _each(partial(restored_value, kind, format), field)


def _differs_in_json(kind: StoredType) -> bool:
    return kind.name in (*_TEXT_IN_JSON, "tuple")


def restored_value(kind: StoredType, format: str, value: Any) -> Any:
    if value is None or (format == "jsonl" and not _differs_in_json(kind)):
        return value
    if format != "jsonl" and kind.name in ("bytes", *CONTAINERS):
        value = _literal(value) if format == "text" else _json(value)
    if kind.name == "tuple" and isinstance(value, list):
        kinds = kind.items if len(kind.items) == len(value) else [StoredType()] * len(value)
        return tuple(restored_value(item, "jsonl", part) for item, part in zip(kinds, value, strict=True))
    if kind.name == "timedelta":
        return _duration(value)
    name = ("int" if value.lstrip("-").isdigit() else "double") if kind.name == "number" else kind.name
    with suppress(*MISFITS):
        if name not in ("bytes", *CONTAINERS) and (fitting := TYPES.get(name)):
            value = fitting.convert(value)
            return value.astimezone(ZoneInfo(kind.zone)) if kind.zone else value
    return value


def _each(convert: Callable[[Any], Any], field: pl.Series) -> pl.Series:
    return columns.encode([value if value is None else convert(value) for value in columns.decode(field)])


def _as_set(value: Any) -> Any:
    """A set is stored as a list."""
    with suppress(TypeError):
        if isinstance(value, list) and len(set(value)) == len(value):
            return set(value)
    return value


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text


def _json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _duration(text: str) -> Any:
    if not (found := _DURATION.fullmatch(text)):
        return text
    days, hours, minutes, seconds, nanoseconds = found.groups("0")
    whole = dt.timedelta(int(days), int(seconds), hours=int(hours), minutes=int(minutes))
    micro, nano = divmod(int(nanoseconds.ljust(9, "0")), 1000)
    if not nano:
        return whole + dt.timedelta(microseconds=micro)
    import pandas as pd

    return pd.Timedelta(text)
