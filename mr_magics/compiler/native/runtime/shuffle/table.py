"""The group table: finds each pair's group by its key, and folds or logs the value. Only keys are sorted.

A group's address is that of its key's sizes, as in a pair. The sort bytes and the packed key follow it.
Before it lie its count, and then the state of each total, or else the bytes of its logged values.

A run is groups in key order, each as an entry: four varints, and then the three parts that they measure.

    size of the sort bytes; size of the packed key; twice the count, plus 1 if the next entry has more of
    this group; size of the packed values or totals
"""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import (
    load,
    load32,
    prefetch,
    shift_down,
    store,
    store32,
)
from mr_magics.compiler.native.lowering.rules import entry, native, struct
from mr_magics.compiler.native.runtime.containers import mix, mix_two
from mr_magics.compiler.native.runtime.machine import Region, copy, fill, move, take
from mr_magics.compiler.native.runtime.packing import (
    PAIR_HEADER,
    padded,
    put_varint,
    take_varint,
    value_of,
)
from mr_magics.compiler.native.runtime.shuffle.folds import TOTAL_BYTES, Total, fold_in, put_total
from mr_magics.compiler.native.runtime.sorting import ENTRY, sort_by_bytes

BATCH = 128
"""Pairs are looked up this many at a time, so that their cache misses overlap."""
LOGS = -1
_FIRST_BITS = 10
_LOW_HALF = 0xFFFFFFFF


@struct
class Table(ctypes.Structure):
    groups: Region
    index: Region  # a slot has the upper half of a hash, and the group's place in words
    values: Region  # the log: a group's place, a size and a value. Or the best values of a fold
    batch: int  # room for a pair's address and hash, `BATCH` times
    slots: int
    bits: int
    group_count: int
    pair_count: int
    pair_bytes: int
    totals: int
    total_count: int  # or `LOGS`
    is_combining: int  # then a group's one total is written as its one value
    budget: int
    has_failed: int  # a value did not fold, and its batch is half added
    next: int  # the first pair that has not been added, or 0


def _state_size(table: Table) -> int:
    return 16 if table.total_count == LOGS else 8 + 16 * table.total_count


def _total(table: Table, number: int) -> Total:
    return Total.from_address(table.totals + number * TOTAL_BYTES)


def _state(group: int, number: int) -> int:
    return group - 24 - 16 * number


@entry
def clear(table: Table) -> None:
    table.groups.at, table.index.at, table.values.at = (
        table.groups.start,
        table.index.start,
        table.values.start,
    )
    table.group_count = table.pair_count = table.bits = table.has_failed = 0
    _grow(table, _FIRST_BITS)


@native
def _grow(table: Table, bits: int) -> None:
    old, end = table.slots, table.slots + (8 << table.bits if table.bits else 0)
    table.slots, table.bits = take(table.index, 8 << bits), bits
    fill(table.slots, 0, 8 << bits)
    while old < end:
        if slot := load(old):
            place = shift_down(slot, 64 - bits)
            while load(table.slots + 8 * place):
                place = place + 1 & (1 << bits) - 1
            store(table.slots + 8 * place, slot)
        old += 8


@entry
def used(table: Table) -> int:
    """Bytes, with what sorting its keys will take."""
    regions = table.groups.at - table.groups.start + table.index.at - table.index.start
    return regions + table.values.at - table.values.start + 2 * ENTRY * table.group_count


@entry
def add_pairs(table: Table, start: int, end: int) -> int:
    """Returns 1 if it took them all. If it is full or has failed, it returns 0, and the next call goes on."""
    table.next = table.next or start
    while table.next < end:
        if table.has_failed or (table.pair_count and used(table) > table.budget):
            return 0
        while 2 * (table.group_count + BATCH) > 1 << table.bits:
            _grow(table, table.bits + 1)
        last = _hash_batch(table, end)
        if table.bits > 14:
            _prefetch_groups(table, last)
        try:
            _add_batch(table, last)
        except ValueError:
            table.has_failed = 1
            return 0
    table.next = 0
    return 1


def _second_word(key: int, length: int) -> int:
    """With no branch, which keys of mixed lengths would mispredict."""
    return load(key + 8) & 8 - length >> 63


def _hash_batch(table: Table, end: int) -> int:
    pair, item, last, slots, shift = (
        table.next,
        table.batch,
        table.batch + 16 * BATCH,
        table.slots,
        64 - table.bits,
    )
    while pair < end and item < last:
        length = padded(load32(pair))
        key = pair + PAIR_HEADER
        hashed, offset = mix_two(load(key), _second_word(key, length)), 16
        while offset < length:
            hashed, offset = mix(hashed ^ load(key + offset)), offset + 8
        prefetch(slots + 8 * shift_down(hashed, shift))
        store(item, pair)
        store(item + 8, hashed)
        pair, item = key + length + load32(pair + 4) + load(pair + 8), item + 16
    table.next, table.pair_bytes = pair, table.pair_bytes + pair - table.next
    table.pair_count += item - table.batch >> 4
    return item


def _prefetch_groups(table: Table, last: int) -> None:
    item, slots, shift, start = table.batch, table.slots, 64 - table.bits, table.groups.start
    while item < last:
        group = start + 8 * (load(slots + 8 * shift_down(load(item + 8), shift)) & _LOW_HALF)
        prefetch(group - 16)
        prefetch(group + 16)
        item += 16


