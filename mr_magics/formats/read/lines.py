"""A block of whole lines, as a list or as a column. LF, CRLF and a lone CR end a line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.task import Census, Offsets, Scanner

SMALL = 1 << 14  # below this many bytes, a call into Polars costs more than it saves
_LF, _CR = 10, 13


def _census_of(data: bytes) -> Census:
    codes = np.frombuffer(data, np.uint8)
    feeds, is_ascii = int(np.count_nonzero(is_feed := codes == _LF)), data.isascii()
    if b"\r" not in data:
        return Census(feeds, feeds, 0, is_ascii, is_ascii or None)
    returns = int(np.count_nonzero(is_return := codes == _CR))
    pairs = int(np.count_nonzero(is_return[:-1] & is_feed[1:]))
    return Census(feeds + returns - pairs, feeds, returns, is_ascii, is_ascii or None)


class Lines:
    """The bytes are in a codec that keeps ASCII's line ends. The last line may have no end.

    Where a column will be wanted, `eager` makes it at once: that one pass also counts and validates.
    """

    def __init__(
        self,
        data: bytes,
        codec: str = "utf-8",
        errors: str = "strict",
        eager: bool = False,
        scanner: Scanner | None = None,
    ) -> None:
        self.data, self.codec, self.errors, self._scanner = data, codec, errors, scanner
        is_eager = eager and not scanner and codec == "utf-8" and len(data) >= SMALL
        self._column = _checked_column(data) if is_eager else None
        is_unended = data[-1:] not in b"\r\n"
        self.count = self._census.ends + is_unended if self._column is None else len(self._column)

    @cached_property
    def _census(self) -> Census:
        return self._scanner.census(self.data) if self._scanner else _census_of(self.data)

    @property
    def ending(self) -> str | None:
        """LF or CRLF, if every line has the same."""
        ends, feeds, returns, *_ = self._census
        return "\n" if not returns else "\r\n" if ends == feeds == returns else None

    @property
    def has_returns(self) -> bool:
        return self.ending != "\n"

    @property
    def is_ascii(self) -> bool:
        return self._census.is_ascii

    @cached_property
    def bounds(self) -> Offsets:
        """Where each line starts, and then where the last one ends."""
        codes = np.frombuffer(self.data, np.uint8)
        ends = codes == _LF
        if self.ending is None:
            ends |= (codes == _CR) & ~np.append(ends[1:], False)
        return np.concatenate(([0], np.flatnonzero(ends) + 1, [len(codes)]))[: self.count + 1]

    @property
    def feeds(self) -> int:
        return self._census.feeds

    def matching(self, pattern: re.Pattern[str]) -> Offsets:
        """The rows at whose beginning it matches."""
        scanner = self._scanner if len(self.data) >= SMALL and self.is_utf8 else None
        if found := scanner and scanner.matches(self.data, self._census, pattern):
            self.bounds, rows = found
            return rows
        texts = (self if self.decodes() else Lines(self.data, self.codec, "replace")).strings()
        return np.flatnonzero(np.fromiter(map(bool, map(pattern.match, texts)), bool, len(texts)))

    @cached_property
    def text(self) -> str:
        return self.data.decode(self.codec, self.errors)

    @cached_property
    def is_utf8(self) -> bool:
        """Whether Polars and compiled code can take the bytes as they are."""
        if self.codec != "utf-8":
            return False
        if self._column is not None:
            return True
        if self._census.is_utf8 is not None:
            return self._census.is_utf8
        try:
            text = self.data.decode()
        except UnicodeDecodeError:
            return False
        self.text = text
        return True

    def decodes(self) -> bool:
        try:
            return self.is_utf8 or self.text is not None
        except UnicodeDecodeError:
            return False

    def strings(self) -> list[str]:
        if self.errors != "strict" and self.codec != "utf-8":  # a broken character could swallow a line end
            return [line.decode(self.codec, self.errors) for line in self.data.splitlines()]
        text = self.text if self.ending else _unified(self.data).decode(self.codec, self.errors)
        lines = text.split(self.ending or "\n")
        del lines[self.count :]
        return lines

    def terminated(self) -> bytes:
        """The lines undecoded, each with an LF."""
        data = self.data if self.ending == "\n" else _unified(self.data)
        return data if data[-1:] in b"\n" else data + b"\n"

    @cached_property
    def legible(self) -> pl.Series:
        """A String column whatever the bytes are, to find delimiters and quotes in."""
        if self.is_utf8 or (self.errors == "strict" and self.decodes()):
            return self.column()
        return Lines(self.data, self.codec, "ignore" if self.errors == "ignore" else "replace").column()

    def column(self) -> pl.Series:
        if self._column is not None:
            return self._column
        if len(self.data) < SMALL or not (self.is_utf8 or self.errors == "strict"):
            return columns.of_type(self.strings(), str)
        data = self.data if self.is_utf8 else self.text.encode()
        return _read_lines(data if self.ending else _unified(data))


def _unified(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_lines(data: bytes) -> pl.Series:
    if data[:1].isalnum() and data[:1] != b"x":
        return pl.read_lines(data).to_series()
    # Polars takes some beginnings, such as "x^", for a compressed file's, so an empty line goes first.
    return pl.read_lines(b"\n" + data).to_series().slice(1)


def _checked_column(data: bytes) -> pl.Series | None:
    """`None` if the bytes are not UTF-8, or have a lone CR, at which Polars ends no line."""
    try:
        column = _read_lines(data)
    except pl.exceptions.ComputeError:
        return None
    return None if b"\r" in data and column.str.contains("\r", literal=True).any() else column


def whole_lines(blocks: Iterator[bytes], limit: int) -> Iterator[bytes | None]:
    """Blocks that end where a line does; `None`, and no more, for a line that has outgrown the limit."""
    pending: list[bytes | memoryview] = []
    held = 0
    for block in blocks:
        cut = block.rfind(b"\n") + 1
        cut = block.rfind(b"\r", cut, -1) + 1 or cut  # a final CR may be half of a CRLF
        if cut or (held and pending[-1][-1:] == b"\r"):
            yield b"".join([*pending, block if cut == len(block) else memoryview(block)[:cut]])
            pending, held = [], 0
        pending.append(block[cut:])
        held += len(block) - cut
        if held > limit + len(codecs.BOM_UTF8) + 1:
            yield None
            return
        if not held:
            pending.clear()
    if held:
        yield b"".join(pending)
