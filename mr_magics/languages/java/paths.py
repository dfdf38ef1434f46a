"""Paths as the JVM sees them. It reaches the local disk, where `default_fs` may be a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.storage import urls
from mr_magics.storage.listing import ARCHIVE_NAME, list_inputs
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate, locate_outside
from mr_magics.storage.tree import is_litter

_STORE = re.compile(r"(s?webhdfs|hdfs|s3[an]?|abfss?|wasbs?|asvs?|az|azure|gs)://", re.IGNORECASE)
_SPECIAL = re.compile(r"[\[\]{}*?\\,]")
_ADVICE = "copy the files here with %hdfs get"


def local_root(settings: Settings) -> Location | None:
    root = locate_outside(settings.default_fs, settings) if settings.default_fs else None
    if root and not root.is_local:
        raise UsageError(
            f"a Java job reaches only this machine's disk, and default_fs is {root}; "
            f"{_ADVICE}, and set default_fs to their folder"
        )
    return root


def reachable(arguments: Iterable[str], settings: Settings) -> list[str]:
    """The arguments, with each URL that means `default_fs` in the form that the JVM knows."""

    def translated(word: str) -> str:
        if not _STORE.match(word):
            return word
        inside = urls.path_on_default_server(word) if settings.default_fs else None
        if inside is None:
            raise _out_of_reach(urls.without_credentials(word))
        return f"hdfs://{inside}"

    return list(map(translated, arguments))


def _out_of_reach(place: object) -> UsageError:
    return UsageError(f"a Java job reaches only this machine's disk, not {place}; {_ADVICE}")


def local(location: Location) -> Location:
    if not location.is_local:
        raise _out_of_reach(location)
    return location


@dataclass(frozen=True)
class CellInput:
    place: Location
    files: list[Location]

    @classmethod
    def of(cls, path: str, settings: Settings) -> CellInput:
        place, files = local(locate(path, settings)), list_inputs(path, settings)
        for file in files:
            if file.inside or ARCHIVE_NAME.search(file.location.name):
                raise UsageError(
                    f"{file.name} is an archive, which Hadoop would read as text; unpack it for a Java job"
                )
        return cls(place, [file.location for file in files])


def one_path(inputs: Sequence[CellInput], links: Location) -> str:
    """Hadoop misses names that hold a bracket or a comma, and reads `Thumbs.db`; then it gets links."""
    first = inputs[0].place.path
    has_litter = any(is_litter(name) for _, _, names in os.walk(first) for name in names)
    if len(inputs) == 1 and not _SPECIAL.search(first) and not has_litter:
        return as_argument(inputs[0].place)
    os.mkdir(links.path)
    for number, file in enumerate(file for one in inputs for file in one.files):
        link = Path(links.path, str(number), *(name.lstrip("_.") for name in (file.parent.name, file.name)))
        link.parent.mkdir(parents=True)
        link.symlink_to(file.path)
    return as_argument(links)


def as_argument(location: Location) -> str:
    return f"file:///{location.path.lstrip('/')}"


def on_disk(hadoop_path: str, root: Location | None) -> Location | None:
    """For a path as Hadoop prints it: with a scheme, and nothing escaped."""
    scheme, _, path = hadoop_path.partition(":/")
    path = path.lstrip("/")
    if scheme == "file":
        return Location(path if re.match("[A-Za-z]:/", path) else f"/{path}")
    return root / path if root and scheme == "hdfs" else None
