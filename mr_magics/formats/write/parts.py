"""Pairs as one part file of an output folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import polars as pl

from mr_magics.core.errors import UsageError, choice
from mr_magics.formats.compression import BY_SUFFIX, COMPRESSIONS
from mr_magics.formats.schema.fields import Schema
from mr_magics.formats.schema.table import ColumnKinds, has_values
from mr_magics.formats.write import text

OUTPUT_FORMATS = ("text", "jsonl", "parquet")
_PARQUET_COMPRESSIONS = ("snappy", "gzip", "zstd", "none")


@dataclass(frozen=True)
class WriteOptions:
    """The format "raw" is for Hadoop Streaming: bytes joined by `separator`, with nothing checked."""

    format: str | None = None
    compression: str | None = None
    separator: bytes | str = b"\t"

    def __post_init__(self) -> None:
        if self.format != "raw":
            object.__setattr__(self, "format", choice("output format", self.format or "text", OUTPUT_FORMATS))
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
        if self.format == "parquet":
            return ".parquet"
        compression = COMPRESSIONS.get(self.compression or "none")
        return (".jsonl" if self.format == "jsonl" else "") + (compression.suffixes[0] if compression else "")


def write_part(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    options: WriteOptions,
    schema: Schema | None,
    kinds: ColumnKinds = frozenset(),
    types: dict[str, Any] | None = None,
) -> None:
    """`kinds` and Parquet's `types` are of the whole result, so that all its parts are written alike.

    Parquet may pass over `frames` twice. The stream stays open.
    """
    if options.format == "parquet":
        from mr_magics.formats.write.parquet import write_parquet

        write_parquet(frames, stream, options.compression or "snappy", schema, kinds, types)
        return
    compression = COMPRESSIONS.get(options.compression or "none")
    compressor = compression.compressor() if compression and compression.compressor else None
    render = _renderer(options, schema, kinds)
    for pairs in frames:
        if pairs.height:
            stream.write(compressor.compress(render(pairs)) if compressor else render(pairs))
    if compressor:
        stream.write(compressor.flush())


def _renderer(
    options: WriteOptions, schema: Schema | None, kinds: ColumnKinds
) -> Callable[[pl.DataFrame], bytes]:
    if options.format == "raw":
        gap = options.separator
        return partial(text.raw_lines, separator=gap.encode() if isinstance(gap, str) else gap)
    if options.format == "jsonl":
        return partial(text.json_lines, schema=schema)
    keeps_keys = bool(schema and (schema.types[0] or has_values(schema.names[0], kinds)))
    return partial(text.text_lines, schema=schema, keeps_keys=keeps_keys)
