"""Columns as the text that crosses to and from V8. `columns.js` is the other side."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.errors import brief

_SAFE_INTEGER = 2**53 - 1
_MAYBE_UNSAFE = re.compile(r"[\[,:]-?\d{16}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_DTYPES: dict[str, pl.DataType] = {"text": pl.String(), "integers": pl.Int64(), "numbers": pl.Float64()}


class NoJavaScriptForm(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(
            f"JavaScript cannot be given {brief(value)}, of type {type(value).__name__}; "
            "convert it in a Python step first"
        )


class BigInt(int):
    """On its way from one function of a script to the next. As a number, its sums would lose digits."""


def write_column(column: pl.Series, from_script: bool = False) -> str:
    """A script writes no tuples, so one among its values holds the JSON text of a value."""
    if from_script and columns.is_tuple(column.dtype) and not column.has_nulls():
        return f"[{column.struct.field('0').str.join(',').item()}]"
    if from_script and column.dtype.is_nested():
        column = columns.encode(list(map(parsed, columns.decode(column))))
    if column.dtype == pl.Int64 and column.is_between(-_SAFE_INTEGER, _SAFE_INTEGER).all(ignore_nulls=False):
        return f"[{column.cast(pl.String).str.join(',').item()}]"
    if column.dtype == columns.PICKLED and column.struct.field("pickle").bin.contains(b"BigInt").any():
        return f"({literal(columns.decode(column))})"
    return write_values(columns.decode(column))


def parsed(value: Any) -> Any:
    """One of a script's values, as Python would have it."""
    return json.loads(value[0]) if type(value) is tuple else value


def write_values(values: Sequence[Any]) -> str:
    """One line: a JSON array if that changes no value, else an expression."""
    with contextlib.suppress(TypeError, ValueError):
        text = json.dumps(values, allow_nan=False, separators=(",", ":"))
        if set(map(type, values)) <= {str} or not _MAYBE_UNSAFE.search(text):
            return text
    return f"({literal(list(values))})"


def literal(value: Any) -> str:
    match value:
        case None | bool() | str() | float():
            return json.dumps(value)
        case int():
            return (
                f"{value:d}" if abs(value) <= _SAFE_INTEGER and type(value) is not BigInt else f"{value:d}n"
            )
        case list() | tuple() | set() | frozenset():
            return f"[{','.join(map(literal, value))}]"
        case Mapping():
            return "{" + ",".join(f"[{literal(name)}]:{literal(item)}" for name, item in value.items()) + "}"
        case bytes() | bytearray():
            return f"Uint8Array.fromBase64('{base64.b64encode(value).decode()}')"
        case Decimal():
            return literal(float(value))
        case np.generic() | np.ndarray():
            return literal(value.tolist())
    return _time_literal(value)


def _time_literal(value: Any) -> str:
    match value:
        case datetime():
            moment = value if value.tzinfo else value.replace(tzinfo=UTC)
            return "null" if value != value else f"new Date({(moment - _EPOCH) // _MILLISECOND})"
        case date():
            return literal(datetime.combine(value, time()))
        case time():
            return literal(value.isoformat())
        case timedelta():
            return literal(value / _MILLISECOND)
    raise NoJavaScriptForm(value)


def read_column(text: str, *, keys: bool = False, floats: bool = False) -> pl.Series:
    """With `floats`, whole numbers among fractions may be floats too, which is quicker."""
    kind, _, array = text.partition(":")
    if kind == "json":
        return columns.tuples([pl.Series([array]).str.split("\t")[0]])
    if kind in _DTYPES and (floats or kind != "numbers"):
        column: pl.Series = pl.Series([array]).str.json_decode(pl.List(_DTYPES[kind]))[0]
        return column
    values = json.loads(array, object_hook=_untagged if "\\u0000" in array else None)
    return columns.encode(list(map(_as_key, values)) if keys else values)


def _untagged(fields: dict[str, Any]) -> Any:
    if "\0bigint" in fields:
        return BigInt(fields["\0bigint"])
    if "\0date" in fields:
        return _EPOCH + fields["\0date"] * _MILLISECOND
    return bytes(fields["\0bytes"]) if "\0bytes" in fields else fields


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if type(value) is list else value
