"""A store of keys, in which a folder is a shared prefix or an empty marker, and a rename is a copy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.stores.base import Listings, Store
from mr_magics.storage.stores.entry import Entry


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
