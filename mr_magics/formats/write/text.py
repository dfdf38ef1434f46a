"""Pairs as lines. Typed columns are rendered whole, to the same bytes that Python gives each value."""

from __future__ import annotations

import datetime as dt
import io
import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.text import repeated
from mr_magics.formats.records import as_dicts
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import Refuse, key_items, refusal, to_table
from mr_magics.formats.schema.values import are_builtin, is_missing, simpler, text_of, whole_arrays

LINE = "line"
"""A third column, in which an MRJob's pairs bring the bytes that its protocol wrote."""

_NAME_OF_NO_TEXT = re.compile(r'"(?:[-0-9][-+.0-9eInfity]*|true|false|null|NaN|Infinity)":')
_OTHER_FORMATS = "Write --output-format jsonl or parquet, which can hold it."


def _prints_as_python(floats: pl.Series) -> pl.Series:
    """Polars and Python agree on floats that need no exponent."""
    return floats.abs().is_between(1e-4, 1e15) | (floats == 0)


def _column_text(column: pl.Series) -> pl.Series | None:
    if column.dtype == pl.Boolean:
        text = column.cast(pl.String).str.to_titlecase()
    elif column.dtype in (pl.String, pl.Int64, pl.Float64, pl.Null):
        text = column.cast(pl.String)
    else:
        return None
    if column.dtype == pl.Float64 and len(odd := (~_prints_as_python(column)).arg_true()):
        text = text.scatter(odd, list(map(str, column.gather(odd))))
    return text.fill_null("None")


def _text_fields(table: pl.DataFrame, spread: bool) -> list[pl.Series] | None:
    """The text of each field, if every row has the same number of them and none can be refused."""
    items: list[pl.Series] = []
    for column in table:
        if spread and column.has_nulls():
            if column.null_count() < len(column):
                return None
        else:
            items.extend(column.struct.unnest() if spread and columns.is_tuple(column.dtype) else [column])
    if not items or (not spread and items[-1].has_nulls()):
        return None
    fields = []
    for place, item in enumerate(items, 1):
        forbidden = "[\n\r]" if place == len(items) else "[\t\n\r]"
        if item.dtype == pl.String and item.str.contains(forbidden).any():
            return None
        if (text := _column_text(item)) is None:
            return None
        fields.append(text)
    return fields


def _text_rows(pairs: pl.DataFrame, table: pl.DataFrame, keeps_keys: bool) -> tuple[list[Any], bool]:
    """The items of each line, and whether `str` is right for them all."""
    fields, is_builtin = list(map(columns.decode, table)), True
    for column, values in zip(table, fields, strict=True):
        if column.dtype.is_nested() and not are_builtin(values):
            values[:], is_builtin = (_without_gaps(value, table.width == 2) for value in values), False
    rows = zip(*fields, strict=True)
    if table.width == 2:
        return [
            ((None,) if key is None and keeps_keys else key_items(key))
            + (() if value is None else value if isinstance(value, tuple) else (value,))
            for key, value in rows
        ], is_builtin
    return [
        row[:-1] if row[-1] is None and is_missing(value) else row
        for row, value in zip(rows, columns.decode(pairs["value"]), strict=True)
    ], is_builtin


def _without_gaps(value: Any, spreads: bool) -> Any:
    """pandas' and NumPy's missing values as `None`."""
    if spreads and isinstance(value, tuple):
        return tuple(None if is_missing(item) else item for item in value)
    return None if is_missing(value) else value


def _text_line(items: Sequence[Any], spell: Callable[[Any], str], row: int, refuse: Refuse) -> bytes:
    try:
        fields = list(map(spell, items))
    except Exception as error:  # the user's `__str__` may raise anything
        if spell is str:
            return _text_line(items, text_of, row, refuse)
        raise refuse(row, f"Text output cannot hold this pair: {error}.") from None
    line = "\t".join(fields)
    if "\n" in line or "\r" in line:
        raise refuse(row, f"Text output cannot hold a line break in a field. {_OTHER_FORMATS}")
    if line.count("\t") - fields[-1].count("\t") >= len(fields):
        raise refuse(row, f"Text output can hold a tab only in the last field. {_OTHER_FORMATS}")
    try:
        return line.encode() + b"\n"
    except UnicodeEncodeError:
        reason = "Text output is UTF-8, which cannot hold a lone surrogate. Write --output-format jsonl."
        raise refuse(row, reason) from None


