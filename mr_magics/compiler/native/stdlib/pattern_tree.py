"""A pattern as a small tree of our own. Only this file uses the private parser of `re`."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from re import _constants as sre  # type: ignore[attr-defined]
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from mr_magics.compiler.native.lowering.source import Unsupported

_CATEGORIES = {items[0][1]: escape for escape, (kind, items) in _parser.CATEGORIES.items() if kind is sre.IN}
_CLASS_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL


@dataclass(frozen=True)
class Characters:
    """One character of a class. Python's own matcher says which, so it means just what it does there."""

    source: str
    flags: int
    is_bytes: bool
    wide: bool | None  # whether it has all characters beyond ASCII, or none. `None` if it has some

    @cached_property
    def _pattern(self) -> re.Pattern[Any]:
        return re.compile(self.source.encode() if self.is_bytes else self.source, self.flags)

    @cached_property
    def bytes(self) -> frozenset[int]:
        """Those that are a member each, or a part of one where `wide` is true."""
        if self.is_bytes:
            return frozenset(b"".join(self._pattern.findall(bytearray(range(256)))))
        ascii_members = map(ord, self._pattern.findall("".join(map(chr, range(128)))))
        return frozenset([*ascii_members, *range(128, 256 if self.wide else 0)])

    def __call__(self, code: int) -> int:
        return int(self._pattern.match(chr(code)) is not None)


@dataclass(frozen=True)
class Group:
    number: int
    body: Sequence


@dataclass(frozen=True)
class Choice:
    options: tuple[Sequence, ...]


@dataclass(frozen=True)
class Repeat:
    body: Sequence
    least: int
    most: int | None
    is_lazy: bool


@dataclass(frozen=True)
class Look:
    """A body that is matched once, and not tried again: a look ahead or behind, or an atomic group."""

    body: Sequence
    behind: int  # characters
    is_negative: bool
    consumes: bool


@dataclass(frozen=True)
class Anchor:
    kind: str  # one of ^ $ A Z b B, where ^ and $ are those of MULTILINE, or else "end" for the usual $
    word: Characters


@dataclass(frozen=True)
class Reference:
    number: int


Node = Characters | Group | Choice | Repeat | Look | Anchor | Reference
Sequence = tuple[Node, ...]


@lru_cache(maxsize=256)
def tree_of(pattern: re.Pattern[Any]) -> Sequence:
    if pattern.flags & re.LOCALE:
        raise Unsupported("has a pattern that depends on the locale")
    with warnings.catch_warnings(action="ignore"):
        parsed = _parser.parse(pattern.pattern, pattern.flags)
    return _Reader(isinstance(pattern.pattern, bytes)).sequence(parsed, pattern.flags)


