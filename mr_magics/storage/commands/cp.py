"""put, get, cp, mv and getmerge. Bytes stream from store to store, several files at a time."""

from __future__ import annotations

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.mkdir import ready_parent
from mr_magics.storage.commands.rm import keep_parents, refuse_protected
from mr_magics.storage.commands.shell import Shell, path_error
from mr_magics.storage.commit.contents import INCOMPLETE, SCHEMA, SUCCESS
from mr_magics.storage.globs import Match, as_typed, joined
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_outside, refuse_new_top_folder
from mr_magics.storage.tree import Tree, is_litter, lies_within, stat
from mr_magics.storage.writer import AtomicWriter

_CHUNK = 4 * 2**20
_FILES_AT_ONCE = 8
_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class TransferProgress:
    files_done: int
    files: int
    bytes_done: int
    bytes: int


Observer = Callable[[TransferProgress], None]


@dataclass(frozen=True)
class Copy:
    """The sources, each followed by `separator`, become the one file `target`."""

    sources: Sequence[Location]
    target: Location
    size: int
    separator: bytes = b""


class Transfer:
    """The observer is called in the caller's thread, and only by a transfer that takes a while."""

    def __init__(self, copies: Sequence[Copy], observer: Observer, *, overwrite: bool) -> None:
        self._copies, self._observer, self._overwrite = copies, observer, overwrite
        self._bytes = sum(copy.size for copy in copies)
        self._files_done = self._bytes_done = 0
        self._counting, self._stopped = threading.Lock(), threading.Event()

    def run(self) -> list[BaseException | None]:
        """The fault of each copy, if it had one. An interrupt abandons all unfinished files."""
        pool = ThreadPoolExecutor(_FILES_AT_ONCE)
        try:
            futures = [pool.submit(self._copy, copy) for copy in self._copies]
            waiting, reported = set(futures), False
            while (waiting := wait(waiting, _REPORT_SECONDS).not_done) or reported:
                self._observer(
                    TransferProgress(self._files_done, len(futures), self._bytes_done, self._bytes)
                )
                reported = bool(waiting)
            return [future.exception() for future in futures]
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)

    def _copy(self, copy: Copy) -> None:
        with AtomicWriter(copy.target, overwrite=self._overwrite, parents=False) as writer:
            for source in copy.sources:
                for chunk in _chunks(source):
                    if self._stopped.is_set():
                        raise CancelledError
                    writer.write(chunk)
                    self._count(0, len(chunk))
                writer.write(copy.separator)
        self._count(1, 0)

    def _count(self, files: int, size: int) -> None:
        with self._counting:
            self._files_done += files
            self._bytes_done += size


def _chunks(source: Location) -> Iterator[bytes]:
    with source.open() as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk


@dataclass(frozen=True)
class Target:
    path: str
    location: Location

    def __truediv__(self, name: str) -> Target:
        if {"", ".", ".."} & set(name.replace(os.sep, "/").split("/")):  # an object's key can be anything
            raise path_error(OSError, name, "Is not a name that a folder can hold")
        return Target(joined(self.path, name), self.location / name)


