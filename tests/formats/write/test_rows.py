"""Rows through the writers and back, with no job."""

import csv
import io
import json
import random

import pyarrow.parquet as pq
import pytest

from mr_magics.core import columns
from mr_magics.core.errors import TaskFailed
from mr_magics.formats.schema.fields import parse_schema
from mr_magics.formats.schema.table import UNSEEN, to_pandas, to_table
from mr_magics.formats.write.parts import WriteOptions, write_part
from tests.core.test_columns import record_maker


def row_frames(*parts, encode=columns.encode_nested):
    return [columns.pair_frame(columns.row_keys(len(rows)), encode(rows)) for rows in parts]


def written(frames, format, schema=None):
    stream, kinds, schema = io.BytesIO(), UNSEEN, schema and parse_schema(schema)
    for rows in frames:
        kinds = kinds.extended(rows, schema)
    write_part(frames, stream, WriteOptions(format), kinds.schema(schema), kinds)
    return stream.getvalue()


def filled(rows):
    names = {name: None for row in rows for name in row}
    return [{name: row.get(name) for name in names} for row in rows]


def as_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def without_gaps(value):
    if isinstance(value, dict):
        return {name: without_gaps(item) for name, item in value.items() if item is not None}
    return list(map(without_gaps, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(60))
def test_optional_and_nested_fields_in_every_format(seed):
    rng = random.Random(seed)
    make = record_maker(rng)
    parts = [[{**make(), "n": n} for n in range(rng.choice([1, 2, 20]))] for _ in range(3)]
    expected = filled([row for part in parts for row in part])
    for frames in (row_frames(*parts), row_frames(*parts, encode=columns.pickled)):
        assert repr(to_pandas([to_table(rows, None) for rows in frames], None).to_dict("records")) == repr(
            expected
        )
        assert written(frames, "jsonl").decode() == "".join(f"{as_json(row)}\n" for row in expected)
        assert list(csv.DictReader(io.StringIO(written(frames, "csv").decode()))) == [
            {
                n: as_json(v) if isinstance(v, list | dict) else "" if v is None else str(v)
                for n, v in row.items()
            }
            for row in expected
        ]
        if "date" not in repr(expected) and "{'0': " not in repr(expected):  # mixed types; like a tuple
            table = pq.read_table(io.BytesIO(written(frames, "parquet")))
            assert table.column_names == list(expected[0])
            assert without_gaps(table.to_pylist(maps_as_pydicts="strict")) == without_gaps(expected)


def test_parquet_has_a_struct_for_optional_fields_and_a_map_for_keys_that_are_data():
    rows = [{"user": {"name": "a"}, "counts": {f"w{n}": n}} for n in range(300)] + [{"user": {"age": 3}}]
    schema = pq.read_schema(io.BytesIO(written(row_frames(rows[:200], rows[200:]), "parquet")))
    assert str(schema.field("user").type) == "struct<name: string, age: int64>"
    assert str(schema.field("counts").type).startswith("map<string, int64")


def test_a_schema_picks_and_types_fields_by_name():
    frames = row_frames([{"b": "2", "unit price": "0.5", "z": 0}, {"b": None}])
    assert written(frames, "csv", "`unit price`:double, b:long, c") == b"unit price,b,c\n0.5,2,\n,,\n"
    with pytest.raises(TaskFailed, match=r"'x' does not fit b:long[^{]*The row is \{'b': 'x'\}"):
        written(row_frames([{"b": "x"}]), "csv", "b:long")


@pytest.mark.parametrize(
    ("rows", "format", "message"),
    [
        ([{"a": 1}], "text", "csv, jsonl or parquet"),
        ([{"a": 1}, {2: 1}], "jsonl", "must be plain text"),
        ([{f"word{n}": 1} for n in range(3000)], "jsonl", "different fields"),
        ([{"a": b"x"}], "csv", "cannot be written as text"),
        ([{"a": [b"x"]}], "jsonl", "no form for the bytes"),
        ([{"a": ""}, {"a": None}], "csv", "cannot tell empty text"),
        ([{"a": {"b": 1}}, {"a": {"b": "x"}}], "parquet", "cannot hold the column 'a'"),
        ([{"a": [0.5]}, {"a": [2**53 + 1]}], "parquet", "cannot hold the column 'a'"),
    ],
    ids=range(8),
)
def test_what_a_format_cannot_hold_is_refused(rows, format, message):
    for frames in (row_frames(rows), row_frames(rows[:1], rows[1:] or rows)):
        with pytest.raises(TaskFailed, match=message):
            written(frames, format)
