"""The formats whose records are lines or whole files."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.formats.chunks import Chunk, ChunkReader
from mr_magics.formats.lines import Lines
from mr_magics.formats.piece import Piece
from mr_magics.formats.records import RecordBatch, encode_records
from mr_magics.formats.source import Source

_JSON = json.JSONDecoder()


class LineBatch(Batch):
    """Lines, keyed by byte offset."""

    form: Hashable = "lines"

    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.weight = chunk, len(chunk.lines.data)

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

    @classmethod
    def value_column_of(cls, batches: Sequence[LineBatch]) -> pl.Series:
        texts = [batch.chunk.lines for batch in batches]
        if not all(lines.is_utf8 for lines in texts):
            return super().value_column_of(batches)
        return Lines(b"".join(lines.terminated() for lines in texts), eager=True).column()

    def line(self, row: int) -> int:
        return self.chunk.line(row)


class RawLineBatch(LineBatch):
    """Lines as undecoded bytes."""

    form = None

    def values(self) -> list[Any]:
        return self.chunk.lines.data.splitlines()

    def value_column(self) -> pl.Series:
        return columns.of_type(self.values(), bytes)

    def terminated(self) -> bytes:
        """All the lines, each with an LF."""
        return self.chunk.lines.terminated()


def read_text(piece: Piece, source: Source) -> Iterator[Batch]:
    if piece.options.raw:
        return map(RawLineBatch, ChunkReader(piece, source).chunks())
    return map(LineBatch, _decodable_chunks(piece, source))


def _decodable_chunks(piece: Piece, source: Source) -> Iterator[Chunk]:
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


def _parse_json(line: str) -> Any:
    """As `json.loads`, which spends much of its time on a short line looking for spaces around it."""
    if line[:1] == "{":
        value, end = _JSON.raw_decode(line)
        if end == len(line):
            return value
    return _JSON.decode(line)


class JsonBatch(Batch):
    """Some lines of a chunk, parsed."""

    form = "json"

    def __init__(self, chunk: Chunk, rows: list[int], values: list[Any]) -> None:
        self.chunk, self.rows, self.weight = chunk, rows, len(chunk.lines.data)
        self._untouched: list[Any] | None = values

    def __len__(self) -> int:
        return len(self.rows)

    def keys(self) -> list[int]:
        offsets: list[int] = self.chunk.keys[self.rows].tolist()
        return offsets

    def values(self) -> list[Any]:
        """A mapper may change them, so only the first call gets those that the reader parsed."""
        values, self._untouched = self._untouched, None
        if values is None:
            lines = self.chunk.slice(self.rows[0], self.rows[-1] + 1).lines.strings()
            values = [_parse_json(lines[row - self.rows[0]]) for row in self.rows]
        return values

    def value_column(self) -> pl.Series:
        return self.value_column_of([self])

    @classmethod
    def value_column_of(cls, batches: Sequence[JsonBatch]) -> pl.Series:
        return encode_records([value for batch in batches for value in batch._untouched or batch.values()])

    def line(self, row: int) -> int:
        return self.chunk.line(self.rows[row])


def read_jsonl(piece: Piece, source: Source) -> Iterator[Batch]:
    for chunk in _decodable_chunks(piece, source):
        rows: list[int] = []
        values: list[Any] = []
        for row, line in enumerate(chunk.lines.strings()):
            try:
                values.append(_parse_json(line))
                rows.append(row)
            except (ValueError, RecursionError) as error:
                if not line.strip():
                    continue
                if rows:
                    yield JsonBatch(chunk, rows, values)
                    rows, values = [], []
                source.reject(_not_json(error), chunk.line(row), int(chunk.keys[row]), line)
        if rows:
            yield JsonBatch(chunk, rows, values)


def _not_json(error: Exception) -> str:
    what = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
    return (
        f"The line is not JSON: {what}. Pass over such lines with --skip-bad-records N; "
        "read a document that spans lines with --format wholefile."
    )


def read_wholefile(piece: Piece, source: Source) -> Iterator[Batch]:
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
    batch.form, batch.weight = "whole files", size
    yield batch
