"""What a store must do. `Store` does it through fsspec; each file in `backends/` overrides what differs."""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import IO, Any, Literal, NamedTuple, cast

from mr_magics.core.errors import UsageError
from mr_magics.storage.location import Location, Version, concurrently
from mr_magics.storage.streams import READ_AHEAD, Download, PieceWriter, Upload

Kind = Literal["file", "directory", "symlink", "special"]

CHECK_CREDENTIALS = "check the credentials in storage_options"
NO_LISTING = "this store cannot list folders, so name each file, as in {a,b}.txt"
LACKS_RIGHT = "these credentials lack that right; docs/storage.md lists what a job needs"
RENEW_CREDENTIALS = "renew the credentials in os.environ or storage_options, and run the cell again"

_WRITE_BLOCK = 32 * 2**20
_BY_STATUS: dict[object, type[OSError]] = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
_KINDS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError)
_PLAIN_REASONS = {FileNotFoundError: "no such file or folder", FileExistsError: "it exists already"}
_OPTIONS_THAT_ARE_DICTS = {
    *("client_kwargs", "config_kwargs", "s3_additional_kwargs", "credential", "token", "session_kwargs"),
    *("kerb_kwargs", "data_proxy", "extra_conf", "headers", "proxies"),
}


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
    origin: Location | None = None  # if the store serves no ranges, and `location` reads this process's copy

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def listed_name(self) -> str:
        return f"{self.name}/" if self.is_folder else self.name

    @property
    def is_folder(self) -> bool:
        return self.kind == "directory"


Listings = dict[Location, list[Entry]]


class Url(NamedTuple):
    """Not `urlsplit`'s: `?`, `#` and `[` are ordinary in a file's name or a glob."""

    scheme: str
    authority: str
    path: str

    @property
    def normal_path(self) -> str:
        return posixpath.normpath("/" + self.path.lstrip("/"))


