"""Arithmetic beyond the simplest operators, conversions to numbers, and `math`."""

from __future__ import annotations

import math
import operator
import statistics
import sys
from collections import Counter
from datetime import date, timedelta
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    as_text,
    bail,
    bits_of,
    c_function,
    float_of,
    floor,
    is_known,
    nearest_even,
    pick,
    require,
    square_root,
    to_float,
    truncate,
)
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    declared_type,
    implements,
    in_python,
    pure,
)
from mr_magics.compiler.native.lowering.types import FLOAT, INT, LongTuple
from mr_magics.compiler.native.runtime import numbers, text

_SIGN = -(2**63)
_COMPENSATES = sys.version_info >= (3, 12)
_COMPENSATES_INTEGERS = sys.version_info >= (3, 14)

_c_fmod, _c_pow = c_function("fmod", float), c_function("pow", float)

Number = int | float


def _in_place(operation: Any) -> None:
    @implements(getattr(operator, f"i{operation.__name__.rstrip('_')}"))
    def anew(
        a: Number | str | bytes | tuple | LongTuple | frozenset | date | timedelta | None, b: Any
    ) -> Any:
        return operation(a, b)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split():  # noqa: SIM905
    _in_place(getattr(operator, _name))


@implements(operator.add, operator.sub, operator.mul, operator.truediv)
def _with_none(a: None, b: Number | str | None) -> Any:
    raise TypeError


@implements(operator.add, operator.sub, operator.mul, operator.truediv)
def _by_none(a: Number | str, b: None) -> Any:
    raise TypeError


# Signs


@implements(operator.pos)
def _plus(number: Number) -> Number:
    return number if isinstance(number, float) else number + 0


@implements(operator.neg)
def _minus(number: Number) -> Number:
    return float_of(bits_of(number) ^ _SIGN) if isinstance(number, float) else 0 - number


@implements(operator.invert)
def _inverted(number: int) -> int:
    return number ^ -1


@implements(abs, operator.abs)
def _magnitude(number: Number) -> Number:
    return (
        float_of(bits_of(number) & ~_SIGN) if isinstance(number, float) else pick(number < 0, -number, number)
    )


@implements(math.fabs)
def _float_magnitude(number: Number) -> float:
    return abs(to_float(number))


@implements(math.copysign)
def _with_sign(number: Number, sign: Number) -> float:
    return float_of(bits_of(to_float(number)) & ~_SIGN | bits_of(to_float(sign)) & _SIGN)


# Division and powers


@implements(divmod)
def _divide_integers(a: int, b: int) -> tuple[int, int]:
    if not b:
        raise ZeroDivisionError
    require(b != -1 or a != _SIGN)
    return numbers.divide(a, b)


@implements(divmod)
def _divide_floats(a: Number, b: Number) -> tuple[float, float]:
    x, y = to_float(a), to_float(b)
    if y == 0:
        raise ZeroDivisionError
    rest = _c_fmod(x, y)
    whole = (x - rest) / y
    if rest == 0:
        rest = math.copysign(0.0, y)
    elif (y < 0) != (rest < 0):
        rest, whole = rest + y, whole - 1.0
    if whole == 0:
        return math.copysign(0.0, x / y), rest
    return floor(whole) + 1.0 if whole - floor(whole) > 0.5 else floor(whole), rest


@implements(operator.floordiv)
def _quotient(a: Number, b: Number) -> Number:
    return divmod(a, b)[0]


@implements(operator.mod)
def _remainder(a: Number, b: Number) -> Number:
    return divmod(a, b)[1]


@implements(operator.pow, pow)
def _integer_power(base: int, exponent: int) -> Number:
    if exponent < 0:
        return to_float(base) ** exponent
    if is_known(exponent) and exponent == 2:
        return base * base
    result, factor, left = 1, +base, +exponent
    while left:
        result *= factor if left & 1 else 1
        left >>= 1
        factor *= factor if left else 1
    return result


@implements(operator.pow, pow, math.pow)
def _float_power(base: Number, exponent: Number) -> float:
    x, y = to_float(base), to_float(exponent)
    result = _c_pow(x, y)
    require(math.isfinite(result) and math.isfinite(x) and math.isfinite(y))
    return result


@implements(operator.lshift)
def _shifted_up(number: int, places: int) -> int:
    require(0 <= places < 63)
    return number * numbers.power_of_two(places)


@implements(operator.rshift)
def _shifted_down(number: int, places: int) -> int:
    require(places >= 0)
    return numbers.halved(number, pick(places < 63, places, 63))


# Conversions


@implements(int)
def _zero() -> int:
    return 0


@implements(float)
def _float_zero() -> float:
    return 0.0


@implements(int, math.trunc, math.floor, math.ceil, round, operator.index)
def _integer(number: int) -> int:
    return number + 0


@implements(int, math.trunc)
def _truncated(number: float) -> int:
    if number != number:
        raise ValueError
    require(-(2.0**63) <= number < 2.0**63)
    return truncate(number)


@implements(math.floor)
def _floor(number: float) -> int:
    return int(floor(number))


@implements(math.ceil)
def _ceiling(number: float) -> int:
    return int(-floor(-number))


