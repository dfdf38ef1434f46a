"""Batches of records that a reader has as Python values, or as a table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch

LineOf = Callable[[int], int | None]


class RecordBatch(Batch):
    def __init__(self, keys: Sequence[Any], values: list[Any], line_of: LineOf = lambda row: None) -> None:
        self._keys, self._values, self._line_of = keys, values, line_of

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> Sequence[Any]:
        return self._keys

    def values(self) -> list[Any]:
        return self._values

    def value_column(self) -> pl.Series:
        return encode_records(self._values)

    def line(self, row: int) -> int | None:
        return self._line_of(row)


class TableBatch(RecordBatch):
    """Dict records with consecutive row numbers for keys, held as one column for each field."""

    def __init__(self, first: int, fields: Mapping[str, pl.Series], line_of: LineOf) -> None:
        self.rows = range(first, first + len(next(iter(fields.values()))))
        super().__init__(self.rows, [], line_of)
        self.fields = fields

    def __len__(self) -> int:
        return len(self.rows)

    def values(self) -> list[Any]:
        return as_dicts(list(self.fields), [field.to_list() for field in self.fields.values()], len(self))

    def key_column(self) -> pl.Series:
        return row_numbers(self.rows)

    def value_column(self) -> pl.Series:
        return columns.dicts(self.fields)


def row_numbers(rows: range) -> pl.Series:
    return pl.int_range(rows.start, rows.stop, dtype=pl.Int64, eager=True)


def as_dicts(names: Sequence[Any], fields: Sequence[Sequence[Any]], count: int) -> list[Any]:
    rows = zip(*fields, strict=True) if fields else repeat((), count)
    return list(map(dict, map(zip, repeat(names), rows)))


def can_name_fields(names: Sequence[Any]) -> bool:
    """Whether a dict with these keys can be a Struct."""
    return bool(names) and all(type(name) is str and name.isprintable() for name in names)


def encode_records(values: Sequence[Any]) -> pl.Series:
    """Like `columns.encode`, but dicts with the same names in the same order become a Struct."""
    if set(map(type, values)) == {dict} and len(set(map(tuple, values))) == 1:
        names = list(values[0])
        if can_name_fields(names):
            fields = zip(*map(dict.values, values), strict=True)
            return columns.dicts(dict(zip(names, map(columns.encode, fields), strict=True)))
    return columns.encode(values)


def dict_dtype(fields: Mapping[str, pl.DataType]) -> pl.DataType:
    return pl.Struct({columns.FIELD_PREFIX + name: dtype for name, dtype in fields.items()})
