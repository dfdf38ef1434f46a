"""The private folder of kept work: an SQLite index of entries, and the block files that they hold.

A file comes and goes as a hard link, so dropping an entry never harms a job that is using it. No fault in
here fails a job: what cannot be read, or fails its checksum, is not there.
"""

from __future__ import annotations

import contextlib
import getpass
import io
import mmap
import os
import pickle
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_digest

from mr_magics.core.settings import Settings, cache_folder, is_private
from mr_magics.core.task import TaskContext
from mr_magics.engine.reuse.fingerprint import digest
from mr_magics.engine.scratch import scratch_root
from mr_magics.engine.worker.messages import Skipped
from mr_magics.shuffle.blocks import BlockFile, DamagedFile, Extent
from mr_magics.storage.location import Location

LARGEST_DEFAULT, MOST_ENTRIES = 20 * 10**9, 20_000
_FORMAT = 1
_INDEX_BYTES, _ENTRY_BYTES = 32 << 10, 1 << 10  # what SQLite takes beside our own
_MOST_BAD_BYTES = 16 << 20
_LOW_DISK = 10**9
_WAIT_SECONDS = 2
_SCHEMA = (
    "DROP TABLE IF EXISTS entries",
    "CREATE TABLE entries (key TEXT PRIMARY KEY, used REAL, size INT, own_size INT, files TEXT, job TEXT,"
    " family TEXT, covers TEXT, value BLOB)",
    "CREATE INDEX families ON entries (family)",
    f"PRAGMA user_version = {_FORMAT}",
)


@dataclass(frozen=True)
class KeptWork:
    """What the cache holds for the jobs of one name."""

    job: str
    size: int
    used: float


@dataclass(frozen=True)
class Delivery:
    """Where the files of an entry go when it is taken."""

    folder: Location
    skipped: Location | None
    tokens: Collection[str]  # of the classes whose instances the taker can load
    task: TaskContext


