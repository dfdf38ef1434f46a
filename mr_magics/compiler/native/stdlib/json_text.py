"""`json.loads`, and `json.dumps` with its default options."""

from __future__ import annotations

import json
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import bail, is_outgrown, require
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    implements,
    in_python,
    interpolated,
    native,
    pure,
)
from mr_magics.compiler.native.lowering.types import JSON_DICT, STR, Json, LongTuple
from mr_magics.compiler.native.runtime import parsers


@implements(json.loads)
def _loads(document: str | bytes) -> Any:
    if isinstance(document, bytes):
        require(document.isascii() and b"\0" not in document[:4])
    value = parsers.parse_json(document.decode() if isinstance(document, bytes) else document)
    if not is_outgrown(JSON_DICT):
        return value
    if not isinstance(value, dict):
        bail()
    return dict(value)  # whose values can be of any type


_dumped, _dumped_member = Operation("dumped"), Operation("dumped_member")
"""They take a value and its depth. A parsed value can be made to hold itself."""


@implements(json.dumps)
def _dumps(value: Any) -> Any:
    return _dumped(value, 0)


pure(str, json.dumps)


@implements(_dumped)
@native
def _dumped_json(value: Json, depth: int) -> str:
    require(depth < parsers.DEEPEST)
    return _dumped_member(value, depth)


@implements(_dumped, _dumped_member)
def _dumped_scalar(value: str | int | float | None, depth: int) -> str:
    if isinstance(value, str):
        return parsers.quoted(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value - value != 0:
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    return "null" if value is None else repr(value)


@implements(_dumped)
def _dumped_tuple(items: tuple[Any, ...], depth: int) -> Any:
    pieces: Any = ()
    for item in items:
        pieces = (*pieces, ", ", _dumped(item, depth + 1))
    return interpolated("[", *pieces[1:], "]")


@implements(_dumped, _dumped_member)
def _dumped_list(items: list | LongTuple, depth: int) -> str:
    return f"[{', '.join([_dumped(item, depth + 1) for item in items])}]"


@implements(_dumped, _dumped_member)
def _dumped_dict(entries: dict[Any, Any], depth: int) -> str:
    texts = [f"{parsers.quoted(name_of(key))}: {_dumped(item, depth + 1)}" for key, item in entries.items()]
    return f"{{{', '.join(texts)}}}"


@implements(_dumped)
def _dumped_other(value: Member, depth: int) -> Any:
    return in_python(json.dumps, STR, (value,))


name_of = Operation("name_of")
"""A dict's key, as the text that JSON makes of it."""


@implements(name_of)
def _name_of_scalar(key: str | int | float | None) -> str:
    return key if isinstance(key, str) else _dumped_scalar(key, 0)