@implements(round)
def _nearest(number: float, ndigits: None = None) -> int:
    return int(nearest_even(number))


@implements(round, keywords=True)
def _rounded(number: Number, ndigits: int) -> Number:
    if isinstance(number, float):
        return numbers.round_float(number, ndigits)
    return number + 0 if ndigits >= 0 else in_python(round, INT, (number, ndigits))


@implements(float)
def _float(number: Number) -> float:
    return to_float(number)


def _numeral(numeral: str | bytes) -> str:
    if isinstance(numeral, bytes):
        require(text.is_ascii(as_text(numeral)))
    return as_text(numeral)


@implements(int)
def _parsed_integer(numeral: str | bytes) -> int:
    return numbers.parse_integer(_numeral(numeral))


@implements(float)
def _parsed_float(numeral: str | bytes) -> float:
    return numbers.parse_float(_numeral(numeral))


@implements(int, float)
def _no_number(value: list | dict | None) -> Any:
    raise TypeError


@implements(float.is_integer)
def _is_whole(number: float) -> bool:
    return math.isfinite(number) and floor(number) == number


# math


@implements(math.isnan)
def _is_nan(number: Number) -> bool:
    return number != number


@implements(math.isinf)
def _is_infinite(number: Number) -> bool:
    return math.fabs(number) == math.inf


@implements(math.isfinite)
def _is_finite(number: Number) -> bool:
    return math.fabs(number) < math.inf


@implements(math.sqrt)
def _square_root(number: Number) -> float:
    if to_float(number) < 0:
        raise ValueError
    return square_root(to_float(number))


@implements(math.radians)
def _radians(angle: Number) -> float:
    return angle * (math.pi / 180.0)


@implements(math.degrees)
def _degrees(angle: Number) -> float:
    return angle * (180.0 / math.pi)


def _from_c(function: Any) -> None:
    """Python calls the same function of C's, and differs from it only around what is not finite."""
    in_c = c_function(function.__name__, float)

    @implements(function)
    def call(number: Number) -> float:
        result = in_c(to_float(number))
        return result if math.isfinite(result) else in_python(function, FLOAT, (number,))


for _name in "log log2 log10 exp sin cos tan asin acos atan sinh cosh tanh".split():  # noqa: SIM905
    _from_c(getattr(math, _name))

_c_atan2 = c_function("atan2", float)


@implements(math.log)
def _logarithm(number: Number, base: Number) -> float:
    return math.log(number) / math.log(base)


@implements(math.atan2)
def _angle(y: Number, x: Number) -> float:
    require(math.isfinite(x) and math.isfinite(y))
    return _c_atan2(to_float(y), to_float(x))


# Totals

_add_to_sum = Operation("add_to_sum")


@implements(sum, keywords=True)
def _sum(items: Any, /, start: Number | list | tuple | timedelta | Counter = 0) -> Any:
    if isinstance(start, bool):
        bail("starts from a truth value")
    total, lost = start, 0.0
    for item in items:
        total, lost = _add_to_sum(total, item, lost) if _COMPENSATES else (total + item, lost)
    return (
        total + lost if _COMPENSATES and isinstance(total, float) and lost and math.isfinite(lost) else total
    )


@implements(_add_to_sum)
def _add_keeping_error(total: float, item: Number, lost: float) -> tuple[float, float]:
    """Neumaier's summation, as in Python 3.12 and later."""
    term = to_float(item)
    result = total + term
    if isinstance(item, int) and not _COMPENSATES_INTEGERS:
        return result, lost
    return result, lost + ((total - result) + term if abs(total) >= abs(term) else (term - result) + total)


@implements(_add_to_sum)
def _add_plainly(total: Member, item: Member, lost: float) -> tuple[Any, float]:
    return total + item, lost


@implements(math.prod, keywords=True)
def _product(items: Any, /, *, start: Number = 1) -> Any:
    for item in items:
        start = start * item
    return start


def _of_all(function: Any, result: Any) -> None:
    kind = declared_type(result)

    @implements(function)
    def call(items: Any) -> Any:
        return in_python(function, kind, (list(items),))


_function: Any
for _function in (math.fsum, statistics.fmean, statistics.stdev, statistics.pstdev):
    _of_all(_function, float)
for _function in (statistics.mean, statistics.variance, statistics.pvariance):
    _of_all(_function, Number)


@implements(statistics.median)
def _median(items: Any) -> Any:
    in_order = sorted(items)
    middle = len(in_order) // 2
    require(len(in_order) > 0)
    return in_order[middle] if len(in_order) % 2 else (in_order[middle - 1] + in_order[middle]) / 2


pure(int, int, pow, int.bit_length, int.bit_count, int.from_bytes, math.gcd, math.lcm, math.isqrt)
pure(int, math.factorial, math.comb, math.perm)
pure(float, math.hypot, math.dist, math.log1p, math.expm1, math.erf, math.erfc, math.gamma, math.lgamma)
pure(float, math.fmod, math.cbrt, math.exp2, math.asinh, math.acosh, math.atanh, math.ldexp, float.fromhex)
pure(tuple[float, float], math.modf)
pure(bool, math.isclose)
pure(str, hex, oct, bin, float.hex)
pure(bytes, int.to_bytes)
