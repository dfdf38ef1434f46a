"""Walks folders. A `Tree` remembers its listings, so it serves one command or one input."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry, Listings

_LITTER = re.compile(r"(eh)?thumbs\.db|desktop\.ini|\.DS_Store|Icon\r|.*_\$folder\$", re.IGNORECASE)
_LITTER_ENDS = ("db", "DB", "ini", "INI", "Store", "\r", "$")  # spares most names the pattern


def is_litter(name: str) -> bool:
    """What Windows, macOS and Amazon EMR leave in folders unasked."""
    return name.endswith(_LITTER_ENDS) and bool(_LITTER.fullmatch(name))


def is_hidden(name: str) -> bool:
    """
    >>> [name for name in ("a.txt", "_SUCCESS", ".git", "Thumbs.db", "logs_$folder$") if not is_hidden(name)]
    ['a.txt']
    """
    return name.startswith(("_", ".")) or is_litter(name)


def stat(location: Location) -> Entry | None:
    return store_of(location).stat(location)


def _stat_if_allowed(location: Location) -> Entry | None:
    """For a look around a path: credentials may cover that path alone."""
    with suppress(PermissionError):
        return stat(location)
    return None


def file_in_the_way(folder: Location) -> Location | None:
    """The file, at or above `folder`, that keeps it from being a folder."""
    while folder != folder.parent:
        if entry := _stat_if_allowed(folder):
            return None if entry.is_folder else folder
        folder = folder.parent
    return None


class Tree:
    def __init__(self) -> None:
        self._children: Listings = {}
        self._fetched: set[Location] = set()
        self._names: dict[Location, set[str]] = {}

    def children(self, folder: Location) -> list[Entry]:
        """In name order."""
        if folder not in self._children:
            self._children[folder] = store_of(folder).children(folder)
        return self._children[folder]

    def holds(self, folder: Location, name: str) -> bool:
        if not store_of(folder).can_list:  # a web server may answer every address with a page
            return False
        if folder not in self._children:
            return _stat_if_allowed(folder / name) is not None
        if folder not in self._names:
            self._names[folder] = {child.name for child in self._children[folder]}
        return name in self._names[folder]

    def fetch(self, folder: Location) -> None:
        """Lists everything under a remote folder in bulk."""
        if folder not in self._fetched:
            listings = store_of(folder).listings(folder)
            self._children.update(listings)
            self._fetched.update(listings)

    def walk(self, folder: Location, *, hidden: bool = True, links: bool = False) -> Iterator[Entry]:
        """Everything below `folder`, in name order, each folder before what it holds.

        With `links`, a link to a folder is entered, unless it leads back to a folder that is being walked.
        """
        self.fetch(folder)
        trail = [(folder, iter(self.children(folder)))]
        while trail:
            entry = next(trail[-1][1], None)
            if entry is None:
                trail.pop()
            elif hidden or not is_hidden(entry.name):
                yield entry
                if entry.is_folder and (
                    not entry.is_link or (links and not any(_leads_above(entry, at) for at, _ in trail))
                ):
                    trail.append((entry.location, iter(self.children(entry.location))))


def _leads_above(link: Entry, folder: Location) -> bool:
    return real(link.location).holds(real(folder))


def real(location: Location) -> Location:
    """With links resolved."""
    return Location(os.path.realpath(location.path).replace(os.sep, "/")) if location.is_local else location


def lies_within(inner: Location, folder: Location) -> bool:
    """Whether `inner` is `folder` or below it, however links or letter case spell either."""
    inner, folder = real(inner), real(folder)
    if not (inner.is_local and folder.is_local):
        return folder.holds(inner)
    same_depth = "/".join(inner.path.split("/")[: folder.path.count("/") + 1])
    with suppress(OSError):
        return folder.holds(inner) or os.path.samefile(same_depth, folder.path)
    return False
