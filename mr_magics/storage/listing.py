"""The files that a job reads."""

from __future__ import annotations

import difflib
import os
import re
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.contents import INCOMPLETE, SUCCESS
from mr_magics.storage.commit.marker import undo_killed_append
from mr_magics.storage.globs import Globber, Match, alternatives, as_typed
from mr_magics.storage.location import InputFile, Location, Version, concurrently
from mr_magics.storage.paths import PathName, locate
from mr_magics.storage.scratch import new_folder, remove_folder
from mr_magics.storage.store import NO_LISTING
from mr_magics.storage.tree import Tree, is_hidden
from mr_magics.storage.urls import without_credentials
from mr_magics.storage.versions import versions_of

ARCHIVE_NAME = re.compile(r"\.(zip|tar(\.\w+)?|t[gbxl]z|tbz2|tz2|tzst|tlz4)(?=/|$)", re.IGNORECASE)

_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG_LOG = re.compile(r"(v\d+|\d+-.*)(\.gz)?\.metadata\.json(\.gz)?")
_TABLE_DATA = (".parquet", ".orc", ".avro")


def list_inputs(pattern: PathName, settings: Settings) -> list[InputFile]:
    """Each file that a file, folder or glob names, once, in name order. Only an empty output has none."""
    tree, text = Tree(), os.fspath(pattern)
    matches, inside = _matches(text, Globber(settings, tree, hidden=False))
    found = [below for match in matches for below in _with_contents(match, tree)]
    walked = [match.entry.location for match in found if match.entry.is_folder]
    parents = [match.entry.location.parent for match in matches if not match.entry.is_folder]
    folders = dict.fromkeys(parents + walked)
    for folder in folders:
        if tree.holds(folder, INCOMPLETE):
            if undo_killed_append(folder):
                return list_inputs(pattern, settings)
            raise UsageError(
                f"{folder} is incomplete (it holds {INCOMPLETE}): a job is still writing it, or died doing "
                "so; wait for that job, or run it again with overwrite"
            )
    files = list({match.entry.location: match for match in found if not match.entry.is_folder}.values())
    if [match.path for match in files] != [as_typed(text)]:  # a file that is named outright is meant
        _refuse_tables([*walked, *_possible_tables(files)], tree)
    if not files and not any(tree.holds(folder, SUCCESS) for folder in folders):
        raise _no_input(text, settings, matched=bool(matches))
    for match in files:
        _require_file(match)
    _require_right_to_read(files)
    versions = versions_of([match.entry for match in files])
    return [_input(match, version, inside, settings) for match, version in zip(files, versions, strict=True)]


def _input(match: Match, version: Version, inside: tuple[str, ...], settings: Settings) -> InputFile:
    """A file that can only be fetched whole is kept in scratch, so that all tasks read the same bytes."""
    entry = match.entry
    if not entry.origin:
        return InputFile(entry.location, entry.size, match.path, version, inside)
    folder = new_folder(settings, "download")
    copy = folder / "copy"
    weakref.finalize(copy, remove_folder, folder).atexit = False
    entry.location.copy_to(copy)
    return InputFile(copy, entry.size, match.path, None, inside, entry.origin)


def _matches(pattern: str, globber: Globber) -> tuple[list[Match], tuple[str, ...]]:
    """With the patterns for their members, if the path leads into archives."""
    if matches := globber.matches(pattern):
        return matches, ()
    path = without_credentials(pattern).replace(os.sep, "/")
    for suffix in ARCHIVE_NAME.finditer(path):
        rest = path[suffix.end() :]
        before, _, signature = pattern.replace(os.sep, "/").rpartition(rest or "\0")
        found = globber.matches(before + signature) if before else []
        if archives := [match for match in found if not match.entry.is_folder]:
            return archives, tuple(dict.fromkeys([rest.strip("/"), *alternatives(rest.strip("/"))]))
    return [], ()


