"""Lists, tuples and deques."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mr_magics.compiler.native.library.comparing import Listed, Tuple, is_same, listed, places
from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    admit,
    below,
    container,
    fields,
    item_size,
    item_type,
    note,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.names import FixedList
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    comptime,
    converted,
    each,
    implements,
    unpacked,
)
from mr_magics.compiler.native.lowering.types import LongTuple
from mr_magics.compiler.native.runtime.containers import (
    header,
    item_at,
    items_of,
    new_dict,
    new_header,
    new_list,
    push,
    set_item_at,
    sliced,
    splice,
)
from mr_magics.compiler.native.runtime.text import clamp

Changeable = list | deque


@implements(each)
def _items(items: list | LongTuple) -> Any:
    return items_of(items)


@implements(each)
def _queued(items: deque) -> Iterator[Any]:
    serial = header(items).serial
    for item in items_of(items):
        yield item
        require(header(items).serial == serial)


def changing(items: Any) -> None:
    note(items, "changed")
    if isinstance(items, deque):
        header(items).serial += 1


@implements(len)
def _length(items: Listed) -> int:
    return header(items).length


@implements(len)
def _width(items: tuple | FixedList) -> int:
    return _count_of(type_of(items))


@comptime
def _count_of(kind: Any) -> int:
    return len(kind.items)


# Making


def collected(cls: Any, items: Any) -> Any:
    result = new_list(cls)
    _pour(result, items)
    return result


_pour = Operation("pour")
"""Appends all the items."""


@implements(_pour)
def _pour_fixed(target: Any, items: tuple[Any, ...]) -> None:
    for item in items:
        admit(target, type_of(item))
    length = header(target).length
    splice(header(target), length, 0, 0, len(items), item_size(target))
    for place in places(len(items)):
        set_item_at(target, length + place, items[place])


@implements(_pour)
def _pour_listed(target: Any, items: Listed) -> None:
    admit(target, item_type(items))
    if item_type(target) is item_type(items):
        splice(
            header(target),
            header(target).length,
            0,
            header(items).items,
            header(items).length,
            item_size(target),
        )
        return
    for index in range(header(items).length):  # it may be the target itself
        push(target, item_at(items, index))


@implements(_pour)
def _pour_others(target: Any, items: Any) -> None:
    for item in items:
        push(target, item)


@implements(converted)
def _converted(items: Any, kind: Any) -> Any:
    result = container(kind, new_header(0, 0))
    _pour(result, items)
    return result


@implements(list)
def _list(items: Any = ()) -> Any:
    return collected(list, items)


@implements(tuple)
def _tuple(items: Member = ()) -> Any:
    return (
        fields(items)
        if type_of(items).cls is not LongTuple and isinstance(items, tuple)
        else collected(LongTuple, items)
    )


@implements(list.copy)
def _copy(items: list[Any]) -> Any:
    return list(items)


@implements(deque, keywords=True)
def _deque(iterable: Any = (), maxlen: int | None = None) -> Any:
    result = container(deque, new_dict())
    require(maxlen is None or maxlen >= 0)
    header(result).mask = 2**62 if maxlen is None else maxlen
    for item in iterable:
        result.append(item)
    return result


def _class_of(items: Any) -> Any:
    return list if isinstance(items, list) else LongTuple


@implements(operator.add, operator.concat)
def _both_tuples(a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    return (*a, *b)


@implements(operator.add, operator.concat)
def _both(a: Tuple | list, b: Tuple | list) -> Any:
    if isinstance(a, list) != isinstance(b, list):
        raise TypeError
    result = collected(_class_of(a), a)
    _pour(result, b)
    return result


@implements(operator.mul)
def _repeated(items: Tuple | list, times: int) -> Any:
    result = new_list(_class_of(items))
    for _ in range(times if items else 0):
        _pour(result, items)
    return result


@implements(operator.mul)
def _repeated_first(times: int, items: Tuple | list) -> Any:
    return items * times


# Indexes and slices


def _checked(items: Any, index: int) -> int:
    length = header(items).length
    index = index + length if index < 0 else index + 0
    if not below(index, length):
        raise IndexError
    return index


@implements(operator.getitem)
def _item(items: Listed, index: int) -> Any:
    return item_at(items, _checked(items, index))


@implements(operator.getitem)
def _fixed_item(items: tuple | FixedList, index: int) -> Any:
    for place in places(len(items)):
        if index == place or index == place - len(items):
            return fields(items)[place]
    raise IndexError


@implements(operator.getitem)
def _no_items(value: int | float | None, index: Any) -> Any:
    raise TypeError


@implements(operator.getitem)
def _no_index(items: str | bytes | Tuple | list, index: str | float | None) -> Any:
    raise TypeError


_bound = Operation("bound")


@implements(_bound)
def _slice_bound(index: int | None, length: int, step: int, absent: int) -> int:
    if index is None:
        return absent
    return (
        clamp(index, length)
        if step > 0
        else min(max(index + length if index < 0 else index + 0, -1), length - 1)
    )


def slice_steps(bounds: Any, length: int) -> tuple[int, int, int]:
    """The first index, how many there are, and the step."""
    start, stop, step = fields(bounds)
    step = 1 if step is None else operator.index(step)
    if not step:
        raise ValueError
    first = _bound(start, length, step, 0 if step > 0 else length - 1)
    return first, len(range(first, _bound(stop, length, step, length if step > 0 else -1), step)), step


@implements(operator.getitem)
def _slice(items: Tuple | list, bounds: slice) -> Any:
    source = listed(items)
    part = container(
        type_of(source), sliced(header(source), *slice_steps(bounds, len(source)), item_size(source))
    )
    result = container(_class_of(items), address(part))
    admit(result, item_type(source))
    return result if item_type(result) is item_type(source) else converted(part, type_of(result))


@implements(operator.setitem)
def _set_item(items: Changeable, index: int, value: Any) -> None:
    note(items, "changed")
    set_item_at(items, _checked(items, index), value)


@implements(operator.setitem)
def _set_slice(items: list[Any], bounds: slice, values: Any) -> None:
    new = list(values)
    start, count, step = slice_steps(bounds, len(items))
    require(step == 1)
    changing(items)
    admit(items, item_type(new))
    splice(header(items), start, count, 0, len(new), item_size(items))
    for index, value in enumerate(new, start):
        set_item_at(items, index, value)


def _remove(items: Any, start: int, count: int) -> None:
    changing(items)
    splice(header(items), start, count, 0, 0, item_size(items))


@implements(operator.delitem)
def _delete(items: Changeable, index: int) -> None:
    _remove(items, _checked(items, index), 1)


@implements(operator.delitem)
def _delete_slice(items: list[Any], bounds: slice) -> None:
    start, count, step = slice_steps(bounds, len(items))
    require(step == 1)
    _remove(items, start, count)


# Changing


@implements(list.append)
def _append(items: list[Any], value: Any) -> None:
    changing(items)
    push(items, value)


@implements(deque.append)
def _enqueue(items: deque[Any], value: Any) -> None:
    changing(items)
    push(items, value)
    if len(items) > header(items).mask:
        _remove(items, 0, 1)


@implements(deque.appendleft)
def _enqueue_first(items: deque[Any], value: Any) -> None:
    _insert(items, 0, value)
    header(items).length = min(len(items), header(items).mask)


@implements(list.extend)
def _extend(items: list[Any], values: Any) -> None:
    changing(items)
    _pour(items, values)


@implements(deque.extend)
def _extend_queue(items: deque[Any], values: Any) -> None:
    for value in values:
        items.append(value)


@implements(operator.iadd)
def _add_in_place(items: Changeable, values: Any) -> Any:
    items.extend(values)
    return items


@implements(list.insert)
def _insert(items: Any, index: int, value: Any) -> None:
    changing(items)
    admit(items, type_of(value))
    index = clamp(index, len(items))
    splice(header(items), index, 0, 0, 1, item_size(items))
    set_item_at(items, index, value)


@implements(list.pop)
def _pop(items: Any, index: int = -1) -> Any:
    index = _checked(items, index)
    value = item_at(items, index)
    _remove(items, index, 1)
    return value


@implements(deque.pop)
def _pop_last(items: deque[Any]) -> Any:
    return _pop(items)


@implements(deque.popleft)
def _pop_first(items: deque[Any]) -> Any:
    return _pop(items, 0)


@implements(list.remove, deque.remove)
def _remove_first(items: Changeable, value: Any) -> None:
    _remove(items, _index(items, value), 1)


@implements(list.clear, deque.clear)
def _clear(items: Changeable) -> None:
    changing(items)
    header(items).length = 0


@implements(list.reverse)
def _reverse(items: list[Any]) -> None:
    changing(items)
    for index in range(len(items) // 2):
        first, last = item_at(items, index), item_at(items, len(items) - 1 - index)
        set_item_at(items, index, last)
        set_item_at(items, len(items) - 1 - index, first)


# Searching


@implements(operator.contains)
def _contains(items: Tuple | Listed | FixedList, value: Any) -> bool:
    for item in items:  # noqa: SIM110
        if is_same(value, item):
            return True
    return False


@implements(list.index, tuple.index, deque.index)
def _index(items: Tuple | Listed, value: Any, start: int = 0) -> int:
    source = listed(items)
    for index in range(clamp(start, len(source)), len(source)):
        if is_same(item_at(source, index), value):
            return index
    raise ValueError


@implements(list.count, tuple.count, deque.count)
def _count(items: Tuple | Listed, value: Any) -> int:
    count = 0
    for item in items:
        count += is_same(item, value)
    return count


# Unpacking


@implements(unpacked)
def _unpacked(items: Listed, before: int, after: int | None) -> Any:
    length = header(items).length
    if length != before if after is None else length < before + after:
        raise ValueError
    parts: Any = ()
    for place in places(before):
        parts = (*parts, item_at(items, place))
    if after is not None:
        parts = (*parts, (items if isinstance(items, list) else list(items))[before : length - after])
        for place in places(after):
            parts = (*parts, item_at(items, length - after + place))
    return parts


@implements(unpacked)
def _unpacked_fixed(items: tuple[Any, ...], before: int, after: int | None) -> Any:
    if len(items) != before if after is None else len(items) < before + after:
        raise ValueError
    return (
        items
        if after is None
        else (*items[:before], list(items[before : len(items) - after]), *items[len(items) - after :])
    )


@implements(unpacked)
def _unpacked_nothing(items: int | float | None, before: int, after: int | None) -> Any:
    raise TypeError


@implements(unpacked)
def _unpacked_others(items: Member, before: int, after: int | None) -> Any:
    return unpacked(list(islice(items, before + 1) if after is None else items), before, after)
