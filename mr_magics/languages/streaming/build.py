"""A step whose mapper, combiner and reducer are commands, as in Hadoop Streaming."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from pathlib import Path, PurePath
from typing import cast

from mr_magics.compiler import host
from mr_magics.core import secrets
from mr_magics.core.errors import UsageError, brief
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.languages.hadoop import Properties, record_cutter
from mr_magics.languages.streaming.command import Command, locate_program, split_command
from mr_magics.languages.streaming.keys import KeyField, KeyOrder, parse_key_fields
from mr_magics.languages.streaming.records import LineFormat
from mr_magics.languages.streaming.run import (
    AggregateReducer,
    StreamingCombiner,
    StreamingMapper,
    StreamingReducer,
)
from mr_magics.programs.program import Programs, Reducer
from mr_magics.step import Step

_REDUCERS = "mapreduce.job.reduces"
_SHELL_OPERATORS = ("|", "&&", "||", ";")


INPUT_FORMAT, PARTITIONER = "mapred.input.format.class", "mapred.partitioner.class"
INPUT_FORMATS = ("TextInputFormat", "KeyValueTextInputFormat", "SequenceFileAsTextInputFormat")
_COMPARATORS = ("Text$Comparator", "KeyFieldBasedComparator")
_PARTITIONERS = ("HashPartitioner", "KeyFieldBasedPartitioner")
_IDENTITIES = ("lib.IdentityMapper", "lib.IdentityReducer")


@dataclass(frozen=True)
class Streaming:
    """A script for `map_reduce`: commands that read lines on stdin and print `key TAB value` lines.

    mapper, combiner, reducer
                 commands, split at spaces and quotes; no shell runs them. Without a mapper or a reducer,
                 records pass through. The reducer may also be "NONE" or "aggregate".
    partitioner  "KeyFieldBasedPartitioner", in place of Hadoop's default
    environment  variables for the commands

    Hadoop's properties go in the step's `conf`.
    """

    mapper: str | None = None
    reducer: str | None = None
    _: KW_ONLY
    combiner: str | None = None
    partitioner: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for role, text in self._texts.items():
            if not isinstance(text, str):
                raise UsageError(f"a Streaming {role} is a command as text, not {brief(text)}")

    @property
    def _texts(self) -> dict[str, str]:
        texts = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return {role: text for role, text in texts.items() if text is not None}

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]:
        return [self.build_with(Properties(step.conf or {}), step, settings)]

    def build_with(self, properties: Properties, step: Step, settings: Settings) -> BuiltStep:
        """Any property that neither this nor the caller has asked for is logged, or refused."""
        if step.sort_values or step.skip_bad_records:
            raise UsageError("sort_values and skip_bad_records do not apply to Streaming commands")
        reducers = properties.count(_REDUCERS, 1, least=0)
        reducers = 0 if self.reducer == "NONE" else reducers if step.reducers is None else step.reducers
        properties.values[_REDUCERS] = str(reducers)
        if self.partitioner:
            properties.values[PARTITIONER] = self.partitioner
        schema, variables = step.parsed_schema(), {name: str(v) for name, v in self.environment.items()}
        secrets.remember(variables, is_configuration=True)
        secrets.remember(properties.values)
        for text in self._texts.values():
            secrets.masked_command(text)  # which remembers those that it holds
        builder = Builder(self._texts, variables, properties, len(schema.names) if schema else 2)
        programs = builder.programs(reducers, may_group=settings.compile != "none" and not host.obstacle())
        for command in builder.commands:
            _check(command, step.files or (), settings)
        attempts = {
            phase: properties.count(f"mapreduce.{phase}.maxattempts", 0) for phase in ("map", "reduce")
        }
        used = {role: text for role, text in self._texts.items() if reducers or role == "mapper"}
        adapt = record_cutter(properties)
        idle = [role for role, text in self._texts.items() if role not in used and text != "NONE"]
        log = [*properties.log_lines(), *(f"Ignored the {role}, as there are 0 reducers" for role in idle)]
        files = _with_scripts(step.files or (), builder.commands, settings)
        return BuiltStep(
            replace(step, reducers=reducers or None, files=files, conf=properties.values),
            programs,
            " → ".join(used.values()) or "pass through",
            "".join(f"{role}: {text}\n" for role, text in used.items()),
            attempts=attempts,
            emits_lines=True,
            runs_files=[
                os.path.join(settings.folder, word) for one in builder.commands for word in one.words
            ],
            adapt_input=adapt,
            log="".join(f"{line}\n" for line in log),
        )


def _shipped_names(files: Sequence[str]) -> set[str]:
    """In a task's working folder."""
    names = (PurePath(entry.rpartition("#")[2]) for entry in files)
    return {form for name in names for form in (name.as_posix(), name.name)}


def _check(command: Command, files: Sequence[str], settings: Settings) -> None:
    words, shipped = command.words, _shipped_names(files)

    def is_at_hand(word: str) -> bool:
        return PurePath(word).as_posix() in shipped or os.path.isfile(os.path.join(settings.folder, word))

    for word, following in pairwise(words):
        if word in _SHELL_OPERATORS and (is_at_hand(following) or shutil.which(following)):
            raise UsageError(
                f"the {command.role} has a {word}, and no shell runs it; put it in a script, or write "
                f'''"bash -c '... {word} ...'"'''
            )
    if settings.scheduler is None and not is_at_hand(words[0]):  # other machines have other programs
        locate_program(words[0], command.variables.get("PATH"))


