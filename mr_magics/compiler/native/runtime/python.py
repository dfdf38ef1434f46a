"""Python objects, to and from the packed format, and calls into Python.

All but `ask_python` need the GIL. Where Python has raised, they bail, and ctypes raises that in the caller.
"""

from __future__ import annotations

import ctypes
from types import NoneType

from mr_magics.compiler.native import extensions
from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    bits_of,
    c_function,
    float_of,
    load,
    load8,
    load32,
    object_address,
    raise_status,
    require,
    size,
    store,
    store32,
    succeeds,
    text_at,
)
from mr_magics.compiler.native.lowering.rules import BAIL, EXCEPTIONS, entry, native
from mr_magics.compiler.native.runtime import packing
from mr_magics.compiler.native.runtime.containers import (
    HashedHeader,
    add_entry,
    find_entry,
    hash_text,
    mix,
    new_dict,
)
from mr_magics.compiler.native.runtime.machine import allocate, machine, move, swap_arena
from mr_magics.compiler.native.runtime.packing import (
    PAIR_HEADER,
    end_pair,
    end_sort_bytes,
    is_extension,
    is_integer,
    is_text,
    make_room,
    put_float,
    put_header,
    put_integer,
    put_tag,
    put_text,
    take_header,
    take_integer,
    take_text,
)
from mr_magics.compiler.native.runtime.shuffle import keys
from mr_magics.compiler.native.runtime.text import same
from mr_magics.core.columns import ROW
from mr_magics.core.pickling import freeze

_TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
_DEEPEST = 40
_RAISED = tuple(EXCEPTIONS.items())

keep, release = c_function("Py_IncRef", NoneType), c_function("Py_DecRef", NoneType)
lock_gil, unlock_gil = c_function("PyGILState_Ensure", int, 32), c_function("PyGILState_Release", NoneType)
raised, clear_error = c_function("PyErr_Occurred", int), c_function("PyErr_Clear", NoneType)
call_object, next_item = c_function("PyObject_CallObject", int), c_function("PyIter_Next", int)
new_integer, new_float = c_function("PyLong_FromLongLong", int), c_function("PyFloat_FromDouble", int)
new_text, new_bytes = (
    c_function("PyUnicode_FromStringAndSize", int),
    c_function("PyBytes_FromStringAndSize", int),
)
new_tuple, new_list, new_mapping = (c_function(f"Py{name}_New", int) for name in ("Tuple", "List", "Dict"))
set_in_tuple, set_in_list, set_in_dict = (
    c_function(f"Py{n}_SetItem", int, 32) for n in ("Tuple", "List", "Dict")
)
tuple_item, list_item = c_function("PyTuple_GetItem", int), c_function("PyList_GetItem", int)
append, next_entry = c_function("PyList_Append", int, 32), c_function("PyDict_Next", int, 32)
integer_in, float_in = c_function("PyLong_AsLongLongAndOverflow", int), c_function("PyFloat_AsDouble", float)
text_in, bytes_in = c_function("PyUnicode_AsUTF8AndSize", int), c_function("PyBytes_AsString", int)


def _made(thing: int) -> int:
    require(thing != 0)
    return thing


def _kept(thing: int) -> int:
    keep(thing)
    return thing


def _type(thing: int) -> int:
    return load(thing + _TYPE_OFFSET)


def _length(thing: int) -> int:
    """Of a tuple, a list or bytes, in which it follows the type."""
    return load(thing + _TYPE_OFFSET + 8)


def _spare() -> int:
    """Words for C to write a result in."""
    return machine().arena.end


def _call(function: int, argument: int) -> int:
    set_in_tuple(arguments := _made(new_tuple(1)), 0, _kept(argument))
    result = call_object(function, arguments)
    release(arguments)
    return _made(result)


@native
def to_python(at: int) -> tuple[int, int]:
    """A new reference."""
    tag = load8(at)
    if is_text(tag):
        text, at = take_text(at)
        return _made(new_text(address(text), size(text))), at
    if is_integer(tag):
        number, at = take_integer(at)
        return _made(new_integer(number)), at
    if tag == packing.FLOAT:
        return _made(new_float(float_of(load(at + 1)))), at + 9
    if tag == packing.NONE:
        return _kept(object_address(None)), at + 1
    if tag < packing.FLOAT:
        return _kept(object_address(True) if tag == packing.TRUE else object_address(False)), at + 1
    if tag == packing.BYTES:
        return _made(new_bytes(at + 5, load32(at + 1))), at + 5 + load32(at + 1)
    if tag == packing.LIST:
        return list_of(at + 5, load32(at + 1))
    if tag == packing.DICT:
        return _dict_of(at + 5, load32(at + 1))
    if is_extension(tag):
        value, at = to_python(at + 1)
        set_in_tuple(arguments := _made(new_tuple(2)), 0, new_integer(tag))
        set_in_tuple(arguments, 1, value)
        thing = call_object(object_address(extensions.revive), arguments)
        release(arguments)
        return _made(thing), at
    count, at = take_header(at, packing.TUPLE)
    thing, place = _made(new_tuple(count)), 0
    while place < count:
        item, at = to_python(at)
        set_in_tuple(thing, place, item)
        place += 1
    return thing, at


