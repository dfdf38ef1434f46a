"""Python's side of the packed format: the values that the runtime does not convert by itself."""

from __future__ import annotations

import datetime as dt
import functools
import pickle
from collections import Counter, defaultdict
from typing import Any

from mr_magics.compiler.native.lowering.names import NAIVE, time_fields
from mr_magics.compiler.native.lowering.types import is_named_tuple
from mr_magics.core.columns import ROW
from mr_magics.core.columns.times import MICROSECOND
from mr_magics.core.pickling import freeze
from mr_magics.shuffle.keys import normal_key, sort_bytes

DATE, NAIVE_DATETIME, AWARE_DATETIME, DURATION, WIDE_SUM, ROW_KEY, FROZENSET, SET, WRAPPED, PICKLE = range(
    32, 42
)
"""Tags, each followed by one packed value. Those before `SET` are of immutable things."""


_MAKERS: dict[int, Any] = {
    DATE: dt.date.fromordinal,
    DURATION: MICROSECOND.__mul__,
    ROW_KEY: lambda _: ROW,
    SET: set,
    FROZENSET: frozenset,
}


def describe(thing: Any) -> tuple[int, Any]:
    """The tag and the plain value that stand for it."""
    cls: Any = type(thing)
    if fields := time_fields(thing):
        if cls is not dt.datetime:
            return DATE if cls is dt.date else DURATION, fields[0]
        return (NAIVE_DATETIME, fields[0]) if fields[1] == NAIVE else (AWARE_DATETIME, fields)
    if cls in (set, frozenset):
        return SET if cls is set else FROZENSET, list(thing)
    if cls is defaultdict or (cls is Counter and not vars(thing)):
        return WRAPPED, (wrapper(cls, getattr(thing, "default_factory", None)), dict(thing))
    if isinstance(thing, tuple) and is_named_tuple(cls):
        return WRAPPED, (wrapper(cls, None), tuple(thing))
    return PICKLE, freeze(thing)


@functools.lru_cache(maxsize=64)
def wrapper(cls: type, factory: Any) -> bytes:
    return freeze((cls, factory))


_unwrapped = functools.lru_cache(maxsize=64)(pickle.loads)


def revive(tag: int, value: Any) -> Any:
    if tag == PICKLE:
        return pickle.loads(value)
    if tag == WRAPPED:
        cls, factory = _unwrapped(value[0])
        return cls(factory, value[1]) if cls is defaultdict else getattr(cls, "_make", cls)(value[1])
    if tag == AWARE_DATETIME:
        return revive(NAIVE_DATETIME, value[0]).replace(tzinfo=dt.timezone(dt.timedelta(seconds=value[1])))
    if tag == NAIVE_DATETIME:
        return dt.datetime.min + MICROSECOND * value
    if tag == WIDE_SUM:
        return (value[0] << 64) + value[1] % 2**64
    return _MAKERS[tag](value)


def describe_key(key: Any) -> tuple[bytes, Any]:
    """Its sort bytes, and the key as the result shows it."""
    key = normal_key(key)
    return sort_bytes(key), key
