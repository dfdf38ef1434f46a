"""A result: an ordered list of part files. Tasks write the parts, and any range of rows can be read back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import ceil
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
import psutil

from mr_magics.core import columns
from mr_magics.core.batch import Batch, PairBatch, RunAll, Split
from mr_magics.core.errors import Failure, TaskAbort, UsageError
from mr_magics.core.limits import machine_memory
from mr_magics.core.pickling import register_class
from mr_magics.core.task import TaskContext
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import ColumnKinds, Kind, are_plain, kinds_in, to_pandas, to_table
from mr_magics.programs.sorting import Limit
from mr_magics.shuffle import buffers
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.buffers import FrameBuffer
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    import pandas as pd


_OUTPUT_PART_BYTES = 128 << 20
_PARTITION_BYTES = 64 << 20
_TYPED_GROWTH, _OBJECT_GROWTH = 2, 7  # while loading: bytes in pandas for each of ours


class LimitReached(TaskAbort):
    """The task has the rows that `take` wants."""


@dataclass(frozen=True)
class PartSpec:
    """Where a stage's parts go, and what their rows must satisfy."""

    folder: Location
    schema: Schema | None = None
    limit: Limit | None = None

    def rows_of(self, parts: Sequence[Part]) -> Rows:
        rows = Rows.of(part.file for part in parts)
        return rows.between(0, self.limit.count) if self.limit else rows


@dataclass(frozen=True)
class Part:
    file: BlockFile
    kinds: ColumnKinds
    records_in: int = 0
    largest_group: tuple[str, int] | None = None
    examples: Mapping[str, str] = field(default_factory=dict)
    failure: Failure | None = None  # met after these rows; it counts only if `take` needs more


class PartOutput:
    def __init__(self, spec: PartSpec, blocks: BlockWriter, task: TaskContext) -> None:
        self.rows = 0
        self._spec, self._blocks, self._task = spec, blocks, task
        self._best = spec.limit.collector(task) if spec.limit and spec.limit.order else None
        self._pending = FrameBuffer(task.limits)
        self._pending_schema: pl.Schema | None = None
        self._kinds: set[tuple[str, Kind]] = set()

    @property
    def is_full(self) -> bool:
        return bool(self._spec.limit and not self._best and self.rows >= self._spec.limit.count)

    def add(self, pairs: pl.DataFrame) -> None:
        if self._best:
            self._best.add(pairs)
            return
        if self._spec.limit:
            pairs = pairs[: self._spec.limit.count - self.rows]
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
            for block in buffers.slices(frame, self._task.limits.chunk):
                table = to_table(block, self._spec.schema)  # a pair that does not fit fails the job here
                for column in table:
                    if (column.name, object) not in self._kinds:  # after which no value matters
                        self._kinds.update((column.name, kind) for kind in kinds_in(column))
                self._blocks.add(block)


def best_of(parts: Sequence[Part], spec: PartSpec, task: TaskContext) -> Part:
    """For `order_by` with `take`: each part holds its own task's best rows."""
    with BlockWriter(spec.folder / "part-best") as blocks:
        output = PartOutput(spec, blocks, task)
        for pairs in Rows.of(part.file for part in parts):
            task.check()
            output.add(pairs)
        return output.finish()


class Span(NamedTuple):
    file: BlockFile
    start: int
    stop: int

    def frames(self) -> Iterator[pl.DataFrame]:
        index = self.file.index()
        starts = [0, *accumulate(block.rows for block in index)]
        wanted = [i for i in range(len(index)) if starts[i] < self.stop and starts[i + 1] > self.start]
        for i, frame in zip(wanted, self.file.frames([index[i] for i in wanted]), strict=True):
            yield frame[max(0, self.start - starts[i]) : self.stop - starts[i]]


