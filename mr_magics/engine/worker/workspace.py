"""What a worker holds for a job, and the folder, modules and settings that its tasks run in."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator

import psutil

from mr_magics.compiler import host
from mr_magics.engine.code.parcel import Parcel
from mr_magics.engine.environment import JobEnvironment
from mr_magics.engine.messages import JobSpec
from mr_magics.engine.worker.capture import capturing
from mr_magics.engine.worker.job_code import JobCode
from mr_magics.engine.worker.turns import Turns
from mr_magics.errors import TaskCancelled

_GARBAGE_BYTES = 16 << 20

_workspaces: dict[str, Workspace] = {}
_released: deque[str] = deque(maxlen=1000)  # a stopped job's task may arrive after its end
_lock = threading.Lock()
_turns = Turns()
_tidy_size = 0


class Workspace:
    def __init__(self, job: JobSpec, worker: str, local_folder: str) -> None:
        self._job, self._environment = job, JobEnvironment(job.environment)
        os.makedirs(job.local_folder or local_folder, mode=0o700, exist_ok=True)
        self.folder = os.path.join(job.local_folder or local_folder, f"{job.id}-{uuid.uuid4().hex[:8]}")
        self._parcel = Parcel(job.code, self.folder)
        self.code = JobCode(self._parcel, self._environment, worker)
        os.mkdir(self.folder, mode=0o700)

    @contextlib.contextmanager
    def entered(self, check: Callable[[], None]) -> Iterator[None]:
        with _turns.borrowed(self._job.id, self._arranged, check), self._environment.in_thread():
            yield

    @contextlib.contextmanager
    def _arranged(self) -> Iterator[None]:
        job, parcel, is_ours = self._job, self._parcel, bool(self._job.local_folder)
        folder = job.folder if os.path.isdir(job.folder) else self.folder
        if parcel.label.files and not (is_ours and parcel.label.files_are_in_place):
            folder = parcel.unpack_files()
        paths = [folder] if is_ours else [parcel.modules_folder, folder]
        with capturing(), contextlib.chdir(folder), self._environment.in_process(paths):
            yield


def workspace_for(job: JobSpec, worker: str, local_folder: str) -> Workspace:
    with _lock:
        if job.id in _released:
            raise TaskCancelled
        if job.id not in _workspaces:
            _workspaces[job.id] = Workspace(job, worker, local_folder)
        return _workspaces[job.id]


def release(job_id: str) -> None:
    _released.append(job_id)
    if job_id in _workspaces:
        shutil.rmtree(_workspaces.pop(job_id).folder, ignore_errors=True)
        host.end_job()
        collect_garbage()


def collect_garbage() -> None:
    """Code and its globals form cycles, which the collector notices by their number and not by their size."""
    global _tidy_size
    process = psutil.Process()
    if process.memory_info().rss > _tidy_size + _GARBAGE_BYTES:
        gc.collect()
        _tidy_size = process.memory_info().rss
