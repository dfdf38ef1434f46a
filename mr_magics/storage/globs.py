"""Hadoop's globs: `*`, `?`, `[a-z]`, `[^a]` and `{a,b}`, and also `**` for any depth."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.local import recover
from mr_magics.storage.location import Location
from mr_magics.storage.paths import PathName, locate
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import Tree, is_hidden, stat
from mr_magics.storage.urls import without_credentials

MOST_ALTERNATIVES = 10_000

_FEW_FOLDERS = 8  # more are listed in bulk
_WILDCARD = re.compile(r"[*?\[]")
_INNERMOST_GROUP = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True, slots=True)
class Match:
    """An entry with its path as the user would write it."""

    path: str
    entry: Entry

    def below(self, entry: Entry) -> Match:
        relative = entry.location.path[len(self.entry.location.path) :].lstrip("/")
        return Match(joined(self.path, relative), entry)


def joined(path: str, relative: str) -> str:
    if not relative:
        return path
    return relative if path == "." else f"{path.removesuffix('/')}/{relative}"


@dataclass(frozen=True)
class Globber:
    """Without `hidden`, a wildcard matches no leading `_` or `.`; without `links`, it enters no link."""

    settings: Settings
    tree: Tree = field(default_factory=Tree)
    hidden: bool = True
    links: bool = True
    locate: Callable[[str, Settings], Location] = locate

    def matches(self, pattern: PathName) -> list[Match]:
        """In name order. A name that exists is taken literally."""
        text = os.fspath(pattern)
        found = self._plain(text)
        if not found and _INNERMOST_GROUP.search(text):
            found = [match for one in alternatives(text) for match in self._plain(one)]
        unique = {(match.entry.location, match.entry.kind): match for match in found}
        return sorted(unique.values(), key=lambda match: match.path.split("/"))

    def _plain(self, pattern: str) -> list[Match]:
        base, parts = self.locate(pattern, self.settings), list[str]()
        can_list = store_of(base).can_list
        while not (start := stat(base)) and can_list and _WILDCARD.search(base.path) and base != base.parent:
            base, parts = base.parent, [base.name, *parts]
        if not start and recover(base):
            start = stat(base)
        if not start:
            return []
        top, found = Match(as_typed(pattern, len(parts)), start), [start]
        for part in parts:
            folders = [at for at in found if at.is_folder and (self.links or at is start or not at.is_link)]
            if len(folders) > _FEW_FOLDERS:
                self.tree.fetch(base)
            found = [entry for folder in folders for entry in self._step(folder, part)]
        if len(found) > _FEW_FOLDERS and not self.hidden and any(entry.is_folder for entry in found):
            self.tree.fetch(base)  # a job is about to walk them all
        return [top.below(entry) for entry in found]

    def _step(self, folder: Entry, part: str) -> list[Entry]:
        hidden = self.hidden or is_hidden(part)
        if part == "**":
            return [folder, *self.tree.walk(folder.location, hidden=hidden)]
        children = self.tree.children(folder.location)
        fits = re.compile(fnmatch.translate(part.replace("[^", "[!"))).match
        return [child for child in children if child.name == part] or [
            child for child in children if fits(child.name) and (hidden or not is_hidden(child.name))
        ]


def alternatives(pattern: str) -> list[str]:
    done, waiting = set(), {pattern}
    while waiting:
        text = waiting.pop()
        if group := _INNERMOST_GROUP.search(text):
            waiting.update(text[: group.start()] + one + text[group.end() :] for one in group[1].split(","))
        elif text:
            done.add(text)
        if len(done) + len(waiting) > MOST_ALTERNATIVES:
            raise UsageError(f"the pattern has over {MOST_ALTERNATIVES:,} alternatives; use * or [0-9]")
    return sorted(done)


def as_typed(pattern: str, dropped: int = 0) -> str:
    """The pattern without credentials and without its last `dropped` names."""
    text = without_credentials(pattern).replace(os.sep, "/")
    if text.lower().startswith(("http://", "https://")):  # whose query is no path
        return text
    scheme, separator, path = text.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(path, *[".."] * dropped))
