"""The cores of lists, dicts and sets. They take an item's size in bytes, and so serve every type."""

from __future__ import annotations

import ctypes
from ctypes import addressof
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    admit,
    below,
    container,
    item_size,
    item_type,
    load,
    load_value,
    multiply_high,
    require,
    shift_down,
    size,
    store,
    store_value,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import native, struct
from mr_magics.compiler.native.runtime.machine import (
    allocate,
    allocate_zeros,
    fill,
    first_bytes,
    machine,
    move,
)

_MOST_ITEMS = 1 << 40  # so that no size in bytes overflows
_SCANNED = 8  # a dict with no more entries has no index
_LINEAR_PROBES = 9
EMPTY, REMOVED = 0, -1


@struct
class Header(ctypes.Structure):
    """A list's items, a dict's entries or a set's slots.

    An entry is a hash (0 once it is removed), a key and a value. A slot is a hash, a serial number and a key.
    """

    items: int
    length: int
    capacity: int
    stamp: int


@struct
class HashedHeader(Header):
    used: int  # also counts what has been removed
    index: int  # a dict's: the address of each entry, by its hash. A set's: where `pop` looks next
    mask: int
    serial: int  # changes with each key that is added


_HEADER, _HASHED_HEADER = ctypes.sizeof(Header), ctypes.sizeof(HashedHeader)


def header(items: Any) -> HashedHeader:
    return HashedHeader.from_address(address(items))


# Hashes


def mix(word: int) -> int:
    return mix_two(word, 0)


def mix_two(first: int, second: int) -> int:
    a, b = first ^ 0x2D358DCCAA6C78A5, second ^ 0x9E3779B97F4A7C15
    return multiply_high(a, b) ^ a * b


@native
def hash_text(text: str) -> int:
    at, left, hashed = address(text), size(text), size(text) * 0xA0761D6478BD642F
    while left > 8:
        hashed = mix(hashed ^ load(at))
        at, left = at + 8, left - 8
    return mix(hashed ^ first_bytes(load(at), left))


# Lists


@native
def new_header(capacity: int, stride: int) -> int:
    require(below(capacity, _MOST_ITEMS))
    new = Header.from_address(allocate(_HEADER + capacity * stride))
    new.items, new.length, new.capacity, new.stamp = addressof(new) + _HEADER, 0, capacity, 0
    return addressof(new)


@native
def reserve(items: HashedHeader, count: int, stride: int) -> None:
    """Room for this many more."""
    needed = items.length + count
    if needed <= items.capacity:
        return
    require(below(count, _MOST_ITEMS))
    capacity = needed if needed > 2 * items.capacity + 4 else 2 * items.capacity + 4
    if items.items + items.capacity * stride == machine().arena.at:
        allocate((capacity - items.capacity) * stride)
    else:
        moved = allocate(capacity * stride)
        move(moved, items.items, items.length * stride)
        items.items = moved
    items.capacity = capacity


@native
def splice(items: HashedHeader, start: int, removed: int, source: int, added: int, stride: int) -> None:
    """Replaces some items by those at `source`, or without one, by a gap."""
    require(below(start, items.length + 1) and below(removed, items.length - start + 1))
    if not start and not added:  # so that a queue costs no more than a stack
        items.items += removed * stride
        items.capacity -= removed
    else:
        reserve(items, added - removed, stride)
        at = items.items + start * stride
        move(at + added * stride, at + removed * stride, (items.length - start - removed) * stride)
        if source:
            move(at, source, added * stride)
    items.length += added - removed


@native
def sliced(items: HashedHeader, start: int, count: int, step: int, stride: int) -> int:
    """The header of a copy."""
    new = Header.from_address(new_header(count, stride))
    if count:
        require(below(start, items.length) and below(start + (count - 1) * step, items.length))
    if step == 1:
        move(new.items, items.items + start * stride, count * stride)
        new.length = count
    while new.length < count:
        move(new.items + new.length * stride, items.items + (start + new.length * step) * stride, stride)
        new.length += 1
    return addressof(new)


def new_list(cls: Any = list) -> Any:
    return container(cls, new_header(0, 0))


