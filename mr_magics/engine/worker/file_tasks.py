"""The tasks that call none of the user's functions: they scan input files, or write the output folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics.compiler import host
from mr_magics.core import columns, counters
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.result import Result, Rows
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import ColumnKinds, are_plain
from mr_magics.formats.write.parts import WriteOptions, write_part
from mr_magics.storage.location import Location, is_disk_full


@dataclass(frozen=True)
class Scan:
    call: Callable[[TaskContext], Any]
    step: StepSpec
    may_compile: bool

    def run(self, attempt: Attempt) -> Any:
        task = attempt.task(self.step)
        if self.may_compile:
            host.lend_scanner(task)
        return self.call(task)


def write_parts(
    result: Result,
    folder: Location,
    options: WriteOptions,
    step: StepSpec,
    run_phase: Callable[[str, Sequence[Any]], list[Any]],
) -> dict[str, str]:
    """Each part's name, with that of its staged file. Parquet's parts may first have to agree on types."""
    parts, types = result.output_parts(), None
    if options.format == "parquet" and len(parts) > 1 and not are_plain(result.kinds):
        from mr_magics.formats.write.parquet import common_types

        types = common_types(run_phase("scan", [_SettleTypes(part, result.schema, step) for part in parts]))
    writes = [Write(part, folder, options, result.schema, step, result.kinds, types) for part in parts]
    return {f"part-{i:05}{options.suffix}": staged for i, staged in enumerate(run_phase("write", writes))}


@dataclass(frozen=True)
class _SettleTypes:
    rows: Rows
    schema: Schema | None
    step: StepSpec

    def run(self, attempt: Attempt) -> dict[str, Any]:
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

    def run(self, attempt: Attempt) -> str:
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
    attempt: Attempt
    task: TaskContext

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.attempt.bytes_done = 0
        for frame in self.rows:
            self.task.check()
            yield frame
            self.attempt.bytes_done += columns.size_of(frame)
