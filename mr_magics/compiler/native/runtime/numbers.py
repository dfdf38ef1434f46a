"""Numbers to and from text, correctly rounded. What is rare goes to Python."""

from __future__ import annotations

import struct

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    bail,
    below,
    bits_of,
    float_of,
    leading_zeros,
    load,
    multiply_high,
    nearest_even,
    pick,
    require,
    shift_down,
    size,
    store8,
    text_at,
    to_float,
    truncate,
)
from mr_magics.compiler.native.lowering.rules import in_python, native
from mr_magics.compiler.native.lowering.types import FLOAT, INT, STR
from mr_magics.compiler.native.runtime.machine import byte, machine, peek, piece, take

_EXACT_POWERS, _FARTHEST = 22, 64
_LONGEST = 48
_SIGN = 1 << 63
PLUS, MINUS, POINT, ZERO, COMMA, UNDERSCORE = b"+-.0,_"


def _leading_bits(exponent: int) -> int:
    """The first 64 bits of this power of ten."""
    scaled = (10**exponent << 64) if exponent >= 0 else (1 << 512) // 10**-exponent
    return int(scaled >> scaled.bit_length() - 64)


_FLOAT_POWERS = struct.pack(f"<{_EXACT_POWERS + 1}d", *(float(10**n) for n in range(_EXACT_POWERS + 1)))
_INTEGER_POWERS = struct.pack("<19q", *(10**n for n in range(19)))
_MANTISSAS = b"".join(_leading_bits(n).to_bytes(8, "little") for n in range(-_FARTHEST, _FARTHEST + 1))


def _entry(table: bytes, place: int) -> int:
    require(below(place, size(table) >> 3))
    return load(address(table) + 8 * place)


def is_digit(code: int) -> bool:
    return below(code - ZERO, 10)


def _is_blank(code: int) -> bool:
    return code == 32 or below(code - 9, 5)


def _trimmed(text: str) -> str:
    start, end = 0, size(text)
    while _is_blank(peek(text, start)):
        start += 1
    while end > start and _is_blank(byte(text, end - 1)):
        end -= 1
    return piece(text, start, end)


def digits(text: str, offset: int, number: int) -> tuple[int, int]:
    """Goes on with a number. Returns it, wrapped, and where its digits end."""
    while is_digit(code := peek(text, offset)):
        number, offset = number * 10 + code - ZERO, offset + 1
    return number, offset


@native
def parse_integer(text: str) -> int:
    sign = peek(text, 0)
    start = (sign == MINUS) + (sign == PLUS)
    number, end = digits(text, start, 0)
    if end == size(text) and below(end - start - 1, 18):
        return pick(sign == MINUS, -number, number)
    return _parse_odd_integer(text, end)


@native
def _parse_odd_integer(text: str, end: int) -> int:
    if size(trimmed := _trimmed(text)) < size(text):
        return parse_integer(trimmed)
    if (code := peek(text, end)) == UNDERSCORE:
        bail()
    if not size(text) or (0 <= code < 0x80 and not _is_blank(code) and not below(code - 28, 4)):
        raise ValueError
    return in_python(int, INT, (text,))


@native
def scale(mantissa: int, exponent: int) -> float:
    """The float nearest to `mantissa * 10**exponent`, or -1 where these quick ways cannot tell."""
    if not mantissa:
        return 0.0
    if below(mantissa, 1 << 53) and -_EXACT_POWERS <= exponent <= _EXACT_POWERS:
        power = float_of(_entry(_FLOAT_POWERS, pick(exponent < 0, -exponent, exponent)))
        return to_float(mantissa) / power if exponent < 0 else to_float(mantissa) * power
    if not -_FARTHEST <= exponent <= _FARTHEST:
        return -1.0
    # Eisel and Lemire's method, with one word for each power.
    zeros, power_bits = leading_zeros(mantissa), _entry(_MANTISSAS, exponent + _FARTHEST)
    mantissa <<= zeros
    high, low = multiply_high(mantissa, power_bits), mantissa * power_bits
    top_bit = shift_down(high, 63)
    kept = shift_down(high, top_bit + 9)
    may_carry = high & 0x1FF == 0x1FF and below(low + mantissa, mantissa)
    if may_carry or (low == 0 and high & 0x1FF == 0 and kept & 3 == 1):
        return -1.0
    biased = (217706 * exponent >> 16) + 1086 - zeros + top_bit
    return float_of((biased - 1 << 52) + (kept + (kept & 1) >> 1))


