"""The tasks that call none of the user's functions: they scan input files, or write the output folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics.compiler import host
from mr_magics.core import columns, counters
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.result import Rows
from mr_magics.engine.worker.attempt import WorkerAttempt
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import ColumnKinds
from mr_magics.formats.write.parts import WriteOptions, write_part
from mr_magics.storage.location import Location, is_disk_full


@dataclass(frozen=True)
class Scan:
    """One call that a reader needs made before it can cut its files into splits."""

    call: Callable[[TaskContext], Any]
    step: StepSpec
    may_compile: bool

    def run(self, attempt: WorkerAttempt) -> Any:
        task = attempt.task(self.step)
        if self.may_compile:
            host.lend_scanner(task)
        return self.call(task)


@dataclass(frozen=True)
class SettleTypes:
    """The Parquet types of one part, on which all parts must then agree."""

    rows: Rows
    schema: Schema | None
    step: StepSpec

    def run(self, attempt: WorkerAttempt) -> dict[str, Any]:
        from mr_magics.formats.write.parquet import settle_types

        attempt.load_code()
        return settle_types(_Watched(self.rows, attempt, attempt.task(self.step)), self.schema)


@dataclass(frozen=True)
class Write:
    rows: Rows
    folder: Location
    options: WriteOptions
    schema: Schema | None
    step: StepSpec
    kinds: ColumnKinds = frozenset()
    types: dict[str, Any] | None = None

    def run(self, attempt: WorkerAttempt) -> str:
        """Returns the name of the staged file."""
        attempt.load_code()
        task, staged = attempt.task(self.step), self.folder / f"attempt-{attempt.id}"
        try:
            with staged.open("wb") as stream:
                frames = _Watched(self.rows, attempt, task)
                write_part(frames, stream, self.options, self.schema, self.kinds, self.types)
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise task.fail(Failure("the disk of the output folder is full", "writer")) from None
        task.counters[counters.BYTES_WRITTEN] += staged.size()
        return staged.name


@dataclass(frozen=True)
class _Watched:
    rows: Rows
    attempt: WorkerAttempt
    task: TaskContext

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.attempt.bytes_done = 0
        for frame in self.rows:
            self.task.check()
            yield frame
            self.attempt.bytes_done += columns.size_of(frame)
