"""One stable sort, for lists and for the shuffle's keys. An entry is two words: a rank and an address."""

from __future__ import annotations

from mr_magics.compiler.native.lowering.intrinsics import (
    below,
    leading_zeros,
    load,
    load32,
    prefetch,
    shift_down,
    store,
    swap_bytes,
)
from mr_magics.compiler.native.lowering.rules import native
from mr_magics.compiler.native.runtime.containers import HashedHeader
from mr_magics.compiler.native.runtime.machine import allocate, allocate_zeros, copy, machine, move

ENTRY = 16
_FEW = 24


def _insert_each(start: int, end: int) -> None:
    following = start + ENTRY
    while following < end:
        rank, item, at = load(following), load(following + 8), following
        while at > start and below(rank, load(at - ENTRY)):
            store(at, load(at - ENTRY))
            store(at + 8, load(at - 8))
            at -= ENTRY
        store(at, rank)
        store(at + 8, item)
        following += ENTRY


@native
def sort_by_rank(start: int, end: int, spare: int) -> None:
    """A radix sort from the highest bits that differ. Ranks have no sign. `spare` can hold them all."""
    if end - start <= _FEW * ENTRY:
        _insert_each(start, end)
        return
    first, differing, descents, at = load(start), 0, 0, start + ENTRY
    while at < end:
        differing, descents = differing | load(at) ^ first, descents | below(load(at), load(at - ENTRY))
        at += ENTRY
    if not descents:
        return
    bits = 11 if end - start > ENTRY << 16 else 8 if end - start > ENTRY << 7 else 6
    shift = 64 - leading_zeros(differing) - bits
    before = machine().arena.at
    ends = allocate_zeros(8 << bits)
    _distribute(start, end, spare, ends, shift if shift > 0 else 0, (1 << bits) - 1)
    at, bucket = start, ends
    while shift > 0 and at < end:
        bucket_end = start + load(bucket)
        if bucket_end - at > _FEW * ENTRY:
            sort_by_rank(at, bucket_end, spare)
        else:
            _insert_each(at, bucket_end)
        at, bucket = bucket_end, bucket + 8
    machine().arena.at = before


def _distribute(start: int, end: int, spare: int, ends: int, shift: int, mask: int) -> None:
    at = start
    while at < end:
        bucket = ends + 8 * (shift_down(load(at), shift) & mask)
        store(bucket, load(bucket) + ENTRY)
        at += ENTRY
    bucket, total = ends, 0
    while bucket <= ends + 8 * mask:
        count = load(bucket)
        store(bucket, total)
        bucket, total = bucket + 8, total + count
    at = start
    while at < end:
        rank = load(at)
        bucket = ends + 8 * (shift_down(rank, shift) & mask)
        place = load(bucket)
        store(bucket, place + ENTRY)
        store(spare + place, rank)
        store(spare + place + 8, load(at + 8))
        at += ENTRY
    move(start, spare, end - start)


@native
def sort_by_bytes(start: int, end: int, spare: int, depth: int) -> None:
    """At each address lie a size, in one word, and sort bytes, padded with zeros, read from `depth`."""
    while end - start > ENTRY:
        at = start
        while at < end:
            if at + 12 * ENTRY < end:
                prefetch(load(at + 12 * ENTRY + 8) + 8 + depth)
            store(at, swap_bytes(load(load(at + 8) + 8 + depth)))
            at += ENTRY
        sort_by_rank(start, end, spare)
        depth += 8
        # No sort bytes begin others, so those that tie so far all end here, or none does.
        at, most_start, most_end = start, 0, 0
        while at < end:
            tied = at + ENTRY
            while tied < end and load(tied) == load(at):
                tied += ENTRY
            if tied - at > ENTRY and load32(load(at + 8)) > depth:
                if 2 * (tied - at) > end - start:  # the loop takes this one, which keeps the stack shallow
                    most_start, most_end = at, tied
                else:
                    sort_by_bytes(at, tied, spare, depth)
            at = tied
        start, end = most_start, most_end


# For lists: an entry's address is that of its sort bytes, which follow its place in the list.


def new_entries(count: int) -> int:
    return allocate(2 * ENTRY * count)


def set_rank(entries: int, position: int, rank: int, place: int) -> None:
    store(entries + ENTRY * position, rank)
    store(entries + ENTRY * position + 8, place)


@native
def set_sort_bytes(entries: int, position: int, end: int, place: int) -> None:
    """Takes them from the free part of the region for pairs."""
    start = machine().pairs.at
    store(kept := allocate(24 + end - start), place)
    store(kept + 8, end - start)
    copy(kept + 16, start, end - start)
    store(kept + 16 + end - start, 0)
    store(entries + ENTRY * position + 8, kept + 8)


@native
def rearrange(items: HashedHeader, stride: int, entries: int, has_bytes: bool, backwards: bool) -> None:
    """Sorts the entries, and gives the list their order."""
    end = entries + ENTRY * items.length
    if has_bytes:
        sort_by_bytes(entries, end, end, 0)
    else:
        sort_by_rank(entries, end, end)
    old, items.items, items.capacity = items.items, allocate(items.length * stride + 16), items.length
    entry, step, at = end - ENTRY if backwards else entries, -ENTRY if backwards else ENTRY, items.items
    while entries <= entry < end:
        copy(at, old + stride * (load(load(entry + 8) - 8) if has_bytes else load(entry + 8)), stride)
        entry, at = entry + step, at + stride
