"""Writes the bytes that `mr_magics.shuffle.keys.sort_bytes` gives, and reads the plainest of them back."""

from __future__ import annotations

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    bail,
    bits_of,
    floor,
    leading_zeros,
    load,
    load8,
    pick,
    require,
    shift_down,
    size,
    store,
    store8,
    swap_bytes,
    trailing_zeros,
    truncate,
)
from mr_magics.compiler.native.lowering.rules import native
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.machine import HIGH_BITS, LOW_BITS, byte, first_bytes, move
from mr_magics.compiler.native.runtime.packing import make_room, put_header, put_integer, put_tag
from mr_magics.shuffle.keys import Tag

END, NONE, ONE_BYTE, STR, BYTES, TUPLE = b"".join(
    (Tag.TUPLE_END, Tag.NONE, Tag.ONE_BYTE, Tag.STR, Tag.BYTES, Tag.TUPLE)
)
DATE, NAIVE, AWARE, DURATION = b"".join((Tag.DATE, Tag.NAIVE_DATETIME, Tag.AWARE_DATETIME, Tag.DURATION))
SIGN = 1 << 63


@native
def put_text_key(at: int, text: str) -> int:
    make_room(at, size(text))
    store8(at, STR)
    store(at + 1, load(address(text)) + LOW_BITS)  # what follows the text can carry only further along
    store(at + 9, load(address(text) + 8) + LOW_BITS)
    offset = 16
    while offset < size(text):
        store(at + 1 + offset, load(address(text) + offset) + LOW_BITS)
        offset += 8
    return put_tag(at + 1 + size(text), 0)


@native
def put_bytes_key(at: int, data: str) -> int:
    make_room(at, 2 * size(data))
    at, offset = put_tag(at, BYTES), 0
    while offset < size(data):
        at, offset = put_tag(at, code := byte(data, offset)), offset + 1
        if not code:
            at = put_tag(at, 255)
    store(at, 0)
    return at + 2


def put_integer_key(at: int, number: int) -> int:
    count = 71 - leading_zeros(number ^ number >> 63 | 1) >> 3
    store8(at, pick(number < 0, ONE_BYTE - count, ONE_BYTE - 1 + count))
    store(at + 1, swap_bytes(number << 64 - 8 * count))
    return put_tag(at + 1 + count, 0)


def ordered_bits(number: float) -> int:
    """Without signs, these compare as the floats do."""
    require(number == number)
    bits = bits_of(number + 0.0)
    return bits ^ (bits >> 63 | SIGN)


@native
def put_float_key(at: int, number: float) -> int:
    require(-9.2e18 < number < 9.2e18)
    at = put_integer_key(at, truncate(floor(number)))
    if floor(number) == number:
        return at
    store8(at - 1, 1)
    store(at, swap_bytes(ordered_bits(number)))
    return put_tag(at + 8, 0)


def put_date_key(at: int, day: int) -> int:
    store(put_tag(at, DATE), swap_bytes(day << 32))
    return at + 5


def put_instant_key(at: int, tag: int, microseconds: int) -> int:
    store(put_tag(put_tag(at, tag), 128 + (microseconds >> 63)), swap_bytes(microseconds))
    store(at + 10, 0)
    return at + 12


@native
def pack_key(at: int, key: int) -> tuple[int, int]:
    """From the sort bytes of `None`, an integer, text, or a tuple of these. Also returns where those end."""
    tag = load8(key)
    if tag == STR:
        return _pack_text(at, key + 1)
    if tag == TUPLE:
        start, at, key, count = at, at + 1, key + 1, 0
        while load8(key) != END:
            at, key = pack_key(at, key)
            count += 1
        if count >= packing.SHORT_TEXT - packing.SHORT_TUPLE:
            move(start + 5, start + 1, at - start - 1)
            at += 4
        put_header(start, packing.TUPLE, count)
        return at, key + 1
    make_room(at, 0)
    if tag == NONE:
        return put_tag(at, packing.NONE), key + 1
    if not ONE_BYTE - 8 <= tag < ONE_BYTE + 8:
        bail()
    count = pick(tag < ONE_BYTE, ONE_BYTE - tag, tag - ONE_BYTE + 1)
    flip = pick(tag < ONE_BYTE, -1, 0)
    return put_integer(
        at, shift_down(swap_bytes(load(key + 1)) ^ flip, 64 - 8 * count) ^ flip
    ), key + count + 2


def _pack_text(at: int, start: int) -> tuple[int, int]:
    length, seen = 0, 0
    while True:
        make_room(at, length)
        word = load(start + length)
        store(at + 1 + length, word - LOW_BITS)
        if zeros := word - LOW_BITS & ~word & HIGH_BITS:
            break
        length, seen = length + 8, seen | word - LOW_BITS
    rest = trailing_zeros(zeros) >> 3
    length, seen = length + rest, seen | first_bytes(word - LOW_BITS, rest)
    if length < packing.SHORT_TEXT and not seen & HIGH_BITS:
        return put_tag(at, packing.SHORT_TEXT + length) + length, start + length + 1
    move(at + 5, at + 1, length)
    return put_header(at, packing.TEXT, length) + length, start + length + 1
