"""Packed values to and from the buffers of columns. Python walks the types; these loops walk the rows."""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    load,
    load8,
    load32,
    pick,
    size,
    store,
    store8,
    succeeds,
    text_at,
)
from mr_magics.compiler.native.lowering.rules import entry, native, struct
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.containers import hash_text, mix
from mr_magics.compiler.native.runtime.machine import allocate, copy, machine, move
from mr_magics.compiler.native.runtime.packing import (
    is_integer,
    is_text,
    is_tuple,
    key_of,
    make_room,
    next_pair,
    put_bytes,
    put_float,
    put_header,
    put_integer,
    put_tag,
    put_text,
    skip,
    take_bytes,
    take_header,
    take_integer,
    take_text,
    value_of,
)
from mr_magics.compiler.native.runtime.python import give, to_python
from mr_magics.compiler.native.runtime.text import same

_WIDE_VARINT = 6
_VARINT_PLACES = tuple(range(_WIDE_VARINT))
PACKED = 9
"""In place of a tag: the column's data are packed values."""

# Into columns. `places` is an array with the address of one packed value for each row.


@entry
def find_pairs(pair: int, end: int, keys: int, values: int) -> int:
    """Returns how many there are."""
    offset = 0
    while pair < end:
        store(keys + offset, key_of(pair))
        store(values + offset, value_of(pair))
        pair, offset = next_pair(pair), offset + 8
    return offset >> 3


@entry
def survey(places: int, rows: int, tags: int, numbers: int) -> int:
    """Stores each row's tag in its general form, and its number, its bits, or its size or count.

    Returns a bit for each tag that it met, with all extensions as one.
    """
    met, row = 0, 0
    while row < rows:
        at = load(places + 8 * row)
        tag = load8(at)
        if is_text(tag):
            tag, number = packing.TEXT, size(take_text(at)[0])
        elif is_integer(tag):
            tag, number = packing.INTEGER, take_integer(at)[0]
        elif is_tuple(tag):
            tag, number = packing.TUPLE, take_header(at, packing.TUPLE)[0]
        else:
            number = (
                load(at + 1)
                if tag == packing.FLOAT
                else pick(packing.BYTES <= tag <= packing.DICT, load32(at + 1), 0)
            )
        store8(tags + row, tag)
        store(numbers + 8 * row, number)
        met, row = met | 1 << pick(tag < packing.EXTENSION, tag, packing.EXTENSION), row + 1
    return met


@entry
def take_times(places: int, rows: int, numbers: int, offsets: int) -> None:
    """Each one's number, and an aware datetime's offset. It passes over `None`."""
    place = 0
    while place < 8 * rows:
        at = load(places + place)
        if load8(at) != packing.NONE:
            is_aware = is_tuple(load8(at + 1))
            number, at = take_integer(at + 1 + is_aware)
            store(numbers + place, number)
            store(offsets + place, take_integer(at)[0] if is_aware else 0)
        place += 8


@entry
def gather_bytes(places: int, rows: int, target: int) -> None:
    """Of text or bytes. It passes over `None`."""
    end = places + 8 * rows
    while places < end:
        at = load(places)
        if load8(at) != packing.NONE:
            data = (take_bytes(at, packing.BYTES) if load8(at) == packing.BYTES else take_text(at))[0]
            copy(target, address(data), size(data))
            target += size(data)
        places += 8


@entry
def find_items(places: int, rows: int, items: int) -> None:
    """Stores the address of every item of these tuples or lists, or of every key and value of these dicts."""
    end = places + 8 * rows
    while places < end:
        at = load(places)
        tag = load8(at)
        count, at = (
            (0, at) if tag == packing.NONE else take_header(at, pick(is_tuple(tag), packing.TUPLE, tag))
        )
        count *= pick(tag == packing.DICT, 2, 1)
        while count:
            store(items, at)
            items, count = items + 8, count - 1
            if count:
                at = skip(at, 1)
        places += 8


@entry
def are_all_alike(places: int, rows: int) -> int:
    first = text_at(load(places), skip(load(places), 1) - load(places), 0)
    while rows := rows - 1:
        at = load(places + 8 * rows)
        if not same(first, text_at(at, skip(at, 1) - at, 0)):
            return 0
    return 1


@entry
def hash_names(items: int, counts: int, rows: int, hashes: int) -> None:
    """Of each dict's keys in their order, from the addresses that `find_items` has stored."""
    end = counts + 8 * rows
    while counts < end:
        hashed, last = 0, items + 16 * load(counts)
        while items < last:
            hashed = mix(hashed + hash_text(text_at(load(items), load(items + 8) - load(items), 0)))
            items += 16
        store(hashes, hashed)
        counts, hashes = counts + 8, hashes + 8