@dataclass
class _Reader:
    is_bytes: bool
    in_look: bool = False

    def sequence(self, items: Any, flags: int) -> Sequence:
        return tuple(node for kind, argument in items for node in self._nodes(kind, argument, flags))

    def _nodes(self, kind: Any, argument: Any, flags: int) -> Sequence:
        if kind in (sre.LITERAL, sre.NOT_LITERAL, sre.IN, sre.ANY):
            return (self._characters(kind, argument, flags),)
        if kind is sre.SUBPATTERN:
            number, added, removed, items = argument
            if added & (re.ASCII | re.UNICODE | re.LOCALE) or (number and self.in_look):
                raise Unsupported("has a pattern with a group in a look-around, or with a local (?a)")
            body = self.sequence(items, (flags | added) & ~removed)
            return (Group(number, body),) if number else body
        if kind is sre.BRANCH:
            return (Choice(tuple(self.sequence(option, flags) for option in argument[1])),)
        if kind in (sre.MAX_REPEAT, sre.MIN_REPEAT, sre.POSSESSIVE_REPEAT):
            return (self._repeat(kind, argument, flags),)
        if kind in (sre.ASSERT, sre.ASSERT_NOT, sre.ATOMIC_GROUP):
            direction, items = (1, argument) if kind is sre.ATOMIC_GROUP else argument
            body = _Reader(self.is_bytes, in_look=True).sequence(items, flags)
            return (
                Look(
                    body,
                    items.getwidth()[0] if direction < 0 else 0,
                    kind is sre.ASSERT_NOT,
                    kind is sre.ATOMIC_GROUP,
                ),
            )
        if kind is sre.AT:
            return (
                Anchor(
                    _anchor(argument, flags),
                    self._characters(sre.IN, [(sre.CATEGORY, sre.CATEGORY_WORD)], flags & re.ASCII),
                ),
            )
        if kind is sre.GROUPREF and not flags & re.IGNORECASE:
            return (Reference(argument),)
        raise Unsupported("has a pattern with a condition, or a back-reference that ignores case")

    def _repeat(self, kind: Any, argument: Any, flags: int) -> Node:
        least, most, items = argument
        body = self.sequence(items, flags)
        repeat = Repeat(body, least, None if most is sre.MAXREPEAT else most, kind is sre.MIN_REPEAT)
        if kind is not sre.POSSESSIVE_REPEAT:
            return repeat
        if len(body) != 1 or not isinstance(body[0], Characters):
            raise Unsupported("has a pattern with a possessive repeat of more than a character")
        return Look((repeat,), 0, False, True)

    def _characters(self, kind: Any, argument: Any, flags: int) -> Characters:
        flags &= _CLASS_FLAGS
        if kind is sre.ANY:
            return Characters(".", flags, self.is_bytes, not self.is_bytes)
        items = (
            argument
            if kind is sre.IN
            else [(sre.NEGATE, None)] * (kind is sre.NOT_LITERAL) + [(sre.LITERAL, argument)]
        )
        source = "[" + "".join(self._item(*item) for item in items) + "]"
        codes = [
            code
            for item, value in items
            if item in (sre.LITERAL, sre.RANGE)
            for code in (value if item is sre.RANGE else [value])
        ]
        has_category = any(item is sre.CATEGORY for item, _ in items)
        is_uniform = max(codes, default=0) < 128 and (
            flags & re.ASCII or not (has_category or flags & re.IGNORECASE)
        )
        wide = False if self.is_bytes else bool(re.compile(source, flags).match("é")) if is_uniform else None
        return Characters(source, flags, self.is_bytes, wide)

    def _item(self, kind: Any, value: Any) -> str:
        if kind is sre.RANGE:
            return "-".join(self._item(sre.LITERAL, code) for code in value)
        if kind is sre.LITERAL:
            return f"\\x{value:02x}" if value < 256 else f"\\U{value:08x}"
        return "^" if kind is sre.NEGATE else str(_CATEGORIES[value])


def _anchor(code: Any, flags: int) -> str:
    by_line = (
        {sre.AT_BEGINNING: "^", sre.AT_END: "$"}
        if flags & re.MULTILINE
        else {sre.AT_BEGINNING: "A", sre.AT_END: "end"}
    )
    return (
        by_line
        | {
            sre.AT_BEGINNING_STRING: "A",
            sre.AT_END_STRING: "Z",
            sre.AT_BOUNDARY: "b",
            sre.AT_NON_BOUNDARY: "B",
        }
    )[code]


def byte_ranges(codes: frozenset[int]) -> tuple[int, ...]:
    """The first and the last of each stretch."""
    starts, ends = ([code for code in sorted(codes) if code + step not in codes] for step in (-1, 1))
    return tuple(code for stretch in zip(starts, ends, strict=True) for code in stretch)


def always_matched(pattern: re.Pattern[Any]) -> frozenset[int]:
    """The groups that take part in every match."""

    def within(sequence: Sequence) -> set[int]:
        groups = [node for node in sequence if isinstance(node, Group)]
        bodies = [
            node.body
            for node in sequence
            if isinstance(node, Group) or (isinstance(node, Repeat) and node.least)
        ]
        return {group.number for group in groups}.union(*map(within, bodies))

    return frozenset({0} | within(tree_of(pattern)))


def template_parts(pattern: re.Pattern[Any], replacement: Any) -> tuple[Any, ...]:
    """Literal texts, and the numbers of groups."""
    if type(replacement) is not type(pattern.pattern):
        raise Unsupported("mixes text and bytes")
    try:
        parsed = _parser.parse_template(replacement, pattern)
    except (re.error, IndexError) as error:
        raise Unsupported(f"has a bad replacement: {error}") from None
    if isinstance(parsed, tuple):  # before Python 3.12
        groups, literals = dict(parsed[0]), parsed[1]
        parsed = [groups.get(place, literal) for place, literal in enumerate(literals)]
    return tuple(part for part in parsed if isinstance(part, int) or part)
