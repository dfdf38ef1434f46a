"""Python's, NumPy's and pandas' values in the forms that output stores, with every digit or not at all."""

from __future__ import annotations

import dataclasses
import datetime as dt
import gc
import ipaddress
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from sys import maxsize
from typing import Any
from uuid import UUID

import numpy as np

from mr_magics.core.errors import brief

SCALARS = (str, int, float, bytes, bytearray, Decimal, dt.date, dt.time, dt.timedelta)

_LEAVES = frozenset({*SCALARS, bool, type(None), dt.datetime})
_CONTAINERS = frozenset({list, tuple, dict, set})
_DEEPEST = 50
_ROUNDING_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow", "scipy", "torch", "xarray")
_KNOWN_BY_TEXT = (
    UUID,
    PurePath,
    *(getattr(ipaddress, f"IPv{n}{kind}") for n in "46" for kind in ("Address", "Network")),
)


def pandas_type(value: object) -> str:
    """The name of its class, if that is pandas'. A worker need not import pandas to ask."""
    kind = type(value)
    return kind.__name__ if kind.__module__.startswith("pandas") else ""


def is_missing(value: object) -> bool:
    """NaN is a number."""
    if type(value) in _LEAVES:
        return value is None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return pandas_type(value) in ("NaTType", "NAType")


def are_builtin(values: Sequence[Any]) -> bool:
    """Whether they hold only Python's own numbers, text and times, in lists, tuples, dicts and sets."""
    for depth in range(_DEEPEST):
        kinds = set(map(type, values)) - _LEAVES
        if not kinds or not kinds <= _CONTAINERS:
            return not kinds
        inner = [value for value in values if type(value) in _CONTAINERS]
        if depth > 1:  # a value may hold itself
            inner = list(dict(zip(map(id, inner), inner, strict=True)).values())
        values = gc.get_referents(*inner)
    return False


def from_numpy(value: np.generic | np.ndarray[Any, Any]) -> Any:
    """As `tolist`, which turns times finer than a microsecond into bare integers."""
    if value.dtype.kind not in "mMV" and value.dtype.char not in "gG":
        return value.tolist()
    if isinstance(value, np.ndarray):
        return list(map(_item, value)) if value.ndim else _item(value[()])
    if isinstance(value, np.void):
        return tuple(_item(value[name]) for name in value.dtype.names) if value.dtype.names else value.item()
    if isinstance(value, np.floating | np.complexfloating):
        if (short := complex(value)) != value and value == value:
            raise TypeError(f"{brief(value)} has more digits than a float")
        return short.real if isinstance(value, np.floating) else short
    return _time_from_numpy(value)


def _item(value: Any) -> Any:
    if value is np.ma.masked:
        return None
    return from_numpy(value) if isinstance(value, np.generic | np.ndarray) else value


def _time_from_numpy(value: Any) -> Any:
    if not isinstance(item := value.item(), int):
        return item
    if np.datetime_data(value.dtype)[0] != "ns":
        raise TypeError(f"Python has no time like {brief(value)}")
    import pandas as pd

    return pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)


def simpler(value: Any) -> Any:
    """What JSON and Parquet store for a value whose type they lack. Its items may need the same."""
    if is_missing(value):
        return None
    if isinstance(value, np.generic | np.ndarray):
        return from_numpy(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, _KNOWN_BY_TEXT) or pandas_type(value) == "Period":
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"it has no form for the {type(value).__name__} {brief(value)}")


def whole_arrays() -> AbstractContextManager[Any]:
    """Makes NumPy print every item with every digit, inside any other value."""
    return np.printoptions(
        threshold=maxsize,
        linewidth=maxsize,
        floatmode="unique",
        formatter=None,
        legacy=False,
        override_repr=lambda array: repr(from_numpy(array)),
    )


def text_of(value: Any) -> str:
    """`str(value)`, under `whole_arrays`. It raises `TypeError` where that would leave something out."""
    if type(value) is int:
        return f"{Decimal(value):f}"  # `str` has a limit of digits
    if type(value) in _LEAVES:
        return str(value)
    value = from_numpy(value) if isinstance(value, np.ndarray) else value
    for part in _parts(value):
        kind: Any = type(part)
        if kind.__repr__ is object.__repr__ and (part is not value or kind.__str__ is object.__str__):
            raise TypeError(f"a {kind.__name__} prints only its address; emit its fields, or define __repr__")
        if _is_abridged(part):
            raise TypeError(f"a {kind.__name__} prints only in part; emit its values as lists or dicts")
    return str(value)


def _is_abridged(value: Any) -> bool:
    """Arrays and tables print for people: rounded, and with their middle left out."""
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        return False
    is_array = hasattr(kind, "__array__") or hasattr(kind, "toarray")
    return is_array and (kind.__module__.partition(".")[0] in _ROUNDING_LIBRARIES or "..." in str(value))


def _parts(value: Any) -> Iterator[Any]:
    """The value, and all that its text is made of."""
    waiting, seen = [value], set()
    while waiting:
        if type(part := waiting.pop()) in _LEAVES or id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, Mapping):
            waiting += [*part.keys(), *part.values()]
        elif isinstance(part, list | tuple | set | frozenset | deque):
            waiting += part
        elif dataclasses.is_dataclass(part) and not isinstance(part, type):
            waiting += (getattr(part, field.name) for field in dataclasses.fields(part) if field.repr)
