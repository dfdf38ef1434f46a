"""A result: an ordered list of part files. Tasks write the parts, and any range of rows can be read back."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate, pairwise
from math import ceil
from operator import or_
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
import psutil

from mr_magics.core import columns
from mr_magics.core.batch import Batch, RunAll, Split
from mr_magics.core.errors import Failure, TaskAbort, UsageError
from mr_magics.core.limits import machine_memory
from mr_magics.core.pickling import register_class
from mr_magics.core.task import TaskContext
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import UNSEEN, ColumnKinds, are_rows, refusal, to_pandas, to_table
from mr_magics.formats.write.text import ROWS_ARE_NO_TEXT
from mr_magics.programs.rows import final_names, renamed
from mr_magics.programs.selection import NumberedBatch
from mr_magics.programs.sorting import Limit
from mr_magics.shuffle import buffers
from mr_magics.shuffle.blocks import BlockFile, BlockWriter
from mr_magics.shuffle.buffers import FrameBuffer
from mr_magics.storage.location import Location
from mr_magics.storage.scratch import remove_file

if TYPE_CHECKING:
    import pandas as pd


_OUTPUT_PART_BYTES, _LEAST_PART_BYTES, _WRITERS = 128 << 20, 32 << 20, 4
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
    goes_to_text: bool = False
    room_for_whole: int = 0  # bytes that a task may write beside its part: all its rows, for another limit

    @contextlib.contextmanager
    def output(self, name: str, task: TaskContext) -> Iterator[PartOutput]:
        with BlockWriter(self.folder / f"part-{name}") as blocks, contextlib.ExitStack() as undo:
            whole = _WholeRows(self, name, task) if self.room_for_whole else None
            if whole:
                undo.callback(whole.give_up)
            yield PartOutput(self, blocks, task, whole)

    def rows_of(self, parts: Sequence[Part]) -> Rows:
        names = final_names({name: None for part in parts for name in part.kinds.by_name})
        rows = replace(Rows.of(part.file for part in parts), names=names)
        return rows.between(0, self.limit.count) if self.limit else rows

    def kinds_of(self, parts: Sequence[Part], rows: Rows) -> ColumnKinds:
        """Where `take` has cut a part, the rows that it drops must leave no field or type behind."""
        whole = {span.file for span in rows.spans if span.stop == span.file.rows}
        kinds = reduce(or_, (part.kinds for part in parts if part.file in whole), UNSEEN)
        for span in (span for span in rows.spans if span.file not in whole):
            kinds = reduce(lambda seen, pairs: seen.extended(pairs, self.schema), span.frames(), kinds)
        return replace(
            kinds, by_name={rows.names.get(name, name): its for name, its in kinds.by_name.items()}
        )


@dataclass(frozen=True)
class Part:
    file: BlockFile
    kinds: ColumnKinds
    records_in: int = 0
    largest_group: tuple[str, int] | None = None
    examples: Mapping[str, str] = field(default_factory=dict)
    failure: Failure | None = None  # met after these rows; it counts only if `take` needs more
    whole: BlockFile | None = None  # with the rows that the limit has left out
    is_loose: bool = False  # its rows are an earlier job's, and have yet to meet this one's schema and limit


class _WholeRows:
    """A copy of the rows as they come, which is given up rather than take more than its room."""

    def __init__(self, spec: PartSpec, name: str, task: TaskContext) -> None:
        self._blocks: BlockWriter | None = BlockWriter(spec.folder / f"whole-{name}")
        self._room, self._chunk = spec.room_for_whole, task.limits.chunk

    def add(self, pairs: pl.DataFrame) -> None:
        self._room -= columns.size_of(pairs)
        with contextlib.suppress(OSError):
            if self._blocks and self._room >= 0:
                for block in buffers.slices(pairs, self._chunk):
                    self._blocks.add(block)
                return
        self.give_up()

    def finish(self) -> BlockFile | None:
        with contextlib.suppress(OSError):
            file, self._blocks = self._blocks.finish() if self._blocks else None, None
            return file
        return None

    def give_up(self) -> None:
        if blocks := self._blocks:
            self._blocks = None
            with contextlib.suppress(OSError):
                blocks.__exit__(OSError, OSError(), None)
            remove_file(blocks.location)


class PartOutput:
    def __init__(
        self, spec: PartSpec, blocks: BlockWriter, task: TaskContext, whole: _WholeRows | None
    ) -> None:
        self.rows, self._whole = 0, whole
        self._spec, self._blocks, self._task = spec, blocks, task
        self._best = spec.limit.collector(task) if spec.limit and spec.limit.order else None
        self._pending = FrameBuffer(task.limits)
        self._pending_schema: pl.Schema | None = None
        self._kinds = UNSEEN

    @property
    def is_full(self) -> bool:
        return bool(self._spec.limit and not self._best and self.rows >= self._spec.limit.count)

    def add(self, pairs: pl.DataFrame) -> None:
        if are_rows(pairs) and self._spec.goes_to_text:  # at once, and not after all the work
            raise refusal(pairs, "writer")(0, ROWS_ARE_NO_TEXT)
        if self._whole:
            self._whole.add(pairs)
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
        whole = self._whole.finish() if self._whole else None
        return Part(self._blocks.finish(), self._kinds, examples=self._task.examples, whole=whole)

    def remove(self) -> None:
        remove_file(self._blocks.location)

    def _flush(self) -> None:
        if self._pending:
            self._write([columns.concat(self._pending.drain())])

    def _write(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            for block in buffers.slices(frame, self._task.limits.chunk):
                if are_rows(block) and block["value"].dtype == columns.PICKLED:
                    block = block.with_columns(value=columns.encode_nested(columns.decode(block["value"])))
                self._kinds = self._kinds.extended(block, self._spec.schema)
                self._blocks.add(block)


def fitted(parts: Sequence[Part], spec: PartSpec, task: TaskContext) -> Part:
    """Their rows as one part, under this schema and limit."""
    with replace(spec, room_for_whole=0).output(uuid.uuid4().hex[:12], task) as output:
        for pairs in Rows.of(part.file for part in parts):
            task.check()
            output.add(pairs)
            if output.is_full:
                break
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
    first: int = 0  # its place in the result
    names: Mapping[str, str] = field(default_factory=dict)  # for the fields that a join has marked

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
        spans, first = [], self.first + max(start, 0)
        for span in self.spans:
            length = span.stop - span.start
            if max(start, 0) < min(stop, length):
                spans.append(Span(span.file, span.start + max(start, 0), span.start + min(stop, length)))
            start, stop = start - length, stop - length
        return replace(self, spans=tuple(spans), first=first)

    def cut(self, parts: int) -> list[Rows]:
        count = self.count
        return [self.between(*ends) for ends in pairwise(count * i // parts for i in range(parts + 1))]

    def cut_by_size(self, size: int) -> list[Rows]:
        return self.cut(max(1, min(self.count, ceil(self.size / size))))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for span in self.spans:
            yield from (renamed(frame, self.names) if self.names else frame for frame in span.frames())

    def read(self, task: TaskContext) -> Iterator[Batch]:
        size, count, first = self.size, self.count, self.first
        for frame in self:
            yield NumberedBatch(frame, size * frame.height // count, first)
            first += frame.height


@dataclass(frozen=True, eq=False)
class Result:
    """It is also an `InputPlan`, for a later step or job."""

    rows: Rows
    folder: ScratchFolder
    schema: Schema | None
    classes: frozenset[type]
    kinds: ColumnKinds = UNSEEN
    parts: Sequence[Rows] | None = None  # if the user fixed their number
    positional_keys: bool = False
    notes: tuple[str, ...] = ()
    joined_on: tuple[str, ...] | None = None  # see `Stage`
    is_inert: bool = False  # pure code made its values, so none can reach a file or the clock

    @property
    def size(self) -> int:
        return self.rows.size

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> Sequence[Split]:
        return self.rows.cut_by_size(split_size)

    def local_parts(self) -> list[Part] | None:
        """If its rows are just those of whole files on a local disk."""
        spans = self.rows.spans
        are_whole = all(span[1:] == (0, span.file.rows) and span.file.location.is_local for span in spans)
        return [Part(span.file, self.kinds) for span in spans] if are_whole and not self.rows.names else None

    def output_parts(self, are_partitioned: bool = False) -> Sequence[Rows]:
        """Enough for a few workers to share the writing, unless each becomes many files."""
        shared = _OUTPUT_PART_BYTES if are_partitioned else max(_LEAST_PART_BYTES, ceil(self.size / _WRITERS))
        return self.parts or self.rows.cut_by_size(min(shared, _OUTPUT_PART_BYTES))

    def head(self, count: int) -> pd.DataFrame:
        """With the columns and the dtypes of the whole."""
        return to_pandas(_tables(self.rows.between(0, count), self.schema), self.schema, self.kinds)

    def to_pandas(self) -> pd.DataFrame:
        needed = self.size * (_TYPED_GROWTH if self._is_typed() else _OBJECT_GROWTH)
        if needed > _free_memory():
            raise UsageError(
                f"the result has {self.rows.count:,} rows and needs about {needed / 1e9:.1f} GB as a "
                "DataFrame, which is more than is free; keep fewer rows with take, write it to a folder with "
                "--output, or work on it in parts with job.to_dask()"
            )
        return to_pandas(_tables(self.rows, self.schema), self.schema, self.kinds)

    def to_dask(self) -> Any:
        import dask.dataframe as dd

        slices, kinds = self.rows.cut_by_size(_PARTITION_BYTES), self.kinds
        name = f"mapreduce-result-{self.folder.location.name}"
        graph = {(name, i): (_Partition.load, _Partition(self, rows, kinds)) for i, rows in enumerate(slices)}
        # `from_map` would turn every column of objects into text.
        meta, divisions = to_pandas([], self.schema, kinds), (None,) * (len(graph) + 1)
        return dd.from_graph(graph, meta, divisions, list(graph), name)

    def _is_typed(self) -> bool:
        return self.kinds.are_plain and not any(map(self.kinds.has_gaps, self.kinds.by_name))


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
