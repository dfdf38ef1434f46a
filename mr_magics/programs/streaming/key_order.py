"""Hadoop's order and partitioning of keys, as columns for the shuffle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from mr_magics.formats.lines import Offsets
from mr_magics.programs.streaming.key_fields import KeyField
from mr_magics.programs.streaming.records import as_bytes
from mr_magics.programs.streaming.spans import Hashes, Spans, java_hashes
from mr_magics.shuffle import slicing
from mr_magics.shuffle.spec import PARTITION, ShuffleSpec, SortColumn
from mr_magics.task import Task

_NOT_OF_A_NUMBER = ~np.isin(np.arange(256), list(b"-.0123456789"))


@dataclass(frozen=True)
class KeyOrder:
    """Without `compared` keys sort by their bytes. `hashed` is `None` for Hadoop's default partitioner."""

    reducers: int = 1
    compared: tuple[KeyField, ...] = ()
    hashed: tuple[KeyField, ...] | None = None
    separator: bytes = b"\t"

    @property
    def shuffle(self) -> ShuffleSpec:
        order = [SortColumn(PARTITION)] if self.reducers > 1 else []
        for place, field in enumerate(self.compared):
            order.append(SortColumn(f"field {place}", field.reverse))
            if field.numeric:
                order.append(SortColumn(f"positive {place}", field.reverse))
                order.append(SortColumn(f"negative {place}", not field.reverse))
        order += [] if self.compared else [SortColumn("key")]
        return ShuffleSpec(tuple(order), len(order))

    def add_columns(self, pairs: pl.DataFrame, task: Task) -> pl.DataFrame:
        if self.reducers == 1 and not self.compared:
            return pairs
        pieces = slicing.slices(pairs.select("key"), task.limits.chunk)
        return pairs.hstack(pl.concat(self._columns(piece["key"]) for piece in pieces))

    def _columns(self, column: pl.Series) -> pl.DataFrame:
        keys = Spans.of(as_bytes(column))
        added: dict[str, pl.Series] = {}
        if self.reducers > 1:
            offsets = column.dtype == pl.Int64 and self.hashed is None  # they are a LongWritable
            hashes = column.to_numpy().astype(np.uint32) if offsets else self._hashes(keys)
            added[PARTITION] = pl.Series(((hashes & 0x7FFFFFFF) % self.reducers).astype(np.int64))
        for place, field in enumerate(self.compared):
            starts, ends = field.within(keys, self.separator)
            if field.numeric:
                rank, added[f"positive {place}"], added[f"negative {place}"] = _numbers(keys, starts, ends)
            else:
                rank = keys.cut(starts, ends)
            added[f"field {place}"] = rank.scatter(np.flatnonzero(starts == keys.ends), None)
        return pl.DataFrame(added)

    def _hashes(self, keys: Spans) -> Hashes:
        hashes = np.full(len(keys.starts), self.hashed is None, np.uint32)
        if self.hashed is None:
            return java_hashes(keys.codes.view(np.int8), keys.starts, keys.ends, hashes)
        text = keys.data.decode(errors="replace")  # this partitioner takes the key as a Java string
        if not self.hashed:
            units = np.frombuffer(text.encode("utf-16-le"), "<u2")
            ends = np.flatnonzero(units == ord("\n"))
            return java_hashes(units, np.append(0, ends[:-1] + 1), ends, hashes)
        keys = Spans(text.encode())
        for field in self.hashed:
            hashes = java_hashes(keys.codes.view(np.int8), *field.within(keys, self.separator), hashes)
        return hashes


def _numbers(keys: Spans, starts: Offsets, ends: Offsets) -> list[pl.Series]:
    """Each range's leading decimal, exactly: its sign and length, and its digits under that sign."""
    stops = np.flatnonzero(_NOT_OF_A_NUMBER[keys.codes])
    text = keys.cut(starts, np.minimum(stops[np.searchsorted(stops, starts)], ends)).cast(pl.String)
    parts = text.str.extract_groups(r"^(?<sign>-?)0*(?<whole>[0-9]*)\.?(?<fraction>[0-9]*)").struct.unnest()
    digits = pl.col("whole") + pl.col("fraction").str.strip_chars_end("0")
    negative = pl.col("sign") == "-"
    length = (pl.col("whole").str.len_bytes().cast(pl.Int64) + 1) * (digits != "")
    return parts.select(
        length=pl.when(negative).then(-length).otherwise(length),
        positive=pl.when(negative).then(pl.lit("")).otherwise(digits),
        negative=pl.when(negative).then(digits).otherwise(pl.lit("")),
    ).get_columns()
