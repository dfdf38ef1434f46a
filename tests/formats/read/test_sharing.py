"""Short cuts for one large compressed file and for many small CSV files change no record."""

import gzip
import random
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.compiler.scanner import NativeScanner
from mr_magics.core.errors import TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.formats.read import files
from mr_magics.formats.read.csv import layout
from tests.formats.read.test_archives import tarred
from tests.formats.reading import read, saved
from tests.oracle import pairs_of

TEXT = "a,b\n" + "".join(f"{n},{random.Random(n).random()}é\n" for n in range(30_000))


def where(key, record, context):
    yield key, (context.input_file, str(record))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.gz", TEXT.encode(), {}),
        ("a.csv.gz", TEXT.encode("latin-1"), {"format": "csv", "encoding": "latin-1"}),
        ("a.tgz", tarred({"b.txt": TEXT.encode(), "a.txt": b"x\n", "c.gz": gzip.compress(b"y")}), {}),
    ],
    ids=["text", "csv", "tar"],
)
def test_a_large_compressed_file_is_shared_by_the_workers(name, content, options, monkeypatch):
    Path(name).write_bytes(gzip.compress(content, 1))
    pipeline = mr.from_(name, **options).map_reduce(mapper=where)
    alone = pipeline.run()
    monkeypatch.setattr(files, "_WORTH_EXPANDING", 0)
    monkeypatch.setattr(files, "_WORTH_A_SCAN", 0)
    shared = pipeline.run()
    assert pairs_of(shared) == pairs_of(alone)
    assert shared.counters["Bytes Read"] == alone.counters["Bytes Read"] == Path(name).stat().st_size
    assert [job.steps[0].maps.tasks > 1 for job in (alone, shared)] == [False, True]
    Path(name).write_bytes(Path(name).read_bytes()[:-5000])
    with pytest.raises(mr.JobFailed, match=f"(?s)cut short.*{name}|{name}.*cut short"):
        pipeline.run()


def test_a_header_that_was_seen_before_changes_nothing():
    def outcome(file):
        task = TaskContext(skip_bad_records=99)
        task.scanner = NativeScanner(task)
        try:
            return read(file, format="csv", task=task), task.counters
        except TaskFailed as failed:
            return failed.failure.reason

    rng, remembered = random.Random(0), 0
    cells = ["a", "b", "c", "1", "2020", "", " d", '"e"', '"f,g"', "h;i", "j|k;l", "\ufeffm", '"n\no"']
    for _ in range(400):
        gap, end = rng.choice(",,;"), rng.choice(["\n", "\r\n"])
        header = gap.join(rng.sample(cells[: rng.choice([5, 13])], width := rng.randint(1, 3))) + end
        bodies = (
            [rng.choices(cells, k=rng.choice([width] * 9 + [2])) for _ in range(rng.randrange(4))]
            for _ in "ab"
        )
        first, second = (
            saved(header + end.join(map(gap.join, body)), name)
            for body, name in zip(bodies, "ab", strict=True)
        )
        layout._last_header.clear()
        expected = outcome(second)
        layout._last_header.clear()
        outcome(first)
        remembered += len(layout._last_header)
        assert outcome(second) == expected
    assert remembered > 50
