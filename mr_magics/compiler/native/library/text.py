"""The operators and methods of `str` and `bytes`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from mr_magics.compiler.native.library.comparing import are_one_class
from mr_magics.compiler.native.library.lists import slice_steps
from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    as_bytes,
    as_text,
    fields,
    is_known,
    item_type,
    require,
    size,
    text_at,
    type_of,
)
from mr_magics.compiler.native.lowering.rules import (
    Operation,
    comptime,
    declared_type,
    each,
    implements,
    in_python,
    pure,
)
from mr_magics.compiler.native.lowering.types import BYTES, STR, LongTuple
from mr_magics.compiler.native.runtime import machine, text, unicode
from mr_magics.compiler.native.runtime.containers import push
from mr_magics.compiler.native.runtime.machine import piece
from mr_magics.compiler.native.runtime.text import LEFT, RIGHT

Text = str | bytes
_END = 2**62
_BYTE_SPACES = " \t\n\r\v\f"
_BYTES_LIST = declared_type(list[bytes])

_beside = Operation("beside")
"""`_beside(subject, other)` is the other as text, if it is of the subject's class."""


def methods(*names: str) -> list[Any]:
    return [getattr(cls, name) for name in names for cls in (str, bytes)]


@implements(_beside)
def _same_class(subject: Text, other: Text) -> str:
    if not are_one_class(type_of(subject), type_of(other)):
        raise TypeError
    return as_text(other)


def _like(subject: Text, result: str) -> Any:
    return result if isinstance(subject, str) else as_bytes(result)


def _all_like(subject: Text, results: list[str]) -> Any:
    return results if isinstance(subject, str) else [as_bytes(result) for result in results]


# Operators


@implements(len)
def _length(subject: Text) -> int:
    return text.length(as_text(subject))


@implements(operator.add, operator.concat)
def _concatenated(a: Text, b: Text) -> Any:
    return _like(a, text.concatenate(as_text(a), _beside(a, b)))


@implements(operator.mul)
def _repeated(subject: Text, times: int) -> Any:
    return _like(subject, text.repeat(as_text(subject), times))


@implements(operator.mul)
def _repeated_first(times: int, subject: Text) -> Any:
    return subject * times


@implements(operator.contains)
def _contains(subject: Text, part: Text) -> bool:
    return text.find(as_text(subject), _beside(subject, part), 0) >= 0


@implements(operator.getitem)
def _character(subject: Text, index: int) -> Any:
    character = text.character(as_text(subject), index)
    return character if isinstance(subject, str) else machine.byte(character, 0)


@implements(operator.getitem)
def _part(subject: Text, bounds: slice) -> Any:
    start, stop, step = fields(bounds)
    if step is None:
        return _like(subject, _cut(as_text(subject), start, stop))
    return _like(subject, text.stepped(as_text(subject), *slice_steps(bounds, len(subject))))


_cut = Operation("cut")


@implements(_cut)
def _between(subject: str, start: int | None, stop: int | None) -> str:
    return text.cut(subject, 0 if start is None else start, _END if stop is None else stop)


@implements(each)
def _characters(subject: Text) -> Iterator[Any]:
    offset = 0
    while offset < size(subject):
        character = text.character_at(as_text(subject), offset)
        offset += size(character)
        yield character if isinstance(subject, str) else machine.byte(character, 0)


@implements(ord)
def _code(character: Text) -> int:
    code, end = machine.decode(as_text(character), 0)
    require(end == size(character))
    return code


@implements(chr)
def _from_code(code: int) -> str:
    require(0 <= code < 0xD800 or 0xE000 <= code < 0x110000)
    start = machine.top()
    machine.write_character(code)
    return machine.written(start, code >= 0x80)


# Searching


def _window(subject: Text, start: Any, stop: Any, part: Any) -> str:
    if start is None and stop is None:
        return as_text(subject)
    window: str = _cut(as_text(subject), start, stop)
    # Whether an empty part is in an empty window depends on how the bounds cross.
    require(size(window) > 0 or (isinstance(part, Text) and size(part) > 0))
    return window


def _found(subject: Text, window: str, offset: int) -> int:
    return -1 if offset < 0 else text.index_of(as_text(subject), address(window) - address(subject) + offset)


@implements(*methods("find"))
def _find(subject: Text, part: Text, start: int | None = None, stop: int | None = None) -> int:
    window = _window(subject, start, stop, part)
    return _found(subject, window, text.find(window, _beside(subject, part), 0))


@implements(*methods("rfind"))
def _find_last(subject: Text, part: Text, start: int | None = None, stop: int | None = None) -> int:
    window = _window(subject, start, stop, part)
    return _found(subject, window, text.find_last(window, _beside(subject, part)))


def _certain(index: int) -> int:
    if index < 0:
        raise ValueError
    return index


@implements(*methods("index"))
def _index(subject: Text, *arguments: Any) -> int:
    return _certain(subject.find(*arguments))


