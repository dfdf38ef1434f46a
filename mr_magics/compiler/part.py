"""Some records of a batch, with the columns that a plan reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch


class Part(Batch):
    def __init__(self, batch: Batch, inputs: dict[str, pl.Series], start: int, count: int) -> None:
        self._batch, self.start = batch, start
        self.inputs = {name: column.slice(start, count) for name, column in inputs.items()}

    def __len__(self) -> int:
        return len(self.inputs["value"])

    def keys(self) -> Sequence[Any]:
        return columns.decode(self.inputs["key"])

    def values(self) -> list[Any]:
        return columns.decode(self.inputs["value"])

    def value_column(self) -> pl.Series:
        return self.inputs["value"]

    def pair(self, row: int) -> tuple[Any, Any]:
        return self._batch.pair(self.start + row)

    def file_of(self, row: int) -> str | None:
        return self._batch.file_of(self.start + row)

    def line(self, row: int) -> int | None:
        return self._batch.line(self.start + row)
