"""The packed format, in which keys and values travel: a tag, and then the content.

    NONE, FALSE, TRUE                   nothing more
    INTEGER + n                         n bytes, least first
    FLOAT                               8 bytes
    SHORT_TEXT + n; TEXT, BYTES         n ASCII bytes; a 4-byte size and the bytes
    SHORT_TUPLE + n; TUPLE, LIST, DICT  n values; a 4-byte count and the values, or the keys and values
    any tag of `extensions`             one value

Each `put_` writes at an address in the region for pairs, and each `take_` bails if it finds another type.
All of them return the address that follows.
"""

from __future__ import annotations

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    bail,
    below,
    leading_zeros,
    load,
    load8,
    load32,
    pick,
    require,
    size,
    store,
    store8,
    store32,
    text_at,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import native
from mr_magics.compiler.native.runtime.machine import HIGH_BITS, byte, copy, first_bytes, machine

NONE, FALSE, TRUE, FLOAT, TEXT, BYTES, TUPLE, LIST, DICT = range(9)
INTEGER, EXTENSION, SHORT_TUPLE, SHORT_TEXT = 16, 32, 64, 128


def make_room(at: int, length: int) -> None:
    """Values of a fixed size need not ask: the region has slack for all that one function can write."""
    require(at + length < machine().pairs.end)


def put_tag(at: int, tag: int) -> int:
    store8(at, tag)
    return at + 1


def put_integer(at: int, number: int) -> int:
    count = 72 - leading_zeros(number ^ number >> 63) >> 3
    store8(at, INTEGER + count)
    store(at + 1, number)
    return at + 1 + count


def put_float(at: int, bits: int) -> int:
    store8(at, FLOAT)
    store(at + 1, bits)
    return at + 9


def put_header(at: int, tag: int, count: int) -> int:
    if tag == TUPLE and count < SHORT_TEXT - SHORT_TUPLE:
        return put_tag(at, SHORT_TUPLE + count)
    store8(at, tag)
    store32(at + 1, count)
    return at + 5


@native
def put_bytes(at: int, data: str, tag: int) -> int:
    make_room(at, size(data))
    copy(put_header(at, tag, size(data)), address(data), size(data))
    return at + 5 + size(data)


@native
def put_text(at: int, text: str) -> int:
    length, start = size(text), address(text)
    if wideness(text):
        seen, offset = 0, 0
        while offset < length < SHORT_TEXT:
            seen |= first_bytes(load(start + offset), length - offset)
            offset += 8
        if seen & HIGH_BITS:
            return put_bytes(at, text, TEXT)
    if length >= SHORT_TEXT:
        return put_bytes(at, text, TEXT)
    make_room(at, length)
    copy(put_tag(at, SHORT_TEXT + length), start, length)
    return at + 1 + length


@native
def put_packed(at: int, data: str) -> int:
    make_room(at, size(data))
    copy(at, address(data), size(data))
    return at + size(data)


@native
def is_packed(at: int, start: str) -> bool:
    """Whether the value there starts with these bytes. It reads no further than they agree."""
    offset = 0
    while offset < size(start) and load8(at + offset) == byte(start, offset):
        offset += 1
    return offset == size(start)


def is_integer(tag: int) -> bool:
    return below(tag - INTEGER - 1, 8)


def is_text(tag: int) -> bool:
    return (tag >= SHORT_TEXT) | (tag == TEXT)


def is_tuple(tag: int) -> bool:
    return below(tag - SHORT_TUPLE, SHORT_TEXT - SHORT_TUPLE) | (tag == TUPLE)


def is_extension(tag: int) -> bool:
    return below(tag - EXTENSION, SHORT_TUPLE - EXTENSION)


def take_tag(at: int, tag: int) -> int:
    require(load8(at) == tag)
    return at + 1


def take_integer(at: int) -> tuple[int, int]:
    count = load8(at) - INTEGER
    require(below(count - 1, 8))
    unused = 64 - 8 * count
    return load(at + 1) << unused >> unused, at + 1 + count


def take_bytes(at: int, tag: int) -> tuple[str, int]:
    length = load32(take_tag(at, tag))
    return text_at(at + 5, length, tag == TEXT), at + 5 + length


def take_text(at: int) -> tuple[str, int]:
    length = load8(at) - SHORT_TEXT
    if length < 0:
        return take_bytes(at, TEXT)
    return text_at(at + 1, length, 0), at + 1 + length


def take_header(at: int, tag: int) -> tuple[int, int]:
    """The count."""
    found = load8(at)
    if tag == TUPLE and below(found - SHORT_TUPLE, SHORT_TEXT - SHORT_TUPLE):
        return found - SHORT_TUPLE, at + 1
    require(found == tag)
    return load32(at + 1), at + 5


@native
def skip(at: int, count: int) -> int:
    """Passes over this many values."""
    while count > 0:
        tag = load8(at)
        at, count = at + 1, count - 1
        if tag >= SHORT_TEXT:
            at += tag - SHORT_TEXT
        elif tag >= SHORT_TUPLE:
            count += tag - SHORT_TUPLE
        elif tag >= EXTENSION:
            count += 1
        elif tag >= INTEGER:
            at += tag - INTEGER
        elif tag >= TUPLE:
            at, count = at + 4, count + load32(at) * pick(tag == DICT, 2, 1)
        elif tag >= FLOAT:
            at += 8 if tag == FLOAT else 4 + load32(at)
    return at


def put_varint(at: int, number: int) -> int:
    """Seven bits to a byte."""
    while number >= 128:
        at, number = put_tag(at, number | 128), number >> 7
    return put_tag(at, number)


def take_varint(at: int) -> tuple[int, int]:
    number, shift = 0, 0
    while (part := load8(at)) >= 128:
        number, shift, at = number | part - 128 << shift, shift + 7, at + 1
        if shift > 63:
            bail()
    return number | part << shift, at + 1


# A pair among those emitted: the sizes of its three parts, in 16 bytes, and then the parts.
#     sort bytes    of the key, padded with zeros to whole words; none if the pairs are not to be grouped
#     key           packed; none if the sort bytes say all about it
#     value         packed
PAIR_HEADER = 16
ANY_KEY, TO_TABLE, TO_SORT = range(3)
"""Where pairs go. For a sort of columns, keys are checked as for the group table, but always packed too."""


def padded(length: int) -> int:
    return length + 7 & -8


def end_sort_bytes(pair: int, at: int) -> int:
    length = at - pair - PAIR_HEADER
    store32(pair, length)
    store(at, 0)
    return pair + PAIR_HEADER + padded(length)


def end_pair(pair: int, key: int, value: int, end: int) -> None:
    """Takes the addresses of the packed key and value."""
    make_room(end, 0)
    require(end - pair < machine().largest_pair)
    store32(pair + 4, value - key)
    store(pair + 8, end - value)
    machine().pairs.at = end
    machine().pair_count += 1


def key_of(pair: int) -> int:
    return pair + PAIR_HEADER + padded(load32(pair))


def value_of(pair: int) -> int:
    return key_of(pair) + load32(pair + 4)


def next_pair(pair: int) -> int:
    return value_of(pair) + load(pair + 8)
