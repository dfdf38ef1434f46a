"""Reads an input file as it was listed: one that has only grown is still that file, and no other is."""

from __future__ import annotations

import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from mr_magics.storage.backends import store_of
from mr_magics.storage.backends.local import entry_of
from mr_magics.storage.location import InputFile, Version, concurrently
from mr_magics.storage.store import Entry

_SAMPLE_BYTES = 16 << 10
_ALWAYS_SAMPLED, _MOST_SAMPLED = 16, 1000
_RECENT_SECONDS = 3600
_FINE_TICK, _COARSE_TICK = 0.025, 2.5  # with a margin; FAT counts in twos of seconds


class FileChanged(Exception):
    """It is no longer the file that was listed."""


def versions_of(entries: Sequence[Entry]) -> list[Version]:
    """A longer file may have grown or been rewritten, and only a sample of its bytes tells which.

    Taking one costs a read, so it is for the files that something is likely to be writing.
    """
    versions = [Version(entry.version, entry.modified, entry.changed) for entry in entries]
    newest = sorted(
        (place for place, entry in enumerate(entries) if entry.may_grow),
        key=lambda place: -(entries[place].modified or 0),
    )
    if not newest:
        return versions

    def add_sample(place: int) -> None:
        entry = entries[place]
        with suppress(OSError):  # the job reports it
            versions[place] = versions[place]._replace(sample=_sample(entry.location.read_range, entry.size))

    if entries[0].location.is_local:
        recent = time.time() - _RECENT_SECONDS
        for rank, place in enumerate(newest[:_MOST_SAMPLED]):
            if rank < _ALWAYS_SAMPLED or (entries[place].modified or 0) > recent:
                add_sample(place)
    else:
        concurrently(add_sample, newest[:_ALWAYS_SAMPLED])
    return versions


def trusted_from(file: InputFile) -> float:
    """The time from which no change to the file could leave it with the version that was listed.

    Until the clock of its store has ticked, it could be written again under the same time.
    """
    version = file.version
    if version and store_of(file.location).is_exact(version):
        return 0
    if not version or version.modified is None:
        return math.inf
    stamps = version.modified, version.changed or 0
    return max(stamp + (_FINE_TICK if version.changed and stamp % 1 else _COARSE_TICK) for stamp in stamps)


def _sample(read_range: Callable[[int, int], bytes], size: int) -> int:
    """A checksum of the start, the middle and the end of the first `size` bytes."""
    if size <= 3 * _SAMPLE_BYTES:
        return zlib.crc32(read_range(0, size))
    starts = 0, (size - _SAMPLE_BYTES) // 2, size - _SAMPLE_BYTES
    return zlib.crc32(b"".join(read_range(start, start + _SAMPLE_BYTES) for start in starts))


class ListedFile:
    """Checks the version after each read, so that no bytes of another one are ever returned."""

    def __init__(self, file: InputFile) -> None:
        self.grown = False
        self._file, self._store = file, store_of(file.location)
        self._stream = open(file.location.path, "rb", buffering=0) if file.location.is_local else None  # noqa: SIM115
        self._held_from, self._held = 0, b""
        version = file.version
        self._checked = (file.size, version.modified, version.changed) if version else None

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def hold(self, start: int, size: int) -> ListedFile:
        """Fetches a range that later reads will ask for."""
        self._held_from, self._held = start, self.read(start, size)
        return self

    def read(self, start: int, size: int) -> bytes:
        if size <= 0:
            return b""
        if 0 <= (at := start - self._held_from) <= len(self._held) - size:
            return self._held[at : at + size]
        data = self._local(start, size) if self._stream else self._remote(start, size)
        if len(data) != size:
            raise FileChanged
        return data

    def next_byte(self) -> bytes:
        """The first that was added since the listing."""
        return self.read(self._file.size, 1) if self.grown else b""

    def _local(self, start: int, size: int) -> bytes:
        assert self._stream
        data = self._from_stream(start, start + size)
        status = os.fstat(self._stream.fileno())
        if (status.st_size, status.st_mtime, status.st_ctime) != self._checked:
            self._check(entry_of(self._file.location, status), self._from_stream)
        return data

    def _from_stream(self, start: int, end: int) -> bytes:
        assert self._stream
        self._stream.seek(start)
        data = self._stream.read(end - start)
        while len(data) < end - start and (more := self._stream.read(end - start - len(data))):
            data += more
        return data

    def _remote(self, start: int, size: int) -> bytes:
        """By range: an open remote file would read megabytes ahead of each peek."""
        location, version = self._file.location, self._file.version
        try:
            data, tag = self._store.read_tagged(location, start, start + size)
        except OSError:  # a store may refuse a range beyond the end of a shorter file
            if now := self._store.stat(location):
                self._check(now, location.read_range)
            raise
        if not (tag and version and tag == version.tag):
            self._check(self._store.stat(location), location.read_range)
        return data

    def _check(self, now: Entry | None, read_range: Callable[[int, int], bytes]) -> None:
        size, version = self._file.size, self._file.version
        if now is None or now.size < size or (version is None and now.size != size):
            raise FileChanged
        if version is None:
            return
        if now.version != version.tag:
            raise FileChanged
        state = now.size, now.modified, now.changed
        if state == self._checked or (now.size == size and now.version and not now.may_grow):
            return
        is_rewritten = now.size == size and now.modified != version.modified
        if is_rewritten or version.sample is None or version.sample != _sample(read_range, size):
            raise FileChanged
        self.grown, self._checked = now.size > size, state
