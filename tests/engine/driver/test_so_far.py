"""The answer for the input read so far."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.engine.driver import so_far


def held(key, line):
    """The job stays in a record "wait" for as long as the file "hold" exists, and crawls through "slow"."""
    while line == "wait" and os.path.exists("hold"):
        time.sleep(0.01)
    time.sleep(0.005 * (line == "slow" and os.path.exists("hold")))
    yield line, 1


def total(word, counts):
    yield word, sum(counts)


def once_there_are_rows(job, is_enough=lambda rows: True):
    deadline = time.monotonic() + 30
    while (rows := job.so_far()) is None or not is_enough(rows):
        assert job.state == "running" and time.monotonic() < deadline
        time.sleep(0.02)
    return rows


@pytest.fixture
def lines():
    """Of 20 files, and one more that holds the job."""
    Path("hold").touch()
    Path("in").mkdir()
    files = {f"{n:02}": [f"w{n % 7:03}"] * 3 + [f"x{n:03}"] for n in range(20)}
    for name, its in {**files, "last": ["wait"] * 4}.items():
        Path("in", name).write_text("".join(f"{line}\n" for line in its))
    return [line for its in files.values() for line in its]


@pytest.mark.parametrize("combiner", [None, total])
@pytest.mark.parametrize("count", [4, None])
def test_it_is_the_result_of_the_finished_maps(lines, combiner, count):
    step = mr.Step(mapper=held, combiner=combiner, reducer=total, schema="word, n:long")
    pipeline = mr.from_("in", split_size=20).map_reduce(step).order_by("n DESC, word")
    job = (pipeline.take(count) if count else pipeline).run(wait=False)
    rows = once_there_are_rows(job, lambda rows: rows.attrs["share"] == 20 / 21)
    expected = sorted(Counter(lines).items(), key=lambda pair: (-pair[1], pair[0]))[:count]
    assert list(zip(rows["word"], rows["n"], strict=True)) == expected
    assert rows.attrs["note"] == "so far: 95% of the input"
    Path("hold").unlink()
    assert list(job.df.dtypes) == list(rows.dtypes) and job.so_far() is None


def test_it_holds_a_bounded_number_of_rows_and_says_so(lines, monkeypatch):
    monkeypatch.setattr(so_far, "MOST_ROWS", 5)
    job = mr.from_("in", split_size=20).map_reduce(mapper=held, reducer=total).run(wait=False)
    rows = once_there_are_rows(job, lambda rows: rows.attrs["share"] > 0.95)
    job.kill()
    assert rows["key"].tolist() == sorted(set(lines))[:5] and rows.attrs["note"].endswith(", first 5 rows")


def test_one_long_task_shows_its_totals_as_they_grow():
    Path("hold").touch()
    Path("in").write_text("slow\n" * 10_000)
    job = mr.from_("in").map_reduce(mapper=held, reducer=total).run(wait=False)
    first = once_there_are_rows(job)
    later = once_there_are_rows(job, lambda rows: rows["value"][0] > first["value"][0])
    assert later["value"][0] == pytest.approx(later.attrs["share"] * 10_000, abs=1)
    Path("hold").unlink()
    assert job.df["value"].tolist() == [10_000]


def listing(word, counts):
    yield word, counts


def writing(word, counts):
    Path("written").touch()
    yield word, sum(counts)


@pytest.mark.parametrize("reducer", [listing, writing, None])
def test_there_is_none_unless_the_reducer_folds_and_has_no_effects(lines, reducer):
    job = mr.from_("in", split_size=20).map_reduce(mapper=held, reducer=reducer).run(wait=False)
    while not job.counters["Map input records"]:
        time.sleep(0.01)
    assert job.so_far() is None and not Path("written").exists()
    job.kill()


def test_a_worker_init_that_the_reducer_does_not_need_is_no_obstacle(lines):
    model = {}

    def worker_init():
        model["weight"] = 2

    def weighted(word, counts):
        yield word, sum(counts) * model.get("weight", 1)

    for reducer, has_rows in [(total, True), (weighted, False)]:
        step = mr.Step(mapper=held, reducer=reducer, worker_init=worker_init)
        job = mr.from_("in", split_size=20).map_reduce(step).run(wait=False)
        while not (maps := job.steps[0].maps) or not maps.tasks_done:
            time.sleep(0.01)
        assert (job.so_far() is not None) == has_rows
        job.kill()


def test_an_mrjob_has_one_too():
    class Count(mr.import_mrjob().MRJob):
        def mapper(self, _, line):
            while line == "wait":
                pass
            yield line, 1

        def reducer(self, word, counts):
            yield word, sum(counts)

    Path("in").write_text("fig\nfig\nwait\n")
    job = mr.from_("in", split_size=8).map_reduce(Count).run(wait=False)
    try:
        assert once_there_are_rows(job).values.tolist() == [["fig", 2]]
    finally:
        job.kill()
