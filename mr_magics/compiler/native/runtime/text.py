"""Searching, cutting and joining text, which is UTF-8. A piece of a text shares its bytes."""

from __future__ import annotations

import ctypes
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    below,
    bytes_within,
    container,
    count_ones,
    load,
    load8,
    pick,
    require,
    size,
    store,
    store8,
    swap_bytes,
    text_at,
    trailing_zeros,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import declared_type, native, struct
from mr_magics.compiler.native.runtime.containers import header, item_at, mix, new_header, push, reserve
from mr_magics.compiler.native.runtime.machine import (
    HIGH_BITS,
    NIBBLES,
    byte,
    compare_memory,
    decode,
    fill,
    find_byte,
    first_bytes,
    first_nibbles,
    is_continuation,
    machine,
    peek,
    piece,
    take,
    top,
    write,
    written,
)

TEXTS = declared_type(list[str])
LEFT, RIGHT = 1, 2
BOOKMARKS = 16
_SHORT = 64


@struct
class Bookmark(ctypes.Structure):
    """The last place found in a long, wide text, so that a loop over its indexes takes linear time."""

    record: int
    text: int
    size: int
    length: int
    index: int
    offset: int


BOOKMARK_BYTES = ctypes.sizeof(Bookmark)


def new_texts(capacity: int = 0) -> list[str]:
    return container(TEXTS, new_header(capacity, 16))


# Comparing


@native
def same(a: str, b: str) -> bool:
    if size(a) != size(b):
        return False
    if size(a) > 16:
        return compare_memory(address(a), address(b), size(a)) == 0
    first = first_bytes(load(address(a)) ^ load(address(b)), size(a))
    second = first_bytes(load(address(a) + 8) ^ load(address(b) + 8), pick(size(a) > 8, size(a) - 8, 0))
    return first | second == 0


@native
def order(a: str, b: str) -> int:
    """Negative, 0 or positive. The order of UTF-8 is that of the characters."""
    common = pick(size(a) < size(b), size(a), size(b))
    x, y = first_bytes(load(address(a)), common), first_bytes(load(address(b)), common)
    if x != y:
        return pick(below(swap_bytes(x), swap_bytes(y)), -1, 1)
    return (compare_memory(address(a), address(b), common) if common > 8 else 0) or size(a) - size(b)


@native
def has_at(text: str, part: str, offset: int) -> bool:
    return 0 <= offset <= size(text) - size(part) and same(piece(text, offset, offset + size(part)), part)


@native
def is_ascii(text: str) -> bool:
    at, left, seen = address(text), size(text), 0
    while left > 8:
        seen |= load(at)
        at, left = at + 8, left - 8
    return (seen | first_bytes(load(at), left)) & HIGH_BITS == 0


# Characters and bytes


def _count_characters(text: str) -> int:
    count, offset = size(text), 0
    while offset < size(text):
        count -= (
            count_ones(first_nibbles(bytes_within(address(text) + offset, 0x80, 0xBF), size(text) - offset))
            >> 2
        )
        offset += 16
    return count


@native
def _bookmark(text: str) -> Bookmark:
    mark = Bookmark.from_address(machine().bookmarks + (mix(address(text)) & BOOKMARKS - 1) * BOOKMARK_BYTES)
    if mark.record != machine().record or mark.text != address(text) or mark.size != size(text):
        mark.record, mark.text, mark.size = machine().record, address(text), size(text)
        mark.length, mark.index, mark.offset = _count_characters(text), 0, 0
    return mark


@native
def count_characters(text: str) -> int:
    return _count_characters(text) if size(text) <= _SHORT else _bookmark(text).length


def length(text: str) -> int:
    return count_characters(text) if wideness(text) else size(text)


def _walk(text: str, offset: int, steps: int) -> int:
    while steps > 0:
        offset += 1
        steps -= not is_continuation(peek(text, offset))
    while steps < 0:
        offset -= 1
        steps += not is_continuation(byte(text, offset))
    return offset


@native
def offset_of(text: str, index: int) -> int:
    """Of a character from 0 up to the text's length."""
    if size(text) <= _SHORT:
        return _walk(text, 0, index)
    mark = _bookmark(text)
    if mark.length == size(text):
        return index
    if index < mark.index - index:
        mark.index, mark.offset = 0, 0
    elif mark.length - index < index - mark.index:
        mark.index, mark.offset = mark.length, size(text)
    mark.index, mark.offset = index, _walk(text, mark.offset, index - mark.index)
    return mark.offset


@native
def index_of(text: str, offset: int) -> int:
    """The reverse of `offset_of`. It keeps -1."""
    if offset <= 0 or not wideness(text):
        return offset
    if size(text) <= _SHORT:
        return _count_characters(piece(text, 0, offset))
    mark = _bookmark(text)
    if offset < mark.offset:
        mark.index -= _count_characters(piece(text, offset, mark.offset))
    else:
        mark.index += _count_characters(piece(text, mark.offset, offset))
    mark.offset = offset
    return mark.index


