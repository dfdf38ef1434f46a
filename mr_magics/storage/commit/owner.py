"""Names the job that is writing to a remote store, so that another can tell whether it still lives."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import uuid

import psutil

_TOKEN = re.compile(r"([0-9a-f]{8})-(\d+)-[0-9a-f]{16}")

_unfinished: set[str] = set()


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