class Cache:
    """An entry is found by its `family`, such as a mapper, and by what it `covers`, such as some files."""

    def __init__(self, settings: Settings) -> None:
        self.folder = _folder_for(settings)
        self._chosen_size = settings.cache_size
        self._index, self._files = self.folder / "index.sqlite", self.folder / "files"
        self._is_given_up = self._has_yielded = False

    def covers_in(self, family: str) -> list[str]:
        with self._tolerating(), self._opened(to_write=False) as index:
            rows = index.execute("SELECT key, covers FROM entries WHERE family = ?", [family])
            return [covers for key, covers in rows if key == digest(family, covers)]
        return []

    def put(self, family: str, covers: str, value: object, job: str, tokens: Collection[str]) -> None:
        """`tokens` are those of the notebook's classes, of which the value's files may hold instances."""
        with self._tolerating():
            key, pickler = digest(family, covers), _EntryPickler()
            pickler.dump(list(tokens))
            pickler.dump(value)
            data, files = pickler.buffer.getvalue(), pickler.files
            own_size = len(data) + len(covers) + _ENTRY_BYTES
            size = own_size + sum(file.stored_size for file in files.values())
            with self._opened() as index:
                if size + _INDEX_BYTES > self._limit(index):
                    return
                sealed = xxh3_128_digest(key.encode() + data) + data
                row = key, time.time(), size, own_size, " ".join(files), job, family, covers, sealed
                index.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
                self._trim(index)
            for name, file in files.items():  # after their entry, or another kernel would sweep them away
                self._add(name, file)

    def take(self, family: str, covers: str, delivery: Delivery) -> Any:
        """The value, with its files checked and delivered; or `None`."""
        key = digest(family, covers)
        with self._tolerating():
            with self._opened(to_write=False) as index:
                found = index.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()
            if not found or found[0][:16] != xxh3_128_digest(key.encode() + found[0][16:]):
                return None
            value = _EntryLoader(found[0][16:], self._files, delivery).value()
            with self._tolerating(), self._opened() as index:
                index.execute("UPDATE entries SET used = ? WHERE key = ?", [time.time(), key])
            return value
        return None

    def limit(self) -> int:
        with self._tolerating(), self._opened(to_write=False) as index:
            return self._limit(index)
        return 0

    def contents(self) -> list[KeptWork]:
        """The most recently used first."""
        kept: dict[str, KeptWork] = {}
        with self._tolerating(), self._opened(to_write=False) as index:
            for _, job, used, size in _by_last_use(index):
                before = kept.get(job, KeptWork(job, 0, used))
                kept[job] = replace(before, size=before.size + size)
        return list(kept.values())

    def clear(self) -> bool:
        """Whether there was anything. It needs no room on the disk."""
        if not (self.folder.exists() and is_private(self.folder)):
            return False
        had_any = self._index.exists()
        for path in (self._index, self._index.with_name("index.sqlite-journal")):
            with contextlib.suppress(OSError):
                path.unlink()
        shutil.rmtree(self._files, ignore_errors=True)
        return had_any

    def shrink_if_disk_is_low(self) -> None:
        with self._tolerating():
            if self._index.exists() and shutil.disk_usage(self.folder).free < _LOW_DISK:
                with self._opened() as index:
                    self._trim(index)

    def make_room(self) -> bool:
        """For a job that has met a full disk. Whether it has gained any, now or before."""
        self._has_yielded |= self.clear()
        self._is_given_up = True
        return self._has_yielded

    def _limit(self, index: sqlite3.Connection) -> int:
        """It follows the free space, so the cache shrinks as a job fills the disk."""
        (held,) = index.execute("SELECT total(size) FROM entries").fetchone()
        room = shutil.disk_usage(self.folder).free + int(held)
        return min(self._chosen_size, room // 2) if self._chosen_size else min(room // 10, LARGEST_DEFAULT)

    def _trim(self, index: sqlite3.Connection) -> None:
        room = self._limit(index) - _INDEX_BYTES
        count, at_most = index.execute("SELECT count(*), total(size) FROM entries").fetchone()
        if at_most <= room and count <= MOST_ENTRIES:
            return
        dropped = []
        for place, (key, _, _, size) in enumerate(_by_last_use(index)):
            if (room := room - size) < 0 or place >= MOST_ENTRIES:
                dropped.append([key])
        index.executemany("DELETE FROM entries WHERE key = ?", dropped)
        self._sweep(index)

    def _sweep(self, index: sqlite3.Connection) -> None:
        held = {name for (names,) in index.execute("SELECT files FROM entries") for name in names.split()}
        for entry in list(self._files.iterdir()):
            if entry.name.partition(".")[0] not in held:
                with contextlib.suppress(OSError):
                    os.remove(entry)

    def _add(self, name: str, file: BlockFile) -> None:
        target = self._files / name
        if not target.exists() or target.stat().st_size != file.stored_size:
            draft = file.linked_as(Location(f"{target.as_posix()}.{uuid.uuid4().hex[:8]}"))
            os.replace(draft.location.path, target)

    @contextlib.contextmanager
    def _opened(self, to_write: bool = True) -> Iterator[sqlite3.Connection]:
        for folder in (self.folder.parent, self.folder, self._files):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._is_given_up or not is_private(self.folder):
            raise PermissionError(self.folder)
        with contextlib.closing(
            sqlite3.connect(self._index, timeout=_WAIT_SECONDS, isolation_level=None)
        ) as index:
            index.execute("PRAGMA synchronous = OFF")  # what a power cut damages is computed again
            if is_new := _format_of(index) != _FORMAT:
                index.execute("PRAGMA auto_vacuum = FULL")
            index.execute("BEGIN IMMEDIATE" if to_write or is_new else "BEGIN")
            if is_new and _format_of(index) != _FORMAT:
                for statement in _SCHEMA:
                    index.execute(statement)
                self._sweep(index)
            yield index
            index.execute("COMMIT")

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DamagedFile, pickle.PickleError, _Unfit):
            pass
        except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:  # those, from garbled rows
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                self._is_given_up = True  # or each task would wait for it
            else:
                self.clear()


