"""Lines as pairs and pairs as lines, by Hadoop's rules."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.core import columns
from mr_magics.core.task import Offsets
from mr_magics.formats.read.lines import Lines

Hashes = npt.NDArray[np.uint32]
_LF = 10
_INVERSE_OF_31 = pow(31, -1, 1 << 32)


class Spans:
    """Every line of `data` ends with an LF."""

    def __init__(self, data: bytes) -> None:
        self.data, self.codes = data, np.frombuffer(data, np.uint8)
        self.ends: Offsets = np.flatnonzero(self.codes == _LF)
        self.starts: Offsets = np.concatenate(([0], self.ends + 1))[:-1]

    @classmethod
    def of(cls, column: pl.Series) -> Spans:
        return cls(b"\n".join([*column.fill_null(b"").to_list(), b""]))

    def separator(self, separator: bytes, number: int) -> Offsets:
        """Where each line has its `number`th separator, from 1; else where the line ends."""
        if len(separator) == 1:
            places = np.flatnonzero(self.codes == separator[0])
        else:
            places = np.fromiter(
                (at.start() for at in re.finditer(re.escape(separator), self.data)), np.int64
            )
        wanted = np.searchsorted(places, self.starts) + min(number - 1, len(places))
        found: Offsets = np.minimum(np.append(places, len(self.data)).take(wanted, mode="clip"), self.ends)
        return found

    def cut(self, starts: Offsets, ends: Offsets) -> pl.Series:
        data, sizes = pl.lit(pl.Series([self.data])), pl.lit(pl.Series(ends - starts))
        return pl.select(data.bin.slice(pl.lit(pl.Series(starts)), sizes)).to_series()


def java_hashes(codes: npt.NDArray[np.integer], starts: Offsets, ends: Offsets, seeds: Hashes) -> Hashes:
    """For each range, `h = 31 * h + code` in 32 bits, starting from its seed.

    31 has an inverse modulo 2**32, so each range's polynomial is a difference of two running sums.
    """
    powers = _powers(31, len(codes) + 1)
    sums = np.zeros(len(codes) + 1, np.uint32)
    np.cumsum(codes.astype(np.uint32) * _powers(_INVERSE_OF_31, len(codes) + 1)[1:], out=sums[1:])
    hashes: Hashes = (sums[ends] - sums[starts]) * powers[ends] + seeds * powers[ends - starts]
    return hashes


def _powers(base: int, count: int) -> Hashes:
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint32)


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
