import gzip
import io
import lzma
import random
import struct

import cramjam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.compression import BY_SUFFIX, COMPRESSIONS
from tests.formats.reading import failure, listed, read, saved, small_batches, values

each_codec = pytest.mark.parametrize("codec", COMPRESSIONS.values(), ids=COMPRESSIONS)


def packed(codec, data):
    compressor = codec.compressor()
    return compressor.compress(data) + compressor.flush()


@each_codec
def test_every_member_is_read_in_any_letter_case(codec):
    content = packed(codec, b"\xef\xbb\xbfa\r") + packed(codec, b"") + packed(codec, b"\nb\nc") + bytes(8)
    file = saved(content, "x" + codec.suffixes[0].upper())
    for task in (TaskContext(), small_batches(1)):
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
    assert f"is not {codec.name}" in failure(saved(bytes(range(1, 256)), name)).reason


TEXT = "".join(f"line {n} é\n" for n in range(30_000)).encode()


def framed(compress, size=60_000):
    """As Hadoop's block codecs write it."""
    blocks = [TEXT[start : start + size] for start in range(0, len(TEXT), size)]
    frames = [bytes(compress(block)) for block in blocks]
    return b"".join(struct.pack(">II", len(b), len(f)) + f for b, f in zip(blocks, frames, strict=True))


def raw_lz4(data):
    return bytes(cramjam.lz4.compress_block(data, store_size=False))


def with_size(frame, order):
    return len(frame).to_bytes(4, order) + bytes(frame)


WAYS = {
    **{codec.suffixes[0]: packed(codec, TEXT) for codec in COMPRESSIONS.values()},
    ".lzma": lzma.compress(TEXT, lzma.FORMAT_ALONE, preset=0),
    ".hadoop.snappy": framed(cramjam.snappy.compress_raw),
    ".hadoop.lz4": framed(raw_lz4),
    ".frames.snappy": bytes(cramjam.snappy.compress(TEXT[:999])) + bytes(cramjam.snappy.compress(TEXT[999:])),
    ".frames.lz4": bytes(cramjam.lz4.compress(TEXT[:999])) + bytes(cramjam.lz4.compress(TEXT[999:])),
    ".java.snappy": b"\x82SNAPPY\0\0\0\0\1\0\0\0\1" + with_size(cramjam.snappy.compress_raw(TEXT), "big"),
    ".old.lz4": b"\x02\x21\x4c\x18" + with_size(raw_lz4(TEXT), "little"),
    ".gz.gz": gzip.compress(gzip.compress(TEXT)),
}


@pytest.mark.parametrize("suffix", WAYS)
def test_first_bytes_outrank_the_name(suffix):
    content = WAYS[suffix]
    for name in ("x" + suffix, "x", "x.txt", "x.bz2"):
        assert values(saved(content, name), split_size=20_000) == TEXT.decode().splitlines()
    assert "cut short" in failure(saved(content[:-3], "x" + suffix)).reason


@pytest.mark.parametrize("size", [9, 256, len(TEXT)])
def test_one_raw_snappy_block(size):
    text = TEXT[:size] + b"."
    found = values(saved(bytes(cramjam.snappy.compress_raw(text)), "x.snappy"), raw=True)
    assert found == text.splitlines()


@pytest.mark.parametrize("suffix", BY_SUFFIX)
def test_text_under_a_compressed_name_is_text(suffix):
    assert values(saved("a browser has\nexpanded it\n", "x" + suffix)) == ["a browser has", "expanded it"]


def test_the_content_of_a_compressed_file_is_identified_too(shared_data):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": range(3)}), table, compression="gzip")
    rows = [{"n": n} for n in range(3)]
    assert values(saved(table.getvalue(), "df.parquet.gzip"), split_size=99) == rows
    assert values(saved(gzip.compress(table.getvalue()), "df.parquet.gz"), split_size=99) == rows
    pairs = (shared_data / "sequencefile/uncompressed.sequencefile").read_bytes()
    assert values(saved(gzip.compress(pairs))) == [b"Practice", b"Hope"]
    assert "PNG" in failure(saved(gzip.compress(b"\x89PNG\r\n\x1a\n"), "x.gz")).reason


def test_an_endless_line_is_refused_before_the_archive_ends():
    content = packed(COMPRESSIONS["gzip"], b"x" * 1_000_000)[:-8]
    fault = failure(saved(content, "x.gz"), task=TaskContext(limits=Limits(buffer=8000, record=5000)))
    assert "max_record_size" in fault.reason


@pytest.mark.parametrize("suffix", ["gz", "bz2"])
def test_hadoops_concatenated_archives(shared_data, suffix):
    lines = values(listed(shared_data / f"concat/concat.{suffix}"))
    assert (len(lines), lines[-1]) == (6, "member #3")
    for name in ("testCompressThenConcat", "testConcatThenCompress"):
        lines = values(listed(shared_data / f"concat/{name}.txt.{suffix}"))
        assert (len(lines), sum(len(line.encode()) + 1 for line in lines)) == (84, 5346)