@implements(*methods("rindex"))
def _last_index(subject: Text, *arguments: Any) -> int:
    return _certain(subject.rfind(*arguments))


@implements(*methods("count"))
def _count(subject: Text, part: Text, start: int | None = None, stop: int | None = None) -> int:
    return text.occurrences(_window(subject, start, stop, part), _beside(subject, part))


@implements(*methods("startswith"))
def _starts_with(
    subject: Text, part: Text | tuple | LongTuple, start: int | None = None, stop: int | None = None
) -> bool:
    window = _window(subject, start, stop, part)
    for one in (part,) if isinstance(part, Text) else part:
        if text.has_at(window, _beside(subject, one), 0):
            return True
    return False


@implements(*methods("endswith"))
def _ends_with(
    subject: Text, part: Text | tuple | LongTuple, start: int | None = None, stop: int | None = None
) -> bool:
    window = _window(subject, start, stop, part)
    for one in (part,) if isinstance(part, Text) else part:
        ending = _beside(subject, one)
        if text.has_at(window, ending, size(window) - size(ending)):
            return True
    return False


# Cutting


def _stripping(name: str, sides: int) -> None:
    @implements(*methods(name))
    def strip(subject: Text, characters: Text | None = None) -> Any:
        if characters is None and isinstance(subject, str):
            return text.strip_spaces(subject, sides)
        unwanted = _BYTE_SPACES if characters is None else _beside(subject, characters)
        return _like(subject, text.strip_characters(as_text(subject), unwanted, sides))


_stripping("strip", LEFT | RIGHT)
_stripping("lstrip", LEFT)
_stripping("rstrip", RIGHT)


@implements(*methods("removeprefix"))
def _without_prefix(subject: Text, part: Text) -> Any:
    return _like(subject, piece(as_text(subject), size(part) * _starts_with(subject, part), size(subject)))


@implements(*methods("removesuffix"))
def _without_suffix(subject: Text, part: Text) -> Any:
    return _like(subject, piece(as_text(subject), 0, size(subject) - size(part) * _ends_with(subject, part)))


@implements(*methods("split"), keywords=True)
def _split(subject: Text, /, sep: Text | None = None, maxsplit: int = -1) -> Any:
    if sep is None:
        if isinstance(subject, bytes):  # fewer characters are spaces to it
            require(text.find(as_text(subject), "\x1c", 0) & text.find(as_text(subject), "\x1d", 0) < 0)
            require(text.find(as_text(subject), "\x1e", 0) & text.find(as_text(subject), "\x1f", 0) < 0)
            require(maxsplit < 0)
        return _all_like(subject, text.split_words(as_text(subject), maxsplit))
    separator = _beside(subject, sep)
    if is_known(sep) and is_known(maxsplit) and size(separator) == 1 and maxsplit < 0:
        return _all_like(subject, text.split_on_byte(as_text(subject), ord(sep)))
    return _all_like(subject, text.split_on(as_text(subject), separator, maxsplit))


@implements(*methods("rsplit"), keywords=True)
def _split_from_right(subject: Text, /, sep: Text, maxsplit: int = -1) -> Any:
    return _all_like(subject, text.split_from_right(as_text(subject), _beside(subject, sep), maxsplit)[::-1])


def _around(subject: Text, separator: Text, offset: int, missing: int) -> Any:
    if not separator:
        raise ValueError
    whole, start = as_text(subject), missing if offset < 0 else offset
    end = start if offset < 0 else start + size(separator)
    return (
        _like(subject, piece(whole, 0, start)),
        _like(subject, piece(whole, start, end)),
        _like(subject, piece(whole, end, size(whole))),
    )


@implements(*methods("partition"))
def _partition(subject: Text, separator: Text) -> Any:
    return _around(
        subject, separator, text.find(as_text(subject), _beside(subject, separator), 0), size(subject)
    )


@implements(*methods("rpartition"))
def _partition_from_right(subject: Text, separator: Text) -> Any:
    return _around(subject, separator, text.find_last(as_text(subject), _beside(subject, separator)), 0)


# Building


@implements(*methods("join"))
def _join(separator: Text, parts: Any) -> Any:
    if isinstance(separator, str) and isinstance(parts, list) and _is_list_of_text(parts):
        return text.join(separator, parts)
    pieces = text.new_texts()
    for part in parts if isinstance(parts, list | tuple) else list(parts):  # Python takes them all first
        push(pieces, _beside(separator, part))
    return _like(separator, text.join(as_text(separator), pieces))


def _is_list_of_text(parts: Any) -> bool:
    return type_of(parts).width == 1 and item_type(parts) is STR


@implements(*methods("replace"))
def _replaced(subject: Text, old: Text, new: Text, count: int = -1) -> Any:
    if not old:
        return in_python(type(subject).replace, type_of(subject), (subject, old, new, count))
    return _like(subject, text.replace(as_text(subject), _beside(subject, old), _beside(subject, new), count))


