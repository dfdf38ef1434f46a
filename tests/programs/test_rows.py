"""Rows, samples, distinct values and batches through real jobs, against plain loops."""

import json
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import mr_magics as mr
from tests.formats.reading import saved
from tests.formats.write.test_rows import filled

RECORDS = [
    {"id": n}
    | ({"user": {"name": "é"} | ({"age": n} if n % 2 else {})} if n > 2 else {})
    | ({"tag": None} if n == 7 else {})
    for n in range(9)
]


def rows_of(job):
    return job.df.to_dict("records")


def pairs_of(pipeline):
    return list(pipeline.run().df.itertuples(index=False, name=None))


def json_lines(records, name="in.jsonl", **options):
    saved("".join(json.dumps(record) + "\n" for record in records), name)
    return mr.from_(name, format="jsonl", **options)


def all_but_four(key, record):
    if record["id"] != 4:
        yield record


@pytest.mark.parametrize("compile", ["all", "none"])
def test_dicts_are_rows(compile):
    def again(key, row):
        yield key, row

    mr.configure(compile=compile)
    kept = [record for record in RECORDS if record["id"] != 4]
    pipeline = json_lines(RECORDS, split_size=40).map_reduce(mapper=all_but_four)
    job = pipeline.to("out.jsonl")
    assert repr(rows_of(job)) == repr(filled(kept))
    assert job.counters["Map output records"] == 8
    assert list(map(json.loads, Path("out.jsonl/part-00000.jsonl").read_text().splitlines())) == filled(kept)
    pd.testing.assert_frame_equal(job.to_dask().compute(), job.df)
    pd.testing.assert_frame_equal(job.head(2), job.df.head(2))
    assert rows_of(pipeline.trace(9)) == filled(kept)
    assert rows_of(pipeline.take(2).run()) == [{"id": 0}, {"id": 1}]
    for source in (pipeline, mr.from_(job)):
        assert repr(pairs_of(source.map_reduce(mapper=again))) == repr([(None, row) for row in kept])
    assert pairs_of(pipeline.map_reduce(reducer=lambda key, rows: [(key, rows)])) == [(None, kept)]


def test_a_reducers_rows_are_sorted_by_their_fields():
    def reducer(word, counts):
        yield Counter(word=word, count=len(counts)) if counts[1:] else {"word": word}

    words = mr.from_records(["a", "b", "c", "b", "c", "c"]).map_reduce(
        mapper=lambda _, word: [(word, 1)], reducer=reducer
    )
    expected = [{"word": "c", "count": 3}, {"word": "b", "count": 2}, {"word": "a", "count": None}]
    assert rows_of(words.order_by("count DESC").run()) == expected
    assert rows_of(words.order_by("count DESC, word").take(1).run()) == expected[:1]
    for sorted_ in (words.order_by("word, cuont"), words.order_by("cuont").take(3)):
        with pytest.raises(mr.JobFailed, match="unknown order_by column 'cuont'; did you mean 'count'"):
            sorted_.run()


def test_a_schema_names_the_fields_that_no_row_has():
    job = mr.from_records([{"a": "1"}, {}]).rows("b, a:long").run()
    assert job.df.to_dict("list") == {"b": [None, None], "a": [1, None]}
    assert job.result.notes == ("No row has a value for the schema's 'b'",)


def test_rows_are_refused_as_text_and_among_pairs():
    def both(position, record):
        yield record if position else ("key", record)

    with pytest.raises(mr.JobFailed, match="csv, jsonl or parquet"):
        mr.from_records(RECORDS).rows().to("out")
    for size in (1, None):
        with pytest.raises(mr.JobFailed, match="both rows and pairs"):
            mr.from_records(RECORDS[:2], split_size=size).map_reduce(mapper=both).run()
    with pytest.raises(mr.JobFailed, match="needs each value to be a dict") as caught:
        json_lines([{"a": 1}, 2]).rows().run()
    assert (caught.value.file, caught.value.line, Path("out").exists()) == ("in.jsonl", 2, False)


