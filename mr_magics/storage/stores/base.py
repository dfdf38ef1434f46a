"""A remote store with real folders and a rename, such as HDFS, through fsspec's common calls."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from datetime import datetime
from typing import Any

from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.stores.entry import Entry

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
