"""Records or groups, laid out for the runtime's loops. The interpreter can have any of them."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, ClassVar

import numpy as np

from mr_magics.compiler.entries import Entries, GroupEntry
from mr_magics.compiler.frames import Columns, layout_at, objects_at, to_column, value_places
from mr_magics.compiler.native.function import CompileRequest, Form, Input
from mr_magics.compiler.native.lowering.ir import wrapped
from mr_magics.compiler.native.lowering.types import LONGEST_TUPLE
from mr_magics.compiler.native.memory import Buffer, Runtime, address_of
from mr_magics.compiler.native.runtime import columns as column_loops
from mr_magics.compiler.native.runtime import loops, parsers
from mr_magics.compiler.native.runtime.lines import NO_QUOTE
from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.csv.reader import RowLines
from mr_magics.formats.read.jsonl import JsonLines, parse_json
from mr_magics.formats.read.lines import Lines
from mr_magics.formats.read.multiline import SpanBatch
from mr_magics.formats.read.text import Chunk, LineBatch
from mr_magics.programs.calls import Caller, Progress
from mr_magics.programs.failures import BYTES_KEPT, VALUES_KEPT, with_pair, with_record
from mr_magics.programs.values import values_of
from mr_magics.shuffle.buffers import Spool

Examples = tuple[Sequence[Any], Sequence[Any]]
"""Keys and values."""

_EXAMPLES, _EXAMPLE_BYTES = 200, 1 << 16
_OBJECT_GROWTH = 24  # at most: bytes in Python for each packed one
_VALUES_AT_A_TIME = 1 << 14


class Records(ABC):
    """`loop` is where they are, and how far they have come."""

    kind: Input
    run: ClassVar[Callable[..., int]]
    skip: ClassVar[Callable[..., None]]
    file: str | None = None
    form = Form()

    def __init__(self, entries: Entries, count: int, runtime: Runtime) -> None:
        self.entries, self.count, self.runtime = entries, count, runtime
        self.loop = loops.Loop(at=entries.start, end=entries.end, value_count=-1)
        self.address = ctypes.addressof(self.loop)
        self.held: list[object] = []

    @property
    def position(self) -> tuple[int, int]:
        return self.loop.at, self.loop.row

    @position.setter
    def position(self, position: tuple[int, int]) -> None:
        self.loop.at, self.loop.row = position

    def suit(self, request: CompileRequest) -> bool:
        return (request.input, request.form) == (self.kind, self.form)

    def keep(self) -> None:
        """Makes its memory its own, if that is a merge's, which the next block will overwrite."""
        if isinstance((old := self.entries).owner, Buffer):
            self.entries = Entries.of(old.view)
            self.loop.at, self.loop.end = self.loop.at - old.start + self.entries.start, self.entries.end

    def _progress(self, report: Progress | None, first: int, count: int) -> Progress | None:
        return report and (lambda share: report((first + share * count) / self.count))

    def pass_over(self, count: int) -> Entries:
        start = self.loop.at
        self.runtime.call(type(self).skip, self.address, count)
        return self.entries.between(start, min(self.loop.at, self.loop.end))

    def peek(self, count: int) -> Entries:
        position, passed = self.position, self.pass_over(count)
        self.position = position
        return passed

    @abstractmethod
    def examples(self, alone: bool = False) -> Iterator[Examples]:
        """From some of those that come next, or else from all of the very next one."""

    @abstractmethod
    def interpret(self, count: int, caller: Caller, report: Progress | None) -> None:
        """The next ones."""


class _OfBatch(Records):
    def __init__(self, batch: Batch, entries: Entries, runtime: Runtime) -> None:
        super().__init__(entries, len(batch), runtime)
        self.batch, self.file = batch, batch.file

    def interpret(self, count: int, caller: Caller, report: Progress | None) -> None:
        first = self.loop.row
        keys, values = self._decoded(first, count, self.pass_over(count))
        caller.context.input_file = self.file
        caller.run(
            keys,
            values,
            lambda failure, row: with_record(self.batch, failure, first + row),
            self._progress(report, first, count),
        )

    @abstractmethod
    def _decoded(self, first: int, count: int, entries: Entries) -> Examples: ...


