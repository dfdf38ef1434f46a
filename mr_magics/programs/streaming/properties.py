"""Hadoop's job properties: their old names, and which of them can be honoured."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from mr_magics.errors import UsageError, about
from mr_magics.settings import parse_count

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
