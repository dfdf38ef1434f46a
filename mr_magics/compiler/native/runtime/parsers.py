"""JSON, and a line of CSV, as the standard library reads them; and text as JSON writes it."""

from __future__ import annotations

from json import JSONDecodeError
from typing import Any, NoReturn

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    below,
    bits_of,
    bytes_within,
    container,
    float_of,
    load,
    pick,
    require,
    size,
    store_value,
    text_at,
    trailing_zeros,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import in_python, native
from mr_magics.compiler.native.lowering.types import FLOAT, INT, JSON, JSON_DICT, JSON_LIST, STR, Json
from mr_magics.compiler.native.runtime.containers import (
    add_entry,
    find_entry,
    hash_text,
    header,
    new_dict,
    new_header,
    push,
)
from mr_magics.compiler.native.runtime.machine import (
    allocate,
    byte,
    decode,
    peek,
    piece,
    top,
    write,
    write_byte,
    write_character,
    written,
)
from mr_magics.compiler.native.runtime.numbers import COMMA, MINUS, POINT, ZERO, digits, is_digit, read_float
from mr_magics.compiler.native.runtime.text import has_at, new_texts, same, split_on_byte

QUOTE, BACKSLASH, COLON, OPEN_LIST, CLOSE_LIST, OPEN_DICT, CLOSE_DICT, SPACE = b'"\\:[]{} '
ALL = -1
DEEPEST = 48
_ENTRY = 8 * (1 + STR.width + JSON.width)
_FIRST_ENTRIES = 8
_ESCAPES = (*zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True),)
_WORDS = (("null", None), ("true", True), ("false", False))
_NOT_NUMBERS = (("NaN", float("nan")), ("Infinity", float("inf")), ("-Infinity", float("-inf")))


def next_of(text: str, offset: int, *bounds: int) -> int:
    """Where the next byte in one of these ranges is, or else the text's end."""
    while offset < size(text):
        if found := bytes_within(address(text) + offset, *bounds):
            offset += trailing_zeros(found) >> 2
            break
        offset += 16
    return pick(offset < size(text), offset, size(text))


# JSON


def _refuse() -> NoReturn:
    raise JSONDecodeError("", "", 0)  # compiled code never sees an exception's text


def _token(text: str, offset: int) -> tuple[int, int]:
    """The next byte that is not a space, and where it is."""
    while (code := peek(text, offset)) <= SPACE and below(code, 64) and 0x100002600 >> code & 1:
        offset += 1
    return code, offset


@native
def parse_json(text: str) -> Json:
    return parse_fields(text, ALL)


@native
def parse_fields(text: str, wanted: int) -> Json:
    """Of an object it builds only the fields whose `name_bit` is wanted. With none, it only checks."""
    value, end = _value(text, 0, 0, wanted)
    if _token(text, end)[1] < size(text):
        _refuse()
    return value


def name_bit(length: int, first: int, last: int) -> int:
    """From a name's length and its outer bytes, or -1 for those if it is empty. Names may share a bit."""
    return 1 << (length + 3 * first + 5 * last & 63)


def _value(text: str, offset: int, depth: int, wanted: int) -> tuple[Any, int]:
    code, offset = _token(text, offset)
    if code == QUOTE:
        return _string(text, offset + 1)
    if is_digit(code) or (code == MINUS and is_digit(peek(text, offset + 1))):
        return _number(text, offset, wanted)
    return _other(text, offset, depth, wanted)


@native
def _other(text: str, offset: int, depth: int, wanted: int) -> tuple[Json, int]:
    require(depth < DEEPEST)
    if peek(text, offset) == OPEN_DICT:
        return _dict(text, offset + 1, depth + 1, wanted)
    if peek(text, offset) == OPEN_LIST:
        return _list(text, offset + 1, depth + 1, pick(wanted, ALL, 0))
    for word, value in (*_WORDS, *_NOT_NUMBERS):
        if has_at(text, word, offset):
            return value, offset + size(word)
    _refuse()


