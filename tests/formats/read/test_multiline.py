import gzip
import random
import re

import pytest

from mr_magics.compiler.scanner import NativeScanner
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.lines import SMALL, Lines
from mr_magics.formats.read.options import ReadOptions
from tests.formats.reading import failure, read, saved, small_batches, values

LOG = "preamble\n2024 café\n\tat a\n\n\tat b\n2024 one\n2025 last\nmore"
RECORDS = ["preamble", "2024 café\n\tat a\n\n\tat b", "2024 one", "2025 last\nmore"]


def by_start(data, pattern, skipped=0):
    """(offset, record, line), by the plain loop."""
    records, offset = [], 0
    for number, stored in enumerate(data.splitlines(keepends=True), 1):
        line = stored.rstrip(b"\r\n").decode()
        if number > skipped and (not records or re.match(pattern, line)):
            records.append((offset, [line], number))
        elif number > skipped:
            records[-1][1].append(line)
        offset += len(stored)
    return [(offset, "\n".join(lines), number) for offset, lines, number in records]


def by_delimiter(data, mark):
    records, offset = [], 0
    for stored in data.split(mark):
        records.append((offset, stored.decode(), data.count(b"\n", 0, offset) + 1))
        offset += len(stored) + len(mark)
    return records if records[-1][1] else records[:-1]


@pytest.mark.parametrize("seed", range(12))
def test_records_that_start_at_a_pattern_are_the_same_at_every_split_size(seed):
    rng = random.Random(seed)
    data = "".join(rng.choices(["1 a", "2é", " b", "\n", "\n", "\r\n", "\r"], k=rng.choice([4, 30]))).encode()
    file, skipped = saved(data), rng.choice([0, 0, 2])
    for size in (1, 2, 3, 7, 20, 1000):
        found = read(
            file,
            record_start=r"\d",
            skip_lines=skipped,
            split_size=size,
            task=small_batches(rng.choice([2, 99])),
        )
        assert found == by_start(data, r"\d", skipped)


@pytest.mark.parametrize("mark", ["\n\n", "aba", "é", "\0", "\r\n", "aa"])
@pytest.mark.parametrize("seed", range(3))
def test_delimited_records_are_the_same_at_every_split_size(mark, seed):
    rng = random.Random(seed)
    data = ("x\n" + "".join(rng.choices([mark, mark[:1], mark[-1:], "x", "b"], k=30))).encode()
    file = saved(data)
    for size in (1, 2, 3, 7, 1000):
        task = small_batches(rng.choice([1, 5, 99]))
        task.scanner = NativeScanner(task) if seed else None
        found = read(file, record_delimiter=mark, split_size=size, task=task)
        assert found == by_delimiter(data, mark.encode())


@pytest.mark.parametrize("options", [{"record_start": "2"}, {"record_delimiter": "\n\n"}])
def test_a_large_file_is_cut_for_all_workers(options):
    data = (LOG + "\n").encode() * 5000
    file = saved(data)
    assert len(plan_files([file], ReadOptions(**options)).splits(50_000, None)) == 6
    expected = by_start(data, "2") if "record_start" in options else by_delimiter(data, b"\n\n")
    task = TaskContext(scanner=NativeScanner(TaskContext()))
    assert read(file, split_size=50_000, **options) == expected
    assert read(file, split_size=50_000, task=task, **options) == expected


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (LOG.replace("\n", "\r\n").encode("utf-8-sig"), None),
        (LOG.replace("\n", "\r").encode(), None),
        (LOG.encode("utf-16"), None),
        (LOG.encode("latin-1"), "latin-1"),
        (LOG.encode("gb18030"), "gb18030"),
        (gzip.compress(LOG.encode()), None),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_gives_the_same_records(content, encoding):
    file = saved(content)
    for size in (5, 1000):
        assert values(file, record_start=r"\d{4} ", encoding=encoding, split_size=size) == RECORDS
        assert values(file, record_delimiter="\n\n", encoding=encoding, split_size=size) == LOG.split("\n\n")
    found = values(file, record_delimiter="\n\n", encoding=encoding, skip_lines=1)
    assert found == LOG.removeprefix("preamble\n").split("\n\n")


@pytest.mark.parametrize(
    ("first", "count", "later"), [("\r\n", 2000, "\n"), ("\n", 2000, "\r\n"), ("\n", 1, "\r\n")]
)
def test_line_ends_that_change_are_refused_where_a_delimiter_would_be_missed(first, count, later):
    found = failure(saved(f"a{first}{first}" * count + f"b{later}{later}c"), record_delimiter="\n\n")
    assert (found.line, "Make them alike" in found.reason) == (2 * count + 1, True)


def test_a_delimiter_is_not_found_inside_a_character():
    assert values(saved("ポ|a".encode("shift_jis")), record_delimiter="|", encoding="shift_jis") == [
        "ポ",
        "a",
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            r"\d{4}-\d\d",
            r"^\S",
            r"\w+:",
            r"\s*$",
            r"[^\s\]]\b.",
            r"(?i)k|s\W",
            r"(?P<x>a|b)+?\[",
            r"[a&&b~-]",
        ),
        *(r"(?!\s)", r"(a)\1", r"a*+a", r"a{,2}b", r"(?a)\w\w", r"\x1c|\\", r"a|", r"[]a]", "a{"),
    ],
)
@pytest.mark.parametrize("signs", ["ab1 2-:\t\x1c[]&\\Kk{_", "ab1 ٣é²\u212a\u017f\x85\u0301-:_"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_pattern_means_what_it_does_to_python(pattern, signs):
    rng = random.Random(1)
    lines = ["".join(rng.choices(signs, k=rng.randrange(5))) for _ in range(SMALL // 2)] + [
        "2024-01",
        "٢٠٢٤-01",
    ]
    lines = lines[:-1] if signs.isascii() else lines
    data = ("\n" if signs.isascii() else "\r\n").join(lines).encode()
    scanned = Lines(data, scanner=NativeScanner(TaskContext()))
    found = scanned.matching(re.compile(pattern))
    assert found.tolist() == [row for row, line in enumerate(lines) if re.match(pattern, line)]
    assert scanned.bounds.tolist() == Lines(data).bounds.tolist()


@pytest.mark.parametrize("options", [{"record_start": "1"}, {"record_delimiter": ";\n"}])
def test_a_bad_record_has_its_line(options):
    file = saved(b"1 a;\n1 b\n \xff;\n1 c;\n")
    assert (failure(file, split_size=3, **options).line, failure(file, **options).file) == (2, "input")
    task = TaskContext(skip_bad_records=1)
    assert [line for *_, line in read(file, task=task, **options)] == [1, 4]
    long = saved("1 a;\n1" + " long\n" * 1000 + ";\n1 c")
    for buffer in (80, 1 << 20):
        found = failure(long, task=TaskContext(limits=Limits(buffer, record=100)), **options)
        assert (found.line, "max_record_size" in found.reason) == (2, True)


def test_a_pattern_that_never_matches_gets_a_note():
    (note,) = plan_files([saved(LOG)], ReadOptions(record_start="café")).notes
    assert "none of its first 8 lines" in note
