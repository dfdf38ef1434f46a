"""Several steps, sorts and large results."""

import gc
import random
from pathlib import Path

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.engine import result
from mr_magics.engine.plan import planner
from tests.engine.leftovers import scratch_folders
from tests.oracle import pairs_of

SMALL = {"mapreduce.task.io.sort.mb": 0.02}


def double(key, n):
    yield key, n * 2


def by_parity(key, n):
    yield key % 2, n


def total(key, values):
    yield key, sum(values)


def test_map_only_steps_fuse_and_keep_their_own_counters():
    numbers = mr.from_records(range(6)).map_reduce(mapper=lambda k, n: [(k, n)] * 2).map_reduce(mapper=double)
    pipeline = numbers.map_reduce(mapper=by_parity, reducer=total).map_reduce(mapper=double)
    job = pipeline.run()
    assert pairs_of(job) == [(0, 48), (1, 72)]
    assert [(s.fused_into, s.records_in, s.records_out) for s in job.steps] == [
        (3, 6, 12),
        (3, 12, 12),
        (None, 12, 2),
        (None, 2, 2),
    ]
    assert job.counters["Map input records"] == 32
    assert "step 2 ← step 1\n    map only, inside the maps of step 3: double" in pipeline.explain()


def test_an_error_in_a_fused_step_names_that_step():
    def swallowing(key, n, context):
        try:
            context.write(key, n)
        except Exception:
            context.count("errors", "swallowed")

    pipeline = mr.from_records([1, 0]).map_reduce(mapper=swallowing, conf={"mapreduce.task.io.sort.mb": 1e-5})
    with pytest.raises(mr.JobFailed, match="the mapper failed in step 2") as failed:
        pipeline.map_reduce(mapper=lambda key, n: [(key, 1 // n)]).run()
    assert (failed.value.key, failed.value.record) == (1, 0)


def test_a_schema_never_reshapes_what_the_next_step_reads():
    first = mr.from_records([1]).map_reduce(None, "a, b, n:double", mapper=lambda k, n: [(("x", "y"), n)])
    job = first.run()
    assert job.df.values.tolist() == [["x", "y", 1.0]]
    for source in (first, job):
        assert repr(pairs_of(mr.from_(source).map_reduce().run())) == "[(('x', 'y'), 1)]"


def test_a_pipeline_that_two_others_read_runs_once():
    shared = mr.from_records(range(3)).map_reduce(mapper=lambda key, _: [(key, random.random())])
    values = [value for _, value in pairs_of(shared.union(shared.map_reduce(mapper=double)).run())]
    assert values[3:] == [2 * value for value in values[:3]]


def test_a_union_of_formats_and_encodings():
    Path("a.txt").write_bytes("é\n".encode("latin-1"))
    Path("b.csv").write_text("word\nü\n", encoding="utf-8")
    both = mr.from_("a.txt", encoding="latin-1").union(
        mr.from_("b.csv", format="csv"), pd.DataFrame({"n": [1]})
    )
    assert pairs_of(both.run()) == [(0, "é"), (0, {"word": "ü"}), (0, {"n": 1})]


def test_a_loop_of_jobs_does_not_grow_scratch(tmp_path):
    mr.configure(scratch=tmp_path / "scratch")
    job = mr.from_records([1]).run()
    gc.disable()  # nothing may have to wait for the collector
    try:
        for _ in range(4):
            job = mr.from_(job).map_reduce(reducer=total).map_reduce(mapper=double).run()
        folders = scratch_folders("scratch")
    finally:
        gc.enable()
    assert (pairs_of(job), folders) == ([(0, 16)], ["step"])


@pytest.mark.parametrize("order", [True, lambda value: -value[0]])
def test_secondary_sort_is_stable_at_any_size(order):
    rng = random.Random(1)
    pairs = [(rng.choice("aaab"), (rng.choice([rng.randrange(50), 2.5]), rng.random())) for _ in range(3000)]
    step = mr.Step(
        mapper=lambda _, pair: [pair], reducer=lambda k, v: [(k, v)], sort_values=order, conf=SMALL
    )
    job = mr.from_records(pairs, split_size=30_000).map_reduce(step).run()
    rank = order if callable(order) else None
    assert pairs_of(job) == [(key, sorted((v for k, v in pairs if k == key), key=rank)) for key in "ab"]


def test_values_that_cannot_be_sorted_are_named():
    with pytest.raises(mr.JobFailed, match="its type is dict"):
        mr.from_records([{"a": 1}]).map_reduce(reducer=total, sort_values=True).run()


def test_sorted_parts_concatenate_in_order():
    numbers = random.Random(0).sample(range(10**6), 2000)
    step = mr.Step(None, "n:long, digit:long", mapper=lambda _, n: [(n, n % 10)], reducer=total, reducers=3)
    mr.from_records(numbers).map_reduce(step).order_by("digit DESC, n").to("out")
    parts = [path.read_text() for path in sorted(Path("out").glob("part-*"))]
    assert len(parts) == 3 and all(parts)
    assert "".join(parts) == "".join(
        f"{n}\t{n % 10}\n" for n in sorted(numbers, key=lambda n: (-(n % 10), n))
    )


@pytest.mark.parametrize(("largest_top", "steps"), [(100, 1), (2, 2)])
def test_top_n_needs_no_second_shuffle(monkeypatch, largest_top, steps):
    monkeypatch.setattr(planner, "LARGEST_TOP", largest_top)
    sums = mr.from_records([5, 9, 1, 9, 7]).map_reduce(reducer=total, reducers=3)
    job = sums.order_by("value DESC").take(3).run()
    assert (pairs_of(job), len(job.steps)) == ([(1, 9), (3, 9), (4, 7)], steps)
    assert job.counters["Reduce output records"] == 5


def test_take_stops_reading_and_ignores_what_lies_beyond():
    Path("in.txt").write_text("1\n" * 20 + "bad\n" + "1\n" * 100_000)
    numbers = mr.from_("in.txt", split_size=1000).map_reduce(mapper=lambda key, line: [(key, int(line))])
    job = numbers.take(20).run()
    assert pairs_of(job) == [(offset, 1) for offset in range(0, 40, 2)]
    assert job.counters["Launched map tasks"] < 50
    with pytest.raises(mr.JobFailed) as failed:
        numbers.take(21).run()
    assert failed.value.line == 21
    assert numbers.take(0).run().df.empty


def test_take_then_order_sorts_only_what_was_taken():
    assert pairs_of(mr.from_records([2, 1, 9]).take(2).order_by("value").run()) == [(1, 1), (0, 2)]


def test_reducers_fix_the_number_of_parts_even_when_empty():
    mr.from_records([]).map_reduce(reducer=total, reducers=3).to("three")
    job = mr.from_records([]).map_reduce(None, "word, count:long", reducer=total).to("one")
    assert [len(list(Path(name).glob("part-*"))) for name in ("three", "one")] == [3, 1]
    assert list(job.df.columns) == ["word", "count"] and job.df.empty


def test_a_result_that_cannot_fit_is_refused_but_works_in_partitions(monkeypatch):
    monkeypatch.setattr(result, "_free_memory", lambda: 1000)
    monkeypatch.setattr(result, "_PARTITION_BYTES", 5000)
    values = [*range(2**53, 2**53 + 1000), 0.5, ("a", 1)]
    job = mr.from_records(values, split_size=5000).map_reduce(mapper=lambda k, v: [(k, v)]).run()
    with pytest.raises(ValueError, match=r"take.*--output.*to_dask"):
        _ = job.df
    lazy = job.to_dask()
    assert lazy.npartitions > 2
    assert lazy["key"].sum().compute() == sum(range(1002))
    assert repr(lazy.compute()["value"].tolist()) == repr(values)


@pytest.mark.parametrize("reducer", [total, lambda key, values: [(key, sorted(values)[0])]])
@pytest.mark.parametrize(("keys", "named"), [("aaab", True), ("ab", False), ("aabcdefg", False)])
def test_a_hot_key_is_named_whether_or_not_it_folds(reducer, keys, named):
    job = (
        mr.from_records(list(keys) * 1000).map_reduce(mapper=lambda _, key: [(key, 1)], reducer=reducer).run()
    )
    assert job.snapshot.notes == ("Step 1: the key 'a' holds 75% of the shuffled records",) * named
