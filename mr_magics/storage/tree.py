"""Walks folders. A `Tree` remembers its listings, so it serves one command or one input."""

from __future__ import annotations

import os
from collections.abc import Iterator

from mr_magics.storage.location import Location
from mr_magics.storage.stores import store_of
from mr_magics.storage.stores.entry import Entry


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


class Tree:
    def __init__(self) -> None:
        self._children: dict[Location, list[Entry]] = {}

    def stat(self, location: Location) -> Entry | None:
        return store_of(location).stat(location)

    def children(self, folder: Location) -> list[Entry]:
        """In name order."""
        if folder not in self._children:
            self._children[folder] = store_of(folder).children(folder)
        return self._children[folder]

    def expect(self, base: Location, folders: int) -> None:
        """Announces that this many folders under `base` are about to be listed."""

    def walk(self, folder: Location, *, hidden: bool = True, links: bool = False) -> Iterator[Entry]:
        """Everything below `folder`, in name order, each folder before what it holds.

        With `links`, a link to a folder is entered, unless it leads back to a folder that is being walked.
        """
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