class Store:
    """It holds no state, and imports its library only in `connect`."""

    schemes: tuple[str, ...] = ()  # the first is the `protocol` of its locations
    has_folders = True
    can_list = True
    charges_for_unfinished = True  # so an upload that is given up has to be cancelled
    loses_bytes_when = "it may be full, or over a quota"

    # Addresses

    def split(self, scheme: str, rest: str) -> Url:
        authority, slash, path = rest.partition("/")
        return Url(scheme, authority, slash + path)

    def locate(self, url: Url, storage_options: Mapping[str, Any]) -> Location:
        bucket = url.authority
        if not bucket or ":" in bucket or "@" in bucket:
            raise UsageError(
                f"a URL looks like {url.scheme}://BUCKET/path; give hosts and credentials in storage_options"
            )
        options = self.options_for([bucket], storage_options)
        return Location(bucket + url.normal_path.rstrip("/"), self.schemes[0], options, remote=self)

    def options_for(self, names: list[str], given: Mapping[str, Any]) -> dict[str, Any]:
        """The plain options, overlaid with the section for this store, then that for each of `names`."""
        sections = {
            key: value
            for key, value in given.items()
            if isinstance(value, Mapping) and key not in _OPTIONS_THAT_ARE_DICTS
        }
        options = {key: value for key, value in given.items() if key not in sections}
        for name in dict.fromkeys(["", *names]):
            for key, section in sections.items():
                if self._is_section_for(key.lower(), name.lower()):
                    options.update(self.options_for(names, section))
        return options

    def _is_section_for(self, key: str, name: str) -> bool:
        scheme, separator, rest = key.partition("://")
        if separator:
            return scheme in self.schemes and rest.rstrip("/") == name
        return key == name if name else key in self.schemes

    def url(self, location: Location) -> str:
        return f"{location.protocol}://{location.server}{location.path}"

    def without_credentials(self, url: Url) -> Url:
        login, _, host = url.authority.rpartition("@")
        return url._replace(authority=host) if ":" in login else url

    def refuse_if_read_only(self, location: Location) -> None:
        """Before anything is looked up or copied for a write."""

    # Connections

    def connect(self, location: Location) -> Any:
        raise NotImplementedError

    def explain(self, error: Exception, location: Location) -> tuple[type[OSError], str]:
        """The kind of a library's error, and its likely cause in one line."""
        by_status = _BY_STATUS.get(getattr(error, "status_code", None), OSError)
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), by_status)
        if kind is PermissionError or "Credential" in type(error).__name__:
            return kind, f"{first_line(error)}; {CHECK_CREDENTIALS}"
        return kind, _PLAIN_REASONS.get(kind) or first_line(error)

    # Looking

    def stat(self, location: Location) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError), location.connected("look it up") as fs:
            return self._entry(location, fs.info(location.path))
        return None

    def size(self, location: Location) -> int:
        return self._existing(location).size

    def _existing(self, location: Location) -> Entry:
        with location.explained("read"):
            if not (entry := self.stat(location)):
                raise FileNotFoundError
            return entry

    def children(self, folder: Location) -> list[Entry]:
        """In name order."""
        with folder.connected("list") as fs:
            infos = fs.ls(folder.path, detail=True)
        named = {posixpath.basename(info["name"].rstrip("/")): info for info in infos}
        return [self._entry(folder / name, named[name]) for name in sorted(named)]

    def listings(self, folder: Location) -> Listings:
        """The children of `folder` and of the folders below, as far as fetching them together saves time."""
        found: Listings = {}
        level = [folder]
        while level:
            for parent, children in zip(level, concurrently(self._readable, level), strict=True):
                if children is not None:
                    found[parent] = children
            level = [entry.location for at in level for entry in found.get(at, ()) if entry.is_folder]
        return found

    def _readable(self, folder: Location) -> list[Entry] | None:
        """A locked folder is a fault only for a caller that goes on to enter it."""
        with suppress(PermissionError, FileNotFoundError):
            return self.children(folder)
        return None

    def _entry(self, location: Location, info: dict[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry(location, "directory", 0, _seconds(info.get("mtime")))
        return Entry(location, "file", info["size"], _seconds(info.get("mtime")))

    def space(self, location: Location) -> tuple[int, int, int] | None:
        """The bytes in all, used and free, if the store can tell them."""
        return None

    # Reading and writing

    def open(self, location: Location, mode: str, like: Entry | None = None) -> IO[bytes]:
        """A new file gets the permissions of `like`, where the store has any."""
        if mode == "rb":
            entry = self._existing(location)
            if entry.is_folder:
                raise IsADirectoryError(f"{location}: cannot read: it is a folder")
            download = Download(
                location, entry.size, entry.version, partial(self.read_tagged, entry.location)
            )
            return io.BufferedReader(download, max(1, min(READ_AHEAD, entry.size)))
        upload = Upload(
            location,
            partial(self._send_whole, location, mode, like),
            partial(self._send_in_pieces, location, mode, like),
            partial(self._confirm, location),
        )
        return cast("IO[bytes]", upload)

    def read_range(self, location: Location, start: int, end: int) -> bytes:
        try:
            return self.read_tagged(location, start, end)[0]
        except OSError as error:
            if type(error) is OSError and start >= self.size(location):  # each store words that its own way
                return b""
            raise

    def is_exact(self, version: Version) -> bool:
        """Whether other content would surely have another version or size, however soon it is written."""
        return False

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        """A range of a file, with the version that it came from if the store's answer tells that."""
        with location.connected("read") as fs:
            return bytes(fs.cat_file(location.path, start=start, end=end)), ""

    def _send_whole(self, location: Location, mode: str, like: Entry | None, content: bytes) -> None:
        location.fs.pipe_file(location.path, content, mode="create" if mode == "xb" else "overwrite")

    def _send_in_pieces(self, location: Location, mode: str, like: Entry | None) -> PieceWriter:
        return _FsspecWriter(location.fs.open(location.path, mode, _WRITE_BLOCK), self.charges_for_unfinished)

    def _confirm(self, location: Location, size: int) -> None:
        """HDFS, for one, answers "created" to a write that it has dropped."""
        entry = self.stat(location)
        if entry and entry.size < size:
            with suppress(OSError):
                self.remove(entry)
        if not entry or entry.size != size:
            raise OSError(self.lost_bytes(entry, size))

    def lost_bytes(self, stored: Entry | None, size: int) -> str:
        return f"the store kept {stored.size if stored else 0:,} of {size:,} bytes; {self.loses_bytes_when}"

    # Folders

    def make_root(self, location: Location) -> None:
        """Creates its bucket or container, if that is missing. Only `mkdir` may."""

    def make_folder(self, folder: Location) -> None:
        """With its parents. It may exist."""
        with folder.connected("create the folder") as fs:
            fs.makedirs(folder.path, exist_ok=True)

    def prepare_folder(self, folder: Location) -> None:
        """Does the least that lets files be written into `folder`."""
        self.make_folder(folder)

    def keep_folder(self, folder: Location) -> None:
        """Keeps a folder that has just lost an entry from vanishing with it."""

    # Moving and removing

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        """`overwrite` replaces a file only."""
        existing = self.stat(target)
        with source.location.explained(f"move it to {target}"):
            if not existing:
                self._move(source, target)
                return
            if existing.is_folder or not overwrite:
                raise FileExistsError
            aside = Entry(target.parent / f".{source.name}.replaced", "file")
            self._move(existing, aside.location)
            try:
                self._move(source, target)
            except BaseException:
                self._move(aside, target)
                raise
        self.remove(aside)

    def _move(self, source: Entry, target: Location) -> None:
        target.fs.mv(source.location.path, target.path, recursive=source.is_folder)

    def transfer(self, source: Location, target: Location) -> None:
        """Replaces `target` with the file `source`, which may or may not remain."""
        self.rename(Entry(source, "file"), target, overwrite=True)

    def trash(self, entry: Entry) -> bool:
        """Moves it to the trash. False, and nothing done, where it can only be removed for good."""
        return False

    def remove(self, entry: Entry) -> None:
        """For good, with all that it holds."""
        with suppress(FileNotFoundError), entry.location.connected("delete") as fs:
            if entry.is_folder:
                fs.rm(entry.location.path, recursive=True)
            else:
                fs.rm_file(entry.location.path)

    def remove_if_empty(self, folder: Location) -> None:
        with suppress(OSError), folder.connected("delete") as fs:
            fs.rmdir(folder.path)


class _FsspecWriter:
    def __init__(self, file: Any, cancels: bool) -> None:
        self._file, self._cancels = file, cancels
        self.write, self.close = file.write, file.close

    def discard(self) -> None:
        with suppress(AttributeError):  # a file of pyarrow's, which holds nothing back
            self._file.closed = True  # closing, also by the garbage collector, would finish the upload
        if self._cancels:
            self._file.discard()


def _seconds(time: datetime | float | None) -> float | None:
    return time.timestamp() if isinstance(time, datetime) else time


def first_line(error: BaseException) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return (text.strip() or type(error).__name__).splitlines()[0].rstrip(".")


def credentials_digest(prefixes: tuple[str, ...], files: Iterable[str] = ()) -> str:
    """Of the variables and files that a library logs in with. As an option, it renews the session."""
    seen = [f"{name}={os.environ.get(name)}" for name in sorted(os.environ) if name.startswith(prefixes)]
    for file in files:
        with suppress(OSError):
            seen.append(str(os.stat(os.path.expanduser(file)).st_mtime_ns))
    return hashlib.sha256(ascii(seen).encode()).hexdigest()
