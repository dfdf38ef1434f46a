"""Which keys are allowed, and bytes that sort as they do and are equal exactly when they are."""

from __future__ import annotations

import dataclasses
import math
import struct
import weakref
from collections.abc import Callable, Hashable
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MIN_EMIN, ROUND_DOWN, Context, Decimal
from enum import Enum, Flag
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from pathlib import PurePath, PureWindowsPath
from typing import Any
from uuid import UUID

import numpy as np

from mr_magics.core.columns import ROW
from mr_magics.core.errors import brief
from mr_magics.core.pickling import class_token


class Tag:
    """A key's first byte, by kind, in sort order. No encoding starts another, so they can be joined."""

    TUPLE_END, NONE, MINUS_INFINITY, HUGE_NEGATIVE = map(int.to_bytes, range(4))
    ONE_BYTE = b"\x0c"
    """A whole part from 0 to 255. The 7 tags after it are for more bytes, and the 8 before for negatives."""
    HUGE_POSITIVE, INFINITY, NAN, STR, BYTES, DATE = map(int.to_bytes, range(20, 26))
    NAIVE_DATETIME, AWARE_DATETIME, NAIVE_TIME, AWARE_TIME, DURATION, TUPLE = map(int.to_bytes, range(26, 32))
    FROZENSET, RANGE, COMPLEX, UUID, PATH, ADDRESS, INTERFACE, NETWORK = map(int.to_bytes, range(32, 40))
    PERIOD, INTERVAL, ENUM, DATACLASS, CLASS, NAT, NA = map(int.to_bytes, range(40, 47))


_COMPLEMENT = bytes(range(255, -1, -1))
_PLUS_ONE = bytes([*range(1, 256), 0])
_HUGE = 2**63
_MICROSECOND = timedelta(microseconds=1)
_EXACT = frozenset({str, int, float, bool, bytes, type(None), Decimal, date, datetime, time, timedelta})
_FRACTION_DIGITS = 800  # more than any float has

Encoder = Callable[[Any], bytes]


class BadKey(TypeError):
    def __init__(self, key: object) -> None:
        super().__init__(
            f"{brief(key)} cannot be grouped or sorted, because its type is {type(key).__name__}; "
            + _advice(key)
        )


def _advice(key: object) -> str:
    if isinstance(key, set):
        return "use a frozenset"
    if isinstance(key, dict):
        return "use a tuple of its values or its items"
    if dataclasses.is_dataclass(key) and type(key).__hash__ is None:
        return "declare it with @dataclass(frozen=True)"
    return (
        "use what makes two of them equal: a number, text or a date, or a tuple or frozen dataclass of those"
    )


def normal_key(key: Any) -> Any:
    """The key with lists as tuples and NumPy scalars as Python values. Other types raise `BadKey`.

    >>> normal_key(["be", [np.int64(1)]])
    ('be', (1,))
    """
    if type(key) in _EXACT:
        return key
    if type(key) is tuple or type(key) is list:
        return tuple(map(normal_key, key))
    if isinstance(key, np.generic):
        return _python_scalar(key)
    if key is ROW:
        return None
    encoder = _encoder(key)
    if encoder is _items and not isinstance(key, Enum):
        items = tuple(map(normal_key, key))
        return key._make(items) if hasattr(key, "_make") else items
    if encoder in (_items, _frozenset) or dataclasses.is_dataclass(key):
        encoder(key)  # which checks what is in it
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
    """Bytes that compare as the keys do, across types too.

    >>> sort_bytes(1) == sort_bytes(1.0) == sort_bytes(True)
    True
    >>> sorted(["b", ("a", 1), 10, None, 9.5, "B"], key=sort_bytes)
    [None, 9.5, 10, 'B', 'b', ('a', 1)]
    """
    return (_ENCODERS.get(type(key)) or _encoder(key))(key)


def reverse_order(encoded: bytes) -> bytes:
    return encoded.translate(_COMPLEMENT)


def _encoder(key: Any) -> Encoder:
    if not (encoder := _found.get(type(key))):
        encoder = _found[type(key)] = _find_encoder(key)
    return encoder


