"""Commands as the engine's mapper, combiner and reducer. Without a command, records pass through."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce
from itertools import chain
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, brief
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.multiline import SpanBatch
from mr_magics.formats.read.text import LineBatch, RawLineBatch
from mr_magics.formats.write.text import raw_lines
from mr_magics.languages.streaming.command import BLOCK, Command, Handler
from mr_magics.languages.streaming.keys import KeyOrder
from mr_magics.languages.streaming.records import LineFormat, Spans, as_bytes, readable
from mr_magics.programs.failures import with_record
from mr_magics.programs.program import Combiner, Mapper, Program, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.programs.values import values_of
from mr_magics.shuffle import buffers, ordering


def _explain(command: Command | None) -> str:
    return "command" if command else "identity"


class _InShuffle(Program):
    """With `partitions`, lines pass through the compiler's grouped shuffle, and never become columns."""

    partitions = 0

    def interpreted(self, reason: str) -> Program:
        self.partitions = 0
        return self

    def _taker(self, command: Command, sink: Sink, emit: Callable[[pl.DataFrame], None]) -> Handler:
        """For what the command prints."""
        if not self.partitions:
            return lambda lines: emit(command.output.pairs(lines))
        from mr_magics.compiler.grouping.pair_lines import add_lines

        return partial(add_lines, sink, command.output.separator, command.output.key_fields, self.partitions)


def _grouped_lines(blocks: Iterable[Any], separator: bytes) -> Iterator[bytes]:
    from mr_magics.compiler.grouping.pair_lines import lines_of

    return lines_of(blocks, separator, BLOCK)


@dataclass
class StreamingMapper(_InShuffle, Mapper):
    command: Command | None
    separator: bytes  # between a key and its value, on stdin
    names: int | None  # in the schema, if its output is the step's
    ignores_key: bool | None = None  # by default, if it is a position
    keyed_lines: LineFormat | None = None  # for KeyValueTextInputFormat

    def __post_init__(self) -> None:
        self.per_split = self.starts_slowly = self.command is not None

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        def emit(pairs: pl.DataFrame) -> None:
            sink.add(pairs if self.names is None else readable(pairs, self.names))

        filled = filter(len, batches)
        if not self.command:
            for batch in filled:
                emit(self._pairs(batch, task, with_keys=True))
            return
        first = next(filled, None)
        split = first.chunk.reader.piece if isinstance(first, LineBatch) else None
        blocks = self._blocks(chain([first] if first else [], filled), task)
        self.command.run(blocks, self._taker(self.command, sink, emit), task, split)

    def explain(self) -> str:
        return _explain(self.command)

    def _blocks(self, batches: Iterable[Batch], task: TaskContext) -> Iterator[bytes]:
        positions = self.positional_keys and not self.keyed_lines
        with_keys = not (positions if self.ignores_key is None else self.ignores_key)
        for batch in batches:
            if isinstance(batch, RawLineBatch) and positions and not with_keys:
                data = batch.terminated()
            elif type(batch) is LineBatch and positions and not with_keys and batch.chunk.lines.is_utf8:
                data = batch.chunk.lines.terminated()
            elif with_keys:
                data = raw_lines(self._pairs(batch, task, with_keys), self.separator)
            else:
                data = Spans.of(self._pairs(batch, task, with_keys)["value"]).data
            for start in range(0, len(data), BLOCK):
                task.reached(start / len(data))
                yield data[start : start + BLOCK]

    def _pairs(self, batch: Batch, task: TaskContext, with_keys: bool) -> pl.DataFrame:
        values = as_bytes(batch.value_column())
        if self.keyed_lines and isinstance(batch, LineBatch):
            return self.keyed_lines.pairs(Spans.of(values).data)
        keys = batch.key_column() if with_keys else values.clear(len(values))
        are_offsets = self.positional_keys and keys.dtype == pl.Int64  # which sort as numbers
        pairs = columns.pair_frame(keys if are_offsets else as_bytes(keys), values)
        if not isinstance(batch, LineBatch | SpanBatch):
            _refuse_line_breaks(pairs, batch, task)
        return pairs


def _refuse_line_breaks(pairs: pl.DataFrame, batch: Batch, task: TaskContext) -> None:
    for column in (column for column in pairs if column.dtype == pl.Binary):
        if len(rows := (column.bin.contains(b"\n") | column.bin.contains(b"\r")).arg_true()):
            reason = "The record holds a line break, so a command would take it for two. Remove it first."
            raise task.fail(with_record(batch, Failure(reason, "mapper"), rows[0]))


