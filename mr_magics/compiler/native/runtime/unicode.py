"""Classes and cases of characters. Python is asked once about each character, so the answers are its own."""

from __future__ import annotations

from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    lasting_memory,
    load,
    load8,
    pick,
    shift_down,
    size,
    store,
    store8,
    text_at,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import in_python, native
from mr_magics.compiler.native.lowering.types import INT, STR
from mr_magics.compiler.native.runtime.machine import (
    HIGH_BITS,
    LOW_BITS,
    byte,
    decode,
    first_bytes,
    machine,
    take,
    top,
    write_character,
    written,
)
from mr_magics.compiler.native.runtime.packing import TUPLE, put_header, put_integer, take_integer
from mr_magics.compiler.native.runtime.python import ask_python

CLASSES = ("isalpha", "isalnum", "isdecimal", "isdigit", "isnumeric", "isspace", "isprintable")
_LOWER, _UPPER, _TITLE, _IS_ODD, _KNOWN = (1 << len(CLASSES) + bit for bit in range(5))
_LOWER_AT, _UPPER_AT, _CODE = 16, 40, (1 << 21) - 1
PLANE = 1 << 16


def describe(code: int) -> int:
    """A bit for each of its classes, and its other cases. One whose case is not that simple is odd."""
    character = chr(code)
    lower, upper = character.lower(), character.upper()
    facts = [getattr(character, name)() for name in CLASSES]
    facts += character.islower(), character.isupper(), character.istitle() and not character.isupper()
    facts += len(lower + upper) > 2 or character == "Σ", True
    return (
        sum(fact << bit for bit, fact in enumerate(facts))
        | ord(lower[0]) << _LOWER_AT
        | ord(upper[0]) << _UPPER_AT
    )


def _facts(code: int) -> int:
    table = lasting_memory("characters", 8 * PLANE)
    if code < PLANE and (facts := load(table + 8 * code)):
        return facts
    return _learn(code)


@native
def _learn(code: int) -> int:
    facts: int = in_python(describe, INT, (code,))
    if code < PLANE:
        store(lasting_memory("characters", 8 * PLANE) + 8 * code, facts)
    return facts


def characters(text: str) -> Any:
    offset = 0
    while offset < size(text):
        code, offset = decode(text, offset)
        yield code


@native
def all_in_class(text: str, number: int) -> bool:
    for code in characters(text):
        if not _facts(code) >> number & 1:
            return False
    return size(text) > 0


@native
def is_in_case(text: str, is_upper: bool) -> bool:
    seen = 0
    for code in characters(text):
        seen |= _facts(code)
    return seen & (_LOWER | _UPPER | _TITLE) == pick(is_upper, _UPPER, _LOWER)


def _change_ascii(text: str, first: int) -> int:
    """Copies it with the 26 letters from `first` in their other case. Returns the high bits that it saw."""
    at, offset, seen = take(machine().arena, size(text)), 0, 0
    while True:
        word = first_bytes(load(address(text) + offset), size(text) - offset)
        low = word & ~HIGH_BITS
        letters = (low + LOW_BITS * (0x80 - first) ^ low + LOW_BITS * (0x80 - first - 26)) & ~word & HIGH_BITS
        store(at + offset, word ^ shift_down(letters, 2))
        offset, seen = offset + 8, seen | word
        if offset >= size(text):
            return seen & HIGH_BITS


def _changed(text: str, first: int, place: int, method: Any) -> str:
    start = top()
    if not _change_ascii(text, first) or not wideness(text):
        return text_at(start, size(text), 0)
    machine().arena.at = start
    for code in characters(text):
        facts = _facts(code)
        if facts & _IS_ODD and (place == _UPPER_AT or code != 0xDF):
            return in_python(method, STR, (text,))
        write_character(facts >> place & _CODE)
    return written(start, 1)


@native
def lower(text: str) -> str:
    return _changed(text, 65, _LOWER_AT, str.lower)


@native
def upper(text: str) -> str:
    return _changed(text, 97, _UPPER_AT, str.upper)


@native
def title(text: str, every_word: bool) -> str:
    """Of ASCII. Without `every_word`, it capitalizes."""
    start, offset, begins = take(machine().arena, size(text)), 0, True
    while offset < size(text):
        code = byte(text, offset)
        is_letter = 97 <= code | 32 <= 122
        store8(start + offset, pick(is_letter, pick(begins, code & ~32, code | 32), code))
        offset, begins = offset + 1, every_word and not is_letter
    return text_at(start, size(text), 0)


def _ask(test: int, code: int) -> int:
    start = machine().pairs.at
    return take_integer(ask_python(test, start, put_integer(put_header(start, TUPLE, 1), code)))[0]


@native
def is_member(at: int, table: int, test: int) -> tuple[bool, int]:
    """Whether the wide character there passes a Python function, and where the next one starts.

    The table has a byte for each character of the first plane: 0 until it is known, and then 1 or 2.
    """
    code, length = decode(text_at(at, 4, 1), 0)
    answer = load8(table + code) if code < PLANE else 0
    if not answer:
        answer = 1 + _ask(test, code)
        if code < PLANE:
            store8(table + code, answer)
    return answer == 2, at + length
