"""Truth, equality, order, identity and membership."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import (
    BOOL,
    FALSE,
    FLOAT,
    NONE,
    NULL,
    OPAQUE,
    STR,
    TRUE,
    Const,
    Node,
    Term,
    all_of,
    any_of,
    negate,
    node,
)
from mr_magics.compiler.rules import lists, mappings, text
from mr_magics.compiler.rules.numbers import NUMBERS, Operation, compare, compare_numbers
from mr_magics.compiler.rules.packing import opened
from mr_magics.compiler.rules.table import FUNCTIONS, as_constant, function, is_data, method, perform
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import SCALARS, Items, Object, Record, Value, View, dtype, is_list, term


def truth(b: Builder, value: Value) -> Term:
    return term(perform(b, bool, value), BOOL)


@function(bool)
def _bool(b: Builder, value: Value, /) -> Value:
    if isinstance(value, Object):
        return TRUE
    if dtype(value) == BOOL:
        return value
    if dtype(value) == STR:
        return node(compare, BOOL, term(value), Const(""), test=operator.ne)
    number = value if dtype(value) in NUMBERS else lists.length(b, value)
    return compare_numbers(b, operator.ne, number, Const(0))


def _ordered(test: Operation, b: Builder, left: Value, right: Value, /) -> Term:
    if dtype(left) == dtype(right) == STR:
        return node(compare, BOOL, term(left), term(right), test=test)
    return compare_numbers(b, test, term(left, *NUMBERS), term(right, *NUMBERS))


FUNCTIONS.update(
    {test: partial(_ordered, test) for test in (operator.lt, operator.le, operator.gt, operator.ge)}
)


def _kind(value: Value) -> Any:
    """Values of different kinds are never equal."""
    if isinstance(value, Items):
        return value.kind
    if isinstance(value, Object):
        return tuple  # it may be a named one
    if isinstance(value, Record) or is_list(value):
        return list if is_list(value) else dict
    return float if term(value).dtype in NUMBERS else dtype(value)


@function(operator.eq)
def _equal(b: Builder, left: Value, right: Value, /) -> Value:
    left, right = opened(left), opened(right)
    if _kind(left) != _kind(right):
        return FALSE
    if isinstance(left, Items) and isinstance(right, Items):
        if len(left.items) != len(right.items):
            return FALSE
        return all_of(*(_same_item(b, *pair) for pair in zip(left.items, right.items, strict=True)))
    return _ordered(operator.eq, b, left, right)


@function(operator.ne)
def _unequal(b: Builder, left: Value, right: Value, /) -> Value:
    return negate(term(_equal(b, left, right)))


def _same_item(b: Builder, left: Value, right: Value) -> Term:
    """Within a container a NaN equals itself, if it is the same object, which a column cannot tell."""

    def equal(one: Value, other: Value) -> Value:
        if dtype(one) == dtype(other) == FLOAT:
            b.guard(compare_numbers(b, operator.eq, one, one))
        return perform(b, operator.eq, one, other)

    return term(b.all_cases([left, right], equal))


def identical(b: Builder, left: Value, right: Value, /) -> Value:
    for single, other in ((left, right), (right, left)):
        if single in (NULL, TRUE, FALSE) and dtype(other) != OPAQUE:
            if dtype(other) == BOOL and isinstance(other, Node) and single != NULL:
                return other if single == TRUE else negate(other)
            return Const(single == other)
    raise Unsupported


@function(operator.contains)
def _contains(b: Builder, whole: Value, part: Value, /) -> Value:
    if dtype(whole) == STR:
        return text.contains(whole, part)
    if isinstance(whole, Record) and is_data(part):
        return perform(b, operator.contains, Const(frozenset(whole.names)), part)
    known = Const(frozenset(whole.names)) if isinstance(whole, Record) else as_constant(whole)
    if isinstance(known, Const):
        return mappings.is_member(b, known, part)
    if isinstance(whole, View) and dtype(part) not in (*SCALARS, NONE):  # a set would hash it
        raise Unsupported
    matches = lists.mapped(b, whole, lambda item: _same_item(b, item, part))
    return any_of(*map(term, matches.items)) if isinstance(matches, Items) else perform(b, any, matches)


@method(list, "count")
def _count(b: Builder, whole: Value, part: Value, /) -> Value:
    return perform(b, sum, lists.mapped(b, whole, lambda item: _same_item(b, item, part)))
