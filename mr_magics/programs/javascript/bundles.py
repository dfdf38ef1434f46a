"""Shuffles a key's integers in bundles, as sorting and merging cost by the row.

No JavaScript reducer is known to be a sum, but this fold suits any: it keeps every value, in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from mr_magics.batch import Groups
from mr_magics.shuffle.fold import is_folded, record_counts

_LARGEST_BUNDLE = 1024  # so that a hot key still streams


class Bundles:
    def kind(self, pairs: pl.DataFrame) -> str | None:
        keys, values = pairs["key"].dtype, pairs["value"].dtype
        return f"integers by {keys}" if values == pl.Int64 and keys in (pl.String, pl.Int64) else None

    def apply(self, *frames: pl.DataFrame) -> pl.DataFrame:
        frame = pl.concat(frames)
        if is_folded(frame):
            return frame
        by_key = frame.group_by("key").agg("value")
        lengths = by_key["value"].list.len().to_numpy().astype(np.int64)
        bundles = -(-lengths // _LARGEST_BUNDLE)
        counts = np.full(bundles.sum(), _LARGEST_BUNDLE)
        counts[bundles.cumsum() - 1] = (lengths - 1) % _LARGEST_BUNDLE + 1
        numbers = pl.Series("number", np.repeat(np.arange(len(counts)), counts)).set_sorted()
        values = pl.DataFrame([numbers, by_key["value"].explode()]).group_by("number", maintain_order=True)
        keys = by_key["key"].gather(np.repeat(np.arange(len(lengths)), bundles))
        return pl.DataFrame({"key": keys, "count": counts, "bundle": values.agg("value")["value"]})


class _Opened(Sequence[pl.DataFrame]):
    def __init__(self, frames: Sequence[pl.DataFrame]) -> None:
        self._frames = frames

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        return self._frames[index]["bundle"].explode().to_frame("value")


def opened(batch: Groups) -> Groups:
    """With a row for each value again."""
    if not is_folded(batch.frames[0]):
        return batch
    return Groups(batch.keys, record_counts(batch), _Opened(batch.frames))
