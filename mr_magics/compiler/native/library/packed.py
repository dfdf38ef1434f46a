"""Values of any type to and from the packed format, and a reducer's values where they lie."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from types import NoneType
from typing import Any

from mr_magics.compiler.native import extensions
from mr_magics.compiler.native.library import dicts, sets, tables
from mr_magics.compiler.native.library.comparing import Set, is_aware
from mr_magics.compiler.native.library.iteration import Position, advance
from mr_magics.compiler.native.lowering.intrinsics import (
    as_bytes,
    as_opaque,
    as_text,
    bail,
    bits_of,
    container,
    fields,
    float_of,
    is_noted,
    is_saving_state,
    item_size,
    item_type,
    load,
    load8,
    make,
    object_address,
    require,
    size,
    text_at,
    type_of,
    widen,
)
from mr_magics.compiler.native.lowering.names import NAIVE
from mr_magics.compiler.native.lowering.rules import (
    Operation,
    comptime,
    each,
    implements,
    in_python,
    native,
)
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.types import (
    JSON,
    OPAQUE,
    Json,
    Local,
    LongTuple,
    Opaque,
    Record,
    StandIn,
    Type,
    cells_in,
    is_named_tuple,
)
from mr_magics.compiler.native.runtime import packing, python
from mr_magics.compiler.native.runtime.containers import (
    meet,
    member_in,
    new_dict,
    new_header,
    new_set,
    push,
    slot_size,
    slots_of,
)
from mr_magics.compiler.native.runtime.machine import Cursor, machine, new_cursor
from mr_magics.compiler.native.runtime.packing import (
    make_room,
    put_header,
    put_tag,
    take_header,
    take_integer,
    take_tag,
)

_put, _put_member = Operation("put"), Operation("put_member")


class GroupValues(StandIn):
    """A reducer's values, unpacked as they are read. Its fields are their type, address and number.

    Code that needs more of them than this is compiled again, with a list.
    """

    stands_for = list
    is_provisional = True


# Packing


def pack(at: int, value: Any) -> int:
    if _has_containers(type_of(value)):
        machine().stamp += 1
    return _put(at, value)


def pack_each(at: int, values: Any) -> int:
    """One after the other. No container may be in two of them."""
    machine().stamp += 1
    for value in values:
        at = _put(at, value)
    return at


@comptime
def _has_containers(kind: Type) -> bool:
    return bool(cells_in(kind))


@implements(_put)
@native
def _put_json(at: int, value: Json) -> int:
    return _put_member(at, value)


@implements(_put, _put_member)
def _put_scalar(at: int, value: int | float | str | bytes | None) -> int:
    if isinstance(value, str):
        return packing.put_text(at, value)
    if isinstance(value, bool):
        return put_tag(at, packing.FALSE + value)
    if isinstance(value, int):
        return packing.put_integer(at, value)
    if isinstance(value, float):
        return packing.put_float(at, bits_of(value))
    return (
        put_tag(at, packing.NONE) if value is None else packing.put_bytes(at, as_text(value), packing.BYTES)
    )


@comptime
def _wrapper(kind: Type) -> bytes | None:
    """The start of a value whose class is a subclass of a plain one."""
    factory = getattr(kind, "factory", None)
    if kind.cls in (tuple, dict) or not issubclass(kind.cls, tuple | dict):
        return None
    if isinstance(factory, Local) or (isinstance(kind, Record) and not is_named_tuple(kind.cls)):
        raise Unsupported(f"emits a {kind.cls.__name__} that only Python can pickle")
    frozen = extensions.wrapper(kind.cls, factory)
    return (
        bytes([extensions.WRAPPED, packing.SHORT_TUPLE + 2, packing.BYTES])
        + len(frozen).to_bytes(4, "little")
        + frozen
    )


def _put_wrapper(at: int, value: Any) -> int:
    wrapper = _wrapper(type_of(value))
    return at if wrapper is None else packing.put_packed(at, as_text(wrapper))


@implements(_put)
def _put_tuple(at: int, value: tuple[Any, ...]) -> int:
    at = put_header(_put_wrapper(at, value), packing.TUPLE, len(value))
    for item in value:
        at = _put(at, item)
    return at


def _put_all(at: int, tag: int, count: int, items: Any) -> int:
    at = put_header(at, tag, count)
    for item in items:
        make_room(at := _put(at, item), 0)
    return at


@implements(_put, _put_member)
def _put_list(at: int, value: list | LongTuple | GroupValues) -> int:
    if type_of(value).cls is list:
        meet(value)
    return _put_all(at, packing.LIST if isinstance(value, list) else packing.TUPLE, len(value), value)


@implements(_put, _put_member)
def _put_dict(at: int, value: dict[Any, Any]) -> int:
    meet(value)
    at = put_header(_put_wrapper(at, value), packing.DICT, len(value))
    for key, item in value.items():
        make_room(at := _put(_put(at, key), item), 0)
    return at


@implements(_put)
def _put_row(at: int, row: tables.Row) -> int:
    at = put_header(at, packing.DICT, len(row))
    for name in tables.names_in(row):
        at = _put(packing.put_text(at, name), row[name])
    return at


@implements(_put)
def _put_set(at: int, value: Set) -> int:
    """State is packed in the order that it was added in, so that adding it again gives the same set."""
    if isinstance(value, set):
        meet(value)
    at = put_tag(at, extensions.SET if isinstance(value, set) else extensions.FROZENSET)
    if not is_saving_state():
        return _put_all(at, packing.LIST, len(value), value)
    if is_noted(value, "reshaped"):
        bail("keeps a set whose order cannot be handed to Python")
    in_order = sorted(slots_of(value), key=_serial)
    return _put_all(at, packing.LIST, len(value), (member_in(value, slot) for slot in in_order))


def _serial(slot: int) -> int:
    return load(slot + 8)


@implements(_put)
def _put_time(at: int, value: date | timedelta) -> int:
    if not isinstance(value, datetime):
        return _put(
            put_tag(at, extensions.DATE if isinstance(value, date) else extensions.DURATION), fields(value)[0]
        )
    if is_aware(value):
        return _put(put_tag(at, extensions.AWARE_DATETIME), fields(value))
    return _put(put_tag(at, extensions.NAIVE_DATETIME), fields(value)[0])


@implements(_put)
def _put_opaque(at: int, value: Opaque) -> int:
    return packing.put_packed(at, as_text(value))


# Unpacking


def unpack(at: int, kind: Any) -> tuple[Any, int]:
    """The value, and where it ends. It bails if the value is of another type."""
    return _reader(kind)(at, kind)


@comptime
def _reader(kind: Type) -> Callable[[int, Any], tuple[Any, int]]:
    if kind is JSON or len(kind.members) != 1:
        return _json if kind is JSON else _union
    readers = (
        (NoneType | bool, _constant),
        (int | float, _number),
        (str | bytes, _text),
        (date | timedelta, _time),
    )
    containers = ((tuple, _tuple), (list | LongTuple, _list), (dict, _dict), (Set, _set), (Opaque, _opaque))
    return next(reader for classes, reader in (*readers, *containers) if issubclass(kind.cls, classes))


@native
def _unpack_json(at: int) -> tuple[Json, int]:
    return _union(at, JSON)


def _json(at: int, kind: Any) -> tuple[Any, int]:
    return _unpack_json(at)


def _union(at: int, kind: Any) -> tuple[Any, int]:
    for member in _in_order_to_try(kind):
        if _is_of(at, member):
            value, end = unpack(at, member)
            return widen(value, kind), end
    return bail()


@comptime
def _in_order_to_try(kind: Type) -> tuple[Type, ...]:
    return tuple(sorted(kind.members, key=lambda member: (member is OPAQUE, member.cls is LongTuple)))


@comptime
def _tags(kind: Type) -> tuple[int, int]:
    """The first and the last."""
    ranges = {bool: (packing.FALSE, packing.TRUE), int: (packing.INTEGER + 1, packing.INTEGER + 8)}
    ranges |= {
        datetime: (extensions.NAIVE_DATETIME, extensions.AWARE_DATETIME),
        Opaque: (extensions.WRAPPED, extensions.PICKLE),
    }
    tags = {
        NoneType: packing.NONE,
        float: packing.FLOAT,
        bytes: packing.BYTES,
        list: packing.LIST,
        dict: packing.DICT,
    }
    tags |= {
        date: extensions.DATE,
        timedelta: extensions.DURATION,
        set: extensions.SET,
        frozenset: extensions.FROZENSET,
    }
    return ranges.get(kind.cls) or (tags[kind.cls], tags[kind.cls])


def _is_of(at: int, kind: Any) -> bool:
    tag = load8(at)
    if _wrapper(kind) is not None:
        return tag == extensions.WRAPPED and packing.is_packed(at, as_text(_wrapper(kind)))
    if kind.cls is str:
        return packing.is_text(tag)
    if kind.cls is tuple:
        return tag == packing.SHORT_TUPLE + len(kind.items)
    return (
        packing.is_tuple(tag) if kind.cls is LongTuple else (_tags(kind)[0] <= tag) & (tag <= _tags(kind)[1])
    )


def _constant(at: int, kind: Any) -> tuple[Any, int]:
    require(_is_of(at, kind))
    return load8(at) == packing.TRUE if kind.cls is bool else None, at + 1


def _number(at: int, kind: Any) -> tuple[Any, int]:
    return take_integer(at) if kind.cls is int else (float_of(load(take_tag(at, packing.FLOAT))), at + 9)


def _text(at: int, kind: Any) -> tuple[Any, int]:
    if kind.cls is str:
        return packing.take_text(at)
    data, end = packing.take_bytes(at, packing.BYTES)
    return as_bytes(data), end


def _time(at: int, kind: Any) -> tuple[Any, int]:
    require(_is_of(at, kind))
    if kind.cls is datetime and load8(at) == extensions.AWARE_DATETIME:
        moment, end = take_integer(at + 2)
        offset, end = take_integer(end)
        return make(datetime, moment, offset), end
    number, end = take_integer(at + 1)
    return make(datetime, number, NAIVE) if kind.cls is datetime else make(kind.cls, number), end


def _after_wrapper(at: int, kind: Any) -> int:
    if _wrapper(kind) is None:
        return at
    require(_is_of(at, kind))
    return at + size(_wrapper(kind))


def _tuple(at: int, kind: Any) -> tuple[Any, int]:
    at = take_tag(_after_wrapper(at, kind), packing.SHORT_TUPLE + len(kind.items))
    items: Any = ()
    for item_kind in kind.items:
        item, at = unpack(at, item_kind)
        items = (*items, item)
    return make(kind.cls, *items), at


def _list(at: int, kind: Any) -> tuple[Any, int]:
    count, at = take_header(at, packing.LIST if kind.cls is list else packing.TUPLE)
    items = container(kind, new_header(count, item_size(kind)))
    for _ in range(count):
        item, at = unpack(at, item_type(kind))
        push(items, item)
    return items, at


def _dict(at: int, kind: Any) -> tuple[Any, int]:
    count, at = take_header(_after_wrapper(at, kind), packing.DICT)
    entries = container(kind, new_dict())
    for _ in range(count):
        key, at = unpack(at, item_type(kind))
        value, at = unpack(at, item_type(kind, 1))
        dicts.put(entries, key, value)
    return entries, at


def _set(at: int, kind: Any) -> tuple[Any, int]:
    require(_is_of(at, kind))
    count, at = take_header(at + 1, packing.LIST)
    members = container(kind, new_set(slot_size(kind)))
    for _ in range(count):
        member, at = unpack(at, item_type(kind))
        sets.add(members, member)
    return members, at


def _opaque(at: int, kind: Any) -> tuple[Any, int]:
    require(_is_of(at, kind))
    end = packing.skip(at, 1)
    return as_opaque(text_at(at, end - at, 0)), end


# Calls into Python


@implements(in_python)
def _in_python(function: Any, kind: Any, arguments: Any) -> Any:
    start = machine().pairs.at
    return unpack(python.ask_python(object_address(function), start, pack(start, arguments)), kind)[0]


# A reducer's values


@implements(each)
def _values(values: GroupValues) -> Iterator[Any]:
    kind, at, count = fields(values)
    for _ in range(count):
        value, at = unpack(at, kind)
        yield value


@implements(len)
def _value_count(values: GroupValues) -> int:
    return fields(values)[2]


@implements(operator.truth, bool)
def _has_values(values: GroupValues) -> bool:
    return fields(values)[2] != 0


@implements(iter)
def _position(values: GroupValues) -> Any:
    return make(Position, values, new_cursor(fields(values)[1]))


@implements(advance)
def _next_value(values: GroupValues, cursor: Cursor) -> Any:
    if cursor.index >= fields(values)[2]:
        raise StopIteration
    value, cursor.at = unpack(cursor.at, fields(values)[0])
    cursor.index += 1
    return value
