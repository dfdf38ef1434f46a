import datetime as dt
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mr_magics.core.task import TaskContext
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.source import Source
from tests.formats.reading import failure, listed, read, run_all, saved, values


def written(table, **options):
    pq.write_table(pa.table(table), "data", **options)
    return listed("data")


def test_row_groups_are_shared_out_and_rows_numbered():
    file = written({"n": range(1000), "s": [str(n) for n in range(1000)]}, row_group_size=70)
    expected = [(n, {"n": n, "s": str(n)}, None) for n in range(1000)]
    for split_size in (500, 5000, 10**9):
        assert read(file, split_size=split_size) == expected
    plan = plan_files([file], ReadOptions())
    assert all(sum(map(len, split.read(TaskContext()))) for split in plan.splits(file.size // 4 + 1, run_all))


def test_values_are_exact():
    arrays = {
        "small": ([1, None], pa.int8()),
        "large": ([2**64 - 1, 0], pa.uint64()),
        "real": ([0.5, None], pa.float32()),
        "kind": (["a", None], pa.dictionary(pa.int32(), pa.string())),
        "when": ([dt.datetime(2020, 1, 2, 3), None], pa.timestamp("us")),
        "money": ([Decimal("1.10"), None], pa.decimal128(5, 2)),
        "list": ([[1, None], []], pa.list_(pa.int32())),
        "struct": ([{"a": b"x"}, None], pa.struct({"a": pa.binary()})),
        "map": ([{"k": 1}, {}], pa.map_(pa.string(), pa.int64())),
        "nothing": ([None, None], pa.null()),
    }
    file = written({name: pa.array(*array) for name, array in arrays.items()})
    assert repr(values(file)) == repr(
        [{name: array[0][row] for name, array in arrays.items()} for row in (0, 1)]
    )


def test_int96_times_keep_their_years_and_their_nanoseconds():
    far = [dt.datetime(9999, 12, 31, 23, 59, 59, 999_999), dt.datetime(1, 1, 1), None]
    fine = [pd.Timestamp(10**18 + 1), pd.Timestamp(-1), pd.Timestamp("1950-01-01 12:00")]
    arrays = {"far": far, "fine": pa.array(fine, pa.timestamp("ns")), "deep": [[{"t": t}] for t in far]}
    file = written(arrays, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)
    assert values(file) == [{"far": a, "fine": b, "deep": [{"t": a}]} for a, b in zip(far, fine, strict=True)]


@pytest.mark.parametrize("array", [pa.array([2**62], pa.timestamp("us")), pa.array([1], pa.time64("ns"))])
def test_a_value_that_python_would_change_is_refused(array):
    assert "The column 't' has a value" in failure(written({"t": array})).reason


def test_a_folder_may_mix_parquet_and_text():
    files = written({"n": [1]}), saved("line")
    assert values(*files) == [{"n": 1}, "line"]


def test_damage_is_named():
    written({"n": range(1000)}, write_page_checksum=True)
    content = Path("data").read_bytes()
    for damaged in (content[:-100], content[:900] + b"\xff\xff" + content[902:]):
        assert "damaged" in failure(saved(damaged)).reason
    assert "not Parquet" in failure(saved("some text"), format="parquet").reason


def test_a_storage_fault_is_not_taken_for_damage(monkeypatch):
    (split,) = plan_files([written({"n": [1]})], ReadOptions("parquet")).splits(10**9, run_all)

    def unreachable(*arguments):
        raise ConnectionResetError

    monkeypatch.setattr(Source, "read", unreachable)
    with pytest.raises(ConnectionResetError):
        list(split.read(TaskContext()))
