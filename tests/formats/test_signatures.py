"""What is no text is named, whatever the options; what is text stays text."""

import io
import pickle
import random
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mr_magics.core.task import TaskContext
from tests.formats.reading import failure, read, saved, values

NOISE = random.Random(0).randbytes(5000)
OPTIONS = [
    {},
    {"encoding": "latin-1"},
    {"encoding_errors": "replace"},
    {"format": "csv", "encoding": "cp1252", "encoding_errors": "ignore"},
    {"format": "jsonl"},
    {"format": "wholefile", "encoding": "latin-1"},
    {"raw": True},
]


def database():
    with sqlite3.connect(":memory:") as connection:
        connection.execute("create table t (a)")
        content = connection.serialize()
    connection.close()
    return content


BINARY = {
    "a PNG image": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "a JPEG image": b"\xff\xd8\xff\xe0\0\x10JFIF" + NOISE,
    "a GIF image": b"GIF89a" + NOISE,
    "a PDF document": b"%PDF-1.4\n1 0 obj\n",
    "an ORC file": b"ORC" + NOISE,
    "an Avro file": b"Obj\x01\x04\x14avro.codec",
    "an SQLite database": database(),
    "a pickle": pickle.dumps(["fig"] * 9),
    "a 7z archive": b"7z\xbc\xaf\x27\x1c" + NOISE,
    "binary data": NOISE,
    "binary data, not": NOISE[:100],
    "binary": np.arange(2000.0).tobytes(),
    "is binary": np.ones(2000).tobytes(),
    "is binary data": (np.arange(2000, dtype="<i4") % 12).tobytes(),
    "file is binary": bytes(9999),
}


@pytest.mark.parametrize("kind", BINARY)
def test_a_binary_file_is_named_and_never_blamed_on_its_encoding(kind):
    file = saved(BINARY[kind], "x.txt")
    for options in OPTIONS[: -1 if "binary" in kind else None]:
        fault = failure(file, split_size=1000, task=TaskContext(skip_bad_records=9999), **options)
        assert (fault.file, kind in fault.reason, "encoding" in fault.reason) == ("x.txt", True, False)
    assert read(file, format="binary", split_size=9) == [("x.txt", BINARY[kind], None)]


def test_parquet_is_not_taken_for_the_format_that_was_asked_for():
    table = io.BytesIO()
    pq.write_table(pa.table({"n": [1]}), table)
    for options in OPTIONS[3:]:
        assert "is a Parquet file" in failure(saved(table.getvalue()), **options).reason


def test_a_command_may_have_lines_of_any_bytes():
    assert values(saved(NOISE), raw=True) == NOISE.splitlines()
    assert values(saved(b"\xff\xfe is no mark\nhere\n"), raw=True) == [b"\xff\xfe is no mark", b"here"]


def test_binary_data_below_text_is_not_blamed_on_the_encoding():
    fault = failure(saved(b"text\n" * 1000 + NOISE.translate(None, b"\r\n")))
    assert (fault.line, "binary" in fault.reason, "latin" in fault.reason) == (1001, True, False)


TEXTS = [
    "\r\n\r\nfig\n",
    "café au lait\r\nthé\r\n",
    "Война и мир\nтом первый\n",
    "紅樓夢，第一回。\n甄士隱夢幻識通靈\n",
]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", TEXTS + [text * 999 for text in TEXTS], ids=range(8))
def test_wide_text_is_read_by_its_mark_and_refused_without_one(codec, text):
    file = saved(text.encode(codec))
    for options in [*OPTIONS[:-1], {"format": "text"}, {"encoding": "utf-16"}]:
        assert f"give --encoding {codec};" in failure(file, **options).reason
    assert "no byte-order mark" in failure(file, raw=True).reason
    assert values(file, encoding=codec) == text.splitlines()
    for options in OPTIONS[:3]:
        assert values(saved(f"\ufeff{text}".encode(codec)), split_size=99, **options) == text.splitlines()


def test_a_utf8_mark_outranks_the_folders_codec():
    files = saved("\ufeffcafé\nthé\n", "a"), saved(b"caf\xe9\n", "b")
    assert values(*files, encoding="latin-1", split_size=4) == ["café", "thé", "café"]


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("1\1é\2b\3c\n" * 99, "latin-1"),
        ("\x1b[31mé\x1b[0m\a\b\n\x1a", "latin-1"),
        ("Война и мир\n" * 99 + "\0" * 2000 + "том\n", "cp1251"),
        ("./a.txt\0./dir/b.txt\0" * 99, "utf-8"),
        ("\0" * 999 + "after a rotation\n", "utf-8"),
        ("fig\0\0\0\0\0\0\0\0\0red\0\0\0\0\0\n" * 99, "utf-8"),
        ("ORCHID\nGIF89a\n", "utf-8"),
        ("MZ é\n", "latin-1"),
        ("x^2\nBZh9\n", "utf-8"),
        ("PK is a key\n", "utf-8"),
    ],
    ids=range(10),
)
def test_text_with_odd_characters_is_text(text, codec):
    assert values(saved(text.encode(codec)), encoding=codec) == text.removesuffix("\n").split("\n")


def test_text_that_begins_with_a_page_of_nuls_needs_its_format():
    file = saved(bytes(5000) + b"a\nb\n")
    assert values(file, format="text") == ["\0" * 5000 + "a", "b"]


def test_real_books_are_text_in_their_own_codec_and_in_utf16(shared_data):
    for path in (shared_data / "books").iterdir():
        text = Path(path).read_bytes().decode("latin-1" if path.name.endswith("-8.txt") else "utf-8-sig")
        assert "utf-16-be" in failure(saved(text[50_000:60_000].encode("utf-16-be"))).reason
