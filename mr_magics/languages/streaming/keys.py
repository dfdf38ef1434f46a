"""Hadoop's order and partitioning of keys, with its `-k2,2nr` options, as columns for the shuffle."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mr_magics.core.errors import UsageError
from mr_magics.core.task import Offsets, TaskContext
from mr_magics.languages.streaming.records import Hashes, Spans, as_bytes, java_hashes
from mr_magics.shuffle import buffers
from mr_magics.shuffle.ordering import PARTITION, ShuffleSpec, SortColumn

_POSITION = r"([1-9][0-9]{0,8})(?:\.([0-9]{1,9}))?([nr]*)"
_KEY = re.compile(rf"-k{_POSITION}(?:,{_POSITION})?")


_NOT_OF_A_NUMBER = ~np.isin(np.arange(256), list(b"-.0123456789"))


@dataclass(frozen=True)
class KeyField:
    """From a byte of one field to a byte of another, counting from 1. A 0 means the last."""

    first: int = 1
    first_byte: int = 1
    last: int = 0
    last_byte: int = 0
    numeric: bool = False
    reverse: bool = False

    def within(self, keys: Spans, separator: bytes) -> tuple[Offsets, Offsets]:
        """Its range in each key. Where the key is too short to have it, both are the key's end."""

        def field_start(number: int) -> Offsets:
            return keys.starts if number == 1 else keys.separator(separator, number - 1) + len(separator)

        starts, ends = np.minimum(field_start(self.first) + self.first_byte - 1, keys.ends), keys.ends
        if self.last_byte:
            ends = np.minimum(field_start(self.last) + self.last_byte, ends)
        elif self.last:
            ends = keys.separator(separator, self.last)
        return starts, np.maximum(starts, ends)


def parse_key_fields(options: str) -> tuple[KeyField, ...]:
    """A lone `-n` or `-r` applies to each field that has neither."""
    fields, flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if re.fullmatch(r"-[nr]+", word):
            flags += word
        elif (found := _KEY.fullmatch(word)) and int(found[2] or 1):
            first, first_byte, last, last_byte = (int(found[group] or 0) for group in (1, 2, 4, 5))
            fields.append((KeyField(first, first_byte or 1, last, last_byte), found[3] + (found[6] or "")))
        else:
            raise UsageError(f"{word!r} is not -n, -r or a key such as -k2,2nr or -k1.3,1.4")
    return tuple(
        replace(field, numeric="n" in (own or flags), reverse="r" in (own or flags))
        for field, own in fields or ([(KeyField(), "")] if flags else [])
    )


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

    def add_columns(self, pairs: pl.DataFrame, task: TaskContext) -> pl.DataFrame:
        if self.reducers == 1 and not self.compared:
            return pairs
        pieces = buffers.slices(pairs.select("key"), task.limits.chunk)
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