def _find_encoder(key: Any) -> Encoder:
    """By the class that defines its equality, since a key must group as that says."""
    if isinstance(key, np.generic):
        return lambda scalar: sort_bytes(_python_scalar(scalar))
    if isinstance(key, type):
        return lambda cls: Tag.CLASS + _class(cls)
    if key.__class__ is list:  # a reducer's stored values
        return _items
    bases = type(key).__mro__
    for base in bases:
        if base.__module__.startswith("pandas") and base.__name__ in _OF_PANDAS:
            return _OF_PANDAS[base.__name__]
        if base in _ENCODERS and (issubclass(base, date | timedelta) or _equals_as(base, key)):
            return _ENCODERS[base]
    definer = next(base for base in bases if "__eq__" in vars(base))
    if _compares_fields(definer) and (
        isinstance(key, Hashable) or vars(definer)["__dataclass_params__"].order
    ):
        names = [field.name for field in dataclasses.fields(definer) if field.compare]
        return lambda one: Tag.DATACLASS + _class(type(one)) + _items([getattr(one, name) for name in names])
    raise BadKey(key)


def _equals_as(base: type, key: object) -> bool:
    return type(key).__eq__ is base.__eq__  # type: ignore[comparison-overlap]


def _compares_fields(cls: type) -> bool:
    """Whether its `__eq__` is the one that `dataclass` writes."""
    code = getattr(cls.__eq__, "__code__", None)
    return "__dataclass_params__" in vars(cls) and bool(code and code.co_qualname.startswith("__create_fn__"))


def _terminated(text: bytes) -> bytes:
    return text.replace(b"\0", b"\0\xff") + b"\0\0"


def _signed(number: int, width: int) -> bytes:
    return (number + (1 << 8 * width - 1)).to_bytes(width)


def _text(text: str) -> bytes:
    """UTF-8 never has the byte 255, so adding 1 to each leaves 0 free to end it."""
    return Tag.STR + text.encode("utf-8", "surrogatepass").translate(_PLUS_ONE) + b"\0"


