"""Goes through a block of lines for a reader: counts them, and checks their UTF-8, CSV or JSON."""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import (
    below,
    bytes_within,
    count_ones,
    load8,
    pick,
    size,
    store,
    succeeds,
    text_at,
    trailing_zeros,
)
from mr_magics.compiler.native.lowering.rules import entry, struct
from mr_magics.compiler.native.runtime.machine import (
    NIBBLES,
    find_byte,
    first_nibbles,
    is_continuation,
    machine,
    peek,
)
from mr_magics.compiler.native.runtime.parsers import next_of, parse_fields
from mr_magics.compiler.native.runtime.text import find

NO_QUOTE = 255
_LF, _CR = 10, 13


@struct
class Tally(ctypes.Structure):
    feeds: int
    returns: int
    pairs: int  # a CR and then an LF
    is_wide: int
    is_invalid: int


def _odd_bytes(at: int) -> int:
    return bytes_within(at, _CR, _CR, 128, 255)


@entry
def tally(at: int, end: int, found: Tally) -> None:
    feeds, checked = 0, at
    while at < end:
        while at + 32 <= end and not _odd_bytes(at) | _odd_bytes(at + 16):
            first, second = bytes_within(at, _LF, _LF) & NIBBLES, bytes_within(at + 16, _LF, _LF) & NIBBLES
            feeds += count_ones(first | second << 1)
            at += 32
        feeds += count_ones(first_nibbles(bytes_within(at, _LF, _LF), end - at) & NIBBLES)
        if returns := first_nibbles(bytes_within(at, _CR, _CR), end - at) & NIBBLES:
            found.returns += count_ones(returns)
            found.pairs += count_ones(returns & first_nibbles(bytes_within(at + 1, _LF, _LF), end - at - 1))
        if wide := first_nibbles(bytes_within(at, 128, 255), end - at):
            found.is_wide, first = 1, at + (trailing_zeros(wide) >> 2)
            checked = pick(checked < first, first, checked)
            while checked < at + 16 and checked < end:
                checked = checked + 1 if load8(checked) < 128 else _after_character(checked, end, found)
        at += 16
    found.feeds = feeds


def _after_character(at: int, end: int, found: Tally) -> int:
    """The second byte's range rules out long forms, surrogates, and what lies beyond Unicode."""
    lead = load8(at)
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    low = pick(lead == 0xE0, 0xA0, pick(lead == 0xF0, 0x90, 0x80))
    high = pick(lead == 0xED, 0x9F, pick(lead == 0xF4, 0x8F, 0xBF))
    rest_goes_on = is_continuation(load8(at + length - 1)) & ((length < 4) | is_continuation(load8(at + 2)))
    is_whole = below(lead - 0xC2, 0xF5 - 0xC2) & (at + length <= end)
    if is_whole & below(load8(at + 1) - low, high - low + 1) & rest_goes_on:
        return at + length
    found.is_invalid = 1
    return end


def line_end(at: int, end: int, has_returns: int) -> tuple[int, int]:
    """And where the next one starts."""
    if not has_returns:
        found = find_byte(at, _LF, end - at) or end
        return found, found + 1
    while at < end and not bytes_within(at, _LF, _LF, _CR, _CR):
        at += 16
    found = at + (trailing_zeros(bytes_within(at, _LF, _LF, _CR, _CR)) >> 2)
    if found >= end:
        return end, end
    return found, found + 1 + (load8(found) == _CR and found + 1 < end and load8(found + 1) == _LF)


@entry
def are_rows(at: int, end: int, delimiter: int, quote: int, width: int) -> int:
    while at < end:
        start, gaps, quotes, filled = at, 0, 0, 0
        while True:
            ends = bytes_within(at, _LF, _LF, _CR, _CR) | ~first_nibbles(-1, end - at)
            inside = ends - 1 & ~ends & NIBBLES
            its_gaps, its_quotes = bytes_within(at, delimiter, delimiter), bytes_within(at, quote, quote)
            gaps, quotes = gaps + count_ones(its_gaps & inside), quotes | its_quotes & inside
            filled |= bytes_within(at, 33, 255) & ~its_gaps & ~its_quotes & inside
            if ends:
                break
            at += 16
        at += trailing_zeros(ends) >> 2
        if quotes:
            gaps = _gaps_between_fields(text_at(start, at - start, 0), delimiter, quote)
        if gaps != width - 1 or not filled:
            return 0
        at += 1 + (load8(at) == _CR and at + 1 < end and load8(at + 1) == _LF)
    return 1


def _gaps_between_fields(line: str, delimiter: int, quote: int) -> int:
    """-1 for a quote that does not enclose a field."""
    offset, gaps = 0, 0
    while True:
        if peek(line, offset) != quote:
            offset = next_of(line, offset, delimiter, delimiter, quote, quote)
        else:
            while peek(line, offset) == quote:
                offset = next_of(line, offset + 1, quote, quote) + 1
        if peek(line, offset) != delimiter:
            return pick(offset == size(line), gaps, -1)
        offset, gaps = offset + 1, gaps + 1


@entry
def are_json(at: int, end: int) -> int:
    arena = machine().arena
    while at < end:
        start, (stop, at) = at, line_end(at, end, 1)
        arena.at = arena.start
        if not succeeds(parse_fields, text_at(start, stop - start, 1), 0):
            return 0
    return 1


@entry
def find_all(at: int, end: int, mark: int, mark_end: int, places: int) -> int:
    """Stores the offset of each, as `bytes.split` finds them. Returns how many there are."""
    text, sought, count = text_at(at, end - at, 0), text_at(mark, mark_end - mark, 0), 0
    offset = find(text, sought, 0)
    while offset >= 0:
        store(places + 8 * count, offset)
        count, offset = count + 1, find(text, sought, offset + size(sought))
    return count
