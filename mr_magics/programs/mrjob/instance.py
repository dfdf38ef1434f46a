"""An instance of the job's class, in the surroundings that mrjob gives a task."""

from __future__ import annotations

import contextlib
import importlib
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NoReturn

from mr_magics.formats.piece import Piece
from mr_magics.programs.blame import failure_from
from mr_magics.programs.mrjob.importing import import_mrjob
from mr_magics.programs.streaming.reporter import Reporter
from mr_magics.programs.task_properties import task_properties
from mr_magics.storage.location import Location
from mr_magics.task import Task

_environment_lock = threading.RLock()  # mrjob reads a task's settings from the process's one environment


class _MrjobImport:
    """Unpickling it imports mrjob."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_mrjob, ()


@dataclass(frozen=True, kw_only=True)
class JobStep:
    """One step of an `MRJob` class."""

    mrjob: object = field(default_factory=_MrjobImport)  # first, as the class cannot be loaded without it
    cls: type
    number: int
    is_last: bool
    args: Sequence[str]
    cmdenv: Mapping[str, str]
    files: Mapping[str, Location]  # by their names in the working folder

    @contextlib.contextmanager
    def instance(self, role: str, task: Task) -> Iterator[Any]:
        variables = {**_as_variables(_jobconf(role, task)), **self.cmdenv}
        with _environment(variables, task), self._working_folder(task):
            try:
                job = self.cls([*self.args, f"--step-num={self.number}", f"--{role}"])
            except Exception as error:
                raise task.fail(failure_from(error, role)) from None
            reporter = Reporter("reporter:", task)
            stderr = SimpleNamespace(write=reporter.add, flush=lambda: None)
            yield job.sandbox(stdout=SimpleNamespace(write=_refuse_output), stderr=stderr)
            reporter.finish()

    @contextlib.contextmanager
    def _working_folder(self, task: Task) -> Iterator[None]:
        """A worker's folder has the files already; the notebook's may not."""
        if not task.in_kernel or not self.files:
            yield
            return
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for name, location in self.files.items():
                location.download(os.path.join(folder, name))
            yield


def _refuse_output(data: bytes) -> NoReturn:
    raise TypeError("self.stdout leads nowhere here; to emit a pair, write: yield key, value")


def _jobconf(role: str, task: Task) -> dict[str, object]:
    piece = task.split if isinstance(task.split, Piece) else None
    simulated = task_properties(task, task.index, piece, "file://") | {
        "mapreduce.job.local.dir": os.getcwd(),
        "mapreduce.task.ismap": str(role == "mapper").lower(),
    }
    all_names = importlib.import_module("mrjob.compat").translate_jobconf_for_all_versions
    return {**task.conf, **{other: value for name, value in simulated.items() for other in all_names(name)}}


def _as_variables(jobconf: Mapping[str, object]) -> dict[str, str]:
    return {name.replace(".", "_"): str(value) for name, value in jobconf.items()}


@contextlib.contextmanager
def _environment(variables: Mapping[str, str], task: Task) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        while not _environment_lock.acquire(timeout=0.1):
            task.check()
        undo.callback(_environment_lock.release)
        undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
        _set_variables(variables)
        yield


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
