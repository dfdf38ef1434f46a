"""Text records that are not lines: those that `record_start` begins, and those that `record_delimiter` ends.

A range of a file holds the records that start in it, so its reader may go past its end.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core.batch import Batch
from mr_magics.core.task import Offsets, Scanner, TaskContext
from mr_magics.formats.read.lines import Lines
from mr_magics.formats.read.options import FileRange, ReadOptions
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.text import PEEK, Chunk, ChunkReader, RawLineBatch, can_split
from mr_magics.formats.records import RecordBatch

LineOf = Callable[[int], int]

_LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")


class SpanBatch(Batch):
    """Records that are stretches of one block of UTF-8, keyed by byte offset."""

    has_columns = True

    def __init__(
        self, data: bytes, starts: Offsets, ends: Offsets, offsets: Offsets, line_of: LineOf
    ) -> None:
        self.data, self.starts, self.ends, self.offsets, self._line_of = data, starts, ends, offsets, line_of

    def __len__(self) -> int:
        return len(self.starts)

    def keys(self) -> list[int]:
        offsets: list[int] = self.offsets.tolist()
        return offsets

    def stored(self) -> list[bytes]:
        return list(map(self.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist())))

    def values(self) -> list[Any]:
        return list(map(bytes.decode, self.stored()))

    def key_column(self) -> pl.Series:
        return pl.Series(self.offsets)

    def value_column(self) -> pl.Series:
        spans = pl.lit(self.data).bin.slice(pl.Series(self.starts), pl.Series(self.ends - self.starts))
        return pl.select(spans).to_series().cast(pl.String)

    def line(self, row: int) -> int:
        return self._line_of(row)


class _RawRecords(RawLineBatch):
    """Undecoded, for a command, which gets each with a line end."""

    def __init__(self, spans: SpanBatch, reader: ChunkReader) -> None:
        super().__init__(Chunk(Lines(b""), 0, 0, reader))
        self._spans = spans

    def __len__(self) -> int:
        return len(self._spans)

    def keys(self) -> list[int]:
        return self._spans.keys()

    def values(self) -> list[Any]:
        return self._spans.stored()

    def key_column(self) -> pl.Series:
        return self._spans.key_column()

    def line(self, row: int) -> int:
        return self._spans.line(row)

    def terminated(self) -> bytes:
        return b"\n".join([*self.values(), b""])


def _decoded(spans: SpanBatch, lines: Lines, reader: ChunkReader) -> Iterator[Batch]:
    """The spans are of the bytes of `lines`. A bad record is rejected after those before it are handled."""
    limit, options = reader.source.task.limits.record, reader.piece.options
    if len(too_long := np.flatnonzero(spans.ends - spans.starts > limit)):
        raise reader.source.too_large("The record", spans.line(int(too_long[0])))
    if options.raw or lines.is_utf8:
        yield _RawRecords(spans, reader) if options.raw else spans
        return
    keys, records, first = spans.keys(), spans.stored(), 0
    faults = () if lines.decodes() else enumerate(map(reader.undecodable, records))
    for row, reason in [*((row, reason) for row, reason in faults if reason), (len(records), None)]:
        if first < row:
            texts = [record.decode(lines.codec, lines.errors) for record in records[first:row]]
            yield RecordBatch(keys[first:row], texts, partial(_line_after, spans, first))
        if reason:
            reader.source.reject(reason, spans.line(row), keys[row], records[row])
        first = row + 1


def _line_after(spans: SpanBatch, first: int, row: int) -> int:
    return spans.line(first + row)


# record_start


def read_by_start(file_range: FileRange, source: Source) -> Iterator[Batch]:
    """The lines before a file's first match are a record too."""
    reader, pattern = ChunkReader(file_range, source), file_range.options.record_start
    unfinished, is_first = _Unfinished(reader), reader.has_first_line()
    for chunk in reader.chunks():
        starts, count = chunk.lines.matching(pattern), chunk.lines.count
        if is_first and count:
            starts, is_first = np.concatenate(([0], starts[starts > 0])), False
        unfinished.extend(chunk, starts)
        if len(starts):
            yield from unfinished.finish()
            yield from _joined_lines(chunk, starts)
            unfinished.begin(chunk.slice(int(starts[-1]), count))
    if unfinished.parts and file_range.end < source.file.size:
        options = replace(file_range.options, skip_lines=0)
        rest = replace(file_range, options=options, start=file_range.end, end=source.file.size)
        for chunk in ChunkReader(rest, source).chunks(PEEK):
            unfinished.extend(chunk, starts := chunk.lines.matching(pattern))
            if len(starts):
                break
    yield from unfinished.finish()


