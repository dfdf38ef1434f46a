"""A compiled mapper gets small files joined into one batch, and nothing else may change."""

import json
import random
from pathlib import Path

import pytest

import mr_magics as mr
from tests.oracle import pairs_of

UNREADABLE = {"text": b"\xff", "csv": b"1,2,3", "jsonl": b"{"}


def line_of(row, format):
    return {"text": row["n"], "csv": ",".join(row.values()), "jsonl": json.dumps(row)}[format].encode()


def write_files(format, rng):
    """Gives each record as (file, line, its number as text), with `None` for one that cannot be read."""
    records = []
    for name in (f"{number:03}.in" for number in range(120)):
        names = ["n", "note"] if rng.random() < 0.9 else ["note", "n"]
        lines = [",".join(names).encode()] if format == "csv" else []
        count = 2500 if name.endswith("50.in") else rng.choice([0, 1, 3, 8, 8])
        for _ in range(count):
            is_odd = rng.random() < 0.5 / count and len(lines) > 1
            number = rng.choice([None, "x", "1_0"]) if is_odd else str(rng.randrange(100))
            row = {field: number if field == "n" else "é" * 3 for field in names}
            lines.append(line_of(row, format) if number else UNREADABLE[format])
            records.append((name, len(lines), number))
        Path(name).write_bytes(rng.choice([b"\n", b"\r\n"]).join(lines))
    return records


def from_lines(key, line, context):
    yield context.input_file[:-3], int(line)


def from_rows(key, row, context):
    yield context.input_file[:-3], int(row["n"])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", UNREADABLE)
def test_records_keep_their_files_and_bad_ones_their_order(format, seed):
    records = write_files(format, random.Random(seed))
    bad = [(file, line) for file, line, number in records if number in (None, "x")]
    good = [(file[:-3], int(number)) for file, _, number in records if number not in (None, "x")]

    def run(allowed):
        mapper = from_lines if format == "text" else from_rows
        files = mr.from_("*.in", format=format, split_size="1GB")
        return files.map_reduce(mapper=mapper, skip_bad_records=allowed).run()

    job = run(len(bad))
    assert job.steps[0].functions[0].startswith("mapper: compiled")
    assert pairs_of(job) == good
    assert list(zip(job.bad_records["file"], job.bad_records["line"], strict=True)) == bad
    assert job.counters["Bad records skipped"] == len(bad) > 10
    for allowed in (0, 1, 2, len(bad) // 2):
        with pytest.raises(mr.JobFailed) as failed:
            run(allowed)
        assert (failed.value.file, failed.value.line) == bad[allowed]


def test_the_mappers_bad_record_comes_before_one_that_the_reader_has_met_since():
    for name, data in {"a": b"1\nx\n", "b": b"2\n\xff\n3\n\xff\n"}.items():
        Path(f"{name}.in").write_bytes(data)
    files = mr.from_("*.in", split_size="1GB")
    skipped = files.map_reduce(mapper=from_lines, skip_bad_records=3).run().bad_records
    assert skipped[["function", "line"]].to_numpy().tolist() == [["mapper", 2], ["reader", 2], ["reader", 4]]
    with pytest.raises(mr.JobFailed) as failed:
        files.map_reduce(mapper=from_lines, skip_bad_records=1).run()
    assert (failed.value.file, failed.value.line) == ("b.in", 2)


def test_compiled_small_files_keep_their_offsets_and_lines():
    def mapper(offset, line):
        yield offset, int(line)

    texts = {"a": "1\r\n22", "b": "", "c": "\ufeff3\r4_0\n", "d": "5\nsix\n"}
    for name, text in texts.items():
        Path(f"{name}.txt").write_text(text, encoding="utf-8", newline="")
    Path("e.txt").write_bytes(b"\xff")
    job = mr.from_("[a-c].txt").map_reduce(mapper=mapper).run()
    assert pairs_of(job) == [(0, 1), (3, 22), (0, 3), (5, 40)]
    assert (job.counters["Map input records"], job.counters["Map records interpreted"]) == (4, 1)
    with pytest.raises(mr.JobFailed) as failed:
        mr.from_("*.txt").map_reduce(mapper=mapper).run()
    assert (failed.value.file, failed.value.line, failed.value.record) == ("d.txt", 2, "six")


def test_small_files_keep_their_names_also_in_a_helper_of_an_except_clause():
    def note(context):
        context.count("bad", context.input_file)

    def naming(offset, line, context):
        try:
            yield int(line), 1
        except ValueError:
            note(context)

    def counting(offset, line, context):
        context.count("lines", line)

    for name in "abc":
        Path(f"{name}.txt").write_text(f"1\n{name}\n")
    jobs = [mr.from_("*.txt").map_reduce(mapper=mapper).run() for mapper in (naming, counting)]
    assert [job.steps[0].functions for job in jobs] == [("mapper: compiled",)] * 2
    assert jobs[0].counters.by_group()["bad"] == {"a.txt": 1, "b.txt": 1, "c.txt": 1}
    assert jobs[1].counters.by_group()["lines"] == {"1": 3, "a": 1, "b": 1, "c": 1}
