"""Text as lines, and whole files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.formats.chunks import Chunk, ChunkReader
from mr_magics.formats.piece import Piece
from mr_magics.formats.records import RecordBatch
from mr_magics.formats.source import Source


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


def read_text(piece: Piece, source: Source) -> Iterator[Batch]:
    options = piece.options
    if options.raw:
        return map(RawLineBatch, ChunkReader(piece, source).chunks())
    if options.passes_bytes and not (options.given_codec(piece.input.path) or options.encoding_errors):
        chunks = ChunkReader(piece, source).chunks()
        return (LineBatch(chunk) if chunk.lines.is_utf8 else RawLineBatch(chunk) for chunk in chunks)
    return map(LineBatch, decodable_chunks(piece, source))


def decodable_chunks(piece: Piece, source: Source) -> Iterator[Chunk]:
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
    yield batch


def read_binary(piece: Piece, source: Source) -> Iterator[Batch]:
    content = bytearray()
    for block in source.content(0, source.size, source.task.limits.chunk):
        content += block
        if len(content) > source.task.limits.record:
            raise source.too_large("The file, which --format binary reads as one record,")
    yield RecordBatch([piece.file], [bytes(content)])