class _Unfinished:
    """The record that may go on in the next chunk."""

    def __init__(self, reader: ChunkReader) -> None:
        self.parts: list[Chunk] = []
        self._reader, self._size = reader, 0

    def begin(self, part: Chunk) -> None:
        self.parts, self._size = [part], len(part.lines.data)

    def extend(self, chunk: Chunk, starts: Offsets) -> None:
        """By the lines before the first of `starts`."""
        if self.parts and (count := int(starts[0]) if len(starts) else chunk.lines.count):
            self.parts.append(chunk.slice(0, count))
            self._size += len(self.parts[-1].lines.data)
            if self._size > self._reader.source.task.limits.record + 2:
                what = "The record, which ends only at the next line that record_start matches,"
                raise self._reader.source.too_large(what, self.parts[0].line(0))

    def finish(self) -> Iterator[Batch]:
        parts, self.parts = self.parts, []
        if parts:
            lines = Lines(b"".join(part.lines.data for part in parts), *self._reader.form)
            yield from _joined_lines(replace(parts[0], lines=lines), np.array([0, lines.count]))


def _joined_lines(chunk: Chunk, edges: Offsets) -> Iterator[Batch]:
    """A record from each of these lines up to the next."""
    if len(edges) < 2:
        return
    lines, data = chunk.lines, chunk.lines.terminated()
    lines = lines if data is lines.data else Lines(data, lines.codec, lines.errors)
    bounds, rows = lines.bounds[edges], edges[:-1]
    spans = SpanBatch(
        data, bounds[:-1], bounds[1:] - 1, chunk.keys[rows], lambda row: chunk.line(int(rows[row]))
    )
    yield from _decoded(spans, lines, chunk.reader)


# record_delimiter


@cache
def has_plain_bytes(codec: str) -> bool:
    """Whether a delimiter's bytes can be nothing but the delimiter."""
    return codec == "utf-8" or (can_split(codec) and len(bytes(range(256)).decode(codec, "replace")) == 256)


def read_by_delimiter(file_range: FileRange, source: Source) -> Iterator[Batch]:
    """As in Hadoop, an empty record counts, unless it is after the last delimiter."""
    reader, limits = ChunkReader(file_range, source, is_readable=has_plain_bytes), source.task.limits
    line_end = _line_end_meant(reader)
    try:
        mark = str(file_range.options.record_delimiter).replace("\n", line_end).encode(reader.form[0])
    except UnicodeEncodeError:
        raise source.fail(f"The file is read as {reader.codec}, which cannot spell the delimiter.") from None
    start = _next_record(source, mark, file_range.start, file_range.end)
    if start >= file_range.end:
        return
    end = _next_record(source, mark, file_range.end, file_range.end + limits.record + 2 * len(mark))
    blocks, offset, before = source.content(start, end, limits.chunk), start, 0
    if reader.transcodes:
        blocks, offset = reader.as_utf8(blocks), len("".encode(reader.codec))
    if not start:
        blocks, skipped = _after_preamble(blocks, reader)
        offset, before = (
            offset + reader.stored_size(skipped),
            Lines(skipped).count * bool(file_range.options.skip_lines),
        )
    lines_before = cache(partial(_lines_before, source, start))
    is_first = not start and not file_range.options.skip_lines
    for data, sizes in _whole_records(blocks, mark, source.task):
        if data is None:
            raise source.too_large(
                "The record, which ends only at record_delimiter,", lines_before() + before + 1
            )
        if source.has_grown and len(data) == sizes[0]:
            return  # its last record is still being written
        starts = np.cumsum(sizes + len(mark)) - sizes - len(mark)
        offsets = offset + starts
        if reader.transcodes:
            stored = np.array(
                [reader.stored_size(record + mark) for record in data.split(mark)[: len(sizes)]]
            )
            offsets = offset + np.cumsum(stored) - stored
        offsets[0] *= not is_first  # as for lines, the first key is 0 even after a byte-order mark
        line_of = partial(_line_at, data, starts, lines_before, before)
        lines = Lines(data, *reader.form, scanner=source.task.scanner)
        offset, before, is_first = offset + reader.stored_size(data), before + lines.feeds, False
        if line_end != "\n" or (_spans_lines(file_range.options) and lines.has_returns):
            records = data.split(mark)[: len(sizes)]
            _refuse_other_ends(records, mark, reader, line_of)
        if line_end != "\n":
            records = [record.replace(line_end.encode(), b"\n") for record in records]
            data, sizes = b"".join(records), np.fromiter(map(len, records), np.int64)
            starts, lines = np.cumsum(sizes) - sizes, Lines(data, *reader.form, scanner=source.task.scanner)
        spans = SpanBatch(data, starts, starts + sizes, offsets, line_of)
        yield from _decoded(spans, lines, reader)