def records_of(batch: Batch, reads_key: bool, fields: frozenset[str] | None, runtime: Runtime) -> Records:
    """`fields` are all that the mapper reads of a dict, if that is certain."""
    if isinstance(batch, RowLines):
        return _RowRecords(batch, reads_key, runtime)
    if isinstance(batch, JsonLines) and _is_readable(batch.chunk, reads_key):
        return _JsonRecords(batch, reads_key, fields, runtime)
    if type(batch) is LineBatch and _is_readable(batch.chunk, reads_key):
        return _LineRecords(batch, reads_key, runtime)
    return (_ColumnRecords if batch.has_columns else _PackedRecords)(batch, reads_key, runtime)


def _is_readable(chunk: Chunk, reads_key: bool) -> bool:
    """Whether the lines are UTF-8, or can be made so without changing a key that is read."""
    if reads_key:
        is_after_mark = chunk.offset and not chunk.before and not chunk.reader.piece.start
        return chunk.lines.is_utf8 and not chunk.reader.transcodes and not is_after_mark
    return chunk.lines.is_utf8 or chunk.lines.errors == "strict"


class _LineRecords(_OfBatch):
    kind: Input = "lines"
    run, skip = loops.map_lines, loops.skip_lines

    def __init__(self, batch: LineBatch | JsonLines | RowLines, reads_key: bool, runtime: Runtime) -> None:
        lines = batch.chunk.lines
        super().__init__(batch, Entries.of(lines.data if lines.is_utf8 else lines.text.encode()), runtime)
        self._chunk, self._reads_key = batch.chunk, reads_key
        self.loop.offset = batch.chunk.offset - self.entries.start
        self.loop.is_plain, self.loop.has_returns = lines.is_utf8 and lines.is_ascii, lines.has_returns

    def examples(self, alone: bool = False) -> Iterator[Examples]:
        return iter(())

    def _decoded(self, first: int, count: int, entries: Entries) -> Examples:
        data = ctypes.string_at(entries.start, entries.size)
        lines = [data.rstrip(b"\r\n").decode()] if count == 1 else Lines(data).strings()
        return self._keys(first, count) if self._reads_key else range(count), self._values(lines)

    def _keys(self, first: int, count: int) -> Any:
        return self._chunk.keys[first : first + count].tolist()

    def _values(self, lines: list[str]) -> list[Any]:
        return lines


class _JsonRecords(_LineRecords):
    kind = "json"

    def __init__(
        self, batch: JsonLines, reads_key: bool, fields: frozenset[str] | None, runtime: Runtime
    ) -> None:
        super().__init__(batch, reads_key, runtime)
        if fields is not None:
            names = [name.encode(errors="replace") for name in fields]
            bits = {
                parsers.name_bit(len(name), *([name[0], name[-1]] if name else [-1, -1])) for name in names
            }
            self.form = Form(wanted=wrapped(sum(bits)))

    def _values(self, lines: list[str]) -> list[Any]:
        return list(map(parse_json, lines))


class _RowRecords(_LineRecords):
    kind = "rows"

    def __init__(self, batch: RowLines, reads_key: bool, runtime: Runtime) -> None:
        super().__init__(batch, reads_key, runtime)
        self._grammar = grammar = batch.layout.grammar
        quote = ord('"') if grammar.quoted else NO_QUOTE
        self.form = Form(tuple(batch.layout.names), ord(grammar.delimiter), quote)
        self.loop.offset, self.loop.is_numbered = batch.first, True

    def _keys(self, first: int, count: int) -> Any:
        return self.batch.keys()[first : first + count]

    def _values(self, lines: list[str]) -> list[Any]:
        return _named(self.form.names, self._grammar.parser(lines))


