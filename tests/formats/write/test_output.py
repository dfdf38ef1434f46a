import datetime as dt
import gzip
import io
import json
import random
import struct
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from uuid import UUID

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from mr_magics.core import columns
from mr_magics.core.errors import TaskFailed, UsageError
from mr_magics.formats.load.folder import read_output
from mr_magics.formats.schema.fields import parse_schema
from mr_magics.formats.schema.table import to_pandas, to_table
from mr_magics.formats.write.parts import WriteOptions, write_part
from tests.formats.reading import frame, listed, saved


def written(frames, schema=None, **options):
    stream = io.BytesIO()
    write_part(frames, stream, WriteOptions(**options), schema and parse_schema(schema))
    return stream.getvalue()


def lines(*pairs, **options):
    """The same from typed columns, from pickled ones, and pair by pair."""
    frozen = columns.pair_frame(*(columns.pickled(side) for side in zip(*pairs, strict=True)))
    data = written([frame(*pairs)], **options)
    assert (
        data
        == written([frozen], **options)
        == written([frame(pair) for pair in pairs[:50]] + [frozen[50:]], **options)
    )
    return data.decode()


def round_trip(frames, schema=None, **options):
    file = saved(written(frames, schema, **options), "part-00000" + WriteOptions(**options).suffix)
    return read_output([file], schema and parse_schema(schema))


def test_text_is_fields_joined_by_tabs():
    assert (
        lines((("a", 1), (True, None, (2, 3))), ('"q"', [1, "x"]))
        == "a\t1\tTrue\tNone\t(2, 3)\n\"q\"\t[1, 'x']\n"
    )
    assert lines((None, "v"), ("k", None), (None, None), ("", ""), (None, "")) == "v\nk\n\t\n\n"
    assert lines(("k", "a\tb"), ("é", dt.date(2020, 1, 2))) == "k\ta\tb\né\t2020-01-02\n"


def test_text_follows_the_schema():
    assert lines(("a", 2.0), schema="k, n:long") == "a\t2\n"
    assert lines((("a", "b"), None), ("a", (None, 1)), schema="x, y, z:double") == "a\tb\na\tNone\t1.0\n"


def test_floats_are_written_as_python_writes_them():
    rng = random.Random(3)
    floats = [0.0, -0.0, 1e-4, 1e-5, 1e15, 1e16, 1e22, 5e-324, float("nan"), float("inf"), 2.0**49 + 0.25]
    floats += [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    plain = [rng.uniform(1, 10) * 10 ** rng.randint(-4, 13) for _ in range(10_000)]
    plain += [rng.randrange(2**49) / 2 ** rng.randrange(8) for _ in range(10_000)]
    assert lines(*((None, x) for x in floats + plain)).split() == list(map(str, floats + plain))
    assert lines(*((None, x) for x in plain), format="jsonl", schema="x").split() == [
        f'{{"x":{x}}}' for x in plain
    ]


@pytest.mark.parametrize(
    "pair", [("a\nb", 1), ("k", "a\r"), ("a\tb", 1), ("k", ("a\tb", "c")), ("k", "\ud800")]
)
def test_text_refuses_what_it_cannot_hold(pair):
    with pytest.raises(TaskFailed, match="jsonl") as caught:
        written([frame(("fine", pair[1] if pair[0] != "k" else "x"), pair)])
    assert caught.value.failure.load_pair() == pair


@dataclass(frozen=True)
class Point:
    x: object
    shape: str = "dot"


Colour = Enum("Colour", {"RED": "r"})
THIRDS = np.arange(2000) / 3


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.arange(2000), str(list(range(2000)))),
        (np.eye(2, dtype=int), "[[1, 0], [0, 1]]"),
        ([{"a": THIRDS}], str([{"a": THIRDS.tolist()}])),
        (Point(THIRDS), str(Point(THIRDS.tolist()))),
        (np.ma.array([1, 2], mask=[0, 1]), "[1, None]"),
        (np.array([1], "datetime64[ns]"), "[Timestamp('1970-01-01 00:00:00.000000001')]"),
        ((10**5000, []), "1" + "0" * 5000 + "\t[]"),
        (Colour.RED, "Colour.RED"),
        (frozenset([1]), "frozenset({1})"),
        (pd.Period("2024-05"), "2024-05"),
    ],
    ids=range(10),
)
def test_text_has_every_digit(value, text):
    with np.printoptions(precision=2, threshold=3):
        pairs = columns.pair_frame(columns.encode(["k"]), columns.pickled([value]))
        assert written([pairs]).decode() == f"k\t{text}\n"


@pytest.mark.parametrize(
    "value",
    [pd.Index(range(2000)), [pd.Index([1 / 3])], Point(pd.array([1])), {"a": object()}, [10**5000]],
    ids=range(5),
)
def test_text_refuses_what_prints_only_in_part(value):
    with pytest.raises(TaskFailed, match="cannot hold this pair"):
        written([frame(("k", value))])


