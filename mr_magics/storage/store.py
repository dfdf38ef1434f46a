"""The few operations that differ between a disk, HDFS and an object store."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from mr_magics.storage.location import Location, concurrently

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


Listings = dict[Location, list[Entry]]


class Store:
    has_folders = True

    def stat(self, location: Location) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError), location.connected() as fs:
            return _entry(location, fs.info(location.path))
        return None

    def children(self, folder: Location) -> list[Entry]:
        """In name order."""
        with folder.connected() as fs:
            infos = fs.ls(folder.path, detail=True)
        named = {posixpath.basename(info["name"].rstrip("/")): info for info in infos}
        return [_entry(folder / name, named[name]) for name in sorted(named)]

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

    def read_tagged(self, location: Location, start: int, end: int) -> tuple[bytes, str]:
        """A range of a file, with the version that it came from if the store's answer tells that."""
        return location.read_range(start, end), ""

    def make_folder(self, folder: Location) -> None:
        """With its parents. It may exist."""
        with folder.connected() as fs:
            fs.makedirs(folder.path, exist_ok=True)

    def prepare_folder(self, folder: Location) -> None:
        """Does the least that lets files be written into `folder`."""
        self.make_folder(folder)

    def keep_folder(self, folder: Location) -> None:
        """Keeps a folder that has just lost an entry from vanishing with it."""

    def create_new(self, location: Location, content: bytes) -> None:
        """Raises `FileExistsError` for all but one of those who try at once."""
        with location.connected() as fs:
            fs.pipe_file(location.path, content, mode="create")

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        """`overwrite` replaces a file only."""
        with target.connected() as fs:
            existing = self.stat(target)
            if not existing:
                fs.mv(source.location.path, target.path, recursive=source.is_folder)
                return
            if existing.is_folder or not overwrite:
                raise FileExistsError("File exists")
            aside = target.parent / f".{source.name}.replaced"
            fs.mv(target.path, aside.path)
            try:
                fs.mv(source.location.path, target.path)
            except BaseException:
                fs.mv(aside.path, target.path)
                raise
            fs.rm_file(aside.path)

    def transfer(self, source: Location, target: Location) -> None:
        """Replaces `target` with the file `source`, which may or may not remain."""
        self.rename(Entry(source, "file"), target, overwrite=True)

    def remove(self, entry: Entry) -> None:
        """For good, with all that it holds."""
        with suppress(FileNotFoundError), entry.location.connected() as fs:
            if entry.is_folder:
                fs.rm(entry.location.path, recursive=True)
            else:
                fs.rm_file(entry.location.path)

    def remove_if_empty(self, folder: Location) -> None:
        with suppress(OSError), folder.connected() as fs:
            fs.rmdir(folder.path)


def _entry(location: Location, info: dict[str, Any]) -> Entry:
    modified = info["modificationTime"] / 1000 if "modificationTime" in info else info.get("mtime")
    is_folder = info["type"] == "directory"
    return Entry(
        location,
        "directory" if is_folder else "file",
        0 if is_folder else info["size"],
        modified.timestamp() if isinstance(modified, datetime) else modified,
        int(info["permission"], 8) if "permission" in info else None,
        info.get("owner", ""),
        info.get("group", ""),
        info.get("replication", 1),
        version=str(info.get("fileId") or info.get("generation") or ""),
        may_grow=location.protocol in ("hdfs", "webhdfs"),
    )