def _named(names: Sequence[str], rows: Iterable[Any]) -> list[Any]:
    return list(map(dict, map(zip, repeat(names), rows)))


class _OfAnyType(_OfBatch):
    """Their types are known from examples. `pass_over` gives each one's packed key and value."""

    def examples(self, alone: bool = False) -> Iterator[Examples]:
        count = 1 if alone else min(_EXAMPLES, self.count - self.loop.row)
        while count > 1 and self.peek(count).size > _EXAMPLE_BYTES:
            count //= 4
        packed = self.peek(count or 1)
        both = self.runtime.unpack(packed.start, 2 * (count or 1))
        yield both[::2], both[1::2]

    def _decoded(self, first: int, count: int, entries: Entries) -> Examples:
        both, names = self.runtime.unpack(entries.start, 2 * count), self.form.names
        return both[::2], _named(names, both[1::2]) if names else both[1::2]


class _PackedRecords(_OfAnyType):
    kind, run, skip = "records", loops.map_packed, loops.skip_packed

    def __init__(self, batch: Batch, reads_key: bool, runtime: Runtime) -> None:
        pairs: list[Any] = [None] * (2 * len(batch))
        pairs[::2], pairs[1::2] = batch.keys() if reads_key else pairs[::2], batch.values()
        super().__init__(batch, Entries.of_padded(runtime.pack(pairs)), runtime)


class _ColumnRecords(_OfAnyType):
    kind, run = "columns", loops.map_columns

    def __init__(self, batch: Batch, reads_key: bool, runtime: Runtime) -> None:
        described = Columns(runtime)
        fields = {} if isinstance(batch, SpanBatch) else batch.field_columns() or {}
        fields = fields if len(fields) <= LONGEST_TUPLE else {}
        keys = described.address(batch.key_column() if reads_key else None)
        if isinstance(batch, SpanBatch):
            values = described.spans(batch.data, batch.starts, batch.ends)
        else:
            values = described.address(list(fields.values()) or batch.value_column())
        super().__init__(batch, Entries(described, 0, described.size + len(batch)), runtime)
        self.loop.at, self.loop.end = keys, values
        self.form = Form(tuple(fields), layouts=(layout_at(keys), layout_at(values)))

    def pass_over(self, count: int) -> Entries:
        loop, runtime = self.loop, self.runtime
        first, loop.row = loop.row, loop.row + count
        rows = column_loops.pack_rows, loop.at, loop.end, first, loop.row
        return Entries.of_padded(runtime.packed_by(lambda: runtime.call(*rows) == loop.row))


