"""Truth, equality, order and hashes, for values of any types."""

from __future__ import annotations

import operator
from collections import Counter, deque
from datetime import date, datetime, timedelta
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    as_text,
    bail,
    bits_of,
    fields,
    floor,
    is_known,
    load,
    require,
    size,
    truncate,
    type_of,
)
from mr_magics.compiler.native.lowering.ir import wrapped
from mr_magics.compiler.native.lowering.names import NAIVE, FixedDict, FixedList
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    comptime,
    implements,
    in_python,
    native,
)
from mr_magics.compiler.native.lowering.types import INT, Json, LongTuple
from mr_magics.compiler.native.runtime import hashing, text
from mr_magics.compiler.native.runtime.containers import hash_text, item_at, mix
from mr_magics.compiler.native.runtime.machine import first_bytes

Listed = list | LongTuple | deque
"""Laid out as a list."""
Tuple = tuple | LongTuple
Set = set | frozenset
Plain = int | float | str | bytes | Tuple | Listed | dict | Set | date | timedelta | None

is_same = Operation("is_same")
"""`==` as containers apply it, to whom an object equals itself."""
order = Operation("order")
"""Negative, 0 or positive. It bails for values that are neither equal nor in order."""
quick_hash = Operation("quick_hash")
"""Equal for equal values. It need not be Python's, where no order can show."""


@comptime
def are_one_class(a: Any, b: Any) -> bool:
    return a.python_class is b.python_class


# Truth


@implements(bool)
def _false() -> bool:
    return False


@implements(operator.truth, bool)
def _truth_of_none(value: None) -> bool:
    return False


@implements(operator.truth, bool)
def _truth_of_number(value: int | float) -> bool:
    return value != 0


@implements(operator.truth, bool)
def _truth_of_text(value: str | bytes) -> bool:
    return size(value) != 0


@implements(operator.truth, bool)
def _truth_of_sized(value: Tuple | Listed | dict | Set | range | FixedList | FixedDict) -> bool:
    return len(value) != 0


@implements(operator.truth, bool)
def _truth_of_time(value: date | timedelta) -> bool:
    return isinstance(value, date) or fields(value)[0] != 0


@implements(operator.not_)
def _not(value: Any) -> bool:
    return not value


# Equality


@implements(operator.ne)
def _differs(a: Any, b: Any) -> bool:
    return not a == b  # noqa: SIM201


@implements(operator.eq)
@native
def _equal_json(a: Json, b: Json) -> bool:
    return _equal_members(a, b)


_equal_members = Operation("equal_members")


@implements(_equal_members)
def _equal_member(a: Member, b: Member) -> bool:
    return a == b


@comptime
def _as_word(known: str | bytes) -> int | None:
    data = known.encode() if isinstance(known, str) else known
    return wrapped(int.from_bytes(data, "little")) if len(data) <= 8 else None


@implements(operator.eq)
def _equal_text(a: str | bytes, b: str | bytes) -> bool:
    if not are_one_class(type_of(a), type_of(b)):
        return False
    if is_known(a) and not is_known(b):
        return b == a
    if is_known(b) and _as_word(b) is not None:
        return (size(a) == size(b)) & (first_bytes(load(address(a)), size(b)) == _as_word(b))
    return size(a) == size(b) and text.same(as_text(a), as_text(b))