@dataclass(frozen=True)
class Copier:
    """`from_outside` and `to_outside` say which side ignores `default_fs`."""

    shell: Shell
    observer: Observer
    overwrite: bool = False
    from_outside: bool = False
    to_outside: bool = False
    parents: bool = False

    def copy(self, patterns: list[str], destination: str) -> None:
        sources = self.shell.expand(patterns, outside=self.from_outside)
        self._copy(self._placed(sources, destination, several=len(patterns) > 1))

    def move(self, patterns: list[str], destination: str) -> None:
        """Between stores or disks it copies, and removes a source only if all of it arrived."""
        sources = self.shell.expand(patterns, outside=self.from_outside, links=False)
        refuse_protected(sources, self.shell.settings)
        for source, target in self._placed(sources, destination, several=len(patterns) > 1):
            with self.shell.attempt(target.path):
                store_of(source.entry.location).refuse_if_read_only(source.entry.location)
                existing = stat(target.location)
                if existing and (existing.is_folder or source.entry.is_folder):
                    raise path_error(FileExistsError, target.path)
                self._refuse_replacing(source, target)
                if not self._renamed(source, target) and self._copy([(source, target)]):
                    _copy_status(source.entry.location, target.location)
                    store_of(source.entry.location).remove(source.entry)
        keep_parents(sources)

    def merge(self, patterns: list[str], destination: str, *, newlines: bool, skip_empty: bool) -> None:
        """Joins files, and those directly in folders, into one. Nothing is written if any is missing."""
        target, tree, files = self._target(destination), Tree(), list[Match]()
        for match in self.shell.expand(patterns):
            folder = match.entry.location
            if match.entry.is_folder and tree.holds(folder, INCOMPLETE):
                raise path_error(OSError, match.path, f"Is incomplete: it holds {INCOMPLETE}")
            if match.entry.is_folder:
                data = (at for at in tree.children(folder) if at.name != SCHEMA and not is_litter(at.name))
                files += map(match.below, data)
            else:
                files.append(match)
        files = [at for at in files if not at.entry.is_folder and (at.entry.size or not skip_empty)]
        if self.shell.errors:
            return
        for file in files:
            _refuse_unreadable(file)
            if lies_within(file.entry.location, target.location):
                raise path_error(OSError, target.path, "Is, or holds, one of the files to merge")
        self._refuse_replacing(None, target)
        ready_parent(target.path, target.location, create=True)
        sources, size = [file.entry.location for file in files], sum(file.entry.size for file in files)
        self._transfer({target.path: Copy(sources, target.location, size, b"\n" if newlines else b"")})

    def _target(self, path: str) -> Target:
        settings = self.shell.settings
        location = locate_outside(path, settings) if self.to_outside else self.shell.locate(path, settings)
        if location.is_local and (self.to_outside or not settings.default_fs):
            refuse_new_top_folder(location)
        store_of(location).refuse_if_read_only(location)
        return Target(as_typed(path), location)

    def _placed(self, sources: list[Match], destination: str, *, several: bool) -> list[tuple[Match, Target]]:
        """Each source with the name that it gets: inside the destination if that is, or must be, a folder."""
        target = self._target(destination)
        existing, several = stat(target.location), several or len(sources) > 1
        inside = existing.is_folder if existing else several or destination.endswith(("/", os.sep))
        if existing and not inside and (several or destination.endswith("/")):
            raise path_error(NotADirectoryError, target.path)
        if inside and not existing and not self.parents and store_of(target.location).has_folders:
            raise path_error(FileNotFoundError, target.path, advice="create it with mkdir")
        placed: dict[Location, tuple[Match, Target]] = {}
        for source in sources:
            with self.shell.attempt(source.path):
                place = target / source.entry.name if inside else target
                _refuse_into_itself(source, place)
                if place.location in placed:
                    raise _pair_error(source, place, "another source has the same name")
                if not placed:
                    ready_parent(place.path, place.location, create=self.parents)
                placed[place.location] = source, place
        return list(placed.values())

    def _renamed(self, source: Match, target: Target) -> bool:
        old, new = source.entry.location, target.location
        if (old.protocol, old.server, old.options) != (new.protocol, new.server, new.options):
            return False
        try:
            store_of(new).rename(source.entry, new, overwrite=self.overwrite)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
        return True

    def _copy(self, placed: list[tuple[Match, Target]]) -> bool:
        """True if everything arrived. `_SUCCESS` goes last, so that half a copy does not look whole."""
        faults, copies = len(self.shell.errors), dict[str, Copy]()
        for source, target in placed:
            with self.shell.attempt(source.path):
                copies.update(self._plan(source, target))
        markers = {path: copy for path, copy in copies.items() if copy.target.name == SUCCESS}
        self._transfer({path: copy for path, copy in copies.items() if path not in markers})
        if len(self.shell.errors) == faults:
            self._transfer(markers)
        return len(self.shell.errors) == faults

    def _plan(self, top: Match, target: Target) -> dict[str, Copy]:
        """Creates the folders, and returns the files."""
        tree, copies = Tree(), {}
        below = tree.walk(top.entry.location, links=True) if top.entry.is_folder else ()
        existing = stat(target.location)
        if existing and top.entry.is_folder and not existing.is_folder:
            raise path_error(NotADirectoryError, target.path)
        for source in (top, *map(top.below, below)):
            origin = source.entry.location
            relative = origin.path[len(top.entry.location.path) :].removeprefix("/")
            with self.shell.attempt(source.path):
                place = target if source is top else target / relative
                if source.entry.is_folder:
                    _make_folder(place, is_empty=not tree.children(origin))
                    continue
                _refuse_unreadable(source)
                if existing:
                    self._refuse_replacing(source, place)
                copies[place.path] = Copy([origin], place.location, source.entry.size)
        return copies

    def _refuse_replacing(self, source: Match | None, target: Target) -> None:
        if existing := stat(target.location):
            if existing.is_folder:
                raise path_error(IsADirectoryError, target.path)
            if not self.overwrite:
                raise path_error(FileExistsError, target.path, advice="add -f to replace it")
            if source and lies_within(source.entry.location, target.location):
                raise _pair_error(source, target, "are identical")

    def _transfer(self, copies: dict[str, Copy]) -> None:
        faults = Transfer(list(copies.values()), self.observer, overwrite=self.overwrite).run()
        for path, fault in zip(copies, faults, strict=True):
            with self.shell.attempt(path):
                if fault:
                    raise fault


def _copy_status(source: Location, target: Location) -> None:
    """A move from one disk to another keeps permissions and times, where the new disk has them."""
    if source.is_local and target.is_local:
        below = Tree().walk(source) if os.path.isdir(source.path) else ()
        for path in (*(entry.location.path for entry in below), source.path):
            with suppress(OSError):
                shutil.copystat(path, target.path + path[len(source.path) :])


def _make_folder(target: Target, *, is_empty: bool) -> None:
    store = store_of(target.location)
    if store.has_folders or is_empty:
        store.make_folder(target.location)


def _refuse_into_itself(source: Match, target: Target) -> None:
    if source.entry.is_folder and lies_within(target.location, source.entry.location):
        same = lies_within(source.entry.location, target.location)
        raise _pair_error(source, target, "are identical" if same else "is a subdirectory of itself")


def _refuse_unreadable(source: Match) -> None:
    if source.entry.kind != "file":
        what = "a link that leads nowhere" if source.entry.kind == "symlink" else "a pipe, socket or device"
        raise path_error(OSError, source.path, f"Is {what}")


def _pair_error(source: Match, target: Target, reason: str) -> OSError:
    return OSError(f"`{source.path}' to `{target.path}': {reason}")
