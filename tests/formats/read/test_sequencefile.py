import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mr_magics.core.task import TaskContext
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from tests.formats.reading import WHOLE, failure, listed, read, run_all, saved, values

JARS = ("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*", "snappy-java-*", "lz4-java-*")


@pytest.fixture(scope="module")
def by_hadoop(tmp_path_factory):
    spark = importlib.util.find_spec("pyspark")
    if not spark or not shutil.which("javac"):
        pytest.skip("needs a JDK, and pyspark for Hadoop's jars")
    jars = [str(jar) for name in JARS for jar in (Path(spark.origin).parent / "jars").glob(name)]
    folder, source = tmp_path_factory.mktemp("hadoop"), Path(__file__).with_name("WriteSequenceFiles.java")
    subprocess.run(
        ["java", "-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join(jars), source], cwd=folder, check=True
    )
    return folder


def pairs(*files, **options):
    return [record[:2] for record in read(*files, **options)]


def test_published_files_in_every_codec(shared_data):
    paths = list((shared_data / "sequencefile").glob("*.sequencefile"))
    assert len(paths) == 11
    for path in paths:
        for split_size in (1, 50, WHOLE):
            assert pairs(listed(path), split_size=split_size) == [(b"Alice", b"Practice"), (b"Bob", b"Hope")]
    plan = plan_files([listed(paths[0])], ReadOptions())
    assert not plan.positional_keys


@pytest.mark.parametrize("name", ["uncompressed", "record_compressed_snappy", "block_compressed_gzip"])
def test_a_file_cut_short_is_refused(shared_data, name):
    content = (shared_data / f"sequencefile/{name}.sequencefile").read_bytes()
    for size in (20, *range(len(content) - 15, len(content))):
        assert "cut short" in failure(saved(content[:size])).reason


def test_splits_of_hadoops_own_files(by_hadoop):
    expected = [(n**3, "é" * (300_000 if n == 7 else n & 127)) for n in range(-300, 300)]
    paths = list(by_hadoop.glob("many-*"))
    assert len(paths) == 9
    for file in map(listed, paths):
        assert pairs(file) == pairs(file, split_size=file.size // 40) == expected
        splits = plan_files([file], ReadOptions()).splits(file.size // 40, run_all)
        assert sum(any(map(len, split.read(TaskContext()))) for split in splits) > 3


@pytest.mark.parametrize("codec", ["snappy", "lz4"])
def test_hadoops_own_compressed_text(by_hadoop, codec):
    expected = [str(n) for n in range(50_000) for _ in range(300_000 if n == 7 else 1)]
    path = by_hadoop / f"text-50000.{codec}"
    assert values(listed(path)) == values(saved(path.read_bytes())) == expected
    assert values(listed(by_hadoop / f"text-0.{codec}")) == []


def test_common_writables(by_hadoop):
    found = pairs(*map(listed, sorted(by_hadoop.glob("one-*"))))
    assert repr(found) == repr([(-2, -(2**63)), (0.5, 0.1), (None, True), (-1, -300), (-113, b"\0\xff")])


def test_what_cannot_be_read_is_named(by_hadoop):
    assert "MapWritable" in failure(listed(by_hadoop / "unknown")).reason
    assert "--encoding" in failure(listed(by_hadoop / "undecodable")).reason
    assert values(listed(by_hadoop / "undecodable"), encoding="latin-1") == ["é"]
