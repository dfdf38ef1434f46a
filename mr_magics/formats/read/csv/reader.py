"""CSV and TSV rows as dicts. Polars parses blocks of regular rows, and Python's `csv` all others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import counters
from mr_magics.core.batch import Batch, RunAll
from mr_magics.core.task import Offsets, TaskContext
from mr_magics.core.text import counted
from mr_magics.formats.read.csv.grammar import CsvError
from mr_magics.formats.read.csv.layout import Layout, find_layout, known_layout
from mr_magics.formats.read.lines import SMALL, Lines
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.text import Chunk, ChunkReader
from mr_magics.formats.records import TableBatch

EMPTY_ROWS = counters.BYTES_READ[0], "Empty rows skipped"
TITLE_ROWS = counters.BYTES_READ[0], "Title rows skipped"
_WIDEST_PATTERN = 400  # fields; a pattern for more is slower than Python's parser


_LEAST_CALL, _LARGEST_CALL, _FEWEST_CALLS = 4 << 20, 64 << 20, 6  # smaller ranges share a call


@dataclass(frozen=True)
class _Block:
    """Whole records, with the line of the chunk that each starts on."""

    chunk: Chunk
    starts: Offsets

    def records(self) -> list[bytes]:
        lines = self.chunk.lines
        if len(self.starts) == lines.count:
            return lines.data.splitlines()
        bounds = [*lines.bounds[self.starts].tolist(), len(lines.data)]
        return [lines.data[start:end].rstrip(b"\r\n") for start, end in pairwise(bounds)]


def read_delimited(file_range: FileRange, source: Source, cut: Cut | None = None) -> Iterator[Batch]:
    """A file_range that is not a whole file comes with what the scan found."""
    if not cut and (rows := _rows_under_known_header(file_range, source)):
        yield rows
        return
    layout, first_row = (cut.layout, cut.first_row) if cut else (find_layout(file_range, source), 0)
    if layout.titles and not file_range.start:
        source.task.counters[TITLE_ROWS] += layout.titles
    rest = layout.data_of(file_range, is_past_header=first_row > 0)
    reader = ChunkReader(rest, source, for_columns=file_range.size > source.task.limits.chunk)
    parser = _Parser(reader, layout, first_row)
    for block in _blocks(reader, layout, are_rows=bool(cut and cut.are_rows and source.task.scanner)):
        if isinstance(block, Chunk):
            yield RowLines(block, layout, parser.row)
            parser.row += block.lines.count
        else:
            yield from parser.batches(block)


def _rows_under_known_header(file_range: FileRange, source: Source) -> RowLines | None:
    """All of a small file. Finding its layout would take longer than mapping it."""
    limits = source.task.limits
    if (
        source.is_packed
        or file_range.size > min(limits.chunk, limits.record)
        or not (known := known_layout(file_range, source))
    ):
        return None
    layout, start = known
    reader, data = ChunkReader(file_range, source), source.read(start, file_range.end - start)
    lines = Lines(data, *reader.form, scanner=source.task.scanner)
    if (
        source.has_grown
        or not lines.count
        or not layout.grammar.are_rows(lines, len(layout.names), source.task.scanner)
    ):
        return None
    source.reached = file_range.end
    return RowLines(Chunk(lines, start, 1, reader), layout, 0)


class RowLines(Batch):
    """Lines that are each a regular row. Compiled code parses them itself."""

    def __init__(self, chunk: Chunk, layout: Layout, first: int) -> None:
        self.chunk, self.layout, self.first = chunk, layout, first

    def __len__(self) -> int:
        return self.chunk.lines.count

    @cached_property
    def _table(self) -> Batch:
        block = _Block(self.chunk, np.arange(len(self)))
        (batch,) = _Parser(self.chunk.reader, self.layout, self.first).batches(block)
        return batch

    def keys(self) -> range:
        return range(self.first, self.first + len(self))

    def values(self) -> list[Any]:
        return self._table.values()

    def value_column(self) -> pl.Series:
        return self._table.value_column()

    def line(self, row: int) -> int:
        return self.chunk.line(row)


def _blocks(reader: ChunkReader, layout: Layout, are_rows: bool) -> Iterator[_Block | Chunk]:
    """A chunk comes as it is if each of its lines is a regular row. `are_rows` says that all are."""
    source, grammar, inside = reader.source, layout.grammar, False
    unfinished: list[Chunk] = []  # a record that goes on in the next chunk
    held = 0
    for chunk in reader.chunks():
        if are_rows or (not inside and grammar.are_rows(chunk.lines, len(layout.names), source.task.scanner)):
            yield chunk
            continue
        mask, inside = grammar.record_starts(chunk.lines, inside)
        starts, count = np.flatnonzero(mask), chunk.lines.count
        if unfinished:
            unfinished.append(chunk.slice(0, int(starts[0]) if len(starts) else count))
            held += len(unfinished[-1].lines.data)
            if held > source.task.limits.record:
                raise source.too_large("The row, which may lack a closing quote,", unfinished[0].line(0))
            if len(starts) or not inside:
                joined = Lines(b"".join(part.lines.data for part in unfinished), *reader.form)
                yield _Block(replace(unfinished[0], lines=joined), np.zeros(1, np.int64))
                unfinished = []
        if not len(starts):
            continue
        first, last = int(starts[0]), int(starts[-1]) if inside else count
        if first < last:
            yield _Block(chunk.slice(first, last), starts[starts < last] - first)
        if inside:
            unfinished = [chunk.slice(last, count)]
            held = len(unfinished[0].lines.data)
    if unfinished and not source.has_grown:
        # Never skipped as one bad record: it has swallowed the rest of the file.
        raise source.fail(
            "A quote opens a field in this row and is never closed. Close it; or, if quotes are ordinary "
            f"characters here, give --format tsv --delimiter {grammar.delimiter!r}; "
            'if the file writes them as \\", give --escape backslash.',
            unfinished[0].line(0),
        )


class _Parser:
    def __init__(self, reader: ChunkReader, layout: Layout, row: int) -> None:
        self.reader, self.layout, self.row = reader, layout, row
        self.grammar, self.width = layout.grammar, len(layout.names)

    def batches(self, block: _Block) -> Iterable[Batch]:
        batch = self._regular(block)
        return self._row_by_row(block) if batch is None else [batch]

    def _regular(self, block: _Block) -> Batch | None:
        """The whole block at once, if each row in it is regular or empty."""
        lines, grammar = block.chunk.lines, self.grammar
        if len(lines.data) < SMALL or not 0 < self.width <= _WIDEST_PATTERN:
            return None
        if grammar.padded or not grammar.delimiter.isascii() or grammar.has_escapes(lines):
            return None
        if not (lines.is_utf8 or (lines.errors == "strict" and lines.decodes())):
            return None
        if len(block.starts) == lines.count:
            records = lines.legible
        else:
            records = pl.Series([data.decode(lines.codec) for data in block.records()])
        filled, starts = grammar.filled(records), block.starts
        if not filled.all():
            records, starts = records.filter(filled), starts[filled.to_numpy()]
        if not len(records) or not records.str.contains(grammar.regular_row(self.width)).all():
            return None
        as_stored = lines.is_utf8 and lines.ending and len(starts) == len(block.starts)
        frame = self._table(lines.data if as_stored else records.str.join("\n").item().encode())
        if frame.height != len(starts):
            return None
        self._count_empty(len(block.starts) - len(starts))
        return self._batch(block.chunk, frame.fill_null("").get_columns(), starts)

    def _table(self, data: bytes) -> pl.DataFrame:
        # After a row of ours, Polars sees no byte-order mark to drop and no sign of compression.
        delimiter = self.grammar.delimiter
        filler = delimiter.join(("b" if delimiter == "a" else "a") * self.width) + "\n"
        return pl.read_csv(
            filler.encode() + data,
            has_header=False,
            schema={f"column_{place + 1}": pl.String for place in range(self.width)},
            separator=delimiter,
            quote_char='"' if self.grammar.quoted else None,
            truncate_ragged_lines=True,
            extra_columns="ignore",
        ).slice(1)

    def _row_by_row(self, block: _Block) -> Iterator[Batch]:
        """Runs of good rows. A bad row is rejected after the rows before it have been handled."""
        rows: list[list[str]] = []
        places: list[int] = []
        for place, record, fields in self._parsed(block):
            if isinstance(fields, list):
                rows.append(fields)
                places.append(place)
                continue
            if rows:
                yield self._batch(block.chunk, list(zip(*rows, strict=True)), places)
                rows, places = [], []
            self.reader.source.reject(fields, block.chunk.line(place), self.row, record)
            self.row += 1
        if rows:
            yield self._batch(block.chunk, list(zip(*rows, strict=True)), places)

    def _parsed(self, block: _Block) -> Iterator[tuple[int, str | bytes, list[str] | str]]:
        """Each record that is not empty, with its fields or else what is wrong with it."""
        lines, width, is_empty = block.chunk.lines, self.width, self.grammar.empty_row.match
        decodes = lines.decodes()
        waiting: list[str] = []
        parser = self.grammar.parser(iter(waiting.pop, None))
        for place, data in zip(block.starts.tolist(), block.records(), strict=True):
            if not decodes and (reason := self.reader.undecodable(data)):
                yield place, data, reason
            elif is_empty(record := data.decode(lines.codec, lines.errors)):
                self._count_empty(1)
            else:
                waiting.append(record)
                try:
                    fields = next(parser)
                except CsvError:
                    yield place, record, _STRAY_QUOTE
                    continue
                if len(fields) > width and not any(fields[width:]):
                    del fields[width:]
                yield place, record, fields if len(fields) == width else self._ragged(len(fields))

    def _ragged(self, count: int) -> str:
        return (
            f"The row has {counted(count, 'field')}, not {self.width} ({self.layout}).\n"
            "If that is not the header, give --skip-lines, --delimiter or --columns. "
            "To pass over such rows, give --skip-bad-records N."
        )

    def _batch(self, chunk: Chunk, fields: Sequence[Any], places: Sequence[int] | Offsets) -> Batch:
        """`places` has the line of the chunk that each row starts on."""
        batch = TableBatch(self.row, self.layout.names, fields, lambda row: chunk.line(int(places[row])))
        self.row += len(batch)
        return batch

    def _count_empty(self, count: int) -> None:
        if count:
            self.reader.source.task.counters[EMPTY_ROWS] += count


_STRAY_QUOTE = (
    'The row has text after a closing quote. Inside quotes, write a quote as "", or for \\" give '
    "--escape backslash; "
    "if quotes are ordinary characters here, give --format tsv with --delimiter."
)


@dataclass(frozen=True)
class Cut:
    """Whole records."""

    start: int
    end: int
    first_row: int
    layout: Layout
    are_rows: bool  # each line is a regular row


@dataclass
class _Outcome:
    inside: bool  # quotes, at the end
    first: int | None = None  # the offset of the first record
    rows: int = 0
    are_rows: bool = True


_Scan = tuple[Layout, tuple[_Outcome, _Outcome]]


def find_cuts(files: Sequence[Sequence[FileRange]], run_all: RunAll) -> list[list[Cut]]:
    """For each file, given as consecutive ranges of bytes."""
    groups, total = [], sum(ranges[-1].end for ranges in files)
    call_size = min(max(total // _FEWEST_CALLS, _LEAST_CALL), _LARGEST_CALL)
    for ranges in files:
        step = max(1, call_size // ranges[0].size)
        groups += [ranges[first : first + step] for first in range(0, len(ranges), step)]
    scans = chain.from_iterable(run_all([partial(_scan_all, group) for group in groups]))
    return [list(_cuts(list(islice(scans, len(ranges))), ranges[-1].end)) for ranges in files]


def _cuts(scans: list[_Scan], size: int) -> Iterator[Cut]:
    start, first_row, rows, inside = 0, 0, 0, False
    are_rows = all(outcomes[False].are_rows for _, outcomes in scans)
    for layout, outcomes in scans:
        outcome = outcomes[inside]
        if outcome.first is not None and rows > first_row:
            yield Cut(start, outcome.first, first_row, layout, are_rows)
            start, first_row = outcome.first, rows
        rows, inside = rows + outcome.rows, outcome.inside
    yield Cut(start, size, first_row, layout, are_rows)


def _scan_all(ranges: Sequence[FileRange], task: TaskContext) -> list[_Scan]:
    with Source(ranges[0].input, task) as source:
        layout, scans, is_past_header = find_layout(ranges[0], source), [], False
        for file_range in ranges:
            outcomes = _scan(
                ChunkReader(layout.data_of(file_range, is_past_header), source, for_columns=True), layout
            )
            is_past_header |= outcomes[False].first is not None
            scans.append((layout, outcomes))
        return scans


def _scan(reader: ChunkReader, layout: Layout) -> tuple[_Outcome, _Outcome]:
    outcomes, grammar = (_Outcome(inside=False), _Outcome(inside=True)), layout.grammar
    for chunk in reader.chunks():
        are_rows = grammar.are_rows(chunk.lines, len(layout.names), reader.source.task.scanner)
        if are_rows and b'"' not in chunk.lines.data:  # the usual case, which needs no masks
            for outcome in outcomes:
                outcome.rows += 0 if outcome.inside else chunk.lines.count
                outcome.first = (
                    chunk.offset if outcome.first is None and not outcome.inside else outcome.first
                )
            continue
        outcomes[False].are_rows &= are_rows
        filled = True if are_rows else grammar.filled(chunk.lines.legible).to_numpy()
        states = {outcome.inside for outcome in outcomes}  # they soon agree, where there are quotes
        framings = {inside: grammar.record_starts(chunk.lines, inside, are_rows) for inside in states}
        for outcome in outcomes:
            starts, outcome.inside = framings[outcome.inside]
            outcome.rows += int(np.count_nonzero(starts & filled))
            if outcome.first is None and starts.any():
                outcome.first = chunk.offset if starts[0] else int(chunk.offsets[starts.argmax()])
    return outcomes
