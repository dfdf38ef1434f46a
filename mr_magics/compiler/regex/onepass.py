"""Narrows an anchored pattern so that Rust can capture in one pass, about three times faster.

Whatever the narrow pattern matches, the original matches with the same groups. Text that it does not match
is tried again with the original.
"""

from __future__ import annotations

from mr_magics.compiler.regex.charsets import ASCII, NOTHING, CharSet
from mr_magics.compiler.regex.tree import (
    END,
    END_OR_FINAL_NEWLINE,
    Either,
    Element,
    Group,
    Repeat,
    Sequence,
    may_be_empty,
    opened,
)

_MANY_RANGES = 100  # two or three classes like \w outgrow the one-pass engine


def narrowings(sequence: Sequence) -> dict[Repeat, CharSet]:
    """A smaller set for some repeats, up to the first point where the match could go two ways."""
    elements: list[Element] = [element for element in opened(sequence) if not isinstance(element, Group)]
    found = {}
    for position, element in enumerate(elements):
        if isinstance(element, CharSet | str):
            continue
        if not isinstance(element, Repeat) or len(element.body) != 1:
            break
        chars = element.body[0]
        if not isinstance(chars, CharSet):
            break
        fixed = element.least == element.most
        narrow = chars if fixed else _narrow(chars, element.greedy, elements[position + 1 :])
        if narrow is None:
            break
        narrow = narrow & ASCII if len(narrow.ranges) > _MANY_RANGES else narrow
        if narrow != chars:
            found[element] = narrow
    return found


def _narrow(chars: CharSet, greedy: bool, rest: list[Element]) -> CharSet | None:
    if not greedy:  # `.*?"` tries the first quote first
        return chars - rest[0] if rest and isinstance(rest[0], CharSet) else None
    # In `\S+" `, the space fixes where the run of \S ends, and so the quote must be its last character.
    inside = 0
    while inside < len(rest) and isinstance(next_one := rest[inside], CharSet) and not next_one - chars:
        inside += 1
    after = _first(tuple(rest[inside:]))
    if after is None or after & chars:
        return None
    return chars - rest[0] if inside and isinstance(rest[0], CharSet) else chars


def _first(sequence: Sequence) -> CharSet | None:
    """The characters that a match of this must start with, or `None` if that is not plain to see."""
    match sequence[:1]:
        case (CharSet() as chars,):
            return chars
        case (str(anchor),) if anchor in (END, END_OR_FINAL_NEWLINE):
            return NOTHING
        case (Repeat() | Group() as inner,) if not may_be_empty((inner,)):
            return _first(inner.body)
        case (Either(branches),):
            firsts = [first for branch in branches if (first := _first(branch)) is not None]
            ranges = (span for first in firsts for span in first.ranges)
            return CharSet.of(ranges) if len(firsts) == len(branches) else None
    return None
