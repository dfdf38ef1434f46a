"""Private folders for temporary files. Each kernel has its own, and sweeps away those of dead kernels."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from pathlib import Path

from filelock import BaseFileLock, FileLock

from mr_magics.core import shutdown
from mr_magics.core.settings import Settings, cache_folder
from mr_magics.storage.backends import store_of
from mr_magics.storage.location import Location
from mr_magics.storage.paths import locate_outside

_PREFIX = "mr-magics-"
_LOCK, _OWNED = "owner.lock", "owned"

_kernel_folders: dict[Location, tuple[Location, BaseFileLock | None]] = {}
_creating = threading.Lock()


class ScratchFolder:
    """A folder that goes when this object does, or on `remove`."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.location = _kernel_folder(scratch_root(settings)) / f"{name}-{uuid.uuid4().hex[:8]}"
        if self.location.is_local:
            os.makedirs(self.location.path, mode=0o700)
        self.remove = weakref.finalize(self, _remove, self.location)
        self.remove.atexit = False

    def __getstate__(self) -> dict[str, Location]:
        return {"location": self.location}  # a copy owns nothing


def scratch_root(settings: Settings) -> Location:
    return locate_outside(settings.scratch or cache_folder() / "scratch", settings)


def private_folder(settings: Settings) -> Path:
    """This kernel's folder on the local disk: in the cache folder, or else wherever it can write."""
    for root in (scratch_root(Settings(folder=os.sep)), scratch_root(settings)):
        with contextlib.suppress(OSError):
            if root.is_local:
                return Path(_kernel_folder(root).path)
    return Path(_kernel_folder(Location(tempfile.gettempdir())).path)


def _kernel_folder(root: Location) -> Location:
    with _creating:
        known = _kernel_folders.get(root)
        if not known or (
            root.is_local and not os.path.exists((known[0] / _OWNED).path)
        ):  # someone has emptied the cache
            folder = known[0] if known else root / f"{_PREFIX}{uuid.uuid4().hex}"
            if known and known[1]:
                known[1].release()
            _kernel_folders[root] = folder, _claim(Path(folder.path)) if root.is_local else None
            shutdown.at_exit(shutdown.SCRATCH, _remove_all)
        return _kernel_folders[root][0]


def _claim(folder: Path) -> BaseFileLock:
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)  # a new worker may have made it again
    except OSError as error:
        advice = f"{error.strerror}; name another folder in the setting scratch"
        raise type(error)(f"cannot keep temporary files in {folder.parent}: {advice}") from None
    lock = FileLock(folder / _LOCK, thread_local=False)
    lock.acquire()
    (folder / _OWNED).touch()  # only now does a free lock mean a dead owner
    _sweep(folder)
    return lock


def _sweep(own: Path) -> None:
    for folder in own.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # its owner lives, or is another user
            if folder != own and not folder.is_symlink() and (folder / _OWNED).exists():
                FileLock(folder / _LOCK).acquire(timeout=0).lock.release()
                shutil.rmtree(folder, ignore_errors=True)


def _remove(folder: Location) -> None:
    if not shutdown.is_owner():
        return
    if folder.is_local:
        shutil.rmtree(folder.path, ignore_errors=True)
        return
    # The collector may call from fsspec's own thread, which cannot wait for itself.
    if threading.current_thread().name == "fsspecIO":
        threading.Thread(target=_remove, args=(folder,)).start()
        return
    with contextlib.suppress(OSError):  # the store is out of reach
        if entry := store_of(folder).stat(folder):
            store_of(folder).remove(entry)


def _remove_all() -> None:
    for folder, lock in _kernel_folders.values():
        if lock:
            lock.release()
        _remove(folder)


def bytes_in_scratch(root: str) -> int:
    """Only our own folders count: the setting may name one that holds much else."""
    total = 0
    for folder, inner, files in os.walk(root):
        if folder == root:
            inner[:], files = [name for name in inner if name.startswith(_PREFIX)], []
        for file in files:
            with contextlib.suppress(OSError):  # a job removes its files as it goes
                total += os.path.getsize(os.path.join(folder, file))
    return total