LEFT = [{"a": 1, "b": "x", "n": 1}, {"a": 1, "b": "y", "name": "own"}, {"a": 2, "b": "x", "n": 3}]
RIGHT = [{"b": "x", "a": 1, "name": "one", "name_right": 0}, {"b": "x", "a": 3, "name": "two", "town": "Ely"}]


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
@pytest.mark.parametrize("odd", [{}, {"when": pd.Period("2024")}], ids=["columns", "pickles"])
def test_a_join_becomes_flat_rows(how, odd):
    left = json_lines(LEFT) if not odd else mr.from_records([{**row, **odd} for row in LEFT])
    joined = left.join(json_lines(RIGHT, "right.jsonl"), on=["a", "b"], how=how)
    job = joined.run()
    lefts = {name for pair in job.df["value"] for name in pair[0] or ()}
    expected = [
        (ours or {})
        | {
            "name_right_right" if name == "name" in lefts else name: value
            for name, value in (theirs or {}).items()
        }
        for ours, theirs in job.df["value"]
    ]
    assert repr(rows_of(joined.rows().run())) == repr(filled(expected))
    assert rows_of(mr.from_(job).rows().trace()) == filled(expected)
    assert pairs_of(joined.rows().map_reduce(mapper=lambda *pair: [pair])) == [
        (None, row) for row in expected
    ]


def test_a_sample_depends_on_neither_splits_nor_what_is_fused():
    def doubled(key, line):
        yield "same", 1
        yield "same", 1

    saved("same\n" * 2000, "in/a")
    saved("same\n" * 2000, "in/b")
    samples = [pairs_of(mr.from_("in", split_size=size).sample(0.1)) for size in (999, None)]
    assert samples[0] == samples[1] != pairs_of(mr.from_("in").sample(0.1, seed=1))
    assert 320 < len(samples[0]) < 480
    assert len(set(samples[0])) > 0.9 * len(samples[0])  # the two files draw apart
    counts = {
        len(pairs_of(mr.from_("in", split_size=size).map_reduce(mapper=doubled).sample(0.5)))
        for size in (999, None)
    }
    assert len(counts) == 1
    assert 3800 < counts.pop() < 4200
    job = mr.from_records([{"n": n} for n in range(500)]).rows().run()
    assert rows_of(mr.from_(job, split_size=99).sample(0.2).run()) == rows_of(
        mr.from_(job).sample(0.2).trace(500)
    )
    assert [len(mr.from_(job).sample(share).run().df) for share in (0, 1)] == [0, 500]
    with pytest.raises(ValueError, match="from 0 to 1"):
        mr.from_(job).sample(10)


def test_a_sampled_record_keeps_its_file_and_line():
    def mapper(key, record, context):
        yield context.input_file, 1 // (record["n"] < 500)

    records = json_lines({"n": n} for n in range(1000))
    for share in (0.02, 0.5):
        kept = [record["n"] for _, record in pairs_of(records.sample(share).sample(0.9))]
        job = records.sample(share).sample(0.9).map_reduce(mapper=mapper, skip_bad_records=500).run()
        assert job.df["key"].tolist() == ["in.jsonl" for n in kept if n < 500]
        assert job.bad_records["line"].tolist() == [n + 1 for n in kept if n >= 500] != []


def test_a_step_skips_the_bad_lines_that_a_built_in_before_it_reads():
    saved('{"a": 1}\noops\n{"a": 2}\n', "in.jsonl")
    records = mr.from_("in.jsonl", format="jsonl")
    for before in (
        records.distinct(),
        records.rows(),
        records.join(mr.from_records([{"a": 1}]), "a", "left"),
    ):
        job = before.map_reduce(mapper=lambda *pair: [pair], skip_bad_records=1).run()
        assert (len(job.df), job.bad_records["line"].tolist()) == (2, [2])


