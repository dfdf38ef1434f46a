"""Merges runs into one, in which a key's values keep the order of their runs; and finds places in a run."""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import (
    below,
    load,
    pick,
    store,
    swap_bytes,
    text_at,
)
from mr_magics.compiler.native.lowering.rules import entry, struct
from mr_magics.compiler.native.runtime.machine import Region, allocate, copy, first_bytes, machine, take
from mr_magics.compiler.native.runtime.shuffle.folds import TOTAL_BYTES, Total, merge_total, put_total
from mr_magics.compiler.native.runtime.shuffle.table import LOGS, put_entry_head, take_entry
from mr_magics.compiler.native.runtime.text import order


@struct
class Head(ctypes.Structure):
    """A run's block, and its next entry. Python puts in the next block when `at` meets `end`."""

    at: int
    end: int
    first: int  # the first two words of the sort bytes, which order most keys
    second: int
    key: int
    shown: int
    values: int
    following: int
    count: int


HEAD_BYTES = ctypes.sizeof(Head)


@struct
class Merge(ctypes.Structure):
    heads: int
    head_count: int  # a power of two
    totals: int
    total_count: int
    output: Region
    enough: int  # bytes of output
    open_entry: int  # the address of the last entry, if the next output has more of its group


def _read(head: Head) -> None:
    if head.at >= head.end:
        head.first = head.second = -1  # after any key
        head.key = head.shown = 0
        return
    key, shown, head.values, head.following, head.count = take_entry(head.at)
    head.key, head.shown, length = key, shown, shown - key
    head.first = swap_bytes(first_bytes(load(key), length))
    head.second = swap_bytes(first_bytes(load(key + 8), pick(length > 8, length - 8, 0)))


def _sort_bytes(head: Head) -> str:
    return text_at(head.key, head.shown - head.key, 0)


def _winner(earlier: int, later: int) -> int:
    a, b = Head.from_address(earlier), Head.from_address(later)
    if (a.first == b.first) & (a.second == b.second) & (a.shown - a.key > 16):
        return pick(order(_sort_bytes(b), _sort_bytes(a)) < 0, later, earlier)
    return pick(below(b.first, a.first) | (b.first == a.first) & below(b.second, a.second), later, earlier)


@entry
def merge(merging: Merge) -> None:
    """Goes on until a block has ended, or there is enough output."""
    count, output, before = merging.head_count, merging.output, machine().arena.at
    tree, parts = allocate(16 * count), allocate(16 * count)  # a tournament, and the values of one key
    node = 2 * count
    while node := node - 1:
        if node >= count:
            store(tree + 8 * node, head := merging.heads + (node - count) * HEAD_BYTES)
            _read(Head.from_address(head))
        else:
            store(tree + 8 * node, _winner(load(tree + 16 * node), load(tree + 16 * node + 8)))
    is_short = False
    while not is_short and output.at - output.start < merging.enough:
        head_now = Head.from_address(load(tree + 8))
        if not head_now.key:
            break
        first, second, key, shown, values = (
            head_now.first,
            head_now.second,
            head_now.key,
            head_now.shown,
            head_now.values,
        )
        part, total, length = parts, 0, 0
        while True:
            store(part, head_now.values)
            store(part + 8, head_now.following)
            part, total, length = (
                part + 16,
                total + head_now.count,
                length + head_now.following - head_now.values,
            )
            head_now.at = head_now.following
            is_short |= head_now.at >= head_now.end
            _read(head_now)
            node = count + (ctypes.addressof(head_now) - merging.heads) // HEAD_BYTES
            while node := node >> 1:
                store(tree + 8 * node, _winner(load(tree + 16 * node), load(tree + 16 * node + 8)))
            head_now = Head.from_address(load(tree + 8))
            if total & 1 or (head_now.first ^ first) | (head_now.second ^ second):
                break
            if shown - key > 16 and order(_sort_bytes(head_now), text_at(key, shown - key, 0)):
                break
        merging.open_entry = pick(total & 1, output.at, 0)
        if merging.total_count != LOGS and part > parts + 16:
            part, length = _merge_totals(merging, parts, part), load(parts + 8) - load(parts)
        at = put_entry_head(
            take(output, 64 + values - key + length), shown - key, values - shown, total, length
        )
        copy(at, key, values - key)
        at += values - key
        piece = parts
        while piece < part:
            copy(at, load(piece), load(piece + 8) - load(piece))
            at, piece = at + load(piece + 8) - load(piece), piece + 16
        output.at = at
    machine().arena.at = before


def _merge_totals(merging: Merge, parts: int, end: int) -> int:
    """Leaves one part, which lies in the region for pairs."""
    start = at = machine().pairs.at
    number, state = 0, machine().arena.at
    while number < merging.total_count:
        total, part = Total.from_address(merging.totals + number * TOTAL_BYTES), parts
        store(state, 0)
        store(state + 8, 0)
        while part < end:
            store(part, merge_total(total, state, load(part)))
            part += 16
        at, number = put_total(at, total, state), number + 1
    store(parts, start)
    store(parts + 8, at)
    return parts + 16


@entry
def seek(at: int, end: int, bound: int, length: int) -> int:
    """The first entry whose sort bytes are not before the bound."""
    while (
        at < end
        and order(text_at((found := take_entry(at))[0], found[1] - found[0], 0), text_at(bound, length, 0))
        < 0
    ):
        at = found[3]
    return at


@entry
def cut(at: int, end: int, spacing: int, edges: int) -> int:
    """Cuts a run into stretches of at most `spacing` bytes, or of one entry.

    For each it stores the address of its first and of its last entry, its groups and their values.
    Returns their number.
    """
    edge = edges
    while at < end:
        first, groups, values = at, 0, 0
        while at < end and ((found := take_entry(at))[3] - first <= spacing or not groups):
            store(edge + 8, at)
            at, groups, values = found[3], groups + 1, values + (found[4] >> 1)
        store(edge, first)
        store(edge + 16, groups)
        store(edge + 24, values)
        edge += 32
    return edge - edges >> 5


@struct
class GroupCensus(ctypes.Structure):
    groups: int
    values: int
    most_values: int
    largest: int  # the address of that group's entry


@entry
def count_groups(at: int, end: int, census: GroupCensus) -> None:
    census.groups = census.values = census.most_values = 0
    while at < end:
        found = take_entry(at)
        census.groups, census.values = census.groups + 1, census.values + (found[4] >> 1)
        if found[4] >> 1 > census.most_values:
            census.most_values, census.largest = found[4] >> 1, at
        at = found[3]