def clamp(index: int, count: int) -> int:
    """A slice's bound."""
    index = pick(index < 0, index + count, index)
    return pick(index < 0, 0, pick(index > count, count, index))


@native
def cut(text: str, start: int, stop: int) -> str:
    count = length(text)
    start, stop = clamp(start, count), clamp(stop, count)
    stop = pick(stop < start, start, stop)
    if count == size(text):
        return text_at(address(text) + start, stop - start, 0)
    first = offset_of(text, start)
    return piece(text, first, size(text) if stop == count else _walk(text, first, stop - start))


@native
def character(text: str, index: int) -> str:
    count = length(text)
    index = pick(index < 0, index + count, index)
    if not below(index, count):
        raise IndexError
    return text_at(address(text) + index, 1, 0) if count == size(text) else cut(text, index, index + 1)


@native
def character_at(text: str, offset: int) -> str:
    count = decode(text, offset)[1] - offset
    return text_at(address(text) + offset, count, count > 1)


@native
def stepped(text: str, start: int, count: int, step: int) -> str:
    begun = top()
    while count > 0:
        write(character(text, start))
        start, count = start + step, count - 1
    return written(begun, wideness(text))


# Searching, by byte


@native
def find(text: str, part: str, offset: int) -> int:
    last = size(text) - size(part)
    if not size(part):
        return offset if offset <= last else -1
    first, final = byte(part, 0), byte(part, size(part) - 1)
    while 0 <= offset <= last:
        at = address(text) + offset
        found = bytes_within(at, first, first) & bytes_within(at + size(part) - 1, final, final)
        found = first_nibbles(found, last - offset + 1) & NIBBLES
        while found:
            place = offset + (trailing_zeros(found) >> 2)
            if size(part) <= 2 or has_at(text, part, place):
                return place
            found &= found - 1
        offset += 16
    return -1


@native
def find_last(text: str, part: str) -> int:
    offset = size(text) - size(part)
    while (
        offset >= 0
        and size(part)
        and not (byte(text, offset) == byte(part, 0) and has_at(text, part, offset))
    ):
        offset -= 1
    return pick(offset < 0, -1, offset)


@native
def occurrences(text: str, part: str) -> int:
    if not size(part):
        return length(text) + 1
    count, offset = 0, 0
    while (offset := find(text, part, offset)) >= 0:
        count, offset = count + 1, offset + size(part)
    return count


# Stripping and splitting


def is_space(code: int) -> bool:
    if code < 0x80:
        return code <= 32 and (0x1F0003E00 >> code) & 1 == 1
    return (
        0x2000 <= code <= 0x200A
        or code == 0x85
        or code == 0xA0
        or code == 0x1680
        or code == 0x2028
        or code == 0x2029
        or code == 0x202F
        or code == 0x205F
        or code == 0x3000
    )


def _last_start(text: str, end: int) -> int:
    end -= 1
    while wideness(text) and is_continuation(byte(text, end)):
        end -= 1
    return end


@native
def strip_spaces(text: str, sides: int) -> str:
    start, end = 0, size(text)
    while sides & LEFT and start < end:
        code, following = decode(text, start)
        if not is_space(code):
            break
        start = following
    while sides & RIGHT and start < end and is_space(decode(text, last := _last_start(text, end))[0]):
        end = last
    return piece(text, start, end)


def _is_among(text: str, start: int, end: int, characters: str) -> bool:
    if end - start > 1:
        return find(characters, piece(text, start, end), 0) >= 0
    code = byte(text, start)
    if size(characters) > 16:
        return find_byte(address(characters), code, size(characters)) != 0
    return first_nibbles(bytes_within(address(characters), code, code), size(characters)) != 0


@native
def strip_characters(text: str, characters: str, sides: int) -> str:
    start, end = 0, size(text)
    while (
        sides & LEFT
        and start < end
        and _is_among(text, start, following := decode(text, start)[1], characters)
    ):
        start = following
    while sides & RIGHT and start < end and _is_among(text, last := _last_start(text, end), end, characters):
        end = last
    return piece(text, start, end)


@native
def split_on_byte(text: str, separator: int) -> list[str]:
    pieces = new_texts(24)
    listed, start, end, wide = header(pieces), address(text), address(text) + size(text), wideness(text)
    block, slot = start, listed.items
    while block < end:
        if slot + 16 * 17 > listed.items + 16 * listed.capacity:
            listed.length = slot - listed.items >> 4
            reserve(listed, 17, 16)
            slot = listed.items + 16 * listed.length
        found = first_nibbles(bytes_within(block, separator, separator), end - block) & NIBBLES
        while found:
            at = block + (trailing_zeros(found) >> 2)
            store(slot, start)
            store(slot + 8, 2 * (at - start) + wide)
            start, slot, found = at + 1, slot + 16, found & found - 1
        block += 16
    store(slot, start)
    store(slot + 8, 2 * (end - start) + wide)
    listed.length = (slot - listed.items >> 4) + 1
    return pieces


