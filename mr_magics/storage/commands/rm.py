"""rm and rmdir."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from mr_magics.core.settings import Settings
from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.shell import Shell, path_error
from mr_magics.storage.globs import Match
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate
from mr_magics.storage.tree import lies_within, real


@dataclass(frozen=True)
class Removed:
    path: str
    trashed: bool


def protection(folder: Location, settings: Settings) -> str | None:
    """What `folder` is, if no command may remove or move it. It changes nothing."""
    folder = real(folder)
    if folder == folder.parent:
        return "the root"
    if settings.default_fs and lies_within(locate("/", settings), folder):
        return "the root of default_fs, or holds it"
    if not folder.is_local:
        return None
    for name, paths in (("home", [Path.home()]), ("working", [settings.folder, os.getcwd()])):
        if any(lies_within(Location(str(path)), folder) for path in paths):
            return f"the {name} folder, or holds it"
    return "a top-level folder of this machine" if folder.parent.path == "/" else None


def refuse_protected(matches: list[Match], settings: Settings) -> None:
    """Before anything is touched, since a glob that reaches such a folder is a mistake as a whole."""
    for match in matches:
        entry = match.entry
        if entry.is_folder and not entry.is_link and (what := protection(entry.location, settings)):
            raise path_error(PermissionError, match.path, f"Refused: it is {what}")


def rm(shell: Shell, patterns: list[str], *, recursive: bool, force: bool, skip_trash: bool) -> list[Removed]:
    """Files go to the trash, where their store has one. A link is deleted itself, and never followed."""
    if force:
        matches = [match for pattern in patterns for match in shell.glob(pattern, links=False)]
    else:
        matches = shell.expand(patterns, links=False)
    if recursive:
        refuse_protected(matches, shell.settings)

    def remove(match: Match) -> Removed:
        entry = match.entry
        if entry.is_folder and not entry.is_link and not recursive:
            raise path_error(IsADirectoryError, match.path, advice="add -r to remove it with all it holds")
        trashed = not skip_trash and _trashed(match)
        if not trashed:
            store_of(entry.location).remove(entry)
        return Removed(match.path, trashed)

    removed = shell.each(_outermost(matches) if recursive else matches, remove)
    keep_parents(matches)
    return removed


def keep_parents(matches: list[Match]) -> None:
    for parent in {match.entry.location.parent for match in _outermost(matches)}:
        store_of(parent).keep_folder(parent)


def _outermost(matches: list[Match]) -> list[Match]:
    """Without what goes anyway with a folder that also matched."""
    folders = {at.entry.location for at in matches if at.entry.is_folder and not at.entry.is_link}

    def is_inside(location: Location) -> bool:
        return location != location.parent and (location.parent in folders or is_inside(location.parent))

    return [match for match in matches if not is_inside(match.entry.location)]


def _trashed(match: Match) -> bool:
    try:
        return store_of(match.entry.location).trash(match.entry)
    except OSError as error:
        reason = f"Failed to move to trash: {error.strerror or error}. Consider using -skipTrash option"
        raise path_error(OSError, match.path, reason) from None


def rmdir(shell: Shell, patterns: list[str], *, ignore_non_empty: bool) -> None:
    def remove(match: Match) -> None:
        folder, store = match.entry.location, store_of(match.entry.location)
        if not match.entry.is_folder or match.entry.is_link:
            raise path_error(NotADirectoryError, match.path)
        if store.children(folder):
            if not ignore_non_empty:
                raise path_error(OSError, match.path, "Directory is not empty", advice="use rm -r")
            return
        refuse_protected([match], shell.settings)
        store.remove_if_empty(folder)
        if store.stat(folder):
            raise path_error(OSError, match.path, "Could not be removed")

    matches = shell.expand(patterns, links=False)
    shell.each(matches, remove)
    keep_parents(matches)
