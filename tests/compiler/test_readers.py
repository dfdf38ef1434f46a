"""Compiled code reads lines, CSV and JSON lines itself. It must see what the readers give to Python."""

import json
import random
from pathlib import Path

import polars as pl
import pytest

import mr_magics as mr
from mr_magics.compiler.scanner import NativeScanner
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.csv.grammar import Grammar
from mr_magics.formats.read.lines import Lines
from tests.compiler.harness import THOROUGHNESS, cell, define, pairs_of
from tests.compiler.test_parsers import any_json


def test_the_census_of_lines():
    rng, scanner = random.Random(0), NativeScanner(TaskContext())
    edges = [
        bytes([code])
        for code in (0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5)
    ]
    pieces = [b"\n", b"\r", b"\r\n", b"a", b"x" * 15, b"y" * 40, *(text.encode() for text in "é中😀")]
    for _ in range(20_000 * THOROUGHNESS):
        parts = rng.choices(pieces, k=rng.randrange(9))
        parts.insert(rng.randint(0, len(parts)), b"".join(rng.choices(edges, k=rng.choice([0, 0, 2, 3, 4]))))
        ours, theirs = Lines(data := b"".join(parts), scanner=scanner), Lines(data)
        for name in ("count", "ending", "is_ascii", "is_utf8"):
            assert getattr(ours, name) == getattr(theirs, name), (name, data)


@pytest.mark.parametrize("quoted", [True, False])
def test_what_is_taken_for_a_regular_row_is_one(quoted):
    rng, scanner, grammar, accepted = random.Random(0), NativeScanner(TaskContext()), Grammar(",", quoted), 0
    for _ in range(20_000 * THOROUGHNESS):
        line = "".join(rng.choices([*',,,"" a\té', '""', '"a,b"', "x" * 17], k=rng.randrange(8)))
        block = (
            rng.choice(["", "1,2,3\r\n", "1,2,3\n"])
            + line
            + rng.choice(["\n", "\r\n4,5,6", "\n"[: not line]])
        )
        if scanner.are_rows(block.encode(), ",", quoted, 3):
            assert [len(row) for row in grammar.parser([line])] == [3], line
            assert not grammar.empty_row.match(line), line
            accepted += 1
    assert accepted > 500


def test_what_is_taken_for_json_is_json():
    rng, scanner, accepted = random.Random(0), NativeScanner(TaskContext()), 0
    for _ in range(5000 * THOROUGHNESS):
        line = list(json.dumps(any_json(rng)))
        line[rng.randrange(len(line))] = rng.choice([*'{}[],:"\\.-e0u ', "", "9" * 30])
        if scanner.are_json(f"{''.join(line)}\n".encode()):
            json.loads("".join(line))
            accepted += 1
    assert accepted > 500


def both_ways(source, body):
    mapper, jobs = cell(define(body, "mapper(key, row)"))["mapper"], []
    for level in ("all", "none"):
        mr.configure(compile=level)
        jobs.append(source.map_reduce(mapper=mapper, skip_bad_records=99).run())
    assert list(map(repr, pairs_of(jobs[0]))) == list(map(repr, pairs_of(jobs[1])))
    assert jobs[0].bad_records.equals(jobs[1].bad_records)
    return jobs[0].counters["Map records interpreted"]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "body",
    [
        "yield key, (int(row['n']), row.get('name'), row.get('other', 0), 'n' in row)",
        "row['more'] = int(row.pop('n'))\nyield key, row",
        "yield int(row['n']), [(name, row[name]) for name in row]",
    ],
)
def test_rows_are_dicts(format, body):
    names = ["ann", "bø, jr", 'say "hi"', "", " x "]
    rows = [{"name": names[n % 5], "n": {1500: "x", 2500: "1_0"}.get(n, str(n))} for n in range(3000)]
    if format == "jsonl":
        Path("in").write_text("".join(json.dumps(row) + "\r\n" for row in rows), newline="")
    else:
        getattr(pl.DataFrame(rows), f"write_{format}")("in")
    source = mr.from_("in", format=None if format == "parquet" else format, split_size="10kB")
    assert both_ways(source, body) == 2
