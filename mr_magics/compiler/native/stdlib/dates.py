"""`date`, `datetime` and `timedelta`. A datetime is naive, or has a fixed offset from UTC."""

from __future__ import annotations

import calendar
import operator
import re
import time
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Any

from mr_magics.compiler.native.library.comparing import instant, is_aware
from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    fields,
    floor,
    is_known,
    make,
    nearest_even,
    require,
    wideness,
)
from mr_magics.compiler.native.lowering.names import NAIVE
from mr_magics.compiler.native.lowering.rules import comptime, declared_type, implements, in_python, pure
from mr_magics.compiler.native.lowering.types import BOOL, FLOAT, STR, TIMES
from mr_magics.compiler.native.runtime import calendar as days
from mr_magics.compiler.native.runtime.calendar import DAY, LAST_DAY, SECOND, UNREAD, part
from mr_magics.core.columns.times import zone_offset

_DATE, _DATETIME, _DURATION = TIMES[date], TIMES[datetime], TIMES[timedelta]
_OFFSET, _WEEK = declared_type(int | None), declared_type(tuple[int, int, int])
_EPOCH = (date(1970, 1, 1).toordinal() - 1) * DAY
_LONGEST = 10**8 * DAY // 2


class _Kept:
    """The default of an argument of `replace`."""


class _Week(tuple[int, int, int]):
    _fields = ("year", "week", "weekday")


def _day(value: date) -> int:
    return part(fields(value)[0], DAY, LAST_DAY) + 1 if isinstance(value, datetime) else fields(value)[0]


def _moment(value: date) -> int:
    return fields(value)[0] if isinstance(value, datetime) else (fields(value)[0] - 1) * DAY


def _datetime(moment: int, offset: int) -> Any:
    require(0 <= moment < LAST_DAY * DAY)
    return make(datetime, moment, offset)


def _duration(microseconds: int) -> Any:
    require(-_LONGEST < microseconds < _LONGEST)
    return make(timedelta, microseconds)


@comptime
def _offset_of(zone: Any) -> Any:
    return NAIVE if zone is None else zone_offset(zone)


def _offset(zone: Any) -> int:
    if _offset_of(zone) is None:
        bail("has a time zone that is more than a fixed offset")
    return _offset_of(zone)


# Making


@implements(date, keywords=True)
def _new_date(year: int, month: int, day: int) -> Any:
    require(abs(year) | abs(month) | abs(day) < 2**31)
    if not (number := days.day_number(year, month, day)):
        raise ValueError
    return make(date, number)


@implements(datetime, keywords=True)
def _new_datetime(
    year: int,
    month: int,
    day: int,
    hour: int = 0,
    minute: int = 0,
    second: int = 0,
    microsecond: int = 0,
    tzinfo: Any = None,
) -> Any:
    return _with_clock(year, month, day, hour, minute, second, microsecond, _offset(tzinfo))


def _with_clock(
    year: int, month: int, day: int, hour: int, minute: int, second: int, fraction: int, offset: int
) -> Any:
    require(abs(hour) | abs(minute) | abs(second) | abs(fraction) < 2**31)
    if (moment := days.moment_of(_day(date(year, month, day)), hour, minute, second, fraction)) == UNREAD:
        raise ValueError
    return make(datetime, moment, offset)


@implements(timedelta, keywords=True)
def _new_duration(
    days: int = 0,
    seconds: int = 0,
    microseconds: int = 0,
    milliseconds: int = 0,
    minutes: int = 0,
    hours: int = 0,
    weeks: int = 0,
) -> Any:
    whole = (((weeks * 7 + days) * 24 + hours) * 60 + minutes) * 60 + seconds
    return _duration(whole * SECOND + milliseconds * 1000 + microseconds)


@implements(date.fromordinal)
def _from_ordinal(number: int) -> Any:
    require(1 <= number <= LAST_DAY)
    return make(date, number + 0)


def _either(new: Any, old: Any) -> Any:
    return old if new is _Kept else new


