"""The folders in which jobs keep their temporary files."""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
from pathlib import Path

from mr_magics.core.settings import Settings
from mr_magics.storage.location import Location
from mr_magics.storage.scratch import PREFIX, kernel_folder, new_folder, remove_folder, root_of


class ScratchFolder:
    """A folder that goes when this object does, or on `remove`."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.location = new_folder(settings, name)
        self.remove = weakref.finalize(self, remove_folder, self.location)
        self.remove.atexit = False

    def __getstate__(self) -> dict[str, Location]:
        return {"location": self.location}  # a copy owns nothing


def scratch_root(settings: Settings) -> Location:
    return root_of(settings)


def private_folder(settings: Settings) -> Path:
    """This kernel's folder on the local disk: in the cache folder, or else wherever it can write."""
    for root in (scratch_root(Settings(folder=os.sep)), scratch_root(settings)):
        with contextlib.suppress(OSError):
            if root.is_local:
                return Path(kernel_folder(root).path)
    return Path(kernel_folder(Location(tempfile.gettempdir())).path)


def bytes_in_scratch(root: str) -> int:
    """Only our own folders count: the setting may name one that holds much else."""
    total = 0
    for folder, inner, files in os.walk(root):
        if folder == root:
            inner[:], files = [name for name in inner if name.startswith(PREFIX)], []
        for file in files:
            with contextlib.suppress(OSError):  # a job removes its files as it goes
                total += os.path.getsize(os.path.join(folder, file))
    return total
