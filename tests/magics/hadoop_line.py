"""Runs what follows `%hadoop`, split as the magic splits it."""

from pathlib import Path

import pytest

from mr_magics.core.errors import UsageError
from mr_magics.languages.java.build import hadoop_jars, jdk_tool
from mr_magics.magics.hadoop.command import run_hadoop
from mr_magics.magics.line import split

COUNTS_SHA256 = "da79ccf6f7910f72f51a32a59a25f2b1ec74afbf1c450644c0831d1f11ecd7d6"
BOOK_COUNTERS = [77934, 630022, 39491, 630022, 39491]


def hadoop(line):
    return run_hadoop(split(line, {}), line)


def streaming(options, output="out"):
    return hadoop(f"jar hadoop-streaming.jar {options} -output {output}")


def hadoop_jars_or_skip():
    try:
        jdk_tool("javac")
        return hadoop_jars()
    except UsageError as missing:
        pytest.skip(str(missing))


def save(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parts(folder="out"):
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


def pairs(job):
    return list(job.df.itertuples(index=False, name=None))
