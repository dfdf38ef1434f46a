"""A kernel's private folder under `scratch`. Making one sweeps away those of dead kernels.

On a disk, a living kernel holds a lock in its folder. Elsewhere it renews a lease.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from mr_magics.core import shutdown
from mr_magics.core.settings import Settings, cache_folder
from mr_magics.storage.backends import store_of
from mr_magics.storage.backends.fsspec_internals import is_fsspec_thread
from mr_magics.storage.location import Location
from mr_magics.storage.owners import TOKEN, has_file_locks, is_alive, new_token
from mr_magics.storage.paths import locate_outside
from mr_magics.storage.store import Entry
from mr_magics.storage.tree import Tree, stat

PREFIX = "mr-magics-"
LEASE_SECONDS = 24 * 3600  # after so long a silence, a kernel on another machine counts as dead

_RENEW_SECONDS = 900
_LOCK, _OWNED, _LEASE = "owner.lock", "owned", "lease"
_KERNEL_FOLDER = re.compile(rf"{PREFIX}(?:({TOKEN})|[0-9a-f]{{32}})")


@dataclass
class _Held:
    folder: Location  # with the newest credentials
    release: Callable[[], object] = lambda: None


_held: dict[tuple[Location, object], _Held] = {}
_creating = threading.Lock()


def root_of(settings: Settings) -> Location:
    return locate_outside(settings.scratch or cache_folder() / "scratch", settings)


def new_folder(settings: Settings, name: str) -> Location:
    """In this kernel's folder. It is the caller's to remove."""
    folder = kernel_folder(root_of(settings)) / f"{name}-{uuid.uuid4().hex[:8]}"
    if store_of(folder).has_folders:
        store_of(folder).make_folder(folder)
    return folder


def kernel_folder(root: Location) -> Location:
    root, key = replace(root, is_private=True), (root, root.options.get("user"))
    with _creating:
        known = _held.get(key)
        folder = root / (known.folder.name if known else PREFIX + new_token())
        if known and (not root.is_local or any(stat(folder / name) for name in (_OWNED, _LEASE))):
            known.folder = folder
            return folder
        if known:  # someone has emptied the cache
            known.release()
        try:
            _held[key] = _claim(folder)
        except OSError as error:
            advice = f"{error.strerror or error}; name another folder in the setting scratch"
            raise type(error)(f"cannot keep temporary files in {root}: {advice}") from None
        shutdown.at_exit(shutdown.SCRATCH, _remove_all)
        return folder


def _claim(folder: Location) -> _Held:
    store = store_of(folder)
    if store.has_folders:
        above = folder.parent.parent  # the cache folder may also hold the history
        store.make_folder(replace(above, is_private=above == Location(cache_folder().absolute().as_posix())))
        store.make_folder(folder.parent)
    store.prepare_folder(folder)
    if folder.is_local:
        with contextlib.suppress(OSError):  # not every disk has permissions
            os.chmod(folder.path, 0o700)  # a new worker may have made it again
        if has_file_locks(folder.path):
            return _lock(folder)
    return _lease(folder)


def _lock(folder: Location) -> _Held:
    own = Path(folder.path)
    lock = FileLock(own / _LOCK, thread_local=False)
    lock.acquire()
    (own / _OWNED).touch()  # only now does a free lock mean a dead owner
    for other in own.parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):  # its owner lives, or is another user
            if other != own and not other.is_symlink() and (other / _OWNED).exists():
                FileLock(other / _LOCK).acquire(timeout=0).lock.release()
                shutil.rmtree(other, ignore_errors=True)
    return _Held(folder, lock.release)


def _lease(folder: Location) -> _Held:
    ended = threading.Event()
    held = _Held(folder, ended.set)

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):  # the store is out of reach
                (held.folder / _LEASE).write(b".")

    _sweep(folder)  # first, as what the dead have left may fill a quota
    (folder / _LEASE).write(b".")  # which also tries our rights, before any work
    threading.Thread(target=renew, name="mr-magics-lease", daemon=True).start()
    return held


def _sweep(own: Location) -> None:
    with contextlib.suppress(OSError):  # we may not list the neighbours
        neighbours = store_of(own).children(own.parent)
        # By the store's clock where it has folders. An object store refuses a client whose clock is wrong.
        now = next((at.modified for at in neighbours if at.location == own), None) or time.time()
        for other in neighbours:
            with contextlib.suppress(OSError):  # it is another user's
                if _is_abandoned(other, now):
                    store_of(own).remove(other)


def _is_abandoned(folder: Entry, now: float) -> bool:
    named = _KERNEL_FOLDER.fullmatch(folder.name)
    if not named or not folder.is_folder or folder.is_link or stat(folder.location / _OWNED):
        return False
    lives = is_alive(named[1]) if named[1] else None
    if lives is None:
        return now - (_last_heard(folder.location) or folder.modified or now) > LEASE_SECONDS
    return not lives


def _last_heard(folder: Location) -> float:
    lease = stat(folder / _LEASE)
    return max((entry.modified or 0 for entry in ([lease] if lease else Tree().walk(folder))), default=0)


def remove_folder(folder: Location) -> None:
    """It never raises, and the garbage collector may call it from any thread."""
    if not shutdown.is_owner():
        return
    if folder.is_local:
        shutil.rmtree(folder.path, ignore_errors=True)
    elif is_fsspec_thread():
        threading.Thread(target=remove_folder, args=(folder,)).start()
    else:
        with contextlib.suppress(OSError):  # the store is out of reach
            store_of(folder).remove(Entry(folder, "directory"))


def remove_file(file: Location) -> None:
    """Ahead of its folder, which will take it along if this fails."""
    with contextlib.suppress(OSError):
        store_of(file).remove(Entry(file, "file"))


def _remove_all() -> None:
    for held in _held.values():
        held.release()
        remove_folder(held.folder)
