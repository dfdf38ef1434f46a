"""The planner's arithmetic, on jobs too large to run here."""

import os
import random
import tracemalloc

import pytest

from mr_magics.core.limits import Limits
from mr_magics.engine.driver import sizing
from mr_magics.formats.read.files import FilePlan
from mr_magics.formats.read.options import ReadOptions
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.shuffle.runs import SAMPLES, Sample, balanced_ranges, size_in_ranges
from mr_magics.storage.location import InputFile, Location

TB = 10**12


@pytest.fixture(autouse=True)
def _every_file_is_text(monkeypatch):
    monkeypatch.setattr("mr_magics.formats.read.files._form", lambda options, file: "ranges")


def map_tasks(sizes, threads):
    files = [InputFile(Location(f"/data/{i}"), size, str(i)) for i, size in enumerate(sizes)]
    plan = FilePlan(files, ReadOptions(), (), None, True)
    return sizing.pack(plan.splits(sizing.default_split_size(plan.size, False), run_all=None), threads, None)


def test_a_terabyte_on_a_hundred_workers():
    rng = random.Random(0)
    tracemalloc.start()
    maps = map_tasks([TB // 1000 + rng.randrange(-(10**8), 10**8) for _ in range(1000)], threads=100)
    sizes = [sum(split.size for split in task) for task in maps]
    samples = [Sample(sort_bytes(os.urandom(10)), size / SAMPLES) for size in sizes for _ in range(SAMPLES)]
    ranges = balanced_ranges(samples, sizing.reducer_count(sum(sizes), len(samples), 100, folded=False))
    shares = size_in_ranges(samples, ranges)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert 1000 <= len(maps) <= sizing.MOST_MAPS + 1
    assert max(sizes) < 2.1 * TB / sizing.MOST_MAPS
    assert len(ranges) == 400 and max(shares) < 1.05 * min(shares)
    read_from_each_map = TB / len(maps) / len(ranges)
    assert read_from_each_map > 2 * Limits.for_worker(4 * 10**9, 1, None).block
    assert peak < 100 * 10**6


def test_tasks_follow_bytes_rather_than_files():
    many, few = map_tasks([40_000] * 27_000, threads=2), map_tasks([135_000_000] * 8, threads=2)
    assert abs(len(many) - len(few)) <= 1
    assert [split.file for task in many for split in task] == list(map(str, range(27_000)))
