"""Fields of dict records, and look-ups in the notebook's dicts, sets and lists.

A large table is never converted or copied: Python looks up each distinct key of a batch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import BOOL, FLOAT, INT, NONE, NULL, STR, Const, Term, dtype_of, node
from mr_magics.compiler.rules.numbers import compare_numbers
from mr_magics.compiler.rules.packing import pack
from mr_magics.compiler.rules.table import METHODS, as_constant, is_data, method, perform
from mr_magics.compiler.runtime.kernels import field
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import SCALARS, Items, Record, Value, View, constant, dtype, term

_SMALL = 2000
_SAMPLED = 200


class Members(frozenset[Any]):
    """A set written in the function. Its order is Python's secret, so it serves only for `in`."""


def _is_in(keys: pl.Series, members: pl.Series) -> pl.Series:
    return keys.is_in(members.implode())


def _key(b: Builder, value: Value) -> Term:
    if isinstance(value, Items) and value.kind is tuple and value.items:
        return pack(Items(tuple, tuple(_key(b, item) for item in value.items)))
    if dtype(value) == FLOAT:  # a NaN is found only by identity
        b.guard(compare_numbers(b, operator.eq, value, value))
    return term(value)


def is_member(b: Builder, table: Const, value: Value) -> Value:
    members = table.value
    if not isinstance(members, Members) and not (is_data(table) and hasattr(members, "__len__")):
        raise Unsupported("is not supported for these types")
    key = _key(b, value)
    if isinstance(key, Const):
        return Const(key.value in members)
    if key.dtype in (STR, INT) and len(members) <= _SMALL and set(map(dtype_of, members)) <= {key.dtype}:
        return node(_is_in, BOOL, key, Const(pl.Series(list(members), dtype=key.dtype)))
    return b.in_python(operator.contains, BOOL, table, key)


def _entry_dtype(entry: object) -> Any:
    if type(entry) is tuple and entry and all(dtype_of(item) in SCALARS for item in entry):
        return pl.Struct({str(i): dtype_of(item) for i, item in enumerate(entry)})  # type: ignore[misc]
    return dtype_of(entry)


def _has_dtype(table: Any, key: object, *, wanted: pl.DataType) -> bool:
    return bool(_entry_dtype(table[key]) == wanted)


def _entry(b: Builder, table: Const, key: Term, dtypes: list[Any]) -> Value:
    """The entry, whose type is expected to be one of these."""
    first, *rest = dtypes

    def read() -> Value:
        if first == NONE:
            return NULL
        entry = b.in_python(operator.getitem, first, table, key)
        if not isinstance(first, pl.Struct):
            return entry
        parts: list[Any] = first.fields
        return Items(
            tuple, tuple(b.checked(node(field, part.dtype, entry, name=part.name)) for part in parts)
        )

    if not rest and first != NONE:
        return read()
    matches = b.in_python(partial(_has_dtype, wanted=first), BOOL, table, key)
    return b.branch(matches, read, lambda: _entry(b, table, key, rest) if rest else b.bail())


def _present_entry(b: Builder, table: Const, key: Value) -> Value:
    entries = table.value.values() if isinstance(table.value, dict) else table.value
    dtypes = list(dict.fromkeys(map(_entry_dtype, islice(entries, _SAMPLED))))
    if not dtypes:
        b.bail()
    if None in dtypes:
        raise Unsupported("looks up entries that are not numbers, text or tuples of them")
    return _entry(b, table, _key(b, key), dtypes)


def look_up(b: Builder, whole: Value, key: Value) -> Value:
    if isinstance(whole, Record) and isinstance(key, Const):
        b.guard(Const(constant(key, str) in whole.names))
        return whole.items[whole.names.index(key.value)]
    return _present_entry(b, _table(whole), key)


def _table(whole: Value) -> Const:
    table = as_constant(whole)
    if not isinstance(table, Const):
        raise Unsupported("needs a key that is the same for every record")
    return table


@method(dict, "get")
def _get(b: Builder, whole: Value, key: Value, default: Value = NULL, /) -> Value:
    def present() -> Value:
        return look_up(b, whole, key) if isinstance(whole, Record) else _present_entry(b, _table(whole), key)

    if isinstance(key, Const) and isinstance(whole, Const):
        return Const(whole.value[key.value]) if term(key) and key.value in whole.value else default
    return b.branch(term(perform(b, operator.contains, whole, key)), present, lambda: default)


def _view(pick: Callable[[Const, Value], Value], b: Builder, whole: Value, /) -> Value:
    if not isinstance(whole, Record):
        raise Unsupported
    return View(Items(list, tuple(map(pick, map(Const, whole.names), whole.items))), once=False)


METHODS[dict, "keys"] = partial(_view, lambda name, _: name)
METHODS[dict, "values"] = partial(_view, lambda _, item: item)
METHODS[dict, "items"] = partial(_view, lambda name, item: Items(tuple, (name, item)))
