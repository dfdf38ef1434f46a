"""`sum`, `min`, `max`, `any`, `all`, `sorted` and `set`."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import BOOL, FALSE, FLOAT, INT, NULL, STR, Const, Node, any_of, negate, node
from mr_magics.compiler.rules.comparisons import truth
from mr_magics.compiler.rules.lists import as_list, backwards, item_dtype, mapped, sequence
from mr_magics.compiler.rules.numbers import Operation
from mr_magics.compiler.rules.subscripts import unpack
from mr_magics.compiler.rules.table import FUNCTIONS, function, has_rule, perform
from mr_magics.compiler.runtime.kernels import expression
from mr_magics.compiler.runtime.lists import Lists, integers
from mr_magics.compiler.runtime.sorting import sort_each
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import SCALARS, Items, Record, Value, View, constant, dtype, select, term


def _totals(lists: Lists) -> pl.Series:
    """A running total may wrap around and still give exact differences, if each list's own total fits."""
    items, ends = integers(lists.flat()), np.cumsum(lists.lengths)
    running = np.concatenate([[0], np.cumsum(items)])
    totals = pl.Series(running[ends] - running[ends - lists.lengths])
    sizes = np.abs(items, dtype=float)
    if sizes.sum() < 2**62:
        return totals
    return totals.scatter(np.flatnonzero(np.bincount(lists.owners(), sizes) >= 2**62), None)


@expression
def _extremes(lists: pl.Expr, *, name: str) -> pl.Expr:
    return getattr(lists.list, name)()  # type: ignore[no-any-return]


def _in_set_order(items: list[Any]) -> list[Any]:
    return list(set(items))


def _leaves(item: Any) -> set[Any]:
    return set().union(*(_leaves(part.dtype) for part in item.fields)) if columns.is_tuple(item) else {item}


def _is_totally_ordered(lists: Node) -> bool:
    """Floats are not: what Python makes of a NaN depends on where it stands."""
    return _leaves(item_dtype(lists)) <= {STR, INT, BOOL}


@function(sum)
def _sum(b: Builder, value: Value, /) -> Value:
    items = sequence(value)
    if isinstance(items, Items) and all(dtype(item) in (INT, BOOL) for item in items.items):
        return reduce(partial(perform, b, operator.add), (Const(0), *items.items))
    lists = as_list(items)
    if item_dtype(lists) in (INT, BOOL):
        return b.checked(node(_totals, INT, lists))
    if item_dtype(lists) != FLOAT:
        raise Unsupported("is not supported for these types")
    return b.branch(truth(b, lists), lambda: b.in_python(sum, FLOAT, lists), lambda: Const(0))


def _extreme_by(real: Operation, b: Builder, lists: Node, key: Value) -> Value:
    """A function that has a rule has no side effects."""
    measure = constant(key, object)
    if not has_rule(measure) or item_dtype(lists) not in SCALARS:
        raise Unsupported("is not supported with these arguments")
    return b.in_python(partial(real, key=measure), item_dtype(lists), lists)


def _extreme(
    real: Operation, beats: Operation, b: Builder, first: Value, /, *others: Value, key: Value = NULL
) -> Value:
    items = Items(list, (first, *others)) if others else sequence(first)
    if key != NULL:
        return _extreme_by(real, b, as_list(items), key)
    if isinstance(items, Items):
        b.guard(Const(bool(items.items)))
        return reduce(lambda best, item: select(term(perform(b, beats, item, best)), item, best), items.items)
    if item_dtype(items) in (STR, INT):
        return b.checked(node(_extremes, item_dtype(items), items, name=real.__name__))
    if item_dtype(items) == FLOAT:
        return b.in_python(real, FLOAT, items)
    return perform(b, operator.getitem, _sorted(b, items), Const(0 if real is min else -1))


FUNCTIONS[min], FUNCTIONS[max] = partial(_extreme, min, operator.lt), partial(_extreme, max, operator.gt)


@function(any)
def _any(b: Builder, value: Value, /) -> Value:
    tests = mapped(b, value, partial(truth, b))
    return any_of(*map(term, tests.items)) if isinstance(tests, Items) else truth(b, _sum(b, tests))


@function(all)
def _all(b: Builder, value: Value, /) -> Value:
    return negate(term(_any(b, mapped(b, value, lambda item: negate(truth(b, item))))))


@function(sorted)
def _sorted(b: Builder, value: Value, /, *, reverse: Value = FALSE) -> Value:
    items = sequence(value)
    lists = as_list(items)
    if _is_totally_ordered(lists):
        result = node(sort_each, lists.dtype, lists)
        result = node(backwards, lists.dtype, result) if constant(reverse, bool) else result
    elif item_dtype(lists) == FLOAT:
        result = b.in_python(partial(sorted, reverse=constant(reverse, bool)), lists.dtype, lists)
    else:
        raise Unsupported("is not supported for these types")
    return Items(list, unpack(b, result, len(items.items)).items) if isinstance(items, Items) else result


@function(set)
def _set(b: Builder, value: Value, /) -> Value:
    lists = as_list(value)
    # Python sizes a set ahead for these, which changes its order.
    sized_ahead = isinstance(value, Record) or (isinstance(value, View) and not value.once)
    if sized_ahead or not _is_totally_ordered(lists):
        raise Unsupported("is not supported for these types")
    return View(b.in_python(_in_set_order, lists.dtype, lists), once=False)