@implements(date.replace, keywords=True)
def _replaced_date(value: date, /, year: Any = _Kept, month: Any = _Kept, day: Any = _Kept) -> Any:
    return date(_either(year, value.year), _either(month, value.month), _either(day, value.day))


@implements(datetime.replace)
def _replaced(
    value: datetime,
    /,
    *,
    year: Any = _Kept,
    month: Any = _Kept,
    day: Any = _Kept,
    hour: Any = _Kept,
    minute: Any = _Kept,
    second: Any = _Kept,
    microsecond: Any = _Kept,
    tzinfo: Any = _Kept,
) -> Any:
    old_year, old_month, old_day = days.civil(_day(value))
    return _with_clock(
        *(_either(year, old_year), _either(month, old_month), _either(day, old_day)),
        *(_either(hour, value.hour), _either(minute, value.minute), _either(second, value.second)),
        _either(microsecond, value.microsecond),
        fields(value)[1] if tzinfo is _Kept else _offset(tzinfo),
    )


@implements(datetime.date)
def _date_of(value: datetime) -> Any:
    return make(date, _day(value))


@implements(datetime.astimezone)
def _in_zone(value: datetime, zone: timezone) -> Any:
    require(is_aware(value) and DAY <= instant(value) < (LAST_DAY - 1) * DAY)
    return _datetime(instant(value) + _offset(zone) * SECOND, _offset(zone))


# Parts


def _civil_part(name: str, place: int) -> None:
    @implements(getattr(date, name))
    def get(value: date) -> int:
        return days.civil(_day(value))[place]


def _clock_part(name: str, unit: int, count: int) -> None:
    @implements(getattr(datetime, name))
    def get(value: datetime) -> int:
        return part(fields(value)[0], unit, count)


for _place, _name in enumerate(("year", "month", "day")):
    _civil_part(_name, _place)
for _part in (
    ("hour", 3600 * SECOND, 24),
    ("minute", 60 * SECOND, 60),
    ("second", SECOND, 60),
    ("microsecond", 1, SECOND),
):
    _clock_part(*_part)


@implements(date.toordinal)
def _ordinal(value: date) -> int:
    return _day(value)


@implements(date.weekday)
def _weekday(value: date) -> int:
    return (_day(value) + 6) % 7


@implements(date.isoweekday)
def _iso_weekday(value: date) -> int:
    return value.weekday() + 1


def _week_of(number: int) -> tuple[int, ...]:
    return tuple(date.fromordinal(number).isocalendar())


@implements(date.isocalendar)
def _week(value: date) -> Any:
    return make(_Week, *in_python(_week_of, _WEEK, (_day(value),)))


@implements(timedelta.days)
def _whole_days(span: timedelta) -> Any:
    return fields(span)[0] // DAY


@implements(timedelta.seconds)
def _seconds(span: timedelta) -> Any:
    return fields(span)[0] % DAY // SECOND


@implements(timedelta.microseconds)
def _microseconds(span: timedelta) -> Any:
    return fields(span)[0] % SECOND


@implements(timedelta.total_seconds)
def _total_seconds(span: timedelta) -> Any:
    return fields(span)[0] / SECOND


# Arithmetic


@implements(operator.add)
def _later(value: date | timedelta, span: timedelta) -> Any:
    if isinstance(value, timedelta):
        return _duration(fields(value)[0] + fields(span)[0])
    if isinstance(value, datetime):
        return _datetime(fields(value)[0] + fields(span)[0], fields(value)[1])
    return date.fromordinal(_day(value) + span.days)


@implements(operator.add)
def _later_by(span: timedelta, value: date) -> Any:
    return value + span


@implements(operator.sub)
def _earlier(value: date | timedelta, span: timedelta) -> Any:
    return date.fromordinal(_day(value) - span.days) if type(value) is date else value + -span


@implements(operator.sub)
def _between(a: date, b: date) -> Any:
    if isinstance(a, datetime) and isinstance(b, datetime):
        require(is_aware(a) == is_aware(b))
        return make(timedelta, instant(a) - instant(b))
    require(type(a) is type(b))
    return make(timedelta, _moment(a) - _moment(b))


