"""Lines as pairs and pairs as lines, by Hadoop's rules."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.formats.lines import Lines
from mr_magics.programs.streaming.spans import Spans


@dataclass(frozen=True)
class LineFormat:
    """The key ends at the `key_fields`th separator. A line with too few is all key."""

    separator: bytes = b"\t"
    key_fields: int = 1

    def pairs(self, data: bytes) -> pl.DataFrame:
        """Whole lines as two columns of bytes."""
        spans = Spans(Lines(data).terminated())
        cuts = spans.separator(self.separator, self.key_fields)
        values = np.minimum(cuts + len(self.separator), spans.ends)
        return columns.pair_frame(spans.cut(spans.starts, cuts), spans.cut(values, spans.ends))


def as_bytes(column: pl.Series) -> pl.Series:
    """Any column as a command sees it. `None` stays, to be left out."""
    if column.dtype in (pl.String, pl.Int64, pl.Null):
        return column.cast(pl.String).cast(pl.Binary)
    if column.dtype == pl.Binary:
        return column
    return columns.of_type([None if item is None else _bytes(item) for item in columns.decode(column)], bytes)


def _bytes(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b"\t".join(map(_bytes, value))
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")


def readable(pairs: pl.DataFrame, names: int) -> pl.DataFrame:
    """Text wherever the bytes are UTF-8. For a schema of more than two `names`, values split at tabs."""
    keys, values = _text(pairs["key"]), _text(pairs["value"])
    if names == 1 and values.dtype == pl.String and (values == "").all():
        values = pl.repeat(None, len(values), dtype=pl.Null, eager=True)
    elif names > 2 and values.dtype == pl.String:
        values = columns.tuples(values.str.splitn("\t", names - 1).struct.unnest().get_columns())
    elif names > 2:
        rows = (value.split(b"\t", names - 2) for value in pairs["value"].to_list())
        values = columns.encode([tuple(map(_decoded, row)) for row in rows])
    return columns.pair_frame(keys, values)


def _text(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Binary:
        return column
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        return columns.encode([None if item is None else _decoded(item) for item in column.to_list()])


def _decoded(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
