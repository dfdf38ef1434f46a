"""The stable merge of sorted runs, in bounded memory, and the batches of whole groups that come out of it."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Groups
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.shuffle import buffers, ordering
from mr_magics.shuffle.buffers import Spool
from mr_magics.shuffle.ordering import BY_KEY
from mr_magics.shuffle.runs import Run


def merge(runs: Sequence[Run], order: ordering.Order, task: TaskContext) -> Iterator[pl.DataFrame]:
    """Sorted frames. Equal rows keep the order of their runs, and their order within a run.

    It is `heapq.merge`, a frame at a time. Too many runs to read at once are first merged in sets, on disk.

    >>> def run(*rows):
    ...     return Run([pl.DataFrame(rows, ["key", "value"], orient="row")], size=100, largest_frame=100)
    >>> runs = [run(("be", 1), ("to", 2)), run(("be", 3), ("or", 4))]
    >>> pl.concat(merge(runs, BY_KEY.order, TaskContext())).rows()
    [('be', 1), ('be', 3), ('or', 4), ('to', 2)]
    """
    while len(sets := _mergeable_sets(runs, task.limits)) > 1:
        task.counters[counters.MERGE_PASSES] += 1
        runs = [_merge_to_disk(neighbours, order, task) for neighbours in sets]
    return _merge_at_once(runs, order, task)


def _mergeable_sets(runs: Sequence[Run], limits: Limits) -> list[list[Run]]:
    """Neighbouring runs, as many at a time as can each have a frame in memory."""
    if sum(run.size for run in runs) <= limits.buffer // 2:
        return [list(runs)]
    sets: list[list[Run]] = [[]]
    held = 0
    for run in runs:
        if len(sets[-1]) >= 2 and (
            len(sets[-1]) >= limits.fan_in or held + run.largest_frame > limits.buffer
        ):
            sets.append([])
            held = 0
        sets[-1].append(run)
        held += run.largest_frame
    return sets


def _merge_to_disk(runs: Sequence[Run], order: ordering.Order, task: TaskContext) -> Run:
    return runs[0] if len(runs) == 1 else run_on_disk(_merge_at_once(runs, order, task), task)


def run_on_disk(frames: Iterable[pl.DataFrame], task: TaskContext) -> Run:
    """Sorted frames, kept in a temporary file."""
    spool, sizes = Spool(0, task.temp_folder), []
    for frame in frames:
        task.counters[counters.SPILLED_RECORDS] += frame.height
        for block in buffers.slices(frame, task.limits.block):
            spool.append(block)
            sizes.append(columns.size_of(block))
    return Run(spool, sum(sizes), max(sizes, default=0))


def _merge_at_once(runs: Sequence[Run], order: ordering.Order, task: TaskContext) -> Iterator[pl.DataFrame]:
    """Read on in whichever run lags, then sort all that no unread row can precede."""
    readers = [iter(run.frames) for run in runs]
    held: list[list[pl.DataFrame]] = [[] for _ in runs]
    frontier = [(b"", number) for number in range(len(runs))]  # each open run's last key read
    while frontier:
        task.check()
        room = task.limits.buffer // 4
        while frontier and (room > 0 or not frontier[0][0]):
            _, number = heapq.heappop(frontier)
            if (frame := next(readers[number], None)) is not None:
                held[number].append(frame)
                room -= columns.size_of(frame)
                heapq.heappush(frontier, (ordering.row_key(frame, frame.height - 1, order), number))
        if ready := _take_ready(held, frontier[0] if frontier else None, order):
            yield ordering.sort(ordering.concat(ready, order), order)


def _take_ready(
    held: list[list[pl.DataFrame]], bound: tuple[bytes, int] | None, order: ordering.Order
) -> list[pl.DataFrame]:
    ready: list[pl.DataFrame] = []
    for number, frames in enumerate(held):
        rest = []
        if frames and bound:
            # Only a run's newest frame can reach past the bound. Ties wait for the earlier runs.
            last = frames.pop()
            count = ordering.rows_before(last, bound[0], order, inclusive=number <= bound[1])
            frames += [last[:count]] if count else []
            rest = [last[count:]] if count < last.height else []
        ready += frames
        held[number] = rest
    return ready


class _OpenGroup:
    """The last group seen, which the next frame may continue."""

    def __init__(self, rows: pl.DataFrame, grouping: ordering.Order, task: TaskContext) -> None:
        self.identity = ordering.row_key(rows, 0, grouping)
        self.key = rows["key"][:1]
        self.rows = Spool(task.limits.buffer // 4, task.temp_folder)
        self.rows.append(rows)

    def close(self) -> Groups:
        return Groups(self.key, pl.Series([sum(self.rows.heights)]), self.rows)


def groups(frames: Iterable[pl.DataFrame], grouping: ordering.Order, task: TaskContext) -> Iterator[Groups]:
    """`itertools.groupby` for sorted frames. A group may span frames, and a large one waits on disk.

    >>> frames = [pl.DataFrame({"key": ["a", "b", "c"]}), pl.DataFrame({"key": ["c", "d"]})]
    >>> for batch in groups(frames, BY_KEY.grouping, TaskContext()):
    ...     print(batch.keys.to_list(), batch.sizes.to_list())
    ['a', 'b'] [1, 1]
    ['c'] [2]
    ['d'] [1]
    """
    last: _OpenGroup | None = None
    for frame in (rows for merged in frames for rows in buffers.slices(merged, task.limits.chunk)):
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


def groups_by_key(pairs: pl.DataFrame, task: TaskContext) -> Iterator[Groups]:
    """Of pairs that are in no order yet."""
    in_order = ordering.sort(ordering.sortable(pairs, BY_KEY.order), BY_KEY.order)
    return groups([in_order], BY_KEY.grouping, task)


def group_numbers(batch: Groups) -> pl.Series:
    """For each row of a batch that has one frame, the position of its group."""
    return pl.Series("group", np.repeat(np.arange(len(batch)), batch.sizes.to_numpy()))


class ColumnFold(Protocol):
    """Turns pairs into one row of totals for each key. Such a row has a "count" in place of a "value"."""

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
