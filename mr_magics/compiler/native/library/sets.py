"""Sets. Where the code can see a set's order, the set has Python's hashes and so Python's order.

Each operation adds and removes in the order that CPython's does, since that decides where members lie.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from mr_magics.compiler.native.library.comparing import Set, quick_hash
from mr_magics.compiler.native.library.dicts import Keys
from mr_magics.compiler.native.lowering.intrinsics import (
    Anything,
    address,
    admit,
    bail,
    container,
    is_noted,
    item_type,
    load,
    note,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.names import LargeTable
from mr_magics.compiler.native.lowering.rules import Member, Operation, each, implements, intrinsic
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.compiler.native.lowering.values import NOTHING, Value
from mr_magics.compiler.native.runtime.containers import (
    empty_slot,
    fill_slot,
    find_slot,
    header,
    is_taken,
    member_in,
    new_set,
    place_member,
    resize_set,
    slot_size,
    slots_of,
)

_add_all = Operation("add_all")


def _methods(name: str) -> list[Any]:
    return [getattr(set, name), getattr(frozenset, name)]


def _hash(members: Any, value: Any) -> int:
    return hash(value) if is_noted(members, "ordered") else quick_hash(value)


def _slot_of(members: Any, value: Any, hashed: int) -> int:
    slot = find_slot(header(members), hashed, slot_size(members))
    if is_taken(slot):
        require(member_in(members, slot) == value)
    return slot


def add(members: Any, value: Any) -> None:
    admit(members, type_of(value))
    hashed = _hash(members, value)
    if not is_taken(slot := _slot_of(members, value, hashed)):
        fill_slot(members, slot, hashed, value)


def empty_set(cls: Any) -> Any:
    result = container(cls, 0)
    return container(type_of(result), new_set(slot_size(result)))


def in_any_order(items: Any) -> Any:
    """For code that cannot tell one order from another."""
    return _members(items) if type_of(items).cls is set or type_of(items).cls is frozenset else items


def _members(members: Any) -> Iterator[Any]:
    for slot in slots_of(members):
        yield member_in(members, slot)


@intrinsic(Anything)
def _as_listed(lowering: Lowering, members: Value) -> Value:
    """A notebook's set as a list, in its order. `None` for any other set."""
    if not members.is_known or ("literal", id(members.known)) in lowering.facts.kept:
        return NOTHING
    return lowering.constant(
        lowering.facts.kept.setdefault(("listed", id(members.known)), list(members.known))
    )


@implements(each)
def _in_order(members: Set) -> Any:
    if _as_listed(members) is not None:
        return each(_as_listed(members))
    _need_order(members)
    return _members(members)


def _need_order(members: Any) -> None:
    note(members, "ordered")
    if is_noted(members, "copied"):
        bail("depends on the order of a set that Python would build in another way")


def _feeding(target: Any, source: Any) -> Any:
    """The source's members, in its order if the target's order can be seen."""
    return source if is_noted(target, "ordered") else in_any_order(source)


def _reshaping(members: Any) -> None:
    """Adding its members again, one by one, would no longer give the same set."""
    note(members, "reshaped")


def _make_room(members: Any, count: int) -> None:
    _reshaping(members)
    if (header(members).used + count) * 5 >= header(members).mask * 3:
        resize_set(header(members), (len(members) + count) * 2, slot_size(members))


@implements(_add_all)
def _add_set(members: Any, others: Set) -> None:
    admit(members, item_type(others))
    if not others:
        return
    _make_room(members, len(others))
    if is_noted(members, "ordered"):
        _need_order(others)
        own, other = header(members), header(others)
        if not own.used and own.mask == other.mask and other.used == other.length:  # each keeps its place
            for slot in slots_of(others):
                place = own.items + (slot - other.items) // slot_size(others) * slot_size(members)
                place_member(members, place, load(slot), member_in(others, slot))
            return
    for value in in_any_order(others):
        add(members, value)


@implements(_add_all)
def _add_others(members: Any, items: Member) -> None:
    if type_of(items).cls is dict:
        _make_room(members, len(items))
    for value in items:
        add(members, value)


def _made(cls: Any, items: Any) -> Any:
    _add_all(result := empty_set(cls), items)
    return result


@implements(set)
def _set(items: Any = ()) -> Any:
    return _made(set, items)


@implements(frozenset)
def _frozen(items: Member = ()) -> Any:
    return items if isinstance(items, frozenset) else _made(frozenset, items)


@implements(*_methods("copy"))
def _copy(members: Set) -> Any:
    return type(members)(members)


# Reading


@implements(len)
def _length(members: Set) -> int:
    return header(members).length


@implements(operator.contains)
def _contains(members: Set, value: Any) -> bool:
    return is_taken(_slot_of(members, value, _hash(members, value)))


@implements(quick_hash)
def _hash_of_frozen(members: frozenset[Any]) -> int:
    hashed = 0xF0F0F0
    for value in in_any_order(members):
        hashed ^= quick_hash(value)
    return hashed


def _as_set(items: Any) -> Any:
    return items if isinstance(items, Set | LargeTable) else set(items)


@implements(operator.le)
def _is_subset(members: Set, others: Set) -> bool:
    return members.issubset(others)


@implements(operator.lt)
def _is_proper_subset(members: Set, others: Set) -> bool:
    return len(members) < len(others) and members <= others


@implements(operator.ge)
def _is_superset(members: Set, others: Set) -> bool:
    return others <= members


