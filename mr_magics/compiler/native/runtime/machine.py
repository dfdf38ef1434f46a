"""The structure that every compiled function gets, and the memory that it hands out.

Nothing is freed one by one. What a record or a group allocates comes from the arena, which is then reset.
"""

from __future__ import annotations

import ctypes
from types import NoneType

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    below,
    c_function,
    current,
    load,
    load8,
    pick,
    require,
    shift_down,
    size,
    store,
    store8,
    text_at,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import MachineBase, struct

HIGH_BITS = 0x8080808080808080
LOW_BITS = 0x0101010101010101
NIBBLES = 0x1111111111111111

move = c_function("memmove", NoneType)
fill = c_function("memset", NoneType)
find_byte = c_function("memchr", int)
compare_memory = c_function("memcmp", int, bits=32)


@struct
class Region(ctypes.Structure):
    """Memory that is handed out up to `at`. Its ends are aligned, and slack follows it."""

    start: int
    at: int
    end: int


@struct
class Machine(MachineBase):
    arena: Region
    pairs: Region  # what the code has emitted
    pair_count: int
    largest_pair: int
    counts: Region  # the record's additions to counters, each an address and an amount
    counters: int  # a dict from a counter's name to its total, kept in `names`
    counter_room: int
    names: Region
    memo: int  # a dict of Python's answers, kept in `answers`
    answers: Region
    file: int  # the packed name of the input file
    record: int  # a new number for each record
    stamp: int  # a new number for each value that is packed
    bookmarks: int


machine = current(Machine)


def take(region: Region, length: int) -> int:
    start = region.at
    require(below(length, region.end - start))
    region.at = start + length
    return start


def allocate(length: int) -> int:
    arena = machine().arena
    start = arena.at + 7 & -8
    require(below(length, arena.end - start))
    arena.at = start + length
    return start


def allocate_zeros(length: int) -> int:
    start = allocate(length)
    fill(start, 0, length)
    return start


def swap_arena(region: Region) -> None:
    """Allocate from this region, until the next call."""
    arena = machine().arena
    arena.start, region.start = region.start, arena.start
    arena.at, region.at = region.at, arena.at
    arena.end, region.end = region.end, arena.end


def copy(target: int, source: int, length: int) -> None:
    """It may write up to 16 bytes more, so nothing that is in use may follow the target."""
    if length <= 16:
        first, second = load(source), load(source + 8)
        store(target, first)
        store(target + 8, second)
    else:
        move(target, source, length)


def first_bytes(word: int, count: int) -> int:
    """Keeps `count` of its bytes, or all."""
    return word & pick(count < 8, (1 << 8 * count) - 1, -1)


def first_nibbles(mask: int, count: int) -> int:
    return mask & pick(count < 16, (1 << 4 * count) - 1, -1)


# Reading text, within its bounds


def byte(text: str, index: int) -> int:
    require(below(index, size(text)))
    return load8(address(text) + index)


def peek(text: str, index: int) -> int:
    """The byte there, or -1 outside the text."""
    return load8(address(text) + index) if below(index, size(text)) else -1


def piece(text: str, start: int, end: int) -> str:
    """By byte."""
    require(below(end, size(text) + 1) & below(start, end + 1))
    return text_at(address(text) + start, end - start, wideness(text))


def is_continuation(code: int) -> bool:
    return code & 0xC0 == 0x80


def decode(text: str, index: int) -> tuple[int, int]:
    """The character that starts at this byte, and where the next one does."""
    code = byte(text, index)
    if code < 0x80 or not wideness(text):
        return code, index + 1
    second = byte(text, index + 1) & 0x3F
    if code < 0xE0:
        return (code & 0x1F) << 6 | second, index + 2
    rest = second << 6 | byte(text, index + 2) & 0x3F
    if code < 0xF0:
        return (code & 0xF) << 12 | rest, index + 3
    return (code & 7) << 18 | rest << 6 | byte(text, index + 3) & 0x3F, index + 4


# Writing text at the top of the arena. Nothing else may be allocated until it is whole.


def top() -> int:
    return machine().arena.at


def write(text: str) -> None:
    copy(take(machine().arena, size(text)), address(text), size(text))


def write_byte(code: int) -> None:
    store8(take(machine().arena, 1), code)


def write_character(code: int) -> None:
    if code < 0x80:
        write_byte(code)
        return
    count = 2 + (code >= 0x800) + (code >= 0x10000)
    start, place = take(machine().arena, count), count
    while place := place - 1:
        store8(start + place, 0x80 | code & 0x3F)
        code = shift_down(code, 6)
    store8(start, 0xF00 >> count | code)


def written(start: int, wide: int) -> str:
    return text_at(start, top() - start, wide)


@struct
class Cursor(ctypes.Structure):
    """How far an iterator has come."""

    index: int
    at: int


def new_cursor(at: int = 0) -> Cursor:
    cursor = Cursor.from_address(allocate(16))
    cursor.index, cursor.at = 0, at
    return cursor
