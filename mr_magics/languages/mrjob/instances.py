"""Makes a job's instance for a task, in the surroundings that mrjob would give it."""

from __future__ import annotations

import argparse
import contextlib
import copy
import importlib
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn

from mr_magics.core import columns
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.options import FileRange
from mr_magics.languages.hadoop import Reporter, task_properties
from mr_magics.programs.failures import failure_from
from mr_magics.storage.location import Location

_OWN_ATTRIBUTES = {
    *("arg_parser", "options", "_cl_args", "_file_arg_dests", "_passthru_arg_dests"),
    *("_stdin", "_stdout", "_stderr", "_script_path", "_warned_about_test_mode"),
}
_environment_lock = threading.RLock()  # mrjob reads a task's settings from the process's one environment


@dataclass(frozen=True, kw_only=True)
class JobStep:
    """One step of an `MRJob` class."""

    cls: type
    number: int
    is_last: bool
    sorts_values: bool
    args: Sequence[str]
    cmdenv: Mapping[str, str]
    files: Mapping[str, Location]  # by their names in the working folder

    @contextlib.contextmanager
    def instance(self, role: str, task: TaskContext) -> Iterator[Any]:
        variables = {**_as_variables(_jobconf(role, task)), **self.cmdenv}
        with _environment(variables, task), self._working_folder(task):
            try:
                job = _new(self.cls, (*self.args, f"--step-num={self.number}", f"--{role}"), task.job_id)
            except Exception as error:
                raise task.fail(failure_from(error, role)) from None
            reporter = Reporter("reporter:", task)
            stderr = SimpleNamespace(write=reporter.add, flush=lambda: None)
            yield job.sandbox(stdout=SimpleNamespace(write=_refuse_output), stderr=stderr)
            reporter.finish()

    @contextlib.contextmanager
    def _working_folder(self, task: TaskContext) -> Iterator[None]:
        """A worker's folder has the files already; the notebook's may not."""
        if not task.in_kernel or not self.files:
            yield
            return
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for name, location in self.files.items():
                location.download(os.path.join(folder, name))
            yield


def _new(cls: type, args: tuple[str, ...], job_id: str) -> Any:
    """Making a parser for its arguments takes as long as mapping a split, so it is copied if it can be."""
    if not _is_made_by_mrjob(cls):
        return cls(list(args))
    job = copy.copy(first := _first_instance(cls, args, job_id))
    if vars(first).keys() - _OWN_ATTRIBUTES or not all(map(_is_plain, vars(first.options).values())):
        _first_instance.cache_clear()
        return first
    job.options = argparse.Namespace(**{name: copy.copy(one) for name, one in vars(first.options).items()})
    return job


def _is_made_by_mrjob(cls: type) -> bool:
    own = {name for base in cls.__mro__[:-1] if base.__module__ != "mrjob.job" for name in vars(base)}
    return not own & {"__init__", "__new__", "load_args", "__copy__", "__reduce__", "__getstate__"}


@lru_cache(maxsize=4)
def _first_instance(cls: type, args: tuple[str, ...], job_id: str) -> Any:
    return cls(list(args))


def _is_plain(option: object) -> bool:
    parts = option.values() if type(option) is dict else option if type(option) is list else [option]
    return all(type(part) in columns.PLAIN for part in parts)


def _refuse_output(data: bytes) -> NoReturn:
    raise TypeError("self.stdout leads nowhere here; to emit a pair, write: yield key, value")


def _jobconf(role: str, task: TaskContext) -> dict[str, object]:
    piece = task.split if isinstance(task.split, FileRange) else None
    simulated = task_properties(task, task.index, piece, "file://") | {
        "mapreduce.job.local.dir": os.getcwd(),
        "mapreduce.task.ismap": str(role == "mapper").lower(),
    }
    all_names = importlib.import_module("mrjob.compat").translate_jobconf_for_all_versions
    return {**task.conf, **{other: value for name, value in simulated.items() for other in all_names(name)}}


def _as_variables(jobconf: Mapping[str, object]) -> dict[str, str]:
    return {name.replace(".", "_"): str(value) for name, value in jobconf.items()}


@contextlib.contextmanager
def _environment(variables: Mapping[str, str], task: TaskContext) -> Iterator[None]:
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
