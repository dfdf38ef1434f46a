"""Totals that take the place of a group's values: sums of integers, and the least or greatest value.

A fold is a list of totals. Each has two words of state: a sum's low and high half, or the address of the
best packed value and the room there. A value that cannot be folded exactly raises `ValueError`.
"""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native import extensions
from mr_magics.compiler.native.lowering.intrinsics import (
    below,
    float_of,
    load,
    load8,
    pick,
    store,
)
from mr_magics.compiler.native.lowering.rules import native, struct
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.containers import mix
from mr_magics.compiler.native.runtime.machine import Region, copy, move, take
from mr_magics.compiler.native.runtime.packing import (
    is_integer,
    is_text,
    is_tuple,
    put_header,
    put_integer,
    put_tag,
    skip,
    take_header,
    take_integer,
    take_text,
)
from mr_magics.compiler.native.runtime.text import order

SUM, MIN, MAX = range(3)
WHOLE = -1
LARGEST_TERM = 1 << 15


@struct
class Total(ctypes.Structure):
    operation: int
    field: int  # of each value, which is a tuple or a list; or `WHOLE`
    length: int  # what that tuple's length must be, or 0 for any that has the field
    shape: int  # of the values that have been compared: only values of one shape are sure to compare


TOTAL_BYTES = ctypes.sizeof(Total)


def _is_sequence(tag: int) -> bool:
    return is_tuple(tag) | (tag == packing.LIST)


def _take_length(at: int) -> tuple[int, int]:
    return take_header(at, pick(load8(at) == packing.LIST, packing.LIST, packing.TUPLE))


def _term(total: Total, value: int) -> int:
    if total.field == WHOLE:
        return value
    if not _is_sequence(load8(value)):
        raise ValueError
    count, first = _take_length(value)
    if count <= total.field or (total.length and count != total.length):
        raise ValueError
    return skip(first, total.field)


def add_to_sum(state: int, low: int, high: int) -> None:
    total = load(state) + low
    store(state, total)
    store(state + 8, load(state + 8) + high + below(total, low))


@native
def _shape(at: int) -> tuple[int, int]:
    """A number for its types, and where it ends."""
    shape, count = 0, 1
    while count:
        tag, count = load8(at), count - 1
        if is_integer(tag):
            shape, at = shape + 1, take_integer(at)[1]
        elif is_text(tag):
            shape, at = shape + 2, take_text(at)[1]
        elif tag == packing.FLOAT and float_of(load(at + 1)) == float_of(load(at + 1)):
            shape, at = shape + 3, at + 9
        elif tag == extensions.DATE or tag == extensions.NAIVE_DATETIME or tag == extensions.DURATION:
            shape, at, count = shape + tag, at + 1, count + 1
        elif is_tuple(tag):
            more, at = take_header(at, packing.TUPLE)
            shape, count = shape + 64 + more, count + more
        else:
            raise ValueError
        shape = mix(shape)
    return shape | 1, at


@native
def compare(a: int, b: int) -> int:
    """Two values of one shape."""
    count = 1
    while count:
        tag, count = load8(a), count - 1
        if is_integer(tag):
            (x, a), (y, b) = take_integer(a), take_integer(b)
            if x != y:
                return pick(x < y, -1, 1)
        elif is_text(tag):
            (one, a), (other, b) = take_text(a), take_text(b)
            if difference := order(one, other):
                return difference
        elif tag == packing.FLOAT:
            if float_of(load(a + 1)) != float_of(load(b + 1)):
                return pick(float_of(load(a + 1)) < float_of(load(b + 1)), -1, 1)
            a, b = a + 9, b + 9
        elif is_tuple(tag):
            (more, a), (_, b) = take_header(a, packing.TUPLE), take_header(b, packing.TUPLE)
            count += more
        else:
            a, b, count = a + 1, b + 1, count + 1
    return 0


def is_better(total: Total, value: int, best: int) -> bool:
    """Of equals, the first stays, as in `min` and `max`."""
    difference = compare(value, best)
    return difference < 0 if total.operation == MIN else difference > 0


def fold_in(total: Total, state: int, value: int, kept: Region) -> None:
    term = _term(total, value)
    if total.operation != SUM:
        _keep_if_better(total, state, term, kept)
    elif is_integer(load8(term)):
        number = take_integer(term)[0]
        add_to_sum(state, number, number >> 63)
    else:
        raise ValueError


@native
def _keep_if_better(total: Total, state: int, term: int, kept: Region) -> None:
    shape, end = _shape(term)
    if shape != (total.shape or shape) or end - term > LARGEST_TERM:
        raise ValueError
    total.shape = shape
    if not load(state) or is_better(total, term, load(state)):
        if end - term > load(state + 8):
            store(state + 8, end - term + 8)
            store(state, take(kept, end - term + 8))
        move(load(state), term, end - term)


def put_total(at: int, total: Total, state: int) -> int:
    low, high = load(state), load(state + 8)
    if total.operation != SUM:
        length = skip(low, 1) - low
        copy(at, low, length)
        return at + length
    if high == low >> 63:
        return put_integer(at, low)
    return put_integer(put_integer(put_header(put_tag(at, extensions.WIDE_SUM), packing.TUPLE, 2), high), low)


def merge_total(total: Total, state: int, at: int) -> int:
    """Takes in what `put_total` wrote, which must stay where it is. Returns where that ends."""
    if total.operation != SUM:
        if not load(state) or is_better(total, at, load(state)):
            store(state, at)
        return skip(at, 1)
    if load8(at) == extensions.WIDE_SUM:
        high, at = take_integer(at + 2)
        low, at = take_integer(at)
    else:
        low, at = take_integer(at)
        high = low >> 63
    add_to_sum(state, low, high)
    return at
