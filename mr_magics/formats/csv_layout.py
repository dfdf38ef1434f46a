"""The separator and the header of a delimited file, read from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from mr_magics.errors import brief
from mr_magics.formats.chunks import PEEK, ChunkReader
from mr_magics.formats.csv_grammar import Grammar
from mr_magics.formats.options import repeated
from mr_magics.formats.piece import Piece
from mr_magics.formats.source import Source

_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_BYTES, _SAMPLE_ROWS = 200, 1 << 18, 40
_EXCEL_HINT = re.compile(r'sep=([^"\r\n])[\r\n]*', re.I)
_NUMBER = re.compile(r"\s*[-+]?[0-9][0-9.,:/-]*\s*")  # or a date
_YEAR = re.compile(r"\b(19|20)[0-9][0-9]\b")


@dataclass(frozen=True)
class Layout:
    grammar: Grammar
    names: tuple[str, ...]
    lines: int  # before the first row of data
    header_line: int | None = None
    titles: int = 0  # rows above the header that were taken for a title

    def __str__(self) -> str:
        names = ", ".join(self.names[:12]) + (", ..." if len(self.names) > 12 else "")
        header = f"header on line {self.header_line}" if self.header_line else "no header"
        title = ", below a title" if self.titles else ""
        separator = self.grammar.delimiter + (" " if self.grammar.padded else "")
        return f"separator {separator!r}, {header}{title}: {names[:300]}"

    def data_of(self, piece: Piece) -> Piece:
        """The piece without the lines up to the header."""
        options = replace(piece.options, skip_lines=self.lines)
        return Piece(piece.input, options, piece.start, piece.end, piece.listing)


@dataclass(frozen=True)
class _Row:
    fields: list[str]
    first: int  # lines of the sample, from 0
    last: int

    @cached_property
    def used(self) -> int:
        """Its width without empty fields at the end."""
        return next((place for place in range(len(self.fields), 0, -1) if self.fields[place - 1]), 0)

    def fits(self, width: int) -> bool:
        return self.used <= width <= len(self.fields)

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.fields))


@dataclass(frozen=True)
class _Reading:
    """The sample as it reads with one separator."""

    grammar: Grammar
    titles: list[_Row]
    rows: list[_Row]  # from the header on
    width: int

    @property
    def merit(self) -> tuple[bool, int, int]:
        return self.width > 1, sum(row.fits(self.width) for row in self.rows), self.width

    @property
    def is_padded(self) -> bool:
        """It was typed as "a, b, c"."""
        return all(field.startswith(" ") for field in self.rows[0].fields[1 : self.width])

    @property
    def may_be_one_column(self) -> bool:
        """Its title could as well be the header over values such as "red;green"."""
        if self.grammar.delimiter not in ";|" or len(self.titles) != 1:
            return False
        title, header, *below = self.titles + self.rows
        stands_out = not header.has_number and any(row.has_number for row in below)
        return len(title.fields) == 1 and header.first == title.last + 1 and not stands_out


def find_layout(piece: Piece, source: Source) -> Layout:
    return _Sample(ChunkReader(Piece(piece.input, piece.options, 0, piece.input.size), source)).layout()


class _Sample:
    """Lines from the first that holds anything. The same whatever the split size and the memory."""

    def __init__(self, reader: ChunkReader) -> None:
        self.reader, self.options = reader, reader.piece.options
        self.skipped = self.options.skip_lines
        self.stored = self._first_lines()
        codec, errors = reader.form
        self.lines = [data.decode(codec, "replace" if errors == "strict" else errors) for data in self.stored]
        self.quoted = self.options.format == "csv"
        self.separators = self.options.delimiter or (_SEPARATORS if self.quoted else "\t")
        if self.quoted and self.lines and (hint := _EXCEL_HINT.fullmatch(self.lines[0])):
            self.separators = self.options.delimiter or hint[1]
            self.skipped, self.stored, self.lines = self.skipped + 1, self.stored[1:], self.lines[1:]

    def _first_lines(self) -> list[bytes]:
        lines: list[bytes] = []
        size, nothing = 0, b"\r\n" if self.options.columns else b"\r\n\t ,;"
        for chunk in self.reader.chunks(PEEK):
            for data in chunk.lines.data.splitlines(keepends=True):
                if not lines and not data.strip(nothing):
                    self.skipped += 1
                    continue
                lines.append(data)
                size += len(data)
                if len(lines) >= _SAMPLE_LINES or (size > _SAMPLE_BYTES and len(lines) >= 4):
                    return lines
        return lines

    def _fail(self, reason: str, row: int) -> BaseException:
        return self.reader.source.fail(reason, self.skipped + row + 1)

    def layout(self) -> Layout:
        best = self._best_reading()
        if self.options.columns or not best.rows:
            return Layout(best.grammar, self.options.columns or (), self.skipped)
        header = best.rows[0]
        names, end = tuple(header.fields[: best.width]), self.skipped + header.last + 1
        for row, data in enumerate(self.stored[: header.last + 1]):
            if reason := self.reader.undecodable(data):
                raise self._fail(reason, row)
        way_out = f"Mend it, or give --skip-lines {self.skipped + header.first + 1} and --columns."
        try:
            next(best.grammar.parser(self.lines[header.first : header.last + 1]))
        except csv.Error:
            raise self._fail(f"The header has a stray quote. {way_out}", header.first) from None
        if (twice := repeated(names)) is not None:
            raise self._fail(f"The header has a duplicate name, {brief(twice)}. {way_out}", header.first)
        return Layout(best.grammar, names, end, self.skipped + header.first + 1, len(best.titles))

    def _best_reading(self) -> _Reading:
        usual, others = self.separators[0], self.separators[1:]
        text = "".join(self.lines)
        readings = [self._reading(usual), *(self._reading(other) for other in others if other in text)]
        best = max(readings, key=lambda reading: reading.merit)
        if best.width <= 1:  # one column, whatever its values hold
            self._check_one_column(readings[0])
            return readings[0]
        rivals = [repr(reading.grammar.delimiter) for reading in readings if reading.merit == best.merit]
        if len(rivals) > 1:
            raise self._fail(f"The separator could be {' or '.join(rivals)}. Say which with --delimiter.", 0)
        if others and best.may_be_one_column:
            raise self._fail(
                "This line is either a title or the header of a single column. "
                f"For a title give --delimiter {rivals[0]}, and for a header --delimiter ','.",
                best.titles[0].first,
            )
        if others and best.is_padded:
            return self._reading(best.grammar.delimiter, padded=True)
        return best

    def _check_one_column(self, reading: _Reading) -> None:
        if self.quoted or self.options.delimiter or self.options.columns or not reading.rows:
            return
        if re.search("[,;]", reading.rows[0].fields[0]):
            raise self._fail(
                "The header has no tab. Give --format csv; or --delimiter tab, if it is a single column.",
                reading.rows[0].first,
            )

    def _reading(self, separator: str, padded: bool = False) -> _Reading:
        grammar = Grammar(separator, self.quoted, padded)
        rows: list[_Row] = []
        parser, first = grammar.parser(self.lines, strict=False), 0  # the sample may end inside quotes
        for fields in parser:
            if not grammar.empty_row.match(self.lines[first].rstrip("\r\n")):
                rows.append(_Row(fields, first, parser.line_num - 1))
            first = parser.line_num
            if len(rows) == _SAMPLE_ROWS:
                break
        if self.options.columns:
            width = len(self.options.columns)
            return _Reading(grammar, [], rows, width if any(row.fits(width) for row in rows) else 0)
        titles = _title_rows(rows)
        return _Reading(grammar, rows[:titles], rows[titles:], rows[titles].used if rows else 0)


def _title_rows(rows: list[_Row]) -> int:
    """A title is narrower than the table, and has a single cell in each row or an empty row below it."""
    usual = Counter(len(row.fields) for row in rows[::-1]).most_common(1)[0][0] if rows else 0
    width = max((row.used for row in rows if len(row.fields) == usual), default=0)
    place = next((place for place, row in enumerate(rows[:-1]) if row.used >= max(2, width)), 0)
    if not place:
        return 0
    above, header, below = rows[:place], rows[place], rows[place + 1 :]
    apart = header.first > above[-1].last + 1 and below[0].first == header.last + 1
    names = [field for field in header.fields if field]
    numbers = list(filter(_NUMBER.fullmatch, names))
    is_header = numbers != names and all(map(_YEAR.search, numbers)) and not names[-1].startswith(" ")
    is_table = sum(row.fits(header.used) for row in below) >= 0.75 * len(below)
    return place if is_header and is_table and (apart or all(row.used == 1 for row in above)) else 0
