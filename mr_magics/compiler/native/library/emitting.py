"""Keys as sort bytes, emitted pairs, and the job's `context`."""

from __future__ import annotations

from datetime import date, datetime, timedelta
from operator import index
from types import NoneType
from typing import Any

from mr_magics.compiler.native import extensions
from mr_magics.compiler.native.library.comparing import Tuple, instant, is_aware
from mr_magics.compiler.native.library.packed import pack, unpack
from mr_magics.compiler.native.library.tables import Row
from mr_magics.compiler.native.lowering.intrinsics import (
    as_text,
    bail,
    fields,
    make,
    require,
    store32,
    text_at,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import (
    Member,
    Operation,
    comptime,
    declared_type,
    implements,
)
from mr_magics.compiler.native.lowering.types import (
    JSON,
    Container,
    Json,
    LongTuple,
    Type,
)
from mr_magics.compiler.native.runtime import loops, packing
from mr_magics.compiler.native.runtime.machine import machine
from mr_magics.compiler.native.runtime.packing import (
    make_room,
    put_tag,
)
from mr_magics.compiler.native.runtime.shuffle import keys

put_key = Operation("put_key")
"""`put_key(at, key)` writes its sort bytes."""
_OPTIONAL_TEXT = declared_type(str | None)


# Sort bytes


@implements(put_key)
def _put_json_key(at: int, key: Json) -> int:
    return _put_scalar_key(at, key)


_put_scalar_key = Operation("put_scalar_key")


@implements(put_key, _put_scalar_key)
def _put_plain_key(at: int, key: int | float | str | bytes | None) -> int:
    if isinstance(key, str):
        return keys.put_text_key(at, key)
    if isinstance(key, int):
        return keys.put_integer_key(at, key)
    if isinstance(key, float):
        return keys.put_float_key(at, key)
    return put_tag(at, keys.NONE) if key is None else keys.put_bytes_key(at, as_text(key))


@implements(put_key)
def _put_tuple_key(at: int, key: Tuple | list) -> int:
    at = put_tag(at, keys.TUPLE)
    for item in key:
        at = put_key(at, item)
        if isinstance(type_of(key), Container):
            make_room(at, 0)
    return put_tag(at, keys.END)


@implements(put_key)
def _put_time_key(at: int, key: date | timedelta) -> int:
    if isinstance(key, datetime):
        return keys.put_instant_key(at, keys.AWARE if is_aware(key) else keys.NAIVE, instant(key))
    number = fields(key)[0]
    return (
        keys.put_date_key(at, number)
        if isinstance(key, date)
        else keys.put_instant_key(at, keys.DURATION, number)
    )


# Emitting

_as_key, _emit_key = Operation("as_key"), Operation("emit_key")


@comptime
def _is_told_by_sort_bytes(kind: Type) -> bool:
    def is_told(member: Type) -> bool:
        if member.cls in (tuple, LongTuple, list):
            return all(part is not JSON and _is_told_by_sort_bytes(part) for part in member.parts)
        return member.cls in (NoneType, int, str)

    return all(map(is_told, kind.members))


@implements(_as_key)
def _json_as_key(key: Json) -> Any:
    return key  # a list in it has no sort bytes here


@implements(_as_key)
def _tuple_as_key(key: tuple[Any, ...]) -> Any:
    items: Any = ()
    for item in key:
        items = (*items, _as_key(item))
    return make(type(key), *items)


@implements(_as_key)
def _list_as_key(key: list | LongTuple) -> Any:
    return tuple(_as_key(item) for item in key)


@implements(_as_key)
def _other_as_key(key: Member) -> Any:
    return key


@implements(_emit_key)
def _emit_one_key(pair: int, key: Member, destination: int) -> tuple[int, int]:
    """Where its packed form starts, and ends."""
    start = packing.end_sort_bytes(pair, put_key(pair + packing.PAIR_HEADER, key))
    is_told = destination == packing.TO_TABLE and _is_told_by_sort_bytes(type_of(key))
    return start, start if is_told else pack(start, _as_key(key))


def emit(key: Any, value: Any, destination: int) -> None:
    pair = machine().pairs.at
    if destination != packing.ANY_KEY:
        start, middle = _emit_key(pair, key, destination)
    else:
        store32(pair, 0)
        middle = pack(start := pair + packing.PAIR_HEADER, key)
    packing.end_pair(pair, start, middle, pack(middle, value))


emit_pair, emit_all = Operation("emit_pair"), Operation("emit_all")


@implements(emit_pair)
def _emit_pair(pair: Tuple | list, destination: int) -> None:
    require(len(pair) == 2)
    emit(pair[0], pair[1], destination)


@implements(emit_pair)
def _emit_row(row: dict[Any, Any] | Row, destination: int) -> None:
    if destination != packing.ANY_KEY:
        emit(None, row, destination)
    else:
        store32(pair := machine().pairs.at, 0)
        middle = put_tag(put_tag(start := pair + packing.PAIR_HEADER, extensions.ROW_KEY), packing.NONE)
        packing.end_pair(pair, start, middle, pack(middle, row))


@implements(emit_pair)
def _emit_no_pair(pair: Member, destination: int) -> None:
    bail("emits something that is not a pair")


@implements(emit_all)
def _emit_all(result: Member, destination: int) -> None:
    if isinstance(result, tuple | str | bytes | dict | int | float):
        bail("returns something that is not a list of pairs")
    if result is not None:
        for pair in result:
            emit_pair(pair, destination)


@implements(emit_all)
def _emit_all_converted(result: Member, destination: int, write: Any) -> None:
    if result is not None:
        for key, value in result:
            emit_pair(write(key, value), destination)


def add_to_counter(group: str, name: str, amount: int) -> None:
    start = machine().pairs.at
    loops.count(text_at(start, pack(start, (group, name)) - start, 0), amount)


class JobContext:
    """Its fields are the step's settings, and where its pairs go."""

    stands_for = object

    def write(self, key: Any, value: Any) -> None:
        emit(key, value, fields(self)[1])

    def count(self, group: Any, name: Any, n: Any = 1) -> None:
        add_to_counter(str(group), str(name), index(n))

    @property
    def conf(self) -> Any:
        return fields(self)[0]

    @property
    def input_file(self) -> Any:
        return unpack(machine().file, _OPTIONAL_TEXT)[0]
