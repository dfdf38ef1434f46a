import codecs
import random
import re

import polars as pl
import pytest

from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.read import lines
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.jsonl import DEEPEST
from mr_magics.formats.read.options import ReadOptions
from tests.formats.reading import WHOLE, failure, listed, read, run_all, saved, small_batches, values


def plain_loop(text, codec="utf-8", offset=0):
    records = []
    for number, line in enumerate(re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text), 1):
        records.append((offset, line.rstrip("\r\n"), number))
        offset += len(line.encode(codec))
    return records


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("aa\r\nb\r\n\r\nccc", [(0, "aa", 1), (4, "b", 2), (7, "", 3), (9, "ccc", 4)]),
        ("x\ry\nz", [(0, "x", 1), (2, "y", 2), (4, "z", 3)]),
        ("a\u2028b\fc\x85\x1c\n", [(0, "a\u2028b\fc\x85\x1c", 1)]),
        ("\ufefffig\n\ufefffig\n", [(0, "fig", 1), (7, "\ufefffig", 2)]),
        ("\ufeff", []),
        ("", []),
    ],
)
def test_line_ends_and_offsets_at_every_split_size(content, expected):
    file = saved(content)
    for split_size in range(1, file.size + 2):
        assert read(file, split_size=split_size) == expected


def test_each_file_loses_its_byte_order_mark():
    assert values(saved("\ufefffig\nfig\n", "a"), saved("\ufefffig\nfig\n", "é/б")) == ["fig"] * 4


@pytest.mark.parametrize("small", [0, lines.SMALL])
@pytest.mark.parametrize("codec", ["utf-8", "shift_jis", "utf-16-le"])
def test_random_text_reads_as_in_a_plain_loop(codec, small, monkeypatch):
    monkeypatch.setattr(lines, "SMALL", small)
    rng = random.Random(1)
    for _ in range(60):
        ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r", "\r\n"]])
        text = "".join(rng.choices(["x^", "表", "\0", '"', "abc", *ends], k=rng.randrange(30)))
        skip, task = rng.choice([0, 0, 1, 3]), small_batches(rng.choice([1, 2, 5, 100]))
        file, split_size = saved(text.encode(codec)), rng.choice([1, 3, 7, 99])
        found = read(file, split_size=split_size, task=task, encoding=codec, skip_lines=skip)
        assert found == plain_loop(text, codec)[skip:]


@pytest.mark.parametrize("codec", ["utf-16", "utf-32", "utf-8-sig", "cp037", "iso2022_jp", "utf-7", "cp1252"])
def test_any_codec(codec):
    words = ["日本", "語"] if codec == "iso2022_jp" else ["café", "über"]
    file = saved("\r\n".join(words * 3).encode(codec))
    assert values(file, encoding=codec, split_size=3, task=small_batches(3)) == words * 3


def test_offsets_count_the_bytes_of_the_file():
    assert read(saved("é\nb\n".encode("utf-16")), encoding="utf-16") == [(0, "é", 1), (6, "b", 2)]
    marked = codecs.BOM_UTF16_BE + "é\nb\n".encode("utf-16-be")
    assert read(saved(marked), encoding="utf-16-be") == [(0, "é", 1), (6, "b", 2)]


@pytest.mark.parametrize("split_size", [1000, WHOLE])
def test_undecodable_bytes_name_the_file_the_line_and_the_option(split_size):
    fault = failure(saved(b"fine\r\n" * 5000 + b"caf\xe9\n", "a.txt"), split_size=split_size)
    assert (fault.file, fault.line, fault.load_pair()) == ("a.txt", 5001, (30000, b"caf\xe9"))
    assert "--encoding" in fault.reason


@pytest.mark.parametrize(
    ("content", "codec"),
    [
        (b"a\n\xff\nb\n\xed\xa0\x80", None),
        ("a\n\ud800\nb\n\udc00".encode("utf-16", "surrogatepass"), "utf-16"),
    ],
)
def test_undecodable_lines_can_be_skipped(content, codec):
    task = TaskContext(skip_bad_records=2)
    assert values(saved(content), task=task, encoding=codec, split_size=3) == ["a", "b"]
    assert [bad.line for bad in task.bad_records] == [2, 4]


def test_utf16_needs_its_mark():
    assert "--encoding" in failure(saved(b"abcd"), encoding="utf-16").reason


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape", "backslashreplace"])
@pytest.mark.parametrize("codec", ["utf-8", "gb18030"])
def test_encoding_errors(codec, errors):
    content = [b"a\xffb", b"\x81\x30", b""] * 3000
    file = saved(b"\n".join(content) + b"\n")
    assert values(file, encoding=codec, encoding_errors=errors) == [x.decode(codec, errors) for x in content]