def _list(text: str, offset: int, depth: int, wanted: int) -> tuple[Any, int]:
    items = container(JSON_LIST, new_header(4, 8 * JSON.width) if wanted else 0)
    code, offset = _token(text, offset)
    if code == CLOSE_LIST:
        return items, offset + 1
    while True:
        value, offset = _value(text, offset, depth, wanted)
        if wanted:
            push(items, value)
        code, offset = _token(text, offset)
        if code != COMMA:
            return items, _after(code, CLOSE_LIST, offset)
        offset += 1


def _after(code: int, expected: int, offset: int) -> int:
    if code != expected:
        _refuse()
    return offset + 1


def _dict(text: str, offset: int, depth: int, wanted: int) -> tuple[Any, int]:
    result = container(JSON_DICT, new_dict() if wanted else 0)
    entries, seen = header(result), 0
    if wanted:
        entries.items, entries.capacity = allocate(_FIRST_ENTRIES * _ENTRY), _FIRST_ENTRIES
    code, offset = _token(text, offset)
    if code == CLOSE_DICT:
        return result, offset + 1
    while True:
        name, offset = _string(text, _after(code, QUOTE, offset))
        is_kept = wanted and wanted & name_bit(size(name), peek(name, 0), peek(name, size(name) - 1))
        code, offset = _token(text, offset)
        value, offset = _value(text, _after(code, COLON, offset), depth, pick(is_kept, ALL, 0))
        if is_kept:
            hashed = hash_text(name)
            # One bit for each name that has been seen spares nearly every search for a repeated one.
            entry = find_entry(entries, hashed, _ENTRY) if seen >> (hashed >> 8) & 1 else 0
            seen |= 1 << (hashed >> 8)
            if entry:
                require(same(name, text_at(load(entry + 8), load(entry + 16) >> 1, 0)))
            else:
                store_value(STR, (entry := add_entry(entries, hashed, _ENTRY)) + 8, name)
            store_value(JSON, entry + 24, value)
        code, offset = _token(text, offset)
        if code != COMMA:
            return result, _after(code, CLOSE_DICT, offset)
        code, offset = _token(text, offset + 1)


def _number(text: str, offset: int, wanted: int) -> tuple[Any, int]:
    is_negative = peek(text, offset) == MINUS
    start = offset + is_negative
    whole, end = digits(text, start, 0)
    if peek(text, start) == ZERO and end > start + 1:
        _refuse()
    if peek(text, end) != POINT and peek(text, end) | 32 != 101 and end - start <= 18:
        return pick(is_negative, -whole, whole), end
    return _long_number(text, offset, end, wanted)


@native
def _long_number(text: str, offset: int, whole_end: int, wanted: int) -> tuple[Json, int]:
    is_negative = peek(text, offset) == MINUS
    number, end = read_float(text, offset + is_negative)
    if end == whole_end:  # Python refuses integers of many hundred digits
        return in_python(int, INT, (piece(text, offset, end),)) if wanted or end - offset > 600 else 0, end
    if not is_digit(peek(text, end - 1)) or (
        peek(text, whole_end) == POINT and not is_digit(peek(text, whole_end + 1))
    ):
        _refuse()
    if number < 0 and wanted:
        return in_python(float, FLOAT, (piece(text, offset, end),)), end
    return float_of(bits_of(number) | is_negative << 63), end


def _string(text: str, start: int) -> tuple[str, int]:
    end = next_of(text, start, QUOTE, QUOTE, BACKSLASH, BACKSLASH, 0, 31)
    if peek(text, end) == QUOTE:
        return text_at(address(text) + start, end - start, wideness(text)), end + 1
    return _escaped_string(text, start)


@native
def _escaped_string(text: str, offset: int) -> tuple[str, int]:
    start, wide = top(), wideness(text)
    while True:
        end = next_of(text, offset, QUOTE, QUOTE, BACKSLASH, BACKSLASH, 0, 31)
        write(piece(text, offset, end))
        if peek(text, end) != BACKSLASH:
            return written(start, wide), _after(peek(text, end), QUOTE, end)
        code, offset = _escape(text, end + 1)
        write_character(code)
        wide |= code >= 0x80


