"""What jobs in every language know of Hadoop: its properties, a task's own, and counters on stderr."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from mr_magics.core.batch import InputPlan
from mr_magics.core.errors import Failure, UsageError, about
from mr_magics.core.secrets import LONGEST
from mr_magics.core.settings import parse_count
from mr_magics.core.task import TaskContext
from mr_magics.core.text import ending
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.formats.read.files import with_record_delimiter
from mr_magics.formats.read.options import FileRange
from mr_magics.programs.calls import MOST_COUNTERS
from mr_magics.step import Step

Value = TypeVar("Value")

NEW_NAMES = {
    "fs.default.name": "fs.defaultFS",
    "io.sort.factor": "mapreduce.task.io.sort.factor",
    "io.sort.mb": "mapreduce.task.io.sort.mb",
    "key.value.separator.in.input.line": "mapreduce.input.keyvaluelinerecordreader.key.value.separator",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.length": "mapreduce.map.input.length",
    "map.input.start": "mapreduce.map.input.start",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "mapred.job.id": "mapreduce.job.id",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.linerecordreader.maxlength": "mapreduce.input.linerecordreader.line.maxlength",
    "mapred.map.child.env": "mapreduce.map.env",
    "mapred.map.max.attempts": "mapreduce.map.maxattempts",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.output.value.groupfn.class": "mapreduce.job.output.group.comparator.class",
    "mapred.reduce.child.env": "mapreduce.reduce.env",
    "mapred.reduce.max.attempts": "mapreduce.reduce.maxattempts",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.tip.id": "mapreduce.task.id",
}
_HADOOPS = re.compile(r"(mapreduce|mapred|stream|yarn|dfs|fs|io|hadoop|num\.key)\.")
_CHANGES_THE_RESULT = re.compile(
    r"textinputformat\.record\.delimiter|aggregate\.max\.num\.unique\.values|mapred(uce)?\..*\.class"
    r"|mapreduce\.input\.linerecordreader\.line\.maxlength|.*\.nonrecursive\.ignore\.subdirs"
    r"|mapreduce\.job\.cache\.(files|archives)|mapred\.cache\.(files|archives)"
    r"|stream\.((map|reduce)\.(input|output)|recordreader\..*|.*\.class)"
)
_TAKEN_BY_THE_ENGINE = ("mapreduce.task.io.sort.mb", "mapreduce.task.io.sort.factor", "mapreduce.job.name")


_OWN_SETTINGS = ("mr.combiner.check", "mr.compile.verify")
_INSTEAD = {
    r"mapreduce\.output\.fileoutputformat\.compress(\.codec)?": "use compression= (--compression)",
    r"mapreduce\.output\.textoutputformat\.separator": "join the fields in the reducer",
    r"mapreduce\.input\.keyvaluelinerecordreader\..*": "split the line in the mapper",
    r"mapreduce\.partition\..*|num\.key\.fields\.for\.partition": "use order_by or sort_values",
    r"(stream\.(num\.)?|mapreduce\.)(map|reduce)\.(in|out)put\.(key\.)?field.*": "yield that key",
    r"mapreduce\.(map|reduce)\.env": "set the variables in the notebook, or in worker_init",
    r"mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\..*)": "use skip_bad_records",
    r"mapreduce\.(input\.fileinputformat\.inputdir|output\.fileoutputformat\.outputdir)": "give the path",
    r"fs\.defaultFS": "use the setting default_fs",
}
"""Those that a Streaming job may have, and what takes their place here."""


_COUNTER = re.compile(r"counter:([^,]*),([^,]*),\s*([+-]?[0-9]{1,19})\s*")
_LONGEST_LINE = 1 << 16
_TAIL_CHARACTERS, _TAIL_LINES = 1000, 8


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class Properties:
    """Values by their new names. It remembers which were asked for, so that no other passes unnoticed."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.values = {NEW_NAMES.get(name, name): as_text(value) for name, value in given.items()}
        self._used = set(_TAKEN_BY_THE_ENGINE)

    def parsed(self, name: str, default: Value, parse: Callable[[str], Value]) -> Value:
        self._used.add(name)
        with about(name):
            return parse(self.values[name]) if name in self.values else default

    def text(self, name: str, default: str = "") -> str:
        return self.parsed(name, default, str)

    def count(self, name: str, default: int, least: int = 1) -> int:
        return self.parsed(name, default, lambda text: parse_count(text, least))

    def flag(self, name: str, default: bool) -> bool:
        return self.parsed(name, default, _flag)

    def java_class(self, name: str, choices: Sequence[str]) -> str:
        """The short name of one of Hadoop's classes. The first choice is the default."""
        given = self.text(name, choices[0]).strip()
        package, _, short = given.rpartition(".")
        if short not in choices or (package and not package.startswith("org.apache.hadoop.")):
            raise UsageError(f"{name}: {given} is not supported; choose from {', '.join(choices)}")
        return short

    def separator(self, name: str, may_be_empty: bool = False) -> bytes:
        separator = self.text(name, "\t")
        if "\n" in separator or "\r" in separator or not (separator or may_be_empty):
            raise UsageError(f"{name}: {separator!r} cannot separate the fields of a line")
        return separator.encode()

    def log_lines(self) -> list[str]:
        """For those that nothing has asked for. Any that would change the result is refused."""
        unused = {name: value for name, value in self.values.items() if name not in self._used}
        for name, value in unused.items():
            if _CHANGES_THE_RESULT.fullmatch(name) and value not in ("text", "false"):
                raise UsageError(f"{name}={value} would change the result, and is not supported; remove it")
        lines = [f"Ignored {name}, which has no effect here" for name in unused if _HADOOPS.match(name)]
        return lines + [
            f"{name} is a backslash and a t, as in Hadoop; leave it out to get a tab"
            for name, value in self.values.items()
            if name.endswith("separator") and value == "\\t"
        ]


