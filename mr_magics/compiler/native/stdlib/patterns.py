"""`re`, for patterns that are the same for every record."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import Any

from mr_magics.compiler.native.library.comparing import places
from mr_magics.compiler.native.library.text import Text
from mr_magics.compiler.native.lowering.intrinsics import (
    address,
    as_bytes,
    as_text,
    bail,
    bytes_within,
    fields,
    is_known,
    load,
    make,
    size,
    text_at,
    wideness,
)
from mr_magics.compiler.native.lowering.rules import Member, Operation, comptime, implements, pure
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.types import StandIn
from mr_magics.compiler.native.runtime import machine, text
from mr_magics.compiler.native.runtime.containers import new_list, push
from mr_magics.compiler.native.stdlib.matcher import matches
from mr_magics.compiler.native.stdlib.pattern_tree import (
    Characters,
    Repeat,
    always_matched,
    byte_ranges,
    template_parts,
    tree_of,
)

Pattern = re.Pattern[Any]


class Found(StandIn):
    """A match. Its fields are the pattern, the subject, and the address of each group's two addresses."""

    stands_for = re.Match


def _new_spans(pattern: Pattern, subject: Text) -> int:
    if isinstance(subject, str) != isinstance(pattern.pattern, str):
        raise TypeError
    return machine.allocate(16 + 16 * pattern.groups)


def _between(subject: Text, start: int, end: int) -> Any:
    part = text_at(start, end - start, wideness(subject))
    return part if isinstance(subject, str) else as_bytes(part)


def _group(pattern: Pattern, subject: Text, spans: int, number: int, default: Any) -> Any:
    start = load(spans + 16 * number)
    if (is_known(number) and number in _certain_groups(pattern)) or start:
        return _between(subject, start, load(spans + 16 * number + 8))
    return default


@comptime
def _certain_groups(pattern: Pattern) -> frozenset[int]:
    return always_matched(pattern)


def _groups(pattern: Pattern, subject: Text, spans: int, default: Any) -> Any:
    found: Any = ()
    for place in places(pattern.groups):
        found = (*found, _group(pattern, subject, spans, place + 1, default))
    return found


def _single(how: str) -> None:
    @implements(getattr(re.Pattern, how))
    def method(pattern: Pattern, subject: Text, start: int = 0) -> Any:
        spans = _new_spans(pattern, subject)
        first = address(subject) if is_known(start) and start <= 0 else address(subject[max(start, 0) :])
        return (
            make(Found, pattern, subject, spans)
            if matches(pattern, how, subject, first, False, spans)
            else None
        )

    @implements(getattr(re.Pattern, how))
    def refuse(pattern: Pattern, subject: int | float | None) -> Any:
        raise TypeError


for _how in ("match", "search", "fullmatch"):
    _single(_how)


def _each_match(pattern: Pattern, subject: Text, spans: int, most: int) -> Iterator[int]:
    """Fills in the spans each time, and yields where the last match ended. `most` is 0 for all."""
    at, was_empty, count = address(subject), False, 0
    while (not most or count < most) and matches(pattern, "search", subject, at, was_empty, spans):
        yield at
        at, count = load(spans + 8), count + 1 if most else 0
        was_empty = load(spans) == at


@implements(re.Pattern.finditer)
def _find_each(pattern: Pattern, subject: Text) -> Any:
    spans = _new_spans(pattern, subject)
    return (
        make(Found, pattern, subject, _copied(pattern, spans))
        for _ in _each_match(pattern, subject, spans, 0)
    )


def _copied(pattern: Pattern, spans: int) -> int:
    machine.move(copy := machine.allocate(16 + 16 * pattern.groups), spans, 16 + 16 * pattern.groups)
    return copy


@comptime
def _run_of(pattern: Pattern) -> tuple[tuple[int, ...], bool] | None:
    """For a pattern such as `[a-z]+`: its ranges of bytes, and whether they also decide beyond ASCII."""
    match tree_of(pattern):
        case (Repeat((Characters(is_bytes=False) as characters,), 1, None, False),):
            bounds = byte_ranges(characters.bytes)
            return (bounds, characters.wide is not None) if 0 < len(bounds) <= 16 else None
    return None


@implements(re.Pattern.findall)
def _find_all(pattern: Pattern, subject: Text) -> Any:
    run: Any = _run_of(pattern)
    if run is None or not isinstance(subject, str) or not (run[1] or not wideness(subject)):
        return _find_by_matching(pattern, subject)
    words = text.new_texts(24)
    text.cut_runs(subject, words, lambda block: bytes_within(block, *run[0]), lambda block: 0)
    return words[:]


def _find_by_matching(pattern: Pattern, subject: Text) -> Any:
    spans, found, nothing = _new_spans(pattern, subject), new_list(), pattern.pattern[:0]
    for _ in _each_match(pattern, subject, spans, 0):
        is_one = pattern.groups <= 1
        push(
            found,
            _group(pattern, subject, spans, pattern.groups, nothing)
            if is_one
            else _groups(pattern, subject, spans, nothing),
        )
    return found


@implements(re.Pattern.split, keywords=True)
def _split(pattern: Pattern, /, string: Text, maxsplit: int = 0) -> Any:
    spans, parts, end = _new_spans(pattern, string), new_list(), address(string)
    for at in _each_match(pattern, string, spans, maxsplit):
        push(parts, _between(string, at, load(spans)))
        for group in _groups(pattern, string, spans, None):
            push(parts, group)
        end = load(spans + 8)
    push(parts, _between(string, end, address(string) + size(string)))
    return parts


@comptime
def _template(pattern: Pattern, replacement: Any) -> tuple[Any, ...]:
    return template_parts(pattern, replacement)


