"""Tells whether the kernel that left something in a store still lives: by a file lock, or by a token."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import socket
import sys
import uuid
from contextlib import suppress

import psutil

TOKEN = r"([0-9a-f]{8})-(\d+)-[0-9a-f]{16}"  # the machine, the process, and chance

_unfinished: set[str] = set()


def new_token() -> str:
    token = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:16]}"
    _unfinished.add(token)
    return token


def finish(token: str) -> None:
    _unfinished.discard(token)


def is_alive(token: str) -> bool | None:
    """`None` for an owner on another machine."""
    found = re.fullmatch(TOKEN, token)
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


@functools.cache
def _machine() -> str:
    """Containers may share a name and an address, and yet not see each other's processes."""
    processes = ""
    with suppress(OSError):
        processes = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(f"{socket.gethostname()} {uuid.getnode()} {processes}".encode()).hexdigest()[:8]


def has_file_locks(folder: str) -> bool:
    """Some network disks have no `flock`. Raises if the folder cannot be written."""
    path = os.path.join(folder, f".lock-{uuid.uuid4().hex}")
    probe = open(path, "xb")  # noqa: SIM115
    try:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    finally:
        probe.close()
        with suppress(FileNotFoundError):
            os.unlink(path)
    return True
