"""Streaming command lines, through real workers."""

import bz2
import gzip
import hashlib
import os
import shutil
import sys
import zlib
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import counters
from mr_magics.core.errors import UsageError
from mr_magics.magics.hadoop.command import CommandFailed
from tests.magics.hadoop_line import BOOK_COUNTERS, COUNTS_SHA256, hadoop, pairs, parts, save, streaming

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses cat, awk and sh")

WORDS = f"""#!{sys.executable}
import re, sys
for line in sys.stdin.buffer:
    for word in re.findall(b"[a-zA-Z]+", line):
        sys.stdout.buffer.write(word.lower() + b"\\t1\\n")
"""
SUM = """#!/usr/bin/awk -f
BEGIN { FS = OFS = "\\t" }
$1 "" != key { if (NR > 1) print key, total; key = $1 ""; total = 0 }
{ total += $2 }
END { print key, total }
"""
KEY_FIELDS = (
    "-D mapreduce.job.output.key.comparator.class="
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
)


def record_counters(job):
    return [job.counters[name] for name in counters.RECORD_COUNTERS]


def test_word_count_gives_the_published_file(shared_data):
    save("code/mapper.py", WORDS), save("code/reducer.awk", SUM)
    job = streaming(
        f"-files code/mapper.py,code/reducer.awk -input {shared_data}/seed-books "
        "-mapper mapper.py -reducer ./reducer.awk"
    )
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000"]
    assert hashlib.sha256(parts()[0]).hexdigest() == COUNTS_SHA256
    assert record_counters(job) == BOOK_COUNTERS
    assert dict(pairs(job))["the"] == "47430"
    assert mr.read("out", "word, count:long")["count"].max() == 47430


def test_ncdc_maxima_with_a_combiner(shared_data):
    save(
        "map.awk",
        'substr($0,88,5) != "+9999" && substr($0,93,1) ~ /[01459]/ '
        '{print substr($0,16,4) "\\t" substr($0,88,5)+0}',
    )
    save(
        "max.awk",
        '!($1 in top) || $2 > top[$1] {top[$1] = $2} END {for (year in top) print year "\\t" top[year]}',
    )
    ncdc = shared_data / "ncdc"
    job = streaming(
        f"-input {ncdc}/*.gz,{ncdc}/sample.txt -mapper map.awk -combiner max.awk -reducer max.awk"
    )
    assert sorted(pairs(job)) == [("1901", "317"), ("1902", "244"), ("1949", "111"), ("1950", "22")]
    assert job.counters["Combine output records"] == job.counters["Reduce input records"] == 4


def test_bytes_pass_undecoded_and_sort_as_bytes():
    save("in", b"\xef\xbb\xbf\xff\tb\xe9\r\n9\n10\tx\ty\r\xf0\x9f\x98\x80\t\0\n\n\xef\xbd\x9e\tz")
    job = streaming("-input in -mapper cat -reducer cat")
    assert parts() == [b"\t\n10\tx\ty\n9\t\n\xef\xbd\x9e\tz\n\xf0\x9f\x98\x80\t\0\n\xff\tb\xe9\n"]
    assert pairs(job) == [("", ""), ("10", "x\ty"), ("9", ""), ("～", "z"), ("😀", "\0"), (b"\xff", b"b\xe9")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", b"0\tb\t1\n4\ta\n6\tccc\n10\tb\t0\n"),
        ("-mapper cat", b"a\t\nb\t1\nb\t0\nccc\t\n"),
        ("-mapper cat -reducer NONE", b"b\t1\na\t\nccc\t\nb\t0\n"),
        ("-mapper cat -reducer false -numReduceTasks 0", b"b\t1\na\t\nccc\t\nb\t0\n"),
        (
            "-Dmapred.reduce.tasks=0 -D stream.map.input.ignoreKey=false -mapper 'cut -f1'",
            b"0\t\n4\t\n6\t\n10\t\n",
        ),
        ("-inputformat org.apache.hadoop.mapred.KeyValueTextInputFormat", b"a\t\nb\t1\nb\t0\nccc\t\n"),
        ("-D stream.num.map.output.key.fields=2 -mapper cat", b"a\t\nb\t0\t\nb\t1\t\nccc\t\n"),
        ("-D mapred.textoutputformat.separator=,, -mapper cat -reducer uniq", b"a,,\nb,,1\nb,,0\nccc,,\n"),
        (
            "-D stream.reduce.input.field.separator=: -mapper cat -reducer cat",
            b"a:\t\nb:1\t\nb:0\t\nccc:\t\n",
        ),
        ("-mapper cat -reducer org.apache.hadoop.mapred.lib.IdentityReducer", b"a\t\nb\t1\nb\t0\nccc\t\n"),
        ("-mapper true -reducer 'wc -l'", b""),
        ("-mapper 'tr b |' -reducer 'cut -d | -f2' -numReduceTasks 1", b"a\t\nccc\t\n\t1\n\t0\n"),
    ],
)
def test_how_lines_become_pairs(options, expected):
    save("in", "b\t1\na\nccc\nb\t0\n")
    streaming(f"-input in {options}")
    assert parts() == [expected]