@implements(operator.gt)
def _is_proper_superset(members: Set, others: Set) -> bool:
    return others < members


@implements(*_methods("issubset"))
def _is_within(members: Set, items: Member) -> bool:
    others = _as_set(items)
    return all(value in others for value in in_any_order(members))


@implements(*_methods("issuperset"))
def _holds_all(members: Set, items: Member) -> bool:
    return all(value in members for value in in_any_order(items))


@implements(*_methods("isdisjoint"))
def _holds_none(members: Set, items: Member) -> bool:
    return not any(value in members for value in in_any_order(items))


# Changing


@implements(set.add)
def _add(members: set[Any], value: Any) -> None:
    note(members, "changed")
    add(members, value)


def _take_out(members: Any, value: Any) -> bool:
    _reshaping(members)
    if found := is_taken(slot := _slot_of(members, value, _hash(members, value))):
        empty_slot(members, slot)
    return found


@implements(set.discard)
def _discard(members: set[Any], value: Any) -> None:
    note(members, "changed")
    _take_out(members, value)


@implements(set.remove)
def _remove(members: set[Any], value: Any) -> None:
    note(members, "changed")
    if not _take_out(members, value):
        raise KeyError


@implements(set.pop)
def _pop(members: set[Any]) -> Any:
    note(members, "changed")
    _need_order(members)
    if not members:
        raise KeyError
    slots = header(members)
    while not is_taken(slot := slots.items + (slots.index & slots.mask) * slot_size(members)):
        slots.index = (slots.index & slots.mask) + 1
    slots.index = (slots.index & slots.mask) + 1
    _reshaping(members)
    empty_slot(members, slot)
    return member_in(members, slot)


@implements(set.clear)
def _clear(members: set[Any]) -> None:
    note(members, "changed")
    _reshaping(members)
    slots, fresh = header(members), header(container(type_of(members), new_set(slot_size(members))))
    slots.items, slots.mask, slots.used, slots.length = fresh.items, fresh.mask, 0, 0


@implements(set.update)
def _update(members: set[Any], *sources: Any) -> None:
    note(members, "changed")
    for items in sources:
        _add_all(members, items)


@implements(operator.ior)
def _update_in_place(members: set[Any], others: Set) -> Any:
    members.update(others)
    return members


def _take_out_all(members: Any, items: Any) -> None:
    for value in in_any_order(items):
        _take_out(members, value)
    slots = header(members)
    if slots.used - slots.length > slots.mask // 4:
        resize_set(slots, slots.length * (2 if slots.length > 50_000 else 4), slot_size(members))


@implements(set.difference_update)
def _subtract(members: set[Any], items: Member) -> None:
    note(members, "changed")
    _take_out_all(members, items)


@implements(operator.isub)
def _subtract_in_place(members: set[Any], others: Set) -> Any:
    members.difference_update(others)
    return members


@implements(set.intersection_update)
def _intersect(members: set[Any], items: Member) -> None:
    note(members, "changed")
    _reshaping(members)
    common = _common(container(type_of(members), new_set(slot_size(members))), members, items)
    slots, new = header(members), header(common)
    slots.items, slots.mask, slots.used, slots.length = new.items, new.mask, new.used, new.length
    slots.serial += 1


@implements(operator.iand)
def _intersect_in_place(members: set[Any], others: Set) -> Any:
    members.intersection_update(others)
    return members


# New sets from two


@implements(*_methods("union"))
def _union(members: Set, *sources: Any) -> Any:
    result = _made(type(members), members)
    for items in sources:
        _add_all(result, items)
    return result


@implements(operator.or_)
def _either(members: Set, others: Set) -> Any:
    return members.union(others)


def _common(result: Any, members: Any, items: Any) -> Any:
    if isinstance(items, Set) and address(items) == address(members):
        _add_all(result, members)
    elif isinstance(items, Set) and len(items) > len(members):
        for value in _feeding(result, members):
            if value in items:
                add(result, value)
    else:
        for value in _feeding(result, items):
            if value in members:
                add(result, value)
    return result


@implements(*_methods("intersection"))
def _intersection(members: Set, items: Member) -> Any:
    return _common(empty_set(type(members)), members, items)


@implements(operator.and_)
def _both(members: Set, others: Set) -> Any:
    return members.intersection(others)


@implements(*_methods("difference"))
def _difference(members: Set, items: Member) -> Any:
    result = empty_set(type(members))
    if not (isinstance(items, Set) or type_of(items).cls is dict) or len(members) >> 2 > len(items):
        _add_all(result, members)
        _take_out_all(result, items)
        return result
    for value in _feeding(result, members):
        if value not in items:
            add(result, value)
    return result


@implements(operator.sub)
def _without(members: Set, others: Set) -> Any:
    return members.difference(others)


@implements(operator.xor, *_methods("symmetric_difference"))
def _only_one(members: Set, others: Set) -> Any:
    result = _made(type(members), members - others)
    note(result, "copied")
    _add_all(result, others - members)
    return result


def _of_keys(operation: Any) -> None:
    @implements(operation)
    def combine(a: Keys | Set, b: Keys | Set) -> Any:
        """Python builds it in an order of its own, so code that can see the order is interpreted."""
        if isinstance(a, frozenset):
            bail("is not supported for a frozenset")
        result = operation(set(a), set(b))
        note(result, "copied")
        return result


for _operation in (operator.and_, operator.or_, operator.sub):
    _of_keys(_operation)