@pytest.mark.parametrize(
    "pool",
    [
        ["a", "", "é", "b", None],
        [
            {"a": 1, "b": "x"},
            {"a": 1.0, "b": "x"},
            {"b": "x", "a": 1},
            {"a": 2, "b": "x"},
            {"a": 1},
            {"a": [1]},
        ],
        [
            1,
            1.0,
            True,
            "1",
            b"1",
            (1,),
            [1],
            {1},
            frozenset([1]),
            {1: 1},
            None,
            (),
            ("(", 1),
            {"a": None},
            {},
        ],
    ],
    ids=["text", "dicts", "mixed"],
)
def test_distinct_keeps_the_first_of_equal_values_in_order(pool):
    values, expected = random.Random(1).choices(pool, k=60), []
    for position, value in enumerate(values):
        if value not in [kept for _, kept in expected]:
            expected.append((position, value))
    halves = [json_lines(values, split_size=60)] if isinstance(pool[0], dict) else []
    for records in (mr.from_records(values), mr.from_records(values, split_size=200), *halves):
        assert repr([value for _, value in pairs_of(records.distinct())]) == repr(
            [value for _, value in expected]
        )
    assert [key for key, _ in pairs_of(mr.from_records(values).distinct())] == [key for key, _ in expected]


def test_rows_stay_rows_through_a_union_and_distinct():
    rows = mr.from_records(RECORDS[::-1]).rows()
    assert repr(rows_of(rows.union(rows).distinct().run())) == repr(filled(RECORDS[::-1]))


def test_a_batch_mapper_gets_lists_across_files():
    def worker_init():
        global model
        model = str.upper

    def batch_mapper(keys, texts):
        for key, text in zip(keys, map(model, texts), strict=True):
            yield {"file": key, "text": text, "batch": len(texts)}

    for n in range(50):
        saved(f"text {n}", f"in/{n:02}")
    job = (
        mr.from_("in", format="wholefile")
        .map_reduce(batch_mapper=batch_mapper, batch_size=4, worker_init=worker_init)
        .run()
    )
    assert job.df[["file", "text"]].values.tolist() == [[f"in/{n:02}", f"TEXT {n}"] for n in range(50)]
    assert (job.df["batch"].max(), job.df["batch"].median()) == (4, 4)
    assert job.counters["Map input records"] == job.counters["Map records interpreted"] == 50


@pytest.mark.parametrize("compile", ["all", "none"])
def test_a_batch_that_fails_is_tried_record_by_record(compile):
    def batch_mapper(keys, records, context):
        for record in records:
            context.count("Records", "seen")
            yield "sum", 12 // record.pop("n")

    mr.configure(compile=compile)
    records = json_lines({"n": n} for n in [1, 2, 3, 4, 0, 6, 12])
    step = {"batch_mapper": batch_mapper, "batch_size": 3, "reducer": lambda key, values: [(key, values)]}
    with pytest.raises(mr.JobFailed, match="ZeroDivisionError") as caught:
        records.map_reduce(**step).run()
    assert (caught.value.line, caught.value.record) == (5, {"n": 0})
    job = records.map_reduce(**step, skip_bad_records=1).run()
    assert job.df["value"].tolist() == [[12, 6, 4, 3, 2, 1]]
    assert (job.counters["Records", "seen"], job.bad_records["line"].tolist()) == (7, [5])


def test_a_batch_mapper_with_state_runs_in_order():
    seen = []

    def batch_mapper(keys, values):
        for value in values:
            seen.append(value)
            yield value, len(seen)

    numbers = mr.from_records(range(40), split_size=100).map_reduce(batch_mapper=batch_mapper, batch_size=3)
    assert pairs_of(numbers) == [(n, n + 1) for n in range(40)]
    with pytest.raises(ValueError, match="batch_size is for a batch_mapper"):
        mr.from_records([1]).map_reduce(mapper=all_but_four, batch_size=3).run()