def _folder_for(settings: Settings) -> Path:
    """On the disk of scratch, since a link cannot cross to another."""
    usual = cache_folder().absolute() / "reuse"
    with contextlib.suppress(OSError, KeyError):
        root = scratch_root(settings)
        if settings.scratch and root.is_local and _disk_of(Path(root.path)) != _disk_of(usual):
            return Path(root.path, f"reuse-of-mr-magics-{getpass.getuser()}")
    return usual


def _disk_of(path: Path) -> int:
    return next(folder for folder in (path, *path.parents) if folder.exists()).stat().st_dev


def _format_of(index: sqlite3.Connection) -> int:
    return int(index.execute("PRAGMA user_version").fetchone()[0])


def _by_last_use(index: sqlite3.Connection) -> Iterator[tuple[str, str, float, int]]:
    """Each entry's key, job, last use and size. A file that several hold counts for the first."""
    seen: set[str] = set()
    rows = index.execute("SELECT key, job, used, own_size, files FROM entries ORDER BY used DESC")
    for key, job, used, own_size, files in rows.fetchall():
        new = set(files.split()) - seen
        seen |= new
        yield key, job, used, own_size + sum(int(name.partition("-")[2]) for name in new)


class _Unfit(Exception):
    """The entry cannot be kept, or cannot serve this job."""


class _EntryPickler(pickle.Pickler):
    """It leaves out where files lie, which may come with credentials."""

    def __init__(self) -> None:
        self.buffer, self.files = io.BytesIO(), dict[str, BlockFile]()
        self._bad_bytes = 0
        super().__init__(self.buffer, protocol=5)

    def persistent_id(self, value: object) -> object:
        if isinstance(value, BlockFile):
            self.files[value.content] = value
            return "blocks", value.content, tuple(value.footer), value.rows, value.size
        if not isinstance(value, Skipped):
            return None
        self._bad_bytes += value.file.size()
        if self._bad_bytes > _MOST_BAD_BYTES:
            raise _Unfit
        return "skipped", value.step, value.count, value.file.read()


class _EntryLoader(pickle.Unpickler):
    def __init__(self, data: bytes, files: Path, delivery: Delivery) -> None:
        super().__init__(io.BytesIO(data))
        self._files, self._delivery = files, delivery
        self._delivered: dict[str, BlockFile] = {}
        self._foreign: list[bytes] = []

    def value(self) -> Any:
        # A block may end in the middle of a token, so either half counts.
        foreign = (token.encode() for token in self.load() if token not in self._delivery.tokens)
        self._foreign = [half for token in foreign for half in (token[:8], token[8:])]
        return self.load()

    def persistent_load(self, reference: Any) -> object:
        kinds: dict[str, Callable[..., object]] = {"blocks": self._blocks, "skipped": self._skipped}
        return kinds[reference[0]](*reference[1:])

    def _blocks(self, name: str, footer: tuple[int, int, int], rows: int, size: int) -> BlockFile:
        if name not in self._delivered:
            kept = BlockFile(Location((self._files / name).as_posix()), Extent(*footer), rows, size)
            if not kept.is_intact(self._delivery.task):
                os.remove(kept.location.path)
                raise _Unfit
            if self._foreign:
                with open(kept.location.path, "rb") as file:
                    self._refuse_foreign(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            self._delivered[name] = kept.linked_as(self._delivery.folder / f"kept-{uuid.uuid4().hex[:12]}")
        return self._delivered[name]

    def _skipped(self, step: int, count: int, data: bytes) -> Skipped:
        self._refuse_foreign(data)
        assert self._delivery.skipped
        (file := self._delivery.skipped / f"kept-{uuid.uuid4().hex[:12]}").write(data)
        return Skipped(step, count, file)

    def _refuse_foreign(self, data: bytes | mmap.mmap) -> None:
        """An instance of a class that has since been defined anew is no instance of the new one."""
        is_hidden = bool(self._foreign) and not self._delivery.folder.is_local  # by compression
        if is_hidden or any(data.find(mark) >= 0 for mark in self._foreign):
            raise _Unfit
