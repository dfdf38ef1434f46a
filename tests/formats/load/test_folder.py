"""`mr.read` of our own folders, and of other tools'."""

import datetime as dt
import json
import random
import struct
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.core.errors import UsageError
from mr_magics.formats.load import whole
from tests.formats.reading import saved

FORMATS = ["text", "csv", "jsonl", "parquet"]
NOON = dt.datetime(2020, 6, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
COLUMNS = {
    "text": ["007", "NA", ""],
    "gaps": ['"q", é', None, "x^"],
    "count": [1, -(2**63), 2**53 + 1],
    "some": [1, None, 2**53 + 1],
    "declared:long": [1, None, 2**53 + 1],
    "mean": [0.1, 1e-7, 1e22],
    "flag": [True, False, None],
    "day": [dt.date(2020, 1, 2)] * 3,
    "moment": [NOON, NOON + dt.timedelta(200), NOON],
    "money": [Decimal("1.10"), None, Decimal("2.00")],
    "list": [["a", None], [], None],
    "dict": [{"a": 1}, {"a": None}, {"a": 2}],
    "pair": [(1, "a"), (2, "b"), (3, "c")],
    "none": [None] * 3,
    "last": ["a\tb", "", "c"],
}


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert repr(found.to_dict("list")) == repr(expected.to_dict("list"))


def as_pairs(pairs, schema=None):
    return mr.from_records(pairs).map_reduce(None, schema, mapper=lambda _, pair: [pair]).run()


@pytest.fixture(scope="module")
def every_type():
    return as_pairs([(None, row) for row in zip(*COLUMNS.values(), strict=True)], ", ".join(COLUMNS))


@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_has_the_names_and_types_of_its_job(format, every_type):
    mr.from_(every_type).to("out", format, "gzip")
    same(mr.read("out"), every_type.df)
    same(mr.read("out/part-*"), every_type.df)


@pytest.mark.parametrize("format", ["text", "csv", "jsonl"])
def test_pairs_have_their_types_too(format):
    for place, pairs in enumerate(
        [
            [(("a", dt.date.min), (0.5, 2**70)), (("b", dt.date.max), (1, 3))],
            [(None, "a line"), (None, "")],
            [("\ufeffa", None), ("b", 1)],
        ]
    ):
        job = mr.from_(as_pairs(pairs)).to(f"out{place}", format)
        same(mr.read(f"out{place}"), job.df)


@pytest.mark.parametrize("format", FORMATS)
def test_plain_columns_are_parsed_at_once_and_exactly(format, monkeypatch):
    rng, signs = random.Random(1), 'a é",\\#' + ("" if format == "text" else "\t\r\n")
    floats = [x for _ in range(3000) if abs(x := struct.unpack("d", rng.randbytes(8))[0]) < float("inf")]
    rows = [
        ("".join(rng.choices(signs, k=rng.randrange(4))), (rng.getrandbits(63), x, x > 0)) for x in floats
    ]
    job = mr.from_(as_pairs(rows, "xs, n, x, flag")).to("out", format)
    monkeypatch.setattr("mr_magics.formats.read.splits.FileSplit.batches", None)
    monkeypatch.setattr(whole, "_JSON_BLOCK", 10_000)
    found = mr.read("out")
    same(found, job.df)
    found.loc[0, ["n", "x"]] = 1, 1.0  # it is the user's to change


@pytest.mark.parametrize(
    "odd",
    [
        *(
            '{"s": 1}',
            '{"x": 1}',
            '{"n": 1.0}',
            '{"n": 1, "n": 2}',
            '{"n": 9223372036854775808}',
            '{"new": 1}',
        ),
        *(
            r'{"s": "\ud83d"}',
            r'{"s": "\ud83d\ude00\u0000"}',
            '{"x": NaN}',
            '{"x": 1e400}',
            '{"x": 2.5, "n": 1}',
        ),
        *('{"none": 1}', '{"n": true}', '{"x": -0.0}', ' {"n": 1}', ""),
    ],
)
def test_json_lines_are_what_python_makes_of_them(odd):
    lines = ['{"s": "a", "n": 1, "x": 0.5, "none": null}', '{"n": 2}'] * 1000 + [odd]
    saved("\r\n".join(lines), "x.jsonl")
    records, found = [json.loads(line) for line in lines if line], mr.read("x.jsonl")
    assert repr(found.to_dict("list")) == repr({name: [one.get(name) for one in records] for name in found})
    assert set(found) == {name for record in records for name in record}


def test_a_part_that_was_edited_is_not_misread():
    mr.from_records([{"a": 1, "b": "x"}] * 2).rows().to("out.csv")
    part = Path("out.csv/part-00000.csv")
    part.write_text("a,b\n1.5,x\n")
    assert mr.read("out.csv").values.tolist() == [["1.5", "x"]]
    part.write_text("a,b\n1,x\n2\n")
    with pytest.raises(UsageError, match=r"part-00000\.csv, line 3: The row has 1 field"):
        mr.read("out.csv")
    Path("out.csv/.schema.json").write_text("{")
    part.write_text("a,b\n1,x\n")
    assert mr.read("out.csv", "b, a:long").values.tolist() == [["x", 1]]


def test_json_lines_are_checked_unless_they_are_as_written():
    records = [{"x": n + 0.5, "s": "ab", "some": n if n < 4000 else 0.5} for n in range(5000)]
    job = mr.from_records(records).rows().to("mixed.jsonl")
    same(mr.read("mixed.jsonl"), job.df)
    mr.from_records(records).rows("x, s").to("out.jsonl")
    part = Path("out.jsonl/part-00000.jsonl")
    part.write_text(part.read_text().replace('{"x":4999.5,"s":"ab"}', '{"x":499999,"s":1234}'))
    assert repr(mr.read("out.jsonl").iloc[-1].tolist()) == "[499999, 1234]"


def test_a_declared_float_is_never_rounded():
    saved("a\t9007199254740993\n", "part")
    with pytest.raises(UsageError, match="line 1: '9007199254740993' does not fit"):
        mr.read("part", "word, x:double")


def test_a_json_file_is_lines_or_an_array():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    for lines in (True, False):
        frame.to_json("x.json", orient="records", lines=lines)
        same(mr.read("x.json"), frame)


def test_folders_add_fields():
    saved('{"a": 1}\n', "in/year=2024/town=New%20York/x.jsonl")
    saved('{"a": 2, "town": "own"}\n', "in/year=07/town=12/x.jsonl")
    saved('{"a": 3}\n', "in/year=__HIVE_DEFAULT_PARTITION__/town=12/x.jsonl")
    expected = [
        {"a": 2, "town": "own", "year": 7},
        {"a": 1, "year": 2024, "town": "New York"},
        {"a": 3, "year": None, "town": "12"},
    ]
    assert mr.read("in").to_dict("records") == expected
    records = mr.from_("in", format="jsonl")
    assert records.run().df["value"].tolist() == expected
    assert records.map_reduce(mapper=lambda key, record: [record]).run().df.to_dict("records") == expected
