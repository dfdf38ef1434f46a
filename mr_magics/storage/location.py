"""A file or folder in any store."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

import fsspec


@dataclass(frozen=True)
class Location:
    """An absolute path with the means to reach it. It can be sent to a worker."""

    path: str
    protocol: str = "file"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def fs(self) -> Any:
        return fsspec.filesystem(self.protocol, **self.options)

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    def open(self, mode: str = "rb") -> IO[bytes]:
        stream: IO[bytes] = self.fs.open(self.path, mode)
        return stream

    def size(self) -> int:
        """As it is now, never from a cached listing."""
        return int(self.fs.size(self.path))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.protocol}://{self.path}"


@dataclass(frozen=True)
class InputFile:
    location: Location
    size: int
    name: str  # as the user would write it
