"""Pairs or rows as CSV, as in RFC 4180. An empty field is a missing value, and `""` is empty text."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import ColumnKinds, Refuse, named, refusal, to_table
from mr_magics.formats.schema.values import SCALARS, is_missing, simpler, text_of
from mr_magics.formats.write.jsonl import UNFIT, as_json, json_texts
from mr_magics.formats.write.text import delimited, printable


@lru_cache(maxsize=16)
def csv_header(names: tuple[str, ...]) -> bytes:
    return delimited([pl.Series([name]) for name in names])


def csv_lines(pairs: pl.DataFrame, schema: Schema | None, kinds: ColumnKinds) -> bytes:
    table, refuse = to_table(pairs, schema), refusal(pairs, "writer")
    fields = [cells(column, name, refuse) for name, column in named(table)]
    if len(fields) == 1 and (fields[0].has_nulls() or kinds.has_gaps(table.columns[0])):
        # Every reader skips an empty line, so there `""` has to stand for a missing value.
        texts = fields[0].cast(pl.String)
        if (texts == "").any():
            reason = "CSV of one column cannot tell empty text from a missing value. Write jsonl or parquet."
            raise refuse((texts == "").arg_true()[0], reason)
        fields = [texts.fill_null("")]
    return delimited(fields)


def cells(column: pl.Series, name: str, refuse: Refuse) -> pl.Series:
    """Python's text of each value, and JSON for lists and dicts."""
    if (plain := printable(column)) is not None:
        return plain
    with suppress(*UNFIT):
        if columns.is_container(column.dtype):
            texts = json_texts(column)
            return columns.only_where(texts != "null", texts)
    values = columns.decode(column)
    for row, value in enumerate(values):
        try:
            values[row] = _cell(value)
        except UNFIT as error:
            reason = f"The column {name!r} cannot be written as text: {error}. Convert it, or write parquet."
            raise refuse(row, reason) from None
    return pl.Series(values, dtype=pl.String)


def _cell(value: Any) -> str | None:
    if is_missing(value):
        return None
    if isinstance(value, list | tuple | dict):
        return as_json(value)
    if isinstance(value, SCALARS) and not isinstance(value, bytes | bytearray | Enum):
        return text_of(value).encode().decode()  # which refuses a lone surrogate
    return _cell(simpler(value))
