"""Dates as day numbers from 1, and datetimes as microseconds from the start of day 1.

The parsers take only the plainest forms. They give `UNREAD` for any other, which Python then reads.
"""

from __future__ import annotations

from mr_magics.compiler.native.lowering.intrinsics import address, below, load32, pick, size
from mr_magics.compiler.native.lowering.names import NAIVE
from mr_magics.compiler.native.lowering.rules import native
from mr_magics.compiler.native.runtime.machine import byte, peek, top, write_byte, written
from mr_magics.compiler.native.runtime.numbers import MINUS, PLUS, POINT, ZERO, is_digit

SECOND, DAY = 10**6, 86_400 * 10**6
LAST_DAY = 3_652_059
UNREAD = -1
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec "
PARSED, WRITTEN = "YymbdHMSfz%", "YymdHMSfjw%"
"""The directives that `parse_time` and `time_text` know."""
_PERCENT, _COLON, _ZULU = b"%:Z"
_Y, _SHORT_Y, _MONTH, _B, _D, _H, _M, _S, _F, _Z, _J, _W = b"YymbdHMSfzjw"


@native
def day_number(year: int, month: int, day: int) -> int:
    """0 if there is no such date."""
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    days = pick(month == 2, 28 + is_leap, 30 + (month + (month >> 3) & 1))
    if not (below(year - 1, 9999) and below(month - 1, 12) and below(day - 1, days)):
        return 0
    year -= month <= 2  # years that start in March end with their leap day
    return (
        year * 365 + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 306
    )


@native
def civil(number: int) -> tuple[int, int, int]:
    """The year, month and day."""
    era, day = (number + 305) // 146_097, (number + 305) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    return era * 400 + year + (month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1


def part(moment: int, unit: int, count: int) -> int:
    return moment // unit % count


@native
def moment_of(day: int, hour: int, minute: int, second: int, microsecond: int) -> int:
    if not (
        day and below(hour, 24) and below(minute, 60) and below(second, 60) and below(microsecond, SECOND)
    ):
        return UNREAD
    return (day - 1) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND + microsecond


@native
def _number(text: str, offset: int, least: int, most: int) -> tuple[int, int]:
    """It is -1 if there are too few digits."""
    number, end = 0, offset
    while end - offset < most and is_digit(code := peek(text, end)):
        number, end = number * 10 + code - ZERO, end + 1
    return pick(end - offset < least, -1, number), end


def _fraction(text: str, offset: int) -> tuple[int, int]:
    number, end = _number(text, offset, 1, 6)
    missing = 6 - (end - offset)
    while missing:
        number, missing = number * 10, missing - 1
    return number, end


@native
def _zone(text: str, offset: int) -> tuple[int, int]:
    """Seconds east, and where it ends: past the text if it is not plain."""
    sign = peek(text, offset)
    if sign == _ZULU:
        return 0, offset + 1
    hours, end = _number(text, offset + 1, 2, 2)
    minutes, end = _number(text, end + (peek(text, end) == _COLON), 2, 2)
    is_plain = (sign == PLUS or sign == MINUS) and below(hours, 24) and below(minutes, 60)  # noqa: SIM109
    if not is_plain or is_digit(peek(text, end)) or peek(text, end) == _COLON:
        return 0, size(text) + 1
    return pick(sign == MINUS, -60, 60) * (hours * 60 + minutes), end


def _month_named(text: str, offset: int) -> int:
    month = 12
    while month and offset + 3 <= size(text):
        if not (load32(address(text) + offset) ^ load32(address(MONTHS) + 4 * month - 4)) & 0xFFFFFF:
            return month
        month -= 1
    return 0


@native
def parse_time(text: str, form: str) -> tuple[int, int]:
    """As `strptime`, in English. Returns the moment and its offset from UTC."""
    year, month, day, hour, minute, second, fraction, zone = 1900, 1, 1, 0, 0, 0, 0, NAIVE
    offset = place = 0
    while place < size(form):
        code, directive = byte(form, place), peek(form, place + 1)
        if code != _PERCENT or directive == _PERCENT:
            if peek(text, offset) != code:
                return UNREAD, 0
            offset, place = offset + 1, place + 1 + (code == _PERCENT)
            continue
        place += 2
        if directive == _B:
            month, offset = _month_named(text, offset), offset + 3
        elif directive == _Z:
            zone, offset = _zone(text, offset)
        elif directive == _F:
            fraction, offset = _fraction(text, offset)
        elif directive == _Y:
            year, offset = _number(text, offset, 4, 4)
        else:
            number, offset = _number(text, offset, 1 + (directive == _SHORT_Y), 2)
            year = pick(
                directive == _SHORT_Y, pick(number < 0, 0, number + pick(number < 69, 2000, 1900)), year
            )
            month, day = pick(directive == _MONTH, number, month), pick(directive == _D, number, day)
            hour, minute = pick(directive == _H, number, hour), pick(directive == _M, number, minute)
            second = pick(directive == _S, number, second)
    return moment_of(day_number(year, month, day), hour, minute, second, fraction) if offset == size(
        text
    ) else UNREAD, zone


@native
def parse_iso(text: str) -> tuple[int, int]:
    """As `datetime.fromisoformat`."""
    if peek(text, 4) != MINUS or peek(text, 7) != MINUS:
        return UNREAD, 0
    day = day_number(_number(text, 0, 4, 4)[0], _number(text, 5, 2, 2)[0], _number(text, 8, 2, 2)[0])
    hour, minute, second, fraction, zone, end = 0, 0, 0, 0, NAIVE, 10
    if (peek(text, 10) == 84 or peek(text, 10) == 32) and peek(text, 13) == _COLON:
        hour, (minute, end) = _number(text, 11, 2, 2)[0], _number(text, 14, 2, 2)
        if peek(text, end) == _COLON:
            second, end = _number(text, end + 1, 2, 2)
            if peek(text, end) == POINT:
                fraction, end = _fraction(text, end + 1)
        if end < size(text):
            zone, end = _zone(text, end)
    return moment_of(day, hour, minute, second, fraction) if end == size(text) else UNREAD, zone


@native
def time_text(moment: int, form: str, wide: int) -> str:
    """As `strftime`, with years of four digits."""
    start, place, number = top(), 0, moment // DAY + 1
    year, month, day = civil(number)
    while place < size(form):
        code, directive = byte(form, place), peek(form, place + 1)
        place += 1 + (code == _PERCENT)
        if code != _PERCENT or directive == _PERCENT:
            write_byte(code)
        elif directive == _Y:
            _write_number(year, 1000)
        elif directive == _F:
            _write_number(moment % SECOND, 100_000)
        elif directive == _J:
            _write_number(number - day_number(year, 1, 1) + 1, 100)
        elif directive == _W:
            _write_number(number % 7, 1)
        else:
            clock = part(
                moment,
                pick(directive == _H, 3600, pick(directive == _M, 60, 1)) * SECOND,
                pick(directive == _H, 24, 60),
            )
            clock = pick(
                directive == _D,
                day,
                pick(directive == _MONTH, month, pick(directive == _SHORT_Y, year, clock)),
            )
            write_byte(ZERO + clock // 10 % 10)
            write_byte(ZERO + clock % 10)
    return written(start, wide)


@native
def _write_number(number: int, first_unit: int) -> None:
    while first_unit:
        write_byte(ZERO + number // first_unit % 10)
        first_unit //= 10