@dataclass(frozen=True)
class Rows:
    """Iterating gives frames of pairs. It is also a split, for the next step to read."""

    spans: tuple[Span, ...] = ()
    file: None = None

    @classmethod
    def of(cls, files: Iterable[BlockFile]) -> Rows:
        return cls(tuple(Span(file, 0, file.rows) for file in files if file.rows))

    @property
    def count(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def size(self) -> int:
        return sum(span.file.size * (span.stop - span.start) // span.file.rows for span in self.spans)

    def between(self, start: int, stop: int) -> Rows:
        spans = []
        for span in self.spans:
            length = span.stop - span.start
            if max(start, 0) < min(stop, length):
                spans.append(Span(span.file, span.start + max(start, 0), span.start + min(stop, length)))
            start, stop = start - length, stop - length
        return Rows(tuple(spans))

    def cut(self, parts: int) -> list[Rows]:
        count = self.count
        return [self.between(*ends) for ends in pairwise(count * i // parts for i in range(parts + 1))]

    def cut_by_size(self, size: int) -> list[Rows]:
        return self.cut(max(1, min(self.count, ceil(self.size / size))))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for span in self.spans:
            yield from span.frames()

    def read(self, task: TaskContext) -> Iterator[Batch]:
        size, count = self.size, self.count
        for frame in self:
            yield PairBatch(frame, size * frame.height // count)


@dataclass(frozen=True, eq=False)
class Result:
    """It is also an `InputPlan`, for a later step or job."""

    rows: Rows
    folder: ScratchFolder
    schema: Schema | None
    classes: frozenset[type]
    kinds: ColumnKinds = frozenset()
    parts: Sequence[Rows] | None = None  # if the user fixed their number
    positional_keys: bool = False
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.rows.size

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> Sequence[Split]:
        return self.rows.cut_by_size(split_size)

    def output_parts(self) -> Sequence[Rows]:
        return self.parts or self.rows.cut_by_size(_OUTPUT_PART_BYTES)

    def to_pandas(self) -> pd.DataFrame:
        needed = self.size * (_TYPED_GROWTH if self._is_typed() else _OBJECT_GROWTH)
        if needed > _free_memory():
            raise UsageError(
                f"the result has {self.rows.count:,} rows and needs about {needed / 1e9:.1f} GB as a "
                "DataFrame, which is more than is free; keep fewer rows with take, write it to a folder with "
                "--output, or work on it in parts with job.to_dask()"
            )
        return to_pandas(_tables(self.rows, self.schema), self.schema)

    def to_dask(self) -> Any:
        import dask.dataframe as dd

        slices = self.rows.cut_by_size(_PARTITION_BYTES)
        kinds = self.kinds
        if len(slices) == 1:  # `take` may have dropped the rows that some kinds came from
            kinds = frozenset(
                (column.name, kind)
                for table in _tables(self.rows, self.schema)
                for column in table
                for kind in kinds_in(column)
            )
        name = f"mapreduce-result-{self.folder.location.name}"
        graph = {(name, i): (_Partition.load, _Partition(self, rows, kinds)) for i, rows in enumerate(slices)}
        # `from_map` would turn every column of objects into text.
        meta, divisions = to_pandas([], self.schema, kinds), (None,) * (len(graph) + 1)
        return dd.from_graph(graph, meta, divisions, list(graph), name)

    def _is_typed(self) -> bool:
        return are_plain(self.kinds) and all(kind is not NoneType for _, kind in self.kinds)


class _Partition:
    """Keeps the result's files alive for as long as the Dask DataFrame is."""

    def __init__(self, result: Result, rows: Rows, kinds: ColumnKinds) -> None:
        self._folder, self._rows, self._schema = result.folder, rows, result.schema
        self._classes = {register_class(cls): cls for cls in result.classes}
        self._kinds = kinds

    def __dask_tokenize__(self) -> object:
        return self._folder.location.path, [(span.file.location.name, *span[1:]) for span in self._rows.spans]

    def load(self) -> pd.DataFrame:
        for token, cls in self._classes.items():
            register_class(cls, token)
        return to_pandas(_tables(self._rows, self._schema), self._schema, self._kinds)


def _free_memory() -> int:
    return min(psutil.virtual_memory().available, machine_memory() - psutil.Process().memory_info().rss)


def _tables(rows: Rows, schema: Schema | None) -> Iterator[pl.DataFrame]:
    return (to_table(pairs, schema) for pairs in rows)