def read_float(text: str, start: int) -> tuple[float, int]:
    """Digits with any point and exponent, and where they end. The float is -1 if Python must read it."""
    mantissa, end = digits(text, start, 0)
    count, exponent = end - start, 0
    if peek(text, end) == POINT:
        mantissa, last = digits(text, end + 1, mantissa)
        count, exponent, end = count + last - end - 1, end + 1 - last, last
    if peek(text, end) | 32 == 101:
        sign = peek(text, end + 1)
        first = end + 1 + (sign == MINUS) + (sign == PLUS)
        power, end = digits(text, first, 0)
        exponent, count = (
            exponent + pick(sign == MINUS, -power, power),
            pick(below(end - first - 1, 4), count, 0),
        )
    while count > 19 and (peek(text, start) == ZERO or peek(text, start) == POINT):
        count, start = count - (peek(text, start) == ZERO), start + 1
    return scale(mantissa, exponent) if below(count - 1, 19) else -1.0, end


@native
def parse_float(text: str) -> float:
    sign = peek(text, 0)
    number, end = read_float(text, (sign == MINUS) + (sign == PLUS))
    if end == size(text) and number >= 0:
        return float_of(bits_of(number) | pick(sign == MINUS, _SIGN, 0))
    if size(trimmed := _trimmed(text)) < size(text):
        return parse_float(trimmed)
    if not size(text) or (below((sign | 32) - 97, 26) and sign | 32 != 105 and sign | 32 != 110):
        raise ValueError
    return in_python(float, FLOAT, (text,))


@native
def decimal_text(magnitude: int, is_negative: bool, decimals: int, is_grouped: bool) -> str:
    """An unsigned number, with a point before its last `decimals` digits."""
    at = end = take(machine().arena, _LONGEST) + _LONGEST
    place = -decimals
    require(below(decimals, 24))
    while magnitude or place <= 0:
        if (decimals and not place) or (is_grouped and place > 0 and not place % 3):
            store8(at := at - 1, pick(place, COMMA, POINT))
        store8(at := at - 1, ZERO + magnitude % 10)
        magnitude, place = magnitude // 10, place + 1
    if is_negative:
        store8(at := at - 1, MINUS)
    return text_at(at, end - at, 0)


def integer_text(number: int, is_grouped: bool = False) -> str:
    return decimal_text(pick(number < 0, -number, number), number < 0, 0, is_grouped)


@native
def float_text(number: float) -> str:
    """As `repr`. Any 15 digits that give the float back are the only ones that do."""
    magnitude, decimals = float_of(bits_of(number) & ~_SIGN), 1
    while magnitude == 0 or magnitude >= 1e-4:
        power = float_of(_entry(_FLOAT_POWERS, decimals))
        scaled = nearest_even(magnitude * power)
        if not scaled < 1e15:
            break
        if scaled / power == magnitude:
            return decimal_text(truncate(scaled), bits_of(number) < 0, decimals, False)
        decimals += 1
    return in_python(repr, STR, (number,))


@native
def _in_decimals(number: float, decimals: int) -> int:
    """Its magnitude times a power of ten, rounded half to even, exactly. -1 if that is too large."""
    biased = shift_down(bits_of(number), 52) & 0x7FF
    mantissa, shift = bits_of(number) & (1 << 52) - 1 | 1 << 52, 1075 - biased
    if not below(decimals, 19) or shift <= 0:
        return -1
    if shift > 120:
        return 0
    power = _entry(_INTEGER_POWERS, decimals)
    high, low = multiply_high(mantissa, power), mantissa * power
    if shift > 64:  # what is cut off below the half matters only in being there or not
        high, low, shift = 0, high | (low != 0) if shift > 66 else 0, shift - 64
        if shift <= 2:
            return -1
    if shift == 64 or shift_down(high, shift - 1):
        return -1
    whole, rest, half = high << 64 - shift | shift_down(low, shift), low & (1 << shift) - 1, 1 << shift - 1
    return whole + (below(half, rest) | (rest == half) & whole & 1)


@native
def fixed_text(number: float, decimals: int, is_grouped: bool) -> str:
    """As the format ".2f" or ",.2f"."""
    if (scaled := _in_decimals(number, decimals)) >= 0:
        return decimal_text(scaled, bits_of(number) < 0, decimals, is_grouped)
    return in_python(format_fixed, STR, (number, decimals, is_grouped))


def format_fixed(number: float, decimals: int, is_grouped: bool) -> str:
    return format(number, f"{',' * is_grouped}.{decimals}f")


@native
def round_float(number: float, decimals: int) -> float:
    if not below(scaled := _in_decimals(number, decimals), 1 << 53):
        return in_python(round, FLOAT, (number, decimals))
    rounded = to_float(scaled) / float_of(_entry(_FLOAT_POWERS, decimals))
    return float_of(bits_of(rounded) | bits_of(number) & _SIGN)


def divide(a: int, b: int) -> tuple[int, int]:
    """As `divmod`, by a divisor that is not 0."""
    divisor = pick(b < 0, -b, b)
    if a ^ b >= 0 or not a:
        quotient = pick(a < 0, -a, a) // divisor
    else:
        quotient = ~((pick(a < 0, -a, a) - 1) // divisor)
    return quotient, a - quotient * b


def power_of_two(exponent: int) -> int:
    return 1 << exponent


def halved(number: int, times: int) -> int:
    return number >> times
