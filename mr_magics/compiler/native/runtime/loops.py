"""The loops that call a compiled function for each record or group, and Python's ways into its pairs.

Each call is a transaction: if it bails, the pairs and counts that it added are taken back, and the loop
returns so that the interpreter can run that one.
"""

from __future__ import annotations

import ctypes

from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    below,
    call_compiled,
    load,
    load32,
    pick,
    require,
    size,
    store,
    succeeds,
    text_at,
)
from mr_magics.compiler.native.lowering.rules import BAIL, entry, native, struct
from mr_magics.compiler.native.runtime.containers import (
    HashedHeader,
    add_entry,
    find_entry,
    hash_text,
    new_dict,
)
from mr_magics.compiler.native.runtime.lines import line_end
from mr_magics.compiler.native.runtime.machine import (
    Region,
    allocate,
    machine,
    move,
    swap_arena,
    take,
)
from mr_magics.compiler.native.runtime.packing import PAIR_HEADER, next_pair, skip
from mr_magics.compiler.native.runtime.python import forget_answers, give, list_of, new_integer, to_python
from mr_magics.compiler.native.runtime.shuffle.keys import pack_key
from mr_magics.compiler.native.runtime.shuffle.table import Table, add_pairs, take_entry
from mr_magics.compiler.native.runtime.text import is_ascii, same

ENDED, BAILED, PAUSED = range(3)
_COUNTER = 40  # a hash, the name's address and size, the total, and whether it has been counted


@struct
class Loop(ctypes.Structure):
    function: int
    at: int  # the next record or group
    end: int
    row: int  # its number
    last_row: int  # not to be run
    status: int  # of the one that bailed
    enough: int  # bytes of pairs, at which they go to the table, or else the loop pauses
    table: int
    keeps_state: int  # then no memory is reset, and the loop pauses when half of it is taken
    keeps_key: int  # a combiner's pairs must
    offset: int  # added to a line's address, gives its key
    is_numbered: int  # then it is added to the line's number
    is_plain: int  # the lines are ASCII
    has_returns: int  # a CR may end one
    value_count: int  # of each group, if they are totals; else -1


def is_half_full(region: Region) -> bool:
    return region.at - region.start > region.end - region.at


def _run(loop: Loop, key: int, value: int, extent: int) -> bool:
    state = machine()
    pairs, count, counts = state.pairs.at, state.pair_count, state.counts.at
    state.record += 1
    if status := call_compiled(loop.function, key, value, extent):
        state.pairs.at, state.pair_count, state.counts.at, loop.status = pairs, count, counts, status
    return not status


def _commit(loop: Loop) -> bool:
    """Whether the loop can go on."""
    state = machine()
    loop.row += 1
    if state.counts.at != state.counts.start:
        commit_counts()
    if not loop.keeps_state:
        state.arena.at = state.arena.start
        if is_half_full(state.answers):
            forget_answers()
    elif is_half_full(state.arena) or is_half_full(state.answers):
        return False
    if state.pairs.at - state.pairs.start < loop.enough:
        return True
    if not loop.table or not add_pairs(Table.from_address(loop.table), state.pairs.start, state.pairs.at):
        return False
    state.pairs.at = state.pairs.start
    return True


def _run_line(loop: Loop) -> bool:
    """The function gets a line's key, address, and size as in a text."""
    start = loop.at
    end, following = line_end(start, loop.end, loop.has_returns)
    is_wide = not loop.is_plain and not is_ascii(text_at(start, end - start, 0))
    key = pick(loop.is_numbered, loop.row, start) + loop.offset
    if not _run(loop, key, start, 2 * (end - start) + is_wide):
        return False
    loop.at = following
    return True


@entry
def map_lines(loop: Loop) -> int:
    while loop.at < loop.end and loop.row < loop.last_row:
        if not _run_line(loop):
            return BAILED
        if not _commit(loop):
            return PAUSED
    return ENDED


@entry
def sift_lines(loop: Loop) -> int:
    """Fills `table` with twice each line's key, plus 1 if the function emits a pair, which is dropped."""
    pairs = machine().pairs
    while loop.at < loop.end:
        key, pairs.at = loop.at + loop.offset, pairs.start
        if not _run_line(loop):
            return BAILED
        store(loop.table + 8 * loop.row, 2 * key + (pairs.at != pairs.start))
        _commit(loop)
    return ENDED


@entry
def skip_lines(loop: Loop, count: int) -> None:
    while count > 0 and loop.at < loop.end:
        loop.at, loop.row, count = line_end(loop.at, loop.end, loop.has_returns)[1], loop.row + 1, count - 1


@entry
def map_packed(loop: Loop) -> int:
    """Each record is a packed key and a packed value."""
    while loop.at < loop.end and loop.row < loop.last_row:
        value = skip(loop.at, 1)
        if not _run(loop, loop.at, value, 1):
            return BAILED
        loop.at = skip(value, 1)
        if not _commit(loop):
            return PAUSED
    return ENDED


