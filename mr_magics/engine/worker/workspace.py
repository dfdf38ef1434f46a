"""What a worker holds for a job, and the folder, modules and environment that its tasks run in."""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import cached_property

from mr_magics.engine.code.parcel import Parcel
from mr_magics.engine.messages import JobSpec
from mr_magics.engine.worker.turns import Turns
from mr_magics.modules import own_modules

_workspaces: dict[str, Workspace] = {}
_lock = threading.Lock()
_turns = Turns()


class Workspace:
    def __init__(self, job: JobSpec, local_folder: str) -> None:
        self.job = job
        self.folder = tempfile.mkdtemp(prefix=f"{job.id}-", dir=local_folder)

    @cached_property
    def parcel(self) -> Parcel:
        return Parcel(self.job.code, self.folder)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if "parcel" in vars(self):
            self.parcel.close()

    @contextlib.contextmanager
    def entered(self, check: Callable[[], None]) -> Iterator[None]:
        with _lock:
            parcel = self.parcel
        with _turns.borrowed(self.job.id, lambda: self._surroundings(parcel), check):
            yield

    @contextlib.contextmanager
    def _surroundings(self, parcel: Parcel) -> Iterator[None]:
        job, path, modules = self.job, list(sys.path), set(sys.modules)
        folder = job.folder if os.path.isdir(job.folder) else self.folder
        if parcel.label.files and not (job.surroundings and parcel.label.files_are_in_place):
            folder = parcel.unpack_files()
        if job.surroundings:
            _replace_environment(dict(job.surroundings.environment))
            sys.path[:] = dict.fromkeys([folder, *job.surroundings.path, *path])
        else:
            sys.path[:0] = [parcel.modules_folder, folder]
        importlib.invalidate_caches()
        try:
            with contextlib.chdir(folder):
                yield
        finally:
            sys.path[:] = path
            for name in own_modules(sys.modules.keys() - modules):  # so that an edit takes effect
                del sys.modules[name]


def _replace_environment(environment: dict[str, str]) -> None:
    if environment != os.environ:
        os.environ.clear()
        os.environ.update(environment)


def workspace_for(job: JobSpec, local_folder: str) -> Workspace:
    with _lock:
        if job.id not in _workspaces:
            _workspaces[job.id] = Workspace(job, local_folder)
        return _workspaces[job.id]


def release(job_id: str) -> None:
    if workspace := _workspaces.pop(job_id, None):
        workspace.close()
