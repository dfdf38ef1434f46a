"""Text files as chunks of whole lines, each knowing its place in the file; and whole files as records."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.task import Offsets
from mr_magics.formats import signatures
from mr_magics.formats.read.lines import Lines, whole_lines
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source
from mr_magics.formats.records import RecordBatch

PEEK = 1 << 16
_NEAR = 1 << 11
_LINE_END = re.compile(rb"\r\n?|\n")
_STATEFUL = ("iso2022", "utf-7", "hz", "unicode-escape", "raw-unicode-escape", "idna", "punycode")


@cache
def can_split(codec: str) -> bool:
    """Whether a line can be found and decoded without the bytes before it."""
    return not codec.startswith(_STATEFUL) and "\r\n".encode(codec) == b"\r\n"


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    """Like surrogateescape, for ASCII bytes too."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("mr-magics-mark", _mark_undecodable)


def _codec_of(piece: FileRange, source: Source) -> str:
    """A byte-order mark outranks the options. No codec makes a binary file text."""
    options, codec, head, kind = piece.options, piece.codec, source.head, source.kind
    marked = signatures.marked_codec(head)
    if marked and not (marked == "utf-8" and options.keep_bom):
        return marked
    if kind == signatures.UNKNOWN and (options.raw or options.takes_any_bytes):
        return codec
    if kind == signatures.UNKNOWN and (options.format == "text" or options.keep_bom or not can_split(codec)):
        kind = signatures.kind_of(head, allow_nuls=True)
    if not kind or (kind == signatures.UNMARKED and codec.endswith(("-le", "-be"))):
        return codec
    if kind != signatures.UNMARKED:
        raise source.fail(f"The file is {kind}, not text. {_way_out(kind, options.raw)}")
    wide, name = signatures.unmarked_codec(head) or "", piece.input.path.rpartition("/")[2]
    advice = f', or give --encoding {wide}; for some files only, --encoding "{name}={wide}"'
    reason = f"The file is {wide[:6].upper()} with no byte-order mark. Save it as UTF-8"
    raise source.fail(f"{reason}{'' if options.raw else advice}.", line=1)


def _way_out(kind: str, is_streaming: bool) -> str:
    if is_streaming and kind == signatures.SEQUENCEFILE:
        return "Give -inputformat SequenceFileAsTextInputFormat."
    if is_streaming:
        return "Leave it out, or convert it to lines of text."
    if kind in (signatures.PARQUET, signatures.SEQUENCEFILE):
        return "Without --format, it is read as what it is."
    return "Leave it out, convert it, or give the mapper its bytes with --format binary."


@dataclass(frozen=True)
class Chunk:
    lines: Lines
    offset: int  # in the decompressed file
    before: int  # lines between the start of the piece and this chunk
    reader: ChunkReader

    def line(self, row: int) -> int:
        return self.reader.lines_before + self.before + row + 1

    @cached_property
    def offsets(self) -> Offsets:
        """Where each line starts in the file, and then where the last one ends."""
        if not self.reader.transcodes:
            return self.lines.bounds + self.offset
        sizes = map(self.reader.stored_size, self.lines.data.splitlines(keepends=True))
        return np.fromiter(accumulate(sizes, initial=self.offset), np.int64)

    @cached_property
    def keys(self) -> Offsets:
        """Each line's offset. As in Hadoop, a file's first is 0 even after a byte-order mark."""
        keys = self.offsets[:-1].copy()
        if not self.before and not self.reader.piece.start:
            keys[:1] = 0
        return keys

    def slice(self, first: int, last: int) -> Chunk:
        lines = self.lines
        if (first, last) == (0, lines.count):
            return self
        part = Lines(lines.data[lines.bounds[first] : lines.bounds[last]], lines.codec, lines.errors)
        return Chunk(part, int(self.offsets[first]), self.before + first, self.reader)


