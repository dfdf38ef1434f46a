"""`str`, `repr`, `format`, f-strings, `%` and `str.format`. Templates are taken apart while compiling."""

from __future__ import annotations

import operator
import re
import string
from datetime import date, timedelta
from typing import Any, NamedTuple

from mr_magics.compiler.native.library.text import padded
from mr_magics.compiler.native.lowering.intrinsics import bail, is_known, to_float, wideness
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    comptime,
    implements,
    in_python,
    interpolated,
    pure,
)
from mr_magics.compiler.native.lowering.types import STR, LongTuple
from mr_magics.compiler.native.runtime import machine, numbers, text

_SPEC = re.compile(r"(?:([ -~])?([<>^]))?(0)?([1-9][0-9]*)?(,)?(?:\.([0-9]+))?([dfs%]?)", re.ASCII)
_PERCENT_FIELD = re.compile(r"%([-0]?)([1-9][0-9]*)?(\.[0-9]+)?([sdif%])|%")


@implements(interpolated)
def _interpolated(*pieces: str) -> str:
    if len(pieces) == 1:
        return pieces[0]
    start, wide = machine.top(), 0
    for piece in pieces:
        if not is_known(piece) or piece:
            text.append(piece)
        wide |= wideness(piece)
    return machine.written(start, wide)


@implements(str)
def _empty() -> str:
    return ""


@implements(str)
def _text(value: str) -> str:
    return value


@implements(str, repr)
def _text_of_scalar(value: int | float | None) -> str:
    if value is None:
        return "None"
    if isinstance(value, bool):
        return "True" if value else "False"
    return numbers.float_text(value) if isinstance(value, float) else numbers.integer_text(value)


class _Spec(NamedTuple):
    filler: str
    alignment: str  # "0" pads after the sign
    width: int
    is_grouped: bool
    precision: int
    kind: str


@comptime
def _parsed(spec: str, is_text: bool, is_integer: bool) -> _Spec | None:
    """`None` for all but the usual."""
    if not (found := _SPEC.fullmatch(spec)):
        return None
    filler, alignment, zero, width, comma, precision, kind = found.groups()
    if is_text:
        is_usual = kind in ("", "s") and not (zero or comma or precision)
    else:
        is_usual = kind in ("f", "%") or (
            not precision and (kind in ("", "d") if is_integer else not (kind or comma))
        )
    if not is_usual or (zero and (alignment or comma or (not is_integer and kind not in ("", "f")))):
        return None
    usual = "0" if zero else "<" if is_text else ">"
    return _Spec(filler or " ", alignment or usual, int(width or 0), bool(comma), int(precision or 6), kind)


@implements(format)
def _formatted(value: str | int | float, spec: str = "") -> Any:
    if is_known(spec) and not spec:
        return str(value)
    if (
        not is_known(spec)
        or isinstance(value, bool)
        or _parsed(spec, isinstance(value, str), isinstance(value, int)) is None
    ):
        return in_python(format, STR, (value, spec))
    how: Any = _parsed(spec, isinstance(value, str), isinstance(value, int))
    if how.kind == "f":
        body = numbers.fixed_text(to_float(value), how.precision, how.is_grouped)
    elif how.kind == "%":
        body = numbers.fixed_text(to_float(value) * 100, how.precision, how.is_grouped) + "%"
    else:
        body = numbers.integer_text(value, how.is_grouped) if isinstance(value, int) else str(value)
    if not how.width or how.alignment == "0":
        return body.zfill(how.width) if how.width else body
    room = how.width - len(body)
    before = 0 if how.alignment == "<" else room if how.alignment == ">" else room // 2
    return padded(body, how.filler, before, room - before)


@implements(format)
def _formatted_date(value: date, spec: str = "") -> str:
    return value.strftime(spec) if spec else str(value)


@implements(format)
def _formatted_other(
    value: bytes | tuple | LongTuple | list | dict | set | timedelta | None, spec: str = ""
) -> str:
    if spec:
        raise TypeError
    return str(value)


# Templates. Each becomes a tuple of (text before, which argument, how to show it).


@comptime
def _percent_fields(template: str) -> Any:
    """And the text after the last. `None` if Python must do it."""
    found: list[tuple[str, int, str]] = []
    before, end = "", 0
    for field in _PERCENT_FIELD.finditer(template):
        flag, width, precision, kind = field.groups("")
        before, end = before + template[end : field.start()], field.end()
        if field[0] == "%%":
            before += "%"
            continue
        if kind in ("", "%") or (precision and kind != "f") or len(found) > 30:
            return None
        alignment = "<" if flag == "-" else ">" if kind == "s" else flag
        found.append(
            (before, len(found), f"{alignment if width else ''}{width}{precision}{kind.replace('i', 'd')}")
        )
        before = ""
    return tuple(found), before + template[end:]


_percent_field = Operation("percent_field")


@implements(_percent_field)
def _one_percent_field(value: Member, spec: str) -> str:
    if spec.endswith("s"):
        return format(str(value), spec[:-1])
    if not isinstance(value, int | float):
        bail()
    return format(int(value) if spec.endswith("d") else float(value), spec)


@implements(operator.mod)
def _percent(template: str, given: Member) -> Any:
    if isinstance(given, dict | LongTuple) or not is_known(template) or _percent_fields(template) is None:
        return in_python(operator.mod, STR, (template, given))
    found, after = _percent_fields(template)
    values = given if isinstance(given, tuple) else (given,)
    if len(values) != len(found):
        bail("has the wrong number of values")
    pieces: Any = ()
    for before, place, spec in found:
        pieces = (*pieces, before, _percent_field(values[place], spec))
    return interpolated(*pieces, after)


@comptime
def _brace_fields(template: str, count: int) -> Any:
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError:
        return None
    found: list[tuple[str, int, str]] = []
    before, names = "", {bool(name) for _, name, _, _ in parts if name is not None}
    for literal, name, spec, conversion in parts:
        before += literal
        if name is not None:
            if conversion or "{" in (spec or "") or len(names) > 1 or not re.fullmatch("[0-9]*", name):
                return None
            found.append((before, int(name or len(found)), spec or ""))
            before = ""
    return (
        (tuple(found), before) if len(found) <= 30 and all(place < count for _, place, _ in found) else None
    )


@implements(str.format)
def _braces(template: str, *values: Any) -> Any:
    if not is_known(template) or _brace_fields(template, len(values)) is None:
        return in_python(str.format, STR, (template, *values))
    found, after = _brace_fields(template, len(values))
    pieces: Any = ()
    for before, place, spec in found:
        pieces = (*pieces, before, format(values[place], spec))
    return interpolated(*pieces, after)


pure(str, str, repr, ascii, format, str.format)