def _with_scripts(files: Sequence[str], commands: Sequence[Command], settings: Settings) -> list[str]:
    """Where tasks may run in another folder than the notebook's, the files that commands name go along."""
    if not files and settings.scheduler is None:
        return []
    named = {PurePath(word) for command in commands for word in command.words}
    relative = {path.as_posix() for path in named if not path.anchor and ".." not in path.parts}
    forgotten = {name: Path(settings.folder, name) for name in sorted(relative - _shipped_names(files))}
    return [*files, *(f"{path}#{name}" for name, path in forgotten.items() if os.path.isfile(path))]


class Builder:
    """`texts` has a command for each role that has one, and `names` counts the schema's."""

    def __init__(
        self, texts: Mapping[str, str], variables: Mapping[str, str], properties: Properties, names: int
    ) -> None:
        self.commands: list[Command] = []
        self._texts, self._variables, self._properties, self._names = texts, variables, properties, names

    def programs(self, reducers: int, may_group: bool) -> Programs:
        map_output = self._output("map")
        mapper = self._mapper(map_output, None if reducers else self._names)
        order = self._order(reducers)
        separator = self._properties.separator("stream.reduce.input.field.separator")
        if not reducers:
            return Programs(mapper)
        # A combiner's lines are laid out as its input is, and it must give back the mapper's key.
        combined = map_output if separator == map_output.separator else LineFormat(separator)
        command = self._command("combiner", combined)
        combiner = StreamingCombiner(command, separator, order) if command else None
        reducer = self._reducer(separator)
        programs = Programs(mapper, combiner, reducer, order.shuffle, order.add_columns, reducers)
        is_by_bytes = not order.compared and (order.hashed is None or reducers == 1)
        if not (may_group and is_by_bytes and mapper.command and getattr(reducer, "command", None)):
            return programs
        from mr_magics.compiler.grouping.shuffle import GroupedShuffle

        for program in filter(None, (mapper, combiner, cast(StreamingReducer, reducer))):
            program.partitions = reducers
        return replace(programs, grouping=GroupedShuffle(None, keeps_keys=False))

    def _mapper(self, output: LineFormat, names: int | None) -> StreamingMapper:
        properties, keyed_lines = self._properties, None
        if properties.java_class(INPUT_FORMAT, INPUT_FORMATS) == "KeyValueTextInputFormat":
            name = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
            keyed_lines = LineFormat(properties.separator(name)[:1])
        ignore = "stream.map.input.ignoreKey"
        return StreamingMapper(
            self._command("mapper", output),
            properties.separator("stream.map.input.field.separator"),
            names,
            properties.flag(ignore, True) if ignore in properties.values else None,
            keyed_lines,
        )

    def _reducer(self, separator: bytes) -> Reducer:
        if self._texts.get("reducer", "").lower() == "aggregate":
            return AggregateReducer(self._names)
        return StreamingReducer(self._command("reducer", self._output("reduce")), separator, self._names)

    def _output(self, phase: str) -> LineFormat:
        return LineFormat(
            self._properties.separator(f"stream.{phase}.output.field.separator"),
            self._properties.count(f"stream.num.{phase}.output.key.fields", 1),
        )

    def _order(self, reducers: int) -> KeyOrder:
        properties = self._properties
        order = KeyOrder(reducers, separator=properties.separator("mapreduce.map.output.key.field.separator"))
        comparator = properties.java_class("mapreduce.job.output.key.comparator.class", _COMPARATORS)
        if comparator == "KeyFieldBasedComparator":
            order = replace(order, compared=self._key_fields("keycomparator"))
        if properties.java_class(PARTITIONER, _PARTITIONERS) == "KeyFieldBasedPartitioner":
            leading = properties.count("num.key.fields.for.partition", -1, least=0)
            by_count = (KeyField(last=leading),) if leading > 0 else ()
            order = replace(order, hashed=self._key_fields("keypartitioner") if leading < 0 else by_count)
        return order

    def _key_fields(self, user: str) -> tuple[KeyField, ...]:
        none: tuple[KeyField, ...] = ()
        return self._properties.parsed(f"mapreduce.partition.{user}.options", none, parse_key_fields)

    def _command(self, role: str, output: LineFormat) -> Command | None:
        text, properties = self._texts.get(role), self._properties
        if text is None or text.endswith(_IDENTITIES):
            return None
        if text.startswith("org.apache.hadoop."):
            raise UsageError(f"the {role} {text} is a Java class; give a command, or run it from a Java job")
        own = properties.text(f"mapreduce.{'reduce' if role == 'reducer' else 'map'}.env")
        entries = (entry.partition("=") for entry in (own or properties.text("mapred.child.env")).split(","))
        limit = properties.text("stream.jobconf.truncate.limit")
        length = int(limit) if limit.isdecimal() else None
        command = Command(
            role,
            text,
            split_command(text),
            output,
            {name: value[:length] for name, value in properties.values.items()},
            {**{name.strip(): value for name, equals, value in entries if equals}, **self._variables},
            properties.flag("stream.non.zero.exit.is.failure", True),
            properties.text("stream.stderr.reporter.prefix", "reporter:"),
        )
        self.commands.append(command)
        return command