@comptime
def _byte_table(table: Any) -> bytes | None:
    """If it changes only ASCII, each character to one such or to none."""
    if type(table) is not dict or not all(type(code) is int and 0 <= code < 128 for code in table):
        return None
    changed = [chr(code).translate(table) for code in range(128)]
    if not all(len(new) <= 1 and new.isascii() for new in changed):
        return None
    return bytes([*(ord(new) if new else 255 for new in changed), *range(128, 256)])


@implements(str.translate)
def _translated(subject: str, table: Any) -> str:
    if is_known(table) and _byte_table(table) is not None:
        return text.translate(subject, as_text(_byte_table(table)))
    pieces = text.new_texts()
    for character in subject:
        push(pieces, _translation(table.get(ord(character), character)))
    return text.join("", pieces)


_translation = Operation("translation")


@implements(_translation)
def _translation_as_text(new: int | str | None) -> str:
    return "" if new is None else chr(new) if isinstance(new, int) else new


def padded(subject: Text, filler: Text, before: int, after: int) -> Any:
    require(size(_beside(subject, filler)) == 1)
    return _like(subject, text.pad(as_text(subject), ord(filler), before, after))


@implements(str.ljust)
def _left_justified(subject: str, width: int, filler: str = " ") -> Any:
    return padded(subject, filler, 0, width - len(subject))


@implements(str.rjust)
def _right_justified(subject: str, width: int, filler: str = " ") -> Any:
    return padded(subject, filler, width - len(subject), 0)


@implements(str.zfill)
def _zero_filled(subject: str, width: int) -> Any:
    if machine.peek(subject, 0) not in (43, 45):
        return subject.rjust(width, "0")
    return subject[0] + subject[1:].rjust(width - 1, "0")


# Case and classes


@implements(*methods("lower"))
def _lower(subject: Text) -> Any:
    return _like(subject, unicode.lower(as_text(subject)))


@implements(*methods("upper"))
def _upper(subject: Text) -> Any:
    return _like(subject, unicode.upper(as_text(subject)))


@implements(*methods("isascii"))
def _is_ascii(subject: Text) -> bool:
    return text.is_ascii(as_text(subject))


@implements(str.casefold)
def _folded(subject: str) -> Any:
    return subject.lower() if subject.isascii() else in_python(str.casefold, STR, (subject,))


@implements(str.title)
def _title(subject: str) -> Any:
    return unicode.title(subject, True) if subject.isascii() else in_python(str.title, STR, (subject,))


@implements(str.capitalize)
def _capitalized(subject: str) -> Any:
    return unicode.title(subject, False) if subject.isascii() else in_python(str.capitalize, STR, (subject,))


@implements(str.islower)
def _is_lower(subject: str) -> bool:
    return unicode.is_in_case(subject, False)


@implements(str.isupper)
def _is_upper(subject: str) -> bool:
    return unicode.is_in_case(subject, True)


def _class_test(number: int, name: str) -> None:
    empty = getattr("", name)()

    @implements(getattr(str, name))
    def test(subject: str) -> bool:
        return unicode.all_in_class(subject, number) or (empty and not subject)


for _number, _name in enumerate(unicode.CLASSES):
    _class_test(_number, _name)


# Encodings


@implements(str.encode, keywords=True)
def _encoded(subject: str, /, encoding: str = "utf-8", errors: str = "strict") -> Any:
    if is_known(encoding) and _keeps_ascii(encoding) and (_is_utf8(encoding) or subject.isascii()):
        return as_bytes(text_at(address(subject), size(subject), 0))
    return in_python(str.encode, BYTES, (subject, encoding, errors))


@implements(bytes.decode, keywords=True)
def _decoded(data: bytes, /, encoding: str = "utf-8", errors: str = "strict") -> Any:
    if is_known(encoding) and _keeps_ascii(encoding) and data.isascii():
        return as_text(data)
    return in_python(bytes.decode, STR, (data, encoding, errors))


@comptime
def _is_utf8(encoding: str) -> bool:
    return encoding.lower() in ("utf-8", "utf8")


@comptime
def _keeps_ascii(encoding: str) -> bool:
    return _is_utf8(encoding) or encoding.lower() in ("ascii", "latin-1", "latin1", "iso-8859-1", "cp1252")


pure(str, str.center, str.expandtabs, str.swapcase, bytes.hex)
pure(dict[int, int | str | None], str.maketrans)
pure(bytes, bytes, bytes.fromhex, bytes.translate, bytes.title, bytes.capitalize, bytes.swapcase)
pure(bytes, bytes.zfill, bytes.ljust, bytes.rjust, bytes.center)
pure(list[str], str.splitlines, str.rsplit)
pure(list[bytes], bytes.splitlines, bytes.rsplit)
pure(bool, *methods("istitle"), str.isidentifier, bytes.islower, bytes.isupper)
pure(bool, bytes.isalpha, bytes.isalnum, bytes.isdigit, bytes.isspace)
