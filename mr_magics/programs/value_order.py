"""Secondary sort: the shuffle also orders each key's values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.programs.blame import failure_from, with_pair
from mr_magics.programs.signature import Function
from mr_magics.shuffle import slicing
from mr_magics.shuffle.keys import normal_key
from mr_magics.shuffle.spec import ShuffleSpec, SortColumn
from mr_magics.task import Task


@dataclass(frozen=True)
class ValueOrder:
    """Values, or what `rank` gives for them, sort as keys do."""

    rank: Function | None

    @property
    def shuffle(self) -> ShuffleSpec:
        return ShuffleSpec((SortColumn("key"), SortColumn("rank" if self.rank else "value")), group=1)

    def add_columns(self, pairs: pl.DataFrame, task: Task) -> pl.DataFrame:
        if not self.rank and columns.is_plain(pairs["value"].dtype):
            return pairs
        ranks = [self._ranks(piece, task) for piece in slicing.slices(pairs, task.limits.chunk)]
        return pairs.with_columns(rank=columns.stacked(ranks)) if self.rank else pairs

    def _ranks(self, pairs: pl.DataFrame, task: Task) -> pl.Series:
        task.check()
        ranks: list[Any] = []
        try:
            for value in columns.decode(pairs["value"]):
                ranks.append(normal_key(self.rank(value) if self.rank else value))
        except Exception as error:
            pair = columns.decode_pairs(pairs.slice(len(ranks), 1))[0]
            raise task.fail(with_pair(failure_from(error, "sort_values", self.rank), *pair)) from None
        return columns.encode(ranks)
