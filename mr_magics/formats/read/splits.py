"""A split of a file, read as batches by its format's reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from mr_magics.core.batch import Batch, Split
from mr_magics.core.task import TaskContext
from mr_magics.formats import signatures
from mr_magics.formats.partitions import PartitionBatch, inferred_types, texts_in
from mr_magics.formats.read import documents, multiline, text
from mr_magics.formats.read.archives import ARCHIVES, members_of
from mr_magics.formats.read.csv.reader import Cut, read_delimited
from mr_magics.formats.read.jsonl import read_jsonl
from mr_magics.formats.read.options import (
    DELIMITED,
    FileRange,
    ReadOptions,
)
from mr_magics.formats.read.sequencefile import read_sequencefile
from mr_magics.formats.read.source import Source, open_stored
from mr_magics.formats.records import RecordBatch
from mr_magics.formats.schema.parsing import restored_value
from mr_magics.formats.schema.stored import StoredType
from mr_magics.storage.listing import ARCHIVE_NAME
from mr_magics.storage.location import CONCURRENT_REQUESTS, InputFile
from mr_magics.storage.versions import FileChanged, ListedFile

Reading = tuple[Split, Iterator[Batch]]

OF_DICTS = (*DELIMITED, "jsonl", "json", "parquet")
_MOST_FILES_AHEAD = 256
_BY_KIND: dict[str | None, str] = {signatures.PARQUET: "parquet", signatures.SEQUENCEFILE: "sequencefile"}


def _read_parquet(piece: FileRange, source: Source) -> Iterator[Batch]:
    from mr_magics.formats.read.parquet import read_parquet

    return read_parquet(piece, source)


_READERS: dict[str, Callable[[FileRange, Source], Iterator[Batch]]] = {
    "text": text.read_text,
    "jsonl": read_jsonl,
    "json": documents.read_json,
    "xml": documents.read_xml,
    "wholefile": text.read_wholefile,
    "binary": text.read_binary,
    "parquet": _read_parquet,
    "sequencefile": read_sequencefile,
}


def open_source(
    file: InputFile, options: ReadOptions, task: TaskContext, within: Source | ListedFile | None = None
) -> Source:
    return Source(file, task, within, as_stored=_is_taken_as_stored(file, options))


def _is_taken_as_stored(file: InputFile, options: ReadOptions) -> bool:
    """Many binary formats are zips or gzips, so of those only a file named as an archive is opened."""
    if options.format != "binary" or file.inside:
        return False
    return options.whole_archives or not ARCHIVE_NAME.search(file.path.rpartition("/")[2])


def is_archive(source: Source, options: ReadOptions) -> bool:
    found = not _is_taken_as_stored(source.file, options) and source.kind in ARCHIVES
    if source.file.inside and not found:
        raise source.fail("The path goes on into it, but the file is no zip or tar archive.")
    return found


def format_of(options: ReadOptions, source: Source) -> str:
    """The user's choice, else what the first bytes say."""
    return options.format or ("text" if options.raw else _BY_KIND.get(source.kind, "text"))


@dataclass(frozen=True)
class FileSplit(FileRange):
    cut: Cut | None = None  # of a delimited file that was scanned
    share: int | None = None  # of a member or of expanded content: its part of the stored file's size

    @property
    def size(self) -> int:
        return self.end - self.start if self.share is None else self.share

    def read(self, task: TaskContext) -> Iterator[Batch]:
        return (batch for _, batches in self.readings(task) for batch in batches)

    def readings(self, task: TaskContext, within: Source | ListedFile | None = None) -> Iterator[Reading]:
        """One for this split; or, if it turns out to be an archive, one for each member."""
        with open_source(self.input, self.options, task, within) as source:
            if not is_archive(source, self.options):
                yield self, self._sized_batches(source)
                return
            members = members_of(source)
            total, before = sum(member.size + 1 for member in members), 0
            for member in members:
                after = before + member.size + 1
                share, before = self.size * after // total - self.size * before // total, after
                split = FileSplit(member, self.options, 0, member.size, number=self.number, share=share)
                yield from split.readings(task, source.unpacked())

    def _sized_batches(self, source: Source) -> Iterator[Batch]:
        """Where reading ends before the split does, a last batch with no records has the rest of its size."""
        done, length = 0, max(1, self.end - self.start)
        fields = folder_fields(self.file, self.options)
        with source:
            for batch in self.batches(source):
                if fields and format_of(self.options, source) in OF_DICTS:
                    batch = PartitionBatch(batch, fields)
                    batch.has_columns |= self.options.format in DELIMITED
                reached = max(done, self.size * (min(source.reached, self.end) - self.start) // length)
                batch.file, batch.size, done = self.file, reached - done, reached
                yield batch
        if done < self.size:
            rest = RecordBatch([], [])
            rest.file, rest.size = self.file, self.size - done
            yield rest

    def batches(self, source: Source) -> Iterator[Batch]:
        """As its format's reader gives them."""
        name = format_of(self.options, source)
        if self.options.record_start:
            return multiline.read_by_start(self, source)
        if self.options.record_delimiter:
            return multiline.read_by_delimiter(self, source)
        if name in DELIMITED:
            return read_delimited(self, source, self.cut)
        if name in _BY_KIND.values() and source.is_packed:
            return _READERS[name](replace(self, end=source.unpacked().size), source.unpacked())
        return _READERS[name](self, source)


def read_splits(
    splits: Sequence[Split], task: TaskContext, ends_after: Callable[[int], bool] = lambda count: False
) -> Iterator[Reading]:
    """One task's splits in order, and in place of an archive its members. Each is open until the next.

    Small remote files are fetched ahead, several at a time.
    """
    budget = task.limits.buffer // 4
    wanted = deque(
        (place, split)
        for place, split in enumerate(splits)
        if isinstance(split, FileSplit)
        and not split.input.location.is_local
        and split.size == split.input.size <= budget // 2
    )
    fetching: dict[int, Future[ListedFile | None]] = {}
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
    try:
        for place, split in enumerate(splits):
            if ends_after(place):
                return
            while wanted and wanted[0][1].size <= budget and len(fetching) < _MOST_FILES_AHEAD:
                ahead, small = wanted.popleft()
                fetching[ahead] = pool.submit(_fetched, small.input)
                budget -= small.size
            if not isinstance(split, FileSplit):
                yield split, split.read(task)
            elif place in fetching:
                yield from split.readings(task, fetching.pop(place).result())
                budget += split.size
            else:
                yield from split.readings(task)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _fetched(file: InputFile) -> ListedFile | None:
    stored, offset = open_stored(file)
    try:
        return stored.hold(offset, file.size)
    except FileChanged:  # its reader meets that again, and words it
        return None


def folder_fields(path: str, options: ReadOptions) -> dict[str, Any]:
    """The plan has not seen the folders inside an archive."""
    if not (texts := texts_in(path)):
        return {}
    types = {name: StoredType(kind) for name, kind in inferred_types([path]).items()} | dict(
        options.folder_types
    )
    return {name: restored_value(types[name], "csv", text) for name, text in texts.items()}
