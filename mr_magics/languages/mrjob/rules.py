"""mrjob's standard protocols and its counters, for compiled methods. `protocols.py` is their definition."""

from __future__ import annotations

import importlib
import json
import operator
from collections.abc import Callable, Iterator
from functools import cache
from types import NoneType
from typing import Any

from mr_magics.compiler.native.library.emitting import add_to_counter
from mr_magics.compiler.native.library.iteration import Position, advance
from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    fields,
    is_known,
    is_outgrown,
    make,
    outgrow,
    require,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import (
    VOLATILE,
    Member,
    comptime,
    declared_type,
    each,
    implements,
    in_python,
    unpacked,
)
from mr_magics.compiler.native.lowering.types import JSON, STR, Json, LongTuple, StandIn, Type
from mr_magics.compiler.native.runtime.parsers import parse_json
from mr_magics.compiler.native.stdlib.json_text import name_of
from mr_magics.languages.mrjob.importing import import_mrjob
from mr_magics.languages.mrjob.protocols import JSON_PROTOCOL, Pair, after_json, carried, received

Convert = Callable[[Any, Any], Pair]

_MRJOB = import_mrjob().MRJob
_JOBCONF = importlib.import_module("mrjob.compat").jobconf_from_env
_OPTIONAL_TEXT = declared_type(str | None)
_SCALARS = (NoneType, bool, int, float, str)


class _Array(StandIn):
    """A tuple that has become a list. Code that does more than read it is compiled again, with a list."""

    stands_for = list
    is_provisional = True


@implements(each)
def _items(array: _Array) -> Iterator[Any]:
    yield from fields(array)


@implements(len)
def _length(array: _Array) -> int:
    return len(fields(array))


@implements(operator.getitem)
def _item(array: _Array, index: int) -> Any:
    if not is_known(index):
        outgrow(_Array)
    return fields(array)[index]


@implements(unpacked, first=True)
def _unpacked(array: _Array, before: int, after: int | None) -> Any:
    return unpacked(fields(array), before, after)


# Values


@comptime
def _survives_json(kind: Type) -> bool:
    def survives(member: Type) -> bool:
        if member.cls is dict:
            return member.parts[0] is STR and _survives_json(member.parts[1])
        return _survives_json(member.parts[0]) if member.cls is list else member.cls in _SCALARS

    return kind is JSON or all(map(survives, kind.members))


@implements(after_json, carried, received)
def _parsed(value: Json) -> Any:
    return value


@implements(carried)
def _carried(value: Member) -> Any:
    if type_of(value).cls is LongTuple:
        return tuple(carried(item) for item in value)
    return _each_of(value, carried) if type_of(value).cls is tuple else after_json(value)


@implements(received)
def _received(value: Member) -> Any:
    if type_of(value).cls is tuple and not is_outgrown(_Array):
        return make(_Array, *_each_of(value, received))
    return [received(item) for item in value] if isinstance(value, tuple) else value


def _each_of(items: Any, convert: Any) -> Any:
    converted: Any = ()
    for item in items:
        converted = (*converted, convert(item))
    return converted


@implements(after_json)
def _after_json(value: str | int | float | tuple | LongTuple | list | _Array | dict | None) -> Any:
    if _survives_json(type_of(value)):
        return value
    if isinstance(value, dict):
        return {name_of(key): after_json(item) for key, item in value.items()}
    return [after_json(item) for item in value]  # type: ignore[union-attr]


# What a method reads


def _pair(key: str, value: Any) -> Pair:
    return parse_json(key), received(value)


def _pair_of_texts(key: str, value: str) -> Pair:
    return parse_json(key), parse_json(value)


class _Decoded(StandIn):
    """Its fields are a group's values, and what decodes each."""


@implements(advance)
def _next_decoded(values: _Decoded, cursor: Any) -> Any:
    return fields(values)[1](advance(fields(values)[0], cursor))


def _iterator(values: Any, decode: Any) -> Any:
    return make(Position, make(_Decoded, values, decode), fields(iter(values))[1])


def _group(key: str, values: Any) -> Pair:
    return parse_json(key), _iterator(values, received)


def _group_of_texts(key: str, values: Any) -> Pair:
    return parse_json(key), _iterator(values, parse_json)


def _totals(key: str, totals: Any) -> Pair:
    return parse_json(key), _each_of(totals, received)


