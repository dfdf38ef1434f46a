"""JSON lines: each line that is not blank, parsed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from mr_magics.batch import Batch
from mr_magics.formats.chunks import Chunk
from mr_magics.formats.piece import Piece
from mr_magics.formats.records import encode_records
from mr_magics.formats.source import Source
from mr_magics.formats.text import decodable_chunks

_JSON = json.JSONDecoder()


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
    for chunk in decodable_chunks(piece, source):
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