@implements(operator.neg)
def _negated(span: timedelta) -> Any:
    return make(timedelta, -fields(span)[0])


@implements(abs)
def _magnitude(span: timedelta) -> Any:
    return make(timedelta, abs(fields(span)[0]))


@implements(operator.mul)
def _times(span: timedelta, factor: int) -> Any:
    return _duration(fields(span)[0] * factor)


@implements(operator.mul)
def _times_first(factor: int, span: timedelta) -> Any:
    return span * factor


@implements(operator.truediv)
def _ratio(span: timedelta, divisor: timedelta | int | float) -> Any:
    if isinstance(divisor, timedelta):
        return fields(span)[0] / fields(divisor)[0]
    return in_python(operator.truediv, _DURATION, (span, divisor))


@implements(operator.floordiv)
def _quotient(span: timedelta, divisor: timedelta | int) -> Any:
    if isinstance(divisor, timedelta):
        return fields(span)[0] // fields(divisor)[0]
    return make(timedelta, fields(span)[0] // divisor)


# Timestamps


def _steady_offset(day: int) -> int | None:
    """The local zone's seconds east on this day since 1970, if they are the same on the days around it."""
    hours = range(24 * day - 48, 24 * day + 73)
    offsets = {datetime.fromtimestamp(hour * 3600, UTC).astimezone().utcoffset() for hour in hours}
    return (offsets.pop() or timedelta()) // timedelta(seconds=1) if len(offsets) == 1 else None


def _since_epoch(timestamp: int | float) -> int:
    """Microseconds, rounded as Python rounds them."""
    require(-6e10 < timestamp < 2.5e11)
    whole = int(timestamp)
    return whole * SECOND + (
        int(nearest_even((timestamp - whole) * 1e6)) if isinstance(timestamp, float) else 0
    )


@implements(datetime.fromtimestamp, keywords=True)
def _from_timestamp(timestamp: int | float, tz: Any = None) -> Any:
    moment = _since_epoch(timestamp)
    if tz is not None:
        return _datetime(_EPOCH + moment + _offset(tz) * SECOND, _offset(tz))
    if (offset := in_python(_steady_offset, _OFFSET, (moment // DAY,))) is None:
        return in_python(datetime.fromtimestamp, _DATETIME, (timestamp,))
    return _datetime(_EPOCH + moment + offset * SECOND, NAIVE)


@implements(datetime.utcfromtimestamp)
def _from_utc_timestamp(timestamp: int | float) -> Any:
    return _datetime(_EPOCH + _since_epoch(timestamp), NAIVE)


@implements(date.fromtimestamp)
def _date_from_timestamp(timestamp: int | float) -> Any:
    return datetime.fromtimestamp(int(floor(float(timestamp)))).date()


@implements(datetime.timestamp)
def _timestamp(value: datetime) -> Any:
    moment = instant(value) - _EPOCH
    if is_aware(value):
        return moment / SECOND
    if (offset := in_python(_steady_offset, _OFFSET, (moment // DAY,))) is None:
        return in_python(datetime.timestamp, FLOAT, (value,))
    return moment // SECOND - offset + value.microsecond / 1e6


# Text


def _directives(form: str) -> list[str]:
    return re.findall("%(.?)", form, re.DOTALL)


@comptime
def _is_plain_to_read(form: str) -> bool:
    found = [directive for directive in _directives(form) if directive != "%"]
    in_english = " ".join(calendar.month_abbr[1:]) + " " == days.MONTHS
    is_known = all(directive and directive in days.PARSED for directive in found) and (
        "b" not in found or in_english
    )
    return is_known and len({{"y": "Y", "b": "m"}.get(d, d) for d in found}) == len(found) and form.isascii()


@implements(datetime.strptime)
def _parsed(text: str, form: str) -> Any:
    if is_known(form) and _is_plain_to_read(form):
        moment, offset = days.parse_time(text, form)
        if moment != UNREAD:
            return make(datetime, moment, offset)
    return in_python(datetime.strptime, _DATETIME, (text, form))


@implements(datetime.fromisoformat)
def _from_iso(text: str) -> Any:
    moment, offset = days.parse_iso(text)
    return (
        in_python(datetime.fromisoformat, _DATETIME, (text,))
        if moment == UNREAD
        else make(datetime, moment, offset)
    )


@implements(date.fromisoformat)
def _date_from_iso(text: str) -> Any:
    moment = days.parse_iso(text)[0] if len(text) == 10 else UNREAD
    return (
        in_python(date.fromisoformat, _DATE, (text,)) if moment == UNREAD else make(date, moment // DAY + 1)
    )


@comptime
def _uses_only(form: str, directives: str) -> bool:
    return "\0" not in form and all(directive and directive in directives for directive in _directives(form))


@implements(date.strftime)
def _text(value: date, form: str) -> Any:
    if is_known(form) and _uses_only(form, days.WRITTEN) and _day(value) > 365_000:  # years before 1000 vary
        return days.time_text(_moment(value), form, wideness(form))
    if is_known(form) and _uses_only(form, "YymdjwaAbBUWGVu%"):  # so that Python is asked once for each day
        return in_python(date.strftime, STR, (make(date, _day(value)), form))
    return in_python(type(value).strftime, STR, (value, form))


@implements(date.isoformat, str)
def _iso_date(value: date) -> Any:
    return (
        value.isoformat(" ") if isinstance(value, datetime) else days.time_text(_moment(value), "%Y-%m-%d", 0)
    )


@implements(datetime.isoformat)
def _iso(value: datetime, separator: str = "T") -> Any:
    if is_aware(value) or value.microsecond or len(separator) != 1:
        return in_python(datetime.isoformat, STR, (value, separator))
    return f"{value.date()}{separator}{days.time_text(_moment(value), '%H:%M:%S', 0)}"


# The `time` module


class _TimeTuple(tuple[int, ...]):
    stands_for = time.struct_time
    _fields = tuple(f"tm_{name}" for name in "year mon mday hour min sec wday yday isdst".split())  # noqa: SIM905


@implements(time.gmtime)
def _utc_tuple(timestamp: int | float) -> Any:
    return _as_tuple(datetime.fromtimestamp(int(floor(float(timestamp))), UTC), 0)


@implements(time.strptime)
def _parsed_tuple(text: str, form: str) -> Any:
    if not is_known(form) or not _uses_only(form, "YymbBdHIpMSaA%"):
        bail("has an unusual format")
    try:
        return _as_tuple(datetime.strptime(text, form), -1)
    except ValueError:  # it takes a leap second, and a 29 February with no year
        in_python(_parses, BOOL, (text, form))
        bail()


def _parses(text: str, form: str) -> bool:
    return bool(time.strptime(text, form))


def _as_tuple(value: datetime, is_summer: int) -> Any:
    year, month, day = days.civil(_day(value))
    clock = value.hour, value.minute, value.second
    of_year = _day(value) - days.day_number(year, 1, 1) + 1
    return make(_TimeTuple, year, month, day, *clock, value.weekday(), of_year, is_summer)


def _from_tuple(parts: Any) -> Any:
    return datetime(*parts[:6])


@implements(time.strftime)
def _tuple_text(form: str, parts: _TimeTuple) -> Any:
    if not is_known(form) or not _uses_only(form, "YymbBdHIpMS%"):
        bail("has an unusual format")
    return _from_tuple(parts).strftime(form)


@implements(time.mktime)
def _local_timestamp(parts: _TimeTuple) -> Any:
    moment = _moment(_from_tuple(parts)) - _EPOCH
    offset = in_python(_steady_offset, _OFFSET, (moment // DAY,))
    if offset is None or parts[8] >= 0:
        bail()
    return float(moment // SECOND - offset)


pure(timedelta, timedelta)
pure(datetime, datetime.combine, datetime.fromordinal)
pure(str, datetime.isoformat, date.ctime, datetime.ctime)
pure(object, timezone)
pure(int, calendar.timegm)
pure(bool, calendar.isleap)
