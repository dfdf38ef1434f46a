"""The formats through real jobs on the cluster."""

import csv
import datetime as dt
import gzip
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import mr_magics as mr
from mr_magics.core.counters import BYTES_READ
from mr_magics.formats.read.jsonl import DEEPEST
from tests.formats.read.test_archives import PACKERS
from tests.formats.reading import saved


def pairs(pipeline):
    return list(pipeline.run().df.itertuples(index=False, name=None))


def one_for_each_line(key, line):
    yield line, 1


def total(key, values):
    yield key, sum(values)


def test_lines_and_offsets_with_splits_of_one_byte():
    saved("aa\r\nb\r\n\r\nccc", "in/1")
    saved("x\ry\nz", "in/2")
    expected = [(0, "aa"), (4, "b"), (7, ""), (9, "ccc"), (0, "x"), (2, "y"), (4, "z")]
    assert pairs(mr.from_("in", split_size=1)) == expected


def test_byte_order_marks_and_gzip_members():
    saved("\ufefffig\nfig\n", "in/a")
    saved(gzip.compress("\ufefffig\n".encode()) + gzip.compress(b"fig\n"), "in/b.GZ")
    assert pairs(mr.from_("in").map_reduce(mapper=one_for_each_line, reducer=total)) == [("fig", 4)]


@pytest.mark.parametrize("split_size", [1, 9, None])
def test_csv_with_quoted_line_breaks(split_size):
    def mapper(number, row):
        yield number, int(row["id"])

    for name in ("in/a.csv", "in/b.csv"):
        saved('id,note\n1,"x\n2,y"\n3,z\n', name)
    rows = mr.from_("in", format="csv", split_size=split_size)
    assert pairs(rows.map_reduce(mapper=mapper, reducer=total)) == [(0, 2), (1, 6)]


@pytest.mark.parametrize("split_size", [4, None])
def test_a_bad_header_fails_the_job_with_its_line(split_size):
    saved("\na,a\n1,2\n", "x.csv")
    with pytest.raises(mr.JobFailed, match="duplicate") as caught:
        mr.from_("x.csv", format="csv", split_size=split_size).run()
    assert (caught.value.file, caught.value.line) == ("x.csv", 2)


def test_a_mappers_own_csv_has_the_notebooks_limit():
    def mapper(key, row):
        yield len(row["a"]), csv.field_size_limit()

    saved("a\n" + "x" * 200_000, "x.csv")
    before = csv.field_size_limit(999)
    try:
        assert pairs(mr.from_("x.csv", format="csv").map_reduce(mapper=mapper)) == [(200_000, 999)]
        assert csv.field_size_limit() == 999
    finally:
        csv.field_size_limit(before)


def test_a_bad_json_line_fails_the_job_or_is_kept_aside():
    def mapper(key, record):
        yield "n", record["n"]

    saved('{"n":1}\n{oops\n{"n":2}\n', "x.jsonl")
    records = mr.from_("x.jsonl", format="jsonl")
    with pytest.raises(mr.JobFailed) as caught:
        records.map_reduce(mapper=mapper, reducer=total).run()
    assert (caught.value.line, caught.value.record) == (2, "{oops")
    job = records.map_reduce(mapper=mapper, reducer=total, skip_bad_records=1).run()
    assert (job.df["value"].tolist(), len(job.bad_records)) == ([3], 1)


