"""Pairs as lines. Typed columns are rendered whole, to the same bytes that Python gives each value."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.iso import iso_texts
from mr_magics.formats.schema.table import Refuse, are_rows, key_items, named, refusal, to_table
from mr_magics.formats.schema.values import are_builtin, is_missing, text_of, whole_arrays

LINE = "line"
"""A third column, in which an MRJob's pairs bring the bytes that its protocol wrote."""

ROWS_ARE_NO_TEXT = (
    "Text output has no columns for rows. Give --output-format csv, jsonl or parquet (format=), "
    "or end the folder's name in .csv, .jsonl or .parquet."
)
_OTHER_FORMATS = "Write --output-format jsonl or parquet, which can hold it."


def odd_floats(floats: pl.Series) -> pl.Series:
    """The rows of those that Polars spells otherwise than Python: they need an exponent, or are no number."""
    size = np.abs(floats.fill_null(0).to_numpy())
    return pl.Series(np.flatnonzero(~((size <= 1e15) & ((size >= 1e-4) | (size == 0)))))


def printable(column: pl.Series) -> pl.Series | None:
    """A column that Polars prints as Python prints this one's values, if its dtype allows."""
    if column.dtype == pl.Boolean:
        return pl.Series(["False", "True"]).gather(column.cast(pl.UInt32))
    if (times := iso_texts(column, " ")) is not None:
        return times
    if column.dtype == pl.Float64 and len(odd := odd_floats(column)):
        return column.cast(pl.String).scatter(odd, list(map(str, column.gather(odd))))
    return column if column.dtype in (pl.String, pl.Int64, pl.Float64, pl.Null) else None


def _text_fields(table: pl.DataFrame, spread: bool) -> list[pl.Series] | None:
    """The text of each field, if every row has the same number of them."""
    items: list[pl.Series] = []
    for _, column in named(table):
        if spread and column.has_nulls():
            if column.null_count() < len(column):
                return None
        else:
            items.extend(column.struct.unnest() if spread and columns.is_tuple(column.dtype) else [column])
    if not items or (not spread and items[-1].has_nulls()):
        return None
    fields = []
    for item in items:
        if (text := printable(item)) is None:
            return None
        fields.append(text.cast(pl.String).fill_null("None") if text.has_nulls() else text)
    return fields


def _keeps_its_fields(data: bytes, fields: Sequence[pl.Series]) -> bool:
    """Whether the only line ends and tabs are those that were put in, but for tabs in the last field."""
    codes, count = np.frombuffer(data, np.uint8), len(fields[0])
    if np.count_nonzero(codes <= ord("\r")) == count * len(fields):
        return True
    has_tabs = any(field.dtype == pl.String and field.str.contains("\t").any() for field in fields[:-1])
    return not has_tabs and b"\r" not in data and data.count(b"\n") == count


def _text_rows(pairs: pl.DataFrame, table: pl.DataFrame, keeps_keys: bool) -> tuple[list[Any], bool]:
    """The items of each line, and whether `str` is right for them all."""
    fields, is_builtin = [columns.decode(column) for _, column in named(table)], True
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


def delimited(fields: Sequence[pl.Series], **dialect: Any) -> bytes:
    buffer = io.BytesIO()
    frame = pl.DataFrame({str(place): field for place, field in enumerate(fields)})
    frame.write_csv(buffer, include_header=False, **dialect)
    return buffer.getvalue()


def text_lines(pairs: pl.DataFrame, schema: Schema | None, keeps_keys: bool = False) -> bytes:
    """Fields joined by tabs. As in Hadoop, a `None` key or value is left out, and two make no line.

    With `keeps_keys` a `None` key is written, so that the value stays in its column.
    """
    if are_rows(pairs):
        raise refusal(pairs, "writer")(0, ROWS_ARE_NO_TEXT)
    if LINE in pairs.columns:
        return b"\n".join([*pairs[LINE].to_list(), b""])
    table = to_table(pairs, schema)
    has_gaps = keeps_keys and table.width == 2 and table.to_series(0).has_nulls()
    if not has_gaps and (fields := _text_fields(table, spread=table.width == 2)):
        data = delimited(fields, separator="\t", quote_style="never")
        if _keeps_its_fields(data, fields):
            return data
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
