"""CPython's own hashes, which decide the order of a set."""

from __future__ import annotations

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    c_function,
    call_c,
    load,
    pick,
    shift_down,
    size,
    store32,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import native
from mr_magics.compiler.native.runtime.machine import allocate, machine
from mr_magics.compiler.native.runtime.text import is_ascii
from mr_magics.compiler.native.runtime.unicode import characters

_MODULUS = 2**61 - 1
_PRIME_1, _PRIME_2, TUPLE_START = 11400714785074694791, 14029467366897019727, 2870177450012600261

_hash_definition = c_function("PyHash_GetFuncDef", int)


def _legal(hashed: int) -> int:
    return pick(hashed == -1, -2, hashed)


def hash_integer(number: int) -> int:
    remainder = pick(number < 0, -number, number) % _MODULUS
    return _legal(pick(number < 0, -remainder, remainder))


def _hash_memory(start: int, length: int) -> int:
    return _legal(call_c(load(_hash_definition()), start, length)) if length else 0


@native
def hash_characters(text: str) -> int:
    """Python hashes them as it stores them: each in one, two or four bytes."""
    if not wideness(text) or is_ascii(text):
        return _hash_memory(address(text), size(text))
    widest, before = 0, machine().arena.at
    for code in characters(text):
        widest |= code
    width = pick(widest < 0x100, 1, pick(widest < 0x10000, 2, 4))
    at = start = allocate(4 * size(text))
    for code in characters(text):
        store32(at, code)
        at += width
    machine().arena.at = before
    return _hash_memory(start, at - start)


def with_item(hashed: int, item: int) -> int:
    """One round of a tuple's hash."""
    hashed += item * _PRIME_2
    return (hashed << 31 | shift_down(hashed, 33)) * _PRIME_1


def with_length(hashed: int, length: int) -> int:
    hashed += length ^ TUPLE_START ^ 3527539
    return pick(hashed == -1, 1546275796, hashed)
