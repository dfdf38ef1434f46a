"""A pattern as a tree of explicit character sets, built from Python's own parse of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from mr_magics.compiler.regex.charsets import NOTHING, CharSet, characters, matched_by
from mr_magics.compiler.source import Unsupported

START, END, END_OR_FINAL_NEWLINE, WORD_EDGE = r"\A", r"\z", r"(?:\z)", r"\b"
_CATEGORIES = {"DIGIT": "d", "NOT_DIGIT": "D", "SPACE": "s", "NOT_SPACE": "S", "WORD": "w", "NOT_WORD": "W"}
_FEATURES = {"ASSERT": "look-around", "ASSERT_NOT": "look-around", "GROUPREF": "a back-reference"}


@dataclass(frozen=True, eq=False)
class Repeat:
    body: Sequence
    least: int
    most: int | None
    greedy: bool


@dataclass(frozen=True)
class Group:
    body: Sequence
    number: int


@dataclass(frozen=True)
class Either:
    branches: tuple[Sequence, ...]


Element = CharSet | Repeat | Group | Either | str  # a str is an anchor, in Rust's syntax
Sequence = tuple[Element, ...]


def parse(pattern: re.Pattern[str]) -> Sequence:
    if not isinstance(pattern.pattern, str):
        raise _refusal("bytes")
    return _sequence(_parser.parse(pattern.pattern, pattern.flags), pattern.flags)


def walk(sequence: Sequence) -> Iterator[Element]:
    for element in sequence:
        yield element
        if isinstance(element, Repeat | Group):
            yield from walk(element.body)
        elif isinstance(element, Either):
            for branch in element.branches:
                yield from walk(branch)


def opened(sequence: Sequence) -> Iterator[Element]:
    """The elements that every match passes through, each group followed by its own."""
    for element in sequence:
        yield element
        if isinstance(element, Group):
            yield from opened(element.body)


def may_be_empty(sequence: Sequence) -> bool:
    return all(
        isinstance(element, str | Group)
        or (isinstance(element, Repeat) and (element.least == 0 or may_be_empty(element.body)))
        or (isinstance(element, Either) and any(map(may_be_empty, element.branches)))
        for element in opened(sequence)
    )


def _refusal(feature: str) -> Unsupported:
    return Unsupported(f"has a pattern with {feature}")


def _sequence(parsed: Any, flags: int) -> Sequence:
    return tuple(element for op, argument in parsed for element in _elements(op.name, argument, flags))


def _elements(op: str, argument: Any, flags: int) -> Sequence:
    match op:
        case "ANY":
            return (~(NOTHING if flags & re.DOTALL else characters("\n")),)
        case "LITERAL" | "NOT_LITERAL":
            return (_class([("LITERAL", argument)], op == "NOT_LITERAL", flags),)
        case "IN":
            members = [(kind.name, member) for kind, member in argument if kind.name != "NEGATE"]
            return (_class(members, len(members) < len(argument), flags),)
        case "AT":
            return (_anchor(argument.name, flags),)
        case "BRANCH":
            return (Either(tuple(_sequence(branch, flags) for branch in argument[1])),)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = argument
            most = None if most is _parser.MAXREPEAT else most
            return (_repeat(Repeat(_sequence(body, flags), least, most, greedy=op == "MAX_REPEAT")),)
        case "SUBPATTERN" if not argument[1] & (re.ASCII | re.UNICODE):
            number, added, removed, body = argument
            inner = _sequence(body, (flags | added) & ~removed)
            return inner if number is None else (Group(inner, number),)
    raise _refusal(_FEATURES.get(op, "a feature that only Python's engine has"))


def _repeat(repeat: Repeat) -> Repeat:
    if may_be_empty(repeat.body) and repeat.most != 1:  # the engines leave such a loop at different times
        raise _refusal("a repeat of something that may be empty")
    groups = [element for element in walk(repeat.body) if isinstance(element, Group)]
    certain = [element for element in opened(repeat.body) if isinstance(element, Group)]
    if (repeat.most != 1 and len(groups) > len(certain)) or (repeat.most == 0 and groups):
        raise _refusal("an optional group inside a repeat")
    return repeat


def _anchor(name: str, flags: int) -> str:
    match name:
        case "AT_BEGINNING":
            return "(?m:^)" if flags & re.MULTILINE else START
        case "AT_END":
            return "(?m:$)" if flags & re.MULTILINE else END_OR_FINAL_NEWLINE
        case "AT_BEGINNING_STRING":
            return START
        case "AT_END_STRING":
            return END
        case "AT_BOUNDARY":
            return r"(?-u:\b)" if flags & re.ASCII else WORD_EDGE
    raise _refusal(r"\B")


def _class(members: list[tuple[str, Any]], negated: bool, flags: int) -> CharSet:
    spans = [(value, value) if kind == "LITERAL" else value for kind, value in members if kind != "CATEGORY"]
    names = [value.name.removeprefix("CATEGORY_") for kind, value in members if kind == "CATEGORY"]
    escapes = ["\\" + _CATEGORIES[name] for name in names]
    if flags & re.IGNORECASE:
        listed = [rf"\U{low:08x}" + (rf"-\U{high:08x}" if high > low else "") for low, high in spans]
        atom = ("[^" if negated else "[") + "".join(listed + escapes) + "]"
        return matched_by(atom, flags & (re.IGNORECASE | re.ASCII))
    chars = CharSet.of((low, high + 1) for low, high in spans)
    for escape in escapes:
        category = matched_by(escape.lower(), flags & re.ASCII)
        chars |= category if escape.islower() else ~category
    return ~chars if negated else chars
