"""The stable merge of sorted runs, in bounded memory."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from mr_magics import columns, counters
from mr_magics.limits import Limits
from mr_magics.shuffle import ordering, slicing
from mr_magics.shuffle.runs import Run
from mr_magics.shuffle.spool import Spool
from mr_magics.task import Task


def merge(runs: Sequence[Run], order: ordering.Order, task: Task) -> Iterator[pl.DataFrame]:
    """Sorted frames. Equal rows keep the order of their runs, and their order within a run."""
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


def _merge_to_disk(runs: Sequence[Run], order: ordering.Order, task: Task) -> Run:
    return runs[0] if len(runs) == 1 else run_on_disk(_merge_at_once(runs, order, task), task)


def run_on_disk(frames: Iterable[pl.DataFrame], task: Task) -> Run:
    """Sorted frames, kept in a temporary file."""
    spool, sizes = Spool(0, task.temp_folder), []
    for frame in frames:
        task.counters[counters.SPILLED_RECORDS] += frame.height
        for block in slicing.slices(frame, task.limits.block):
            spool.append(block)
            sizes.append(columns.size_of(block))
    return Run(spool, sum(sizes), max(sizes, default=0))


def _merge_at_once(runs: Sequence[Run], order: ordering.Order, task: Task) -> Iterator[pl.DataFrame]:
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