class GroupRecords(Records):
    """With a `total_count`, each group has that many totals in place of its values."""

    run, skip = loops.reduce_groups, loops.skip_groups

    def __init__(
        self, entries: Entries, count: int, total_count: int | None, runtime: Runtime, task: TaskContext
    ) -> None:
        super().__init__(entries, count, runtime)
        self.kind, self._task = "groups" if total_count is None else "totals", task
        self.loop.value_count = -1 if total_count is None else total_count

    @classmethod
    def of_frames(cls, batch: Groups, runtime: Runtime, task: TaskContext) -> GroupRecords:
        described, ends = Columns(runtime), np.cumsum(batch.sizes.to_numpy(), dtype=np.int64)
        values = columns.stacked([frame["value"] for frame in batch.frames])
        given = described.address(batch.keys), described.address(values), address_of(ends), len(batch)
        data = runtime.packed_by(lambda: runtime.call(column_loops.pack_groups, *given) >= 0)
        return cls(Entries.of_padded(data), len(batch), None, runtime, task)

    def unpacked(self, count: int, most_bytes: int, with_values: bool = True) -> tuple[list[Any], list[Any]]:
        """The keys and the values of some of the next groups, which it passes over."""
        keys, counts, groups, loop = list[Any](), list[int](), list[Any](), self.loop
        loop.last_row = loop.row + count
        lists = id(keys), id(counts), id(groups) if with_values else 0
        self.runtime.call_with_gil(loops.unpack_groups, self.address, most_bytes, *lists)
        if self.kind == "totals":
            return keys, [(count, *totals) for count, totals in zip(counts, groups, strict=False)]
        return keys, groups

    def key_at(self, address: int) -> Any:
        position, self.position = self.position, (address, 0)
        keys, _ = self.unpacked(1, 0, with_values=False)
        self.position = position
        return keys[0]

    def first_values(self, address: int, count: int, most_bytes: int) -> list[Any]:
        entry = GroupEntry.at(address)
        places = value_places(self.runtime, entry.values, min(entry.count, count))
        return self.runtime.unpack(
            entry.values, max(1, int(np.searchsorted(places, entry.values + most_bytes)) - 1)
        )

    def spread_values(self, address: int, count: int, most_bytes: int) -> list[Any]:
        """From all over the group."""
        entry = GroupEntry.at(address)
        count = max(1, min(count, max(3, most_bytes * entry.count // (entry.end - entry.values))))
        places = value_places(self.runtime, entry.values, entry.count)[: -1 : -(-entry.count // count)]
        return objects_at(self.runtime, places)

    def examples(self, alone: bool = False) -> Iterator[Examples]:
        position, entry = self.position, GroupEntry.at(self.loop.at)
        if self.kind == "groups" and entry.end - entry.values > _EXAMPLE_BYTES:
            most = (100 * _EXAMPLES, 16 * _EXAMPLE_BYTES) if alone else (_EXAMPLES, _EXAMPLE_BYTES)
            keys, values = [self.key_at(self.loop.at)], self.first_values(self.loop.at, *most)
        else:
            keys, values = self.unpacked(1 if alone else _EXAMPLES, _EXAMPLE_BYTES // 16)
            values = values if self.kind == "totals" else [value for group in values for value in group]
            self.position = position
        yield from ((keys, values[start : start + _EXAMPLES]) for start in range(0, len(values), _EXAMPLES))

    def interpret(self, count: int, caller: Caller, report: Progress | None) -> None:
        last, limits = self.loop.row + count, self._task.limits
        while self.loop.row < last:
            start = self.position
            if self.kind == "groups" and self.peek(1).size * _OBJECT_GROWTH > limits.group:
                keys, groups = self._large_group()
            else:
                keys, groups = self.unpacked(
                    last - self.loop.row, min(limits.chunk, limits.group // _OBJECT_GROWTH)
                )
            caller.run(
                keys, groups, partial(self._located, start), self._progress(report, start[1], len(keys))
            )

    def _large_group(self) -> tuple[list[Any], list[Any]]:
        """As frames, from which the reducer gets a list, or one that stays on disk."""
        entry, limits = GroupEntry.at(self.loop.at), self._task.limits
        frames, at, left = Spool(limits.buffer // 4, self._task.temp_folder), entry.values, entry.count
        key = columns.encode([self.key_at(self.loop.at)])
        while left:
            self._task.check()
            places = value_places(self.runtime, at, min(left, _VALUES_AT_A_TIME))
            count = max(1, int(np.searchsorted(places, at + limits.chunk // 4)) - 1)
            frames.append(to_column(self.runtime, places[:count]).to_frame("value"))
            at, left = int(places[count]), left - count
        self.pass_over(1)
        return columns.decode(key), values_of(Groups(key, columns.encode([entry.count]), frames), self._task)

    def _located(self, start: tuple[int, int], failure: Failure, row: int) -> Failure:
        position, self.position = self.position, start
        self.pass_over(row)
        address, self.position = self.loop.at, position
        values = self.first_values(address, VALUES_KEPT, BYTES_KEPT) if self.kind == "groups" else None
        return with_pair(failure, self.key_at(address), values)
