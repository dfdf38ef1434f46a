"""JSON lines: each line that is not blank, parsed."""

from __future__ import annotations

import gc
import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.text import Chunk, decodable_chunks

DEEPEST = 400
"""Levels of nesting. Python cannot pickle many more."""

_TOO_DEEP = f"The JSON is nested more than {DEEPEST} deep. Pass over such lines with --skip-bad-records N."
_JSON = json.JSONDecoder()


def parse_json(line: str) -> Any:
    """As `json.loads`, which spends much of its time on a short line looking for spaces around it."""
    if line[:1] == "{":
        value, end = _JSON.raw_decode(line)
        if end == len(line):
            return value
    return _JSON.decode(line)


class JsonBatch(Batch):
    """Some lines of a chunk, parsed."""

    def __init__(self, chunk: Chunk, rows: Sequence[int], values: list[Any] | None) -> None:
        self.chunk, self.rows = chunk, rows
        self._untouched = values

    def __len__(self) -> int:
        return len(self.rows)

    def keys(self) -> list[int]:
        offsets: list[int] = self.chunk.keys[list(self.rows)].tolist()
        return offsets

    def values(self) -> list[Any]:
        """A mapper may change them, so only the first call gets those that the reader parsed."""
        values, self._untouched = self._untouched, None
        if values is None:
            lines = self.chunk.slice(self.rows[0], self.rows[-1] + 1).lines.strings()
            values = [parse_json(lines[row - self.rows[0]]) for row in self.rows]
        return values

    def value_column(self) -> pl.Series:
        return columns.encode_nested(self._untouched or self.values())

    def pair(self, row: int) -> tuple[Any, Any]:
        place = self.rows[row]
        (line,) = self.chunk.slice(place, place + 1).lines.strings()
        return int(self.chunk.keys[place]), parse_json(line)

    def line(self, row: int) -> int:
        return self.chunk.line(self.rows[row])


class JsonLines(JsonBatch):
    """All the lines of a chunk, which are known to parse. Compiled code does that itself."""


def read_jsonl(file_range: FileRange, source: Source) -> Iterator[Batch]:
    for chunk in decodable_chunks(file_range, source):
        scanner = source.task.scanner
        if scanner and chunk.lines.is_utf8 and scanner.are_json(chunk.lines.data):
            yield JsonLines(chunk, range(chunk.lines.count), None)
        else:
            yield from parse_lines(chunk)


def parse_lines(chunk: Chunk) -> Iterator[Batch]:
    """Runs of good lines. A bad line is rejected after the lines before it have been handled."""
    lines, first = chunk.lines.strings(), 0
    rows, values, faults = _parsed(lines)
    for row, reason in sorted(faults.items()):
        if (last := bisect_left(rows, row)) > first:
            yield JsonBatch(chunk, rows[first:last], values[first:last])
        first = last
        chunk.reader.source.reject(reason, chunk.line(row), int(chunk.keys[row]), lines[row])
    if first < len(rows):
        yield JsonBatch(chunk, rows[first:], values[first:]) if first else JsonBatch(chunk, rows, values)


def _parsed(lines: list[str]) -> tuple[list[int], list[Any], dict[int, str]]:
    rows, values, faults = [], [], {}
    for row, line in enumerate(lines):
        try:
            values.append(parse_json(line))
            rows.append(row)
        except (ValueError, RecursionError) as error:
            if line.strip():
                faults[row] = _TOO_DEEP if isinstance(error, RecursionError) else _not_json(error)
    if max(map(len, lines), default=0) > 2 * DEEPEST and is_too_deep(values):
        faults.update(
            (row, _TOO_DEEP) for row, value in zip(rows, values, strict=True) if is_too_deep([value])
        )
        values = [value for row, value in zip(rows, values, strict=True) if row not in faults]
        rows = [row for row in rows if row not in faults]
    return rows, values, faults


def is_too_deep(values: list[Any]) -> bool:
    for _ in range(DEEPEST):
        if not (values := gc.get_referents(*values)):  # the items of all their lists and dicts
            return False
    return any(isinstance(value, list | dict) for value in values)


def _not_json(error: Exception) -> str:
    what = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
    return (
        f"The line is not JSON: {what}. Pass over such lines with --skip-bad-records N; "
        "read a document that spans lines with --format json."
    )
