"""Batches of records that a reader has as Python values, or as a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.columns import as_dicts, can_name_fields


class RecordBatch(Batch):
    """Records as the reader made them. It keeps no copy of one that a mapper changes."""

    def __init__(
        self, keys: list[Any], values: list[Any], line_of: Callable[[int], int | None] = lambda row: None
    ) -> None:
        self._keys, self._values, self._line_of = keys, values, line_of

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> list[Any]:
        return self._keys

    def values(self) -> list[Any]:
        return self._values

    def pair(self, row: int) -> tuple[Any, Any]:
        return self._keys[row], self._values[row]

    def line(self, row: int) -> int | None:
        return self._line_of(row)


class TableBatch(Batch):
    """Dict records with consecutive row numbers for keys, held field by field.

    A field is a column, or a sequence of values that no mapper can change.
    """

    declared: str | None = None  # the schema of the job that wrote its file, if that says

    def __init__(
        self,
        first: int,
        names: Sequence[str],
        fields: Sequence[pl.Series | Sequence[Any]],
        line_of: Callable[[int], int | None] = lambda row: None,
    ) -> None:
        self.rows = range(first, first + len(fields[0]))
        self.names, self.fields, self.line_of = names, fields, line_of
        self.has_columns = any(isinstance(field, pl.Series) for field in fields)

    def __len__(self) -> int:
        return len(self.rows)

    def keys(self) -> range:
        return self.rows

    def values(self) -> list[Any]:
        fields = [columns.decode(field) if isinstance(field, pl.Series) else field for field in self.fields]
        return as_dicts(self.names, fields, len(self))

    def key_column(self) -> pl.Series:
        return row_numbers(self.rows)

    def value_column(self) -> pl.Series:
        if not can_name_fields(self.names):
            return columns.pickled(self.values())
        return columns.dicts(dict(zip(self.names, map(_as_column, self.fields), strict=True)))

    def line(self, row: int) -> int | None:
        return self.line_of(row)


def _as_column(field: pl.Series | Sequence[Any]) -> pl.Series:
    return field if isinstance(field, pl.Series) else columns.encode(field)


def row_numbers(rows: range) -> pl.Series:
    return pl.int_range(rows.start, rows.stop, dtype=pl.Int64, eager=True)


def encode_records(values: Sequence[Any]) -> pl.Series:
    """Like `columns.encode`, but dicts with the same names in the same order become a Struct."""
    if set(map(type, values)) == {dict} and len(set(map(tuple, values))) == 1:
        names = list(values[0])
        if can_name_fields(names):
            fields = zip(*map(dict.values, values), strict=True)
            return columns.dicts(dict(zip(names, map(columns.encode, fields), strict=True)))
    return columns.encode(values)