def _joined(fields: Sequence[pl.Series], separator: str) -> bytes:
    buffer = io.BytesIO()
    frame = pl.DataFrame({str(place): field for place, field in enumerate(fields)})
    frame.write_csv(buffer, include_header=False, separator=separator, quote_style="never")
    return buffer.getvalue()


def text_lines(pairs: pl.DataFrame, schema: Schema | None, keeps_keys: bool = False) -> bytes:
    """Fields joined by tabs. As in Hadoop, a `None` key or value is left out, and two make no line.

    With `keeps_keys` a `None` key is written, so that the value stays in its column.
    """
    if LINE in pairs.columns:
        return b"\n".join([*pairs[LINE].to_list(), b""])
    table = to_table(pairs, schema)
    has_gaps = keeps_keys and table.width == 2 and table.to_series(0).has_nulls()
    if not has_gaps and (fields := _text_fields(table, spread=table.width == 2)):
        return _joined(fields, "\t")
    refuse = refusal(pairs, "writer")
    rows, is_builtin = _text_rows(pairs, table, keeps_keys)
    spell = str if is_builtin else text_of
    with whole_arrays():
        return b"".join(_text_line(items, spell, row, refuse) for row, items in enumerate(rows) if items)


def raw_lines(pairs: pl.DataFrame, separator: bytes) -> bytes:
    """Bytes as they are, and anything else as UTF-8 text."""
    fields = pairs["key"], pairs["value"]
    if all(field.dtype in (pl.Binary, pl.String, pl.Int64) and not field.has_nulls() for field in fields):
        keys, values = ((f.cast(pl.String) if f.dtype == pl.Int64 else f).cast(pl.Binary) for f in fields)
        lines = pl.select(pl.lit(keys) + pl.lit(separator) + pl.lit(values)).to_series()
        return b"\n".join([*lines.to_list(), b""])
    rows = (
        [part if isinstance(part, bytes) else str(part).encode() for part in pair if part is not None]
        for pair in columns.decode_pairs(pairs)
    )
    return b"".join(separator.join(parts) + b"\n" for parts in rows if parts)


def _as_json(value: Any) -> Any:
    if isinstance(value, dt.date | dt.time) and not is_missing(value):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else simpler(value)


def _distinct_names(fields: list[tuple[str, Any]]) -> None:
    if (twice := repeated(name for name, _ in fields)) is not None:
        raise ValueError(f"two keys of a dict are both written as {twice!r}")


def _is_plain_json(column: pl.Series) -> bool:
    if column.dtype == pl.Float64:
        return _prints_as_python(column).all()
    return column.dtype in (pl.String, pl.Int64, pl.Boolean, pl.Null)


def json_lines(pairs: pl.DataFrame, schema: Schema | None) -> bytes:
    """One object for each pair, with the schema's names."""
    table = to_table(pairs, schema)
    if all(map(_is_plain_json, table)):
        buffer = io.BytesIO()
        table.write_ndjson(buffer)
        return buffer.getvalue()
    dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode
    lines = []
    for row, record in enumerate(as_dicts(table.columns, list(map(columns.decode, table)), table.height)):
        try:
            lines.append(line := dump(record))
            if line.find("{", 1) > 0 and _NAME_OF_NO_TEXT.search(line):
                json.loads(line, object_pairs_hook=_distinct_names)
        except (TypeError, ValueError, RecursionError) as error:
            reason = f"JSON cannot hold this pair: {error}. Emit numbers, text, lists and dicts."
            raise refusal(pairs, "writer")(row, reason) from None
    # Python's escape for a lone surrogate is also JSON's.
    return ("\n".join(lines) + "\n").encode("utf-8", "backslashreplace")