@native
def list_of(at: int, count: int) -> tuple[int, int]:
    thing, place = _made(new_list(count)), 0
    while place < count:
        item, at = to_python(at)
        set_in_list(thing, place, item)
        place += 1
    return thing, at


def _dict_of(at: int, count: int) -> tuple[int, int]:
    thing = _made(new_mapping())
    while count:
        key, at = to_python(at)
        value, at = to_python(at)
        status = set_in_dict(thing, key, value)
        release(key)
        release(value)
        require(status == 0)
        count -= 1
    return thing, at


def give(results: int, thing: int) -> None:
    """Appends a new reference to a list."""
    status = append(results, thing)
    release(thing)
    require(status == 0)


@entry
def unpack_values(at: int, count: int, results: int) -> int:
    """Appends them to a list, and returns where they end."""
    while count:
        thing, at = to_python(at)
        give(results, thing)
        count -= 1
    return at


# From Python. Inside a list or a dict, whatever a pickle would keep and packing would lose raises
# `ValueError`: an object met twice, or one that must be pickled. The outermost is then pickled whole.


@native
def from_python(at: int, thing: int) -> int:
    before = machine().arena.at
    try:
        end = _put(at, thing, 0, 0)
    except ValueError:
        end = _put_pickled(at, thing)
    machine().arena.at = before
    return end


def _put_pickled(at: int, thing: int) -> int:
    frozen = _call(object_address(freeze), thing)
    at = _put(put_tag(at, extensions.PICKLE), frozen, 0, 0)
    release(frozen)
    return at


@native
def _put(at: int, thing: int, depth: int, seen: int) -> int:
    """`seen` is 0 outside mutable things, and else the address of a word for a dict of those met."""
    kind, spare = _type(thing), _spare()
    make_room(at, 0)
    if kind == object_address(str):
        if data := text_in(thing, spare):
            return put_text(at, text_at(data, load(spare), 1))
        clear_error()  # it has a lone surrogate
    elif kind == object_address(int):
        number = integer_in(thing, spare)
        if not load32(spare):
            return put_integer(at, number)
    elif kind == object_address(float):
        return put_float(at, bits_of(float_in(thing)))
    elif thing == object_address(None):
        return put_tag(at, packing.NONE)
    elif thing == object_address(ROW):
        return put_tag(put_tag(at, extensions.ROW_KEY), packing.NONE)
    elif kind == object_address(bool):
        return put_tag(at, packing.FALSE + (thing == object_address(True)))
    elif kind == object_address(bytes):
        return _put_bytes(at, thing)
    if depth > _DEEPEST:
        raise ValueError
    if kind == object_address(tuple):
        at, place = put_header(at, packing.TUPLE, _length(thing)), 0
        while place < _length(thing):
            at, place = _put(at, tuple_item(thing, place), depth + 1, seen), place + 1
        return at
    if seen:
        return _put_other(at, thing, depth, seen)
    store(seen := allocate(8), 0)
    try:
        return _put_other(at, thing, -1, seen)
    except ValueError:
        return _put_pickled(at, thing)


def _put_bytes(at: int, thing: int) -> int:
    length = _length(thing)
    make_room(at, length)
    move(put_header(at, packing.BYTES, length), bytes_in(thing), length)
    return at + 5 + length


def _need(length: int) -> None:
    if machine().arena.end - machine().arena.at < length:
        raise ValueError


def _meet(thing: int, seen: int) -> None:
    _need(1024)
    if load32(thing) > 1:  # its references
        store(seen, load(seen) or new_dict())
        _need(128 * HashedHeader.from_address(load(seen)).length)
        if find_entry(HashedHeader.from_address(load(seen)), mix(thing), 8):
            raise ValueError
        add_entry(HashedHeader.from_address(load(seen)), mix(thing), 8)


@native
def _put_other(at: int, thing: int, depth: int, seen: int) -> int:
    """At depth -1 it is the outermost mutable thing."""
    start, count, kind = at, 0, _type(thing)
    if kind != object_address(list) and kind != object_address(dict):
        return _put_described(at, thing, depth, seen)
    if depth >= 0:
        _meet(thing, seen)
    at += 5
    if kind == object_address(list):
        while count < _length(thing):
            at, count = _put(at, list_item(thing, count), depth + 1, seen), count + 1
    else:
        store(cursor := allocate(24), 0)
        while next_entry(thing, cursor, cursor + 8, cursor + 16):
            at = _put(at, load(cursor + 8), depth + 1, seen)
            at, count = _put(at, load(cursor + 16), depth + 1, seen), count + 1
    put_header(start, packing.LIST if kind == object_address(list) else packing.DICT, count)
    return at


def _put_described(at: int, thing: int, depth: int, seen: int) -> int:
    described = _call(object_address(extensions.describe), thing)
    tag = integer_in(tuple_item(described, 0), _spare())
    try:
        if depth >= 0 and tag >= extensions.SET:
            if tag == extensions.PICKLE:
                raise ValueError
            _meet(thing, seen)
        at = _put(put_tag(at, tag), tuple_item(described, 1), depth + 1, seen)
    except ValueError:
        at = 0
    release(described)
    if not at:
        raise ValueError
    return at


