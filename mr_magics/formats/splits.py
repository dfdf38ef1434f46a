"""Splits of files, read as batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from mr_magics.batch import Batch, Split
from mr_magics.formats import text
from mr_magics.formats.csv_layout import Layout
from mr_magics.formats.csv_reader import read_delimited
from mr_magics.formats.jsonl import read_jsonl
from mr_magics.formats.options import DELIMITED
from mr_magics.formats.piece import Piece
from mr_magics.formats.records import RecordBatch
from mr_magics.formats.sequencefile import MAGICS, read_sequencefile
from mr_magics.formats.source import Source
from mr_magics.storage.location import CONCURRENT_REQUESTS
from mr_magics.task import Task

_PARQUET_MAGIC = b"PAR1\x15"  # with the first byte of any page or footer: a text may start with "PAR1"
_MOST_FILES_AHEAD = 256


def _read_parquet(piece: Piece, source: Source) -> Iterator[Batch]:
    from mr_magics.formats.parquet import read_parquet

    return read_parquet(piece, source)


_READERS: dict[str, Callable[[Piece, Source], Iterator[Batch]]] = {
    "text": text.read_text,
    "jsonl": read_jsonl,
    "wholefile": text.read_wholefile,
    "parquet": _read_parquet,
    "sequencefile": read_sequencefile,
}


def format_of(piece: Piece, source: Source) -> str:
    """The user's choice, else what the first bytes say."""
    if piece.options.format or piece.options.raw or source.compression:
        return piece.options.format or "text"
    head = source.read(0, len(_PARQUET_MAGIC))
    return "parquet" if head == _PARQUET_MAGIC else "sequencefile" if head.startswith(MAGICS) else "text"


@dataclass(frozen=True)
class FileSplit(Piece):
    first_row: int = 0
    layout: Layout | None = None  # of a delimited file that was scanned

    def read(self, task: Task, fetched: Future[bytes] | None = None) -> Iterator[Batch]:
        """Where reading ends before the split does, a last batch with no records has the rest of its size."""
        done = self.start
        with Source(self.input, task, fetched.result() if fetched else None) as source:
            for batch in self._batches(source):
                reached = max(done, min(source.reached, self.end))
                batch.file, batch.size, done = self.file, reached - done, reached
                yield batch
        if done < self.end:
            rest = RecordBatch([], [])
            rest.file, rest.size = self.file, self.end - done
            yield rest

    def _batches(self, source: Source) -> Iterator[Batch]:
        name = format_of(self, source)
        if name in DELIMITED:
            return read_delimited(self, source, self.layout, self.first_row)
        return _READERS[name](self, source)


def read_splits(splits: Sequence[Split], task: Task) -> Iterator[tuple[Split, Iterator[Batch]]]:
    """One task's splits in order. Small remote files are fetched ahead, several at a time."""
    budget = task.limits.buffer // 4
    wanted = deque(
        (place, split)
        for place, split in enumerate(splits)
        if isinstance(split, FileSplit)
        and not split.input.location.is_local
        and split.size == split.input.size <= budget // 2
    )
    fetching: dict[int, Future[bytes]] = {}
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
    try:
        for place, split in enumerate(splits):
            while wanted and wanted[0][1].size <= budget and len(fetching) < _MOST_FILES_AHEAD:
                ahead, small = wanted.popleft()
                fetching[ahead] = pool.submit(small.input.location.read)
                budget -= small.size
            if place in fetching and isinstance(split, FileSplit):
                yield split, split.read(task, fetching.pop(place))
                budget += split.size
            else:
                yield split, split.read(task)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