def test_secondary_sort_with_old_names():
    save("in", "11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.10.1\n11.14.2.2\n11.12.9.7\n")
    job = streaming(
        f"{KEY_FIELDS} -D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=3 "
        "-D map.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k1,2 "
        "-D 'mapred.text.key.comparator.options=-k2,2 -k3,3nr' -D mapred.reduce.tasks=4 -input in "
        "-mapper cat -combiner cat -reducer cat "
        "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
    )
    assert sorted(parts()) == [
        b"",
        b"11.11.4\t1\n",
        b"11.12.10\t1\n11.12.9\t7\n11.12.1\t2\n",
        b"11.14.2\t3\n11.14.2\t2\n",
    ]
    assert record_counters(job) == [6, 6, 5, 6, 6]


def test_the_default_partitioner_is_hadoops():
    save("in", "\na\nthe\nhello\nété\n")
    streaming("-input in -mapper cat -numReduceTasks 7")
    assert [part.decode() for part in parts()] == ["the\t\n", "\t\nété\t\n", "a\t\n", "", "", "hello\t\n", ""]


def test_aggregate():
    answers = {
        "DoubleValueSum": "16.0",
        "LongValueMax": "10",
        "LongValueMin": "3",
        "LongValueSum": "16",
        "StringValueMax": "3",
        "StringValueMin": "10",
        "UniqValueCount": "2",
        "ValueHistogram": "2\t1\t2\t2\t1.5\t0.5",
    }
    save("in", "".join(f"{name}:{name}:x\t{value}\n" for value in (3, 10, 3) for name in answers))
    job = streaming("-input in -mapper cat -reducer Aggregate")
    assert pairs(job) == [(f"{name}:x", answer) for name, answer in answers.items()]
    for line, message in [("Sum:a\t1", "no function 'Sum'"), ("LongValueSum:a\tx", "needs numbers")]:
        save("in", line)
        with pytest.raises(mr.JobFailed, match=message):
            streaming("-input in -mapper cat -reducer aggregate", "bad")


@pytest.mark.parametrize(
    ("codec", "suffix", "expand"),
    [
        (None, ".deflate", zlib.decompress),
        ("Gzip", ".gz", gzip.decompress),
        ("BZip2", ".bz2", bz2.decompress),
    ],
)
def test_compressed_output(codec, suffix, expand):
    save("in", "a\t1\n")
    choice = f"-D mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}Codec" if codec else ""
    streaming(f"-D mapreduce.output.fileoutputformat.compress=true {choice} -input in -mapper cat")
    assert expand(Path(f"out/part-00000{suffix}").read_bytes()) == b"a\t1\n"
    assert mr.read("out").values.tolist() == [["a", "1"]]


def test_the_task_environment():
    save("in/a", "1\n"), save("in/b", "2\n")
    names = "map_input_file mapreduce_task_partition mapred_task_is_map "
    names += "mapred_job_id my_x A mapred_reduce_tasks B"
    save("show.sh", "echo " + " ".join(f"${name}" for name in names.split()))
    save(
        "site.xml",
        "<configuration><property><name>mapred.child.env</name><value>B=2</value></property></configuration>",
    )
    job = streaming(
        "-conf site.xml -D my.x=7 -D mapred.job.name=envy -input in -mapper show.sh -cmdenv A=b=c"
    )
    assert job.name == "envy"
    assert job.df["key"].tolist() == [
        f"file:{Path('in', name).resolve()} {number} true {job.id} 7 b=c 1 2"
        for number, name in enumerate("ab")
    ]


def test_a_command_sees_a_small_file_whole_unless_asked():
    save("in", "header\n" + "0123456789abcde\n" * 300_000)
    assert pairs(streaming("-input in -mapper 'wc -l' -reducer NONE")) == [("300001", "")]
    job = streaming("-D mapred.map.tasks=3 -input in -mapper 'wc -l' -reducer NONE", "three")
    assert len(job.df) == 3 and sum(map(int, job.df["key"])) == 300001


def test_side_files_folders_and_forgotten_scripts():
    save("in", "x\n"), save("else/where.txt", "a\t1\n"), save("tables/deep/t", "b\t2\n")
    save("show.sh", "cat lookup tables/deep/t")
    job = streaming("-files else/where.txt#lookup,tables -input in -mapper 'sh show.sh'")
    assert pairs(job) == [("a", "1"), ("b", "2")]