class ObjectStore(Store, ABC):
    has_folders = False

    @abstractmethod
    def _list(self, fs: Any, bucket: Location, prefix: str, recursive: bool) -> list[Entry]:
        """The objects whose keys start with `prefix`. A path keeps its trailing slash."""

    @abstractmethod
    def _stat(self, fs: Any, location: Location) -> Entry: ...

    @abstractmethod
    def _mark_folder(self, fs: Any, folder: Location) -> None: ...

    @abstractmethod
    def _copy(self, fs: Any, source: Location, target: Location) -> None: ...

    @abstractmethod
    def _delete(self, fs: Any, objects: list[Entry]) -> None: ...

    def stat(self, location: Location) -> Entry | None:
        with suppress(FileNotFoundError), location.connected() as fs:
            return self._stat(fs, location)
        return None

    def children(self, folder: Location) -> list[Entry]:
        return _arranged(folder, self._objects(folder, recursive=False))[folder]

    def listings(self, folder: Location) -> Listings:
        return _arranged(folder, self._objects(folder, recursive=True))

    def _objects(self, folder: Location, *, recursive: bool) -> list[Entry]:
        bucket, _, prefix = f"{folder.path}/".partition("/")
        with folder.connected() as fs:
            return self._list(fs, replace(folder, path=bucket), prefix, recursive)

    def make_folder(self, folder: Location) -> None:
        self.prepare_folder(folder)
        if folder != folder.parent:
            with folder.connected() as fs:
                self._mark_folder(fs, folder)

    def prepare_folder(self, folder: Location) -> None:
        bucket = replace(folder, path=folder.path.partition("/")[0])
        # Credentials for one prefix may not look at the bucket, and yet write.
        with suppress(PermissionError, FileExistsError):
            if not self.stat(bucket):
                with bucket.connected() as fs:
                    fs.mkdir(bucket.path)

    def keep_folder(self, folder: Location) -> None:
        with suppress(PermissionError):
            if not self.stat(folder):
                self.make_folder(folder)

    def transfer(self, source: Location, target: Location) -> None:
        with source.connected() as fs:
            self._copy(fs, source, target)

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        """Nothing is deleted until everything is copied."""
        if (existing := self.stat(target)) and (existing.is_folder or not overwrite):
            raise FileExistsError(f"{target}: File exists")
        objects = self._stored(source)
        start = len(source.location.path)

        def copy(entry: Entry) -> None:
            self.transfer(entry.location, replace(target, path=target.path + entry.location.path[start:]))

        concurrently(copy, [entry for entry in objects if not entry.is_folder])
        for entry in objects:
            if entry.is_folder:
                self.make_folder(replace(target, path=target.path + entry.location.path[start:].rstrip("/")))
        with source.location.connected() as fs:
            self._delete(fs, objects)

    def remove(self, entry: Entry) -> None:
        with entry.location.connected() as fs:
            self._delete(fs, self._stored(entry))

    def remove_if_empty(self, folder: Location) -> None:
        entry = self.stat(folder)
        if entry and entry.is_folder and not self.children(folder):
            with folder.connected() as fs:
                self._delete(fs, [stored for stored in self._stored(entry) if stored.is_folder])

    def _stored(self, entry: Entry) -> list[Entry]:
        """The objects that make up a file or folder."""
        return self._objects(entry.location, recursive=True) if entry.is_folder else [entry]


def _arranged(top: Location, objects: list[Entry]) -> Listings:
    """Flat keys as folders. A file and a folder may share a name; an empty such file is a marker."""
    folders: dict[str, dict[tuple[str, bool], Entry]] = {top.path: {}}
    for entry in objects:
        path = entry.location.path
        if path.endswith("/"):
            entry = replace(entry, location=replace(top, path=path[:-1]), kind="directory", size=0)
        while len(path := entry.location.path) > len(top.path):
            if entry.is_folder:
                folders.setdefault(path, {})
            parent, _, name = path.rpartition("/")
            known = parent in folders
            folders.setdefault(parent, {}).setdefault((name, entry.is_folder), entry)
            if known:
                break
            entry = Entry(replace(top, path=parent), "directory")
    return {
        replace(top, path=path): [
            entry
            for (name, is_folder), entry in sorted(children.items())
            if is_folder or entry.size or (name, True) not in children
        ]
        for path, children in folders.items()
    }
