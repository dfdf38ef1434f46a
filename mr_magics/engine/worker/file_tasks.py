"""The tasks that call none of the user's functions: they scan input, keep a part, or write output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from mr_magics.compiler import host
from mr_magics.core import columns, counters
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepSpec
from mr_magics.engine.result import Part, PartSpec, Rows, fitted
from mr_magics.engine.worker.attempt import WorkerAttempt
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.stored import StoredType
from mr_magics.formats.schema.table import UNSEEN, ColumnKinds, named, to_table
from mr_magics.formats.write.parts import WriteOptions, with_folders, write_part
from mr_magics.shuffle.buffers import FrameBuffer, Spool, slices
from mr_magics.storage.location import Location, is_disk_full

_WORTH_A_CHECKSUM = 1 << 16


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
class Keep:
    """A part of an earlier job's result, as a part of this one. Each job can remove its own."""

    part: Part
    folder: Location
    step: StepSpec

    def run(self, attempt: WorkerAttempt) -> Part:
        file = self.part.file.linked_as(self.folder / f"part-{attempt.id}")
        counts = dict.fromkeys((counters.MAP_INPUT_RECORDS, counters.MAP_OUTPUT_RECORDS), file.rows)
        attempt.task(self.step).counters.update({**counts, counters.MAP_OUTPUT_BYTES: file.size})
        return replace(self.part, file=file)


@dataclass(frozen=True)
class Refit:
    """A kept part's rows, under this job's schema and limit."""

    part: Part
    spec: PartSpec
    step: StepSpec

    def run(self, attempt: WorkerAttempt) -> Part:
        attempt.load_code()
        made = fitted([self.part], self.spec, attempt.task(self.step))
        return replace(self.part, file=made.file, kinds=made.kinds, is_loose=False)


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


class Written(NamedTuple):
    staged: dict[str, str]  # the name of each file, by the partition's folder or ""
    types: dict[str, StoredType]
    checksums: list[str]


@dataclass(frozen=True)
class Write:
    """Some rows, as one part; or as one for each partition that they fall in."""

    rows: Rows
    folder: Location
    options: WriteOptions
    schema: Schema | None
    step: StepSpec
    kinds: ColumnKinds = UNSEEN
    types: dict[str, Any] | None = None
    typed: Sequence[str] = ()  # the columns whose types the folder stores

    def run(self, attempt: WorkerAttempt) -> Written:
        attempt.load_code()
        task, options, written = attempt.task(self.step), self.options, Written({}, {}, [])
        frames = self._noting_types(_Watched(self.rows, attempt, task), written.types)
        for folder, rows in self._partitions(frames, task) if options.partition_by else [("", frames)]:
            staged = self.folder / f"attempt-{attempt.id}-{len(written.staged)}"
            try:
                with staged.open("wb") as stream:
                    checksum = write_part(
                        rows, stream, options, options.stored_columns(self.schema), self.kinds, self.types
                    )
            except OSError as error:
                if not is_disk_full(error):
                    raise
                raise task.fail(
                    Failure("the disk of the output folder is full", "writer", is_disk_full=True)
                ) from None
            task.counters[counters.BYTES_WRITTEN] += (size := staged.size())
            if checksum and size > _WORTH_A_CHECKSUM:
                written.checksums.append(checksum)
            written.staged[folder] = staged.name
            task.check()
        return written

    def _noting_types(
        self, frames: Iterable[pl.DataFrame], types: dict[str, StoredType]
    ) -> Iterator[pl.DataFrame]:
        for pairs in frames:
            table = dict(named(to_table(pairs, self.schema))) if self.typed else {}
            for name in self.typed:
                types[name] = types.get(name, StoredType()) | StoredType.of(table[name])
            yield pairs

    def _partitions(
        self, frames: Iterable[pl.DataFrame], task: TaskContext
    ) -> Iterator[tuple[str, Iterable[pl.DataFrame]]]:
        """The rows wait in one spool, so that one file is open at a time, however many folders there are."""
        limits, places = task.limits, defaultdict[str, list[int]](list)
        spool, waiting = Spool(limits.buffer // 2, task.temp_folder), FrameBuffer(limits)

        def share_out() -> None:
            groups = columns.concat(waiting.drain()).partition_by("folder", as_dict=True, include_key=False)
            for (folder,), rows in groups.items():
                for piece in slices(rows, limits.chunk):
                    places[folder].append(len(spool))
                    spool.append(piece)

        for pairs in frames:
            waiting.add(with_folders(pairs, self.options, self.schema))
            if waiting.size >= limits.buffer // 4:
                share_out()
        if waiting:
            share_out()
        return ((folder, _coalesced(map(spool.__getitem__, its), task)) for folder, its in places.items())


@dataclass(frozen=True)
class _Watched:
    rows: Rows
    attempt: WorkerAttempt
    task: TaskContext

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.attempt.bytes_done = 0
        for frame in _coalesced(self.rows, self.task):
            yield frame
            self.attempt.bytes_done += columns.size_of(frame)


def _coalesced(frames: Iterable[pl.DataFrame], task: TaskContext) -> Iterator[pl.DataFrame]:
    """Neighbours of one kind as one frame, since each frame has a price."""
    waiting, size = list[pl.DataFrame](), 0
    for frame in frames:
        task.check()
        if waiting and (size >= 2 * task.limits.chunk or frame.schema != waiting[0].schema):
            yield columns.concat(waiting)
            waiting, size = [], 0
        waiting.append(frame)
        size += columns.size_of(frame)
    if waiting:
        yield columns.concat(waiting)