@pytest.mark.parametrize("kind", ["zip", "tar", "tgz"])
def test_every_kind_of_job_reads_the_members_of_an_archive(kind):
    def mapper(key, line, context):
        yield context.input_file, 10 // int(line)

    members = {"b.txt": b"1\n2\n", "a.txt": b"5", ".hidden": b"0"}
    size = saved(PACKERS[kind](members), name := f"books.{kind}").size
    pipeline = mr.from_(name).map_reduce(mapper=mapper, reducer=total)
    job = pipeline.run()
    assert list(job.df.itertuples(index=False)) == [(f"{name}/a.txt", 2), (f"{name}/b.txt", 15)]
    assert 0 < job.counters[BYTES_READ] <= size
    assert pipeline.trace().steps[0].reduce_output == pairs(pipeline)
    counting = mr.Streaming("sh -c 'echo ${mapreduce_map_input_file##*/} $(wc -l)'", "NONE")
    assert mr.from_(name).map_reduce(counting).run().df["key"].tolist() == ["a.txt 1", "b.txt 2"]
    saved(PACKERS[kind]({**members, "c/d.txt": b"1\n0\n"}), name)
    with pytest.raises(mr.JobFailed, match=f"{name}/c/d.txt, line 2"):
        pipeline.run()


def test_json_of_any_depth_is_read_or_set_aside():
    def mapper(key, record):
        yield record["n"], record

    saved("".join(f'{{"n":{n},"a":{"[" * (n - 1)}{"]" * (n - 1)}}}\n' for n in (2, DEEPEST, 900)), "x")
    job = mr.from_("x", format="jsonl").map_reduce(mapper=mapper, skip_bad_records=1).to("out", "jsonl")
    assert (job.df["key"].tolist(), job.bad_records["line"].tolist()) == ([2, DEEPEST], [3])


def test_books_need_their_encodings(shared_data):
    def mapper(key, line):
        yield len(line), 1

    books, expected = shared_data / "books", Counter()
    with pytest.raises(mr.JobFailed, match="--encoding") as caught:
        mr.from_(str(books)).map_reduce(mapper=mapper, reducer=total).run()
    assert caught.value.file.endswith("-8.txt")
    for path in books.iterdir():
        with open(path, encoding="latin-1" if path.name.endswith("-8.txt") else "utf-8-sig") as book:
            expected.update(len(line.removesuffix("\n")) for line in book)
    job = mr.from_(str(books), encoding="*-8.txt=latin-1").map_reduce(mapper=mapper, reducer=total)
    assert pairs(job) == sorted(expected.items())


def test_sequencefiles(shared_data):
    found = pairs(mr.from_(str(shared_data / "sequencefile/*.sequencefile")))
    assert found == [(b"Alice", b"Practice"), (b"Bob", b"Hope")] * 11


def test_dataframes_and_parquet_give_the_same_rows():
    def mapper(key, row):
        yield row["shop"], row["sold"]

    table = pd.DataFrame({"shop": list("abab"), "sold": [1, 2, 3, 2**53 + 1]})
    table.to_parquet("sales.parquet", row_group_size=1)
    for source in (table, dd.from_pandas(table, npartitions=2), "sales.parquet"):
        assert pairs(mr.from_(source).map_reduce(mapper=mapper, reducer=total)) == [
            ("a", 4),
            ("b", 2**53 + 3),
        ]


def test_records_of_a_notebooks_class_come_back_as_that_class():
    class Point:
        pass

    assert [type(value) for _, value in pairs(mr.from_records([Point()]))] == [Point]


@pytest.mark.parametrize(
    ("format", "compression", "part"),
    [
        ("text", "gzip", "part-00000.gz"),
        ("jsonl", None, "part-00000.jsonl"),
        ("parquet", None, "part-00000.parquet"),
    ],
)
def test_output_reads_back(format, compression, part):
    schema = "word, count:long"
    counts = mr.from_records(["NA", '"', "NA"]).map_reduce(
        None, schema, mapper=one_for_each_line, reducer=total
    )
    job = counts.to("out", format=format, compression=compression)
    assert Path("out", part).exists()
    assert job.df.to_dict("list") == {"word": ['"', "NA"], "count": [1, 2]}
    pd.testing.assert_frame_equal(mr.read("out", schema), job.df)


