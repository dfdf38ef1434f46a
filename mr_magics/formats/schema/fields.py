"""A schema: `name[:type], ...`, with Pig's or Python's type names.

A value fits a type if it converts with no information lost.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core.errors import UsageError, choice
from mr_magics.core.text import repeated
from mr_magics.formats.schema.values import from_numpy, simpler, text_of

_NUMBER = re.compile(r"\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?|inf(inity)?|nan)\s*", re.I | re.A)
_FINER_DIGITS = re.compile(r"[.,][0-9]{6}([0-9]*[1-9])")  # which `fromisoformat` drops
_TRUTH = {"true": True, "false": False, "1": True, "0": False, 1: True, 0: False}


_NAME = r"[^\s:(),`][^\s:(),]*"
_FIELD = re.compile(rf"\s*(?:`((?:[^`]|``)*)`|({_NAME}))\s*(?::\s*(\S+)\s*)?")
_ENTRY = re.compile(r"(?:^|,)(\s*`(?:[^`]|``)*`[^,]*|[^,]*)")


@dataclass(frozen=True)
class FieldType:
    name: str
    convert: Callable[[Any], Any] = field(compare=False, repr=False)  # raises one of MISFITS
    dtype: pl.DataType | None = None  # of the column that needs no converting


MISFITS = (ValueError, TypeError, ArithmeticError, KeyError)


def _plain(value: Any) -> Any:
    """A NumPy scalar as its Python value, and the bytes that Streaming emits as text."""
    value = from_numpy(value) if isinstance(value, np.generic) else value
    return value.decode() if isinstance(value, bytes) else value


def _number(value: Any) -> int | float | Decimal:
    value = _plain(value)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return Decimal(value.strip())
    if isinstance(value, int | float | Decimal):
        return value
    raise TypeError


def _integer(value: Any) -> int:
    number = _number(value)
    if int(number) != number:
        raise ValueError
    return int(number)


def _long(value: Any) -> int:
    number = _integer(value)
    if not -(2**63) <= number < 2**63:
        raise ValueError
    return number


def _double(value: Any) -> float:
    number = _number(value)
    double = float(number)
    if double == number or double != double or Decimal(repr(double)) == number:
        return double
    if isinstance(value, str | bytes) and not str(number).lstrip("-").isdigit() and 0 < abs(double) < np.inf:
        return double  # programs print floats with more digits than they hold
    raise ValueError


def _decimal(value: Any) -> Decimal:
    number = _number(value)
    return Decimal(repr(number) if isinstance(number, float) else number)


def _text(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float | Decimal | dt.date | dt.time):
        return text_of(value)
    return _text(simpler(value))


def _bytes(value: Any) -> bytes:
    return bytes(value) if isinstance(value, bytes | bytearray) else str.encode(value)


def _boolean(value: Any) -> bool:
    value = _plain(value)
    return _TRUTH[value.lower() if isinstance(value, str) else value]


def _datetime(value: Any) -> dt.datetime:
    value = _plain(value)
    if isinstance(value, dt.datetime):
        return value
    if isinstance(value, dt.date):
        return dt.datetime.combine(value, dt.time())
    moment = dt.datetime.fromisoformat(value)
    if not (finer := _FINER_DIGITS.search(value)):
        return moment
    import pandas as pd

    return pd.Timestamp(moment).as_unit("ns").replace(nanosecond=_nanoseconds(finer[1]))


def _nanoseconds(digits: str) -> int:
    if len(digits) > 3:
        raise ValueError
    return int(digits.ljust(3, "0"))


def _date(value: Any) -> dt.date:
    moment = _datetime(value)
    if moment != dt.datetime.combine(moment.date(), dt.time()):
        raise ValueError
    return moment.date()


def _time(value: Any) -> dt.time:
    if isinstance(value, dt.time):
        return value
    if _FINER_DIGITS.search(value := _plain(value)):
        raise ValueError
    return dt.time.fromisoformat(value)


@dataclass(frozen=True)
class _InstanceOf:
    kind: type
    converted: tuple[type, ...] = ()

    def __call__(self, value: Any) -> Any:
        value = from_numpy(value) if isinstance(value, np.generic | np.ndarray) else value
        if isinstance(value, self.kind):
            return value
        if isinstance(value, self.converted):
            return self.kind(value)
        raise TypeError


_ALIASES: dict[str, tuple[Callable[[Any], Any], pl.DataType | None]] = {
    "int integer biginteger": (_integer, pl.Int64()),
    "long": (_long, pl.Int64()),
    "float double": (_double, pl.Float64()),
    "str string chararray": (_text, pl.String()),
    "bytes bytearray": (_bytes, pl.Binary()),
    "bool boolean": (_boolean, pl.Boolean()),
    "decimal bigdecimal": (_decimal, None),
    "datetime": (_datetime, None),
    "date": (_date, None),
    "time": (_time, None),
    "timedelta": (_InstanceOf(dt.timedelta), None),
    "tuple": (_InstanceOf(tuple, (list,)), None),
    "list bag": (_InstanceOf(list, (tuple,)), None),
    "set": (_InstanceOf(set, (frozenset,)), None),
    "dict map": (_InstanceOf(dict), None),
}
CONTAINERS = ("tuple", "list", "bag", "set", "dict", "map")
TYPES: dict[str, FieldType | None] = {
    **{name: FieldType(name, *how) for names, how in _ALIASES.items() for name in names.split()},
    "object": None,
}


@dataclass(frozen=True)
class Schema:
    names: tuple[str, ...]
    types: tuple[FieldType | None, ...]

    def __str__(self) -> str:
        names = (name if re.fullmatch(_NAME, name) else f"`{name.replace('`', '``')}`" for name in self.names)
        fields = zip(names, self.types, strict=True)
        return ", ".join(f"{name}:{kind.name}" if kind else name for name, kind in fields)

    @classmethod
    def untyped(cls, names: Iterable[str]) -> Schema:
        names = tuple(names)
        return cls(names, (None,) * len(names))

    def without(self, names: Container[str]) -> Schema:
        kept = {name: kind for name, kind in zip(self.names, self.types, strict=True) if name not in names}
        return Schema(tuple(kept), tuple(kept.values()))


PAIR = Schema(("key", "value"), (None, None))


def parse_schema(text: str) -> Schema:
    if not isinstance(text, str):
        raise UsageError(f"schema: give text such as 'word, count:long', not {text!r}")
    names, types = [], []
    for entry in _ENTRY.findall(re.sub(r"^\((.*)\)$", r"\1", text.strip(), flags=re.S)):
        if not (found := _FIELD.fullmatch(entry)):
            raise UsageError(
                f"schema: {entry.strip()!r} is not a name or name:type; write it as 'word, count:long', "
                "and a name with spaces as `unit price`"
            )
        names.append(found[2] or found[1].replace("``", "`"))
        types.append(TYPES[choice("schema type", found[3] or "object", TYPES)])
    if (twice := repeated(names)) is not None:
        raise UsageError(f"schema: the name {twice!r} appears twice")
    return Schema(tuple(names), tuple(types))
