"""How many tasks a stage gets. Splits depend on the input alone; their packing follows the cluster."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from mr_magics.core.batch import Split
from mr_magics.programs.program import Programs
from mr_magics.shuffle.runs import KeyRange, Runs, balanced_ranges, partition_ranges, size_in_ranges

MOST_MAPS = 2000
"""Every reducer reads from every map, so beyond this number tasks grow instead."""

_LEAST_SPLIT, _USUAL_SPLIT = 2 << 20, 32 << 20
_FINEST_SPLIT = 128 << 10  # where starting a split costs next to nothing
_SMALL_SHARE = 4 << 20  # compiled code maps this much in the time that starting a task takes
_FEWEST_SPLITS = 64  # of an input that is large enough
_LEAST_TASK, _USUAL_TASK = 16 << 10, 128 << 20
_FILE_COST = 2 << 10  # opening a file takes as long as mapping this much
_MOST_REDUCER_ROUNDS = 4
_REDUCER_BYTES = 64 << 20
_LEAST_FOLDED_BYTES = 4 << 20


def default_split_size(total: int, is_cheap: bool = False, is_dear: bool = False) -> int:
    """By what starting a split costs."""
    least, count = _FINEST_SPLIT if is_cheap else _LEAST_SPLIT, _FEWEST_SPLITS // (4 if is_dear else 1)
    return max(_between(least, total / count, _USUAL_SPLIT), ceil(total / MOST_MAPS))


def pack(
    splits: Sequence[Split], threads: int, chosen_size: int | None, is_costly: bool = False
) -> list[list[Split]]:
    """Consecutive splits in tasks: for each thread a large one, and a small one that evens out the end.

    A large input has more, of equal size. There is one for each thread if a task itself `is_costly`,
    or if a small input can be shared evenly.
    """
    costs = [split.size + (0 if chosen_size else _FILE_COST) for split in splits]
    total = sum(costs)
    is_single = is_costly or (total < threads * _SMALL_SHARE and len(splits) >= 8 * threads)
    size = chosen_size or _between(_LEAST_TASK, total / (threads * (1 if is_single else 3)), _USUAL_TASK)
    size = max(size, ceil(total / MOST_MAPS))
    doubled = 0 if chosen_size or is_single or not _LEAST_TASK < size <= _USUAL_TASK // 2 else 2 * threads
    tasks: dict[int, list[Split]] = {}
    before = 0
    for split, cost in zip(splits, costs, strict=True):
        place = (before + cost // 2) // size
        tasks.setdefault(place // 2 if place < doubled else place, []).append(split)
        before += cost
    return list(tasks.values())


def fair_share(total: int, threads: int) -> float:
    """A split above this keeps one thread busy long after the others have ended."""
    return max(2 * _LEAST_SPLIT, 1.5 * total / threads)


def key_ranges(
    runs: Sequence[Runs], programs: Programs, chosen: int | None, threads: int, folded: bool
) -> list[tuple[KeyRange, int]]:
    """Each reducer's keys, and about how many bytes they are. `chosen` is the user's number of reducers."""
    samples = [sample for run in runs for sample in run.samples]
    count = chosen or programs.reducers
    if programs.shuffle.partitioned:
        ranges = partition_ranges(count or 1)
    elif count:
        ranges = balanced_ranges(samples, count)
    else:
        size = sum(run.file.size for run in runs if run.file)
        count = reducer_count(size, len({sample.key for sample in samples}), threads, folded)
        ranges = [keys for keys in balanced_ranges(samples, count) if keys.low < keys.high]
    return list(zip(ranges, size_in_ranges(samples, ranges), strict=True))


def reducer_count(size: int, distinct_samples: int, threads: int, folded: bool) -> int:
    """A reducer in Python may be slow on little data, so it gets every thread. Totals are quick."""
    if folded and size < _LEAST_FOLDED_BYTES:
        return 1
    rounds = min(ceil(size / (_REDUCER_BYTES * threads)), _MOST_REDUCER_ROUNDS)
    return max(1, min(rounds * threads, distinct_samples))


def _between(least: int, size: float, most: int) -> int:
    return min(max(ceil(size), least), most)
