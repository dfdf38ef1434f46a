"""Pairs or rows as JSON lines. Columns are rendered whole, to the same bytes that Python's `json` gives."""

from __future__ import annotations

import datetime as dt
import io
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.text import repeated
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.iso import iso_texts
from mr_magics.formats.schema.table import named, refusal, to_table
from mr_magics.formats.schema.values import is_missing, simpler
from mr_magics.formats.write.text import delimited, odd_floats

UNFIT = (TypeError, ValueError, RecursionError)
_NAME_OF_NO_TEXT = re.compile(r'"(?:[-0-9][-+.0-9eInfity]*|true|false|null|NaN|Infinity)":')


def json_lines(pairs: pl.DataFrame, schema: Schema | None) -> bytes:
    """One object for each, with every column."""
    table = dict(named(to_table(pairs, schema)))
    if table and (native := _native_fields(table)):
        buffer = io.BytesIO()
        pl.DataFrame(native).write_ndjson(buffer)
        return buffer.getvalue()
    with suppress(*UNFIT):
        if table:
            members = (_member(name, json_texts(column)) for name, column in table.items())
            return delimited([_enclosed("{", members, "}")], quote_style="never")
    records, lines = (
        columns.as_dicts(list(table), list(map(columns.decode, table.values())), pairs.height),
        [],
    )
    for row, record in enumerate(records):
        try:
            lines.append(as_json(record))
        except UNFIT as error:
            reason = f"JSON cannot hold this value: {error}. Emit numbers, text, lists and dicts."
            raise refusal(pairs, "writer")(row, reason) from None
    return "\n".join([*lines, ""]).encode()


def as_json(value: Any) -> str:
    text = _encode(value)
    if "{" in text and _NAME_OF_NO_TEXT.search(text):
        json.loads(text, object_pairs_hook=_distinct_names)
    # Python's escape for a lone surrogate is also JSON's.
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _simpler(value: Any) -> Any:
    if isinstance(value, dt.date | dt.time) and not is_missing(value):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else simpler(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_simpler).encode


def _distinct_names(fields: list[tuple[str, Any]]) -> None:
    if (twice := repeated(name for name, _ in fields)) is not None:
        raise ValueError(f"two keys of a dict are both written as {twice!r}")


def json_texts(column: pl.Series) -> pl.Series:
    """Each value's JSON. It raises one of `UNFIT` for a value that has none."""
    if (native := _native(column)) is not None:
        return native.to_frame("_").to_struct().struct.json_encode().str.slice(len('{"_":')).str.head(-1)
    if column.dtype == pl.Float64:
        odd = odd_floats(column)
        texts = column.cast(pl.String).scatter(odd, list(map(as_json, column.gather(odd))))
    elif isinstance(column.dtype, pl.List):
        items, counts = columns.items_of(column)
        texts = "[" + columns.lists(json_texts(items), counts).list.join(",") + "]"
    elif columns.is_tuple(column.dtype):
        texts = _enclosed("[", map(json_texts, column.struct.unnest()), "]").zip_with(
            column.is_not_null(), columns.nulls(len(column), pl.String())
        )
    elif (found := columns.Dicts.of(column)) and (names := found.common_order()):
        members = (
            columns.only_where(found.has(name), _member(name, json_texts(found.fields[name])))
            for name in names
        )
        texts = columns.only_where(found.index.is_not_null(), _enclosed("{", members, "}"))
    else:
        texts = pl.Series(list(map(as_json, columns.decode(column))), dtype=pl.String)
    return texts.fill_null("null")


def _member(name: str, texts: pl.Series) -> pl.Series:
    return f"{as_json(name)}:" + texts


def _enclosed(opening: str, parts: Iterable[pl.Series], closing: str) -> pl.Series:
    """Those that are not null, with commas between."""
    inside = pl.concat_str([pl.lit(part) for part in parts], separator=",", ignore_nulls=True)
    return pl.select(pl.concat_str(pl.lit(opening), inside, pl.lit(closing))).to_series()


def _native(column: pl.Series) -> pl.Series | None:
    """A column of which Polars itself writes the right JSON, if there is one."""
    if column.dtype in (pl.String, pl.Int64, pl.Boolean, pl.Null):
        return column
    if column.dtype == pl.Float64:
        return None if len(odd_floats(column)) else column
    if isinstance(column.dtype, pl.List):
        items, counts = columns.items_of(column)
        native = _native(items)
        return None if native is None else column if native is items else columns.lists(native, counts)
    if (times := iso_texts(column, "T")) is not None:
        return times
    found = columns.Dicts.of(column)
    if not found or len(shapes := found.shapes_in_use()) != 1:
        return None
    if not (fields := _native_fields({name: found.fields[name] for name in shapes[0]})):
        return None
    struct = pl.DataFrame(fields).to_struct()
    return columns.only_where(found.index.is_not_null(), struct) if found.index.has_nulls() else struct


def _native_fields(fields: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """All of them, or none."""
    found = {}
    for name, column in fields.items():
        if (native := _native(column)) is None:
            return {}
        found[name] = native
    return found
