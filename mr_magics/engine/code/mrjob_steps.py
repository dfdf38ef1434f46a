"""The steps of an `MRJob` class."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mr_magics.engine.code.built import BuiltStep, with_options
from mr_magics.engine.code.step import ARGS, Step
from mr_magics.errors import UsageError
from mr_magics.formats.chunks import can_split
from mr_magics.formats.inputs import FilePlan
from mr_magics.formats.options import ReadOptions
from mr_magics.formats.plan import InputPlan
from mr_magics.programs.mrjob.arguments import path_and_name, split_arguments, task_arguments
from mr_magics.programs.mrjob.importing import import_mrjob
from mr_magics.programs.mrjob.instance import JobStep
from mr_magics.programs.mrjob.roles import MRJobCombiner, MRJobMapper, MRJobRawMapper, MRJobReducer
from mr_magics.programs.mrjob.support import ignored_settings, refuse_what_cannot_run
from mr_magics.programs.program import Programs
from mr_magics.programs.streaming.properties import as_text
from mr_magics.programs.value_order import ValueOrder
from mr_magics.settings import Settings
from mr_magics.shuffle.spec import BY_KEY
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource

_METHODS = ("mapper_raw", "mapper", "combiner", "reducer")
_REDUCERS = ("mapreduce.job.reduces", "mapred.reduce.tasks")


@dataclass(frozen=True)
class MRJobClass:
    cls: type
    file: str | None = None  # the script that defines it, if that is no imported module

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]:
        import_mrjob()
        if callable(step.sort_values):
            raise UsageError("mrjob sorts values by their encoded text, so sort_values can only be True")
        given = split_arguments((step.conf or {}).get(ARGS, ()))
        job = self._instance(given)
        steps = job.steps()
        refuse_what_cannot_run(job, steps)
        args, argument_files = task_arguments(job, given)
        files = dict(_files(job, argument_files, settings))
        options = replace(
            step,
            sort_values=step.sort_values or bool(job.sort_values()),
            files=[*(step.files or ()), *(f"{path}#{name}" for name, (path, _) in files.items())],
        )
        shared = JobStep(
            cls=self.cls,
            number=0,
            is_last=False,
            args=args,
            cmdenv=job.options.cmdenv or {},
            files={name: location for name, (_, location) in files.items()},
        )
        built = [
            self._step(
                job, methods, replace(shared, number=number, is_last=number == len(steps) - 1), options
            )
            for number, methods in enumerate(steps)
        ]
        adapt = _as_paths if steps[0]["mapper_raw"] else partial(_as_lines, job.input_protocol())
        first = replace(built[0], source=self._source(), log=ignored_settings(job), adapt_input=adapt)
        return [first, *built[1:]]

    def _instance(self, args: list[str]) -> Any:
        try:
            job = self.cls(args)
        except ValueError as error:
            raise UsageError(f"{self.cls.__name__}: {error}") from None
        except SystemExit:  # after --help
            raise UsageError(f"{self.cls.__name__} ended while it read its arguments") from None
        # FILES are relative to the script. mrjob cannot find one for a class of a cell.
        module = sys.modules.get(self.cls.__module__)
        file = self.file or getattr(module, "__file__", None) or ""
        job.mr_job_script = lambda: file
        return job

    def _step(self, job: Any, methods: Any, place: JobStep, options: Step) -> BuiltStep:
        described = methods.description(place.number)
        shuffled = "reducer" in described or "combiner" in described
        conf = _conf(job.jobconf(), described.get("jobconf"), job.options.jobconf, options.conf)
        step = replace(
            options,
            conf=conf,
            args=None,
            schema=options.schema if place.is_last else None,
            sort_values=options.sort_values and shuffled,
            reducers=_reducers(options.reducers if place.is_last else None, conf if shuffled else {}),
        )
        shuffle = ValueOrder(None).shuffle if step.sort_values else BY_KEY
        mapper = MRJobRawMapper(place) if methods["mapper_raw"] else MRJobMapper(place)
        reducer = MRJobReducer(place)
        programs = Programs(
            mapper if "mapper" in described else None,
            MRJobCombiner(place, shuffle) if "combiner" in described else None,
            reducer if shuffled else None,
            reducers=1 if methods["reducer_init"] or methods["reducer_final"] else None,
        )
        names = [getattr(methods[role], "__name__", role) for role in _METHODS if methods[role]]
        title = " → ".join(name for name in names if not name.startswith("_IDENTITY"))
        title = f"{self.cls.__name__}: {title}" if title else self.cls.__name__
        keep_lines = (reducer if shuffled else mapper).keep_lines if place.is_last else None
        roots = self.cls.__mro__[:-1]
        return BuiltStep(step, with_options(programs, step), title, roots=roots, keep_lines=keep_lines)

    def _source(self) -> str:
        with contextlib.suppress(OSError, TypeError):  # it was typed at a prompt or in a cell
            return inspect.getsource(self.cls)
        return ""


def _as_paths(plan: InputPlan) -> InputPlan:
    """`mapper_raw` opens each file itself, be it an archive."""
    if not isinstance(plan, FilePlan):
        return plan
    options = ReadOptions("binary", split_size=plan.options.split_size, whole_archives=True)
    return replace(plan, options=options, notes=())


def _as_lines(protocol: object, plan: InputPlan) -> InputPlan:
    """Decoding a line is the input protocol's business, unless the user has named its codec."""
    if not isinstance(plan, FilePlan):
        return plan
    options, notes = replace(plan.options, passes_bytes=True), plan.notes
    names = {cls.__name__ for cls in type(protocol).__mro__} & {"BytesProtocol", "BytesValueProtocol"}
    if names and options.format in (None, "text"):
        # Lines can be found in UTF-16 and its kin only by decoding them.
        rules = [(pattern, codec) for pattern, codec in options.encoding or () if not can_split(codec)]
        if options.encoding_errors or rules != list(options.encoding or ()):
            notes += (f"{names.pop()} gives the mapper each line's own bytes, whatever the encoding",)
        options = replace(options, encoding=rules, encoding_errors=None, takes_any_bytes=True)
    return replace(plan, options=options, notes=notes)


def _conf(*layers: Mapping[str, Any] | None) -> dict[str, Any]:
    merged = {name: value for layer in layers for name, value in (layer or {}).items()}
    return {name: as_text(value) for name, value in merged.items() if value is not None and name != ARGS}


def _reducers(chosen: int | None, conf: Mapping[str, Any]) -> Any:
    return next((conf[name] for name in _REDUCERS if name in conf), None) if chosen is None else chosen


def _files(job: Any, more: list[str], settings: Settings) -> Iterator[tuple[str, tuple[str, Location]]]:
    """Each file's name in the working folder, with its path as given and as found."""
    for path, name in map(path_and_name, [*job.files(), *(job.options.upload_files or ()), *more]):
        yield name, (path, find_resource(path, settings))
    for path, name in map(path_and_name, [*job.dirs(), *(job.options.upload_dirs or ())]):
        if not os.path.isdir(path):
            raise FileNotFoundError(f"DIRS: there is no folder {path}")
        for file in filter(Path.is_file, sorted(Path(path).rglob("*"))):
            yield f"{name}/{file.relative_to(path).as_posix()}", (str(file), find_resource(file, settings))