def push(items: Any, value: Any) -> None:
    admit(items, type_of(value))
    listed, stride = header(items), item_size(items)
    length = listed.length
    if length == listed.capacity:
        reserve(listed, 1, stride)
    store_value(item_type(items), listed.items + length * stride, value)
    listed.length = length + 1


def item_at(items: Any, index: int) -> Any:
    """At an index that the caller has checked."""
    return load_value(item_type(items), header(items).items + index * item_size(items))


def set_item_at(items: Any, index: int, value: Any) -> None:
    admit(items, type_of(value))
    store_value(item_type(items), header(items).items + index * item_size(items), value)


# Dicts. An entry is found by its hash alone; the caller compares the keys, and bails if they differ.


@native
def new_dict() -> int:
    return allocate_zeros(_HASHED_HEADER)


@native
def find_entry(entries: HashedHeader, hashed: int, stride: int) -> int:
    hashed |= 1
    if not entries.index:
        entry, end = entries.items, entries.items + entries.used * stride
        while entry < end:
            if load(entry) == hashed:
                return entry
            entry += stride
        return 0
    place = hashed >> 1
    while (entry := load(entries.index + 8 * (place & entries.mask))) and load(entry) != hashed:
        place += 1
    return entry


@native
def add_entry(entries: HashedHeader, hashed: int, stride: int) -> int:
    """For a hash that is not there. The caller fills in the key and the value."""
    if entries.used == entries.capacity:
        _rebuild(entries, stride)
    entry = entries.items + entries.used * stride
    store(entry, hashed | 1)
    entries.used, entries.length, entries.serial = entries.used + 1, entries.length + 1, entries.serial + 1
    if entries.index:
        _index(entries, entry)
    return entry


def _index(entries: HashedHeader, entry: int) -> None:
    place = load(entry) >> 1
    while load(entries.index + 8 * (place & entries.mask)):
        place += 1
    store(entries.index + 8 * (place & entries.mask), entry)


@native
def _rebuild(entries: HashedHeader, stride: int) -> None:
    capacity = _SCANNED
    while capacity < 2 * entries.length or _SCANNED < capacity < 32:
        capacity *= 2
    old, end = entries.items, entries.items + entries.used * stride
    entries.items, entries.capacity, entries.used = allocate(capacity * stride), capacity, entries.length
    entries.index, entries.mask = (
        allocate_zeros(16 * capacity) if capacity > _SCANNED else 0,
        2 * capacity - 1,
    )
    entry = entries.items
    while old < end:
        if load(old):
            offset = 0
            while offset < stride:
                store(entry + offset, load(old + offset))
                offset += 8
            if entries.index:
                _index(entries, entry)
            entry += stride
        old += stride


@native
def clear_hashed(entries: HashedHeader) -> None:
    serial = entries.serial
    fill(addressof(entries), 0, _HASHED_HEADER)
    entries.serial = serial + 1


# Sets are laid out slot for slot as CPython's are, so that with its hashes they have its order.


def _probe(hashed: int, mask: int) -> Any:
    """The slots to look at, without end."""
    start, perturbation = hashed & mask, hashed
    place, last = start, start + _LINEAR_PROBES if start + _LINEAR_PROBES <= mask else start
    while True:
        yield place
        place += 1
        if place > last:
            perturbation = shift_down(perturbation, 5)
            place = start = start * 5 + 1 + perturbation & mask
            last = start + _LINEAR_PROBES if start + _LINEAR_PROBES <= mask else start


@native
def new_set(stride: int) -> int:
    new = HashedHeader.from_address(allocate_zeros(_HASHED_HEADER + 8 * stride))
    new.items, new.mask = addressof(new) + _HASHED_HEADER, 7
    return addressof(new)


@native
def find_slot(slots: HashedHeader, hashed: int, stride: int) -> int:
    """The slot that has this hash, or else the one where it would go."""
    free = 0
    for place in _probe(hashed, slots.mask):
        slot = slots.items + place * stride
        serial = load(slot + 8)
        if serial == EMPTY:
            return free or slot
        if serial == REMOVED:
            free = slot
        elif load(slot) == hashed:
            return slot
    return 0