def _text(line: Any) -> Any:
    return line.decode() if isinstance(line, bytes) else line


def _read_json(line: Any) -> Pair:
    key, value = _text(line).split("\t", 1)
    return parse_json(key), json.loads(value)


def _read_json_value(line: Any) -> Pair:
    return None, json.loads(_text(line))


def _read_text(line: Any) -> Pair:
    key, tab, value = _text(line).partition("\t")
    return key, value if tab else None


def _read_text_value(line: Any) -> Pair:
    return None, _text(line)


def _read_bytes_value(line: Any) -> Pair:
    return None, line if isinstance(line, bytes) else line.encode()


def _as_it_is(key: Any, value: Any) -> Pair:
    return key, value


_READERS = {
    JSON_PROTOCOL: _read_json,
    "StandardJSONValueProtocol": _read_json_value,
    "TextProtocol": _read_text,
    "TextValueProtocol": _read_text_value,
    "BytesValueProtocol": _read_bytes_value,
}


@cache
def input_reader(protocol: str, positional_keys: bool) -> Convert | None:
    if not positional_keys:
        return _as_it_is
    if protocol not in _READERS:
        return None
    read_line = _READERS[protocol]

    def read(key: Any, value: Any) -> Pair:
        return read_line(value) if isinstance(value, str | bytes) else (key, value)

    return read


def internal_reader(role: str, as_text: bool, of_totals: bool) -> Convert:
    if role == "mapper":
        return _pair_of_texts if as_text else _pair
    return _totals if of_totals else _group_of_texts if as_text else _group


# What it emits


def _encoded(key: Any, value: Any) -> Pair:
    return json.dumps(_plain(key)), carried(value)


def _encoded_as_text(key: Any, value: Any) -> Pair:
    return json.dumps(_plain(key)), json.dumps(_plain(value))


def _plain(value: Any) -> Any:
    return fields(value) if type_of(value).cls is _Array else value


def internal_writer(as_text: bool) -> Convert:
    return _encoded_as_text if as_text else _encoded


def _json_line(key: Any, value: Any) -> str:
    return f"{json.dumps(key)}\t{json.dumps(value)}"


def _json_value_line(key: Any, value: Any) -> str:
    return json.dumps(value)


def _text_line(key: Any, value: Any) -> str:
    return _one_line(_text_value_line(None, key) if value is None else key + "\t" + value)


def _text_value_line(key: Any, value: Any) -> str:
    return _one_line(value)


def _one_line(line: Any) -> str:
    if not isinstance(line, str):
        bail()
    require("\n" not in line and not line.endswith("\r"))
    return str(line)


def _json_pair(key: Any, value: Any) -> Pair:
    return after_json(key), after_json(value)


def _json_value_pair(key: Any, value: Any) -> Pair:
    return None, after_json(value)


def _text_pair(key: Any, value: Any) -> Pair:
    return _read_text(_text_line(key, value))


def _text_value_pair(key: Any, value: Any) -> Pair:
    return None, _one_line(value)


_WRITERS = {
    JSON_PROTOCOL: (_json_line, _json_pair),
    "StandardJSONValueProtocol": (_json_value_line, _json_value_pair),
    "TextProtocol": (_text_line, _text_pair),
    "TextValueProtocol": (_text_value_line, _text_value_pair),
}


@cache
def output_writer(protocol: str, keeps_lines: bool) -> Convert | None:
    if protocol not in _WRITERS:
        return None
    line_of, read_back = _WRITERS[protocol]

    def with_line(key: Any, value: Any) -> Pair:
        return line_of(key, value).encode(), read_back(key, value)

    return with_line if keeps_lines else read_back


# The job


@implements(_MRJOB.increment_counter, keywords=True)
def _increment_counter(self: Any, group: Any, counter: Any, amount: int = 1) -> None:
    names = str(group).replace(",", ";"), str(counter).replace(",", ";")
    require(names[0].isprintable() and names[1].isprintable())
    add_to_counter(*names, amount + 0)


VOLATILE.add(_JOBCONF)


@implements(_JOBCONF, keywords=True)
def _jobconf_from_env(name: str, default: Any = None) -> Any:
    found = in_python(_JOBCONF, _OPTIONAL_TEXT, (name,))
    return default if found is None else found
