"""A task that writes some of a result's rows as one file of the output folder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from mr_magics import columns, counters
from mr_magics.engine.messages import StepSpec
from mr_magics.engine.rows import Rows
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.errors import Failure
from mr_magics.formats.schema import Schema
from mr_magics.formats.writers import WriteOptions, write_part
from mr_magics.storage.faults import is_disk_full
from mr_magics.storage.location import Location
from mr_magics.task import Task


@dataclass(frozen=True)
class Write:
    rows: Rows
    folder: Location
    options: WriteOptions
    schema: Schema | None
    step: StepSpec

    def run(self, attempt: Attempt) -> str:
        """Returns the name of the staged file."""
        attempt.load_code()
        task, staged = attempt.task(self.step), self.folder / f"attempt-{attempt.id}"
        try:
            with staged.open("wb") as stream:
                write_part(_Watched(self.rows, attempt, task), stream, self.options, self.schema)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise task.fail(Failure("the disk of the output folder is full", "writer")) from None
        task.counters[counters.BYTES_WRITTEN] += staged.size()
        return staged.name


@dataclass(frozen=True)
class _Watched:
    rows: Rows
    attempt: Attempt
    task: Task

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.attempt.bytes_done = 0
        for frame in self.rows:
            self.task.check()
            yield frame
            self.attempt.bytes_done += columns.size_of(frame)
