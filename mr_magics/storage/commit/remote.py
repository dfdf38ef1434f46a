"""Commit where no rename is atomic: `_INCOMPLETE` is both the lock and the warning to readers."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.contents import INCOMPLETE, SUCCESS, children_if_any, lost_race, staging_beside
from mr_magics.storage.location import Location, concurrently
from mr_magics.storage.store import Entry

LONGEST_COMMIT = 3600  # seconds after which another machine's marker counts as abandoned


_TOKEN = re.compile(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{16}")

_unfinished: set[str] = set()


class RemoteCommit:
    def __init__(self, folder: Location) -> None:
        self._folder, self._marker, self._store = folder, folder / INCOMPLETE, store_of(folder)
        self._token = ""
        self._holds_old_parts = False

    @property
    def _staging(self) -> Location:
        return staging_beside(self._folder) / self._token

    def settle(self) -> None:
        """Refuses a folder that a living job is committing."""
        self._abandoned_by()

    def begin(self) -> Location:
        self._token = new_token()
        self._store.prepare_folder(self._staging / "work")
        return self._staging / "work"

    def publish(self, parts: Mapping[str, str], verify: Callable[[Location], None]) -> None:
        verify(self._folder)
        existed = self._store.stat(self._folder)
        self._store.prepare_folder(self._folder)
        was_whole = self._claim()
        try:
            verify(self._folder)
            self._swap(parts)
        except BaseException:
            if was_whole and not self._holds_old_parts:
                self._remove([INCOMPLETE])
                if not existed:
                    self._store.remove_if_empty(self._folder)
            raise
        self._remove([INCOMPLETE])

    def discard(self) -> None:
        """Also removes what killed kernels on this machine had staged for this folder."""
        if not self._token:
            return
        finish(self._token)
        if self._holds_old_parts:
            return
        with suppress(OSError):  # a hidden leftover must not fail the job; the next one removes it
            for entry in children_if_any(self._staging.parent):
                if entry.name == self._token or self._is_waste(entry):
                    self._store.remove(entry)
            self._store.remove_if_empty(self._staging.parent)

    def _is_waste(self, staged: Entry) -> bool:
        """While the folder is incomplete, a dead job's staging may have the only copy of the old parts."""
        return is_alive(staged.name) is False and not self._store.stat(self._marker)

    def _claim(self) -> bool:
        """Writes the marker. False if it takes over from a job that died in its commit."""
        dead = self._abandoned_by()
        try:
            if dead is None:
                self._store.create_new(self._marker, self._token.encode())
                return True
            takeover = self._folder / f"{INCOMPLETE}.takeover"
            self._store.create_new(takeover, self._token.encode())
        except FileExistsError:
            raise lost_race(self._folder) from None
        try:
            if self._abandoned_by() != dead:
                raise lost_race(self._folder)
            with self._marker.connected() as fs:
                fs.pipe_file(self._marker.path, self._token.encode())
        finally:
            self._remove([takeover.name])
        return False

    def _abandoned_by(self) -> str | None:
        """The token in a dead job's marker; `None` without a marker."""
        with suppress(FileNotFoundError):
            if marker := self._store.stat(self._marker):
                token = self._marker.read().decode(errors="replace")
                alive, age = is_alive(token), time.time() - (marker.modified or 0)
                if alive or (alive is None and age < LONGEST_COMMIT):
                    raise lost_race(self._folder)
                return token
        return None

    def _swap(self, parts: Mapping[str, str]) -> None:
        """The old files are saved first, and put back if anything fails."""
        old = [name for name in self._names(self._folder) if not name.startswith(INCOMPLETE)]
        work, saved = self._staging / "work", self._staging / "old"
        added = parts.keys() - old
        try:
            self._holds_old_parts = True
            if old:
                self._store.prepare_folder(saved)
            self._transfer({name: name for name in old}, self._folder, saved)
            self._remove([SUCCESS])
            self._transfer(parts, work, self._folder)
            self._remove(list(old - parts.keys()))
            self._store.create_new(self._folder / SUCCESS, b"")
        except BaseException:
            self._remove([*added, *({SUCCESS} - set(old))])
            self._transfer({name: name for name in self._names(saved)}, saved, self._folder)
            self._holds_old_parts = False
            raise
        self._holds_old_parts = False

    def _names(self, folder: Location) -> list[str]:
        return [entry.name for entry in children_if_any(folder) if not entry.is_folder]

    def _transfer(self, names: Mapping[str, str], source: Location, target: Location) -> None:
        concurrently(lambda name: self._store.transfer(source / names[name], target / name), names)

    def _remove(self, names: list[str]) -> None:
        concurrently(lambda name: self._store.remove(Entry(self._folder / name, "file")), names)


def new_token() -> str:
    token = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:16]}"
    _unfinished.add(token)
    return token


def finish(token: str) -> None:
    _unfinished.discard(token)


def is_alive(token: str) -> bool | None:
    """`None` for a job on another machine."""
    found = _TOKEN.fullmatch(token)
    if not found:
        return False
    if found[1] != _machine():
        return None
    if int(found[2]) == os.getpid():
        return token in _unfinished
    try:
        return psutil.Process(int(found[2])).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    return hashlib.sha256(f"{socket.gethostname()} {uuid.getnode()}".encode()).hexdigest()[:8]
