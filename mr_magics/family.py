"""A child process that never outlives its use, and neither do its own children."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Self

import psutil

# It leads the group, and ends it when its stdin closes, as it does however this process dies.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")


class Family:
    """In a process group of its own, which also keeps Jupyter's interrupt away. Pipes are the caller's."""

    def __init__(self, arguments: Sequence[str], **options: Any) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        if sys.platform == "win32":
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            silent = subprocess.DEVNULL
            self._guard = subprocess.Popen(
                _GUARD, stdin=subprocess.PIPE, stdout=silent, stderr=silent, process_group=0
            )
            options["process_group"] = self._guard.pid
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(arguments, **options)
        except BaseException:
            if self._guard:
                self._guard.kill()
                self._guard.communicate()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        guard, self._guard = self._guard, None
        kill_family(self.process, guard.pid if guard else None)
        if guard:
            guard.communicate()


def kill_family(process: subprocess.Popen[bytes], group: int | None) -> None:
    """Ends the process, its group, and any of its descendants that have left the group."""
    descendants: list[psutil.Process] = []
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if group and sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    process.kill()
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    process.wait()


def how_it_ended(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
