"""A file or folder in any store."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, TypeVar

from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.settings import Settings
from mr_magics.storage.drivers import connect

CONCURRENT_REQUESTS = 16
_READ_AHEAD = 8 * 2**20
_WRITE_BLOCK = 32 * 2**20

Item = TypeVar("Item")
Answer = TypeVar("Answer")


_BY_STATUS: dict[object, type[OSError]] = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
_KINDS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError)


@dataclass(frozen=True)
class Location:
    """An absolute path with the means to reach it. It can be sent to a worker.

    `server` is an Azure account or a `host:port`. Credentials are in `options` only.
    """

    path: str
    protocol: str = "file"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    server: str = ""

    @property
    def fs(self) -> Any:
        """The fsspec file system. It caches no listing."""
        return connect(self.protocol, self.options)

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
        return Location(above or self.path, self.protocol, self.options, self.server)

    @property
    def root(self) -> Location:
        """Of its disk, bucket or container."""
        return self if self == self.parent else self.parent.root

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.path.removesuffix('/')}/{name}", self.protocol, self.options, self.server)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this path or lies under it, by spelling alone."""
        same_store = (self.protocol, self.server) == (other.protocol, other.server)
        return same_store and f"{other.path}/".startswith(self.path.rstrip("/") + "/")

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """`fs`, for a block in which a remote fault becomes a one-line `OSError` that names this path."""
        with nullcontext() if self.is_local else explained(self, self.options):
            yield self.fs

    def open(self, mode: str = "rb") -> IO[bytes]:
        if self.is_local:
            return open(self.path, mode)
        with self.connected() as fs:
            stream: IO[bytes] = fs.open(self.path, mode, _READ_AHEAD if mode == "rb" else _WRITE_BLOCK)
            return stream

    def size(self) -> int:
        """As it is now, never from a cached listing."""
        with self.connected() as fs:
            return int(fs.size(self.path))

    def read(self) -> bytes:
        if self.is_local:
            with self.open() as stream:
                return stream.read()
        with self.connected() as fs:
            return bytes(fs.cat_file(self.path))

    def read_range(self, start: int, end: int) -> bytes:
        """The bytes from `start` up to `end`, or fewer where the file ends first."""
        if end <= start:
            return b""
        if self.is_local:
            with self.open() as stream:
                stream.seek(start)
                return stream.read(end - start)
        with self.connected() as fs:
            try:
                return bytes(fs.cat_file(self.path, start=start, end=end))
            except Exception:
                if start >= self.size():  # which each store reports in its own way
                    return b""
                raise

    def copy_to(self, target: Location) -> None:
        with self.open() as original, target.open("wb") as copy:
            shutil.copyfileobj(original, copy)

    def download(self, path: str) -> None:
        """To a file on this machine, in folders that need not exist yet."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.copy_to(Location(path))

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        if self.protocol == "abfs" and self.server:
            container, _, blob = self.path.partition("/")
            return f"abfs://{container}@{self.server}/{blob}"
        return f"{self.protocol}://{self.server}{self.path}"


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

    @property
    def path(self) -> str:
        """For the rules that go by a file's name."""
        return self.location.path

    @property
    def url(self) -> str:
        return str(self.location)


def concurrently(request: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """The answers in order. After a fault or an interrupt, no request is left running."""
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def explained(where: object, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        by_status = _BY_STATUS.get(getattr(error, "status_code", None), OSError)
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), by_status)
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if kind is PermissionError or "Credential" in type(error).__name__:
            reason = reason.rstrip(".") + "; check the credentials in storage_options"
        if "Unable to load lib" in reason:
            reason += "; hdfs:// needs Java and libhdfs (JAVA_HOME, HADOOP_HOME), and webhdfs:// neither"
        message = reason if reason.startswith(f"{where}: ") else f"{where}: {reason}"
        raise kind(mask(message, Settings(storage_options=options, folder=""))) from None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
