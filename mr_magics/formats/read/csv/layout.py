"""The separator and the header of a delimited file, read from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from mr_magics.core.errors import brief
from mr_magics.core.text import repeated, shortened
from mr_magics.formats.read.csv.grammar import CsvError, Grammar
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.text import PEEK, ChunkReader

_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_BYTES, _SAMPLE_ROWS = 200, 1 << 18, 40
_EXCEL_HINT = re.compile(r'sep=([^"\r\n])[\r\n]*', re.I)
_NUMBER = re.compile(r"\s*[-+]?[0-9][0-9.,:/-]*\s*")  # or a date
_AMOUNT = re.compile(r"\W{0,3}[0-9][0-9eETZ\W]*")  # also with a currency, a sign or a time of day
_NO_VALUE = re.compile(r"\s*(|n/?a|nan|null|none|unknown|[-?.])\s*", re.I)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_BARE_IN_R = re.compile(r"[-+.0-9e:/ ]*|NA|NaN|-?Inf|TRUE|FALSE")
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
        return f"separator {separator!r}, {header}{title}: {shortened(names, 300)}"

    def data_of(self, file_range: FileRange, is_past_header: bool) -> FileRange:
        """The file_range without the lines up to the header."""
        options = replace(file_range.options, skip_lines=0 if is_past_header else self.lines)
        return FileRange(file_range.input, options, file_range.start, file_range.end, file_range.listing)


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
    row_names: bool = False  # R has written them before each row, and no name for them in the header

    @property
    def names(self) -> tuple[str, ...]:
        """Several columns without a name are told apart as pandas tells them."""
        names = ([""] * self.row_names + self.rows[0].fields)[: self.width]
        if sum(not name.strip() for name in names) < 2:
            return tuple(names)
        return tuple(name if name.strip() else f"Unnamed: {place}" for place, name in enumerate(names))

    @property
    def merit(self) -> tuple[bool, int, int]:
        return self.width > 1, sum(row.fits(self.width) for row in self.rows), self.width

    @property
    def is_padded(self) -> bool:
        """It was typed as "a, b, c"."""
        later = self.rows[0].fields[1 : min(self.width, self.rows[0].used)]
        return bool(later) and all(field.startswith(" ") for field in later)

    @property
    def may_be_one_column(self) -> bool:
        """Its title could as well be the header over values such as "red;green"."""
        if self.grammar.delimiter not in ";|" or len(self.titles) != 1:
            return False
        title, header, *below = self.titles + self.rows
        stands_out = not header.has_number and any(row.has_number for row in below)
        return len(title.fields) == 1 and header.first == title.last + 1 and not stands_out

    @property
    def may_have_no_title(self) -> bool:
        """Its title could as well be a header that leaves columns unnamed, over a first row of text."""
        if not self.titles or self.rows[0].first > self.titles[-1].last + 1:
            return False
        first = self.titles[0].fields
        is_too_short = len(first) < self.width and (self.width > 2 or " " in first[0].strip())
        return not is_too_short and not _stands_out(*self.rows)

    @property
    def has_two_headers(self) -> bool:
        """The first has merged cells, which are saved as empty ones."""
        header, *below = self.rows
        if len(below) < 2 or header.fields[: self.width].count("") < 2:
            return False
        return all(below[0].fields[: self.width]) and not below[0].has_number and _stands_out(*below)


def _stands_out(header: _Row, *below: _Row) -> bool:
    """Whether it has a name above a column of numbers."""
    for place, name in enumerate(header.fields):
        cells = (row.fields[place] for row in below if place < len(row.fields))
        values = [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]
        is_name = not _NO_VALUE.fullmatch(name) and (
            not _NUMBER.fullmatch(name) or _is_year_over(name, values)
        )
        if is_name and sum(bool(_AMOUNT.fullmatch(value)) for value in values) * 2 > len(values):
            return True
    return False


def _is_year_over(name: str, values: list[str]) -> bool:
    return bool(_YEAR.search(name)) and not any(map(_YEAR.search, values))


def find_layout(file_range: FileRange, source: Source) -> Layout:
    reader = ChunkReader(FileRange(file_range.input, file_range.options, 0, file_range.input.size), source)
    layout, header = _Sample(reader).layout(), _first_line(source)
    if reader.codec == "utf-8" and not file_range.options.skip_lines and _is_plain_header(header, layout):
        _last_header[:] = [((header, file_range.options, file_range.codec), layout)]
    return layout


_last_header: list[tuple[object, Layout]] = []


def known_layout(file_range: FileRange, source: Source) -> tuple[Layout, int] | None:
    """The file's layout if all its other lines are regular rows, and where those start."""
    header = _first_line(source)
    for known, layout in _last_header[:]:
        if known == (header, file_range.options, file_range.codec):
            return layout, len(header)
    return None