def is_selected(member: str, patterns: Sequence[str]) -> bool:
    """Whether a job would read this member, if its archive were a folder."""
    names = [name for name in member.split("/") if name != ".."]
    return any(_fits(names, list(filter(None, pattern.split("/")))) for pattern in patterns or [""])


def _fits(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts and not any(map(is_hidden, names))
    name, part = names[0], parts[0]
    if part == "**":
        return any(
            _fits(names[skipped:], parts[1:]) and not any(map(is_hidden, names[:skipped]))
            for skipped in range(len(names))
        )
    is_match = fnmatchcase(name, part.replace("[^", "[!")) and (is_hidden(part) or not is_hidden(name))
    return (name == part or is_match) and _fits(names[1:], parts[1:])


def table_log_in(member: str) -> str | None:
    """The kind of table, if this path is in the log of one."""
    *folders, name = member.split("/")
    if folders[-1:] == ["metadata"] and _ICEBERG_LOG.fullmatch(name):
        return "an Iceberg"
    return next((kind for log, kind in _TABLE_LOGS.items() if log in folders), None)


def table_refusal(kind: str) -> str:
    return (
        f"{kind} table: its log says which files count, and the others hold removed or uncommitted rows; "
        "read it with the table's own library, and give the job a DataFrame or a Parquet export"
    )


def _possible_tables(files: Iterable[Match]) -> Iterable[Location]:
    """The folders of data files, and those above their partitions."""
    for folder in {match.entry.location.parent for match in files if match.path.endswith(_TABLE_DATA)}:
        yield folder
        while ("=" in folder.name or folder.name == "data") and folder != folder.parent:
            yield (folder := folder.parent)


def _refuse_tables(folders: Iterable[Location], tree: Tree) -> None:
    for folder in dict.fromkeys(folders):
        logs = [f"{log}/" for log in _TABLE_LOGS if tree.holds(folder, log)]
        if tree.holds(folder, "metadata"):
            with suppress(OSError):  # it is a file, or is locked
                logs += (f"metadata/{entry.name}" for entry in tree.children(folder / "metadata"))
        if kind := next(filter(None, map(table_log_in, logs)), None):
            raise UsageError(f"{folder} is {table_refusal(kind)}")


def _with_contents(match: Match, tree: Tree) -> list[Match]:
    if not match.entry.is_folder:
        return [match]
    return [match, *map(match.below, tree.walk(match.entry.location, hidden=False, links=True))]


def _require_file(match: Match) -> None:
    if match.entry.kind == "symlink":
        raise FileNotFoundError(f"the input {match.path} is a link that leads nowhere; mend or remove it")
    if match.entry.kind == "special":
        raise UsageError(f"the input {match.path} is a pipe, socket or device; a job reads only files")


def _require_right_to_read(files: Sequence[Match]) -> None:
    """Before the work. One file stands for all that have the same owner and permissions."""
    kinds = {
        (at.entry.owner, at.entry.group, at.entry.permissions): at.entry for at in files if at.entry.size
    }
    tried = [entry.location for entry in kinds.values()]
    if tried and tried[0].is_local:
        for file in tried:
            if not os.access(file.path, os.R_OK):
                raise PermissionError(f"{file}: cannot read: Permission denied")
    elif tried and store_of(tried[0]).can_list:  # else finding it was a read

        def try_out(file: Location) -> None:
            try:
                file.read_range(0, 1)
            except PermissionError:
                raise
            except OSError:
                pass  # a task will try again

        concurrently(try_out, tried)


def _no_input(pattern: str, settings: Settings, *, matched: bool) -> FileNotFoundError:
    shown, place = as_typed(pattern), locate(pattern, settings)
    if matched:
        return FileNotFoundError(f"the input {shown} holds no files (names led by _ or . are skipped)")
    if not store_of(place).can_list and "*" in shown:
        return FileNotFoundError(f"the input {shown} matches no file: {NO_LISTING}")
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