@entry
def skip_packed(loop: Loop, count: int) -> None:
    loop.at, loop.row = skip(loop.at, 2 * count), loop.row + count


@entry
def map_columns(loop: Loop) -> int:
    """The function gets a row's number, and the columns of keys and of values, which `at` and `end` give."""
    while loop.row < loop.last_row:
        if not _run(loop, loop.at, loop.end, loop.row):
            return BAILED
        if not _commit(loop):
            return PAUSED
    return ENDED


def _packed_key(key: int, shown: int, values: int) -> int:
    if shown < values:
        return shown
    spare = machine().pairs.at
    length = pack_key(spare, key)[0] - spare
    move(kept := allocate(length), spare, length)
    return kept


@entry
def reduce_groups(loop: Loop) -> int:
    """The function gets a group's packed key, its packed values or totals, and its count."""
    while loop.at < loop.end and loop.row < loop.last_row:
        key, shown, values, following, count = take_entry(loop.at)
        state = machine()
        pairs, emitted, counts = state.pairs.at, state.pair_count, state.counts.at
        loop.status = BAIL
        if not succeeds(_reduce_group, loop, key, shown, values, count >> 1):
            state.pairs.at, state.pair_count, state.counts.at = pairs, emitted, counts
            return BAILED
        loop.at = following
        if not _commit(loop):
            return PAUSED
    return ENDED


@native
def _reduce_group(loop: Loop, key: int, shown: int, values: int, count: int) -> None:
    pair = machine().pairs.at
    require(_run(loop, _packed_key(key, shown, values), values, count))
    while loop.keeps_key and pair < machine().pairs.at:
        require(same(text_at(pair + PAIR_HEADER, load32(pair), 0), text_at(key, shown - key, 0)))
        pair = next_pair(pair)


@entry
def skip_groups(loop: Loop, count: int) -> None:
    while count > 0 and loop.at < loop.end:
        loop.at, loop.row, count = take_entry(loop.at)[3], loop.row + 1, count - 1


@entry
def unpack_groups(loop: Loop, most_bytes: int, keys: int, counts: int, groups: int) -> None:
    """Appends to three Python lists, and passes over the groups. The first may be of any size."""
    start = loop.at
    while loop.at < loop.end and loop.row < loop.last_row:
        key, shown, values, following, count = take_entry(loop.at)
        if loop.at > start and following - start > most_bytes:
            return
        give(keys, to_python(shown if shown < values else _spare_key(key))[0])
        give(counts, new_integer(count >> 1))
        if groups:
            give(groups, list_of(values, count >> 1 if loop.value_count < 0 else loop.value_count)[0])
        loop.at, loop.row = following, loop.row + 1


def _spare_key(key: int) -> int:
    pack_key(machine().pairs.at, key)
    return machine().pairs.at


@entry
def run_once(function: int, first: int) -> int:
    """Calls a function that loads or saves a job's tables or state. Returns its status."""
    machine().record += 1
    return call_compiled(function, first, 0, 0)


# Counters


@native
def count(name: str, amount: int) -> None:
    """The name is a packed pair of texts."""
    state = machine()
    hashed, counters = hash_text(name), HashedHeader.from_address(state.counters)
    found = find_entry(counters, hashed, _COUNTER)
    if found:
        require(same(name, text_at(load(found + 8), load(found + 16), 0)))
    else:
        require(counters.length < state.counter_room)
        swap_arena(state.names)
        is_added = succeeds(_add_counter, name, hashed)
        swap_arena(state.names)
        require(is_added)
    require(below(amount + (1 << 40), 1 << 41))  # Python takes the totals long before they can overflow
    store(logged := take(state.counts, 16), hashed)
    store(logged + 8, amount)


@native
def _add_counter(name: str, hashed: int) -> None:
    move(kept := allocate(size(name)), address(name), size(name))
    found = add_entry(HashedHeader.from_address(machine().counters), hashed, _COUNTER)
    store(found + 8, kept)
    store(found + 16, size(name))
    store(found + 24, 0)
    store(found + 32, 0)


@native
def commit_counts() -> None:
    counts, logged = machine().counts, machine().counts.start
    while logged < counts.at:
        found = find_entry(HashedHeader.from_address(machine().counters), load(logged), _COUNTER)
        store(found + 24, load(found + 24) + load(logged + 8))
        store(found + 32, 1)
        logged += 16
    counts.at = counts.start


@entry
def take_counts(results: int) -> None:
    """Appends each name and its total to a Python list, and starts afresh."""
    state = machine()
    if state.counters:
        counters = HashedHeader.from_address(state.counters)
        found = counters.items
        while found < counters.items + counters.used * _COUNTER:
            if load(found + 32):
                give(results, to_python(load(found + 8))[0])
                give(results, new_integer(load(found + 24)))
            found += _COUNTER
    state.names.at = state.names.start
    swap_arena(state.names)
    state.counters = new_dict()
    swap_arena(state.names)
