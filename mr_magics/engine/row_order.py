"""`order_by`: the order that the user wrote, as a shuffle."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.errors import Failure, UsageError, unknown_name
from mr_magics.formats.schema import Schema
from mr_magics.formats.table import to_table
from mr_magics.shuffle import ordering
from mr_magics.shuffle.keys import BadKey
from mr_magics.shuffle.spec import ShuffleSpec, SortColumn
from mr_magics.task import Task

_TERM = re.compile(r"(.+?)(?:\s+(asc|desc))?", re.IGNORECASE)


@dataclass(frozen=True)
class RowOrder:
    terms: tuple[SortColumn, ...]
    schema: Schema | None

    @classmethod
    def parse(cls, text: str, schema: Schema | None) -> RowOrder:
        names, terms = schema.names if schema else ("key", "value"), []
        for term in str(text).split(","):
            if not (found := _TERM.fullmatch(term.strip())):
                raise UsageError(f"order_by {text!r} has an empty term; write it as 'count DESC, word'")
            if found[1] not in names:
                hint = "" if schema else ", or name the columns with a schema"
                raise UsageError(f"{unknown_name('order_by column', found[1], names)}{hint}")
            terms.append(SortColumn(found[1], (found[2] or "").lower() == "desc"))
        return cls(tuple(terms), schema)

    def __str__(self) -> str:
        return ", ".join(f"{term.name} DESC" if term.descending else term.name for term in self.terms)

    @property
    def shuffle(self) -> ShuffleSpec:
        order = [
            column
            for i, term in enumerate(self.terms)
            for column in (SortColumn(f"missing {i}"), SortColumn(f"sort {i}", term.descending))
        ]
        return ShuffleSpec(tuple(order), group=len(order))

    def add_columns(self, pairs: pl.DataFrame, task: Task) -> pl.DataFrame:
        table, added = to_table(pairs, self.schema), []
        for i, term in enumerate(self.terms):
            column = _nan_as_none(table[term.name])
            added += [column.is_null().alias(f"missing {i}"), column.alias(f"sort {i}")]
        try:
            return ordering.sortable(pairs.hstack(added), self.shuffle.order)
        except BadKey as error:
            raise task.fail(Failure(f"order by {self}: {error}")) from None


def _nan_as_none(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float64:
        return column.fill_nan(None)
    if column.dtype != columns.PICKLED:
        return column
    rows = [None if _is_missing(value) else row for row, value in enumerate(columns.decode(column))]
    return column.gather(pl.Series(rows, dtype=pl.UInt32))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | Decimal | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own, without importing it
