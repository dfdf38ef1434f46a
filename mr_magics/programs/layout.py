"""The hot loop: checks the exact types of each pair and appends its items to one list each.

A general loop costs several times what a short mapper does, so one is written for each layout met.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any, TypeAlias

import polars as pl

from mr_magics import columns
from mr_magics.pickling import freeze
from mr_magics.shuffle.keys import normal_key

Layout: TypeAlias = "type | Optional | tuple[Layout, ...]"
"""A plain type, a tuple of layouts, or `object` for a value that is pickled as soon as it is seen."""

DONE, FULL = object(), object()
_ITEM_BYTES = 20
_DEEPEST = 4


@dataclass(frozen=True)
class Optional:
    """A plain type, or `None`."""

    kind: type


def _kind(leaf: type | Optional) -> type:
    return leaf.kind if isinstance(leaf, Optional) else leaf


def layout_of(value: object, depth: int = 0) -> Layout:
    if type(value) is tuple and 0 < len(value) <= columns.WIDEST_TUPLE and depth < _DEEPEST:
        return tuple(layout_of(item, depth + 1) for item in value)
    return type(value) if type(value) in columns.PLAIN else object


def widen(one: Layout, other: Layout) -> Layout:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(map(widen, one, other))
    if one == other:
        return one
    if isinstance(one, tuple) or isinstance(other, tuple):
        return object
    kinds = {_kind(one), _kind(other)} - {NoneType}
    return Optional(*kinds) if len(kinds) == 1 and object not in kinds else object


def leaf_count(layout: Layout) -> int:
    return sum(map(leaf_count, layout)) if isinstance(layout, tuple) else 1


def to_column(layout: Layout, leaves: Iterator[list[Any]]) -> pl.Series:
    if isinstance(layout, tuple):
        return columns.tuples([to_column(item, leaves) for item in layout])
    values = next(leaves)
    return columns.from_pickles(values) if layout is object else columns.of_type(values, _kind(layout))


def _leaves(layout: Layout, name: str) -> Iterator[tuple[str, type | Optional]]:
    if isinstance(layout, tuple):
        for position, item in enumerate(layout):
            yield from _leaves(item, f"{name}_{position}")
    else:
        yield name, layout


def _checks(layout: Layout, name: str) -> Iterator[str]:
    if isinstance(layout, tuple):
        items = [f"{name}_{position}" for position in range(len(layout))]
        yield f"if type({name}) is not tuple: return room, pair"
        yield f"try: {', '.join(items)}, = {name}"
        yield "except ValueError: return room, pair"
        for item, item_name in zip(layout, items, strict=True):
            yield from _checks(item, item_name)
    elif isinstance(layout, Optional):
        yield f"if type({name}) is not {layout.kind.__name__} and {name} is not None: return room, pair"
    elif layout is not object:
        yield f"if type({name}) is not {layout.__name__}: return room, pair"


@lru_cache(maxsize=256)
def filler(layout: Layout, grouped: bool) -> Callable[..., tuple[int, Any]]:
    """`fill(pairs, room, *lists)` returns the room left and `DONE`, `FULL`, or a pair that does not fit."""
    leaves = list(_leaves(layout, "pair"))
    body = list(_checks(layout, "pair"))
    for name in (name for name, kind in leaves if kind is object):
        is_key = grouped and name.startswith("pair_0")
        body.append(f"{name} = freeze(normal_key({name}))" if is_key else f"{name} = freeze({name})")
    body += [f"{name}s.append({name})" for name, _ in leaves]
    sizes = [f"len({name})" for name, kind in leaves if kind in (str, bytes, object)]
    sizes += [f"len({name} or '')" for name, kind in leaves if kind in (Optional(str), Optional(bytes))]
    body.append(f"room -= {' + '.join([*sizes, str(_ITEM_BYTES * len(leaves))])}")
    body.append("if room < 0: return room, FULL")
    lines = [
        f"def fill(pairs, room, {', '.join(f'{name}s' for name, _ in leaves)}):",
        "    for pair in pairs:",
        *(f"        {line}" for line in body),
        "    return room, DONE",
    ]
    scope: dict[str, Any] = {"freeze": freeze, "normal_key": normal_key, "DONE": DONE, "FULL": FULL}
    scope.update(NoneType=NoneType, __name__=__name__)
    exec(compile("\n".join(lines), "<mr_magics layout>", "exec"), scope)
    fill: Callable[..., tuple[int, Any]] = scope["fill"]
    return fill
