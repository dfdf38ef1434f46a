"""A file or folder in any store."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Protocol, TypeVar

from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.settings import Settings

CONCURRENT_REQUESTS = 16

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Remote(Protocol):
    """What a location needs of the `Store` that made it."""

    def url(self, location: Location) -> str: ...
    def connect(self, location: Location) -> Any: ...
    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]: ...
    def open(self, location: Location, mode: str) -> IO[bytes]: ...
    def size(self, location: Location) -> int: ...
    def read_range(self, location: Location, start: int, end: int) -> bytes: ...


@dataclass(frozen=True)
class Location:
    """An absolute path with the means to reach it. It can be sent to a worker.

    `server` is an Azure account or a `host:port`. Credentials are in `options` and `query` only.

    >>> books = Location("/data") / "books"
    >>> books.name, books.parent.path, books.parent.holds(books)
    ('books', '/data', True)
    """

    path: str
    protocol: str = "file"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    server: str = ""
    remote: Remote | None = field(default=None, repr=False, compare=False)
    is_private: bool = field(default=False, repr=False, compare=False)  # others may not read what we put here
    query: str = field(default="", repr=False)  # of a web address

    @property
    def fs(self) -> Any:
        """The store's client: for all but the web, an fsspec file system that caches no listing."""
        if self.remote:
            return self.remote.connect(self)
        import fsspec

        return fsspec.filesystem("file")

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        """The root of a disk, bucket or container is its own parent."""
        above, slash, _ = self.path.rpartition("/")
        if not above or (self.is_local and above.endswith(":") and "/" not in above):  # or a Windows drive
            above += slash
        return self.at(above or self.path)

    @property
    def root(self) -> Location:
        """Of its disk, bucket or container."""
        return self if self == self.parent else self.parent.root

    def at(self, path: str) -> Location:
        """Another path in the same store."""
        return Location(path, self.protocol, self.options, self.server, self.remote, self.is_private)

    def __truediv__(self, name: str) -> Location:
        return self.at(f"{self.path.removesuffix('/')}/{name}")

    def holds(self, other: Location) -> bool:
        """Whether `other` is this path or lies under it, by spelling alone."""
        same_store = (self.protocol, self.server) == (other.protocol, other.server)
        return same_store and f"{other.path}/".startswith(self.path.rstrip("/") + "/")

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """A remote fault in the block becomes a one-line `OSError`: this path, the operation, the cause."""
        try:
            yield
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            if not self.remote or hasattr(error, "failed_operation"):
                raise
            if isinstance(error.__cause__, UsageError):
                raise error.__cause__ from None
            kind, reason = self.remote.explain(error, self)
            secrets = Settings(storage_options=self.options, folder="")
            told = kind(mask(f"{self}: cannot {doing}: {reason}", secrets))
            vars(told)["failed_operation"] = doing
            raise told from None

    @contextmanager
    def connected(self, doing: str) -> Iterator[Any]:
        """`fs`, for a block whose faults are `explained`."""
        with self.explained(doing):
            yield self.fs

    def open(self, mode: str = "rb") -> IO[bytes]:
        """For "rb", "wb" or "xb". Closing a remote file raises unless the store has kept all of it."""
        return self.remote.open(self, mode) if self.remote else open(self.path, mode)

    def size(self) -> int:
        """As it is now, never from a cached listing."""
        return self.remote.size(self) if self.remote else os.path.getsize(self.path)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write(self, content: bytes, mode: str = "wb") -> None:
        with self.open(mode) as stream:
            stream.write(content)

    def read_range(self, start: int, end: int) -> bytes:
        """The bytes from `start` up to `end`, or fewer where the file ends first."""
        if end <= start:
            return b""
        if self.remote:
            return self.remote.read_range(self, start, end)
        with self.open() as stream:
            stream.seek(start)
            return stream.read(end - start)

    def copy_to(self, target: Location) -> None:
        with self.open() as original, target.open("wb") as copy:
            shutil.copyfileobj(original, copy)

    def download(self, path: str) -> None:
        """To a file on this machine, in folders that need not exist yet."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.copy_to(Location(path))

    def __str__(self) -> str:
        return self.remote.url(self) if self.remote else self.path


class Version(NamedTuple):
    """What tells a listed file from one that has since taken its place."""

    tag: str
    modified: float | None
    changed: float | None
    sample: int | None = None  # a checksum of some of its bytes


@dataclass(frozen=True)
class InputFile:
    location: Location
    size: int
    name: str  # as the user would write it
    version: Version | None = None
    inside: tuple[str, ...] = ()  # patterns for the members to read, if the input's path went on into it
    origin: Location | None = None  # if `location` is a copy in scratch

    @property
    def path(self) -> str:
        """For the rules that go by a file's name."""
        return (self.origin or self.location).path

    @property
    def url(self) -> str:
        return str(self.origin or self.location)


def concurrently(request: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """The answers in order. After a fault or an interrupt, no request is left running."""
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
