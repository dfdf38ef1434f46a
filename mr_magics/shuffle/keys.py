"""Which keys are allowed, and bytes that sort as they do and are equal exactly when they are."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from mr_magics.errors import brief

# One tag for each kind, in sort order. No encoding is the start of another, so they can be joined.
(
    _TUPLE_END,
    _NONE,
    _MINUS_INFINITY,
    _NEGATIVE,
    _ZERO,
    _POSITIVE,
    _INFINITY,
    _NAN,
    _STR,
    _BYTES,
    _DATE,
    _NAIVE_DATETIME,
    _AWARE_DATETIME,
    _NAIVE_TIME,
    _AWARE_TIME,
    _DURATION,
    _TUPLE,
) = (bytes([tag]) for tag in range(17))
_COMPLEMENT = bytes(range(255, -1, -1))
_MICROSECOND = timedelta(microseconds=1)
_EXACT = frozenset({str, int, float, bool, bytes, type(None), Decimal, date, datetime, time, timedelta})


class BadKey(TypeError):
    def __init__(self, key: object) -> None:
        super().__init__(
            f"{brief(key)} cannot be grouped or sorted, because its type is {type(key).__name__}; "
            "use None, a number, str, bytes, a date, time or duration, or a tuple of these"
        )


def normal_key(key: Any) -> Any:
    """The key with lists as tuples and NumPy scalars as Python values. Other types raise `BadKey`."""
    if type(key) in _EXACT:
        return key
    if isinstance(key, tuple | list):
        items = tuple(map(normal_key, key))
        return key._make(items) if hasattr(key, "_make") else items
    if isinstance(key, np.generic):
        return _python_scalar(key)
    _encoder(key)
    return key


def _python_scalar(scalar: Any) -> Any:
    value = scalar.item()
    if scalar.dtype.kind in "mM" and type(value) is int:  # finer than Python's microseconds
        rounded = scalar.astype(f"{scalar.dtype.kind}8[us]")
        value = rounded.item() if rounded == scalar else scalar
    if isinstance(value, np.generic):
        raise BadKey(scalar)
    return normal_key(value)


def sort_bytes(key: Any) -> bytes:
    return (_ENCODERS.get(type(key)) or _encoder(key))(key)


def reverse_order(encoded: bytes) -> bytes:
    return encoded.translate(_COMPLEMENT)


def _encoder(key: Any) -> Callable[[Any], bytes]:
    if isinstance(key, np.generic):
        return lambda scalar: sort_bytes(_python_scalar(scalar))
    if isinstance(key, datetime) and key != key:  # pandas' NaT
        raise BadKey(key)
    for base in type(key).__mro__:
        if base in _ENCODERS and (issubclass(base, date | timedelta) or _equals_as(base, key)):
            return _ENCODERS[base]
    raise BadKey(key)


def _equals_as(base: type, key: object) -> bool:
    """A subclass with an equality of its own would group otherwise than its bytes do."""
    return type(key).__eq__ is base.__eq__  # type: ignore[comparison-overlap]


def _terminated(text: bytes) -> bytes:
    return text.replace(b"\0", b"\0\xff") + b"\0\0"


def _signed(number: int, width: int) -> bytes:
    return (number + (1 << 8 * width - 1)).to_bytes(width)


def _number(number: int | float | Decimal) -> bytes:
    exact = Decimal(number)
    if not exact.is_finite():
        return _NAN if exact.is_nan() else _INFINITY if exact > 0 else _MINUS_INFINITY
    if not exact:
        return _ZERO
    digits = f"{exact:e}".partition("e")[0].lstrip("-").replace(".", "").rstrip("0")
    magnitude = _signed(exact.adjusted(), 8) + digits.encode() + b"\0"
    return _POSITIVE + magnitude if exact > 0 else _NEGATIVE + reverse_order(magnitude)


def _clock(tags: tuple[bytes, bytes], days: int, moment: datetime | time) -> bytes:
    offset = moment.utcoffset()
    seconds = ((days * 24 + moment.hour) * 60 + moment.minute) * 60 + moment.second
    microseconds = seconds * 10**6 + moment.microsecond - (offset // _MICROSECOND if offset else 0)
    return tags[offset is not None] + _signed(microseconds * 1000 + getattr(moment, "nanosecond", 0), 10)


def _duration(span: timedelta) -> bytes:
    return _DURATION + _signed(span // _MICROSECOND * 1000 + getattr(span, "nanoseconds", 0), 10)


def _items(items: tuple[Any, ...] | list[Any]) -> bytes:
    return _TUPLE + b"".join(map(sort_bytes, items)) + _TUPLE_END


_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: _NONE,
    bool: _number,
    int: _number,
    float: _number,
    Decimal: _number,
    str: lambda text: _STR + _terminated(text.encode("utf-8", "surrogatepass")),
    bytes: lambda data: _BYTES + _terminated(data),
    date: lambda day: _DATE + day.toordinal().to_bytes(4),
    datetime: lambda moment: _clock((_NAIVE_DATETIME, _AWARE_DATETIME), moment.toordinal(), moment),
    time: lambda moment: _clock((_NAIVE_TIME, _AWARE_TIME), 0, moment),
    timedelta: _duration,
    tuple: _items,
    list: _items,
}
