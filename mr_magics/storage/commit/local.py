"""Commit on a disk: the new folder is built beside the old one, under a lock, and renamed into place."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

from mr_magics.storage.commit.contents import SCHEMA, SUCCESS, Contents, NewSchema, lost_race, staging_beside
from mr_magics.storage.location import Location
from mr_magics.storage.owners import has_file_locks

_PATIENCE = 1.0  # seconds to wait for a job that is only tidying up


class LocalCommit:
    """The staging folder holds `lock`, a folder for the workers, and during the swap `new` and `old`."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._staging = folder, staging_beside(folder)
        self._work, self._new, self._old = (self._staging / at for at in (uuid.uuid4().hex, "new", "old"))
        self._unlock: Callable[[], None] | None = None
        self._created: list[str] = []

    def settle(self) -> None:
        """Recovers what a killed kernel left, and refuses a folder that a living one is writing."""
        if not self._unlock and os.path.isdir(self._staging.path):
            self._lock()
            self.discard()

    def begin(self) -> Location:
        above = self._folder.parent
        while not os.path.lexists(above.path):
            self._created.append(above.path)
            above = above.parent
        self._lock()
        self._clear()
        self._make_like_folder(self._work)
        return self._work

    def publish(
        self,
        parts: Mapping[str, str],
        schema: NewSchema | None,
        verify: Callable[[Location], Contents],
        check: Callable[[], None],
    ) -> None:
        self._make_like_folder(self._new)
        for name, staged in parts.items():
            if "/" in name:
                os.makedirs((self._new / name).parent.path, exist_ok=True)
            os.rename((self._work / staged).path, (self._new / name).path)
        if schema:
            (self._new / SCHEMA).write(schema(None))
        (self._new / SUCCESS).write(b"")
        verify(self._folder)
        if os.path.isdir(self._folder.path):
            os.rename(self._folder.path, self._old.path)
            verify(self._old)  # a file may have been saved into it just now
        os.rename(self._new.path, self._folder.path)

    def _make_like_folder(self, staged: Location) -> None:
        """The parts of a private folder stay private on their way."""
        os.mkdir(staged.path)
        with suppress(OSError):  # the folder is new, or its disk has no permissions
            shutil.copymode(self._folder.path, staged.path)

    def discard(self) -> None:
        if not self._unlock:
            return
        try:
            self._clear()
        finally:
            unlock, self._unlock = self._unlock, None
            unlock()
        for folder in (self._staging.path, *self._created):
            with suppress(OSError):
                os.rmdir(folder)

    def _clear(self) -> None:
        """Undoes half a swap, then deletes all but the lock."""
        if os.path.isdir(self._old.path) and os.path.isdir(self._new.path):
            suffix = f".old-{uuid.uuid4().hex[:8]}" if os.path.lexists(self._folder.path) else ""
            os.rename(self._old.path, self._folder.path + suffix)
            shutil.rmtree(self._new.path)
        for name in os.listdir(self._staging.path):
            shutil.rmtree((self._staging / name).path, ignore_errors=True)

    def _lock(self) -> None:
        from filelock import Timeout

        while not self._unlock:
            try:
                os.makedirs(self._staging.path, exist_ok=True)
                self._unlock = _locked((self._staging / "lock").path)
            except Timeout:
                raise lost_race(self._folder) from None
            except FileExistsError as error:  # also when another job removes the folder at that moment
                if os.path.isfile(error.filename) or os.path.islink(error.filename):
                    raise


def can_rename_into_place(folder: Location) -> bool:
    """That takes file locks, and rights in the parent. Raises if the folder cannot even be created."""
    above = folder.parent
    while not os.path.lexists(above.path):
        above = above.parent
    try:
        if not has_file_locks(above.path):
            return False
    except OSError as error:
        if os.path.isdir(folder.path):
            return False
        if isinstance(error, FileNotFoundError) and above != above.parent:  # a failed job has removed it
            return can_rename_into_place(above)
        raise type(error)(f"{folder}: cannot create the output folder: {error.strerror} in {above}") from None
    with suppress(FileNotFoundError):
        own, parent = os.stat(folder.path), os.stat(above.path)
        if sys.platform != "win32" and parent.st_mode & stat.S_ISVTX and os.geteuid() not in (0, own.st_uid):
            return False
        return os.access(folder.path, os.W_OK) and not os.path.ismount(folder.path)
    return True


def _locked(path: str) -> Callable[[], None] | None:
    """What releases and removes the lock; `None` if its last holder has just removed it.

    The system releases the lock of a killed process.
    """
    from filelock import FileLock

    lock = FileLock(path, timeout=_PATIENCE, thread_local=False)

    def unlock() -> None:
        with suppress(OSError):  # Windows cannot yet, and there the release removes it
            os.unlink(path)
        lock.release()

    with suppress(FileNotFoundError), open(path, "ab") as before:
        lock.acquire()
        if os.path.samestat(os.fstat(before.fileno()), os.stat(path)):
            return unlock
    lock.release()
    return None


def recover(folder: Location) -> bool:
    """Brings back an output folder that a kernel was replacing when it was killed. True if it tried."""
    if not folder.is_local or not os.path.isdir((staging_beside(folder) / "old").path):
        return False
    with suppress(OSError):
        LocalCommit(folder).settle()
    return True
