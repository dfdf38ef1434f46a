"""Hadoop's globs: `*`, `?`, `[a-z]`, `[^a]` and `{a,b}`, and also `**` for any depth."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from mr_magics.errors import UsageError
from mr_magics.settings import Settings
from mr_magics.storage.location import Location
from mr_magics.storage.paths import PathName, locate
from mr_magics.storage.stores.entry import Entry
from mr_magics.storage.tree import Tree, is_hidden
from mr_magics.storage.urls import without_credentials

MOST_ALTERNATIVES = 10_000

_WILDCARD = re.compile(r"[*?\[]")
_INNERMOST_GROUP = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True, slots=True)
class Match:
    """An entry with its path as the user would write it."""

    path: str
    entry: Entry

    def below(self, entry: Entry) -> Match:
        relative = entry.location.path[len(self.entry.location.path) :].lstrip("/")
        return Match(relative if self.path == "." else posixpath.join(self.path, relative), entry)


def glob(pattern: PathName, settings: Settings, tree: Tree, *, hidden: bool = True) -> list[Match]:
    """What matches, in name order. A name that exists is taken literally.

    Without `hidden`, a wildcard does not match a leading `_` or `.`.
    """
    text = os.fspath(pattern)
    found = list(_matches(text, settings, tree, hidden))
    if not found and _INNERMOST_GROUP.search(text):
        found = [match for one in _alternatives(text) for match in _matches(one, settings, tree, hidden)]
    unique = {match.entry.location: match for match in found}
    return sorted(unique.values(), key=lambda match: match.path.split("/"))


def _alternatives(pattern: str) -> list[str]:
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


def _matches(pattern: str, settings: Settings, tree: Tree, hidden: bool) -> Iterator[Match]:
    base, parts = locate(pattern, settings), list[str]()
    while _WILDCARD.search(base.path) and base != base.parent and not tree.stat(base):
        base, parts = base.parent, [base.name, *parts]
    if start := tree.stat(base):
        found = [start]
        for part in parts:
            folders = [entry.location for entry in found if entry.is_folder]
            tree.expect(base, len(folders))
            found = [entry for folder in folders for entry in _step(folder, part, tree, hidden)]
        yield from (
            map(Match(_typed_base(pattern, len(parts)), start).below, found)
            if parts
            else [Match(_typed_base(pattern, 0), start)]
        )


def _step(folder: Location, part: str, tree: Tree, hidden: bool) -> list[Entry]:
    hidden = hidden or is_hidden(part)
    if part == "**":
        return [Entry(folder, "directory"), *tree.walk(folder, hidden=hidden)]
    children = tree.children(folder)
    matches = re.compile(fnmatch.translate(part.replace("[^", "[!"))).match
    return [child for child in children if child.name == part] or [
        child for child in children if matches(child.name) and (hidden or not is_hidden(child.name))
    ]


def _typed_base(pattern: str, dropped: int) -> str:
    """The pattern without credentials and without its last `dropped` names."""
    text = without_credentials(pattern).replace(os.sep, "/")
    scheme, separator, path = text.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(path, *[".."] * dropped))
