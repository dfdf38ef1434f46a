"""Jobs far larger than their 512 MB workers: `python -m benchmarks.memory`.

With one attempt allowed, a worker's restart would fail the run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import mr_magics as mr
from benchmarks.measure import CORES, PeakMemory, Targets, best_of, print_table, same
from benchmarks.records import RECORD_BYTES, sort_records

Pairs = Iterator[tuple[Any, Any]]
LIMIT_MB = 512


def by_prefix(offset: int, line: str) -> Pairs:
    yield line[:4], line[4:]


def characters(key: str, texts: Sequence[str]) -> Pairs:
    yield key, len("".join(texts)) + len(key) * len(texts)


def flood(position: int, count: int) -> Pairs:
    for number in range(count):
        yield "hot", number / 2


def total(key: str, halves: Sequence[float]) -> Pairs:
    yield key, sum(halves)


def distinct(offset: int, line: str) -> Pairs:
    yield line[:12], 1


def shuffle(records: int) -> tuple[mr.Pipeline, int]:
    pipeline = mr.from_(sort_records(records)).map_reduce(mapper=by_prefix, reducer=characters)
    return pipeline, records * (RECORD_BYTES - 1)


def hot_key(values: int) -> tuple[mr.Pipeline, float]:
    share = values // 4
    return mr.from_records([share] * 4, split_size=1).map_reduce(mapper=flood, reducer=total), share * (
        share - 1
    )


def distinct_keys(records: int) -> tuple[mr.Pipeline, int]:
    counts = mr.from_(sort_records(records)).map_reduce(mapper=distinct, reducer=total)
    return counts.map_reduce(mapper=lambda key, count: [(None, count)], reducer=total), records


JOBS = {
    "shuffle of 100-byte records, no combiner": (shuffle, 30_000_000),
    "floats under one key": (hot_key, 40_000_000),
    "distinct keys": (distinct_keys, 30_000_000),
}


def main() -> None:
    targets, rows = Targets(), []
    mr.configure(workers=CORES, worker_memory=f"{LIMIT_MB}MB", attempts=1)
    mr.from_records(range(8), split_size=1).run()
    for name, (make, size) in JOBS.items():
        for count in (size // 10, size):
            pipeline, expected = make(count)
            with PeakMemory() as peak:
                seconds, job = best_of(2, pipeline.run)
            same(name, job.df["value"].sum(), expected)
            rows.append([name, f"{count:,}", seconds, round(peak.worker / 1e6)])
            targets.at_most(f"{name}, {count:,}, peak MB of a worker", peak.worker / 1e6, LIMIT_MB)
        targets.at_most(f"{name}, time for ten times the input", rows[-1][2] / rows[-2][2], 13)
    print_table(["Job", "Records", "Seconds", "Peak MB of a worker"], rows)
    targets.finish()


if __name__ == "__main__":
    main()