def _escape(text: str, offset: int) -> tuple[int, int]:
    letter = peek(text, offset)
    for known, meaning in _ESCAPES:
        if letter == known:
            return meaning, offset + 1
    code = _hexadecimal(text, _after(letter, 117, offset))
    if not 0xD800 <= code < 0xE000:
        return code, offset + 5
    require(code < 0xDC00 and has_at(text, "\\u", offset + 5))  # UTF-8 has no lone surrogate
    low = _hexadecimal(text, offset + 7) - 0xDC00
    require(below(low, 0x400))
    return 0x10000 + (code - 0xD800 << 10) + low, offset + 11


@native
def _hexadecimal(text: str, offset: int) -> int:
    number = 0
    for place in (0, 1, 2, 3):
        code = peek(text, offset + place)
        if not is_digit(code) and not below((code | 32) - 97, 6):
            _refuse()
        number = number << 4 | pick(is_digit(code), code - ZERO, (code | 32) - 87)
    return number


@native
def quoted(text: str) -> str:
    start, offset = top(), 0
    write_byte(QUOTE)
    while (end := next_of(text, offset, QUOTE, QUOTE, BACKSLASH, BACKSLASH, 0, 31, 127, 255)) < size(text):
        write(piece(text, offset, end))
        code, offset = decode(text, end)
        if code > 0xFFFF:
            _write_escape(0xD800 + (code - 0x10000 >> 10))
            code = 0xDC00 + (code & 0x3FF)
        _write_escape(code)
    write(piece(text, offset, end))
    write_byte(QUOTE)
    return written(start, 0)


@native
def _write_escape(code: int) -> None:
    write_byte(BACKSLASH)
    for letter, meaning in _ESCAPES:
        if code == meaning:
            write_byte(letter)
            return
    write_byte(117)
    for shift in (12, 8, 4, 0):
        write_byte(byte("0123456789abcdef", code >> shift & 15))


# CSV


@native
def parse_row(line: str, delimiter: int, quote: int, skips_spaces: bool) -> list[str]:
    """Bails for a line break before the end, and for a quote that stays open. `quote` is 255 for none."""
    end = size(line)
    while peek(line, end - 1) == 10 or peek(line, end - 1) == 13:
        end -= 1
    line, offset = piece(line, 0, end), 0
    if (odd := next_of(line, 0, 10, 10, 13, 13, quote, quote)) == end > 0 and not skips_spaces:
        return split_on_byte(line, delimiter)
    require(next_of(line, odd, 10, 10, 13, 13) == end)
    row = new_texts(16)
    while end and offset <= end:
        while skips_spaces and peek(line, offset) == SPACE:
            offset += 1
        if peek(line, offset) == quote:
            field, offset = _quoted(line, offset + 1, delimiter, quote)
        else:
            field = piece(line, offset, offset := next_of(line, offset, delimiter, delimiter))
        push(row, field)
        offset += 1
    return row


def _quoted(line: str, offset: int, delimiter: int, quote: int) -> tuple[str, int]:
    end = next_of(line, offset, quote, quote)
    if end + 1 == size(line) or peek(line, end + 1) == delimiter:
        return piece(line, offset, end), end + 1
    start = top()
    while True:
        require(end < size(line))
        write(piece(line, offset, end))
        if peek(line, end + 1) != quote:
            break
        write_byte(quote)
        end = next_of(line, offset := end + 2, quote, quote)
    write(piece(line, end + 1, last := next_of(line, end + 1, delimiter, delimiter)))
    return written(start, wideness(line)), last


@native
def field_after(line: str, offset: int, skipped: int, delimiter: int, quote: int) -> tuple[str, int]:
    """Of a regular row: a field, after passing over some from `offset`; and where the next one starts."""
    while True:
        if peek(line, offset) == quote:
            field, end = _quoted(line, offset + 1, delimiter, quote)
        else:
            field = piece(line, offset, end := next_of(line, offset, delimiter, delimiter))
        if not skipped:
            return field, end + 1
        offset, skipped = end + 1, skipped - 1