@pytest.mark.parametrize("format", ["text", "jsonl", "parquet"])
@pytest.mark.parametrize("missing", [pd.NaT, pd.NA, np.datetime64("NaT")])
def test_pandas_missing_values_are_missing(format, missing):
    def pairs(gap):
        day = dt.datetime(2020, 1, 2)
        return [frame((day, (day, 1)), (gap, (gap, 2)))]

    for schema in (None, "k, v", "k:datetime, v"):
        assert written(pairs(missing), schema, format=format) == written(pairs(None), schema, format=format)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Colour.RED, "r"),
        (UUID(int=1), str(UUID(int=1))),
        (pd.Period("2024Q2"), "2024Q2"),
        (Point([Colour.RED]), {"x": ["r"], "shape": "dot"}),
        (THIRDS.reshape(2, -1), THIRDS.reshape(2, -1).tolist()),
        ([np.float32(0.1), pd.NaT], [float(np.float32(0.1)), None]),
    ],
    ids=range(6),
)
def test_other_values_have_one_stored_form(format, value, stored):
    assert round_trip([frame((value, value))], format=format).iloc[0].tolist() == [stored, stored]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "value",
    [
        {1: 0, "1": 0},
        Fraction(1, 3),
        1j,
        pd.Interval(1, 2),
        pd.Series([1]),
        pd.DateOffset(1),
        np.timedelta64(1, "ps"),
        int,
    ],
    ids=range(8),
)
def test_a_value_with_no_stored_form_is_refused(format, value):
    with pytest.raises(TaskFailed, match="cannot hold"):
        written([frame(("k", value))], format=format)


DECLARED = {
    "long": 2**53 + 1,
    "double": 1 / 3,
    "boolean": True,
    "bytes": b"\xff\t'",
    "decimal": Decimal("1.10"),
    "datetime": pd.Timestamp("2020-01-02 03:04:05.123456789+00:00"),
    "date": dt.date(9999, 12, 31),
    "time": dt.time(1, 2, 3, 4),
    "timedelta": -pd.Timedelta(10**15 + 1),
    "list": ["a\n", None],
    "tuple": (1, "a"),
    "set": {1},
    "dict": {"a": 1.5},
}


