"""A step's mapper, combiner and reducer, as programs."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from mr_magics.core import counters
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Member
from mr_magics.languages.mrjob.methods import JobStep, Methods
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.merge import groups
from mr_magics.shuffle.ordering import ShuffleSpec
from mr_magics.storage.location import InputFile

_FILES_TRACED = 5


class _Role:
    _keeps_lines = False

    def __init__(self, step: JobStep) -> None:
        self._step = step

    def keep_lines(self) -> None:
        """Has each pair carry the line that the output protocol wrote for it."""
        self._keeps_lines = True

    def explain(self) -> str:
        return "interpreted (a method of an MRJob class)"

    @contextlib.contextmanager
    def _between_hooks(self, role: str, sink: Sink, task: TaskContext) -> Iterator[Methods]:
        with self._step.instance(role, task) as job:
            methods = Methods(job, self._step, role, sink, task, self._keeps_lines)
            try:
                methods.run_hook("init")
                yield methods
                methods.run_hook("final")
            except TaskFailed:  # `take` may need only the pairs before it
                methods.flush()
                raise
            methods.flush()


class MRJobMapper(_Role, Mapper):
    per_split = True

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        with self._between_hooks("mapper", sink, task) as methods:
            methods.map(batches, self.positional_keys)


class MRJobRawMapper(_Role, Mapper):
    """Gives `mapper_raw` each file's path. Only a member of an archive is read for it, to have a path."""

    per_split = True

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        piece = task.split
        if not isinstance(piece, FileRange):
            raise task.fail(Failure("mapper_raw needs files as its input, and must be in the first step"))
        if task.in_kernel and task.counters[counters.MAP_INPUT_RECORDS] >= _FILES_TRACED:
            return
        file = piece.input
        with _on_disk(file, batches, task) as path, self._between_hooks("mapper", sink, task) as methods:
            methods.map_file(path, file.url)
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
    def __init__(self, step: JobStep, shuffle: ShuffleSpec) -> None:
        super().__init__(step)
        self._shuffle = shuffle

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        with self._between_hooks("combiner", sink, task) as methods:
            methods.reduce(groups([self._sorted(pairs)], self._shuffle.grouping, task))

    def _sorted(self, pairs: pl.DataFrame) -> pl.DataFrame:
        order = self._shuffle.order
        if len(order) == 1:  # keys repeat, or there would be no combiner, so sort each only once
            return pairs.group_by("key").agg("value").sort("key").explode("value")
        return ordering.sort(ordering.sortable(pairs, order), order)


class MRJobReducer(_Role, Reducer):
    """In a step that ends with its combiner, it passes that one's pairs on."""

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        with self._between_hooks("reducer", sink, task) as methods:
            methods.reduce(batches)
