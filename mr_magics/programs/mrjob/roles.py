"""A step's mapper, combiner and reducer, as programs."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator

import polars as pl

from mr_magics import counters
from mr_magics.batch import Batch, Groups
from mr_magics.errors import Failure
from mr_magics.formats.piece import Piece
from mr_magics.programs.mrjob.instance import JobStep
from mr_magics.programs.mrjob.methods import Methods
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.grouping import groups
from mr_magics.shuffle.spec import ShuffleSpec
from mr_magics.storage.location import Location
from mr_magics.task import Task

_FILES_TRACED = 5


class _Role:
    def __init__(self, step: JobStep) -> None:
        self._step = step

    def explain(self) -> str:
        return "interpreted (a method of an MRJob class)"

    @contextlib.contextmanager
    def _between_hooks(self, role: str, sink: Sink, task: Task) -> Iterator[Methods]:
        with self._step.instance(role, task) as job:
            methods = Methods(job, self._step, role, sink, task)
            methods.run_hook("init")
            yield methods
            methods.run_hook("final")


class MRJobMapper(_Role, Mapper):
    per_split = True

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        with self._between_hooks("mapper", sink, task) as methods:
            methods.map(batches, self.positional_keys)


class MRJobRawMapper(_Role, Mapper):
    """Gives `mapper_raw` each file's path, in the task of its first split. Nothing reads the file for it."""

    per_split = True

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        piece = task.split
        if not isinstance(piece, Piece):
            raise task.fail(Failure("mapper_raw needs files as its input, and must be in the first step"))
        if piece.start or (task.in_kernel and task.counters[counters.MAP_INPUT_RECORDS] >= _FILES_TRACED):
            return
        location = piece.input.location
        with _on_disk(location, task) as path, self._between_hooks("mapper", sink, task) as methods:
            methods.map_file(path, str(location))
        task.counters.update({counters.MAP_INPUT_RECORDS: 1, counters.BYTES_READ: piece.input.size})


@contextlib.contextmanager
def _on_disk(location: Location, task: Task) -> Iterator[str]:
    if location.is_local:
        yield location.path
        return
    with tempfile.TemporaryDirectory(dir=task.temp_folder) as folder:
        location.download(path := os.path.join(folder, location.name))
        yield path


class MRJobCombiner(_Role, Combiner):
    def __init__(self, step: JobStep, shuffle: ShuffleSpec) -> None:
        super().__init__(step)
        self._shuffle = shuffle

    def run(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        with self._between_hooks("combiner", sink, task) as methods:
            methods.reduce(groups([self._sorted(pairs)], self._shuffle.grouping, task))

    def _sorted(self, pairs: pl.DataFrame) -> pl.DataFrame:
        order = self._shuffle.order
        if len(order) == 1:  # keys repeat, or there would be no combiner, so sort each only once
            return pairs.group_by("key").agg("value").sort("key").explode("value")
        return ordering.sort(ordering.sortable(pairs, order), order)


class MRJobReducer(_Role, Reducer):
    """In a step that ends with its combiner, it passes that one's pairs on."""

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        with self._between_hooks("reducer", sink, task) as methods:
            methods.reduce(batches)
