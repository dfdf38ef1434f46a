"""Writes a task's share of a result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from mr_magics import columns
from mr_magics.engine.head import Head
from mr_magics.errors import Failure, TaskAbort
from mr_magics.formats.dataframe_output import ColumnKinds, Kind, kinds_in
from mr_magics.formats.schema import Schema
from mr_magics.formats.table import to_table
from mr_magics.shuffle import slicing
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.buffer import FrameBuffer
from mr_magics.storage.location import Location
from mr_magics.task import Task


class Enough(TaskAbort):
    """The task has the rows that `take` wants."""


@dataclass(frozen=True)
class PartSpec:
    folder: Location
    schema: Schema | None = None
    head: Head | None = None


@dataclass(frozen=True)
class Part:
    file: BlockFile
    kinds: ColumnKinds
    records_in: int = 0
    largest_group: tuple[str, int] | None = None
    examples: Mapping[str, str] = field(default_factory=dict)
    failure: Failure | None = None  # met after these rows; it counts only if `take` needs more


class PartOutput:
    def __init__(self, spec: PartSpec, blocks: BlockWriter, task: Task) -> None:
        self.rows = 0
        self._spec, self._blocks, self._task = spec, blocks, task
        self._best = spec.head.collector(task) if spec.head and spec.head.order else None
        self._pending = FrameBuffer(task.limits)
        self._pending_schema: pl.Schema | None = None
        self._kinds: set[tuple[str, Kind]] = set()

    @property
    def is_full(self) -> bool:
        return bool(self._spec.head and not self._best and self.rows >= self._spec.head.count)

    def add(self, pairs: pl.DataFrame) -> None:
        if self._best:
            self._best.add(pairs)
            return
        if self._spec.head:
            pairs = pairs[: self._spec.head.count - self.rows]
        self.rows += pairs.height
        # Frames of different kinds stay apart, so that typed ones are not pickled to match.
        if pairs.schema != self._pending_schema:
            self._flush()
        self._pending_schema = pairs.schema
        self._pending.add(pairs)
        if self._pending.size >= self._task.limits.chunk // 4:
            self._flush()

    def finish(self) -> Part:
        self._flush()
        if self._best:
            self._write(self._best.rows())
        return Part(self._blocks.finish(), frozenset(self._kinds), examples=self._task.examples)

    def _flush(self) -> None:
        if self._pending:
            self._write([columns.concat(self._pending.drain())])

    def _write(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            for block in slicing.slices(frame, self._task.limits.chunk):
                table = to_table(block, self._spec.schema)  # a pair that does not fit fails the job here
                for column in table:
                    if (column.name, object) not in self._kinds:  # after which no value matters
                        self._kinds.update((column.name, kind) for kind in kinds_in(column))
                self._blocks.add(block)
