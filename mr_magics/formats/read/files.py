"""Files as input: the plan looks into a few, and cuts them into splits."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, islice, pairwise
from typing import Any, Literal

from mr_magics.core.batch import InputPlan, RunAll, Split
from mr_magics.core.errors import TaskFailed, UsageError
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats import signatures
from mr_magics.formats.compression import compression_in, inner_suffix
from mr_magics.formats.partitions import inferred_types, texts_in
from mr_magics.formats.read import multiline, text
from mr_magics.formats.read.archives import first_stored_member, members_of
from mr_magics.formats.read.csv.layout import find_layout
from mr_magics.formats.read.csv.reader import find_cuts
from mr_magics.formats.read.options import (
    BY_SUFFIX,
    DELIMITED,
    DOCUMENTS,
    WHOLE_FILES,
    FileRange,
    ReadOptions,
)
from mr_magics.formats.read.source import Expanded, Member, Source, allowance_of
from mr_magics.formats.read.splits import OF_DICTS, FileSplit, format_of, is_archive, open_source
from mr_magics.formats.read.text import PEEK, can_split
from mr_magics.formats.schema.stored import StoredSchema, StoredType, stored_schemas
from mr_magics.storage.listing import ARCHIVE_NAME
from mr_magics.storage.location import InputFile, Location, concurrently

HADOOP_BLOCK = 32 << 20
"""Standalone Hadoop's split. A Streaming command sees where splits start, so it gets no smaller ones."""

_WORTH_A_SCAN = 2 << 20
_WORTH_EXPANDING, _MOST_EXPANDED = 2 << 20, 16 << 30
_FEW_FILES = 64  # among more, a small archive is not worth sharing out
_MOST_GLIMPSED = 8 << 20  # bytes to unpack for a forecast
_HINTS = {**BY_SUFFIX, ".json": "json (or jsonl, for a value on each line)", ".xml": "xml with --tag"}


