"""Lists, and what else can be looped over."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.compiler.builder import Builder, Ended
from mr_magics.compiler.ir import INT, OPAQUE, STR, Const, Node, Term, column, dtype_of, node
from mr_magics.compiler.rules import text
from mr_magics.compiler.rules.numbers import compare_numbers, integer
from mr_magics.compiler.rules.packing import MOST_UNROLLED, pack_uniform, struct
from mr_magics.compiler.rules.table import as_constant, function, is_data, method, perform
from mr_magics.compiler.runtime.kernels import expression
from mr_magics.compiler.runtime.lists import Lists, integers, positions
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Record, Value, View, constant, dtype, is_list, term, unpacked

_ZERO, _ONE = Const(0), Const(1)
_LONGEST_CONSTANT = 10_000  # it is converted for each batch


def _lengths(lists: Lists) -> pl.Series:
    return pl.Series(lists.lengths)


def _same_list(anchor: pl.Series, items: tuple[Any, ...]) -> Lists:
    return Lists(columns.encode(items), np.full(len(anchor), len(items)), np.zeros(len(anchor), np.int64))


def _ranges(starts: pl.Series, stops: pl.Series, *, step: int) -> Lists:
    first = integers(starts)
    lengths = np.maximum(0, -((first - integers(stops)) // step))
    return Lists(pl.Series(positions(lengths) * step + np.repeat(first, lengths)), lengths)


def _zipped(*lists: Lists) -> Lists:
    lengths = np.minimum.reduce([one.lengths for one in lists])
    parts = [Lists(one.items, lengths, one.starts).flat() for one in lists]
    return Lists(struct(*parts, names=tuple(map(str, range(len(parts))))), lengths)


def backwards(lists: Lists) -> Lists:
    return Lists(lists.items.reverse(), lists.lengths, len(lists.items) - lists.starts - lists.lengths)


@expression
def _joined(lists: pl.Expr, separator: pl.Expr) -> pl.Expr:
    return lists.list.join(separator)


def item_dtype(lists: Node) -> Any:
    assert isinstance(lists.dtype, pl.List)
    return lists.dtype.inner


def sequence(value: Value) -> Items | Node:
    """What a loop over the value would see."""
    if isinstance(value, View):
        return value.sequence
    if isinstance(value, Items):
        return Items(list, value.items)
    if isinstance(value, Record):
        return Items(list, tuple(map(Const, value.names)))
    if isinstance(value, Node) and (is_list(value) or value.dtype == STR):
        return value if is_list(value) else node(text.native, text.STRINGS, value, Const(""), name="split")
    if isinstance(value, Const) and is_data(value) and hasattr(value.value, "__iter__"):
        return _constant_sequence(value.value)
    raise Unsupported("loops over something that has no column form")


def _constant_sequence(items: Any) -> Items | Node:
    if len(items) <= MOST_UNROLLED:
        return Items(list, tuple(map(Const, items)))
    kinds = set(map(dtype_of, items)) if len(items) <= _LONGEST_CONSTANT else {None}
    if len(kinds) > 1 or (kind := kinds.pop()) is None or kind == pl.Null:
        raise Unsupported("loops over a constant that is too long, or whose items differ in type")
    return node(_same_list, pl.List(kind), column(_ZERO), Const(tuple(items)))


def as_list(value: Value) -> Node:
    found = sequence(value)
    return found if isinstance(found, Node) else column(pack_uniform(found))


def enter(b: Builder, lists: Node) -> Value:
    """Go on with a row for each item, and return the item."""
    each = node("each", OPAQUE, lists, number=b.number())
    b.scope = (*b.scope, each)
    return unpacked(node("item", item_dtype(lists), each))


def collect(b: Builder, produce: Callable[[], Value]) -> Node:
    """A list of what is produced in the rows that `produce` enters and keeps."""
    start = len(b.scope)
    with b.aside(), b.without_effects():
        try:
            item = pack_uniform(produce())
        except Ended:
            raise Unsupported("always raises") from None
        return node("collect", pl.List(item.dtype or OPAQUE), item, *b.scope[start:])


def mapped(b: Builder, value: Value, change: Callable[[Value], Value]) -> Items | Node:
    items = sequence(value)
    if isinstance(items, Node):
        return collect(b, lambda: change(enter(b, items)))
    with b.without_effects():
        return Items(list, tuple(map(change, items.items)))


@function(len)
def length(b: Builder, value: Value, /) -> Term:
    if isinstance(value, View) and not value.once:
        value = value.sequence
    if isinstance(value, Items | Record):
        return Const(len(value.items))
    if isinstance(value, Node) and is_list(value):
        return node(_lengths, INT, value)
    return text.length(text.text(value))


@function(list)
def _list(b: Builder, value: Value, /) -> Value:
    return sequence(value)


@function(tuple)
def _tuple(b: Builder, value: Value, /) -> Value:
    items = sequence(value)
    if isinstance(items, Node):
        raise Unsupported("makes a tuple whose length may vary")
    return Items(tuple, items.items)


@function(range)
def _range(b: Builder, first: Value, stop: Value | None = None, step: Value = _ONE, /) -> Value:
    bounds = [integer(bound) for bound in ((_ZERO, first) if stop is None else (first, stop))]
    b.guard(Const(0 < abs(constant(step, int)) < 2**60))
    for bound in bounds:
        b.guard(compare_numbers(b, operator.lt, perform(b, abs, bound), Const(2**60)))
    return View(node(_ranges, pl.List(INT), *map(column, bounds), step=constant(step, int)), once=False)


@function(zip)
def _zip(b: Builder, first: Value, /, *others: Value) -> Value:
    parts: list[Any] = [sequence(value) for value in (first, *others)]
    if all(isinstance(part, Items) for part in parts):
        rows = zip(*(part.items for part in parts), strict=False)
        return View(Items(list, tuple(Items(tuple, row) for row in rows)))
    lists = list(map(as_list, parts))
    fields = pl.Struct({str(i): item_dtype(one) for i, one in enumerate(lists)})
    return View(node(_zipped, pl.List(fields), *lists))


@function(enumerate)
def _enumerate(b: Builder, value: Value, /, start: Value = _ZERO) -> Value:
    items = sequence(value)
    stop = perform(b, operator.add, integer(start), length(b, items))
    return _zip(b, perform(b, range, start, stop), items)


@function(itertools.combinations)
def _combinations(b: Builder, value: Value, count: Value, /) -> Value:
    items = as_list(value)
    if not 0 < constant(count, int) <= MOST_UNROLLED:
        raise Unsupported

    def produce() -> Value:
        start: Value = _ZERO
        picked = []
        for _ in range(constant(count, int)):
            place = enter(b, as_list(perform(b, range, start, length(b, items))))
            picked.append(perform(b, operator.getitem, items, place))
            start = perform(b, operator.add, place, _ONE)
        return Items(tuple, tuple(picked))

    return View(collect(b, produce))


@method(list, "index")
@method(tuple, "index")
def _index(b: Builder, value: Value, item: Value, /) -> Value:
    known = as_constant(value)
    items = known if isinstance(known, Const) else as_list(value)
    return b.in_python(operator.indexOf, INT, items, term(item, STR, INT))


@function(reversed)
def _reversed(b: Builder, value: Value, /) -> Value:
    if isinstance(value, View) or (isinstance(value, Const) and not hasattr(value.value, "__getitem__")):
        raise Unsupported
    items = sequence(value)
    return View(
        Items(list, items.items[::-1]) if isinstance(items, Items) else node(backwards, items.dtype, items)
    )


@method(str, "join")
def _join(b: Builder, separator: Value, value: Value, /) -> Value:
    items = sequence(value)
    if isinstance(items, Items):
        parts = [part for item in items.items for part in (separator, item)][1:]
        return b.all_cases(parts, lambda *texts: text.concatenate(*map(text.text, texts)))
    if dtype(items) != text.STRINGS:
        raise Unsupported("is not supported for these types")
    return node(_joined, STR, items, text.text(separator))
