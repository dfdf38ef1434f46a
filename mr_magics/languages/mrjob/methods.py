"""Calls the methods of a job's instance, with its protocols and as mrjob would in a task."""

from __future__ import annotations

import contextlib
import importlib
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.write.text import LINE
from mr_magics.languages.hadoop import Reporter, task_properties
from mr_magics.languages.mrjob.importing import import_mrjob
from mr_magics.languages.mrjob.protocols import (
    Decoder,
    Pair,
    encoding,
    finishing,
    finishing_with_lines,
    line_of,
    protocol_name,
)
from mr_magics.programs.calls import Caller, Context, Function, UserFunction
from mr_magics.programs.failures import failure_from, with_pair, with_record
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.programs.values import values_of
from mr_magics.storage.location import Location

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
    def instance(self, role: str, task: TaskContext) -> Iterator[Any]:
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
    def _working_folder(self, task: TaskContext) -> Iterator[None]:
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


@dataclass(frozen=True)
class _Wrapped(UserFunction):
    """A failure names `function`, but `call` is what runs."""

    call: Function

    def bound(self, context: Context) -> Function:
        return self.call


class Methods:
    def __init__(
        self, job: Any, step: JobStep, role: str, sink: Sink, task: TaskContext, keeps_lines: bool
    ) -> None:
        self._step, self._role, self._task = step, role, task
        self._sink = ColumnSink(partial(_add_with_lines, sink), task) if keeps_lines else sink
        self._keeps_lines = keeps_lines
        self._methods = methods = job.steps()[step.number]
        self._passes_on = passes_on = role == "reducer" and not methods.has_explicit_reducer
        self._read, write = job.pick_protocols(step.number, "combiner" if passes_on else role)
        self._decoder = Decoder(self._read)
        shuffled = methods.has_explicit_combiner or methods.has_explicit_reducer
        write = line_of if passes_on else write
        if step.is_last and role == ("reducer" if shuffled else "mapper"):
            finish = finishing_with_lines if keeps_lines else finishing
            self._emitting = partial(finish, write, getattr(job.output_protocol(), "read", None))
        else:
            self._emitting = partial(encoding, write)

    def flush(self) -> None:
        if self._keeps_lines:
            self._sink.flush()

    def run_hook(self, when: str) -> None:
        name = f"{self._role}_{when}"
        if hook := self._methods[name]:
            self._caller(name, hook).run_hook()

    def map(self, batches: Iterable[Batch], positional_keys: bool) -> None:
        mapper = self._methods["mapper"]
        decode = self._decoder.pair if self._step.number else self._input_decoder(positional_keys)
        caller = self._caller("mapper", mapper, lambda key, value: mapper(*decode(key, value)))
        for batch in batches:
            locate = partial(self._locate_encoded if self._step.number else with_record, batch)
            caller.run(batch.keys(), batch.values(), locate, self._task.reached)
            self.flush()

    def map_file(self, path: str, uri: str) -> None:
        caller = self._caller("mapper_raw", self._methods["mapper_raw"])
        caller.run(
            [path], [uri], lambda failure, _: replace(failure, file=self._task.input_file), self._task.reached
        )

    def reduce(self, batches: Iterable[Groups]) -> None:
        reducer, decode = (
            _pass_on if self._passes_on else self._methods[self._role] or _pass_on,
            self._decoder.group,
        )
        plain = self._caller(self._role, reducer)
        decoding = self._caller(self._role, reducer, lambda key, values: reducer(*decode(key, values)))
        for batch in batches:
            locate = partial(self._locate_encoded, batch)
            if self._passes_on:
                plain.run(columns.decode(batch.keys), values_of(batch), locate, self._task.reached)
            elif decoded := self._decoder.json_groups(batch):
                plain.run(*decoded, locate, self._task.reached)
            else:
                decoding.run(columns.decode(batch.keys), values_of(batch), locate, self._task.reached)

    def _caller(self, role: str, method: Function, through: Function | None = None) -> Caller:
        return Caller(_Wrapped(method, role, None, self._emitting(through or method)), self._sink, self._task)

    def _input_decoder(self, positional_keys: bool) -> Function:
        """Lines go through the input protocol. Any other record is a pair already."""
        read, is_text = self._read, protocol_name(self._read) == "TextValueProtocol"

        def decode(key: Any, value: Any) -> Pair:
            if positional_keys and type(value) is str:
                return (None, value) if is_text else read(value.encode())
            return read(value) if positional_keys and type(value) is bytes else (key, value)

        return decode

    def _locate_encoded(self, batch: Batch | Groups, failure: Failure, row: int) -> Failure:
        """Shows the pair as the method had it, and keeps the encoded one for a replay."""
        failure = with_record(batch, failure, row)
        with contextlib.suppress(Exception):  # decoding may be what failed
            if isinstance(batch, Groups):
                key, values = self._decoder.group(*failure.load_pair())
                decoded = key, list(values)
            else:
                decoded = self._decoder.pair(*failure.load_pair())
            return replace(with_pair(failure, *decoded), encoded_pair=failure.pair)
        return failure


def _add_with_lines(sink: Sink, keyed_by_line: pl.DataFrame) -> None:
    pairs = columns.pair_frame(*keyed_by_line["value"].struct.unnest())
    sink.add(pairs.with_columns(keyed_by_line["key"].alias(LINE)))


def _pass_on(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
    return ((key, value) for value in values)
