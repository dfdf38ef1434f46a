import datetime as dt
from collections import namedtuple
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from mr_magics.core import columns
from mr_magics.core.errors import TaskFailed, UsageError
from mr_magics.formats.schema.fields import parse_schema
from mr_magics.formats.schema.table import to_pandas, to_table
from tests.formats.reading import frame

Span = namedtuple("Span", "low high")
NAN = float("nan")


def rows(schema, *pairs):
    """The same from typed columns and from pickled ones."""
    typed = frame(*pairs)
    frozen = columns.pair_frame(*(columns.pickled(columns.decode(column)) for column in typed))
    tables = [to_table(pairs, parse_schema(schema)) for pairs in (typed, frozen)]
    first, second = (list(zip(*map(columns.decode, table), strict=True)) for table in tables)
    assert repr(first) == repr(second)
    return first


def test_a_schema_has_names_and_pig_or_python_types():
    schema = parse_schema(" (word : CHARARRAY, größe:int,n) ")
    assert (schema.names, str(schema)) == (("word", "größe", "n"), "word:chararray, größe:int, n")


@pytest.mark.parametrize("text", ["", "a,", "a b", "a:lung", "a, a", "a:", "a:int:int", ["a"]])
def test_a_bad_schema_is_refused(text):
    with pytest.raises(UsageError, match="schema"):
        parse_schema(text)


@pytest.mark.parametrize(
    ("schema", "pair", "row"),
    [
        ("k, v", ((1, 2), (3, 4)), ((1, 2), (3, 4))),
        ("k, v", (None, (3, 4)), (None, (3, 4))),
        ("a, b, c", ((1, 2), 3), (1, 2, 3)),
        ("a, b, c", ([1, 2], None), (1, 2, None)),
        ("a, b, c", (1, ((2, 3), 4)), (1, (2, 3), 4)),
        ("a, b, c", (1, Span(2, 3)), (1, 2, 3)),
        ("a, b, c", (1, [2, 3]), (1, 2, 3)),
        ("a, b, c", ((1, 2), [3]), (1, 2, [3])),
        ("a, b, c", (None, (1, None, 3)), (1, None, 3)),
        ("a", (None, "x"), ("x",)),
        ("a", ("x", None), ("x",)),
    ],
)
def test_items_fill_the_names(schema, pair, row):
    assert rows(schema, pair) == [row]


def test_rows_may_differ_in_shape():
    assert rows("a, b, c", (None, (1, 2, 3)), (4, (5, 6)), ((7, 8), 9)) == [(1, 2, 3), (4, 5, 6), (7, 8, 9)]


def test_a_wrong_count_shows_the_pair():
    with pytest.raises(TaskFailed, match=r"3 fields, but a pair has 2.*\('b', 5\)"):
        rows("a, b, c", ("a", (1, 2)), ("b", 5))


