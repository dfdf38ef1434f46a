"""A step whose mapper, combiner and reducer are commands, as in Hadoop Streaming."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from pathlib import Path, PurePath

from mr_magics import secrets
from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.code.step import Step
from mr_magics.errors import UsageError, brief
from mr_magics.programs.streaming.building import PARTITIONER, Builder
from mr_magics.programs.streaming.command import locate_program
from mr_magics.programs.streaming.process import Command
from mr_magics.programs.streaming.properties import Properties
from mr_magics.settings import Settings

_REDUCERS = "mapreduce.job.reduces"
_SHELL_OPERATORS = ("|", "&&", "||", ";")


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
        programs = builder.programs(reducers)
        for command in builder.commands:
            _check(command, step.files or (), settings)
        attempts = {
            phase: properties.count(f"mapreduce.{phase}.maxattempts", 0) for phase in ("map", "reduce")
        }
        used = {role: text for role, text in self._texts.items() if reducers or role == "mapper"}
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
