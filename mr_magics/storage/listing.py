"""The files that a job reads."""

from __future__ import annotations

import difflib
import os
from contextlib import suppress

from mr_magics.errors import UsageError
from mr_magics.settings import Settings
from mr_magics.storage.commit.contents import INCOMPLETE, SUCCESS
from mr_magics.storage.globs import Globber, Match, as_typed
from mr_magics.storage.location import InputFile, Location
from mr_magics.storage.paths import PathName, locate
from mr_magics.storage.tree import Tree


def list_inputs(pattern: PathName, settings: Settings) -> list[InputFile]:
    """Each file that a file, folder or glob names, once, in name order. Only an empty output has none."""
    tree = Tree()
    matches = Globber(settings, tree, hidden=False).matches(pattern)
    found = [below for match in matches for below in _with_contents(match, tree)]
    folders = {match.entry.location.parent: None for match in matches if not match.entry.is_folder}
    folders.update((match.entry.location, None) for match in found if match.entry.is_folder)
    for folder in folders:
        if tree.holds(folder, INCOMPLETE):
            raise UsageError(
                f"{folder} is incomplete (it holds {INCOMPLETE}): a job is still writing it, or died doing "
                "so; wait for that job, or run it again with overwrite"
            )
    files = {match.entry.location: _input(match) for match in found if not match.entry.is_folder}
    if not files and not any(tree.holds(folder, SUCCESS) for folder in folders):
        raise _no_input(os.fspath(pattern), settings, matched=bool(matches))
    return list(files.values())


def _with_contents(match: Match, tree: Tree) -> list[Match]:
    if not match.entry.is_folder:
        return [match]
    return [match, *map(match.below, tree.walk(match.entry.location, hidden=False, links=True))]


def _input(match: Match) -> InputFile:
    if match.entry.kind == "symlink":
        raise FileNotFoundError(f"the input {match.path} is a link that leads nowhere; mend or remove it")
    if match.entry.kind == "special":
        raise UsageError(f"the input {match.path} is a pipe, socket or device; a job reads only files")
    return InputFile(match.entry.location, match.entry.size, match.path)


def _no_input(pattern: str, settings: Settings, *, matched: bool) -> FileNotFoundError:
    shown, place = as_typed(pattern), locate(pattern, settings)
    if matched:
        return FileNotFoundError(f"the input {shown} holds no files (names led by _ or . are skipped)")
    sought = "" if str(place) == shown else f" (looked for {place})"
    return FileNotFoundError(f"the input {shown} does not exist or matches no file{sought}{_guess(place)}")


def _guess(missing: Location) -> str:
    """Only on a disk, where listing the neighbours costs little."""
    if not missing.is_local:
        return ""
    with suppress(OSError):
        names = {name.lower(): name for name in os.listdir(missing.parent.path)}
        if close := difflib.get_close_matches(missing.name.lower(), names, n=1, cutoff=0.8):
            return f"; did you mean {names[close[0]]!r}?"
    return ""
