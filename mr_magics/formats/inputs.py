"""Files as a plan, the plan as splits, and splits as batches."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from mr_magics.batch import Batch, Split
from mr_magics.formats import text
from mr_magics.formats.chunks import can_split
from mr_magics.formats.compression import compression_of
from mr_magics.formats.options import ReadOptions
from mr_magics.formats.piece import Piece
from mr_magics.formats.plan import Dtypes, RunAll
from mr_magics.formats.records import RecordBatch
from mr_magics.formats.source import Source
from mr_magics.storage.location import InputFile
from mr_magics.task import Task

_READERS: dict[str, Callable[[Piece, Source], Iterator[Batch]]] = {
    "text": text.read_text,
    "jsonl": text.read_jsonl,
    "wholefile": text.read_wholefile,
}


class FileSplit(Piece):
    def read(self, task: Task, content: bytes | None = None) -> Iterator[Batch]:
        done = self.start
        with Source(self.input, task, content) as source:
            for batch in _READERS[self.options.format or "text"](self, source):
                reached = max(done, min(source.reached, self.end))
                batch.file, batch.size, done = self.file, reached - done, reached
                yield batch
        if done < self.end:
            rest = RecordBatch([], [])
            rest.file, rest.size = self.file, self.end - done
            yield rest


@dataclass(frozen=True)
class FilePlan:
    files: Sequence[InputFile]
    options: ReadOptions
    notes: tuple[str, ...] = ()
    dtypes: Dtypes | None = None
    positional_keys: bool = True
    classes: frozenset[type] = frozenset()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        splits: list[Split] = []
        listing = uuid.uuid4().hex
        for file in self.files:
            whole = FileSplit(file, self.options, 0, file.size)
            if file.size <= split_size or compression_of(file.location.path) or not can_split(whole.codec):
                splits.append(whole)
                continue
            for start in range(0, file.size, split_size):
                splits.append(
                    FileSplit(file, self.options, start, min(start + split_size, file.size), listing)
                )
        return splits


def plan_files(files: Sequence[InputFile], options: ReadOptions) -> FilePlan:
    return FilePlan(files, options, dtypes=(pl.Int64(), pl.String()))


def read_splits(splits: Sequence[Split], task: Task) -> Iterator[tuple[Split, Iterator[Batch]]]:
    for split in splits:
        yield split, split.read(task)
