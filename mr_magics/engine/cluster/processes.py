"""Keeps the local cluster's worker processes alive, and within their memory."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from mr_magics.family import how_it_ended, kill_family

_CHECK_SECONDS = 0.1
_FAILED_STARTS = 3
_LEAST_LIMIT = 512 * 10**6
_SLACK = 1.25  # the limit sizes our buffers; only a worker well past it is ended
_ENTRY = "import sys; sys.path.append(sys.argv[1]); from mr_magics.engine.cluster.entry import main; main()"
WORKER_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would hand each batch's buffers back to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


@dataclass(frozen=True)
class Loss:
    """Why a worker is gone. The task of one that we restarted is not to blame."""

    reason: str
    on_purpose: bool = False


class WorkerProcesses:
    """Workers start importing at once, and connect when `introduce` has told them where."""

    def __init__(self, folder: Path, count: int, memory: int) -> None:
        self.count, self.memory = count, memory
        self.losses: dict[str, Loss] = {}
        self.problem: str | None = None
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._joined: set[str] = set()
        self._introduction: dict[str, Any] | None = None
        self._numbers = itertools.count(1)
        self._failed_starts = 0
        self._lock = threading.RLock()
        self.adjust()
        threading.Thread(target=self._supervise, name="mr-magics-workers", daemon=True).start()

    def introduce(self, introduction: dict[str, Any]) -> None:
        with self._lock:
            self._introduction = introduction
            for name in self._processes:
                self._greet(name)

    def joined(self, name: str) -> None:
        self._joined.add(name)
        self._failed_starts = 0

    def names(self) -> list[str]:
        return list(self._processes)

    def end(self, name: str, loss: Loss) -> None:
        """End a worker and its children. Another takes its place."""
        with self._lock:
            if (process := self._processes.pop(name, None)) is not None:
                self.losses[name] = loss
                kill_family(process, group=process.pid)
                with contextlib.suppress(OSError):  # its last greeting may be unsent
                    if process.stdin:
                        process.stdin.close()

    def loss_of(self, name: str) -> Loss:
        """Why the scheduler lost this worker. Its connection closes a moment before its process ends."""
        if process := self._processes.get(name):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            self.adjust()
            self.end(name, Loss("it stopped answering"))
        with self._lock:
            return self.losses[name]

    def adjust(self) -> None:
        """Replace the workers that have died, and meet `count`."""
        with self._lock:
            for name, process in list(self._processes.items()):
                if process.poll() is not None:
                    self._bury(name, process.returncode)
                elif _memory(process) > max(self.memory, _LEAST_LIMIT) * _SLACK:
                    reason = f"it used more than worker_memory ({self.memory:,} bytes); raise that setting"
                    self.end(name, Loss(reason))
            for name in self.names()[self.count :]:
                self.end(name, Loss("the number of workers was lowered", on_purpose=True))
            while len(self._processes) < self.count and not self.problem:
                self._start()

    def try_again(self) -> None:
        self.problem, self._failed_starts = None, 0

    def close(self) -> None:
        self.count = 0
        self.adjust()

    def _supervise(self) -> None:
        while self.count:
            time.sleep(_CHECK_SECONDS)
            try:
                self.adjust()
            except OSError as error:
                self.problem = f"a worker could not start: {error}"

    def _start(self) -> None:
        name = f"worker-{next(self._numbers)}"
        with open(self._folder / f"{name}.log", "wb") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-c", _ENTRY, str(Path(__file__).parents[3])],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=os.environ | WORKER_ENVIRONMENT,
                # A group of its own keeps Jupyter's interrupt away.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._greet(name)

    def _greet(self, name: str) -> None:
        pipe = self._processes[name].stdin
        if self._introduction and pipe:
            with contextlib.suppress(OSError):  # it has died already, and will be replaced
                pipe.write(json.dumps({**self._introduction, "name": name}).encode() + b"\n")
                pipe.flush()

    def _bury(self, name: str, code: int) -> None:
        self.end(name, Loss(f"it {how_it_ended(code)}"))
        if name not in self._joined:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS:
                log = (self._folder / f"{name}.log").read_text(errors="replace")
                self.problem = f"the workers cannot start. The last one printed:\n{log[-1000:]}"


def _memory(process: subprocess.Popen[bytes]) -> int:
    try:
        usage = psutil.Process(process.pid).memory_info()
    except psutil.Error:
        return 0
    return int(usage.rss - getattr(usage, "shared", 0))  # mapped files can be dropped at any time