@native
def split_on(text: str, separator: str, most: int) -> list[str]:
    if not size(separator):
        raise ValueError
    if size(separator) == 1 and most < 0:
        return split_on_byte(text, byte(separator, 0))
    pieces, start = new_texts(4), 0
    while most and (found := find(text, separator, start)) >= 0:
        push(pieces, piece(text, start, found))
        start, most = found + size(separator), most - 1
    push(pieces, piece(text, start, size(text)))
    return pieces


@native
def split_from_right(text: str, separator: str, most: int) -> list[str]:
    """The pieces come last first."""
    if not size(separator):
        raise ValueError
    pieces = new_texts(4)
    while most and (found := find_last(text, separator)) >= 0:
        push(pieces, piece(text, found + size(separator), size(text)))
        text, most = piece(text, 0, found), most - 1
    push(pieces, text)
    return pieces


def cut_runs(text: str, pieces: list[str], members: Any, is_odd: Any) -> int:
    """Fills the empty list with each run of the bytes that `members` finds in a block of 16.

    Returns where it has stopped: past the end, or else before the first block that `is_odd`.
    """
    listed, end, block = header(pieces), address(text) + size(text), address(text)
    edges, was_inside = 0, 0  # each place where a run starts or ends is stored, and later made a size
    while block <= end and not first_nibbles(is_odd(block), end - block):
        if edges + 18 > 2 * listed.capacity:
            listed.length = edges + 1 >> 1
            reserve(listed, 9, 16)
        inside = first_nibbles(members(block), end - block) & NIBBLES
        found, was_inside, items = inside ^ (inside << 4 | was_inside), inside >> 60, listed.items
        while found:
            store(items + 8 * edges, block + (trailing_zeros(found) >> 2))
            edges, found = edges + 1, found & found - 1
        block += 16
    listed.length, slot = edges >> 1, listed.items
    while slot < listed.items + 8 * edges - 8:
        store(slot + 8, 2 * (load(slot + 8) - load(slot)) + wideness(text))
        slot += 16
    return (load(slot) if edges & 1 else block) - address(text)


@native
def split_words(text: str, most: int) -> list[str]:
    def may_begin_space(block: int) -> int:
        return bytes_within(block, 0xC2, 0xC2, 0xE1, 0xE3) if wideness(text) else 0

    pieces, offset = new_texts(24), 0
    if most < 0:
        offset = cut_runs(text, pieces, lambda block: ~bytes_within(block, 9, 13, 28, 32), may_begin_space)
    if offset < size(text):
        while is_continuation(byte(text, offset)) and wideness(text):
            offset -= 1
        _split_slowly(piece(text, offset, size(text)), most, pieces)
    return pieces


def _split_slowly(text: str, most: int, pieces: list[str]) -> None:
    while size(text := strip_spaces(text, LEFT)):
        end = 0 if most else size(text)
        while end < size(text) and not is_space((decoded := decode(text, end))[0]):
            end = decoded[1]
        push(pieces, piece(text, 0, end))
        text, most = piece(text, end, size(text)), most - 1


# Building


@native
def append(text: str) -> None:
    write(text)


@native
def concatenate(a: str, b: str) -> str:
    """A text that grows at the top of the arena is not copied."""
    start, end = address(a), address(a) + size(a)
    if end != address(b):
        if end != top():
            start = top()
            write(a)
        write(b)
    return text_at(start, size(a) + size(b), wideness(a) | wideness(b))


@native
def join(separator: str, pieces: list[str]) -> str:
    start, wide, index = top(), wideness(separator), 0
    while index < header(pieces).length:
        if index:
            write(separator)
        write(part := item_at(pieces, index))
        wide, index = wide | wideness(part), index + 1
    return written(start, wide)


@native
def repeat(text: str, times: int) -> str:
    start = top()
    require(times < 1 << 40)
    while times > 0 and size(text):
        write(text)
        times -= 1
    return written(start, wideness(text))


@native
def replace(text: str, old: str, new: str, most: int) -> str:
    """`old` is not empty."""
    start, offset = top(), 0
    while most and (found := find(text, old, offset)) >= 0:
        write(piece(text, offset, found))
        write(new)
        offset, most = found + size(old), most - 1
    if not offset:
        return text
    write(piece(text, offset, size(text)))
    return written(start, wideness(text) | wideness(new))


@native
def pad(text: str, filler: int, before: int, after: int) -> str:
    """With an ASCII character."""
    if before <= 0 and after <= 0:
        return text
    start, before, after = top(), pick(before < 0, 0, before), pick(after < 0, 0, after)
    fill(take(machine().arena, before), filler, before)
    write(text)
    fill(take(machine().arena, after), filler, after)
    return written(start, wideness(text))


@native
def translate(text: str, table: str) -> str:
    """The table has a byte for each byte, and 255 for one to drop."""
    require(size(table) == 256)
    at = start = take(machine().arena, size(text))
    offset = 0
    while offset < size(text):
        store8(at, code := load8(address(table) + byte(text, offset)))
        at, offset = at + (code != 255), offset + 1
    machine().arena.at = at
    return written(start, wideness(text))
