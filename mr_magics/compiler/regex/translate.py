"""A Python pattern in Rust's syntax, with what the rules need to know about it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache

import polars as pl

from mr_magics.compiler.regex import tree
from mr_magics.compiler.regex.charsets import NOTHING, CharSet, matched_by
from mr_magics.compiler.regex.onepass import narrowings
from mr_magics.compiler.regex.tree import END, START, WORD_EDGE, Either, Element, Group, Repeat, Sequence
from mr_magics.compiler.source import Unsupported

MATCHED = -1  # an empty group at the end, which tells whether there was a match


class Regex:
    def __init__(self, pattern: re.Pattern[str], method: str) -> None:
        self.pattern = pattern
        before, after = {"match": ((START,), ()), "fullmatch": ((START,), (END,))}.get(method, ((), ()))
        self._tree: Sequence = (*before, Group(tree.parse(pattern), 0), *after, Group((), MATCHED))
        self.anchors = {element for element in tree.walk(self._tree) if isinstance(element, str)}
        self.certain_groups = {part.number for part in tree.opened(self._tree) if isinstance(part, Group)}
        self.may_be_empty = tree.may_be_empty(self._tree)
        self._syntax: dict[tuple[tuple[int, ...], bool], str] = {}
        try:
            pl.Series([""]).str.contains(self.syntax())
        except pl.exceptions.ComputeError:
            raise Unsupported("has a pattern that is too large") from None

    @cached_property
    def run_of(self) -> CharSet | None:
        r"""The characters, if all matches are just the longest runs of them: `[a-z]+`, or `\b\w+\b`."""
        elements = [element for element in tree.opened(self._tree) if not isinstance(element, Group)]
        match elements:
            case [Repeat((CharSet() as chars,), 1, None, True)]:
                return chars
            case [r"\b", Repeat((CharSet() as chars,), 1, None, True), r"\b"]:
                return chars if chars == matched_by(r"\w", 0) else None
        return None

    @cached_property
    def narrowed(self) -> Mapping[Repeat, CharSet]:
        first = next(element for element in (*tree.opened(self._tree), "") if not isinstance(element, Group))
        return narrowings(self._tree) if first == START else {}

    @property
    def disputed(self) -> str | None:
        """A pattern for the characters at which the two engines see the edges of words differently."""
        if WORD_EDGE not in self.anchors:
            return None
        pythons = matched_by(r"\w", 0)
        return rf"[\w~~{pythons}]"

    def syntax(self, groups: tuple[int, ...] = (), narrow: bool = False) -> str:
        """The pattern with only these groups capturing."""
        if (groups, narrow) not in self._syntax:
            self._syntax[groups, narrow] = _render(self._tree, groups, self.narrowed if narrow else {})
        return self._syntax[groups, narrow]


@lru_cache(maxsize=256)
def translate(pattern: re.Pattern[str], method: str = "search") -> Regex:
    return Regex(pattern, method)


def group_name(number: int) -> str:
    return "matched" if number == MATCHED else f"g{number}"


def _render(sequence: Sequence, groups: Collection[int], narrowed: Mapping[Repeat, CharSet]) -> str:
    return "".join(_render_one(element, groups, narrowed) for element in sequence)


def _render_one(element: Element, groups: Collection[int], narrowed: Mapping[Repeat, CharSet]) -> str:
    match element:
        case Group(body, number):
            inner = _render(body, groups, narrowed)
            return f"(?P<{group_name(number)}>{inner})" if number in groups else inner
        case Repeat(body, least, most, greedy):
            inner = str(narrowed[element]) if element in narrowed else _render(body, groups, narrowed)
            return f"(?:{inner}){{{least},{'' if most is None else most}}}{'' if greedy else '?'}"
        case Either(branches):
            # Rust reads `a?a|a?b` as `a?(a|b)`, which prefers another match, unless some branch differs.
            risky = any(isinstance(part, Repeat | Either) for part in tree.walk(branches[0]))
            rendered = [_render(branch, groups, narrowed) for branch in branches]
            rendered += [str(NOTHING)] if risky else []
            return f"(?:{'|'.join(rendered)})"
    return str(element)