@pytest.mark.parametrize(
    ("kind", "fitting", "misfits"),
    [
        (
            "long",
            {"1949": 1949, b"+0022": 22, 2.0: 2, "3.0": 3, np.int8(4): 4},
            [2.5, "abc", "", "1_0", 2**63, NAN],
        ),
        ("int", {2**70: 2**70, str(2**70): 2**70, 2.0**70: 2**70}, [(1,), "1e999999", float("inf")]),
        (
            "double",
            {3: 3.0, "0.1": 0.1, "0.10000000000000001": 0.1, "-inf": -np.inf},
            [2**53 + 1, str(2**53 + 1), "1e999"],
        ),
        ("str", {"a": "a", 7: "7", "é".encode(): "é"}, [b"\xff", ["a"]]),
        ("bytes", {"é": "é".encode()}, [5]),
        ("boolean", {"TRUE": True, 0: False}, [2, "yes", [1]]),
        ("bigdecimal", {"1.10": Decimal("1.10"), 0.1: Decimal("0.1")}, ["1,1"]),
        ("date", {"2020-01-02": dt.date(2020, 1, 2)}, [dt.datetime(2020, 1, 2, 3), "01/02/2020"]),
        ("datetime", {"2020-01-02 03:00": dt.datetime(2020, 1, 2, 3)}, [5]),
        ("bag", {(1, 2): [1, 2]}, ["ab"]),
    ],
)
def test_a_declared_type_converts_only_without_loss(kind, fitting, misfits):
    for value, expected in {**fitting, None: None}.items():
        assert repr(rows(f"k, v:{kind}", ("k", value), ("k", None))) == repr([("k", expected), ("k", None)])
    for value in misfits:
        with pytest.raises(TaskFailed, match=f"does not fit v:{kind}") as caught:
            rows(f"k, v:{kind}", ("good", None), ("bad", value))
        assert caught.value.failure.load_pair()[0] == "bad"


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], "int64"),
        ([0.5, NAN], "float64"),
        ([True, False], "bool"),
        (["a", "NA"], pd.Series([""]).dtype),
        ([2**53 + 1, None], object),
        ([NAN, None], object),
        (["a", None], object),
        (["a", "\ud800"], object),
        ([1, 2.5], object),
        ([1, True], object),
        ([2**64, 1], object),
        ([(1, 2), (3, 4)], object),
        ([[1], [2]], object),
        ([None, None], object),
        ([dt.date(2020, 1, 1), None], object),
    ],
)
def test_a_column_is_native_only_if_that_changes_no_value(values, dtype):
    pairs = list(enumerate(values))
    frozen = columns.pair_frame(columns.encode([0, 1]), columns.pickled(values))
    for tables in ([frame(*pairs)], [frame(pair) for pair in pairs], [frozen]):
        result = to_pandas(tables, None)
        assert list(result) == ["key", "value"]
        assert result["value"].dtype == dtype
        assert repr(result["value"].tolist()) == repr(values)
        result.loc[0, "key"] = 5  # it is the user's to change


@pytest.mark.parametrize("value", [dt.datetime(1, 1, 1), pd.Timestamp("2020", tz="UTC"), np.float32(0.1)])
def test_times_and_numpy_numbers_get_their_dtype(value):
    column = to_pandas([frame((0, value))], None)["value"]
    assert (column.dtype != object, column[0]) == (True, value)


BERLIN, EAST = ZoneInfo("Europe/Berlin"), dt.timezone(dt.timedelta(hours=2))
TWICE = [dt.datetime(2020, 10, 25, 2, 30, fold=fold, tzinfo=BERLIN) for fold in (0, 1)]


@pytest.mark.parametrize(
    ("values", "undeclared", "declared"),
    [
        (TWICE, "datetime64[us, Europe/Berlin]", None),
        (
            [dt.datetime(year, 6, 1, tzinfo=BERLIN) for year in (1, 1800, 9999)],
            "datetime64[us, Europe/Berlin]",
            None,
        ),
        ([dt.datetime(2020, 1, 1, tzinfo=EAST), pd.NaT], "datetime64[us, UTC+02:00]", None),
        ([TWICE[1], dt.datetime(2020, 1, 1, tzinfo=EAST)], "object", "datetime64[us, UTC]"),
        ([dt.datetime.min, dt.datetime.max, None], "object", "datetime64[us]"),
        ([dt.datetime(2020, 1, 1), pd.Timestamp(1)], "datetime64[ns]", None),
        ([dt.datetime.max, pd.Timestamp(1)], "object", None),
        ([dt.datetime(2020, 1, 1), TWICE[0]], "object", None),
    ],
)
def test_times_keep_their_instant_and_get_a_dtype_that_holds_them(values, undeclared, declared):
    def instants(moments):
        epoch = dt.datetime(2000, 1, 1)
        return [
            None if pd.isna(t) else t.replace(tzinfo=None) - epoch - (t.utcoffset() or dt.timedelta())
            for t in moments
        ]

    for text, dtype in (("k, v", undeclared), ("k, v:datetime", declared or undeclared)):
        schema = parse_schema(text)
        column = to_pandas([to_table(frame(*enumerate(values)), schema)], schema)["v"]
        assert (str(column.dtype), instants(column)) == (dtype, instants(values))


def test_declared_dtypes_hold_with_gaps_and_with_no_rows():
    schema = parse_schema("a:long, b:double, c")
    result = to_pandas([to_table(frame((2**53 + 1, (1, 1)), (None, (None, None, 2))), schema)], schema)
    assert list(map(str, result.dtypes)) == ["Int64", "Float64", "int64"]
    assert result["a"].tolist() == [2**53 + 1, pd.NA]
    assert list(map(str, to_pandas([], schema).dtypes)) == ["int64", "float64", "object"]