def test_paths_follow_default_fs():
    mr.configure(default_fs="hdfs")
    save("hdfs/user/in/a", "x\n"), save("hdfs/apps/up.sh", "tr a-z A-Z")
    streaming("-files hdfs:///apps/up.sh -input /user/in -mapper up.sh", "/user/out")
    assert parts("hdfs/user/out") == [b"X\t\n"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain", "#!/bin/sh\ntr a b\n"),
        ("windows.sh", "#!/usr/bin/env sh\r\nif true; then\r\n  tr a b\r\nfi\r\n"),
        ("notepad.py", "\ufeff#!/no/such/bin/python3\r\nprint(input().replace('a', 'b'))\r\n"),
        ("bare.py", "print(input().replace('a', 'b'))"),
    ],
)
def test_a_script_needs_no_run_bit_and_stays_as_it_is(name, content):
    save("in", "a\n")
    before = save(name, content).stat()
    assert pairs(streaming(f"-file {name} -input in -mapper {name}")) == [("b", "")]
    assert (os.stat(name).st_mode, os.stat(name).st_mtime) == (before.st_mode, before.st_mtime)


def test_a_binary_needs_no_run_bit():
    save("in", "a\n"), shutil.copyfile(shutil.which("cat"), "cat")
    assert pairs(streaming("-input in -mapper ./cat")) == [("a", "")]
    assert not os.access("cat", os.X_OK)


def test_a_missing_interpreter_is_named():
    save("in", "a\n"), save("old", "#!/usr/bin/env python1.5\n")
    with pytest.raises(mr.JobFailed, match=r"old needs python1\.5, which is not installed"):
        streaming("-input in -mapper old")


def test_tuning_is_ignored_with_a_log_line():
    save("in", "a\n")
    job = streaming("-D mapreduce.map.memory.mb=4096 -D my.own=1 -libjars x.jar -input in -mapper cat")
    assert job.log.splitlines() == [
        "Ignored -libjars, which has no effect here",
        "Ignored mapreduce.map.memory.mb, which has no effect here",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-maper cat", "did you mean '-mapper'"),
        ("-mapper python mapper.py", "put a command with arguments in quotes"),
        ("-mapper", "-mapper needs a value"),
        ("-mapper cat -mapper cat", "given twice"),
        ("-mapper nowhere.py", "no program 'nowhere.py'"),
        ("-mapper 'cat | sort'", "no shell runs it"),
        ("""-mapper "cat 'x" """, "never closed"),
        ("-mapper org.apache.hadoop.mapred.lib.TokenCountMapper", "is a Java class"),
        ("-io typedbytes", "-io is not supported"),
        ("-archives a.zip", "-archives is not supported"),
        ("-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat", "NLineInputFormat is not supported"),
        ("-outputformat SequenceFileOutputFormat", "is not supported"),
        ("-partitioner my.KeyFieldBasedPartitioner", "is not supported"),
        ("-numReduceTasks many", "not a whole number"),
        ("-cmdenv A", "takes name=value"),
        ("-D mapreduce.job.output.group.comparator.class=a.B", "would change the result"),
        ("-D mapred.output.value.groupfn.class=X", "would change the result"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=SnappyCodec", "choose from"),
        (f"{KEY_FIELDS} -D mapred.text.key.comparator.options=-k1f", "'-k1f' is not"),
    ],
)
def test_mistakes_are_refused_before_the_job_starts(options, message):
    save("in", "a\n")
    with pytest.raises(UsageError, match=message):
        streaming(f"-input in {options}")
    assert not Path("out").exists()


def test_the_history_gets_the_command_without_its_secrets():
    save("in", "a\n")
    job = streaming(
        "-D fs.s3a.access.key=one -D stream.num.map.output.key.fields=2 -cmdenv MY_TOKEN=two -input in"
    )
    assert (
        "-D fs.s3a.access.key=*** -D stream.num.map.output.key.fields=2 -cmdenv MY_TOKEN=*** -input in"
        in job.snapshot.source
    )


def test_sequence_files_are_given_as_key_and_value(shared_data):
    file = sorted((shared_data / "sequencefile").glob("uncompressed*"))[0]
    streaming(f"-inputformat SequenceFileAsTextInputFormat -input {file} -mapper cat")
    assert parts() == [b"Alice\tPractice\nBob\tHope\n"]


def test_an_existing_output_is_kept():
    save("in", "a\n"), save("out/part-00000", "old\n")
    with pytest.raises(FileExistsError, match="remove it with %hadoop fs -rm -r"):
        streaming("-input in -mapper cat")
    assert parts() == [b"old\n"]


@pytest.mark.parametrize("jar", ["$HADOOP_HOME/share/hadoop/tools/lib/hadoop-streaming-*.jar", "$STREAM"])
def test_the_jar_need_not_exist(jar):
    save("in", "a\n")
    assert hadoop(f"jar {jar} -input in -output out -mapper cat").state == "succeeded"


def test_a_failed_file_command_raises_but_a_test_answers():
    with pytest.raises(CommandFailed, match="exited with code 1"):
        hadoop("fs -ls nope")
    assert (hadoop("fs -test -e nope"), hadoop("dfs -test -d .")) == (False, True)
    with pytest.raises(UsageError, match="did you mean 'jar'"):
        hadoop("jars")
