"""Ranges, iterators, and the built-ins that take an iterable.

Most are generators, which are inlined where they are consumed, and can be consumed once. What `iter`
gives for a list, a text or a range is a value, from which `next` and `zip` can take one item at a time.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from functools import reduce
from types import UnionType
from typing import Any

from mr_magics.compiler.native.library.comparing import Listed, Set, Tuple, is_same, listed, places
from mr_magics.compiler.native.library.dicts import Items, Keys, NotGiven, Values
from mr_magics.compiler.native.library.sets import in_any_order
from mr_magics.compiler.native.lowering.calls import Generator
from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    class_of,
    fields,
    is_known,
    item_type,
    make,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    comptime,
    each,
    implements,
    iteration_stamp,
    transposed,
)
from mr_magics.compiler.native.lowering.types import Opaque, StandIn
from mr_magics.compiler.native.runtime.containers import header, item_at
from mr_magics.compiler.native.runtime.machine import Cursor, new_cursor

advance = Operation("advance")
"""`advance(source, cursor)` gives the next item, or raises `StopIteration`."""
ENDLESS = 2**62


class Position(StandIn):
    """An iterator. Its fields are its source and a `Cursor`."""

    stands_for = Iterator


@implements(type)
def _class_of(value: Member) -> Any:
    if isinstance(value, Opaque | Position | Generator) or type_of(value).python_class is object:
        bail("is not supported for this value")
    return class_of(value)


@implements(operator.or_)
@comptime
def _either_class(a: type | UnionType | None, b: type | UnionType | None) -> Any:
    return operator.or_(a, b)


# Ranges


@implements(range)
def _range_to(stop: int) -> Any:
    return range(0, stop)  # noqa: PIE808


@implements(range)
def _range(start: int, stop: int, step: int = 1) -> Any:
    if not step:
        raise ValueError
    return make(range, start + 0, stop + 0, step + 0)


@implements(len)
def _range_length(numbers: range) -> int:
    start, stop, step = fields(numbers)
    if is_known(step) and step == 1:
        return max(0, stop - start)
    return max(0, (stop - start + step - (1 if step > 0 else -1)) // step)


@implements(each)
def _numbers(numbers: range) -> Iterator[int]:
    number, stop, step = fields(numbers)
    while number < stop if step > 0 else number > stop:
        yield number
        number += step


@implements(operator.contains)
def _range_contains(numbers: range, number: int) -> bool:
    start, stop, step = fields(numbers)
    return (start <= number < stop if step > 0 else stop < number <= start) and (number - start) % step == 0


@implements(operator.getitem)
def _range_item(numbers: range, index: int) -> Any:
    if not -len(numbers) <= index < len(numbers):
        raise IndexError
    return fields(numbers)[0] + fields(numbers)[2] * (index + len(numbers) if index < 0 else index)


@implements(itertools.count, keywords=True)
def _count(start: int = 0, step: int = 1) -> Any:
    require(step != 0 and not isinstance(start, bool))
    return iter(range(start, ENDLESS if step > 0 else -ENDLESS, step))


# Iterators


@implements(iteration_stamp)
def _stamp(items: Member) -> int:
    if isinstance(items, Keys | Values | Items):
        return iteration_stamp(fields(items)[0])
    if items is None or isinstance(items, int | float | date | timedelta):
        raise TypeError
    return header(items).serial + (header(items).length << 32) if _is_watched(type_of(items)) else 0


@comptime
def _is_watched(kind: Any) -> bool:
    return issubclass(kind.cls, dict | set | deque)


@implements(iter)
def _itself(items: Position | Generator) -> Any:
    return items


@implements(iter)
def _position(items: Listed | range) -> Any:
    return make(Position, items, new_cursor())


@implements(iter)
def _position_in_copy(items: Tuple | str | bytes) -> Any:
    return iter(list(items))


@implements(iter)
def _generator(items: dict | Keys | Values | Items | Set) -> Iterator[Any]:
    return (item for item in items)


@implements(advance)
def _next_listed(items: Listed | range, cursor: Cursor) -> Any:
    index = cursor.index
    if index >= len(items):
        cursor.index = 2**63 - 1
        raise StopIteration
    cursor.index = index + 1
    return fields(items)[0] + fields(items)[2] * index if isinstance(items, range) else item_at(items, index)


@implements(next)
def _next(position: Position, default: Any = NotGiven) -> Any:
    if default is NotGiven:
        return advance(*fields(position))
    try:
        return advance(*fields(position))
    except StopIteration:
        return default


@implements(next)
def _first(items: Generator, default: Any = NotGiven) -> Any:
    for item in items:
        return item
    if default is NotGiven:
        raise StopIteration
    return default


@implements(each)
def _rest(position: Position) -> Iterator[Any]:
    while True:
        try:
            item = advance(*fields(position))
        except StopIteration:
            return
        yield item


@implements(each)
def _not_iterable(value: int | float | None) -> Any:
    raise TypeError


@implements(operator.contains)
def _comes_up(items: Position | Generator, value: Any) -> bool:
    return any(is_same(item, value) for item in items)


# Built-ins


@implements(enumerate, keywords=True)
def _enumerate(iterable: Iterable, start: int = 0) -> Iterator[Any]:
    index = start + 0
    for item in iterable:
        yield index, item
        index += 1


def _steppable(items: Any) -> Any:
    """A dict or a set is copied, and so must not change meanwhile."""
    return iter(list(items) if isinstance(items, dict | Keys | Values | Items | Set) else items)


def _stamps(*iterables: Any) -> int:
    total = 0
    for items in iterables:
        total += iteration_stamp(items)
    return total


@implements(zip)
def _zip_with_generator(first: Iterable, second: Generator) -> Iterator[Any]:
    position, stamp = _steppable(first), _stamps(first)
    try:
        item = next(position)
    except StopIteration:
        return
    for other in second:
        yield item, other
        require(_stamps(first) == stamp)
        try:
            item = next(position)
        except StopIteration:
            return


@implements(zip)
def _zip(first: Iterable, *others: Iterable, strict: bool = False) -> Iterator[Any]:
    positions: Any = ()
    for other in others:
        positions = (*positions, _steppable(other))
    stamp = _stamps(*others)
    for item in first:
        items: Any = (item,)
        require(_stamps(*others) == stamp)
        try:
            for position in positions:
                items = (*items, next(position))
        except StopIteration:
            require(not strict)
            return
        yield items
    for position in positions if strict else ():
        require(next(position, Position) is Position)


@implements(transposed)
def _transposed(rows: Any) -> Any:
    listed_rows = list(rows)
    return _columns(listed_rows) if _width(item_type(listed_rows)) else _ragged_columns(listed_rows)


@comptime
def _width(kind: Any) -> int:
    return len(kind.items) if issubclass(kind.cls, tuple) else 0


def _columns(rows: Any) -> Iterator[Any]:
    if rows:
        for place in places(_width(item_type(rows))):
            yield tuple([row[place] for row in rows])


def _ragged_columns(rows: Any) -> Iterator[Any]:
    listed_rows = [list(row) for row in rows]
    for place in range(min([len(row) for row in listed_rows], default=0)):
        yield tuple([row[place] for row in listed_rows])


@implements(map)
def _map(function: Any, items: Iterable) -> Iterator[Any]:
    for item in items:
        yield function(item)


@implements(map)
def _map_several(function: Any, first: Iterable, second: Iterable, *others: Iterable) -> Iterator[Any]:
    for row in zip(first, second, *others):  # noqa: B905
        yield function(*row)


@implements(filter)
def _filter(test: Any, items: Iterable) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


@implements(reversed)
def _backwards(numbers: range) -> Any:
    start, _, step = fields(numbers)
    return iter(range(start + step * (len(numbers) - 1), start - step, -step))


@implements(reversed)
def _reversed(items: Tuple | list | str | bytes | dict | Keys | Values | Items) -> Any:
    source = listed(items)
    return _downwards(source, len(source) - 1, items)


def _downwards(source: Any, index: int, original: Iterable) -> Iterator[Any]:
    stamp = iteration_stamp(original)
    while 0 <= index < len(source):
        yield item_at(source, index)
        require(iteration_stamp(original) == stamp)
        index -= 1


@implements(any)
def _any(items: Any) -> bool:
    for item in in_any_order(items):  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def _all(items: Any) -> bool:
    for item in in_any_order(items):  # noqa: SIM110
        if not item:
            return False
    return True


@implements(reduce)
def _reduce(function: Any, items: Any, initial: Any = NotGiven) -> Any:
    has_begun = initial is not NotGiven
    if has_begun:
        total = initial
    for item in items:
        total, has_begun = function(total, item) if has_begun else item, True
    require(has_begun)
    return total


@implements(operator.itemgetter.__call__)
def _get_items(getter: Any, owner: Any) -> Any:
    items: Any = ()
    for key in _keys_of(getter):
        items = (*items, owner[key])
    return items[0] if len(items) == 1 else items


@comptime
def _keys_of(getter: Any) -> Any:
    return getter.__reduce__()[1]


@implements(operator.itemgetter)
def _getter(*keys: Any) -> Any:
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])
