"""The files that a job reads."""

from __future__ import annotations

import os

from mr_magics.settings import Settings
from mr_magics.storage.globs import glob
from mr_magics.storage.location import InputFile
from mr_magics.storage.paths import PathName
from mr_magics.storage.tree import Tree
from mr_magics.storage.urls import without_credentials


def list_inputs(pattern: PathName, settings: Settings) -> list[InputFile]:
    """Each file that a file, folder or glob names, once, in name order."""
    tree = Tree()
    files = {}
    for match in glob(pattern, settings, tree, hidden=False):
        below = tree.walk(match.entry.location, hidden=False, links=True) if match.entry.is_folder else []
        for found in (match, *map(match.below, below)):
            if not found.entry.is_folder:
                files[found.entry.location] = InputFile(found.entry.location, found.entry.size, found.path)
    if not files:
        raise FileNotFoundError(f"no input at {without_credentials(os.fspath(pattern))}")
    return list(files.values())