def _spans_lines(options: ReadOptions) -> bool:
    """A delimiter such as an empty line means the same in a file that was saved with other line ends."""
    delimiter = str(options.record_delimiter)
    return not options.raw and "\n" in delimiter and "\r" not in delimiter and delimiter != "\n"


def _line_end_meant(reader: ChunkReader) -> str:
    head = reader.source.head.decode(reader.codec, "replace")
    ends = set(re.findall(r"\r\n|\n|\r(?=[^\n])", head))
    return ends.pop() if len(ends) == 1 and _spans_lines(reader.piece.options) else "\n"


def _refuse_other_ends(records: list[bytes], mark: bytes, reader: ChunkReader, line_of: LineOf) -> None:
    as_given = str(reader.piece.options.record_delimiter).encode(reader.form[0])
    other = as_given.replace(b"\n", b"\r\n") if mark == as_given else as_given
    for row in (row for row, record in enumerate(records) if other in record):
        reason = (
            "The file mixes LF with other line ends, and this record holds the delimiter. Make them alike."
        )
        raise reader.source.fail(reason, line_of(row))


def _next_record(source: Source, mark: bytes, position: int, stop: int) -> int:
    """The first start of a record at or after `position`; `stop` if none comes before that."""
    stop, reach = min(stop, source.file.size), len(mark) - 1
    if position in (0, stop):
        return position
    # In "\n\n\n", which two are the delimiter depends on where the run begins, so go back to there.
    at, window, window_start = max(0, position - len(mark)), b"", position
    while True:
        if (low := max(0, at - reach)) < window_start:
            window_start = max(0, low - PEEK)
            window = source.read(window_start, at + reach - window_start)
        if (found := window.find(mark, low - window_start, at + reach - window_start)) < 0:
            break
        at = window_start + found
    while at < stop:
        data, end = source.read(at, PEEK + reach), 0
        while (found := data.find(mark, end)) >= 0:
            if at + (end := found + len(mark)) >= position:
                return min(at + end, stop)
        at += max(end, PEEK)
    return stop


def _after_preamble(blocks: Iterator[bytes], reader: ChunkReader) -> tuple[Iterator[bytes], bytes]:
    """The rest, and then a byte-order mark with the lines that `skip_lines` leaves out."""
    data, options = b"", reader.piece.options
    while len(data) < len(codecs.BOM_UTF8) and (block := next(blocks, None)) is not None:
        data += block
    at = len(codecs.BOM_UTF8) if reader.form[0] == "utf-8" and data.startswith(codecs.BOM_UTF8) else 0
    for _ in range(options.skip_lines):
        while not (found := _LINE_END.search(data, at)) and (block := next(blocks, None)) is not None:
            if len(data := data + block) > reader.source.task.limits.record + reader.source.task.limits.chunk:
                raise reader.source.too_large("What skip_lines leaves out")
        at = found.end() if found else len(data)
    return chain([data[at:]], blocks), data[:at]


def _whole_records(
    blocks: Iterator[bytes], mark: bytes, task: TaskContext
) -> Iterator[tuple[bytes | None, Offsets]]:
    """Blocks of records, with the size of each; `None`, and no more, for one that outgrows the limit."""
    held = bytearray()
    for block in blocks:
        searched = max(0, len(held) - len(mark))
        held += block
        if held.find(mark, searched) >= 0:
            end = held.rfind(mark) + len(mark)  # or else, where marks overlap, a little before
            sizes = _sizes(data := bytes(memoryview(held)[:end]), mark, task.scanner)
            end = int(sizes.sum()) + len(sizes) * len(mark)
            yield data[:end], sizes
            held = held[end:]
        if len(held) > task.limits.record + len(mark):
            yield None, np.zeros(0, np.int64)
            return
    if held:
        yield bytes(held), np.array([len(held)])


def _sizes(data: bytes, mark: bytes, scanner: Scanner | None) -> Offsets:
    """Of the records that the mark ends."""
    if scanner:
        return np.diff(scanner.places(data, mark), prepend=-len(mark)) - len(mark)
    return np.fromiter(map(len, data.split(mark)[:-1]), np.int64)


def _lines_before(source: Source, position: int) -> int:
    """Only a failure asks, perhaps when the source is closed."""
    with Source(source.file, source.task) as again:
        return sum(block.count(b"\n") for block in again.content(0, position, 1 << 20)) if position else 0


def _line_at(data: bytes, starts: Offsets, lines_before: Callable[[], int], before: int, row: int) -> int:
    return lines_before() + before + data.count(b"\n", 0, starts[row]) + 1