@native
def claim_slot(slots: HashedHeader, slot: int, hashed: int, stride: int) -> None:
    """After the key has been stored in it."""
    was_empty = load(slot + 8) == EMPTY
    slots.length, slots.serial, slots.used = slots.length + 1, slots.serial + 1, slots.used + was_empty
    store(slot, hashed)
    store(slot + 8, slots.serial)
    if was_empty and slots.used * 5 >= slots.mask * 3:
        resize_set(slots, slots.length * (2 if slots.length > 50_000 else 4), stride)


@native
def resize_set(slots: HashedHeader, least: int, stride: int) -> None:
    count = 8
    while count <= least:
        count *= 2
    old, end = slots.items, slots.items + (slots.mask + 1) * stride
    if count == 8 and slots.mask == 7 and slots.used == slots.length:
        return
    slots.items, slots.mask, slots.used = allocate_zeros(count * stride), count - 1, slots.length
    while old < end:
        if load(old + 8) > 0:
            for place in _probe(load(old), count - 1):
                slot = slots.items + place * stride
                if load(slot + 8) == EMPTY:
                    offset = 0
                    while offset < stride:
                        store(slot + offset, load(old + offset))
                        offset += 8
                    break
        old += stride


def items_of(items: Any) -> Any:
    """A list may change while this goes through it."""
    index = 0
    while index < header(items).length:
        yield item_at(items, index)
        index += 1


def entry_size(entries: Any) -> int:
    return 8 + item_size(entries)


def slot_size(slots: Any) -> int:
    return 16 + item_size(slots)


def entries_of(entries: Any) -> Any:
    """The address of each. Python raises where a dict changes size meanwhile."""
    hashed, place = header(entries), 0
    serial, length = hashed.serial, hashed.length
    while place < hashed.used:
        if load(entry := hashed.items + place * entry_size(entries)):
            yield entry
            require((hashed.serial == serial) & (hashed.length == length))
        place += 1


def key_in(entries: Any, entry: int) -> Any:
    return load_value(item_type(entries), entry + 8)


def value_in(entries: Any, entry: int) -> Any:
    return load_value(item_type(entries, 1), entry + 8 + 8 * item_type(entries).width)


def set_value_in(entries: Any, entry: int, value: Any) -> None:
    admit(entries, type_of(value), 1)
    store_value(item_type(entries, 1), entry + 8 + 8 * item_type(entries).width, value)


def add_key(entries: Any, hashed: int, key: Any) -> int:
    admit(entries, type_of(key))
    store_value(
        item_type(entries), (entry := add_entry(header(entries), hashed, entry_size(entries))) + 8, key
    )
    return entry


def remove_entry(entries: Any, entry: int) -> None:
    store(entry, 0)
    header(entries).length -= 1


def slots_of(slots: Any) -> Any:
    hashed, place = header(slots), 0
    serial, length = hashed.serial, hashed.length
    while place <= hashed.mask:
        if is_taken(slot := hashed.items + place * slot_size(slots)):
            yield slot
            require((hashed.serial == serial) & (hashed.length == length))
        place += 1


def is_taken(slot: int) -> bool:
    return load(slot + 8) > 0


def member_in(slots: Any, slot: int) -> Any:
    return load_value(item_type(slots), slot + 16)


def fill_slot(slots: Any, slot: int, hashed: int, member: Any) -> None:
    admit(slots, type_of(member))
    store_value(item_type(slots), slot + 16, member)
    claim_slot(header(slots), slot, hashed, slot_size(slots))


def place_member(slots: Any, slot: int, hashed: int, member: Any) -> None:
    """Into a copy of a set, which must not grow meanwhile."""
    hashed_header = header(slots)
    hashed_header.used = hashed_header.length = hashed_header.length + 1
    hashed_header.serial += 1
    store(slot, hashed)
    store(slot + 8, hashed_header.serial)
    store_value(item_type(slots), slot + 16, member)


def empty_slot(slots: Any, slot: int) -> None:
    store(slot + 8, REMOVED)
    header(slots).length -= 1


def meet(items: Any) -> None:
    """While a value is packed. A container that is in it twice would come back as two."""
    require(header(items).stamp != machine().stamp)
    header(items).stamp = machine().stamp
