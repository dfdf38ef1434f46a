"""Pairs or rows as one part file of an output folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import polars as pl
from xxhash import xxh3_64

from mr_magics.core import columns
from mr_magics.core.errors import UsageError, choice, unknown_name
from mr_magics.core.text import repeated
from mr_magics.formats.compression import BY_SUFFIX, COMPRESSIONS
from mr_magics.formats.partitions import folder_name
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.formats.schema.table import UNSEEN, ColumnKinds, named, refusal, to_table
from mr_magics.formats.write import csv, jsonl, text

OUTPUT_FORMATS = ("text", "csv", "jsonl", "parquet")
_PARQUET_COMPRESSIONS = ("snappy", "gzip", "zstd", "none")


@dataclass(frozen=True)
class WriteOptions:
    """The format "raw" is for Hadoop Streaming: bytes joined by `separator`, with nothing checked."""

    format: str | None = None
    compression: str | None = None
    separator: bytes | str = b"\t"
    partition_by: Any = ()  # becomes a tuple of names

    @classmethod
    def for_folder(
        cls, path: str, format: str | None, compression: str | None, partition_by: str | Sequence[str] | None
    ) -> WriteOptions:
        """Without a format, the folder's name may say."""
        suffix = re.search(r"\.(csv|jsonl|parquet)[/\\]*(?:\?|$)", path, re.IGNORECASE)
        return cls(format or (suffix and suffix[1]), compression, partition_by=partition_by)

    def __post_init__(self) -> None:
        if self.format != "raw":
            object.__setattr__(self, "format", choice("output format", self.format or "text", OUTPUT_FORMATS))
        object.__setattr__(self, "partition_by", _names(self.partition_by))
        if self.compression is None:
            return
        known = BY_SUFFIX.get("." + str(self.compression).lower().lstrip("."))
        name = known.name if known else self.compression
        if self.format == "parquet" and name in COMPRESSIONS and name not in _PARQUET_COMPRESSIONS:
            raise UsageError(f"Parquet has no {name}; choose from {', '.join(_PARQUET_COMPRESSIONS)}")
        choices = _PARQUET_COMPRESSIONS if self.format == "parquet" else (*COMPRESSIONS, "none")
        object.__setattr__(self, "compression", choice("compression", name, choices))

    @property
    def suffix(self) -> str:
        suffix = "" if self.format in ("text", "raw") else f".{self.format}"
        compression = COMPRESSIONS.get(self.compression or "none")
        return suffix + compression.suffixes[0] if compression and self.format != "parquet" else suffix

    def check_columns(self, schema: Schema | None) -> None:
        names = (schema or PAIR).names
        for name in self.partition_by:
            if name not in names:
                raise unknown_name("partition_by column", name, names)
        if len(names) == len(self.partition_by) and (names or self.format != "jsonl"):
            what = "partition_by leaves" if names else "the rows have"
            raise UsageError(f"{what} no column for the files to hold; add one")

    def stored_columns(self, schema: Schema | None) -> Schema | None:
        """Those that the files hold."""
        return (schema or PAIR).without(self.partition_by) if self.partition_by else schema


def _names(given: Any) -> tuple[str, ...]:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given or ()
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"partition_by: {given!r} is not a list of columns; write it as 'year, month'")
    if (twice := repeated(names)) is not None:
        raise UsageError(f"partition_by: {twice!r} appears twice")
    return tuple(names)


def write_part(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    options: WriteOptions,
    schema: Schema | None,
    kinds: ColumnKinds = UNSEEN,
    types: dict[str, Any] | None = None,
) -> str | None:
    """`kinds` and Parquet's `types` are of the whole result, so that all its parts are written alike.

    Parquet may pass over `frames` twice. The stream stays open. For JSON lines it returns their checksum.
    """
    if options.format == "parquet":
        from mr_magics.formats.write.parquet import write_parquet

        write_parquet(frames, stream, options.compression or "snappy", schema, kinds, types)
        return None
    compression = COMPRESSIONS.get(options.compression or "none")
    compressor = compression.compressor() if compression and compression.compressor else None
    checksum = xxh3_64() if options.format == "jsonl" else None
    for data in _blocks(frames, options, schema, kinds):
        if checksum:
            checksum.update(data)
        stream.write(compressor.compress(data) if compressor else data)
    if compressor:
        stream.write(compressor.flush())
    return checksum.hexdigest() if checksum else None


def _blocks(
    frames: Iterable[pl.DataFrame], options: WriteOptions, schema: Schema | None, kinds: ColumnKinds
) -> Iterator[bytes]:
    render: Callable[[pl.DataFrame], bytes]
    if options.format == "raw":
        gap = options.separator
        render = partial(text.raw_lines, separator=gap.encode() if isinstance(gap, str) else gap)
    elif options.format == "jsonl":
        render = partial(jsonl.json_lines, schema=schema)
    elif options.format == "csv":
        yield csv.csv_header((schema or PAIR).names)
        render = partial(csv.csv_lines, schema=schema, kinds=kinds)
    elif options.partition_by:  # see `with_folders`
        render = partial(text.text_lines, schema=None)
    else:
        render = partial(text.text_lines, schema=schema, keeps_keys=keeps_keys(schema, kinds))
    yield from (render(pairs) for pairs in frames if pairs.height)


def keeps_keys(schema: Schema | None, kinds: ColumnKinds) -> bool:
    """Whether text output spells out a missing key."""
    return bool(schema and (schema.types[0] or kinds.has_values(schema.names[0])))


def with_folders(pairs: pl.DataFrame, options: WriteOptions, schema: Schema | None) -> pl.DataFrame:
    """Rows without the columns of `partition_by`, and in the column "folder" the path that those make.

    For text, which takes no rows, each is a tuple with no key.
    """
    table, refuse = dict(named(to_table(pairs, schema))), refusal(pairs, "writer")
    folders = []
    for name in options.partition_by:
        column = table.pop(name)
        texts = (column if column.dtype == pl.Boolean else csv.cells(column, name, refuse)).cast(pl.String)
        distinct, names = texts.unique(), []
        for value in distinct:
            try:
                names.append(folder_name(name, value))
            except ValueError as error:
                row = (texts == value).arg_true()[0] if value is not None else 0
                raise refuse(row, f"Cannot partition by {name!r}: {error}. Shorten the value.") from None
        folders.append(pl.lit(texts.replace_strict(distinct, names, return_dtype=pl.String)))
    if options.format == "text":
        rows = columns.pair_frame(columns.nulls(pairs.height), columns.tuples(list(table.values())))
    else:
        rows = columns.pair_frame(columns.row_keys(pairs.height), columns.dicts(table))
    return rows.with_columns(folder=pl.concat_str(folders, separator="/"))
