"""ls, du, count, df and test."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.shell import Shell
from mr_magics.storage.globs import Match
from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import Tree

Order = Literal["name", "time", "size"]

TESTS: dict[str, Callable[[Entry], bool]] = {
    "e": lambda entry: True,
    "d": lambda entry: entry.is_folder,
    "f": lambda entry: entry.kind == "file",
    "s": lambda entry: entry.size > 0,
    "z": lambda entry: entry.size == 0,
}
_ORDERS: dict[Order, Callable[[Match], float]] = {
    "name": lambda match: 0,
    "time": lambda match: -(match.entry.modified or 0),
    "size": lambda match: -match.entry.size,
}


@dataclass(frozen=True)
class Listing:
    items: list[Match]
    of_folder: bool


@dataclass(frozen=True)
class Usage:
    """What a file or folder takes, with all below it. `folders` counts the folder itself."""

    path: str
    folders: int
    files: int
    size: int
    size_with_replicas: int


@dataclass(frozen=True)
class Space:
    """An object store has no capacity."""

    store: str
    capacity: int | None
    used: int
    available: int | None


def ls(
    shell: Shell,
    patterns: list[str],
    *,
    recursive: bool = False,
    folders_as_files: bool = False,
    order: Order = "name",
    reverse: bool = False,
) -> list[Listing]:
    """One listing for each match. `time` puts the newest first, and `size` the largest."""
    tree = Tree()

    def contents(folder: Match) -> list[Match]:
        children = sorted(map(folder.below, tree.children(folder.entry.location)), key=_ORDERS[order])
        items = []
        for child in reversed(children) if reverse else children:
            items.append(child)
            if recursive and child.entry.is_folder and not child.entry.is_link:
                with shell.attempt(child.path):
                    items += contents(child)
        return items

    def listing(match: Match) -> Listing:
        if folders_as_files or not match.entry.is_folder:
            return Listing([match], of_folder=False)
        if recursive:
            tree.fetch(match.entry.location)
        return Listing(contents(match), of_folder=True)

    return shell.each(shell.expand(patterns), listing)


def du(shell: Shell, patterns: list[str], *, summary: bool) -> list[Usage]:
    """The usage of what each folder holds or, with `summary`, of each match."""
    tree = Tree()

    def usages(match: Match) -> list[Usage]:
        if summary or not match.entry.is_folder:
            return [_usage(match, tree, enter_link=True)]
        tree.fetch(match.entry.location)
        children = map(match.below, tree.children(match.entry.location))
        return shell.each(children, lambda child: _usage(child, tree, enter_link=False))

    return [usage for found in shell.each(shell.expand(patterns), usages) for usage in found]


def _usage(match: Match, tree: Tree, *, enter_link: bool) -> Usage:
    top = match.entry
    entries = [top, *(tree.walk(top.location) if top.is_folder and (enter_link or not top.is_link) else ())]
    files = [entry for entry in entries if not entry.is_folder]
    size, replicated = sum(file.size for file in files), sum(file.size * file.replication for file in files)
    return Usage(match.path, len(entries) - len(files), len(files), size, replicated)


def space(location: Location) -> Space:
    """Of the disk, cluster, bucket or container that holds `location`."""
    root = location.root
    if known := store_of(location).space(location):
        return Space(f"file:///{root.path.lstrip('/')}" if root.is_local else str(root), *known)
    used = sum(entry.size * entry.replication for entry in Tree().walk(root) if not entry.is_folder)
    return Space(str(root), None, used, None)


def df(shell: Shell, patterns: list[str]) -> list[Space]:
    return shell.each(shell.expand(patterns), lambda match: space(match.entry.location))


def passes(shell: Shell, pattern: str, test: str) -> bool:
    """Whether something matches, and all that matches passes the test of that letter."""
    matches = shell.glob(pattern)
    return bool(matches) and all(TESTS[test](match.entry) for match in matches)
