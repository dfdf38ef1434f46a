"""What a listing says about one file or folder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from mr_magics.storage.location import Location

Kind = Literal["file", "directory", "symlink", "special"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A link has the kind and size of its target, and the kind `symlink` only when it has no target."""

    location: Location
    kind: Kind
    size: int = 0
    modified: float | None = None
    permissions: int | None = None
    owner: str = ""
    group: str = ""
    replication: int = 1
    is_link: bool = False
    version: str = ""  # changes when the file is replaced, even within one tick of `modified`
    changed: float | None = None  # on a disk: as `modified`, but no program can set it
    may_grow: bool = False  # it can be added to, and keep its version

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def listed_name(self) -> str:
        return f"{self.name}/" if self.is_folder else self.name

    @property
    def is_folder(self) -> bool:
        return self.kind == "directory"