def _add_batch(table: Table, last: int) -> None:
    """It finds all the groups first, in a loop that is small enough to keep to the registers."""
    item = table.batch
    while item < last:
        group = _group_of(table, load(item), load(item + 8))
        store(group - 8, load(group - 8) + 1)
        store(item + 8, group)
        item += 16
    item, number = table.batch, 0
    while table.total_count == LOGS and item < last:
        pair, group = load(item), load(item + 8)
        length = load(pair + 8)
        store(group - 16, load(group - 16) + length)
        logged = take(table.values, 8 + length)
        store(logged, group - table.groups.start >> 3 | length << 32)
        copy(logged + 8, value_of(pair), length)
        item += 16
    while number < table.total_count:
        item, total = table.batch, _total(table, number)
        while item < last:
            fold_in(total, _state(load(item + 8), number), value_of(load(item)), table.values)
            item += 16
        number += 1


def _group_of(table: Table, pair: int, hashed: int) -> int:
    place, key, length = shift_down(hashed, 64 - table.bits), pair + PAIR_HEADER, load32(pair)
    while slot := load(table.slots + 8 * place):
        if not shift_down(slot ^ hashed, 32):
            group, offset = table.groups.start + 8 * (slot & _LOW_HALF), 16
            differing = _second_word(group + 8, length) ^ _second_word(key, length)
            differing |= load(group + 8) ^ load(key)
            while offset < length and not differing:  # no sort bytes begin others
                differing, offset = load(group + 8 + offset) ^ load(key + offset), offset + 8
            if not differing:
                return group
        place = place + 1 & (1 << table.bits) - 1
    state, parts = _state_size(table), padded(length) + load32(pair + 4)
    group = take(table.groups, state + 8 + padded(parts)) + state
    while state:
        store(group - state, 0)
        state -= 8
    store(group, load(pair))
    copy(group + 8, key, parts)
    store(table.slots + 8 * place, hashed & ~_LOW_HALF | group - table.groups.start >> 3)
    table.group_count += 1
    return group


def put_entry_head(at: int, key_size: int, shown_size: int, count: int, values_size: int) -> int:
    return put_varint(put_varint(put_varint(put_varint(at, key_size), shown_size), count), values_size)


def take_entry(at: int) -> tuple[int, int, int, int, int]:
    """Where its sort bytes, its packed key and its values start, where it ends, and its doubled count."""
    key_size, at = take_varint(at)
    shown_size, at = take_varint(at)
    count, at = take_varint(at)
    values_size, at = take_varint(at)
    return at, at + key_size, at + key_size + shown_size, at + key_size + shown_size + values_size, count


@entry
def write_run(table: Table, entries: int, run: int) -> int:
    """`entries` has room for two for each group, and `run` for `used` bytes. Returns the run's size."""
    state, end = _state_size(table), entries
    group = table.groups.start + state
    while group < table.groups.at:
        store(end + 8, group)
        group, end = group + 8 + padded(padded(load32(group)) + load32(group + 4)) + state, end + ENTRY
    sort_by_bytes(entries, end, end, 0)
    at = run
    while entries < end:
        if entries + 8 * ENTRY < end:
            prefetch(load(entries + 8 * ENTRY + 8) - 16)
            prefetch(load(entries + 8 * ENTRY + 8) + 16)
        at = _put_group(table, at, load(entries + 8))
        entries += ENTRY
    if table.total_count == LOGS:
        _place_values(table)
    return at - run


def _put_group(table: Table, at: int, group: int) -> int:
    """Leaves room for logged values, and notes in the group where that is."""
    key_size, shown_size, length = load32(group), load32(group + 4), load(group - 16)
    totals = at + 64 + key_size + shown_size  # beyond where the entry's other parts can reach
    if table.total_count != LOGS:
        end, number = totals, 0
        while number < table.total_count:
            end, number = put_total(end, _total(table, number), _state(group, number)), number + 1
        length = end - totals
    at = put_entry_head(at, key_size, shown_size, 2 if table.is_combining else 2 * load(group - 8), length)
    copy(at, group + 8, key_size)
    copy(at + key_size, group + 8 + padded(key_size), shown_size)
    at += key_size + shown_size
    if table.total_count == LOGS:
        store(group - 16, at)
    else:
        copy(at, totals, length)
    return at + length


def _place_values(table: Table) -> None:
    logged, end, start = table.values.start, table.values.at, table.groups.start - 16
    while logged < end:
        item, first = table.batch, logged
        while logged < end and item < table.batch + 16 * BATCH:
            prefetch(start + 8 * load32(logged))
            logged, item = logged + 8 + load32(logged + 4), item + 16
        item, at = table.batch, first
        while at < logged:
            cursor, length = start + 8 * load32(at), load32(at + 4)
            store(item, load(cursor))
            prefetch(load(cursor))
            store(cursor, load(cursor) + length)
            at, item = at + 8 + length, item + 16
        item = table.batch
        while first < logged:
            _copy_exactly(load(item), first + 8, load32(first + 4))
            first, item = first + 8 + load32(first + 4), item + 16


def _copy_exactly(target: int, source: int, length: int) -> None:
    if 8 <= length <= 16:
        store(target, load(source))
        store(target + length - 8, load(source + length - 8))
    elif 4 <= length < 8:
        store32(target, load32(source))
        store32(target + length - 4, load32(source + length - 4))
    else:
        move(target, source, length)