_replacement = Operation("replacement")


@implements(_replacement)
def _literal_replacement(replacement: Text, pattern: Pattern, subject: Text, spans: int, pieces: Any) -> None:
    if not is_known(replacement):
        if isinstance(replacement, str) != isinstance(subject, str) or "\\" in as_text(replacement):
            bail()
        push(pieces, as_text(replacement))
        return
    for part in _template(pattern, replacement):
        push(
            pieces,
            as_text(_group(pattern, subject, spans, part, subject[:0]) if isinstance(part, int) else part),
        )


@implements(_replacement)
def _computed_replacement(
    function: Member, pattern: Pattern, subject: Member, spans: int, pieces: Any
) -> None:
    new = function(make(Found, pattern, subject, _copied(pattern, spans)))
    if type(new) is not type(subject):
        bail()
    push(pieces, as_text(subject[:0] + new))


@implements(re.Pattern.subn, keywords=True)
def _substituted(pattern: Pattern, /, repl: Member, string: Text, count: int = 0) -> Any:
    spans, pieces, end, done = _new_spans(pattern, string), text.new_texts(16), address(string), 0
    if is_known(repl) and isinstance(repl, Text):
        _template(pattern, repl)
    elif isinstance(repl, Text) and "\\" in as_text(repl):
        bail()
    for at in _each_match(pattern, string, spans, count):
        push(pieces, as_text(_between(string, at, load(spans))))
        _replacement(repl, pattern, string, spans, pieces)
        end, done = load(spans + 8), done + 1
    if not done:
        return string, 0
    push(pieces, as_text(_between(string, end, address(string) + size(string))))
    result = text.join("", pieces)
    return result if isinstance(string, str) else as_bytes(result), done


@implements(re.Pattern.sub, keywords=True)
def _substitute(pattern: Pattern, /, repl: Any, string: Text, count: int = 0) -> Any:
    return pattern.subn(repl, string, count)[0]


# The module's functions


@comptime
def _compiled(pattern: Any, flags: Any) -> Pattern:
    try:
        return re.compile(pattern, flags)
    except (re.error, TypeError, ValueError, OverflowError) as error:
        raise Unsupported(f"has a bad pattern: {error}") from None


@implements(re.compile, keywords=True)
def _compile(pattern: Member, flags: Any = 0) -> Any:
    return _compiled(pattern, flags)


def _searching(name: str) -> None:
    method = getattr(re.Pattern, name)

    @implements(getattr(re, name), keywords=True)
    def function(pattern: Member, string: Any, flags: Any = 0) -> Any:
        return method(_compiled(pattern, flags), string)


def _substituting(name: str) -> None:
    method = getattr(re.Pattern, name)

    @implements(getattr(re, name), keywords=True)
    def function(pattern: Member, repl: Any, string: Any, count: Any = 0, flags: Any = 0) -> Any:
        return method(_compiled(pattern, flags), repl, string, count)


for _name in ("match", "search", "fullmatch", "findall", "finditer"):
    _searching(_name)
for _name in ("sub", "subn"):
    _substituting(_name)


@implements(re.split, keywords=True)
def _split_by(pattern: Member, string: Any, maxsplit: Any = 0, flags: Any = 0) -> Any:
    return _compiled(pattern, flags).split(string, maxsplit)


pure(str, re.escape)

# Matches


@implements(operator.truth, bool)
def _is_found(match: Found | Pattern) -> bool:
    return True


@comptime
def _number_named(pattern: Pattern, name: str) -> int:
    return pattern.groupindex.get(name, -1)


@comptime
def _names(pattern: Pattern) -> tuple[tuple[str, int], ...]:
    return tuple(pattern.groupindex.items())


_number = Operation("number")


@implements(_number)
def _group_number(pattern: Pattern, group: int | str) -> int:
    number = _number_named(pattern, group) if isinstance(group, str) else group + 0
    if not 0 <= number <= pattern.groups:
        raise IndexError
    return number


@implements(re.Match.group, operator.getitem)
def _one_group(match: Found, group: Any = 0) -> Any:
    pattern, subject, spans = fields(match)
    return _group(pattern, subject, spans, _number(pattern, group), None)


@implements(re.Match.group)
def _several_groups(match: Found, *groups: Any) -> Any:
    found: Any = ()
    for group in groups:
        found = (*found, _one_group(match, group))
    return found


@implements(re.Match.groups, keywords=True)
def _all_groups(match: Found, /, default: Any = None) -> Any:
    pattern, subject, spans = fields(match)
    return _groups(pattern, subject, spans, default)


@implements(re.Match.groupdict, keywords=True)
def _named_groups(match: Found, /, default: Any = None) -> Any:
    pattern, subject, spans = fields(match)
    pairs: Any = ()
    for name, number in _names(pattern):
        pairs = (*pairs, (name, _group(pattern, subject, spans, number, default)))
    return dict(pairs)


def _edge(match: Found, group: Any, side: int) -> int:
    pattern, subject, spans = fields(match)
    span = spans + 16 * _number(pattern, group)
    return text.index_of(as_text(subject), load(span + side) - address(subject)) if load(span) else -1


@implements(re.Match.start)
def _start(match: Found, group: Any = 0) -> int:
    return _edge(match, group, 0)


@implements(re.Match.end)
def _end(match: Found, group: Any = 0) -> int:
    return _edge(match, group, 8)


@implements(re.Match.span)
def _span(match: Found, group: Any = 0) -> tuple[int, int]:
    return _edge(match, group, 0), _edge(match, group, 8)


@implements(re.Match.string)
def _subject(match: Found) -> Any:
    return fields(match)[1]
