"""The steps of an `MRJob` class, with its command line and files. What needs Hadoop is refused."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import re
import shlex
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from mr_magics.compiler import host
from mr_magics.core.batch import InputPlan
from mr_magics.core.errors import UsageError, brief
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.formats.read.files import FilePlan
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.text import can_split
from mr_magics.languages.hadoop import as_text
from mr_magics.languages.mrjob.importing import import_mrjob
from mr_magics.languages.mrjob.instances import JobStep
from mr_magics.languages.mrjob.run import MRJobCombiner, MRJobMapper, MRJobRawMapper, MRJobReducer
from mr_magics.languages.scripts import with_options
from mr_magics.programs.program import Programs
from mr_magics.step import ARGS, Step
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource

_METHODS = ("mapper_raw", "mapper", "combiner", "reducer")
_REDUCERS = ("mapreduce.job.reduces", "mapred.reduce.tasks")


_HONOURED = {"jobconf", "cmdenv", "upload_files", "upload_dirs"}
_HARMLESS = {"quiet", "verbose", "num_cores", "cat_output"}


_COMMANDS = [f"{role}_{kind}" for role in ("mapper", "combiner", "reducer") for kind in ("cmd", "pre_filter")]
_CHANGES_KEYS = re.compile(r"mapred(uce)?\..*(comparator|groupfn).*|stream\.(num\.)?map\.output\..*")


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
            sorts_values=bool(options.sort_values),
            args=args,
            cmdenv=job.options.cmdenv or {},
            files={name: location for name, (_, location) in files.items()},
        )
        built = [
            self._step(
                job,
                methods,
                replace(shared, number=number, is_last=number == len(steps) - 1),
                options,
                settings,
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

    def _step(self, job: Any, methods: Any, place: JobStep, options: Step, settings: Settings) -> BuiltStep:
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
        programs = _programs(job, place, described, settings)
        names = [getattr(methods[role], "__name__", role) for role in _METHODS if methods[role]]
        title = " → ".join(name for name in names if not name.startswith("_IDENTITY"))
        title = f"{self.cls.__name__}: {title}" if title else self.cls.__name__
        keep_lines = cast(Any, programs.reducer or programs.mapper).keep_lines if place.is_last else None
        roots = self.cls.__mro__[:-1]
        return BuiltStep(
            step,
            with_options(programs, step),
            title,
            roots=roots,
            prepare=import_mrjob,
            keep_lines=keep_lines,
            is_python=True,
        )

    def _source(self) -> str:
        with contextlib.suppress(OSError, TypeError):  # it was typed at a prompt or in a cell
            return inspect.getsource(self.cls)
        return ""


def _programs(job: Any, place: JobStep, roles: Container[str], settings: Settings) -> Programs:
    methods, shuffled = job.steps()[place.number], "reducer" in roles or "combiner" in roles
    obstacle = "compile is 'none'" if settings.compile == "none" else host.obstacle()
    notes = dict.fromkeys(("mapper", "combiner", "reducer"), obstacle)
    if methods["mapper_raw"]:
        notes["mapper"] = "mapper_raw reads files"
    elif settings.compile == "reducers":
        notes["mapper"] = "compile is 'reducers'"
    compilers: dict[str, Any] = dict.fromkeys(notes)
    grouping = mapper = None
    if not obstacle:
        from mr_magics.compiler.programs import packing_mapper
        from mr_magics.languages.mrjob.compiled import MethodCompiler, grouped_shuffle

        compilers |= {role: MethodCompiler.of(methods, role) for role, note in notes.items() if not note}
        if shuffled and not place.sorts_values:
            grouping, compilers["reducer"] = grouped_shuffle(job, place.number, compilers["reducer"])
            mapper = packing_mapper()

    def made(kind: Any) -> Any:
        return kind(place, compilers[kind.role], notes[kind.role])

    return Programs(
        made(MRJobRawMapper if methods["mapper_raw"] else MRJobMapper) if "mapper" in roles else mapper,
        made(MRJobCombiner) if "combiner" in roles else None,
        made(MRJobReducer) if shuffled else None,
        reducers=1 if methods["reducer_init"] or methods["reducer_final"] else None,
        grouping=grouping,
    )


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


def split_arguments(given: object) -> list[str]:
    if isinstance(given, list | tuple):
        return list(map(str, given))
    if not isinstance(given, str):
        raise UsageError(f"args is a command line or a list of its words, not {brief(given)}")
    lexer = shlex.shlex(given, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else lexer.escape
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(f"args: {error} in {given!r}") from None


def path_and_name(entry: str) -> tuple[str, str]:
    """From mrjob's `path` or `path#name`."""
    path, _, name = entry.partition("#")
    path = os.path.expanduser(os.path.expandvars(path))
    return path, name or os.path.basename(path.rstrip("/" + os.sep))


