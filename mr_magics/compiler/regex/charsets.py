"""Sets of characters. Those that depend on Unicode's tables are read off Python's own engine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

_END = 0x110000
_SURROGATES = 0xD800, 0xE000


@dataclass(frozen=True)
class CharSet:
    """Sorted, separate, half-open ranges of code points. Its `str` is Rust's syntax for it."""

    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, ranges: Iterable[tuple[int, int]]) -> CharSet:
        merged: list[tuple[int, int]] = []
        for start, end in sorted(ranges):
            if merged and start <= merged[-1][1]:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        parts = (
            (s, e) for a, b in merged for s, e in ((a, min(b, _SURROGATES[0])), (max(a, _SURROGATES[1]), b))
        )
        return cls(tuple((start, end) for start, end in parts if start < end))

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __contains__(self, code: int) -> bool:
        return any(start <= code < end for start, end in self.ranges)

    def __or__(self, other: CharSet) -> CharSet:
        return CharSet.of(self.ranges + other.ranges)

    def __invert__(self) -> CharSet:
        edges = [0, *(edge for span in self.ranges for edge in span), _END]
        return CharSet.of(zip(edges[::2], edges[1::2], strict=True))

    def __and__(self, other: CharSet) -> CharSet:
        return ~(~self | ~other)

    def __sub__(self, other: CharSet) -> CharSet:
        return ~(~self | other)

    def __str__(self) -> str:
        return self._syntax

    @cached_property
    def _syntax(self) -> str:
        spans = (rf"\x{{{start:x}}}-\x{{{end - 1:x}}}" for start, end in self.ranges)
        return f"[{''.join(spans) or 'a&&b'}]"


ASCII, NOTHING = CharSet(((0, 128),)), CharSet(())
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # Unicode has none beyond U+3000


def characters(text: str) -> CharSet:
    return CharSet.of((ord(char), ord(char) + 1) for char in text)


@cache
def _every_character() -> str:
    return np.arange(_END, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def matched_by(atom: str, flags: int) -> CharSet:
    """What this one-character pattern matches in this Python."""
    return CharSet.of(run.span() for run in re.finditer(f"{atom}+", _every_character(), flags))