NOON = dt.datetime(2020, 6, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
COLUMNS = {  # each has what decides its type in its last row alone
    "a:double": (1, None),
    "b:long": (2**53 + 1, None),
    "c:datetime": (None, NOON),
    "d": (NOON, NOON),
    "e": (1, 2.5),
    "f:decimal": (Decimal(1), Decimal("0.001")),
    "g": ([], ["x"]),
    "h:date": (None, None),
    "i:boolean": (True, None),
    "j": (np.int64(1), np.int64(2)),
}


def uneven_rows(reducers):
    def mapper(key, last):
        yield key, [values[last] for values in COLUMNS.values()]

    def reducer(key, rows):
        yield None, tuple(rows[0])

    records = mr.from_records([False, False, True])
    return records.map_reduce(None, ", ".join(COLUMNS), mapper=mapper, reducer=reducer, reducers=reducers)


@pytest.mark.parametrize("partition_bytes", [1, 1 << 20])
def test_every_dask_partition_has_the_dtypes_of_the_whole(partition_bytes, monkeypatch):
    monkeypatch.setattr("mr_magics.engine.result._PARTITION_BYTES", partition_bytes)
    job = uneven_rows(3).run()
    lazy, zoned = job.to_dask(), "datetime64[us, Europe/Berlin]"
    assert list(map(str, job.df.dtypes))[:5] == ["Float64", "Int64", zoned, zoned, "object"]
    for part in (lazy, *(part.compute() for part in lazy.partitions)):
        assert part.dtypes.tolist() == job.df.dtypes.tolist()
    pd.testing.assert_frame_equal(lazy.compute().reset_index(drop=True), job.df, check_exact=True)
    assert lazy["d"].dt.hour.sum().compute() == 36


def test_all_parts_of_a_parquet_folder_agree():
    job = uneven_rows(5).to("out", format="parquet")
    parts = [pq.ParquetFile(part) for part in Path("out").glob("part-*")]
    assert (len(parts), min(part.metadata.num_rows for part in parts)) == (5, 0)
    assert all(part.schema_arrow.equals(parts[0].schema_arrow, check_metadata=True) for part in parts)
    assert pd.read_parquet("out")["b"].tolist() == [2**53 + 1, 2**53 + 1, pd.NA]
    assert pl.read_parquet("out/part-*")["f"].to_list() == job.df["f"].tolist()
    pd.testing.assert_frame_equal(mr.read("out"), job.df.astype({"e": float}), check_exact=True)


def test_parquet_parts_of_plain_values_agree_or_are_refused():
    def reducer(key, values):
        yield key, values[0]

    mr.from_records([None, 1]).map_reduce(reducer=reducer, reducers=4).to("out", format="parquet")
    assert {str(pq.read_schema(part).field("value").type) for part in Path("out").glob("part-*")} == {"int64"}
    with pytest.raises(mr.JobFailed, match="cannot hold the column 'value'"):
        mr.from_records([1, "a"]).map_reduce(reducer=reducer, reducers=4).to("mixed", format="parquet")
    assert not Path("mixed").exists()


def test_a_missing_key_keeps_its_place_in_text_with_a_schema():
    def mapper(_, day):
        yield day, 1

    days = mr.from_records([NOON, pd.NaT, pd.NaT])
    days.map_reduce(None, "day, n", mapper=mapper, reducer=total, reducers=2).to("out")
    found = mr.read("out", "day:datetime, n:long")
    assert found.to_dict("list") == {"day": [NOON, pd.NaT], "n": [1, 2]}
    mr.from_records(["a"]).map_reduce(None, "_, line", mapper=lambda _, line: [(None, line)]).to("lines")
    assert Path("lines/part-00000").read_text() == "a\n"


def test_an_output_folder_reads_back_from_an_archive():
    job = mr.from_records([1, 2]).to("out", format="jsonl")
    pd.testing.assert_frame_equal(mr.read(shutil.make_archive("out", "gztar", ".", "out")), job.df)