def task_arguments(job: Any, given: Sequence[str]) -> tuple[list[str], list[str]]:
    """The job's own options, and the `path#name` of each file that they name."""
    words: list[str] = []
    files: dict[str, str] = {}
    taken = {path_and_name(entry)[1] for entry in job.files()}
    parse = importlib.import_module("mrjob.options")._parse_raw_args
    for dest, option, values in parse(job.arg_parser, given):
        if dest in job._file_arg_dests:
            path, name = path_and_name(values[0])
            name = f"{len(words)}-{name}" if name in files or name in taken else name
            files[name] = path
            words += [option, name]
        elif dest in job._passthru_arg_dests:
            joined = option and len(values) == 1 and values[0].startswith("-")
            words += [f"{option}={values[0]}"] if joined else [*filter(None, [option]), *values]
        elif option or values:
            _refuse_unless_harmless(dest, option, values)
    return words, [f"{path}#{name}" for name, path in files.items()]


def _refuse_unless_harmless(dest: str, option: str | None, values: Sequence[str]) -> None:
    if not option:
        raise UsageError(f"args: {values[0]!r} is no option of the job; inputs do not go in args")
    local = dest == "runner" and values[0] in ("inline", "local")
    if not (local or option == "--no-conf" or dest in _HONOURED | _HARMLESS):
        raise UsageError(
            f"args: {option} is for mrjob's runners, which are not used here; remove it, "
            "or if it is the job's own, define it with add_passthru_arg"
        )


def refuse_what_cannot_run(job: Any, steps: Sequence[Any]) -> None:
    name = type(job).__name__
    if not steps:
        raise UsageError(f"{name} defines no mapper, reducer or steps")
    for number, step in enumerate(steps, 1):
        if problem := _problem(step, number):
            raise UsageError(f"step {number} of {name} {problem}")
    if job.hadoop_input_format():
        raise UsageError(f"{name} sets HADOOP_INPUT_FORMAT, which needs Hadoop; remove it, and use format=")
    if job.archives():
        raise UsageError(f"{name} sets ARCHIVES, which is not supported; unpack them, and use DIRS")
    for jobconf in [job.jobconf(), job.options.jobconf, *(step["jobconf"] for step in steps)]:
        if setting := next(filter(_CHANGES_KEYS.fullmatch, jobconf or ()), None):
            raise UsageError(
                f"{name} sets {setting}, which would change how keys group or sort, and is not supported; "
                "remove it, and use SORT_VALUES or order_by"
            )


def _problem(step: Any, number: int) -> str | None:
    if not hasattr(step, "has_explicit_mapper"):
        return f"is a {type(step).__name__}, and only an MRStep can run here"
    if command := next((name for name in _COMMANDS if step[name]), None):
        return (
            f"has a {command}; write it in Python, or run the command with %hadoop jar hadoop-streaming.jar"
        )
    if step["mapper_raw"] and number > 1:
        return "has a mapper_raw, which only the first step may have"
    return None


def ignored_settings(job: Any) -> str:
    """Lines for the log. These only decide which file a pair lands in."""
    settings = {"HADOOP_OUTPUT_FORMAT": job.hadoop_output_format(), "PARTITIONER": job.partitioner()}
    return "".join(f"Ignored {name}, which needs Hadoop\n" for name, value in settings.items() if value)
