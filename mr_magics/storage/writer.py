"""Writes one file, piece by piece, so that its name never shows half of it."""

from __future__ import annotations

import shutil
import uuid
import weakref
from contextlib import suppress
from typing import Any, Self

from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.store import Entry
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
        self._stream = self._draft.open("wb") if self._draft else target.open("wb" if overwrite else "xb")
        self._discard = weakref.finalize(self, _discard, self._stream, self._draft)
        if self._draft and self._replaced and self._replaced.kind == "file" and target.is_local:
            shutil.copymode(target.path, self._draft.path)

    def write(self, data: bytes) -> None:
        with self._target.connected():
            self._stream.write(data)

    def commit(self) -> None:
        if not self._discard.alive:
            raise ValueError(f"the writer of {self._target} has ended")
        try:
            with self._target.connected():
                self._stream.close()
            if self._draft:
                self._store.rename(Entry(self._draft, "file"), self._target, overwrite=self._overwrite)
        except BaseException:
            self.abort()
            raise
        self._discard.detach()

    def abort(self) -> None:
        """It is harmless at any time."""
        self._discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.abort()


def _discard(stream: Any, draft: Location | None) -> None:
    with suppress(Exception):  # the fault that led here is the one to report
        if draft and draft.is_local:
            stream.close()
        else:
            stream.closed = True  # closing, also by the garbage collector, would finish the upload
            if not draft:
                stream.discard()
    if draft:
        with suppress(OSError):
            store_of(draft).remove(Entry(draft, "file"))
