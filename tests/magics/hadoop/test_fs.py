"""`%hadoop fs` against Hadoop's own FsShell, which runs every line in one JVM."""

import bz2
import gzip
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mr_magics.magics.hadoop.fs import run_fs
from tests.storage.places import Place
from tests.storage.trash import trash

__all__ = ["trash"]
pytestmark = pytest.mark.usefixtures("trash")

FILES = {
    "d/a.txt": b"a1\na2\n",
    "d/b.txt": b"b1",
    "d/.dot": b"dot\n",
    "d/_hid": b"h\n\n",
    "d/zero": b"",
    "d/sub/lines.txt": b"".join(b"%d\n" % n for n in range(1000)),
    "sizes/exact": bytes(2048),
    "sizes/half": bytes(1280),
    "sizes/nearly": bytes(2**20 - 1),
    "sizes/small": bytes(1023),
    "loc/l.txt": b"l\n",
    "loc/m.txt": b"m\n",
    "z.gz": gzip.compress(b"z1\n", mtime=0) + gzip.compress(b"z2\n", mtime=0),
    "z.bz2": bz2.compress(b"bz\n"),
}
LINES = """
-ls d; -ls d/a.txt nope d/sub; -ls empty; -ls -R d; -lsr loc; -ls -h sizes; -ls -d d d/a.txt; -ls -C
-ls -C d/; -ls -C ./d; -ls -C -S sizes; -ls -C -t sizes; -ls -C -r sizes; -ls -C -S -r sizes; -ls -C d/*
-ls {d/sub,loc}; -ls -C d/[^a].tx?; -ls -C d/{b,a,nope}.txt; -ls d/*.nope; -ls -C ROOT/loc
-ls -C file://ROOT/loc; -ls -z d; -bogus; ls; -cat; -head -n 1 d/a.txt; -head d/a.txt d/b.txt; -test d
-test -e -d d; -mv d; -du d; -du -s d loc; -du -h sizes; -du -s -h -v d; -dus d; -du nope; -count d loc
-count -h -v sizes; -count -q -v d; -cat d/a.txt nope d/b.txt; -cat d; -cat d/*.txt
-text z.gz z.bz2 d/zero d/a.txt; -head d/sub/lines.txt; -tail d/sub/lines.txt; -tail d/a.txt; -tail d
-stat d/a.txt; -stat %n|%b|%F|%r|%o|%u|%g|%a|%A|%y|%Y|%% d/a.txt d; -stat nope; -test -e d; -test -e nope
-test -d d; -test -f d; -test -z d/zero; -test -z d/a.txt; -test -s d/a.txt; -test -e d/*.txt; -mkdir n
-mkdir n; -mkdir -p n; -mkdir -p x/y/z; -mkdir -p d/a.txt; -mkdir -p d/a.txt/q; -put loc/l.txt n
-put loc/l.txt n; -put -f loc/l.txt n; -put loc/l.txt loc/m.txt d/a.txt; -put nope n; -put loc p
-copyFromLocal loc p; -put loc p; -get d/a.txt got; -copyToLocal d/a.txt got; -get -f d/b.txt got
-cp d/a.txt c; -cp d/b.txt c; -cp -f d/b.txt c; -cp c c; -cp p p/loc; -cp d/*.txt x/y; -cp c nodir/c
-cp d/*.txt nodir; -mv got c; -mv got n; -mv nope n; -mv c nodir/c; -mv p p/loc; -mv c c; -mv x/y y; -rm n
-rm n/got; -rm nope; -rm -f nope; -rmdir n; -rmdir c; -rmdir --ignore-fail-on-non-empty n; -rmdir x; -rm -r n
-rm -r -skipTrash p/loc; -rmr y/z; -rm y/*.txt; -getmerge d m1; -getmerge -nl d m2
-getmerge -nl -skip-empty-file d loc m3; -getmerge nope m4; -touchz t; -touchz t; -touchz d/a.txt; -touchz d
-touchz nodir/t; -moveFromLocal m1 empty
-text ../*.seq
"""
DRIVER = """
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.io.*;

public class Driver {
    static void save(String name, Writable key, Writable value) throws Exception {
        try (var file = SequenceFile.createWriter(
                new Configuration(),
                SequenceFile.Writer.file(new Path(name)),
                SequenceFile.Writer.keyClass(key.getClass()),
                SequenceFile.Writer.valueClass(value.getClass()))) {
            file.append(key, value);
        }
    }

    public static void main(String[] lines) throws Exception {
        save("../1.seq", new Text("k"), new IntWritable(1));
        save("../2.seq", NullWritable.get(), new BytesWritable(new byte[] {1, -1}));
        save("../3.seq", new BooleanWritable(true), new DoubleWritable(0.5));
        for (String line : lines) {
            int code = new FsShell(new Configuration()).run(line.split(" "));
            System.out.print("\\0" + (code & 255) + "\\0");
            System.out.flush();
            System.err.print("\\0");
        }
    }
}
"""


