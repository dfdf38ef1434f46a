import random

import pytest

from mr_magics.formats.compression import COMPRESSIONS
from mr_magics.limits import Limits
from mr_magics.task import Task
from tests.formats.reading import failure, listed, read, saved, small_batches, values

each_codec = pytest.mark.parametrize("codec", COMPRESSIONS.values(), ids=COMPRESSIONS)


def packed(codec, data):
    compressor = codec.compressor()
    return compressor.compress(data) + compressor.flush()


@each_codec
def test_every_member_is_read_in_any_letter_case(codec):
    content = packed(codec, b"\xef\xbb\xbfa\r") + packed(codec, b"") + packed(codec, b"\nb\nc") + bytes(8)
    file = saved(content, "x" + codec.suffixes[0].upper())
    for task in (Task(), small_batches(1)):
        assert read(file, split_size=1, task=task) == [(0, "a", 1), (6, "b", 2), (8, "c", 3)]


@each_codec
def test_damage_never_gives_fewer_or_other_lines(codec):
    first, second = packed(codec, b"one\n" * 50), packed(codec, random.Random(0).randbytes(99).hex().encode())
    name, content = "x" + codec.suffixes[0], first + second
    for size in set(range(1, len(content), 5)) - {len(first)}:
        assert "cut short" in failure(saved(content[:size], name)).reason
    for place in (len(first), len(first) + len(second) // 2):
        altered = content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :]
        assert failure(saved(altered, name), raw=True).file == name
    assert f"is not {codec.name}" in failure(saved("plain text, wrongly named", name)).reason


def test_an_endless_line_is_refused_before_the_archive_ends():
    content = packed(COMPRESSIONS["gzip"], b"x" * 1_000_000)[:-8]
    fault = failure(saved(content, "x.gz"), task=Task(limits=Limits(buffer=8000, record=5000)))
    assert "max_record_size" in fault.reason


@pytest.mark.parametrize("suffix", ["gz", "bz2"])
def test_hadoops_concatenated_archives(shared_data, suffix):
    lines = values(listed(shared_data / f"concat/concat.{suffix}"))
    assert (len(lines), lines[-1]) == (6, "member #3")
    for name in ("testCompressThenConcat", "testConcatThenCompress"):
        lines = values(listed(shared_data / f"concat/{name}.txt.{suffix}"))
        assert (len(lines), sum(len(line.encode()) + 1 for line in lines)) == (84, 5346)
