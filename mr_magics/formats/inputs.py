"""Files as a plan, and the plan as splits."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from mr_magics import columns
from mr_magics.batch import Split
from mr_magics.errors import TaskFailed
from mr_magics.formats.chunks import can_split
from mr_magics.formats.compression import compression_of, inner_suffix
from mr_magics.formats.csv_layout import find_layout
from mr_magics.formats.csv_scan import find_cuts
from mr_magics.formats.options import DELIMITED, ReadOptions
from mr_magics.formats.piece import Piece
from mr_magics.formats.plan import Dtypes, RunAll
from mr_magics.formats.records import can_name_fields, dict_dtype
from mr_magics.formats.sequencefile import sequencefile_dtypes
from mr_magics.formats.source import Source
from mr_magics.formats.splits import FileSplit, format_of
from mr_magics.storage.location import InputFile
from mr_magics.task import Task

HADOOP_BLOCK = 32 << 20
"""Standalone Hadoop's split. A Streaming command sees where splits start, so it gets no smaller ones."""

_HINTS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@dataclass(frozen=True)
class FilePlan:
    files: Sequence[InputFile]
    options: ReadOptions
    notes: tuple[str, ...]
    dtypes: Dtypes | None
    positional_keys: bool
    classes: frozenset[type] = frozenset()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        listing = uuid.uuid4().hex
        if self.options.raw and not self.options.split_size:
            split_size = max(split_size, HADOOP_BLOCK)
        files = [self._ranges(file, split_size, listing) for file in self.files]
        large = [ranges for ranges in files if len(ranges) > 1]
        if large and self.options.format in DELIMITED:
            for ranges, cuts in zip(large, find_cuts(large, run_all), strict=True):
                file = ranges[0].input
                ranges[:] = [
                    FileSplit(file, self.options, cut.start, cut.end, listing, cut.first_row, cut.layout)
                    for cut in cuts
                ]
        splits = [split for ranges in files for split in ranges]
        return [replace(split, number=i) if self.options.raw else split for i, split in enumerate(splits)]

    def _ranges(self, file: InputFile, size: int, listing: str) -> list[FileSplit]:
        path, options = file.location.path, self.options
        if (
            file.size <= size
            or options.format == "wholefile"
            or compression_of(path)
            or not can_split(options.codec_for(path))
        ):
            return [FileSplit(file, options, 0, file.size)]
        starts = range(0, file.size, size)
        return [FileSplit(file, options, start, min(start + size, file.size), listing) for start in starts]


@dataclass(frozen=True)
class _Glimpse:
    format: str | None
    dtypes: Dtypes | None
    layout: str | None = None


def plan_files(files: Sequence[InputFile], options: ReadOptions) -> FilePlan:
    """Looks into the first and the last file only."""
    filled = [file for file in files if file.size] or list(files)
    glimpses = {file.name: _glimpse(file, options) for file in filled[:1] + filled[1:][-1:]}
    formats = {glimpse.format for glimpse in glimpses.values()}
    dtypes = {glimpse.dtypes for glimpse in glimpses.values()}
    layouts = {glimpse.layout: name for name, glimpse in reversed(glimpses.items()) if glimpse.layout}
    notes = [f"{name}: {layout}" for layout, name in reversed(layouts.items())]
    if not options.format and not options.raw:
        notes += _format_hint(files)
    positional = not formats & {"wholefile", "sequencefile"}
    return FilePlan(files, options, tuple(notes), dtypes.pop() if len(dtypes) == 1 else None, positional)


def _format_hint(files: Sequence[InputFile]) -> list[str]:
    for file in files:
        if name := _HINTS.get(inner_suffix(file.name)):
            return [f"{file.name} is read as lines of text; --format {name} gives the mapper parsed records"]
    return []


def _glimpse(file: InputFile, options: ReadOptions) -> _Glimpse:
    piece = Piece(file, options, 0, file.size)
    try:
        with Source(file, Task()) as source:
            name = format_of(piece, source)
            if name not in DELIMITED:
                return _Glimpse(name, _dtypes(name, piece, source))
            layout = find_layout(piece, source)
    except TaskFailed:  # the job reports it, as it would for any other file
        return _Glimpse(options.format, None)
    named = can_name_fields(layout.names)
    values = dict_dtype(dict.fromkeys(layout.names, pl.String())) if named else columns.PICKLED
    return _Glimpse(name, (pl.Int64(), values), str(layout) if layout.names else None)


def _dtypes(name: str, piece: Piece, source: Source) -> Dtypes | None:
    if name == "parquet":
        from mr_magics.formats.parquet import parquet_dtypes

        return parquet_dtypes(source)
    if name == "sequencefile":
        return sequencefile_dtypes(piece, source)
    if name == "jsonl":
        return None
    return (
        pl.String() if name == "wholefile" else pl.Int64(),
        pl.Binary() if piece.options.raw else pl.String(),
    )
