"""Child processes: a group that never outlives its use, and the environment of a worker."""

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


class ProcessGroup:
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
        kill_group(self.process, guard.pid if guard else None)
        if guard:
            guard.communicate()


def kill_group(process: subprocess.Popen[bytes], group: int | None) -> None:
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


def _hash_seed() -> str:
    """The one that the kernel was started with. If it drew its own, nothing can share that."""
    seed = ""
    with contextlib.suppress(psutil.Error):
        seed = psutil.Process().environ().get("PYTHONHASHSEED", "")
    return seed if seed.isdigit() else "0"


WORKER_ENVIRONMENT = {
    "PYTHONHASHSEED": _hash_seed(),
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would hand each batch's buffers back to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