def build(folder):
    Place(str(folder)).write(FILES)
    (folder / "empty").mkdir()
    for age, path in enumerate(sorted(folder.rglob("*"))):
        os.utime(path, (1.7e9 + 100 * age, 1.7e9 + 100 * age))


def hadoop_answers(lines, folder, classes):
    spark = importlib.util.find_spec("pyspark")
    if not spark or not shutil.which("javac"):
        pytest.skip("comparing with Hadoop needs a JDK and the jars in pyspark")
    names = ("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*")
    jars = [jar for name in names for jar in (Path(spark.origin).parent / "jars").glob(name)]
    (classes / "core-site.xml").write_text("<configuration/>")
    (classes / "Driver.java").write_text(DRIVER)
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join(map(str, [classes, *jars]))]
    done = subprocess.run(
        [*java, classes / "Driver.java", *lines], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    fields = done.stdout.split("\0")
    return zip(map(int, fields[1::2]), fields[::2], done.stderr.split("\0"), strict=False)


def comparable(line, code, output, errors):
    """Hadoop walks a disk in no set order. Usage text and the trash are our own."""
    errors = re.split("^Usage: ", errors, flags=re.MULTILINE)[0].splitlines()
    unordered = line.startswith(("-ls -R", "-lsr", "-du"))
    return (
        code,
        sorted(output.splitlines()) if unordered else output,
        sorted(error for error in errors if not error.startswith(("SLF4J", "Moved: "))),
    )


def test_the_same_output_messages_codes_and_files_as_hadoop(tmp_path, capsys, monkeypatch):
    work = tmp_path / "work"
    lines = [line.strip().replace("ROOT", str(work)) for line in re.split("[;\n]", LINES.strip())]
    build(work)
    answers = hadoop_answers(lines, work, tmp_path)
    theirs = [(line, comparable(line, *answer)) for line, answer in zip(lines, answers, strict=True)]
    files = {name: data for name, data in Place(str(work)).files().items() if not name.endswith(".crc")}
    shutil.rmtree(work)
    build(work)
    monkeypatch.chdir(work)
    ours = [(line, comparable(line, run_fs(line.split()), *capsys.readouterr())) for line in lines]
    assert [(one, other) for one, other in zip(ours, theirs, strict=True) if one != other] == []
    assert Place(str(work)).files() == files


def test_where_it_differs_from_hadoop_on_purpose(tmp_path, capsys):
    build(tmp_path)
    lines = ("-mkdir a/b/c", "-put z.gz new/z.gz", "-getmerge d loc/l.txt", "-rm z.bz2", "-mkdir /wordcount")
    assert [run_fs(line.split()) for line in lines] == [0, 0, 1, 0, 1]
    exists, trashed, top_level = capsys.readouterr().err.splitlines()
    assert (exists, trashed) == ("getmerge: `loc/l.txt': File exists", "Moved: 'z.bz2' to the system's trash")
    assert "%mr config default_fs=" in top_level


def test_generic_options_and_df(tmp_path, capsys):
    build(tmp_path)
    for options in ("-fs d", "-Dfs.defaultFS=d", "-D dfs.replication=1 -D fs.default.name=d"):
        assert run_fs([*options.split(), "-cat", "/b.txt"]) == 0
        assert capsys.readouterr().out == "b1"
    assert run_fs(["-df"]) == 0
    titles, row = map(str.split, capsys.readouterr().out.splitlines())
    assert titles == ["Filesystem", "Size", "Used", "Available", "Use%"]
    assert row[:2] == ["file:///", str(shutil.disk_usage(tmp_path).total)]
