"""Partitions and appends, and the folders as pandas, DuckDB and Spark see them."""

import datetime as dt
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import mr_magics as mr
from mr_magics.core.limits import Limits
from tests.formats.load.test_folder import same
from tests.magics.hadoop_line import hadoop_jars_or_skip
from tests.storage.places import new_place

TOWNS = [
    "New York",
    "../up",
    "a/b\\c",
    "Køge",
    "50%25",
    "a=b",
    "_hidden",
    "dot.",
    "NULL",
    "007",
    "a\nb",
    "*?",
    None,
]
SALES = [
    {"town": town, "n": 2**53 + n, "year": 2023 + n % 2, "note": f'say "{n}", ok'}
    | ({"x": n / 2} if n % 3 else {})
    for n, town in enumerate(TOWNS)
]
EXPECTED = [{**sale, "x": sale.get("x")} for sale in SALES]


def rows(records):
    return mr.from_records(records).rows()


def by_n(found):
    return sorted(found, key=lambda row: row["n"])


def files_in(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    home, job = tmp_path_factory.mktemp("partitioned"), rows(SALES).run()
    for format in ("csv", "jsonl", "parquet"):
        mr.from_(job).to(home / f"ours.{format}", partition_by="year, town")
    return home, job


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_any_value_names_a_folder_and_comes_back(format, folders):
    home, job = folders
    folder = home / f"ours.{format}"
    assert {len(part.relative_to(folder).parts) for part in folder.rglob("part-*")} == {3}
    assert (folder / "year=2023" / "town=New%20York" / f"part-00000.{format}").exists()
    same(mr.read(folder).sort_values("n", ignore_index=True), job.df)
    towns = mr.from_(folder, format=format).map_reduce(mapper=lambda _, row: [(int(row["n"]), row["town"])])
    assert towns.order_by("key").run().df["value"].tolist() == TOWNS


@pytest.mark.parametrize("reader", ["read_csv", "read_json", "read_parquet"])
def test_duckdb_reads_ours(reader, folders):
    duckdb = pytest.importorskip("duckdb")
    folder = folders[0] / {"read_json": "ours.jsonl"}.get(reader, reader.replace("read_", "ours."))
    found = duckdb.sql(f"select * from {reader}(?)", params=[f"{folder}/*/*/part-*"])
    assert by_n(dict(zip(found.columns, row, strict=True)) for row in found.fetchall()) == EXPECTED


def test_pandas_reads_ours_and_we_read_theirs():
    present = [sale for sale in EXPECTED if sale["town"]]  # pandas has no missing value for a partition
    rows(present).to("ours.parquet", partition_by=["year", "town"])
    found = pd.read_parquet("ours.parquet").astype(object)
    assert by_n(found.where(found.notna(), None).to_dict("records")) == present
    rows(EXPECTED).to("ours.csv")
    assert pd.read_csv("ours.csv/part-00000.csv")[["n", "note"]].equals(pd.DataFrame(SALES)[["n", "note"]])
    pd.DataFrame(SALES).to_parquet("pandas", partition_cols=["year", "town"])
    assert by_n(mr.read("pandas").to_dict("records")) == EXPECTED
    duckdb = pytest.importorskip("duckdb")
    duckdb.register("sales", pd.DataFrame(SALES))
    for format in ("parquet", "json", "csv"):
        duckdb.sql(f"copy sales to '{format}' (format {format}, partition_by (year, town))")
        assert by_n(mr.read(format, "town, n:long, year, note, x:double").to_dict("records")) == EXPECTED


SPARK = r"""
import json, sys
from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
spark = builder.config("spark.sql.sources.parallelPartitionDiscovery.threshold", 999).getOrCreate()
home = sys.argv[1]
found = {
    "parquet": spark.read.parquet(f"{home}/ours.parquet"),
    "jsonl": spark.read.json(f"{home}/ours.jsonl"),
    "csv": spark.read.csv(f"{home}/ours.csv", header=True, inferSchema=True, escape='"'),
}
for format in ("parquet", "json", "csv"):
    found["parquet"].write.partitionBy("year", "town").save(format, format, header=True)
rows = {name: [row.asDict() for row in frame.collect()] for name, frame in found.items()}
json.dump(rows, open("found", "w"))
"""


def test_spark_reads_ours_and_we_read_theirs(folders):
    pytest.importorskip("pyspark")
    hadoop_jars_or_skip()
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "LC_ALL": "C.UTF-8", "TMPDIR": os.getcwd()}
    spark = subprocess.run(
        [sys.executable, "-c", SPARK, folders[0]], env=environment, capture_output=True, text=True
    )
    assert spark.returncode == 0, spark.stderr[-3000:]
    for found in json.loads(Path("found").read_text()).values():
        assert by_n(found) == EXPECTED
    for format, options in {"parquet": {}, "json": {}, "csv": {"escape": "\\"}}.items():
        assert (
            by_n(mr.read(format, "town, n:long, year, note, x:double", **options).to_dict("records"))
            == EXPECTED
        )


def test_many_partitions_keep_their_rows_in_order():
    def mapper(_, n):
        yield {"day": dt.date.min + dt.timedelta(n % 300), "n": n}

    job = mr.from_records(range(3000)).map_reduce(mapper=mapper).run()
    mr.from_(job).to("out.jsonl", partition_by="day")
    assert len(list(Path("out.jsonl").glob("day=*/part-00000.jsonl"))) == 300
    same(mr.read("out.jsonl"), job.df.sort_values("day", kind="stable", ignore_index=True))


