"""Files as a plan, and the plan as splits."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from mr_magics.batch import Split
from mr_magics.errors import TaskFailed
from mr_magics.formats import signatures
from mr_magics.formats.archives import first_stored_member, members_of
from mr_magics.formats.chunks import PEEK, can_split
from mr_magics.formats.compression import compression_in, inner_suffix
from mr_magics.formats.csv_layout import find_layout
from mr_magics.formats.csv_scan import find_cuts
from mr_magics.formats.options import DELIMITED, WHOLE_FILES, ReadOptions
from mr_magics.formats.piece import Piece
from mr_magics.formats.plan import RunAll
from mr_magics.formats.source import Member, Source
from mr_magics.formats.splits import FileSplit, format_of, is_archive, open_source
from mr_magics.limits import Limits
from mr_magics.storage.listing import ARCHIVE_NAME
from mr_magics.storage.location import InputFile, concurrently
from mr_magics.task import Task

HADOOP_BLOCK = 32 << 20
"""Standalone Hadoop's split. A Streaming command sees where splits start, so it gets no smaller ones."""

_WORTH_A_SCAN = 2 << 20
_FEW_FILES = 64  # among more, a small archive is not worth sharing out
_MOST_GLIMPSED = 8 << 20  # bytes to unpack for a forecast
_HINTS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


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

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        options, listing = self.options, uuid.uuid4().hex
        if options.raw and not options.split_size:
            split_size = max(split_size, HADOOP_BLOCK)
        if options.format in DELIMITED and not options.split_size:
            split_size = max(split_size, _WORTH_A_SCAN)
        files = [
            [FileSplit(file, options, *span, listing) for span in _spans(file.size, split_size)]
            if can_be_cut
            else [FileSplit(file, options, 0, file.size)]
            for file, can_be_cut in self._survey(split_size, run_all)
        ]
        large = [ranges for ranges in files if len(ranges) > 1]
        if large and options.format in DELIMITED:
            for ranges, cuts in zip(large, find_cuts(large, run_all), strict=True):
                file = ranges[0].input
                ranges[:] = [
                    FileSplit(file, options, cut.start, cut.end, listing, cut.first_row, cut.layout)
                    for cut in cuts
                ]
        splits = [split for ranges in files for split in ranges]
        return [replace(split, number=i) if options.raw else split for i, split in enumerate(splits)]

    def _survey(self, split_size: int, run_all: RunAll) -> list[tuple[InputFile, bool]]:
        """Each file, and whether to cut it. It opens only those that workers might share.

        An archive gives way to its members, unless it is itself compressed: then its reader finds them.
        """
        options, few = self.options, len(self.files) <= _FEW_FILES
        likely = [
            file for file in self.files if file.size > split_size or (few and ARCHIVE_NAME.search(file.name))
        ]
        forms = dict(zip(likely, concurrently(partial(_form, options), likely), strict=True))
        archives = [file for file, form in forms.items() if form == "archive"]
        calls: list[Callable[[Task], Any]] = [
            partial(_members, file, options, split_size) for file in archives
        ]
        members = dict(zip(archives, run_all(calls), strict=True)) if calls else {}
        if not forms:
            return [(file, False) for file in self.files]
        return [
            found
            for file in self.files
            for found in members.get(file) or [(file, forms.get(file) == "ranges")]
        ]


def _spans(length: int, size: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + size, length)) for start in range(0, max(length, 1), size))


def _form(options: ReadOptions, file: InputFile) -> Literal["archive", "ranges", "whole"]:
    """How workers can share it. Nothing is expanded to find out."""
    with suppress(TaskFailed, OSError), open_source(file, options, Task()) as source:  # the job reports it
        head = source.read(0, signatures.HEAD)
        if (isinstance(file, Member) and file.packing) or compression_in(
            head, signatures.kind_of(head), file.path
        ):
            return "whole"
        if is_archive(source, options):
            return "archive"
        codecs = options.codec_for(file.path), signatures.marked_codec(head) or "utf-8"
        if options.format not in WHOLE_FILES and all(map(can_split, codecs)):
            return "ranges"
    return "whole"


def _members(
    archive: InputFile, options: ReadOptions, split_size: int, task: Task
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
    task = Task(limits=Limits(buffer=8 * PEEK))
    glimpses = [_glimpse(file, options, task) for file in dict.fromkeys(filled[:1] + filled[-1:])]
    formats = {glimpse.format for glimpse in glimpses}
    layouts = {glimpse.layout: glimpse.name for glimpse in reversed(glimpses) if glimpse.layout}
    notes = [f"{name}: {layout}" for layout, name in reversed(layouts.items())]
    if not options.format and not options.raw:
        notes += _format_hint([file.name for file in files] + [glimpse.name for glimpse in glimpses])
    positional = not formats & {*WHOLE_FILES, "sequencefile"}
    return FilePlan(files, options, tuple(notes), positional)


def _format_hint(names: Iterable[str]) -> list[str]:
    for name in names:
        if format := _HINTS.get(inner_suffix(name)):
            return [f"{name} is read as lines of text; --format {format} gives the mapper parsed records"]
    return []


def _glimpse(file: InputFile, options: ReadOptions, task: Task, within: Source | None = None) -> _Glimpse:
    found = _Glimpse(file.name, options.format)
    # The job reports a fault, as it would for any other file.
    with suppress(TaskFailed), open_source(file, options, task, within) as source:
        source.most_unpacked = _MOST_GLIMPSED
        if is_archive(source, options):
            member = first_stored_member(source)
            return _glimpse(member, options, task, source.unpacked()) if member else found
        piece, name = Piece(file, options, 0, file.size), format_of(options, source)
        found = _Glimpse(file.name, name)
        if name in DELIMITED and (layout := find_layout(piece, source)).names:
            return replace(found, layout=str(layout))
    return found
