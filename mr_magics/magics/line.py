"""A magic's line: split first, and then `$name` is replaced inside each word.

IPython's own expansion would evaluate `{a,b}`, and `shlex` would eat the backslashes of `C:\\new`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mr_magics.errors import UsageError

_TOKEN = re.compile(
    r"""(?P<gap>(?:\s|\\\r?\n)+(?:\#[ ].*|\\$)?)|'(?P<protected>[^']*)'|"(?P<quoted>[^"]*)"
    |(?P<bare>(?:(?!\\\r?\n)[^\s'"])+)|(?P<unclosed>['"])""",
    re.VERBOSE,
)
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


def as_text(value: object, source: str) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or callable(value) or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise UsageError(f"{source} is a {type(value).__name__}, where text is needed")
    return str(value)


def split(line: str, namespace: Mapping[str, Any]) -> list[Word]:
    """Quotes group, a backslash at the end of a line continues it, and ` # ` starts a comment."""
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
