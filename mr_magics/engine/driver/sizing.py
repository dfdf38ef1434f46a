"""How many tasks a stage gets. Splits depend on the input alone; their packing follows the cluster."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from math import ceil, log2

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
_FEWEST_KEPT, _LARGEST_KEPT = 8, 64 << 20
_FILE_COST = 2 << 10  # opening a file takes as long as mapping this much
_MOST_REDUCER_ROUNDS = 4
_REDUCER_BYTES = 64 << 20
_LEAST_FOLDED_BYTES = 4 << 20


def default_split_size(total: int, is_cheap: bool) -> int:
    """Finer if starting a split `is_cheap`."""
    least = _FINEST_SPLIT if is_cheap else _LEAST_SPLIT
    return max(_between(least, total / _FEWEST_SPLITS, _USUAL_SPLIT), ceil(total / MOST_MAPS))


def steady_split_size(total: int, starts_slowly: bool) -> int:
    """For a mapper that sees where splits begin: a power of two, so that one more file seldom changes it."""
    count = _FEWEST_SPLITS // (4 if starts_slowly else 1)
    usual = 1 << round(log2(_between(_LEAST_SPLIT, total / count, _USUAL_SPLIT)))
    return max(usual, 1 << (total // MOST_MAPS).bit_length())


def costs_of(splits: Sequence[Split], is_size_chosen: bool) -> list[int]:
    return [split.size + (0 if is_size_chosen else _FILE_COST) for split in splits]


def shares(costs: Sequence[int], size: int, doubled: int = 0) -> list[tuple[int, int]]:
    """Stretches that cost about `size` each. Those of the first `doubled` sizes cost twice that.

    >>> shares([4, 4, 4, 4, 4, 4], 8), shares([4, 4, 4, 4, 4, 4], 8, doubled=2)
    ([(0, 2), (2, 4), (4, 6)], [(0, 4), (4, 6)])
    """
    places = (
        (before + cost // 2) // size
        for before, cost in zip(accumulate(costs, initial=0), costs, strict=False)
    )
    tasks = groupby(place // 2 if place < doubled else place for place in places)
    return list(pairwise(accumulate((len(list(its)) for _, its in tasks), initial=0)))


def pack(
    splits: Sequence[Split], threads: int, chosen_size: int | None, is_costly: bool = False
) -> list[list[Split]]:
    """Consecutive splits in tasks: for each thread a large one, and a small one that evens out the end.

    A large input has more, of equal size. There is one for each thread if a task itself `is_costly`,
    or if a small input can be shared evenly.
    """
    costs = costs_of(splits, bool(chosen_size))
    total = sum(costs)
    is_single = is_costly or (total < threads * _SMALL_SHARE and len(splits) >= 8 * threads)
    size = chosen_size or _between(_LEAST_TASK, total / (threads * (1 if is_single else 3)), _USUAL_TASK)
    size = max(size, ceil(total / MOST_MAPS))
    doubled = 0 if chosen_size or is_single or not _LEAST_TASK < size <= _USUAL_TASK // 2 else 2 * threads
    return [list(splits[first:last]) for first, last in shares(costs, size, doubled)]


def size_to_keep(costs: Sequence[int], kept: int, threads: int, is_costly: bool) -> int:
    """Of a task whose work is kept, beside `kept` bytes that need none.

    The input is in more tasks than speed asks for, so that a changed file or a crash voids little.
    """
    total = max(1, sum(costs))
    whole = total + kept
    count = max(_FEWEST_KEPT, min(3 * threads, whole // _LEAST_TASK), whole / _LARGEST_KEPT) * total / whole
    rounds = 1 if is_costly else ceil(count / threads)
    return ceil(total / min(rounds * threads, MOST_MAPS))


def evened(total: int, size: int) -> int:
    """The size nearest to this one that leaves no remainder."""
    return ceil(total / max(1, round(total / size)))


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