@entry
def pack_values(items: int) -> None:
    """Adds each item of a list to the region for pairs."""
    place, pairs = 0, machine().pairs
    while place < _length(items):
        pairs.at, place = from_python(pairs.at, list_item(items, place)), place + 1


@native
def _put_plain_key(at: int, key: int, depth: int) -> int:
    """The sort bytes of a key that they say all about. 0 for any other."""
    kind, spare = _type(key), _spare()
    make_room(at, 0)
    if kind == object_address(str):
        if data := text_in(key, spare):
            return keys.put_text_key(at, text_at(data, load(spare), 1))
        clear_error()
    elif kind == object_address(int):
        number = integer_in(key, spare)
        return 0 if load32(spare) else keys.put_integer_key(at, number)
    elif key == object_address(None) or key == object_address(ROW):
        return put_tag(at, keys.NONE)
    elif (kind == object_address(tuple) or kind == object_address(list)) and depth < _DEEPEST:
        at, place = put_tag(at, keys.TUPLE), 0
        while at and place < _length(key):
            item = tuple_item(key, place) if kind == object_address(tuple) else list_item(key, place)
            at, place = _put_plain_key(at, item, depth + 1), place + 1
        return at and put_tag(at, keys.END)
    return 0


@entry
def add_pair(key: int, value: int, destination: int) -> None:
    """Where there is no room it bails, with nothing raised."""
    pair = machine().pairs.at
    start = pair + PAIR_HEADER
    if destination == packing.ANY_KEY:
        store32(pair, 0)
        middle = from_python(start, key)
    elif destination == packing.TO_TABLE and (end := _put_plain_key(start, key, 0)):
        middle = start = end_sort_bytes(pair, end)
    elif _type(key) == object_address(float) and -1e18 < float_in(key) < 1e18:
        start = end_sort_bytes(pair, keys.put_float_key(start, float_in(key)))
        middle = put_float(start, bits_of(float_in(key)))
    else:
        described = _call(object_address(extensions.describe_key), key)
        length = _length(tuple_item(described, 0))
        make_room(start, length)
        move(start, bytes_in(tuple_item(described, 0)), length)
        start = end_sort_bytes(pair, start + length)
        middle = from_python(start, tuple_item(described, 1))
        release(described)
    end_pair(pair, start, middle, from_python(middle, value))


@entry
def add_emitted(pairs: int, destination: int, enough: int, odd: int) -> int:
    """Takes from an iterator until the region has been filled up to `enough`. Returns 1 once it has ended.

    It stops early at anything but a tuple of two or a dict that fits, and appends that to the list `odd`.
    """
    while machine().pairs.at < enough:
        pair = next_item(pairs)
        if not pair:
            return 1
        if not _try_pair(pair, destination):
            give(odd, pair)
            return 0
        release(pair)
    return 0


def _try_pair(pair: int, destination: int) -> bool:
    """Python adds it again, to raise what went wrong."""
    if _type(pair) == object_address(tuple) and _length(pair) == 2:
        key, value = tuple_item(pair, 0), tuple_item(pair, 1)
    elif _type(pair) == object_address(dict):
        key, value = object_address(ROW), pair
    else:
        return False
    if succeeds(add_pair, key, value, destination):
        return True
    clear_error()
    return False


# Calls


@native
def ask_python(function: int, start: int, end: int) -> int:
    """The packed result of a pure function for the packed tuple of its arguments. Answers are remembered."""
    question = text_at(start, end - start, 0)
    hashed, memo = hash_text(question) ^ mix(function), HashedHeader.from_address(machine().memo)
    found = find_entry(memo, hashed, 32)
    if not found:
        swap_arena(machine().answers)
        state = lock_gil()
        is_answered = succeeds(_remember, function, question, hashed)
        clear_error()
        unlock_gil(state)
        swap_arena(machine().answers)
        require(is_answered)
        found = find_entry(memo, hashed, 32)
    require(same(text_at(load(found + 8), load(found + 16), 0), question))
    raise_status(load(found + 24))
    return load(found + 8) + size(question)


@native
def _remember(function: int, question: str, hashed: int) -> None:
    """An entry has the question's address and size, and a status. The answer follows the question."""
    end, status = address(question) + size(question), 0
    arguments = to_python(address(question))[0]
    answer = call_object(function, arguments)
    release(arguments)
    if answer:
        end = from_python(end, answer)
        release(answer)
    else:
        status = BAIL
        for exception, number in _RAISED:
            if raised() == object_address(exception):
                status = number
    move(kept := allocate(end - address(question)), address(question), end - address(question))
    found = add_entry(HashedHeader.from_address(machine().memo), hashed, 32)
    store(found + 8, kept)
    store(found + 16, size(question))
    store(found + 24, status)


@entry
def forget_answers() -> None:
    machine().answers.at = machine().answers.start
    swap_arena(machine().answers)
    machine().memo = new_dict()
    swap_arena(machine().answers)
