"""Indexing, slicing and unpacking."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import INT, NULL, STR, Const, Node, Term, column, node
from mr_magics.compiler.rules import lists, mappings, patterns, text
from mr_magics.compiler.rules.comparisons import truth
from mr_magics.compiler.rules.numbers import compare_numbers, integer
from mr_magics.compiler.rules.packing import opened
from mr_magics.compiler.rules.table import apply, function, owner_of, perform
from mr_magics.compiler.runtime.lists import Integers, Lists, integers
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Value, constant, dtype, is_list, unpacked

Bound = pl.Series | int | None


def _clamped(bound: Bound, lengths: Integers, default: Any) -> Any:
    if bound is None:
        return default
    index = integers(bound) if isinstance(bound, pl.Series) else np.int64(bound)
    return np.where(index < 0, np.maximum(index + lengths, 0), np.minimum(index, lengths))


def _span(lengths: Integers, start: Bound, stop: Bound) -> tuple[Integers, Integers]:
    first = _clamped(start, lengths, np.zeros_like(lengths))
    return first, np.maximum(_clamped(stop, lengths, lengths) - first, 0)


def _slice_text(whole: pl.Series, lengths: pl.Series, start: Bound, stop: Bound) -> pl.Series:
    return text.native(whole, *map(pl.Series, _span(integers(lengths), start, stop)), name="slice")


def _slice_lists(whole: Lists, start: Bound, stop: Bound) -> Lists:
    first, count = _span(whole.lengths, start, stop)
    return Lists(whole.items, count, whole.starts + first)


def _item(whole: Lists, index: pl.Series | int) -> pl.Series:
    """An index out of range gives any item: a guard has sent that record away."""
    if whole.items.is_empty():
        return whole.items.clear(len(whole.lengths))
    wanted = integers(index) if isinstance(index, pl.Series) else np.int64(index)
    offsets = np.where(wanted < 0, wanted + whole.lengths, wanted) if np.any(wanted < 0) else wanted
    return whole.items.gather(np.clip(whole.starts + offsets, 0, len(whole.items) - 1))


def _is_offset(bound: Value) -> bool:
    return bound == NULL or (isinstance(bound, Const) and bound.dtype == INT and 0 <= bound.value < 2**31)


def _substring(whole: Term, start: Term, stop: Term) -> Node:
    if not (_is_offset(start) and _is_offset(stop)):
        return node(_slice_text, STR, column(whole), text.length(column(whole)), start, stop)
    first, last = constant(start, object) or 0, constant(stop, object)
    count = [] if last is None else [Const(max(0, last - first))]
    return node(text.native, STR, whole, Const(first), *count, name="slice")


def _real_slice(whole: Any, *bounds: Any) -> Any:
    return whole[slice(*bounds)]


def _slice(b: Builder, whole: Value, start: Value, stop: Value, step: Value, /) -> Value:
    bounds = [NULL if bound == NULL else integer(bound) for bound in (start, stop, step)]
    if isinstance(whole, Items) and all(isinstance(bound, Const) for bound in bounds):
        b.guard(Const(bounds[2] != Const(0)))
        return Items(whole.kind, _real_slice(whole.items, *(constant(bound, object) for bound in bounds)))
    if isinstance(whole, Node) and is_list(whole):
        if step == NULL:
            return node(_slice_lists, whole.dtype, whole, *bounds[:2])
        b.guard(Const(constant(step, int) != 0))
        return b.in_python(_real_slice, whole.dtype, whole, *bounds)
    if step == NULL:
        return _substring(text.text(whole), *bounds[:2])
    return b.in_python(_real_slice, STR, text.text(whole), *bounds)


def sliced(b: Builder, whole: Value, start: Value, stop: Value, step: Value = NULL) -> Value:
    return apply(b, _slice, _real_slice, [whole, start, stop, step])


@function(operator.getitem)
def _getitem(b: Builder, whole: Value, index: Value, /) -> Value:
    if isinstance(whole, patterns.Match):
        return patterns.group(b, whole, index)
    if owner_of(whole) is dict or (isinstance(whole, Const) and type(whole.value) in (tuple, list)):
        return mappings.look_up(b, whole, index)
    position = integer(index)
    if isinstance(whole, Items) and isinstance(position, Const):
        b.guard(Const(-len(whole.items) <= position.value < len(whole.items)))
        return whole.items[int(position.value)]
    if dtype(whole) == STR:
        return _character(b, text.text(whole), position)
    if not is_list(whole) and not isinstance(whole, Items):
        raise Unsupported("is not supported for these types")
    return _list_item(b, lists.as_list(whole), position)


def _character(b: Builder, whole: Term, position: Term) -> Value:
    if _is_offset(position):
        character = _substring(whole, position, Const(constant(position, int) + 1))
    elif position == Const(-1):
        character = node(text.native, STR, whole, Const(1), name="tail")
    else:
        return b.in_python(operator.getitem, STR, whole, position)
    b.guard(truth(b, character))
    return character


def _list_item(b: Builder, whole: Node, position: Term) -> Value:
    count = lists.length(b, whole)
    if not isinstance(position, Const) or position.value >= 0:
        b.guard(compare_numbers(b, operator.gt, count, position))
    if not isinstance(position, Const) or position.value < 0:
        b.guard(compare_numbers(b, operator.ge, count, perform(b, operator.neg, position)))
    return unpacked(node(_item, lists.item_dtype(whole), whole, position))


def unpack(b: Builder, value: Value, count: int, star: int | None = None) -> Items:
    """The values for `count` targets, of which the one at `star` takes what is left."""
    whole = lists.sequence(opened(value))
    size = lists.length(b, whole)
    test, needed = (operator.eq, count) if star is None else (operator.ge, count - 1)
    b.guard(compare_numbers(b, test, size, Const(needed)))
    parts: list[Value] = []
    for i in range(count):
        index = i if star is None or i < star else i - count
        if i == star:
            parts.append(sliced(b, whole, Const(i), Const(index + 1 or None)))
        elif isinstance(whole, Items):
            parts.append(whole.items[index])
        else:
            parts.append(unpacked(node(_item, lists.item_dtype(whole), whole, Const(index))))
    return Items(tuple, tuple(parts))