@dataclass(frozen=True)
class FilePlan:
    files: Sequence[InputFile]
    options: ReadOptions
    notes: tuple[str, ...]
    positional_keys: bool
    classes: frozenset[type] = frozenset()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        return self._cut(split_size, run_all, folder)[0]

    def splits_by_file(
        self, split_size: int, run_all: RunAll, folder: Location | None
    ) -> list[Sequence[Split]]:
        splits, counts = self._cut(split_size, run_all, folder)
        return [splits[first:last] for first, last in pairwise(accumulate(counts, initial=0))]

    def _cut(
        self, split_size: int, run_all: RunAll, folder: Location | None
    ) -> tuple[list[Split], Iterator[int]]:
        """The splits, and how many each file has."""
        options, listing = self.options, uuid.uuid4().hex
        if options.raw and not options.split_size:
            split_size = max(split_size, HADOOP_BLOCK)
        if options.format in DELIMITED and not options.split_size:
            split_size = max(split_size, _WORTH_A_SCAN)
        inputs = self._shared_out(split_size, run_all, folder)
        surveyed = replace(self, files=inputs)._survey(split_size, run_all)
        files = [
            [
                FileSplit(file, options, *span, listing)
                for span in _spans(file.size, _scaled(split_size, file))
            ]
            if can_be_cut
            else [FileSplit(file, options, 0, file.size)]
            for found in surveyed
            for file, can_be_cut in found
        ]
        large = [ranges for ranges in files if len(ranges) > 1]
        if large and options.format in DELIMITED:
            for ranges, cuts in zip(large, find_cuts(large, run_all), strict=True):
                file = ranges[0].input
                ranges[:] = [FileSplit(file, options, cut.start, cut.end, listing, cut) for cut in cuts]
        splits = [split for ranges in files for split in ranges]
        splits = splits if inputs is self.files else _with_stored_sizes(splits)
        lengths = map(len, files)
        return (
            [replace(split, number=i) if options.raw else split for i, split in enumerate(splits)],
            (sum(islice(lengths, len(found))) for found in surveyed),
        )

    def _shared_out(self, split_size: int, run_all: RunAll, folder: Location | None) -> Sequence[InputFile]:
        """The files, with any compressed one that would keep the other workers waiting expanded into scratch.

        Not for jobs that keep Hadoop's contract, in which such a file is one split.
        """
        options, least = self.options, max(split_size, _WORTH_EXPANDING, self.size // 3)
        is_fixed = options.raw or options.passes_bytes or options.split_size or options.format == "binary"
        large = [file for file in self.files if least < file.size < _MOST_EXPANDED // 4]
        large = [] if is_fixed else [file for file in large if _form(options, file) == "compressed"]
        if not (large and folder and folder.is_local):
            return self.files
        copies = dict(zip(large, run_all([partial(_expanded, file, folder) for file in large]), strict=True))
        return [copies.get(file) or file for file in self.files]

    def _survey(self, split_size: int, run_all: RunAll) -> list[list[tuple[InputFile, bool]]]:
        """Each file, and whether to cut it. It opens only those that workers might share.

        An archive gives way to its members, unless it is itself compressed: then its reader finds them.
        """
        options, few = self.options, len(self.files) <= _FEW_FILES
        likely = [
            file for file in self.files if file.size > split_size or (few and ARCHIVE_NAME.search(file.name))
        ]
        forms = dict(zip(likely, concurrently(partial(_form, options), likely), strict=True))
        archives = [file for file, form in forms.items() if form == "archive"]
        calls: list[Callable[[TaskContext], Any]] = [
            partial(_members, file, options, split_size) for file in archives
        ]
        members = dict(zip(archives, run_all(calls), strict=True)) if calls else {}
        if not forms:
            return [[(file, False)] for file in self.files]
        return [members.get(file) or [(file, forms.get(file) == "ranges")] for file in self.files]


def _expanded(file: InputFile, folder: Location, task: TaskContext) -> Expanded | None:
    """`None` if anything is amiss. The file is then read as it is, and its reader reports any fault."""
    copy, size = folder / uuid.uuid4().hex, 0
    with suppress(TaskFailed, OSError):
        os.makedirs(folder.path, exist_ok=True)
        room = min(_MOST_EXPANDED, allowance_of(file), shutil.disk_usage(folder.path).free // 4)
        with Source(file, task) as source, copy.open("wb") as stream:
            for block in source.content(0, file.size, task.limits.chunk):
                if (size := size + stream.write(block)) > room:
                    break
        if size <= room and not source.has_grown:
            return Expanded(
                copy,
                size,
                file.name,
                inside=file.inside,
                origin=file.origin or file.location,
                compressed=file,
            )
    with suppress(OSError):
        os.remove(copy.path)
    return None


def _expansion_of(file: InputFile) -> Expanded | None:
    outermost = file.archive if isinstance(file, Member) else file
    return outermost if isinstance(outermost, Expanded) else None


def _scaled(split_size: int, file: InputFile) -> int:
    """It was chosen for the stored bytes."""
    copy = _expansion_of(file)
    return max(split_size, split_size * copy.size // copy.compressed.size) if copy else split_size


def _with_stored_sizes(splits: Sequence[FileSplit]) -> list[FileSplit]:
    """Those of an expanded file share the size of the file that the user has."""
    shared: list[FileSplit] = []
    for copy, group in groupby(splits, lambda split: _expansion_of(split.input)):
        alike = list(group)
        if copy:
            ends = list(accumulate((split.size + 1 for split in alike), initial=0))
            edges = pairwise(copy.compressed.size * end // ends[-1] for end in ends)
            alike = [
                replace(split, share=high - low) for split, (low, high) in zip(alike, edges, strict=True)
            ]
        shared += alike
    return shared


def _spans(length: int, size: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + size, length)) for start in range(0, max(length, 1), size))


def _form(options: ReadOptions, file: InputFile) -> Literal["archive", "compressed", "ranges", "whole"]:
    """How workers can share it. Nothing is expanded to find out."""
    with (
        suppress(TaskFailed, OSError),
        open_source(file, options, TaskContext()) as source,
    ):  # the job reports it
        head = source.read(0, signatures.HEAD)
        if isinstance(file, Member) and file.packing:
            return "whole"
        if not isinstance(file, Expanded) and compression_in(head, signatures.kind_of(head), file.path):
            return "compressed"
        if is_archive(source, options):
            return "archive"
        codecs = options.codec_for(file.path), signatures.marked_codec(head) or "utf-8"
        if options.record_delimiter and (
            options.skip_lines or not all(map(multiline.has_plain_bytes, codecs))
        ):
            return "whole"
        if options.format not in (*WHOLE_FILES, *DOCUMENTS) and all(map(can_split, codecs)):
            return "ranges"
    return "whole"


def _members(
    archive: InputFile, options: ReadOptions, split_size: int, task: TaskContext
) -> list[tuple[InputFile, bool]]:
    with Source(archive, task) as source:
        return [
            (member, member.size > split_size and not member.packing and _form(options, member) == "ranges")
            for member in members_of(source)
        ]


@dataclass(frozen=True)
class _Glimpse:
    name: str
    format: str | None
    layout: str | None = None


def plan_files(files: Sequence[InputFile], options: ReadOptions) -> FilePlan:
    """Looks into the first and the last file only."""
    filled = [file for file in files if file.size] or list(files)
    task = TaskContext(limits=Limits(buffer=8 * PEEK))
    glimpses = [_glimpse(file, options, task) for file in dict.fromkeys(filled[:1] + filled[-1:])]
    formats = {glimpse.format for glimpse in glimpses}
    layouts = {glimpse.layout: glimpse.name for glimpse in reversed(glimpses) if glimpse.layout}
    notes = [f"{name}: {layout}" for layout, name in reversed(layouts.items())]
    if not options.format and not options.raw:
        notes += _format_hint([file.name for file in files] + [glimpse.name for glimpse in glimpses])
    positional = not formats & {*WHOLE_FILES, "sequencefile"}
    if formats & {*OF_DICTS} and (named := [file for file in files if texts_in(file.name)]):
        options = replace(options, folder_types=folder_types(named, stored_schemas(named)))
    return FilePlan(files, options, tuple(notes), positional)


def folder_types(
    files: Sequence[InputFile], stored: Sequence[StoredSchema | None]
) -> tuple[tuple[str, StoredType], ...]:
    """Of the fields that their folders name: as their job had them, or else as the names suggest."""
    types = {name: StoredType(kind) for name, kind in inferred_types(file.name for file in files).items()}
    for schema in filter(None, dict.fromkeys(stored)):
        types |= {
            name: kind
            for name, kind in zip(schema.names, schema.types, strict=True)
            if name in schema.partition_by
        }
    return tuple(types.items())


def with_record_delimiter(delimiter: str, plan: InputPlan) -> InputPlan:
    """For Hadoop's property, which only bears on files of text."""
    if not isinstance(plan, FilePlan) or plan.options.format not in (None, "text"):
        raise UsageError(
            "textinputformat.record.delimiter cuts files of text, and this input is none; remove it"
        )
    return replace(plan, options=replace(plan.options, record_delimiter=delimiter))


def _format_hint(names: Iterable[str]) -> list[str]:
    for name in names:
        if format := _HINTS.get(inner_suffix(name)):
            return [f"{name} is read as lines of text; --format {format} gives the mapper parsed records"]
    return []


def _glimpse(
    file: InputFile, options: ReadOptions, task: TaskContext, within: Source | None = None
) -> _Glimpse:
    found = _Glimpse(file.name, options.format)
    # The job reports a fault, as it would for any other file.
    with suppress(TaskFailed), open_source(file, options, task, within) as source:
        source.most_unpacked = _MOST_GLIMPSED
        if is_archive(source, options):
            member = first_stored_member(source)
            return _glimpse(member, options, task, source.unpacked()) if member else found
        piece, name = FileRange(file, options, 0, file.size), format_of(options, source)
        found = _Glimpse(file.name, name)
        if name in DELIMITED and (layout := find_layout(piece, source)).names:
            return replace(found, layout=str(layout))
        if options.record_start:
            first = next(text.ChunkReader(piece, source).chunks(PEEK), None)
            if first and first.lines.count and not len(first.lines.matching(options.record_start)):
                lines = f"none of its first {first.lines.count:,} lines"
                return replace(
                    found, layout=f"record_start matches at the beginning of {lines}; .* skips ahead"
                )
    return found
