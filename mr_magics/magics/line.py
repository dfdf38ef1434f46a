"""A magic's line: split first, and then `$name` is replaced inside each word.

IPython's own expansion would evaluate `{a,b}`, and `shlex` would eat the backslashes of `C:\\new`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from mr_magics.core.errors import UsageError

_TOKEN = re.compile(
    r"""(?P<gap>\s+(?:\#[ ].*|\\$)?)|'(?P<protected>[^']*)'|"(?P<quoted>[^"]*)"
    |(?P<bare>[^\s'"]+)|(?P<unclosed>['"])""",
    re.VERBOSE,
)
# A backslash that ends a word with others in it is part of a Windows path.
_CONTINUED = re.compile(r"(?s)((?:.*\s)?)\\\s*|((?:.*\s)?[^\s\\]+)\\\r?\n?")
_OUR_MAGIC = re.compile(r"\s*(?:[\w.,() ]+=\s*)?%(?:hadoop|hdfs|mapreduce|mr)\b")
_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*)|\{([^\W\d]\w*)\})")


@dataclass(frozen=True)
class Word:
    parts: tuple[tuple[str, bool], ...]  # text, and whether single quotes protect it
    namespace: Mapping[str, Any]

    @property
    def typed(self) -> str:
        """Without its quotes, and with nothing replaced."""
        return "".join(text for text, _ in self.parts)

    @property
    def value(self) -> Any:
        """Text; but a word that is only `$name` is whatever the name holds."""
        (text, protected), *others = self.parts
        if not others and not protected and (found := _VARIABLE.fullmatch(text)):
            return self._look_up(found)
        return "".join(part if safe else _VARIABLE.sub(self._as_text, part) for part, safe in self.parts)

    @property
    def empty_variables(self) -> list[str]:
        """Those that add nothing to it, as they were typed."""
        texts = (text for text, protected in self.parts if not protected)
        return [
            found[0]
            for text in texts
            for found in _VARIABLE.finditer(text)
            if _is_empty(self._look_up(found))
        ]

    def after(self, count: int) -> Word:
        """The word without its first characters, as the value in `--take=$n`."""
        parts = []
        for text, protected in self.parts:
            if text[count:]:
                parts.append((text[count:], protected))
            count = max(0, count - len(text))
        return Word(tuple(parts) or (("", True),), self.namespace)

    def _look_up(self, found: re.Match[str]) -> Any:
        name = found[1] or found[2]
        for scope in (self.namespace, os.environ):
            if name in scope:
                return scope[name]
        raise UsageError(
            f"${name} is not defined in the notebook or the environment; for a plain $, use single quotes"
        )

    def _as_text(self, found: re.Match[str]) -> str:
        return as_text(self._look_up(found), found[0])


def _is_empty(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not value or any(map(_is_empty, value))
    if isinstance(value, PurePath):
        return not value.parts
    return isinstance(value, str) and not value.strip()


def refuse_empty_variables(words: Iterable[Word], danger: str) -> None:
    """With nothing in `name`, `data/$name` is all of `data`."""
    for word in words:
        for variable in word.empty_variables:
            where = "" if word.typed == variable else f" in {word.typed}"
            raise UsageError(f"{variable} is empty{where}, so {danger}; set it, or write the line without it")


def first_line(lines: Sequence[str]) -> tuple[str, int]:
    """With those that continue it, joined as a shell joins them; and how many lines that took."""
    line, count = lines[0], 1
    while count < len(lines) and (found := _CONTINUED.fullmatch(line)):
        line, count = found[found.lastindex or 1] + lines[count], count + 1
    return line, count


def join_continued_magics(lines: list[str]) -> list[str]:
    """An input transformer. IPython would put a space where a shell puts nothing."""
    if lines and lines[0].startswith("%%"):
        return lines
    joined, start = [], 0
    while start < len(lines):
        line, count = first_line(lines[start:]) if _OUR_MAGIC.match(lines[start]) else (lines[start], 1)
        joined += [line, *["\n"] * (count - 1)]
        start += count
    return joined


def as_text(value: object, source: str) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or callable(value) or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise UsageError(f"{source} is a {type(value).__name__}, where text is needed")
    return str(value)


def split(line: str, namespace: Mapping[str, Any]) -> list[Word]:
    """Quotes group, and ` # ` starts a comment."""
    words: list[list[tuple[str, bool]]] = [[]]
    for token in _TOKEN.finditer(line):
        if token["unclosed"]:
            raise UsageError(f"the quote {token[0]} at column {token.start() + 1} is never closed")
        if token["gap"]:
            words.append([])
        else:
            words[-1].append((token[token.lastgroup or 0], token.lastgroup == "protected"))
    return [Word(tuple(parts), namespace) for parts in words if parts]


def texts(words: Iterable[Word]) -> list[str]:
    """The words as a command's arguments. A `$name` that holds a list gives one for each item."""
    found = [(word.value, word.typed) for word in words]
    return [
        as_text(item, typed)
        for value, typed in found
        for item in (value if isinstance(value, list | tuple) else [value])
    ]