def _lines(frames: Iterable[pl.DataFrame], separator: bytes) -> Iterator[bytes]:
    return (raw_lines(pairs, separator) for pairs in frames)


@dataclass
class StreamingCombiner(_InShuffle, Combiner):
    command: Command
    separator: bytes
    order: KeyOrder

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        order = self.order.shuffle.order
        in_order = ordering.sort(self.order.add_columns(pairs, task), order)
        lines = _lines(buffers.slices(in_order, task.limits.chunk), self.separator)
        self.command.run(lines, self._taker(self.command, sink, sink.add), task)

    def combine_blocks(self, blocks: Iterable[Any], sink: Sink, task: TaskContext) -> None:
        self.command.run(
            _grouped_lines(blocks, self.separator), self._taker(self.command, sink, sink.add), task
        )

    def explain(self) -> str:
        return _explain(self.command)


@dataclass
class StreamingReducer(_InShuffle, Reducer):
    command: Command | None
    separator: bytes
    names: int

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        def emit(pairs: pl.DataFrame) -> None:
            sink.add(readable(pairs, self.names))

        frames = (frame for batch in batches for frame in batch.frames)
        if not (command := self.command):
            for pairs in frames:
                emit(pairs)
            return
        lines = _grouped_lines(batches, self.separator) if self.partitions else _lines(frames, self.separator)
        if (first := next(lines, None)) is not None:  # Hadoop discards the output of one with no input
            command.run(chain([first], lines), lambda printed: emit(command.output.pairs(printed)), task)

    def explain(self) -> str:
        return _explain(self.command)


def java_double(number: float) -> bytes:
    """As Java prints it: 3.0, 1.0E7."""
    if not math.isfinite(number):
        return repr(number).replace("inf", "Infinity").replace("nan", "NaN").encode()
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():e}".partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}".encode()


def _total(numbers: Iterable[float]) -> float:
    return reduce(operator.add, numbers, 0.0)  # a newer Python's `sum` rounds otherwise than Java


def _histogram(values: Iterable[bytes]) -> bytes:
    """Of how often each value occurs: the number of values, least, median, most, mean and deviation."""
    seen: Counter[bytes] = Counter()
    for value in values:
        name, tab, count = value.rpartition(b"\t")
        seen[name if tab else value] += int(count) if tab else 1
    counts = sorted(seen.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(_total((count - mean) * (count - mean) for count in counts) / len(counts))
    whole = b"%d\t%d\t%d\t%d" % (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"\t".join([whole, java_double(mean), java_double(deviation)])


FUNCTIONS: dict[str, Callable[[Iterable[bytes]], bytes]] = {
    "LongValueSum": lambda values: b"%d" % sum(map(int, values)),
    "LongValueMax": lambda values: b"%d" % max(map(int, values)),
    "LongValueMin": lambda values: b"%d" % min(map(int, values)),
    "DoubleValueSum": lambda values: java_double(_total(map(float, values))),
    "StringValueMax": max,
    "StringValueMin": min,
    "UniqValueCount": lambda values: b"%d" % len(set(values)),
    "ValueHistogram": _histogram,
}


@dataclass
class AggregateReducer(Reducer):
    names: int  # in the schema

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            ids: list[bytes] = []
            answers: list[bytes] = []
            for key, values in zip(as_bytes(batch.keys).to_list(), values_of(batch), strict=True):
                try:
                    answers.append(_aggregate(key, values))
                except ValueError as error:
                    raise task.fail(with_record(batch, Failure(str(error), "reducer"), len(ids))) from None
                ids.append(key.partition(b":")[2])
            pairs = columns.pair_frame(columns.of_type(ids, bytes), columns.of_type(answers, bytes))
            sink.add(readable(pairs, self.names))

    def explain(self) -> str:
        return "aggregate"


def _aggregate(key: bytes, values: Iterable[bytes]) -> bytes:
    name, colon, _ = key.decode(errors="replace").partition(":")
    if not colon or name not in FUNCTIONS:
        raise ValueError(
            f"aggregate has no function {brief(name)}; start each key with one of "
            f"{', '.join(FUNCTIONS)}, and a colon"
        )
    try:
        return FUNCTIONS[name](values)
    except ValueError as error:
        raise ValueError(f"{name} needs numbers: {error}") from None
