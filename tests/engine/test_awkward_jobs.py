"""Jobs at the edges: wide rows, and faults in records that do not matter."""

import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import mr_magics as mr
from mr_magics import handle as jobs
from tests import oracle
from tests.engine.leftovers import eventually
from tests.oracle import pairs_of


@pytest.mark.parametrize("size", [1_100_000, 5_000_000])
def test_a_pair_over_the_limit_is_one_bad_record(size):
    def mapper(key, length):
        yield key, "x" * length

    mr.configure(max_record_size="1MB", compile="none")
    job = mr.from_records([1, size, 900_000, 1]).map_reduce(mapper=mapper, skip_bad_records=1).run()
    assert (job.df["key"].tolist(), job.bad_records["key"].tolist()) == ([0, 2, 3], [1])


def test_top_rows_that_outgrow_the_buffer_go_through_disk():
    def mapper(key, _):
        for i in range(300):
            yield i * 7 % 11, f"{key} {i} " * 50

    wide = mr.from_records(range(3), split_size=1).map_reduce(
        mapper=mapper, conf={"mapreduce.task.io.sort.mb": 0.05}
    )
    job = wide.order_by("key DESC").take(250).run()
    everything = [pair for key in range(3) for pair in mapper(key, None)]
    assert pairs_of(job) == sorted(everything, key=lambda pair: -pair[0])[:250]
    assert job.counters["Spilled Records"] > 0


def test_a_failed_reducer_keeps_only_the_first_of_many_large_values():
    def mapper(key, _):
        for i in range(40):
            yield "hot", bytes([i]) * 10**6

    def reducer(key, values):
        raise ValueError(values[0][0])

    with pytest.raises(mr.JobFailed) as failed:
        mr.from_records([1]).map_reduce(mapper=mapper, reducer=reducer).run()
    assert 1 < len(failed.value.record) < 10
    assert [value[0] for value in failed.value.record[:2]] == [0, 1]


def test_take_ignores_a_task_that_died_beyond_its_rows():
    def mapper(key, value):
        if key:
            os._exit(3)
        eventually(Path("dead").exists)
        yield key, value

    mr.configure(attempts=1)
    job = mr.from_records(["a", "b"], split_size=1).map_reduce(mapper=mapper).take(1).run(wait=False)
    eventually(lambda: job.counters.get("Failed map tasks"))
    Path("dead").touch()
    assert pairs_of(job) == [(0, "a")]


def mean(key, values):
    yield key, sum(values) / len(values)


@pytest.mark.parametrize(
    "values",
    [[1] * 300 + [50] * 300, [Decimal(n) for n in range(9)], [np.array([n, 1.0]) for n in range(9)]],
    ids=["equal at first", "decimals", "arrays"],
)
def test_a_mean_is_no_combiner(values):
    records = mr.from_records(values).map_reduce(mapper=lambda _, value: [("all", value)])
    with pytest.raises(mr.JobFailed, match="in two parts"):
        records.map_reduce(combiner=mean, reducer=mean).run()


def test_a_float_sum_that_cancels_out_is_a_combiner():
    def total(key, values):
        yield key, sum(values, 0.0)

    mr.configure(compile="none")
    values = [0.1, 0.2, 1e10, -1e10, -0.1, -0.2]
    records = mr.from_records(values).map_reduce(mapper=lambda _, value: [("all", value)])
    assert records.map_reduce(combiner=total, reducer=total).run().df["value"][0] == pytest.approx(
        0, abs=1e-5
    )


def test_an_interrupt_while_the_card_is_made_ends_the_job_in_the_history(monkeypatch):
    def interrupt(snapshot, waits):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "observers", [*jobs.observers, interrupt])
    with pytest.raises(KeyboardInterrupt):
        mr.from_records([1]).run(name="interrupted early")
    assert mr.jobs().query("name == 'interrupted early'")["state"].tolist() == ["killed"]


def test_one_odd_key_does_not_have_a_full_buffer_pickled():
    def mapper(key, _):
        for i in range(20_000):
            yield i % 3, i
        yield "odd", -1

    def reducer(key, values):
        yield key, values

    mr.configure(compile="none")
    small = {"mapreduce.task.io.sort.mb": 1}
    job = mr.from_records([1]).map_reduce(mapper=mapper, reducer=reducer, conf=small).run()
    assert pairs_of(job) == oracle.run([(0, 1)], mapper, reducer)[0]
    assert job.counters["Spills"] == 2