@pytest.mark.parametrize("format", ["text", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", DECLARED)
def test_a_declared_type_and_its_gaps_read_back(format, kind):
    schema, frames = f"n:long, v:{kind}, m:long", [frame((1, (DECLARED[kind], 1)), (2, (None, 2)))]
    if format == "jsonl" and kind in ("bytes", "timedelta", "set"):
        with pytest.raises(TaskFailed, match="JSON cannot hold"):
            written(frames, schema, format=format)
        return
    expected = to_pandas([to_table(frames[0], parse_schema(schema))], parse_schema(schema))
    assert (expected["v"][0], pd.isna(expected["v"][1])) == (DECLARED[kind], True)
    pd.testing.assert_frame_equal(round_trip(frames, schema, format=format), expected, check_exact=True)
    if format == "parquet":
        pd.testing.assert_frame_equal(read_output([listed("part-00000.parquet")], None), expected)
        assert pq.read_schema(io.BytesIO(written([], schema, format=format))).field("v").type != "null"


def test_raw_output_passes_through():
    assert (
        written([frame((b"a\t\xff", b"\n")), frame((b"k", None))], format="raw", separator=",")
        == b"a\t\xff,\n\nk\n"
    )


def test_json_lines():
    text = "".join(map(chr, range(300))) + "\u2028😀"
    assert json.loads(lines((text, 1), format="jsonl")) == {"key": text, "value": 1}
    assert json.loads(lines(("\ud800", 2**70), format="jsonl")) == {"key": "\ud800", "value": 2**70}
    pair = dt.date(2020, 1, 2), (Decimal("1.10"), [None])
    assert lines(pair, format="jsonl", schema="a, b, c") == '{"a":"2020-01-02","b":"1.10","c":[null]}\n'
    with pytest.raises(TaskFailed, match="no form for the bytes"):
        written([frame(("k", b"x"))], format="jsonl")


@pytest.mark.parametrize(
    "values",
    [
        [None, 2**53 + 1],
        [1, 2.5],
        ["a\n", None],
        [b"\xff", b""],
        [(1, ("a", None)), (2, ("b", 0.5))],
        [[], [(1, "a")]],
        [{"a": 1, "b": (1, 2)}, {"b": (3, 4), "a": None}],
        [{}, {"a": 1}, {"b": 2}],
        [{1: (1, "a")}, {2: (2, "b")}],
        [{"0": 1}],
        [Decimal("1.5"), Decimal("100.25")],
        [dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.datetime.fromisoformat("2020-01-02T00:00+01:00")],
        [dt.date(2020, 1, 2), None],
        [dt.datetime(2020, 1, 2, tzinfo=dateutil.tz.tzutc()), dt.datetime(9999, 1, 2, tzinfo=dt.UTC)],
        [dt.timedelta(1), pd.Timedelta(1)],
        [Decimal("1E+5"), Decimal("1E-20")],
    ],
)
def test_parquet_keeps_values_whose_type_shows_only_in_a_later_frame(values):
    pairs = list(enumerate(values))
    for frames in ([frame(*pairs)], [frame(pair) for pair in pairs]):
        assert round_trip(frames, format="parquet")["value"].tolist() == values


@pytest.mark.parametrize(
    "values",
    [
        [1, "a"],
        ["a", b"a"],
        [1, True],
        [0.5, 2**53 + 1],
        [1, 2**64],
        [None, object],
        [dt.date.max, dt.datetime.max],
        [Decimal(1), Decimal("Infinity")],
        [pd.Timestamp(1), dt.datetime.max],
    ],
)
def test_parquet_refuses_a_column_that_it_would_change(values):
    pairs = list(enumerate(values))
    for frames in ([frame(*pairs)], [frame(pair) for pair in pairs]):
        with pytest.raises(TaskFailed, match="Parquet cannot hold") as caught:
            written(frames, format="parquet")
        assert caught.value.failure.load_pair() == pairs[1]


def test_an_empty_parquet_part_has_the_declared_columns():
    file = saved(written([], "word:str, count:long", format="parquet"))
    assert [(field.name, field.type) for field in pq.read_schema("input")] == [
        ("word", "string"),
        ("count", "int64"),
    ]
    assert list(read_output([file], None)) == ["word", "count"]


@pytest.mark.parametrize(
    ("format", "compression"),
    [
        ("text", None),
        ("text", "gzip"),
        ("text", "bz2"),
        ("jsonl", "xz"),
        ("jsonl", "zstd"),
        ("parquet", "gzip"),
    ],
)
def test_output_reads_back(format, compression):
    frames = [frame((("\ufeffNA", 1), 0.1)), frame((('"q', None), None), (("", 3), 2))]
    result = round_trip(frames, "a, b:long, c:double", format=format, compression=compression)
    expected = [["\ufeffNA", 1, 0.1], ['"q', None, None], ["", 3, 2.0]]
    assert [list(row.values()) for row in result.to_dict("records")] == expected


def test_gzip_is_gzip():
    assert gzip.decompress(written([frame(("a", 1))] * 2, compression="gz")) == b"a\t1\n" * 2
    assert gzip.decompress(written([], compression="gzip")) == b""


def test_text_without_a_schema_is_key_and_value_as_text():
    result = read_output([saved("007\t1\t2\nNA\n", "a"), saved("", "b")], None)
    assert result.to_dict("list") == {"key": ["007", "NA"], "value": ["1\t2", None]}
    assert list(read_output([], None)) == ["key", "value"]


def test_a_schema_picks_renames_or_spreads_stored_columns():
    named = saved('{"a":1,"b":"2"}\n{"b":"4","c":null}\n', "a.jsonl")
    assert read_output([named], None).to_dict("list") == {"a": [1, None], "b": ["2", "4"], "c": [None, None]}
    assert read_output([named], parse_schema("b:long")).to_dict("list") == {"b": [2, 4]}
    assert list(read_output([named], parse_schema("x, y, z"))) == ["x", "y", "z"]
    with pytest.raises(UsageError, match="columns a, b, c"):
        read_output([named], parse_schema("b, x, y"))
    pairs = saved(written([frame((("k", 1), 2))], format="parquet"))
    assert read_output([pairs], parse_schema("x, y, z")).to_dict("list") == {"x": ["k"], "y": [1], "z": [2]}


def test_a_sequencefile_reads_as_pairs(shared_data):
    result = read_output(
        [listed(shared_data / "sequencefile/uncompressed.sequencefile")], parse_schema("k:str, v")
    )
    assert result.to_dict("list") == {"k": ["Alice", "Bob"], "v": [b"Practice", b"Hope"]}


@pytest.mark.parametrize(
    ("content", "message"), [(b"a\tb\tNA", "'NA' does not fit"), (b"a", "3 fields"), (b"\xff", "utf-8")]
)
def test_a_line_that_does_not_fit_is_named(content, message):
    with pytest.raises(UsageError, match=f"part, line 2: .*{message}"):
        read_output([saved(b"a\tb\t1\n" + content, "part")], parse_schema("a, b, c:long"))


@pytest.mark.parametrize(
    "options", [{"format": "orc"}, {"compression": "zip"}, {"format": "parquet", "compression": "xz"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match="hoose from"):
        WriteOptions(**options)
