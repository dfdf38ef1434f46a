"""`take`: the first rows as they come, or the best in an order without sorting them all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from mr_magics import columns
from mr_magics.engine.row_order import RowOrder
from mr_magics.shuffle import ordering
from mr_magics.shuffle.buffer import FrameBuffer
from mr_magics.shuffle.merge import merge, run_on_disk
from mr_magics.shuffle.runs import Run
from mr_magics.task import Task


@dataclass(frozen=True)
class Head:
    """The first `count` rows, in the given order or else as they come."""

    count: int
    order: RowOrder | None = None

    def __str__(self) -> str:
        return f"order by {self.order}, take {self.count:,}" if self.order else f"take {self.count:,}"

    def collector(self, task: Task) -> BestRows:
        assert self.order
        return BestRows(self.count, self.order, task)


class BestRows:
    """Keeps the first rows in an order, holding few more than those. What is still too much goes to disk."""

    def __init__(self, count: int, order: RowOrder, task: Task) -> None:
        self._count, self._order, self._task = count, order, task
        self._held = FrameBuffer(task.limits)
        self._runs: list[Run] = []

    def add(self, pairs: pl.DataFrame) -> None:
        held, limits = self._held, self._task.limits
        held.add(self._order.add_columns(pairs, self._task))
        if held.size > (limits.chunk if held.height > 2 * self._count else limits.buffer // 2):
            best = self._best()
            if columns.size_of(best) > limits.buffer // 4:
                self._runs.append(run_on_disk([best], self._task))
            else:
                held.add(columns.compact(best))

    def rows(self) -> Iterator[pl.DataFrame]:
        frames: Iterable[pl.DataFrame] = [self._best()] if self._held else []
        if self._runs:
            frames = merge(
                [*self._runs, run_on_disk(frames, self._task)], self._order.shuffle.order, self._task
            )
        wanted = self._count
        for frame in frames:
            yield frame[:wanted].select("key", "value")
            if (wanted := wanted - frame.height) <= 0:
                return

    def _best(self) -> pl.DataFrame:
        order = self._order.shuffle.order
        return ordering.sort(ordering.concat(self._held.drain(), order), order)[: self._count]
