"""Turns a value into one column, in the encoding of `columns`."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.compiler.ir import OPAQUE, Const, Term, choose, column, node
from mr_magics.compiler.runtime.lists import Column, Lists, as_series
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Choice, Items, Record, Value, one_of

MOST_UNROLLED = 32


def struct(*parts: Column, names: tuple[str, ...]) -> pl.Series:
    return pl.DataFrame(dict(zip(names, map(as_series, parts), strict=True))).to_struct()


def _uniform_lists(*parts: Column) -> Lists:
    fields = list(map(as_series, parts))
    return Lists.across(fields, np.full(len(fields[0]), len(fields)))


def _mixed_lists(*parts: Column) -> pl.Series:
    return columns.pickled(
        list(map(list, zip(*(columns.decode(as_series(part)) for part in parts), strict=True)))
    )


def opened(value: Value) -> Value:
    """A short constant tuple or list as items."""
    if isinstance(value, Const) and type(value.value) in (tuple, list) and len(value.value) <= MOST_UNROLLED:
        return Items(type(value.value), tuple(map(Const, value.value)))
    return value


def pack(value: Value) -> Term:
    """Its dtype is `OPAQUE` unless the same parts of every row have the same types."""
    value = opened(value)
    if isinstance(value, Choice):
        (condition, first), *rest = value.options
        return choose(condition, pack(first), pack(one_of(rest)), OPAQUE)
    if isinstance(value, Items | Record):
        return _pack_parts(value, [column(pack(item)) for item in value.items])
    if isinstance(value, Term) and (value.dtype or type(getattr(value, "value", None)) is int):
        return value
    raise Unsupported("makes a value that has no column form")


def _pack_parts(value: Items | Record, parts: list[Any]) -> Term:
    dtypes = [part.dtype for part in parts]
    if not parts:
        return Const(value.kind() if isinstance(value, Items) else {})
    if isinstance(value, Items) and value.kind is list:
        if len(set(dtypes)) == 1 and dtypes[0] not in (OPAQUE, pl.Null):
            return node(_uniform_lists, pl.List(dtypes[0]), *parts)
        return node(_mixed_lists, OPAQUE, *parts)
    if isinstance(value, Items):
        names = tuple(map(str, range(len(parts))))
    else:
        names = tuple(columns.FIELD_PREFIX + name for name in value.names)
    fields = OPAQUE if OPAQUE in dtypes else pl.Struct(dict(zip(names, dtypes, strict=True)))
    return node(struct, fields, *parts, names=names)


def pack_uniform(value: Value) -> Term:
    packed = pack(value)
    if packed.dtype in (None, OPAQUE, pl.Null):
        raise Unsupported("makes a list whose items may differ in type")
    return packed
