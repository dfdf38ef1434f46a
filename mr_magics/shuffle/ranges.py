"""Cuts the key space among reducers, by the real size of what the maps wrote."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from mr_magics.shuffle.keys import sort_bytes

SAMPLES = 128
KEY_PREFIX = 256
"""Indexes and samples keep only this much of a key. Bounds are no longer, so comparisons still hold."""


class Sample(NamedTuple):
    key: bytes
    size: float  # the bytes that it stands for


class KeyRange(NamedTuple):
    """From `low` up to, but not including, `high`."""

    low: bytes = b""
    high: bytes = b"\xff" * (KEY_PREFIX + 1)

    def overlaps(self, first_key: bytes, last_key: bytes) -> bool:
        return self.low <= last_key and first_key < self.high and self.low < self.high


def _quantiles(samples: list[Sample], shares: Iterable[float]) -> list[bytes]:
    samples = sorted(samples)
    ends = list(accumulate(sample.size for sample in samples))
    return [samples[bisect.bisect_right(ends, share * ends[-1])].key for share in shares]


def thin(samples: list[Sample]) -> list[Sample]:
    if len(samples) <= SAMPLES:
        return samples
    size = sum(sample.size for sample in samples) / SAMPLES
    return [Sample(key, size) for key in _quantiles(samples, ((i + 0.5) / SAMPLES for i in range(SAMPLES)))]


def _between(bounds: list[bytes]) -> list[KeyRange]:
    everything = KeyRange()
    return [KeyRange(*ends) for ends in pairwise([everything.low, *bounds, everything.high])]


def balanced_ranges(samples: list[Sample], count: int) -> list[KeyRange]:
    """Exactly `count` ranges. A hot key leaves some of them empty."""
    shares = [i / count for i in range(1, count)]
    return _between(_quantiles(samples, shares) if samples else [b""] * len(shares))


def partition_ranges(count: int) -> list[KeyRange]:
    return _between([sort_bytes(partition) for partition in range(1, count)])


def size_in_ranges(samples: list[Sample], ranges: list[KeyRange]) -> list[int]:
    """An estimate of the bytes in each."""
    highs, sizes = [keys.high for keys in ranges], [0.0] * len(ranges)
    for sample in samples:
        sizes[bisect.bisect_right(highs, sample.key)] += sample.size
    return list(map(round, sizes))
