"""Jars and Java cells, on Hadoop's own LocalJobRunner. Each job costs a JVM, so each test checks much."""

import hashlib
import os
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

import mr_magics as mr
from mr_magics.core import counters, settings
from mr_magics.core.errors import UsageError
from mr_magics.core.task import TaskContext
from mr_magics.languages.java.build import JavaProgram, compile_java
from mr_magics.languages.java.output import as_result
from mr_magics.languages.java.run import failure_in
from mr_magics.magics.hadoop.java import run_java_cell
from tests.engine.leftovers import eventually, has_ended
from tests.magics.hadoop_line import (
    BOOK_COUNTERS,
    COUNTS_SHA256,
    hadoop,
    hadoop_jars_or_skip,
    pairs,
    parts,
    save,
)

SOURCES = Path(__file__).with_name("sources")
WORD_COUNT = (SOURCES / "WordCount.java").read_text(encoding="utf-8")


@pytest.fixture(scope="module", autouse=True)
def jars(tmp_path_factory):
    """A folder with plain.jar, and main.jar, whose manifest names TwoJobs."""
    folder = tmp_path_factory.mktemp("jars")
    compile_java(sorted(SOURCES.glob("*.java")), folder, hadoop_jars_or_skip())
    for name, manifest in [("plain.jar", ""), ("main.jar", "Main-Class: Two\r\n Jobs\r\n")]:
        with zipfile.ZipFile(folder / name, "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\r\n{manifest}")
            for file in folder.rglob("*.class"):
                jar.write(file, file.relative_to(folder))
    return folder


def test_a_jar_gives_the_published_word_count(jars, shared_data):
    job = hadoop(f"jar {jars}/plain.jar org.myorg.WordCount {shared_data}/seed-books out")
    assert hashlib.sha256(Path("out/part-r-00000").read_bytes()).hexdigest() == COUNTS_SHA256
    assert [job.counters[name] for name in counters.RECORD_COUNTERS] == BOOK_COUNTERS
    assert job.counters["Lines", 'with "é"'] == 77934
    assert {group for group, _ in job.counters} - set(counters.BUILT_IN_GROUPS) == {"Lines"}
    assert dict(pairs(job))["the"] == "47430"
    (step,) = job.steps
    assert (step.title, step.maps.tasks_done, step.reduces.share) == ("Split → Sum", 3, 1.0)
    assert step.bytes_in == sum(book.stat().st_size for book in (shared_data / "seed-books").iterdir())
    assert job.snapshot.notes == () and job.log == "WARN WordCount counting words\n"


def test_two_jobs_of_the_old_api_inside_default_fs(jars, capsys):
    mr.configure(default_fs="hdfs é")
    save("hdfs é/user/in put/a", "x y x\n"), save("hdfs é/user/in put/deep/b", "x\n")
    job = hadoop(f"jar {jars}/main.jar -D greeting=wöll '/user/in put' hdfs:///user/out")
    assert pairs(job) == [(1, "y"), (3, "x")]
    assert [step.after for step in job.steps] == [(), (1,)]
    assert capsys.readouterr().out == "ordered wöll\n"
    assert os.listdir() == ["hdfs é"] and os.listdir("hdfs é") == ["user"]
    assert mr.read("/user/out").values.tolist() == [[1, "y"], [3, "x"]]


def test_a_failed_jar_leaves_no_folder_though_main_ignores_the_failure(jars):
    save("in", "NUMBERHERE\n")
    with pytest.raises(mr.JobFailed) as raised:
        hadoop(f"jar {jars}/plain.jar org.myorg.WordCount in out")
    assert str(raised.value).splitlines() == [
        "the mapper failed in step 1",
        '  File "WordCount.java", line 19, in Split.map',
        'java.lang.NumberFormatException: For input string: "NUMBERHERE"',
    ]
    assert os.listdir() == ["in"]


def test_a_cell_replaces_its_output_and_points_out_an_iterator_reducer():
    save("a [1], é/x", "b a\n"), save("more.txt", "b\n"), save("out/part-00000", "old\n")
    source = WORD_COUNT.replace("Iterable<", "java.util.Iterator<").replace(
        "for (IntWritable count : counts) total += count.get();",
        "while (counts.hasNext()) total += counts.next().get();",
    )
    conf = {"mapred.textoutputformat.separator": ";"}
    job = run_java_cell(source, ["a [1], é", "*.txt"], "out", "word, n:int", conf, overwrite=True)
    assert pairs(job) == [("a", 1), ("b", 1), ("b", 1)]
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-r-00000"] and parts() == [b"a;1\nb;1\nb;1\n"]
    (note,) = job.snapshot.notes
    assert "The reducer Sum overrides nothing" in note and "not Iterator" in note


