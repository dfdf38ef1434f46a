"""Turns sorted frames into batches of whole groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from mr_magics.batch import Groups
from mr_magics.shuffle import ordering, slicing
from mr_magics.shuffle.spec import BY_KEY
from mr_magics.shuffle.spool import Spool
from mr_magics.task import Task


class _OpenGroup:
    """The last group seen, which the next frame may continue."""

    def __init__(self, rows: pl.DataFrame, grouping: ordering.Order, task: Task) -> None:
        self.identity = ordering.row_key(rows, 0, grouping)
        self.key = rows["key"][:1]
        self.rows = Spool(task.limits.buffer // 4, task.temp_folder)
        self.rows.append(rows)

    def close(self) -> Groups:
        return Groups(self.key, pl.Series([sum(self.rows.heights)]), self.rows)


def groups(frames: Iterable[pl.DataFrame], grouping: ordering.Order, task: Task) -> Iterator[Groups]:
    last: _OpenGroup | None = None
    for frame in (piece for merged in frames for piece in slicing.slices(merged, task.limits.chunk)):
        starts = ordering.group_starts(frame, grouping)
        if last and ordering.row_key(frame, 0, grouping) == last.identity:
            starts = starts[1:]
            last.rows.append(frame[: starts[0]] if len(starts) else frame)
        if not len(starts):
            continue
        if last:
            yield last.close()
        if len(starts) > 1:
            whole = frame[starts[0] : starts[-1]]
            yield Groups(frame["key"].gather(starts[:-1]), pl.Series(np.diff(starts)), [whole])
        last = _OpenGroup(frame[starts[-1] :], grouping, task)
    if last:
        yield last.close()


def groups_by_key(pairs: pl.DataFrame, task: Task) -> Iterator[Groups]:
    """Of pairs that are in no order yet."""
    in_order = ordering.sort(ordering.sortable(pairs, BY_KEY.order), BY_KEY.order)
    return groups([in_order], BY_KEY.grouping, task)


def group_numbers(batch: Groups) -> pl.Series:
    """For each row of a batch that has one frame, the position of its group."""
    return pl.Series("group", np.repeat(np.arange(len(batch)), batch.sizes.to_numpy()))