def _flag(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise UsageError(f"{text!r} is not true or false")
    return text.strip().lower() == "true"


def as_variables(properties: Mapping[str, str]) -> dict[str, str]:
    """Each under its new and its old name, as a command's environment has them."""
    old = {name: properties[new] for name, new in NEW_NAMES.items() if new in properties}
    return {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in {**old, **properties}.items()}


def under_properties(step: Step, build: Callable[[Step], BuiltStep]) -> BuiltStep:
    properties = Properties(step.conf or {})
    for name, value in properties.values.items():
        advice = next((advice for pattern, advice in _INSTEAD.items() if re.fullmatch(pattern, name)), None)
        if advice and value != "false":
            raise UsageError(f"{name}={value} would change the result, and is only for Streaming; {advice}")
    reducers = properties.count("mapreduce.job.reduces", -1, least=0)
    attempts = {phase: properties.count(f"mapreduce.{phase}.maxattempts", 0) for phase in ("map", "reduce")}
    unknown = (name for name in properties.values if name.startswith("mr.") and name not in _OWN_SETTINGS)
    adapt = record_cutter(properties)
    log = [*properties.log_lines(), *(f"{name} is no setting of the engine's" for name in unknown)]
    built = build(replace(step, reducers=reducers) if step.reducers is None and reducers >= 0 else step)
    if adapt:
        refusal = "textinputformat.record.delimiter is for a step that reads the files; give record_delimiter"
        built = replace(built, adapt_input=adapt, needs_files=refusal)
    return replace(built, attempts=attempts, log=built.log + "".join(f"{line}\n" for line in log))


def record_cutter(properties: Properties) -> Callable[[InputPlan], InputPlan] | None:
    """What makes a step's input end its records where the job's properties say, if they do."""
    delimiter = properties.text("textinputformat.record.delimiter")
    return partial(with_record_delimiter, delimiter) if delimiter else None


def job_name(step: Step) -> str:
    return Properties(step.conf or {}).text("mapreduce.job.name")


def task_properties(
    task: TaskContext, number: int, file_range: FileRange | None, local_scheme: str
) -> dict[str, str]:
    """Hadoop and mrjob begin the URL of a local file differently."""
    name = f"{task.job_id.removeprefix('job_')}_{task.phase[0]}_{number:06}"
    properties = {
        "mapreduce.job.id": task.job_id,
        "mapreduce.task.id": f"task_{name}",
        "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt_number}",
        "mapreduce.task.ismap": str(task.phase == "map").lower(),
        "mapreduce.task.partition": str(number),
    }
    if file_range:
        scheme = local_scheme if file_range.input.location.is_local else ""
        properties["mapreduce.map.input.file"] = scheme + file_range.input.url
        properties["mapreduce.map.input.start"] = str(file_range.start)
        properties["mapreduce.map.input.length"] = str(file_range.end - file_range.start)
    elif task.input_file:
        properties["mapreduce.map.input.file"] = task.input_file
    return properties


class Reporter:
    def __init__(self, prefix: str, task: TaskContext) -> None:
        self._prefix, self._task = prefix, task
        self._pending = b""
        self._tail = self._status = ""

    def add(self, data: bytes) -> None:
        data = self._pending + data
        cut = data.rfind(b"\n") + 1
        cut = len(data) if len(data) - cut > _LONGEST_LINE else cut
        self._pending = data[cut:]
        self._handle(data[:cut])

    def finish(self) -> str:
        """Returns the last lines that were no reports."""
        if self._pending:
            self._handle(self._pending + b"\n")
        return ending("\n".join(self._tail.strip("\n").splitlines()[-_TAIL_LINES:]), _TAIL_CHARACTERS)

    def _handle(self, data: bytes) -> None:
        counter_lines: Counter[str] = Counter()  # a script may send one for each record
        logged = [self._tail]
        for line in data.decode(errors="replace").replace("\r\n", "\n").splitlines(keepends=True):
            report = line.removeprefix(self._prefix) if line.startswith(self._prefix) else ""
            if report.startswith("counter:"):
                counter_lines[report] += 1
            elif report.startswith("status:"):
                self._set_status(report.removeprefix("status:").strip())
            else:
                self._task.log.write(line)
                logged.append(line)
        if logged[1:]:  # with room for all of a secret that the last cut falls in
            self._tail = "".join(logged)[-_TAIL_CHARACTERS - LONGEST :]
        for report, times in counter_lines.items():
            self._count(report, times)

    def _set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._task.log.write(f"status: {status}\n")

    def _count(self, report: str, times: int) -> None:
        task, found = self._task, _COUNTER.fullmatch(report)
        if not found:
            task.log.write(f"Ignored {self._prefix}{report.strip()}, which is not group,name,amount\n")
            return
        task.counters[found[1], found[2]] += int(found[3]) * times
        if len(task.counters) > MOST_COUNTERS:
            reason = f"a task may have {MOST_COUNTERS:,} counters; to count more things, print pairs"
            raise task.fail(Failure(reason, file=task.input_file))
