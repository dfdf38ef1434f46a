"""Cuts text into the longest runs of some characters, as `split()` and `findall("[a-z]+")` do.

Mapping every other byte to one separator and splitting there is several times faster than a regex.
"""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from mr_magics.compiler.regex.charsets import ASCII, CharSet
from mr_magics.compiler.runtime.kernels import non_ascii_rows, patched
from mr_magics.compiler.runtime.lists import Integers, Lists, integers


def separator_for(chars: CharSet) -> str | None:
    return next((char for char in " \n\t,\0" if ord(char) not in chars), None)


class _Tokens(Lists):
    """A plain word count never asks which line a word came from, so that is worked out on demand."""

    def __init__(self, text: pl.Series, pieces: pl.Series) -> None:
        self._text, self._sizes = text, pieces.str.len_bytes()
        super().__init__(pieces.filter(self._sizes > 0), np.zeros(0, np.int64))

    @cached_property
    def lengths(self) -> Integers:
        sizes = integers(self._sizes)
        ends = np.searchsorted(np.cumsum(sizes + 1), np.cumsum(integers(self._text.str.len_bytes()) + 1)) + 1
        return np.diff(ends - np.searchsorted(np.flatnonzero(sizes == 0), ends), prepend=0)


def tokens(text: pl.Series, *, chars: CharSet, case: str | None = None) -> Lists:
    """`case` is "lower" or "upper" to change the tokens' ASCII letters on the way."""
    separator, table, others = _recipe(chars, case)
    text = text.fill_null("") if text.has_nulls() else text
    if others and len(rows := non_ascii_rows(text)):
        text = patched(text, rows, text.gather(rows).str.replace_all(others, separator))
    joined = text.str.join(separator).cast(pl.Binary).item().translate(table)
    pieces = pl.Series([joined]).cast(pl.String).str.split(separator).explode()
    return _Tokens(text, pieces)


@lru_cache(maxsize=64)
def _recipe(chars: CharSet, case: str | None) -> tuple[str, bytes, str | None]:
    """The separator, the byte table, and a pattern for the separators that no byte table can tell."""
    separator, beyond_ascii = separator_for(chars), chars - ASCII
    assert separator
    kept = [byte in chars if byte < 128 else bool(beyond_ascii) for byte in range(256)]
    table = bytes(byte if keep else ord(separator) for byte, keep in enumerate(kept))
    others = ~(chars | ASCII)
    return (
        separator,
        getattr(table, case)() if case else table,
        str(others) if beyond_ascii and others else None,
    )
