"""What S3, Azure and Google Cloud Storage share: flat keys in a bucket, shown as folders."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mr_magics.storage.location import Location, Version, concurrently
from mr_magics.storage.store import Entry, Listings, Store


class ObjectStore(Store, ABC):
    """A path is `bucket/key`."""

    has_folders = False
    root_noun = "bucket"

    def is_exact(self, version: Version) -> bool:
        return bool(version.tag)

    @abstractmethod
    def _list(
        self, fs: Any, bucket: Location, prefix: str, recursive: bool, first_only: bool = False
    ) -> list[Entry]:
        """The objects whose keys start with `prefix`. A path keeps its trailing slash."""

    @abstractmethod
    def _head(self, fs: Any, location: Location) -> Entry:
        """The object with exactly this key."""

    @abstractmethod
    def _create_bucket(self, fs: Any, name: str) -> None: ...

    @abstractmethod
    def _copy(self, fs: Any, source: Location, target: Location) -> None: ...

    @abstractmethod
    def _delete(self, fs: Any, objects: list[Entry]) -> None: ...

    def _mark_folder(self, fs: Any, folder: Location) -> None:
        """With a key that ends in a slash, as Hadoop and the stores' consoles do."""
        fs.pipe_file(f"{folder.path}/", b"")

    def no_such_root(self, location: Location) -> str:
        root = location.root
        return f"there is no {self.root_noun} {root.path!r}; check the name, or create it: %hdfs mkdir {root}"

    def stat(self, location: Location) -> Entry | None:
        """Credentials may cover `folder/*` alone, or list a bucket and yet not read its properties."""
        bucket, _, key = location.path.partition("/")
        is_refused = False
        with suppress(FileNotFoundError):
            try:
                with suppress(FileNotFoundError), location.connected("look it up") as fs:
                    if key:
                        return self._head(fs, location)
            except PermissionError:
                is_refused = True
            with location.connected("look it up") as fs:
                if self._list(fs, location.at(bucket), key and f"{key}/", True, first_only=True) or not key:
                    return Entry(location, "directory")
            if is_refused:  # it may be a file that we may list but not read
                with suppress(PermissionError), location.connected("look it up") as fs:
                    listed = self._list(fs, location.at(bucket), key, True, first_only=True)
                    return next((entry for entry in listed if entry.location == location), None)
        return None

    def children(self, folder: Location) -> list[Entry]:
        return _arranged(folder, self._objects(folder, recursive=False))[folder]

    def listings(self, folder: Location) -> Listings:
        return _arranged(folder, self._objects(folder, recursive=True))

    def _objects(self, folder: Location, *, recursive: bool) -> list[Entry]:
        bucket, _, prefix = f"{folder.path}/".partition("/")
        with folder.connected("list") as fs:
            return self._list(fs, folder.at(bucket), prefix, recursive)

    def _lacks_root(self, location: Location) -> bool:
        with suppress(PermissionError):  # credentials for one prefix may not look at the bucket
            return not self.stat(location.root)
        return False

    def make_root(self, location: Location) -> None:
        if self._lacks_root(location):
            with location.root.connected(f"create the {self.root_noun}") as fs:
                self._create_bucket(fs, location.root.path)

    def make_folder(self, folder: Location) -> None:
        self.prepare_folder(folder)
        if folder != folder.parent:
            with folder.connected("create the folder") as fs:
                self._mark_folder(fs, folder)

    def prepare_folder(self, folder: Location) -> None:
        if self._lacks_root(folder):
            raise FileNotFoundError(f"{folder}: cannot write: {self.no_such_root(folder)}")

    def keep_folder(self, folder: Location) -> None:
        with suppress(PermissionError):
            if not self.stat(folder):
                self.make_folder(folder)

    def transfer(self, source: Location, target: Location) -> None:
        with source.connected(f"copy it to {target}") as fs:
            self._copy(fs, source, target)

    def rename(self, source: Entry, target: Location, *, overwrite: bool = False) -> None:
        """Nothing is deleted until everything is copied, and has the right size."""
        if (existing := self.stat(target)) and (existing.is_folder or not overwrite):
            raise FileExistsError(f"{target}: File exists")
        objects = self._stored(source)
        start = len(source.location.path)

        def copy(entry: Entry) -> None:
            place = target.at(target.path + entry.location.path[start:].rstrip("/"))
            if entry.is_folder:
                self.make_folder(place)
                return
            self.transfer(entry.location, place)
            with place.explained("write"):
                self._confirm(place, entry.size)

        concurrently(copy, objects)
        with source.location.connected("delete") as fs:
            self._delete(fs, objects)

    def remove(self, entry: Entry) -> None:
        with entry.location.connected("delete") as fs:
            self._delete(fs, self._stored(entry))

    def remove_if_empty(self, folder: Location) -> None:
        entry = self.stat(folder)
        if entry and entry.is_folder and not self.children(folder):
            with folder.connected("delete") as fs:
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
            entry = replace(entry, location=top.at(path[:-1]), kind="directory", size=0)
        while len(path := entry.location.path) > len(top.path):
            if entry.is_folder:
                folders.setdefault(path, {})
            parent, _, name = path.rpartition("/")
            known = parent in folders
            folders.setdefault(parent, {}).setdefault((name, entry.is_folder), entry)
            if known:
                break
            entry = Entry(top.at(parent), "directory")
    return {
        top.at(path): [
            entry
            for (name, is_folder), entry in sorted(children.items())
            if is_folder or entry.size or (name, True) not in children
        ]
        for path, children in folders.items()
    }
