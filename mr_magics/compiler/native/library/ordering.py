"""`sorted`, `min`, `max`, `heapq` and `bisect`."""

from __future__ import annotations

import bisect
import heapq
import operator
from datetime import date, datetime, timedelta
from types import NoneType
from typing import Any

from mr_magics.compiler.native.library.dicts import NotGiven
from mr_magics.compiler.native.library.emitting import put_key
from mr_magics.compiler.native.library.lists import changing
from mr_magics.compiler.native.library.sets import in_any_order
from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    fields,
    item_size,
    item_type,
    pick,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import comptime, implements
from mr_magics.compiler.native.lowering.types import BOOL, FLOAT, INT, JSON, Type
from mr_magics.compiler.native.runtime import sorting
from mr_magics.compiler.native.runtime.containers import header, item_at, set_item_at
from mr_magics.compiler.native.runtime.machine import machine
from mr_magics.compiler.native.runtime.shuffle.keys import ordered_bits

_SIGN = -(2**63)


@comptime
def _is_one_word(kind: Type) -> bool:
    return kind in (BOOL, INT, FLOAT) or kind.cls in (date, timedelta)


@comptime
def _always_compares(kind: Type) -> bool:
    """Whether no two such values raise when they are compared."""
    if kind is JSON or kind.cls in (NoneType, datetime):
        return False
    if len(kind.members) > 1:
        return set(kind.members) <= {BOOL, INT, FLOAT}
    return all(map(_always_compares, kind.parts))


def _rank(key: Any) -> int:
    if isinstance(key, float):
        return ordered_bits(key)
    return (key if isinstance(key, int) else fields(key)[0]) ^ _SIGN


def _sort(items: Any, keys: Any, reverse: bool) -> None:
    """By one word, or by the shuffle's sort bytes. To stay stable, a reversed sort reads backwards."""
    count = len(items)
    if count < 2:
        return
    entries, has_bytes = sorting.new_entries(count), not _is_one_word(item_type(keys))
    for position in range(count):
        place = pick(reverse, count - 1 - position, position)
        if has_bytes:
            sorting.set_sort_bytes(
                entries, position, put_key(machine().pairs.at, item_at(keys, place)), place
            )
        else:
            sorting.set_rank(entries, position, _rank(item_at(keys, place)), place)
    if _always_compares(item_type(keys)):
        sorting.rearrange(header(items), item_size(items), entries, has_bytes, reverse)
        return
    # If each key compares with the next, all do.
    in_order = list(keys)
    sorting.rearrange(header(in_order), item_size(in_order), entries, has_bytes, False)
    try:
        for place in range(1, count):
            require(not item_at(in_order, place) < item_at(in_order, place - 1))
    except TypeError:
        bail()
    sorting.rearrange(header(items), item_size(items), entries, has_bytes, reverse)


@implements(sorted)
def _sorted(items: Any, /, *, key: Any = None, reverse: int = False) -> Any:
    result = list(in_any_order(items) if key is None else items)
    _sort(result, result if key is None else [key(item) for item in result], bool(reverse))
    return result


@implements(list.sort)
def _sort_in_place(items: list[Any], /, *, key: Any = None, reverse: int = False) -> None:
    changing(items)
    keys = items
    if key is not None:
        originals, header(items).length = list(items), 0  # as in Python, `key` finds the list empty
        try:
            keys = [key(item) for item in originals]
        except Exception:
            bail()
        require(not items)
        items.extend(originals)
        _sort(items, keys, bool(reverse))
    else:
        _sort(items, keys, bool(reverse))


def _extreme(function: Any, beats: Any) -> None:
    @implements(function)
    def of_two(a: int, b: int) -> Any:
        return pick(beats(b, a), b, a) if type_of(a) is type_of(b) is INT else b if beats(b, a) else a

    @implements(function)
    def of_items(items: Any, /, *, key: Any = None, default: Any = NotGiven) -> Any:
        best_rank: Any
        has_begun = False
        for item in in_any_order(items) if key is None and _is_total(items) else items:
            rank = item if key is None else key(item)
            if not has_begun or beats(rank, best_rank):  # noqa: F821
                best, best_rank, has_begun = item, rank, True
        if has_begun:
            return best_rank if key is None else best
        if default is NotGiven:
            raise ValueError
        return default

    @implements(function)
    def of_several(first: Any, second: Any, /, *others: Any, key: Any = None) -> Any:
        best, best_rank = first, first if key is None else key(first)
        for item in (second, *others):
            rank = item if key is None else key(item)
            if beats(rank, best_rank):
                best, best_rank = item, rank
        return best


def _is_total(items: Any) -> bool:
    """Whether it is a set whose least and greatest do not depend on its order. No compiled set has a NaN."""
    is_set = type_of(items).cls is set or type_of(items).cls is frozenset
    return is_set and _always_compares(item_type(items)) and item_type(items).cls is not frozenset


_extreme(min, operator.lt)
_extreme(max, operator.gt)


# heapq. A heap is a list that the code can look at, so items move just as they do in Python.


def _sift_toward_root(heap: Any, root: int, place: int, item: Any) -> None:
    while place > root and item < (parent := item_at(heap, place - 1 >> 1)):
        set_item_at(heap, place, parent)
        place = place - 1 >> 1
    set_item_at(heap, place, item)


def _sift_toward_leaves(heap: Any, root: int, item: Any) -> None:
    place = root
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not item_at(heap, child) < item_at(heap, child + 1):
            child += 1
        set_item_at(heap, place, item_at(heap, child))
        place = child
    _sift_toward_root(heap, root, place, item)


def _sift(heap: Any, place: int, item: Any, toward_root: bool) -> None:
    changing(heap)
    try:
        _sift_toward_root(heap, 0, place, item) if toward_root else _sift_toward_leaves(heap, place, item)
    except TypeError:  # the heap is half changed
        bail()


@implements(heapq.heappush)
def _push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _sift(heap, len(heap) - 1, item, True)


@implements(heapq.heapreplace)
def _replace(heap: list[Any], item: Any) -> Any:
    least = heap[0]
    _sift(heap, 0, item, False)
    return least


@implements(heapq.heappop)
def _pop(heap: list[Any]) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last


@implements(heapq.heappushpop)
def _push_and_pop(heap: list[Any], item: Any) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
def _heapify(heap: list[Any]) -> None:
    for place in range(len(heap) // 2 - 1, -1, -1):
        _sift(heap, place, item_at(heap, place), False)


def _top(function: Any, reverse: bool) -> None:
    @implements(function, keywords=True)
    def top(n: int, iterable: Any, key: Any = None) -> Any:
        require(n > 0)
        try:
            return sorted(iterable, key=key, reverse=reverse)[:n]
        except Exception:  # Python takes each key as it reads, so it may meet another error first
            bail()


_top(heapq.nlargest, True)
_top(heapq.nsmallest, False)


def _bisection(function: Any, insertion: Any, is_right: bool) -> None:
    @implements(function)
    def place_for(items: Any, item: Any) -> int:
        low, high = 0, len(items)
        while low < high:
            middle = low + high >> 1
            if item < items[middle] if is_right else not items[middle] < item:
                high = middle
            else:
                low = middle + 1
        return low

    @implements(insertion)
    def insert(items: list[Any], item: Any) -> None:
        items.insert(function(items, item), item)


_bisection(bisect.bisect_right, bisect.insort_right, True)
_bisection(bisect.bisect_left, bisect.insort_left, False)