def test_partitions_that_outgrow_the_buffer_wait_on_disk(monkeypatch):
    job = rows([{"k": n % 7, "n": n} | ({"odd": [n]} if n % 500 == 499 else {}) for n in range(2000)]).run()
    monkeypatch.setattr(Limits, "for_worker", lambda *_: Limits(buffer=8000))
    small = mr.from_(job, split_size=2000).to("out.parquet", partition_by="k")
    assert small.result.size > 4 * 8000
    same(mr.read("out.parquet"), job.df.sort_values("k", kind="stable", ignore_index=True))


def test_pairs_are_partitioned_as_text():
    pairs = mr.from_records([("", (1, None)), ("a", (2, 0.5))])
    job = pairs.map_reduce(None, "word, n, x", mapper=lambda _, pair: [pair]).to("out", partition_by="word")
    assert Path("out/word=a/part-00000").read_text() == "2\t0.5\n"
    same(mr.read("out"), job.df)


def test_a_partition_that_cannot_be_is_refused():
    for records, by, message in [
        ([{"a": 1, "b": 2}], "c", "unknown partition_by column 'c'"),
        ([{"a": 1}], "a", "no column for the files"),
        ([{"a": "x" * 300, "b": 2}], "a", "at most 255 bytes"),
    ]:
        with pytest.raises(mr.JobFailed, match=message):
            rows(records).to("out.csv", partition_by=by)
    with pytest.raises(ValueError, match="unknown partition_by column"):
        mr.from_records([{"a": 1}]).rows("a, b").to("out.csv", partition_by="c")
    assert os.listdir() == []


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("by", [None, "day"])
def test_append_adds_parts_with_the_same_columns(format, by):
    def append(*records):
        return rows(records).to("out", format, partition_by=by, append=True)

    append({"day": 1, "a": "x", "b": 0.5})
    append({"b": None, "a": "y", "day": 1}, {"day": 2, "a": "z"})
    append()
    assert mr.read("out").to_dict("list") == {"day": [1, 1, 2], "a": ["x", "y", "z"], "b": [0.5, None, None]}
    before = files_in("out")
    for record, message in [
        ({"day": 3, "a": "x", "c": 1.5}, "it has the columns day, a, b, not day, a, c"),
        ({"day": 3, "a": 1, "b": 1.5}, "its column 'a' holds str"),
    ]:
        with pytest.raises(mr.JobFailed, match=f"cannot append to .*out: {message}"):
            append(record)
    with pytest.raises(ValueError, match=f"it holds {format}"):
        rows([]).to("out", format, partition_by=None if by else "day", append=True)
    assert files_in("out") == before
    if format == "parquet":
        assert len({str(pq.read_schema(part).types) for part in Path("out").rglob("part-*")}) == 1


def test_appends_that_race_are_each_whole_or_absent():
    batches = [[{"n": n, "job": job} for n in range(50)] for job in range(3)] + [[{"other": 1, "n": 0}]]
    jobs = [rows(batch).to("out.parquet", append=True, wait=False) for batch in batches]
    kept = []
    for job, batch in zip(jobs, batches, strict=True):
        try:
            job.wait()
            kept += batch
        except mr.JobFailed as failed:
            assert "cannot append" in str(failed)
    assert len(kept) in (1, 150)
    assert sorted(map(repr, mr.read("out.parquet").to_dict("records"))) == sorted(map(repr, kept))


def test_a_folder_with_no_stored_schema_opens_and_is_added_to_or_replaced():
    for name, content in {
        "text/part-00000": "a\t1\n",
        "json/part-00000.jsonl": '{"key":"a","value":1}\n',
    }.items():
        Path(name).parent.mkdir()
        Path(name).write_text(content)
        Path(name).with_name("_SUCCESS").touch()
    pairs = mr.from_records([2]).map_reduce(mapper=lambda _, n: [("b", n)])
    pairs.to("text", append=True)
    pairs.to("json", "jsonl", append=True)
    assert mr.read("text").values.tolist() == [["a", "1"], ["b", "2"]]
    assert mr.read("json").values.tolist() == [["a", 1], ["b", 2]]
    with pytest.raises(mr.JobFailed, match="it has the columns key, value"):
        rows([{"a": 1}]).to("json", "jsonl", append=True)
    rows([{"a": 1, "b": 2}]).to("text", "csv", overwrite=True, partition_by="a")
    pairs.to("text", overwrite=True)
    assert mr.read("text").values.tolist() == [["b", 2]]


def test_an_empty_result_keeps_its_declared_columns():
    for place, by in enumerate([None, "a"]):
        job = mr.from_records([]).rows("a:long, b:str").to(f"{place}.csv", partition_by=by)
        same(mr.read(f"{place}.csv"), job.df)


def test_partitions_and_appends_on_a_store():
    folder = new_place("s3") / "out.parquet"
    for half in (SALES[:5], SALES[5:]):
        rows(half).to(folder, partition_by="town", append=True)
    assert by_n(mr.read(folder).to_dict("records")) == EXPECTED


def test_an_earlier_result_is_written_as_it_is_and_outlives_either_job():
    pairs = [(n, f"v{n % 7}") for n in range(40_000)]
    first = (
        mr.from_records(pairs, split_size=9000).map_reduce(None, "n, v", mapper=lambda _, pair: [pair]).run()
    )
    second = mr.from_(first).to("out.parquet")
    assert second.counters["Map input records"] == second.counters["Map output records"] == len(pairs)
    third = mr.from_(second).run()
    del first, second
    gc.collect()
    for frame in (third.df, mr.read("out.parquet")):
        assert list(zip(frame["n"], frame["v"], strict=True)) == pairs
