"""A step's mapper, combiner and reducer, as programs."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Batch, PairBatch
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Member
from mr_magics.formats.write.text import LINE
from mr_magics.languages.mrjob.instances import JobStep
from mr_magics.languages.mrjob.methods import MapperMethod, ReducerMethod
from mr_magics.programs.program import Combiner, Mapper, Program, Reducer
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.programs.sorting import ValueOrder
from mr_magics.shuffle import ordering
from mr_magics.shuffle.merge import groups
from mr_magics.shuffle.ordering import BY_KEY, ShuffleSpec
from mr_magics.storage.location import InputFile

if TYPE_CHECKING:
    from mr_magics.languages.mrjob.compiled import MethodCompiler

_FILES_TRACED = 5


class _Role(Program):
    """Each run has a new instance, whose method is then run as a plain function would be."""

    role: str
    positional_keys = _keeps_lines = False

    def __init__(self, step: JobStep, compiler: MethodCompiler | None, note: str) -> None:
        self._step, self._compiler, self._note = step, compiler, note

    def keep_lines(self) -> None:
        """Has each pair carry the line that the output protocol wrote for it."""
        self._keeps_lines = True

    def explain(self) -> str:
        return counters.PENDING if self._compiler else f"interpreted ({self._note})"

    def interpreted(self, reason: str) -> Program:
        self._compiler, self._note = None, reason
        return self

    def rehearse(self, batches: Sequence[PairBatch], task: TaskContext) -> list[pl.DataFrame]:
        if not self._compiler:
            return []
        with self._method(replace(task, in_kernel=True)) as method:
            frames: list[pl.DataFrame] = self._compiler.program(method).rehearse(batches, task)
        return frames

    def new_sink(
        self, consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool = False
    ) -> Sink:
        if self._compiler and not self._keeps_lines:
            return self._compiler.new_sink(consume, task, grouped)
        return super().new_sink(consume, task, grouped)

    def run(self, batches: Iterable[Any], sink: Sink, task: TaskContext) -> None:
        with self._method(task) as method, self._sink(sink, task) as own:
            (self._compiler.program(method) if self._compiler else method).run(batches, own, task)

    @contextlib.contextmanager
    def _method(self, task: TaskContext) -> Iterator[Any]:
        with self._step.instance(self.role, task) as job:
            kind = MapperMethod if self.role == "mapper" else ReducerMethod
            method = kind(job, self._step, self.role, self._keeps_lines, self.positional_keys)
            method.note = self._note
            yield method

    @contextlib.contextmanager
    def _sink(self, sink: Sink, task: TaskContext) -> Iterator[Sink]:
        if not self._keeps_lines:
            yield sink
            return
        new_sink = self._compiler.new_sink if self._compiler else ColumnSink
        own = new_sink(partial(_add_with_lines, sink), task)
        try:
            yield own
        except TaskFailed:  # `take` may need only the pairs before it
            own.flush()
            raise
        own.flush()


def _add_with_lines(sink: Sink, keyed_by_line: pl.DataFrame) -> None:
    pairs = columns.pair_frame(*keyed_by_line["value"].struct.unnest())
    sink.add(pairs.with_columns(keyed_by_line["key"].alias(LINE)))


class MRJobMapper(_Role, Mapper):
    role, per_split = "mapper", True


class MRJobRawMapper(MRJobMapper):
    """Gives `mapper_raw` each file's path. Only a member of an archive is read for it, to have a path."""

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        piece = task.split
        if not isinstance(piece, FileRange):
            raise task.fail(Failure("mapper_raw needs files as its input, and must be in the first step"))
        if task.in_kernel and task.counters[counters.MAP_INPUT_RECORDS] >= _FILES_TRACED:
            return
        file = piece.input
        with (
            _on_disk(file, batches, task) as path,
            self._method(task) as method,
            self._sink(sink, task) as own,
            method.hooks(own, task),
        ):
            method.new_caller(own, task).run(
                [path], [file.url], lambda failure, _: replace(failure, file=task.input_file), task.reached
            )
        if not isinstance(file, Member):
            task.counters.update({counters.MAP_INPUT_RECORDS: 1, counters.BYTES_READ: file.size})


@contextlib.contextmanager
def _on_disk(file: InputFile, batches: Iterable[Batch], task: TaskContext) -> Iterator[str]:
    if file.location.is_local and not isinstance(file, Member):
        yield file.location.path
        return
    with tempfile.TemporaryDirectory(dir=task.temp_folder) as folder:
        name = file.path.rpartition("/")[2]
        path = os.path.join(folder, re.sub(r"[\\:]|^\.*$", "_", name))  # no name leads out of the folder
        if isinstance(file, Member):
            Path(path).write_bytes(b"".join(content for batch in batches for content in batch.values()))
        else:
            file.location.download(path)
        yield path


class MRJobCombiner(_Role, Combiner):
    role = "combiner"

    def combine_blocks(self, blocks: Iterable[Any], sink: Sink, task: TaskContext) -> None:
        super().run(blocks, sink, task)

    def run(self, pairs: Any, sink: Sink, task: TaskContext) -> None:
        shuffle = ValueOrder(None).shuffle if self._step.sorts_values else BY_KEY
        with self._method(task) as method:
            method.note = self._note or "sort_values needs each pair apart"
            method.run(groups([_sorted(pairs, shuffle)], shuffle.grouping, task), sink, task)


def _sorted(pairs: pl.DataFrame, shuffle: ShuffleSpec) -> pl.DataFrame:
    return ordering.sort(ordering.sortable(pairs, shuffle.order), shuffle.order)


class MRJobReducer(_Role, Reducer):
    role = "reducer"
