"""`itertools`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from mr_magics.compiler.native.library.comparing import Tuple, is_same, listed, places
from mr_magics.compiler.native.library.iteration import ENDLESS
from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    fields,
    is_known,
    require,
)
from mr_magics.compiler.native.lowering.rules import implements
from mr_magics.compiler.native.runtime.containers import item_at

Stored = Tuple | list | str


@implements(itertools.chain)
def _chain(*parts: Any) -> Iterator[Any]:
    for part in parts:
        yield from part


@implements(itertools.chain.from_iterable)
def _flattened(parts: Iterable) -> Iterator[Any]:
    for part in parts:
        yield from part


@implements(itertools.starmap)
def _starmap(function: Any, rows: Iterable) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


@implements(itertools.islice)
def _first_ones(items: Any, stop: int | None) -> Any:
    return itertools.islice(items, 0, stop)


@implements(itertools.islice)
def _some(items: Any, start: int | None, stop: int | None, step: int | None = None) -> Any:
    first, last, stride = (
        0 if start is None else start,
        ENDLESS if stop is None else stop,
        1 if step is None else step,
    )
    require(first >= 0 and last >= 0 and stride > 0)
    return _between(items, first, last, stride)


def _between(items: Iterable, first: int, last: int, stride: int) -> Iterator[Any]:
    index = 0
    if first or last:
        for item in items:
            if first <= index < last and (index - first) % stride == 0:
                yield item
            index += 1
            if index >= last and index >= first:
                return


@implements(itertools.takewhile)
def _while(test: Any, items: Iterable) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


@implements(itertools.dropwhile)
def _after(test: Any, items: Iterable) -> Iterator[Any]:
    has_begun = False
    for item in items:
        if has_begun := has_begun or not test(item):
            yield item


@implements(itertools.filterfalse)
def _filter_out(test: Any, items: Iterable) -> Iterator[Any]:
    for item in items:
        if not (item if test is None else test(item)):
            yield item


@implements(itertools.compress)
def _selected(items: Any, selectors: Any) -> Any:
    return (item for item, is_wanted in zip(items, selectors) if is_wanted)  # noqa: B905


@implements(itertools.repeat)
def _repeat(item: Any, times: int = ENDLESS) -> Iterator[Any]:
    for _ in range(times):
        yield item


@implements(itertools.accumulate, keywords=True)
def _running(iterable: Iterable, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    has_begun = initial is not None
    if has_begun:
        yield (total := initial)
    for item in iterable:
        total, has_begun = (total + item if func is None else func(total, item)) if has_begun else item, True
        yield total


@implements(itertools.pairwise)
def _pairwise(items: Iterable) -> Iterator[Any]:
    last: Any
    has_begun = False
    for item in items:
        if has_begun:
            yield last, item  # noqa: F821
        last, has_begun = item, True


@implements(itertools.zip_longest)
def _zip_longest(first: Stored, second: Stored, *, fillvalue: Any = None) -> Iterator[Any]:
    one, other, index = listed(first), listed(second), 0
    lengths = len(one), len(other)
    while index < max(lengths):
        yield one[index] if index < len(one) else fillvalue, other[index] if index < len(other) else fillvalue
        require((len(one), len(other)) == lengths)
        index += 1


@implements(itertools.groupby, keywords=True)
def _groups(iterable: Stored, key: Any = None) -> Iterator[Any]:
    """It reads a group ahead, so whatever `key` raises is left to the interpreter."""
    items, start = list(iterable), 0
    try:
        keys = items if key is None else [key(item) for item in items]
    except Exception:
        bail()
    while start < len(items):
        end = start + 1
        while end < len(items) and is_same(keys[start], keys[end]):
            end += 1
        yield keys[start], (group := iter(items[start:end]))
        fields(group)[1].index = 2**63 - 1  # moving on empties it
        require(len(items) == len(iterable))
        start = end


def _chosen(pool: Any, count: int, first: int, gap: int, chosen: Any) -> Iterator[Any]:
    """Each further choice starts `gap` after the last. The recursion ends while compiling."""
    if len(chosen) == count:
        yield chosen
    else:
        for index in range(first, len(pool)):
            yield from _chosen(pool, count, index + gap, gap, (*chosen, item_at(pool, index)))


def _small(count: int) -> int:
    if not is_known(count) or not 0 <= count <= 5:
        bail("needs a count of at most 5 that is the same for every record")
    return count


@implements(itertools.combinations, keywords=True)
def _combinations(iterable: Any, r: int) -> Any:
    if is_known(r) and 0 <= r <= 5:
        return _chosen(list(iterable), r, 0, 1, ())
    require(r >= 0)
    return _any_number_chosen(list(iterable), r)


def _any_number_chosen(pool: Any, count: int) -> Iterator[Any]:
    chosen, spare = list(range(min(count, len(pool)))), len(pool) - count
    while spare >= 0:
        yield tuple([pool[index] for index in chosen])
        place = count - 1
        while place >= 0 and chosen[place] == spare + place:
            place -= 1
        if place < 0:
            return
        chosen[place:] = range(chosen[place] + 1, chosen[place] + 1 + count - place)


@implements(itertools.combinations_with_replacement, keywords=True)
def _combinations_with_repeats(iterable: Any, r: int) -> Any:
    return _chosen(list(iterable), _small(r), 0, 0, ())


def _arranged(pool: Any, count: int, taken: Any, chosen: Any) -> Iterator[Any]:
    if len(chosen) == count:
        yield chosen
    else:
        for index in range(len(pool)):
            if index not in taken:
                yield from _arranged(pool, count, (*taken, index), (*chosen, item_at(pool, index)))


@implements(itertools.permutations, keywords=True)
def _permutations(iterable: Any, r: int) -> Any:
    return _arranged(list(iterable), _small(r), (), ())


def _crossed(pools: Any, chosen: Any) -> Iterator[Any]:
    if not pools:
        yield chosen
    else:
        for item in pools[0]:
            yield from _crossed(pools[1:], (*chosen, item))


@implements(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    pools: Any = ()
    for items in iterables:
        pools = (*pools, list(items))
    repeated: Any = ()
    for _ in places(_small(repeat)):
        repeated = (*repeated, *pools)
    return _crossed(repeated, ())