@entry
def unpack_each(places: int, rows: int, results: int) -> None:
    end = places + 8 * rows
    while places < end:
        give(results, to_python(load(places))[0])
        places += 8


# Out of columns


@struct
class Column(ctypes.Structure):
    tag: int
    nulls: int  # a byte for each row, if any is null
    numbers: int  # a word for each row: its number, or where its bytes or its items start, and one more
    data: int
    fields: int  # the columns of a tuple's items, of a dict's keys and values in turn, or of a list's items
    field_count: int
    is_constant: int  # it has one row, which serves for all
    ends: int  # a word for each row, if its text does not end where the next row's starts
    is_wide: int  # its text is not all ASCII


COLUMN_BYTES = ctypes.sizeof(Column)


@native
def _put_row(at: int, column: Column, row: int) -> int:
    tag, row = column.tag, pick(column.is_constant, 0, row)
    make_room(at, 0)
    if tag == packing.NONE or is_null(column, row):
        return put_tag(at, packing.NONE)
    if tag == packing.TUPLE or tag == packing.DICT:
        at, field = put_header(at, tag, column.field_count >> (tag == packing.DICT)), 0
        while field < column.field_count:
            at, field = (
                _put_row(at, field_of(column, field), row),
                field + 1,
            )
        return at
    if tag >= packing.EXTENSION:
        return _put_row(put_tag(at, tag), field_of(column, 0), row)
    if tag == packing.TEXT:
        return put_text(at, text_in(column, row))
    number = load(column.numbers + 8 * row)
    if tag == packing.INTEGER:
        return put_integer(at, number)
    if tag == packing.FLOAT:
        return put_float(at, number)
    if tag == packing.FALSE:
        return put_tag(at, packing.FALSE + number)
    end = load(column.numbers + 8 * row + 8)
    if tag == packing.BYTES:
        return put_bytes(at, text_at(column.data + number, end - number, 0), packing.BYTES)
    if tag == PACKED:
        make_room(at, end - number)
        copy(at, column.data + number, end - number)
        return at + end - number
    at = put_header(at, packing.LIST, end - number)
    while number < end:
        at, number = _put_row(at, Column.from_address(column.fields), number), number + 1
    return at


def field_of(column: Column, place: int) -> Column:
    return Column.from_address(column.fields + place * COLUMN_BYTES)


def is_null(column: Column, row: int) -> bool:
    return column.nulls != 0 and load8(column.nulls + row) != 0


def number_in(column: Column, row: int) -> int:
    return load(column.numbers + 8 * row)


def text_in(column: Column, row: int) -> str:
    start = number_in(column, row)
    end = load((column.ends or column.numbers + 8) + 8 * row)
    return text_at(column.data + start, end - start, column.is_wide)


@native
def packed_in(column: Column, row: int) -> int:
    """The address of its value in the packed format."""
    if column.tag == PACKED:
        return column.data + number_in(column, row)
    length = _put_row(spare := machine().pairs.at, column, row) - spare
    move(kept := allocate(length), spare, length)
    return kept


@entry
def pack_rows(keys: Column, values: Column, row: int, rows: int) -> int:
    """Adds each row's key and value to the region for pairs, while they fit. Returns the next row."""
    while row < rows and succeeds(_put_record, keys, values, row):
        row += 1
    return row


@native
def _put_record(keys: Column, values: Column, row: int) -> None:
    machine().pairs.at = _put_row(_put_row(machine().pairs.at, keys, row), values, row)


@entry
def pack_groups(keys: Column, values: Column, ends: int, count: int) -> None:
    """Adds entries as of a run, without sort bytes. `ends` has the row after each group."""
    at, group, row = machine().pairs.at, 0, 0
    while group < count:
        start, first = at + 1 + 3 * _WIDE_VARINT, row
        middle = end = _put_row(start, keys, group)
        while row < load(ends + 8 * group):
            end, row = _put_row(end, values, row), row + 1
        at = put_tag(at, 0)
        for number in (middle - start, 2 * (row - first), end - middle):
            for place in _VARINT_PLACES:
                at = put_tag(at, number >> 7 * place & 127 | 128 * (place < _WIDE_VARINT - 1))
        at, group = end, group + 1
    machine().pairs.at = at


@entry
def find_ends(at: int, count: int, ends: int) -> None:
    """Stores where each of these packed values ends, from `at`."""
    start = at
    while count:
        store(ends, (at := skip(at, 1)) - start)
        ends, count = ends + 8, count - 1