@implements(operator.eq)
def _equal_tuples(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    if len(a) != len(b):
        return False
    for place in places(len(a)):  # noqa: SIM110
        if not is_same(a[place], b[place]):
            return False
    return True


@comptime
def places(count: int) -> tuple[int, ...]:
    """A loop over these is unrolled, so it can index a tuple whose items differ in type."""
    return tuple(range(count))


def listed(items: Any) -> Any:
    """Of a tuple of known length, a list. Of anything laid out as a list, itself."""
    return items if isinstance(items, Listed) else list(items)


@implements(operator.eq)
def _equal_sequences(a: Tuple | Listed, b: Tuple | Listed) -> bool:
    both_tuples = isinstance(a, tuple) and isinstance(b, tuple)
    if not (both_tuples or are_one_class(type_of(a), type_of(b))) or len(a) != len(b):
        return False
    one, other = listed(a), listed(b)
    for index in range(len(one)):  # noqa: SIM110
        if not is_same(item_at(one, index), item_at(other, index)):
            return False
    return True


@implements(operator.eq)
def _equal_dicts(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    if isinstance(a, Counter) and isinstance(b, Counter):
        bail("compares two Counters")
    if len(a) != len(b):
        return False
    for key, value in a.items():  # noqa: SIM110
        if key not in b or not is_same(value, b[key]):
            return False
    return True


@implements(operator.eq)
def _equal_sets(a: Set, b: Set) -> bool:
    return len(a) == len(b) and a <= b


def instant(moment: datetime) -> int:
    """Microseconds, in UTC if it is aware."""
    microseconds, offset = fields(moment)
    return microseconds if offset == NAIVE else microseconds - offset * 10**6


def is_aware(moment: datetime) -> bool:
    return fields(moment)[1] != NAIVE


@implements(operator.eq)
def _equal_times(a: date | timedelta, b: date | timedelta) -> bool:
    if isinstance(a, datetime) and isinstance(b, datetime):
        return is_aware(a) == is_aware(b) and instant(a) == instant(b)
    return are_one_class(type_of(a), type_of(b)) and fields(a)[0] == fields(b)[0]


@implements(operator.eq)
def _equal_classes(a: type, b: type) -> bool:
    return a is b


@implements(operator.eq)
def _equal_unlike(a: Plain, b: Plain) -> bool:
    return a is None and b is None


@implements(is_same)
@native
def _same_json(a: Json, b: Json) -> bool:
    return _same_members(a, b)


_same_members = Operation("same_members")


@implements(is_same, _same_members)
def _same_floats(a: float, b: float) -> bool:
    require(a == a or b == b)
    return a == b


@implements(is_same, _same_members)
def _same_others(a: Member, b: Member) -> bool:
    return a == b


# Order


@implements(order)
@native
def _order_json(a: Json, b: Json) -> int:
    return _order_members(a, b)


_order_members = Operation("order_members")


@implements(_order_members)
def _order_one_pair(a: Member, b: Member) -> int:
    return order(a, b)


@native
def _precedes(a: Json, b: Json, or_equals: bool) -> bool:
    return _member_precedes(a, b, or_equals)


_member_precedes = Operation("member_precedes")


@implements(_member_precedes)
def _one_precedes(a: Member, b: Member, or_equals: bool) -> bool:
    return a <= b if or_equals else a < b


@implements(order)
def _order_numbers(a: int | float, b: int | float) -> int:
    if isinstance(a, float) or isinstance(b, float):
        require(a == a and b == b)
    return (a > b) - (a < b)


@implements(order)
def _order_text(a: str | bytes, b: str | bytes) -> int:
    require(are_one_class(type_of(a), type_of(b)))
    return text.order(as_text(a), as_text(b))


@implements(order)
def _order_tuples(a: tuple[Any, ...], b: tuple[Any, ...]) -> int:
    for place in places(min(len(a), len(b))):
        if difference := order(a[place], b[place]):
            return difference
    return len(a) - len(b)


@implements(order)
def _order_sequences(a: Tuple | list, b: Tuple | list) -> int:
    require(isinstance(a, list) == isinstance(b, list))
    one, other = listed(a), listed(b)
    for index in range(min(len(one), len(other))):
        if difference := order(item_at(one, index), item_at(other, index)):
            return difference
    return len(one) - len(other)


@implements(order)
def _order_times(a: date | timedelta, b: date | timedelta) -> int:
    require(are_one_class(type_of(a), type_of(b)))
    if isinstance(a, datetime) and isinstance(b, datetime):
        require(is_aware(a) == is_aware(b))
        return order(instant(a), instant(b))
    return order(fields(a)[0], fields(b)[0])


@implements(order)
def _order_others(a: Plain, b: Plain) -> int:
    require(a == b)
    return 0


def _comparison(holds: Any) -> None:
    is_reversed, or_equals = holds(1, 0), holds(0, 0)

    @implements(holds)
    def of_json(a: Json, b: Json) -> bool:
        """Its 49 pairs of types are compiled once."""
        return _precedes(b, a, or_equals) if is_reversed else _precedes(a, b, or_equals)

    @implements(holds)
    def compare(
        a: str | bytes | Tuple | list | date | timedelta, b: str | bytes | Tuple | list | date | timedelta
    ) -> Any:
        return holds(order(a, b), 0)

    @implements(holds)
    def refuse(a: int | float | str | list | dict | None, b: int | float | str | list | dict | None) -> bool:
        raise TypeError


for _holds in (operator.lt, operator.le, operator.gt, operator.ge):
    _comparison(_holds)


# Hashes


@implements(quick_hash)
def _hash_text(value: str | bytes) -> int:
    return hash_text(as_text(value)) ^ (0 if isinstance(value, str) else 2**40)


@implements(quick_hash)
def _hash_integer(value: int) -> int:
    return mix(value)


@implements(quick_hash)
def _hash_float(value: float) -> int:
    require(abs(value) < 2.0**63)
    return mix(truncate(value) if floor(value) == value else ~bits_of(value))


@implements(quick_hash)
def _hash_none(value: None) -> int:
    return 0x5EED5EED5EED


@implements(quick_hash)
def _hash_tuple(value: Tuple) -> int:
    hashed = 0x7A11
    for item in value:
        hashed = mix(hashing.with_item(hashed, quick_hash(item)))
    return hashed


@implements(quick_hash)
def _hash_time(value: date | timedelta) -> int:
    number = instant(value) ^ is_aware(value) << 62 if isinstance(value, datetime) else fields(value)[0]
    return mix(mix(number) ^ isinstance(value, date))


@implements(hash)
def _python_hash_of_text(value: str | bytes) -> int:
    return hashing.hash_characters(as_text(value))


@implements(hash)
def _python_hash_of_integer(value: int) -> int:
    return hashing.hash_integer(value)


@implements(hash)
def _python_hash_of_tuple(value: Tuple) -> int:
    hashed = hashing.TUPLE_START
    for item in value:
        hashed = hashing.with_item(hashed, hash(item))
    return hashing.with_length(hashed, len(value))


@implements(hash)
def _python_hash(value: float | date | timedelta | frozenset | None) -> int:
    require(not isinstance(value, float) or value == value)  # a NaN's hash is its address
    return in_python(hash, INT, (value,))
