"""The grouped shuffle for programs that print and read lines of `key TAB value`."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator

from mr_magics.compiler.entries import Entries
from mr_magics.compiler.grouping.shuffle import GroupBlock
from mr_magics.compiler.native.memory import LARGEST_PAIR, Buffer
from mr_magics.compiler.native.runtime.shuffle import pair_lines
from mr_magics.compiler.sink import PackedSink
from mr_magics.programs.sink import Sink


def _cursor(over: Entries, separator: Entries) -> pair_lines.LineCursor:
    return pair_lines.LineCursor(over.start, over.end, separator.start, separator.size, value=over.start)


def add_lines(sink: Sink, separator: bytes, key_fields: int, partitions: int, data: bytes) -> None:
    """Each key sorts after the number that Hadoop's default partitioner gives it."""
    assert isinstance(sink, PackedSink)
    runtime, held = sink.runtime, (Entries.of(data), Entries.of(separator))
    cursor, pairs = _cursor(*held), runtime.machine.pairs
    runtime.machine.largest_pair = (
        LARGEST_PAIR  # the lines' sizes are checked, and a pair holds its key twice
    )
    while cursor.at < cursor.end:
        before, enough = cursor.at, pairs.start + sink.outlet.enough
        runtime.call(pair_lines.add_lines, ctypes.addressof(cursor), key_fields, partitions, enough)
        if cursor.at == before:
            sink.make_room()
        sink.pass_on_if_enough()


def lines_of(blocks: Iterable[GroupBlock], separator: bytes, size: int) -> Iterator[bytes]:
    """A line for each value, about `size` bytes at a time."""
    output, held = Buffer(size), Entries.of(separator)
    for block in blocks:
        cursor = _cursor(block.entries, held)
        while cursor.value < cursor.end:
            length = block.runtime.call(
                pair_lines.write_lines, ctypes.addressof(cursor), output.start, output.size
            )
            if length < 0:
                raise RuntimeError("a group holds something other than bytes")
            if length:
                yield ctypes.string_at(output.start, length)
            else:
                output = Buffer(cursor.wanted)