def _first_line(source: Source) -> bytes:
    return source.head[: source.head.find(b"\n") + 1]


def _is_plain_header(line: bytes, layout: Layout) -> bool:
    """Whether, above regular rows, it could be read in no other way."""
    others = set(_SEPARATORS.encode()) - set(layout.grammar.delimiter.encode())
    is_first = layout.header_line == layout.lines == 1 and len(line.splitlines()) == 1
    are_named = all(name.strip() and not name.startswith("Unnamed: ") for name in layout.names)
    return is_first and are_named and len(layout.names) > 1 and others.isdisjoint(line)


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
        self.quoted = self.quoted or (not self.options.delimiter and self._is_quoted_throughout())

    def _is_quoted_throughout(self) -> bool:
        """Whether a TSV has all its text in quotes, as R writes it. A header settles that."""
        lines = self.lines if self.options.columns else self.lines[:1]
        fields = [field for line in lines for field in line.rstrip("\r\n").split("\t") if field]
        bare = [field for field in fields if not _QUOTED.fullmatch(field)]
        return len(bare) < len(fields) and all(
            self.options.columns and _BARE_IN_R.fullmatch(field) for field in bare
        )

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
        grammar = replace(best.grammar, one_column=(len(self.options.columns or ()) or best.width) == 1)
        if self.options.columns or not best.rows:
            return Layout(grammar, self.options.columns or (), self.skipped)
        header = best.rows[0]
        names, end = best.names, self.skipped + header.last + 1
        for row, data in enumerate(self.stored[: header.last + 1]):
            if reason := self.reader.undecodable(data):
                raise self._fail(reason, row)
        way_out = f"Mend it, or give --skip-lines {self.skipped + header.first + 1} and --columns."
        try:
            next(best.grammar.parser(self.lines[header.first : header.last + 1]))
        except CsvError:
            raise self._fail(f"The header has a stray quote. {way_out}", header.first) from None
        if best.has_two_headers:
            reason = f"The header seems to take two rows. For the second give --skip-lines {end}; or name the"
            raise self._fail(
                f"{reason} fields with --columns, and skip every line of the header.", header.first
            )
        if (twice := repeated(names)) is not None:
            raise self._fail(f"The header has a duplicate name, {brief(twice)}. {way_out}", header.first)
        return Layout(grammar, names, end, self.skipped + header.first + 1, len(best.titles))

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
        if best.may_have_no_title:
            first, header = (self.skipped + row.first + 1 for row in (best.titles[0], best.rows[0]))
            raise self._fail(
                "This line is either a title or a header that leaves columns unnamed. For a title give "
                f"--skip-lines {header - 1}, and for a header --skip-lines {first} with --columns.",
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
        grammar = Grammar(separator, self.quoted, padded, escape=self.options.escape)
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
        if self._has_row_names(grammar, rows):
            return _Reading(grammar, [], rows, len(rows[0].fields) + 1, row_names=True)
        titles = _title_rows(rows)
        return _Reading(grammar, rows[:titles], rows[titles:], _width(rows[titles:]))

    def _has_row_names(self, grammar: Grammar, rows: list[_Row]) -> bool:
        if not grammar.quoted or len(rows) < 2:
            return False
        header, *below = rows
        quoted = grammar.delimiter.join('"{}"'.format(name.replace('"', '""')) for name in header.fields)
        are_longer = all(len(row.fields) == len(header.fields) + 1 for row in below)
        are_named = len({row.fields[0] for row in below if self.lines[row.first][0] == '"'}) == len(below)
        is_title = len(header.fields) == 1 and below[0].fields[0] != "1"
        return self.lines[header.first].rstrip("\r\n") == quoted and are_longer and are_named and not is_title


def _width(rows: list[_Row]) -> int:
    """Of the header, which comes first. An empty name at its end counts if there are values below it."""
    return max((row.used for row in rows if row.used <= len(rows[0].fields)), default=0)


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
