"""Commands as the engine's mapper, combiner and reducer. Without a command, records pass through."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.errors import Failure
from mr_magics.formats.rendering import raw_lines
from mr_magics.formats.text import LineBatch, RawLineBatch
from mr_magics.programs.blame import with_record
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.programs.streaming.exchange import BLOCK
from mr_magics.programs.streaming.key_order import KeyOrder
from mr_magics.programs.streaming.process import Command
from mr_magics.programs.streaming.records import LineFormat, as_bytes, readable
from mr_magics.programs.streaming.spans import Spans
from mr_magics.shuffle import ordering, slicing
from mr_magics.task import Task


def _explain(command: Command | None) -> str:
    return "command" if command else "identity"


@dataclass
class StreamingMapper(Mapper):
    command: Command | None
    separator: bytes  # between a key and its value, on stdin
    names: int | None  # in the schema, if its output is the step's
    ignores_key: bool | None = None  # by default, if it is a position
    keyed_lines: LineFormat | None = None  # for KeyValueTextInputFormat

    def __post_init__(self) -> None:
        self.per_split = self.command is not None

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        def emit(pairs: pl.DataFrame) -> None:
            sink.add(pairs if self.names is None else readable(pairs, self.names))

        filled = filter(len, batches)
        if not self.command:
            for batch in filled:
                emit(self._pairs(batch, task, with_keys=True))
            return
        first = next(filled, None)
        piece = first.chunk.reader.piece if isinstance(first, LineBatch) else None
        self.command.run(self._blocks(chain([first] if first else [], filled), task), emit, task, piece)

    def explain(self) -> str:
        return _explain(self.command)

    def _blocks(self, batches: Iterable[Batch], task: Task) -> Iterator[bytes]:
        positions = self.positional_keys and not self.keyed_lines
        with_keys = not (positions if self.ignores_key is None else self.ignores_key)
        for batch in batches:
            if isinstance(batch, RawLineBatch) and positions and not with_keys:
                data = batch.terminated()
            elif with_keys:
                data = raw_lines(self._pairs(batch, task, with_keys), self.separator)
            else:
                data = Spans.of(self._pairs(batch, task, with_keys)["value"]).data
            for start in range(0, len(data), BLOCK):
                task.reached(start / len(data))
                yield data[start : start + BLOCK]

    def _pairs(self, batch: Batch, task: Task, with_keys: bool) -> pl.DataFrame:
        values = as_bytes(batch.value_column())
        if self.keyed_lines and isinstance(batch, LineBatch):
            return self.keyed_lines.pairs(Spans.of(values).data)
        keys = batch.key_column() if with_keys else values.clear(len(values))
        are_offsets = self.positional_keys and keys.dtype == pl.Int64  # which sort as numbers
        pairs = columns.pair_frame(keys if are_offsets else as_bytes(keys), values)
        if not isinstance(batch, LineBatch):
            _refuse_line_breaks(pairs, batch, task)
        return pairs


def _refuse_line_breaks(pairs: pl.DataFrame, batch: Batch, task: Task) -> None:
    for column in (column for column in pairs if column.dtype == pl.Binary):
        if len(rows := (column.bin.contains(b"\n") | column.bin.contains(b"\r")).arg_true()):
            reason = "The record holds a line break, so a command would take it for two. Remove it first."
            raise task.fail(with_record(batch, Failure(reason, "mapper"), rows[0]))


def _lines(frames: Iterable[pl.DataFrame], separator: bytes) -> Iterator[bytes]:
    return (raw_lines(pairs, separator) for pairs in frames)


@dataclass
class StreamingCombiner(Combiner):
    command: Command
    separator: bytes
    order: KeyOrder

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        order = self.order.shuffle.order
        in_order = ordering.sort(self.order.add_columns(pairs, task), order)
        self.command.run(_lines(slicing.slices(in_order, task.limits.chunk), self.separator), sink.add, task)

    def explain(self) -> str:
        return _explain(self.command)


@dataclass
class StreamingReducer(Reducer):
    command: Command | None
    separator: bytes
    names: int

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        def emit(pairs: pl.DataFrame) -> None:
            sink.add(readable(pairs, self.names))

        frames = (frame for batch in batches for frame in batch.frames)
        if not self.command:
            for pairs in frames:
                emit(pairs)
        elif (first := next(frames, None)) is not None:  # Hadoop discards the output of one with no input
            self.command.run(_lines(chain([first], frames), self.separator), emit, task)

    def explain(self) -> str:
        return _explain(self.command)