class ChunkReader:
    """Chunks keep the file's codec if it can be split. Other codecs become UTF-8 as they are read."""

    def __init__(
        self,
        piece: FileRange,
        source: Source,
        for_columns: bool = False,
        is_readable: Callable[[str], bool] = can_split,
    ) -> None:
        self.for_columns = for_columns  # a forecast, for speed alone
        self.piece, self.source = piece, source
        self.codec, self.errors = _codec_of(piece, source), piece.options.encoding_errors or "strict"
        self.transcodes = not is_readable(self.codec)
        self.form = self.codec, self.errors  # how chunks decode
        if self.transcodes:
            self.form = "utf-8", "surrogatepass" if self.errors == "surrogateescape" else "strict"

    def chunks(self, size: int | None = None) -> Iterator[Chunk]:
        """The piece's lines, but for those that `skip_lines` leaves out."""
        skipped = self.piece.options.skip_lines
        if skipped and self.piece.start:
            skipped -= self._count_lines(self.source, 0, self.piece.start, enough=skipped)
        for chunk in self._all_chunks(size or self.source.task.limits.chunk):
            if skipped < chunk.before + chunk.lines.count:
                yield chunk.slice(max(0, skipped - chunk.before), chunk.lines.count)

    def has_first_line(self) -> bool:
        """Whether `skip_lines` leaves no line before the range."""
        start, skipped = self.piece.start, self.piece.options.skip_lines
        return not start or (skipped > 0 and self._count_lines(self.source, 0, start, skipped + 1) <= skipped)

    def _all_chunks(self, size: int) -> Iterator[Chunk]:
        limit = self.source.task.limits.record
        offset = self._line_start(self.piece.start, self.piece.end)
        if offset >= self.piece.end:
            return
        end = self._line_start(self.piece.end, self.piece.end + limit + 2)
        content = self.source.content(offset, end, size)
        if self.source.file.location.is_local and not (self.transcodes or self.source.is_packed):
            content = self._cut_at_lines(offset, end, size)
        if self.transcodes:
            content, offset = self.as_utf8(content), len("".encode(self.codec))
        in_one_block = end - offset <= size and not (self.transcodes or self.source.is_packed)
        blocks = content if in_one_block else whole_lines(content, limit)
        drops_bom = self.form[0] == "utf-8" and not self.piece.start and not self.piece.options.keep_bom
        before = 0
        for data in blocks:
            if data is None:
                raise self.source.too_large("The line", self.lines_before + before + 1)
            if self.source.has_grown and self._ends_mid_line(data, end):
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                if not data:
                    return
            if drops_bom and not before and data.startswith(codecs.BOM_UTF8):
                data, offset = data[3:], offset + self.stored_size(data[:3])
            lines = Lines(data, *self.form, self.for_columns, self.source.task.scanner)
            chunk = Chunk(lines, offset, before, self)
            if len(data) > limit:
                self._check_lengths(chunk, limit)
            yield chunk
            offset, before = offset + self.stored_size(data), before + chunk.lines.count

    def _cut_at_lines(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """Blocks that mostly end where a line does, and so need not be joined, which would copy them."""
        while start < end:
            stop = min(start + size, end)
            if stop < end:
                near = max(start, stop - _NEAR)
                stop = near + (self.source.read(near, stop - near).rfind(b"\n") + 1 or stop - near)
            yield from self.source.content(start, stop, size)
            start = stop

    def _ends_mid_line(self, data: bytes, end: int) -> bool:
        """Whether its last line was still being written when the file was listed."""
        is_last = end == self.source.file.size and data[-1:] not in b"\r\n"
        return is_last and self.source.last_line_goes_on()

    def _check_lengths(self, chunk: Chunk, limit: int) -> None:
        bounds = chunk.lines.bounds
        for row in np.flatnonzero(np.diff(bounds) > limit).tolist():
            last = chunk.lines.data[max(bounds[row], bounds[row + 1] - 2) : bounds[row + 1]]
            if bounds[row + 1] - bounds[row] - len(last) + len(last.rstrip(b"\r\n")) > limit:
                raise self.source.too_large("The line", chunk.line(row))

    def _line_start(self, position: int, stop: int) -> int:
        """The first start of a line at or after `position`; `stop` if none comes before that."""
        stop = min(stop, self.source.file.size)
        if position in (0, stop):
            return position
        for start in range(position - 1, stop, PEEK):
            found = _LINE_END.search(self.source.read(start, min(PEEK, stop - start) + 1))
            if found and found.start() < PEEK:
                return min(start + found.end(), stop)
        return stop

    def as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Undecodable bytes become invalid UTF-8, to be reported with their line."""
        errors = "mr-magics-mark" if self.errors in ("strict", "surrogateescape") else self.errors
        try:
            for text in codecs.iterdecode(blocks, self.codec, errors):
                yield text.encode("utf-8", "surrogatepass")
        except UnicodeError as error:
            reason = f"The file is not {self.codec} ({error}). Give its codec with --encoding."
            raise self.source.fail(reason, line=1) from None

    def stored_size(self, data: bytes) -> int:
        """How long these bytes of a chunk are in the file."""
        if not self.transcodes:
            return len(data)
        text = data.decode("utf-8", "surrogatepass")
        return len(text.encode(self.codec, "replace")) - len("".encode(self.codec))

    @cached_property
    def lines_before(self) -> int:
        """The lines that start before the piece. Only a failure asks."""
        piece = self.piece
        if not piece.start:
            return 0
        known = _counted_lines(piece.listing, piece.input.name)
        nearest = max(position for position in known if position <= piece.start)
        with Source(piece.input, self.source.task) as source:
            known[piece.start] = known[nearest] + self._count_lines(source, nearest, piece.start)
        return known[piece.start]

    def _count_lines(self, source: Source, start: int, end: int, enough: float = float("inf")) -> int:
        count = 0
        for chunk in ChunkReader(replace(self.piece, start=start, end=end), source)._all_chunks(PEEK * 4):
            count += chunk.lines.count
            if count >= enough:
                break
        return count

    def undecodable(self, data: bytes) -> str | None:
        """What to tell the user, if these bytes of a chunk do not decode."""
        try:
            if not self.transcodes:
                data.decode(self.codec, self.errors)
            elif self.errors == "strict":
                data.decode()
        except UnicodeDecodeError as error:
            if not self.transcodes and signatures.kind_of(data[: signatures.HEAD], allow_nuls=True):
                return "The line is binary data, not text. Pass over such lines with --skip-bad-records N."
            return self.not_its_codec(None if self.transcodes else data[error.start])
        return None

    def not_its_codec(self, byte: int | None) -> str:
        name = self.piece.input.path.rpartition("/")[2]
        shown = "" if byte is None else f" (byte 0x{byte:02x})"
        return (
            f"The text is not valid {self.codec}{shown}. Give its codec, such as --encoding latin-1 or "
            f'utf-16; for some files only, --encoding "{name}=latin-1". '
            "Or accept damaged text with --encoding-errors replace."
        )


@lru_cache(maxsize=64)
def _counted_lines(listing: str, name: str) -> dict[int, int]:
    """Lines before each position, so that a worker that skips bad records counts a file only once."""
    return {0: 0}


class LineBatch(Batch):
    """Lines, keyed by byte offset."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk

    def __len__(self) -> int:
        return self.chunk.lines.count

    def keys(self) -> list[int]:
        offsets: list[int] = self.chunk.keys.tolist()
        return offsets

    def values(self) -> list[Any]:
        self.chunk.reader.for_columns = False
        return self.chunk.lines.strings()

    def key_column(self) -> pl.Series:
        return pl.Series(self.chunk.keys)

    def value_column(self) -> pl.Series:
        self.chunk.reader.for_columns = True
        return self.chunk.lines.column()

    def line(self, row: int) -> int:
        return self.chunk.line(row)


class RawLineBatch(LineBatch):
    """Lines as undecoded bytes."""

    def values(self) -> list[Any]:
        return self.chunk.lines.data.splitlines()

    def value_column(self) -> pl.Series:
        return columns.of_type(self.values(), bytes)

    def terminated(self) -> bytes:
        """All the lines, each with an LF."""
        return self.chunk.lines.terminated()


def read_text(piece: FileRange, source: Source) -> Iterator[Batch]:
    options = piece.options
    if options.raw:
        return map(RawLineBatch, ChunkReader(piece, source).chunks())
    if options.passes_bytes and not (options.given_codec(piece.input.path) or options.encoding_errors):
        chunks = ChunkReader(piece, source).chunks()
        return (LineBatch(chunk) if chunk.lines.is_utf8 else RawLineBatch(chunk) for chunk in chunks)
    return map(LineBatch, decodable_chunks(piece, source))


def decodable_chunks(piece: FileRange, source: Source) -> Iterator[Chunk]:
    """Runs of good lines. A bad line is rejected after the lines before it have been handled."""
    reader = ChunkReader(piece, source)
    for chunk in reader.chunks():
        first = 0
        if not chunk.lines.decodes():
            for row, data in enumerate(chunk.lines.data.splitlines()):
                if reason := reader.undecodable(data):
                    if first < row:
                        yield chunk.slice(first, row)
                    source.reject(reason, chunk.line(row), int(chunk.keys[row]), data)
                    first = row + 1
        if first < chunk.lines.count:
            yield chunk.slice(first, chunk.lines.count)


def read_wholefile(piece: FileRange, source: Source) -> Iterator[Batch]:
    reader = ChunkReader(piece, source)
    texts, size = [], 0
    for chunk in reader.chunks():
        size += len(chunk.lines.data)
        if size > source.task.limits.record:
            raise source.too_large("The file, which --format wholefile reads as one record,")
        if not chunk.lines.decodes():
            for row, data in enumerate(chunk.lines.data.splitlines()):
                if reason := reader.undecodable(data):
                    source.reject(reason, chunk.line(row), piece.file, data)
                    return
        texts.append(chunk.lines.text)
    batch = RecordBatch([piece.file], ["".join(texts)])
    yield batch


def read_binary(piece: FileRange, source: Source) -> Iterator[Batch]:
    content = bytearray()
    for block in source.content(0, source.size, source.task.limits.chunk):
        content += block
        if len(content) > source.task.limits.record:
            raise source.too_large("The file, which --format binary reads as one record,")
    yield RecordBatch([piece.file], [bytes(content)])
