"""Lets a reducer have a map's pairs in a smaller form. A folded frame has "count" for "value"."""

from __future__ import annotations

from typing import Protocol

import polars as pl

from mr_magics.batch import Groups
from mr_magics.shuffle.grouping import group_numbers


class ColumnFold(Protocol):
    def kind(self, pairs: pl.DataFrame) -> str | None:
        """What these values fold as, or `None` if they do not. Only frames of one kind fold together."""

    def apply(self, *frames: pl.DataFrame) -> pl.DataFrame:
        """Folded rows, in no order of keys. The frames are all folded, or none is."""


def is_folded(frame: pl.DataFrame) -> bool:
    return "value" not in frame


def record_counts(batch: Groups) -> pl.Series:
    """How many of the mapper's pairs each group stands for."""
    if not is_folded(batch.frames[0]):
        return batch.sizes
    if len(batch.frames) > 1:
        return pl.Series([sum(frame["count"].sum() for frame in batch.frames)])
    counts = batch.frames[0].select("count", group_numbers(batch).set_sorted())
    return counts.group_by("group", maintain_order=True).sum()["count"]
