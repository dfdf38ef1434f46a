"""Readers leave out the fields that a mapper never reads, and nobody can tell."""

import json

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.compiler.native.lowering.source import Sources
from mr_magics.compiler.projection import fields_read
from tests.compiler.harness import cell, define, pairs_of, plain_loop

ROWS = [
    {"a": f'é"{n},', "unread": f"{n}", "b": f"{n % 3}", "c": "x", "d": "y", "e": f"{-n}", "f": "z"}
    for n in range(20_000)
]


def mapper_with(body):
    return cell(define(body, "mapper(key, row)"))["mapper"]


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        ("yield row['a'], [row.get('b', 0) for _ in key if 'c' not in row]", {"a", "b", "c"}),
        ("yield key, 1", set()),
        ("yield row['a'], row", None),
        ("yield row[key], 1", None),
        ("row['a'] = 1", None),
        ("row = row['a']", None),
        ("yield row['a'], len(locals())", None),
    ],
)
def test_which_fields_are_read(body, fields):
    assert fields_read(mapper_with(body), Sources()) == fields


def stored(form):
    table = pd.DataFrame(ROWS)
    if form == "parquet":
        table.to_parquet("in", row_group_size=7000)
    elif form == "csv":
        table.to_csv("in", index=False)
    elif form == "jsonl":
        with open("in", "w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in ROWS)
    return mr.from_(table) if form == "pandas" else mr.from_("in", format=None if form == "parquet" else form)


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl", "pandas"])
def test_results_and_failures_are_those_of_whole_records(form, recwarn):
    mapper = mapper_with("yield row['a'], (row.get('z'), 'b' in row, 1 / (int(row['e']) % 9000))")
    job = stored(form).map_reduce(mapper=mapper, skip_bad_records=3).run()
    assert list(map(repr, pairs_of(job))) == plain_loop(mapper, enumerate(ROWS)).pairs
    assert job.bad_records["record"].tolist() == ROWS[::9000]
    assert (job.counters["Map records interpreted"], recwarn.list) == (3, [])
    whole = stored(form).map_reduce(mapper=mapper_with("yield row['b'], row")).run()
    assert [row for _, row in pairs_of(whole)] == ROWS
    assert whole.counters["Map records interpreted"] == 0
    assert len(stored(form).map_reduce(mapper=mapper_with("yield 1, 1")).run().df) == len(ROWS)


def test_a_field_that_is_not_read_must_still_be_json():
    lines = ['{"a": 1, "a2": [1, {"b": 1e999}], "a": [2, {"b": 3}]}', '{"a": 4, "n": 1%s}' % ("0" * 30)]
    with open("in", "w") as file:
        file.write("\n".join([*lines, '{"a": 5, "b": [1,]}', '{"a": 6, "b": 1.}', '{"a": 7, "b": "\\x"}']))
    source = mr.from_("in", format="jsonl")
    job = source.map_reduce(mapper=mapper_with("yield 0, row['a']"), skip_bad_records=3).run()
    assert pairs_of(job) == [(0, [2, {"b": 3}]), (0, 4)]