def test_a_running_cell_shows_counters_and_can_be_killed():
    save("in", "a\nb\nSLEEPHERE\n"), save("out/part-00000", "old\n")
    earlier = set(psutil.Process().children())  # such as an HDFS
    job = run_java_cell(WORD_COUNT, ["in"], "out", overwrite=True, wait=False)
    eventually(lambda: job.counters["Map input records"] == 3)
    assert (job.state, job.steps[0].maps.tasks, job.steps[0].maps.ended) == ("running", 1, None)
    (jvm,) = (
        child for child in set(psutil.Process().children()) - earlier if child.name().startswith("java")
    )
    job.kill()
    assert job.state == "killed" and has_ended(jvm.pid)
    assert parts() == [b"old\n"] and sorted(os.listdir()) == ["in", "out"]


def test_output_of_another_format_fails_only_when_its_rows_are_asked_for():
    files = [save("part-r-00000", b"SEQ\x06\x06my.Key\x06my.Key" + bytes(22))]
    result = as_result(files, "\t", None, settings.current(), TaskContext())
    with pytest.raises(UsageError, match=r"cannot become a DataFrame\. part-r-00000: .*my\.Key"):
        result.to_pandas()


def test_a_compiler_error_names_the_line():
    save("in", "a\n")
    with pytest.raises(UsageError, match=r"Cell\.java:2: error: cannot find symbol"):
        run_java_cell("\nclass A { Nothing b; }", ["in"], None)


def test_an_exception_in_main_shows_the_cells_line():
    stderr = (
        'WARN NativeCodeLoader no library\nException in thread "main" java.lang.RuntimeException: outer\n'
        "\tat p.A.main(A.java:2)\nCaused by: java.io.IOException: two\nlines\n"
        "\tat org.apache.hadoop.fs.Path.<init>(Path.java:9)\n\t... 1 more\n"
    )
    failure = failure_in(stderr, "", JavaProgram([], "p.A", "one\ntwo", "A.java"), "exited with code 1", None)
    assert failure.reason == "java.io.IOException: two\nlines"
    assert [(frame.function, frame.source) for frame in failure.frames] == [("A.main", "two")]
    usage = failure_in("Usage: A in out\n", "", JavaProgram([], "A"), "exited with code 2", None)
    assert usage.reason == "A exited with code 2\nUsage: A in out"


@pytest.mark.parametrize(
    ("words", "default_fs", "message"),
    [
        ("plain.jar", None, "has no Main-Class"),
        ("plain.jar WordCount in out", None, "did you mean 'org.myorg.WordCount'"),
        ("main.jar s3a://key:hidden@bucket/in out", None, "only this machine's disk, not s3a://bucket/in;"),
        ("main.jar hdfs://localhost:9000/in out", "hdfs", "only this machine's disk"),
        ("main.jar in out", "s3://bucket", "default_fs is s3://bucket"),
        ("TwoJobs.class", None, "is not a jar"),
    ],
)
def test_mistakes_are_refused_before_a_jvm_starts(jars, words, default_fs, message):
    mr.configure(default_fs=default_fs)
    with pytest.raises(UsageError, match=message):
        hadoop(f"jar {jars}/{words}")


def test_what_is_missing_is_named(jars, monkeypatch):
    for name in ("JAVA_HOME", "HADOOP_HOME", "HADOOP_CLASSPATH"):
        monkeypatch.delenv(name, raising=False)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="need a JDK"):
        patch.setenv("PATH", "")
        hadoop(f"jar {jars}/main.jar in out")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(UsageError, match="pip install pyspark, or set HADOOP_HOME"):
        hadoop("classpath")


def test_an_installed_hadoop_comes_before_pyspark(monkeypatch, capsys):
    common = save("home/share/hadoop/common/hadoop-common-3.4.0.jar", "").resolve().parent
    monkeypatch.setenv("HADOOP_HOME", "home")
    monkeypatch.setenv("HADOOP_CLASSPATH", "extra.jar")
    expected = os.pathsep.join([str(common / "*"), os.path.abspath("extra.jar")])
    assert hadoop("classpath") == expected and capsys.readouterr().out == f"{expected}\n"
