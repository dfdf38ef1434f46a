"""Writes one file, piece by piece, so that its name never shows half of it."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Self

from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry
from mr_magics.storage.streams import Upload
from mr_magics.storage.tree import file_in_the_way

DRAFT = ".copying"


class AtomicWriter:
    """`write`, then `commit` or `abort`. As a context manager, it commits unless the block raises.

    A writer that is dropped, or still open at exit, aborts. Without `overwrite`, an existing file is a
    `FileExistsError`, both on opening and at the commit.
    """

    def __init__(self, target: Location, *, overwrite: bool = False, parents: bool = True) -> None:
        self._target, self._overwrite, self._store = target, overwrite, store_of(target)
        self._replaced = self._store.stat(target)
        if self._replaced and self._replaced.is_folder:
            raise IsADirectoryError(f"{target} is a folder")
        if self._replaced and not overwrite:
            raise FileExistsError(f"{target} already exists")
        if parents:
            if file := file_in_the_way(target.parent):
                raise NotADirectoryError(f"{file} is not a folder")
            self._store.prepare_folder(target.parent)
        # An object appears only when its upload is complete, so it needs no other name meanwhile.
        self._draft = target.parent / f".{uuid.uuid4().hex}{DRAFT}" if self._store.has_folders else None
        like = self._replaced if self._replaced and self._replaced.kind == "file" else None
        mode = "wb" if overwrite or self._draft else "xb"
        with self._named():
            self._stream = self._store.open(self._draft or target, mode, like)
        self._discard = weakref.finalize(self, _discard, self._stream, self._draft)

    def write(self, data: bytes) -> None:
        with self._named():
            self._stream.write(data)

    def commit(self) -> None:
        if not self._discard.alive:
            raise ValueError(f"the writer of {self._target} has ended")
        try:
            if not (self._draft or self._overwrite) and self._store.stat(self._target):
                raise FileExistsError(f"{self._target} already exists")  # some stores ignore "if absent"
            with self._named():
                size = self._stream.tell()
                self._stream.close()  # a remote file checks its own size
                if self._draft and self._draft.is_local and self._draft.size() != size:
                    lost = self._store.lost_bytes(self._store.stat(self._draft), size)
                    raise OSError(f"{self._target}: cannot write: {lost}")
            if self._draft:
                self._store.rename(Entry(self._draft, "file"), self._target, overwrite=self._overwrite)
        except BaseException:
            self.abort()
            raise
        self._discard.detach()

    def abort(self) -> None:
        """It is harmless at any time."""
        self._discard()

    @contextmanager
    def _named(self) -> Iterator[None]:
        """An error names the file that the user asked for, not its draft."""
        try:
            yield
        except OSError as error:
            if self._draft and not self._draft.is_local:
                error.args = (str(error).replace(self._draft.name, self._target.name),)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.abort()


def _discard(stream: IO[bytes] | Upload, draft: Location | None) -> None:
    with suppress(OSError):  # the fault that led here is the one to report
        (stream.discard if isinstance(stream, Upload) else stream.close)()
    if draft:
        with suppress(OSError):
            store_of(draft).remove(Entry(draft, "file"))
