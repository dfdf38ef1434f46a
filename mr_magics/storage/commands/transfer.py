"""Streams bytes from store to store, several files at a time, and reports how far it is."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass

from mr_magics.storage.location import Location
from mr_magics.storage.writer import AtomicWriter

_CHUNK = 4 * 2**20
_FILES_AT_ONCE = 8
_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Progress:
    files_done: int
    files: int
    bytes_done: int
    bytes: int


Observer = Callable[[Progress], None]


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
                self._observer(Progress(self._files_done, len(futures), self._bytes_done, self._bytes))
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
    with source.connected(), source.open() as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk
