"""Lines as ranges of one block of bytes, cut and hashed a column at a time, and never decoded."""

from __future__ import annotations

import re

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.formats.lines import Offsets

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
