import hashlib
import re
from pathlib import Path

import pytest

import mr_magics as mr
from tests.oracle import pairs_of


def words(key, line):
    for word in re.findall("[a-zA-Z]+", line):
        yield word.lower(), 1


def total(word, counts):
    yield word, sum(counts)


@pytest.mark.parametrize("level", ["all", "reducers", "none"])
def test_word_count_is_hadoops_byte_for_byte(shared_data, level):
    mr.configure(compile=level)
    counts = mr.from_(shared_data / "seed-books").map_reduce(
        None, "word, count:long", mapper=words, reducer=total
    )
    job = counts.to("counts")
    assert sorted(path.name for path in Path("counts").glob("[!.]*")) == ["_SUCCESS", "part-00000"]
    digest = hashlib.sha256(Path("counts/part-00000").read_bytes()).hexdigest()
    assert digest == "da79ccf6f7910f72f51a32a59a25f2b1ec74afbf1c450644c0831d1f11ecd7d6"
    names = ["Map input records", "Map output records", "Reduce input records", "Reduce input groups"]
    assert [job.counters[name] for name in names] == [77934, 630022, 630022, 39491]
    assert (job.counters["Reduce output records"], job.counters["Bytes Written"]) == (39491, 424066)

    top = mr.from_(job).order_by("count DESC").take(15).to("top")
    assert Path("top/part-00000").stat().st_size == 132
    assert pairs_of(top)[:3] == [("the", 47430), ("of", 25263), ("and", 18664)]
    assert pairs_of(top)[-1] == ("by", 4119)
    assert mr.read("top", "word, count:long").equals(top.df)


def test_maximum_temperatures(shared_data):
    def temperatures(key, line):
        if int(line[87:92]) != 9999 and line[92] in "01459":
            yield line[15:19], int(line[87:92])

    def highest(year, values):
        yield year, max(values)

    step = mr.Step(schema="year:int, tenths:int", mapper=temperatures, reducer=highest)
    job = mr.from_(shared_data / "ncdc").map_reduce(step).run()
    assert pairs_of(job) == [(1901, 317), (1902, 244), (1949, 111), (1950, 22)]
    assert job.counters["Map input records"] == 2 * 6565 + 5