def _integer(number: int, rest: bytes = b"\0") -> bytes:
    if not -_HUGE <= number < _HUGE:
        return _exact(number)
    count = max(1, ((~number if number < 0 else number).bit_length() + 7) // 8)
    tag = Tag.ONE_BYTE[0] + (-count if number < 0 else count - 1)
    return tag.to_bytes() + (number % (1 << 8 * count)).to_bytes(count) + rest


def _number(number: int | float | Decimal | Fraction) -> bytes:
    """The whole part, and then while there is more: the float at or below it, and its digits."""
    if (isinstance(number, Decimal) and number.is_nan()) or not -_HUGE <= number < _HUGE:
        return _exact(number)
    if (whole := math.floor(number)) == number:
        return _integer(whole)
    below = float(number) + 0.0
    same = Decimal.from_float if isinstance(number, Decimal) else float  # a context may trap the mixture
    if same(below) > number:
        below = math.nextafter(below, -math.inf)
    bits = struct.pack(">d", below)
    ordered = reverse_order(bits) if below < 0 else (bits[0] | 128).to_bytes() + bits[1:]
    return _integer(whole, b"\1" + ordered + (b"\0" if same(below) == number else b"\1" + _exact(number)))


def _exact(number: int | float | Decimal | Fraction) -> bytes:
    if isinstance(number, Fraction):
        return _fraction(number)
    exact = Decimal.from_float(number) if isinstance(number, float) else Decimal(number)
    if not exact.is_finite():
        return Tag.NAN if exact.is_nan() else Tag.INFINITY if exact > 0 else Tag.MINUS_INFINITY
    return _scientific(exact, _digits(exact).rstrip(b"0") + b"\0")


def _digits(number: Decimal) -> bytes:
    return f"{number:e}".partition("e")[0].lstrip("-").replace(".", "").encode()


def _scientific(number: Decimal, digits: bytes) -> bytes:
    magnitude = _signed(number.adjusted(), 8) + digits
    return Tag.HUGE_POSITIVE + magnitude if number > 0 else Tag.HUGE_NEGATIVE + reverse_order(magnitude)


def _fraction(number: Fraction) -> bytes:
    """Among the other numbers. One whose digits never end has its first ones, and then its two terms."""
    top, bottom = number.as_integer_ratio()
    ends = pow(10, bottom.bit_length(), bottom) == 0
    precision = top.bit_length() + bottom.bit_length() if ends else _FRACTION_DIGITS
    quotient = Context(precision, ROUND_DOWN, MIN_EMIN, MAX_EMAX, traps=[]).divide(top, bottom)
    if ends:
        return _exact(quotient)
    return _scientific(quotient, _digits(quotient) + b"\1" + _items((abs(top), bottom)))


def _complex(number: complex) -> bytes:
    return Tag.COMPLEX + _items((number.real, number.imag)) if number.imag else _number(number.real)


def _clock(tags: tuple[bytes, bytes], days: int, moment: datetime | time) -> bytes:
    offset = moment.utcoffset()
    seconds = ((days * 24 + moment.hour) * 60 + moment.minute) * 60 + moment.second
    microseconds = seconds * 10**6 + moment.microsecond - (offset // _MICROSECOND if offset else 0)
    return tags[offset is not None] + _instant(microseconds, getattr(moment, "nanosecond", 0))


def _duration(span: timedelta) -> bytes:
    return Tag.DURATION + _instant(span // _MICROSECOND, getattr(span, "nanoseconds", 0))


def _instant(microseconds: int, nanoseconds: int) -> bytes:
    return _signed(microseconds, 9) + nanoseconds.to_bytes(2)


def _items(items: tuple[Any, ...] | list[Any]) -> bytes:
    return Tag.TUPLE + b"".join(map(sort_bytes, items)) + Tag.TUPLE_END


def _frozenset(items: frozenset[Any]) -> bytes:
    return Tag.FROZENSET + b"".join(sorted(map(sort_bytes, items))) + Tag.TUPLE_END


def _range(numbers: range) -> bytes:
    """Ranges are equal when they hold the same numbers."""
    return Tag.RANGE + _items([*numbers[:2], *numbers[-1:]])


def _path(path: PurePath) -> bytes:
    on_windows = isinstance(path, PureWindowsPath)
    return Tag.PATH + _items([on_windows, *(part.lower() if on_windows else part for part in path.parts)])


def _address(address: IPv4Address | IPv6Address) -> bytes:
    return Tag.ADDRESS + _items((address.version, int(address), getattr(address, "scope_id", None)))


def _interface(interface: IPv4Interface | IPv6Interface) -> bytes:
    return Tag.INTERFACE + _network(interface.network) + _address(interface)


def _network(network: IPv4Network | IPv6Network) -> bytes:
    return Tag.NETWORK + _address(network.network_address) + _number(network.prefixlen)


def _class(cls: type) -> bytes:
    """A cell that is run again makes another class of the same name, which only its token tells apart."""
    may_have_twins = cls.__module__ == "__main__" or "<locals>" in cls.__qualname__
    name = f"{cls.__name__} {cls.__module__} {cls.__qualname__} {class_token(cls) if may_have_twins else ''}"
    return _terminated(name.encode())


def _enum(member: Enum) -> bytes:
    place = member.value if isinstance(member, Flag) else type(member)._member_names_.index(member.name)
    return Tag.ENUM + _class(type(member)) + _number(place)


_ENCODERS: dict[type, Encoder] = {
    type(None): lambda _: Tag.NONE,
    bool: _integer,
    int: _integer,
    float: _number,
    Decimal: _number,
    str: _text,
    bytes: lambda data: Tag.BYTES + _terminated(data),
    date: lambda day: Tag.DATE + day.toordinal().to_bytes(4),
    datetime: lambda moment: _clock((Tag.NAIVE_DATETIME, Tag.AWARE_DATETIME), moment.toordinal() - 1, moment),
    time: lambda moment: _clock((Tag.NAIVE_TIME, Tag.AWARE_TIME), 0, moment),
    timedelta: _duration,
    tuple: _items,
    list: _items,
    Fraction: _number,
    complex: _complex,
    frozenset: _frozenset,
    range: _range,
    UUID: lambda uuid: Tag.UUID + uuid.bytes,
    PurePath: _path,
    **dict.fromkeys((IPv4Address, IPv6Address), _address),
    **dict.fromkeys((IPv4Interface, IPv6Interface), _interface),
    **dict.fromkeys((IPv4Network, IPv6Network), _network),
    Enum: _enum,
}
_OF_PANDAS: dict[str, Encoder] = {  # by name, since a worker need not import pandas
    "Period": lambda period: Tag.PERIOD + _items((period.freqstr, period.ordinal)),
    "Interval": lambda interval: Tag.INTERVAL + _items((interval.left, interval.right, interval.closed)),
    "NaTType": lambda _: Tag.NAT,
    "NAType": lambda _: Tag.NA,
}
_found: weakref.WeakKeyDictionary[type, Encoder] = weakref.WeakKeyDictionary()
