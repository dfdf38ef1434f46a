"""Packs a step's `files`, with the names that they get in a task's working folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from mr_magics.errors import UsageError
from mr_magics.settings import Settings
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource


def pack_files(files: Sequence[str], folder: Location, settings: Settings) -> tuple[list[list[str]], bool]:
    """Returns each file's names, and whether the notebook's folder has them all under those."""
    all_names: list[list[str]] = []
    owners: dict[str, Location] = {}
    for number, entry in enumerate(dict.fromkeys(files)):
        is_renamed = "#" in entry and not os.path.exists(entry)
        path, alias = entry.rsplit("#", 1) if is_renamed else (entry, "")
        source = find_resource(path, settings)
        all_names.append([alias] if alias else list(dict.fromkeys(filter(_is_inside, [source.name, path]))))
        for name in all_names[-1]:
            if not _is_inside(name) or owners.setdefault(name, source) != source:
                raise UsageError(
                    f"files: {entry} cannot have the name {name!r}; give another as '{path}#name'"
                )
        source.copy_to(folder / f"file-{number}")
    in_place = all(s.is_local and Path(s.path) == Path(settings.folder, name) for name, s in owners.items())
    return all_names, in_place


def unpack_files(all_names: Sequence[Sequence[str]], packed: Location, parent: str) -> str:
    """The folder that has them. Any that an earlier task removed are fetched again."""
    folder = os.path.join(parent, "files")
    for number, names in enumerate(all_names):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.exists(path):
                (packed / f"file-{number}").download(draft := f"{path}.part")
                os.chmod(draft, 0o700)  # it may be a program
                os.replace(draft, path)
    return folder


def _is_inside(name: str) -> bool:
    return "://" not in name and not PurePath(name).anchor and ".." not in PurePath(name).parts