def test_books_in_a_mixed_folder(shared_data):
    paths = sorted((shared_data / "books").iterdir())
    plan = plan_files(list(map(listed, paths)), ReadOptions(encoding="*-8.txt=latin-1"))
    batches = [batch for split in plan.splits(1_000_000, run_all) for batch in split.read(TaskContext())]
    expected = []
    for path in paths:
        with open(path, encoding="latin-1" if path.name.endswith("-8.txt") else "utf-8-sig") as book:
            expected += [line.removesuffix("\n") for line in book]
    assert [line for batch in batches for line in batch.values()] == expected
    assert pl.concat([batch.value_column() for batch in batches]).to_list() == expected


@pytest.mark.parametrize("split_size", [7, 150, WHOLE])
@pytest.mark.parametrize("buffer", [80, 1 << 20])
def test_a_line_over_the_limit_is_refused(split_size, buffer):
    options = {"split_size": split_size, "task": TaskContext(limits=Limits(buffer, record=100))}
    assert values(saved("a\r\n" + "x" * 100 + "\r\nb"), **options) == ["a", "x" * 100, "b"]
    for length in (101, 5000):
        fault = failure(saved("a\r\n" + "x" * length + "\r\nb"), **options)
        assert fault.line == 2
        assert "max_record_size" in fault.reason


def test_raw_lines_are_not_decoded():
    file = saved(b"\xff\r\n\r\nb\rc")
    assert values(file, raw=True) == [b"\xff", b"", b"b", b"c"]
    (split,) = plan_files([file], ReadOptions(raw=True)).splits(WHOLE, run_all)
    assert [batch.terminated() for batch in split.read(TaskContext())] == [b"\xff\n\nb\nc\n"]


def test_text_that_only_starts_like_a_binary_format():
    assert values(saved("PAR1 is a gene\nPAR1", "a"), saved("SEQ\t1", "b")) == [
        "PAR1 is a gene",
        "PAR1",
        "SEQ\t1",
    ]


def test_the_card_names_the_format_for_a_csv():
    files = [saved("a,b", "x.txt"), saved(b"", "y.CSV.gz")]
    plan = plan_files(files, ReadOptions())
    assert "--format csv" in plan.notes[0]
    assert plan.positional_keys
    assert plan_files(files, ReadOptions("text")).notes == ()


def test_json_lines():
    file = saved('\ufeff{"n": 18446744073709551617}\r\n\r\n[1.0, null]\n"a\u2028"')
    expected = [(0, {"n": 2**64 + 1}, 1), (34, [1.0, None], 3), (46, "a\u2028", 4)]
    assert read(file, format="jsonl") == read(file, format="jsonl", split_size=1) == expected


def test_a_bad_json_line_fails_or_is_skipped():
    file = saved('{"n":1}\n{oops\n{"n":2}\n')
    fault = failure(file, format="jsonl")
    assert (fault.line, fault.load_pair()) == (2, (8, "{oops"))
    task = TaskContext(skip_bad_records=1)
    assert sum(record["n"] for record in values(file, format="jsonl", task=task)) == 3
    assert len(task.bad_records) == 1


@pytest.mark.parametrize("depth", [DEEPEST + 1, 900, 100_000])
def test_json_that_is_nested_too_deep_is_a_bad_record(depth):
    file, task = saved(f"1\n{'[' * depth}{']' * depth}\n{{oops\n2\n"), TaskContext(skip_bad_records=2)
    assert values(file, format="jsonl", task=task) == [1, 2]
    assert [bad.line for bad in task.bad_records] == [2, 3]
    assert "nested" in failure(file, format="jsonl").reason


def test_a_json_record_is_shown_as_it_was_read():
    (split,) = plan_files([saved('{"n":[1]}')], ReadOptions("jsonl")).splits(WHOLE, run_all)
    (batch,) = split.read(TaskContext())
    batch.values()[0]["n"].clear()
    assert batch.pair(0) == (0, {"n": [1]})


def test_whole_files():
    files = saved("\ufeffa\r\nb\r", "one"), saved("", "two")
    found = read(*files, format="wholefile", split_size=1, task=small_batches(2))
    assert found == [("one", "a\r\nb\r", None), ("two", "", None)]
    assert failure(saved(b"a\n\xff"), format="wholefile").line == 2
    too_large = failure(saved("a\n" * 99), format="wholefile", task=TaskContext(limits=Limits(record=100)))
    assert "max_record_size" in too_large.reason
