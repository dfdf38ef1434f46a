"""One run of a Streaming command, with Hadoop's task environment."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from mr_magics.errors import Failure, UsageError
from mr_magics.family import Family, how_it_ended
from mr_magics.formats.piece import Piece
from mr_magics.programs.streaming.command import arguments_for
from mr_magics.programs.streaming.exchange import Exchange
from mr_magics.programs.streaming.properties import as_variables
from mr_magics.programs.streaming.records import LineFormat
from mr_magics.programs.streaming.reporter import Reporter
from mr_magics.programs.task_properties import task_properties
from mr_magics.task import Task


class CommandFailed(Exception):
    """As in Hadoop, the task is tried again."""


@dataclass(frozen=True)
class Command:
    role: str
    text: str
    words: Sequence[str]
    output: LineFormat
    properties: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    must_succeed: bool = True
    reporter_prefix: str = "reporter:"

    def run(
        self,
        blocks: Iterator[bytes],
        emit: Callable[[pl.DataFrame], None],
        task: Task,
        piece: Piece | None = None,
    ) -> None:
        """Give it these lines, and `emit` what it prints as pairs of bytes."""
        reporter = Reporter(self.reporter_prefix, task)
        with (
            tempfile.TemporaryDirectory(dir=task.temp_folder, ignore_cleanup_errors=True) as scratch,
            self._start(task, piece, scratch) as family,
        ):
            exchange = Exchange(family, task)
            code = exchange.run(blocks, lambda lines: emit(self.output.pairs(lines)), reporter.add)
        stderr, subject = reporter.finish(), f"the {self.role} `{self.text}`"
        if code and self.must_succeed:
            told = f". Its stderr ends:\n{stderr}" if stderr else ", and printed nothing on stderr"
            raise CommandFailed(f"{subject} {how_it_ended(code)}{told}")
        if code:
            task.log.write(f"Allowed: {subject} {how_it_ended(code)}\n")
        if exchange.stopped_reading:
            task.log.write(f"Note: {subject} ended before it had read all of its input\n")
            for _ in blocks:  # so that they are counted
                task.check()

    def _start(self, task: Task, piece: Piece | None, scratch: str) -> Family:
        number = piece.number if piece and piece.options.raw else task.index
        properties = as_variables({**self.properties, **task_properties(task, number, piece, "file:")})
        environment = {**os.environ, **properties, "TMPDIR": scratch, **self.variables}
        pipe = subprocess.PIPE
        try:
            arguments = arguments_for(self.words, environment.get("PATH"), scratch)
            return Family(arguments, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        except (UsageError, OSError) as error:
            raise task.fail(Failure(f"`{self.text}` cannot start: {error}", self.role)) from None
