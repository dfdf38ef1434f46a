"""Folds: counts, sums, minima and maxima, taken early wherever that is exact.

A folded frame has the columns "key" and "count" and one for each aggregate, in place of "value".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.shuffle import ordering
from mr_magics.shuffle.grouping import group_numbers
from mr_magics.shuffle.spec import BY_KEY


def is_folded(frame: pl.DataFrame) -> bool:
    return "value" not in frame


def record_counts(batch: Groups) -> pl.Series:
    """How many of the mapper's pairs each group stands for."""
    totals = Fold().totals(batch) if is_folded(batch.frames[0]) else None
    return batch.sizes if totals is None else totals["count"]


@dataclass(frozen=True)
class Fold:
    aggregates: frozenset[str] = frozenset()
    """Of "sum", "min" and "max". The count is always kept."""

    def kind(self, pairs: pl.DataFrame) -> str | None:
        """What these values fold as, or `None` if they do not. Only frames of one kind fold together."""
        if not self.aggregates:
            return "anything"
        values = pairs["value"]
        if values.has_nulls():
            return None
        if values.dtype == pl.Int64:
            return "integers"
        return "text" if values.dtype == pl.String and "sum" not in self.aggregates else None

    def fits(self, pairs: pl.DataFrame) -> bool:
        return self.kind(pairs) is not None

    def apply(self, *frames: pl.DataFrame) -> pl.DataFrame:
        """One folded row for each key as first seen, in no order. The frames are all folded, or none is."""
        if not self.aggregates and not is_folded(frames[0]):
            frames = tuple(frame.with_columns(value=None) for frame in frames)  # spares aligning them
        frame = ordering.concat(frames, BY_KEY.order)
        if frame["key"].dtype in (pl.String, pl.Int64):  # equal keys are then identical
            return frame.lazy().group_by("key").agg(self._reductions(frame)).collect(engine="streaming")
        by = [leaf.alias(f"by {i}") for i, leaf in enumerate(ordering.leaves(frame, "key"))]
        by = by or [pl.zeros(frame.height, eager=True).alias("by 0")]
        keys = [pl.col(name).first() for name in frame.columns if name.startswith("key")]
        names = [leaf.name for leaf in by]
        return frame.hstack(by).group_by(names).agg(*keys, *self._reductions(frame)).drop(names)

    def totals(self, batch: Groups) -> pl.DataFrame | None:
        """A row for each group, with "count" and the aggregates, or `None` if the values do not fold.

        A sum beyond 64 bits makes its column pickled, as `columns.encode` would.
        """
        if len(batch.frames) == 1:
            frame = batch.frames[0]
            if not is_folded(frame) and not self.fits(frame):
                return None
            grouped = frame.hstack([group_numbers(batch).set_sorted()]).group_by("group", maintain_order=True)
            return _narrowed(grouped.agg(self._reductions(frame)).drop("group"))
        return self._total_of_large_group(batch.frames)

    def _total_of_large_group(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame | None:
        kinds, parts = set(), []
        for frame in frames:
            kinds.add("folded" if is_folded(frame) else self.kind(frame))
            if None in kinds or len(kinds) > 1:
                return None
            parts.append(frame.select(self._reductions(frame)))
        return _narrowed(pl.concat(parts).select(self._reductions(parts[0])))

    def _reductions(self, frame: pl.DataFrame) -> list[pl.Expr]:
        if is_folded(frame):
            return [
                pl.col("count").sum(),
                *(getattr(pl.col(name), name)() for name in sorted(self.aggregates)),
            ]
        value = pl.col("value")
        first = {"sum": value.cast(pl.Int128).sum(), "min": value.min(), "max": value.max()}
        count = pl.len().cast(pl.Int64).alias("count")
        return [count, *(first[name].alias(name) for name in sorted(self.aggregates))]


def _narrowed(totals: pl.DataFrame) -> pl.DataFrame:
    if "sum" not in totals:
        return totals
    sums = totals["sum"].cast(pl.Int64, strict=False)
    return totals.with_columns(sum=columns.pickled(totals["sum"].to_list()) if sums.has_nulls() else sums)
