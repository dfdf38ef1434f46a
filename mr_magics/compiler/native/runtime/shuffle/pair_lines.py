"""Lines of `key TAB value` as pairs of bytes, and groups of those as lines again, by Hadoop's rules."""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import address, load8, size, store8, succeeds, text_at
from mr_magics.compiler.native.lowering.rules import entry, native, struct
from mr_magics.compiler.native.runtime.lines import line_end
from mr_magics.compiler.native.runtime.machine import copy, machine, piece
from mr_magics.compiler.native.runtime.packing import (
    BYTES,
    PAIR_HEADER,
    end_pair,
    end_sort_bytes,
    put_bytes,
    take_bytes,
)
from mr_magics.compiler.native.runtime.shuffle.keys import put_bytes_key, put_integer_key
from mr_magics.compiler.native.runtime.shuffle.table import take_entry
from mr_magics.compiler.native.runtime.text import find

_LF = 10


@struct
class LineCursor(ctypes.Structure):
    at: int  # the next line, or the next group
    end: int
    separator: int
    separator_size: int
    key: int  # of the group that is being written, packed
    value: int  # its next value; `at` when it has no more
    wanted: int  # the size of a line that has not fitted


def _separator(cursor: LineCursor) -> str:
    return text_at(cursor.separator, cursor.separator_size, 0)


@entry
def add_lines(cursor: LineCursor, key_fields: int, partitions: int, enough: int) -> None:
    """Until the region for pairs is filled up to `enough`, or a pair does not fit."""
    while cursor.at < cursor.end and machine().pairs.at < enough:
        end, following = line_end(cursor.at, cursor.end, 1)
        line = text_at(cursor.at, end - cursor.at, 0)
        if not succeeds(_add_line, line, _separator(cursor), key_fields, partitions):
            return
        cursor.at = following


@native
def _add_line(line: str, separator: str, key_fields: int, partitions: int) -> None:
    cut = rest = 0
    while key_fields and cut >= 0:
        cut = find(line, separator, rest)
        rest, key_fields = cut + size(separator), key_fields - 1
    if cut < 0:
        cut = rest = size(line)
    key, pair = piece(line, 0, cut), machine().pairs.at
    at = pair + PAIR_HEADER
    if partitions > 1:
        at = put_integer_key(at, _java_hash(key) % partitions)
    start = end_sort_bytes(pair, put_bytes_key(at, key))
    middle = put_bytes(start, key, BYTES)
    end_pair(pair, start, middle, put_bytes(middle, piece(line, rest, size(line)), BYTES))


def _java_hash(key: str) -> int:
    hashed, at = 1, address(key)
    while at < address(key) + size(key):
        hashed, at = 31 * hashed + (load8(at) << 56 >> 56), at + 1
    return hashed & 0x7FFFFFFF


@entry
def write_lines(cursor: LineCursor, start: int, room: int) -> int:
    """As many as fit. Returns their size."""
    at, separator = start, _separator(cursor)
    while cursor.value < cursor.end:
        if cursor.value == cursor.at:
            _, cursor.key, cursor.value, cursor.at, _ = take_entry(cursor.at)
        key, (value, following) = take_bytes(cursor.key, BYTES)[0], take_bytes(cursor.value, BYTES)
        cursor.wanted = size(key) + size(separator) + size(value) + 1
        if at + cursor.wanted > start + room:
            break
        for part in (key, separator, value):
            copy(at, address(part), size(part))
            at += size(part)
        store8(at, _LF)
        at, cursor.value = at + 1, following
    return at - start
