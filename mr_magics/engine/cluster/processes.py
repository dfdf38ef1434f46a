"""Keeps the local cluster's worker processes alive, and within their memory."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from mr_magics.core.processes import WORKER_ENVIRONMENT, how_it_ended, kill_group
from mr_magics.core.text import ending

_CHECK_SECONDS = 0.1
_FAILED_STARTS = 3
_KILLED = (-9, -15, *range(256))  # by a signal that another process sends, or by its own exit
_LEAST_LIMIT = 512 * 10**6
_SLACK = 1.25  # the limit sizes our buffers; only a worker well past it is ended
_ENTRY = (
    "import sys; sys.path.append(sys.argv[1]); from mr_magics.engine.cluster.worker_main import main; main()"
)
_LOG_BYTES = 1 << 20
_MOST_LOSSES = 100


@dataclass(frozen=True)
class Loss:
    """Why a worker is gone. The task of one that we restarted is not to blame."""

    reason: str
    on_purpose: bool = False
    is_crash: bool = False


class WorkerProcesses:
    """Workers start importing at once, and connect when `introduce` has told them where."""

    def __init__(self, count: int, memory: int) -> None:
        self.count, self.memory = count, memory
        self.losses: dict[str, Loss] = {}
        self.problem: str | None = None
        self._logs: dict[str, IO[bytes]] = {}  # nameless files, for what a worker prints outside its tasks
        self._owners: dict[int, int | None] = {}  # for each process of the machine, its worker if any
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
                self._send_config(name)

    def joined(self, name: str) -> None:
        self._joined.add(name)
        self._failed_starts = 0

    def names(self) -> list[str]:
        return list(self._processes)

    def end(self, name: str, loss: Loss) -> None:
        """End a worker and its children. Another takes its place."""
        with self._lock:
            if (process := self._processes.pop(name, None)) is not None:
                self.losses = dict([*self.losses.items(), (name, loss)][-_MOST_LOSSES:])
                self._logs.pop(name).close()
                kill_group(process, group=process.pid)
                with contextlib.suppress(OSError):  # its configuration may be unsent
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
            return self.losses.get(name, Loss("it was lost"))

    def adjust(self) -> None:
        """Replace the workers that have died, and meet `count`."""
        with self._lock:
            children = self._children()
            for name, process in list(self._processes.items()):
                if os.fstat(self._logs[name].fileno()).st_size > _LOG_BYTES:
                    self._logs[name].truncate(0)
                if process.poll() is not None:
                    self._on_exit(name, process.returncode)
                elif _exceeds([process.pid, *children[process.pid]], max(self.memory, _LEAST_LIMIT) * _SLACK):
                    who = "it and its child processes" if children[process.pid] else "it"
                    reason = f"{who} used more than worker_memory ({self.memory:,} bytes); raise that setting"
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
        flags = ["-P", *["-O"] * sys.flags.optimize, "-X", f"utf8={sys.flags.utf8_mode}"]
        log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        python, variables = _interpreter()
        self._processes[name] = subprocess.Popen(
            [python, *flags, "-c", _ENTRY, str(Path(__file__).parents[3])],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=Path(sys.executable).anchor,  # any other folder may be removed
            env=os.environ | WORKER_ENVIRONMENT | variables,
            # A group of its own keeps Jupyter's interrupt away.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._logs[name] = log
        self._send_config(name)

    def _send_config(self, name: str) -> None:
        pipe = self._processes[name].stdin
        if self._introduction and pipe:
            with contextlib.suppress(OSError):  # it has died already, and will be replaced
                pipe.write(json.dumps({**self._introduction, "name": name}).encode() + b"\n")
                pipe.flush()

    def _on_exit(self, name: str, code: int) -> None:
        self._logs[name].seek(0)
        log = self._logs[name].read(_LOG_BYTES).decode(errors="replace")
        self.end(name, Loss(f"it {how_it_ended(code)}", is_crash=code not in _KILLED))
        if name not in self._joined:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS:
                self.problem = f"the workers cannot start. The last one printed:\n{ending(log, 1000)}"
        self._joined.discard(name)

    def _children(self) -> defaultdict[int, list[int]]:
        """By worker. Each process of the machine is looked at only once, as there may be thousands."""
        workers = {process.pid: process.pid for process in self._processes.values()}
        living = psutil.pids()
        self._owners = {pid: self._owners[pid] for pid in living if pid in self._owners}
        children = defaultdict(list)
        for pid in living:
            if pid not in self._owners:
                self._owners[pid] = workers.get(pid) or self._owner_of(pid, workers)
            if (owner := self._owners[pid]) and owner != pid:
                children[owner].append(pid)
        return children

    def _owner_of(self, pid: int, workers: dict[int, int]) -> int | None:
        with contextlib.suppress(psutil.Error, OSError):
            session = os.getsid(pid) if hasattr(os, "getsid") else 0  # an orphan still has that
            process = psutil.Process(pid)
            if (owner := workers.get(session)) or process.ppid() in self._owners:
                return owner or self._owners[process.ppid()]
            return next((parent.pid for parent in process.parents() if parent.pid in workers), None)
        return None


def _interpreter() -> tuple[str, dict[str, str]]:
    """In a venv on Windows, `sys.executable` only launches the real one. `multiprocessing` does the same."""
    base = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and os.path.normcase(base) != os.path.normcase(sys.executable):
        return base, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def _exceeds(pids: list[int], limit: float) -> bool:
    """A forked child shares pages with its parent. Counting those once is slow, so it comes second."""
    return sum(map(_memory, pids)) > limit and (len(pids) == 1 or sum(map(_own_memory, pids)) > limit)


def _memory(pid: int) -> int:
    try:
        usage = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(usage.rss - getattr(usage, "shared", 0))  # mapped files can be dropped at any time


def _own_memory(pid: int) -> int:
    try:
        usage = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return 0
    return min(_memory(pid), getattr(usage, "pss", usage.uss))
