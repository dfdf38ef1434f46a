"""Seeded sequences of edits to files, constants, helpers and options, each against `--no-reuse`."""

import gzip
import os
import random
from pathlib import Path

import pytest

import mr_magics as mr
from tests.compiler.harness import THOROUGHNESS
from tests.engine.reuse.jobs import answer, reused
from tests.magics.shell import shell  # noqa: F401

CELL = """%%mapreduce in {options} {result} --skip-bad-records 99
{before}
SCALE, STOP = {scale}, {stop}

def clean(word):
    return {clean}

def mapper(key, line, context):
    word, number = line.split()
    context.count("Mine", clean(word)[:1])
    if word not in STOP:
        yield clean(word), {value}
{reducer}"""
REDUCER = "def reducer(word, values):\n    yield word, "
CHOICES = {
    "options": [
        "",
        "",
        "--split-size 70",
        "--skip-lines 1",
        "--sample 0.7",
        "--distinct",
        "--state split",
        "--reducers 3",
    ],
    "result": [
        *("", '--order-by "value DESC"', "--order-by key --take 3", "--order-by value --take 5"),
        *('--schema "word, n:double"', '--schema "w, n" --order-by "n DESC, w" --take 4'),
    ],
    "before": ["", "# a remark\n", "def mapper_final(context):\n    context.write('end', SCALE)"],
    "scale": ["1", "1", "2", "0.1"],
    "stop": ["set()", "{'fig'}", "{'fig', 'Plum'}"],
    "clean": ["word", "word.lower()"],
    "value": ["as_number(number) * SCALE", "key", "len(context.input_file)"],
    "reducer": [
        "",
        *(REDUCER + total for total in ("sum(values)", "sum(values) / len(values)", "max(values)")),
        *(REDUCER + other for other in ("values[0] - values[-1]", "len(set(values)) * SCALE")),
    ],
}
HELPER = "def as_number(text):\n    return float(text) if '.' in text else int(text) + {}"


def text(rng):
    numbers = [*map(str, range(9)), *rng.choice([[], [], [], ["0.5"], ["bad"]])]
    lines = (
        f"{rng.choice(['fig', 'Fig', 'Plum', 'pear'])} {rng.choice(numbers)}\n"
        for _ in range(rng.randrange(25))
    )
    return "".join(lines).encode()


def edit_files(rng):
    files = sorted(Path("in").glob("*.txt"))
    one, new = rng.choice(files), Path("in", f"{rng.randrange(100):02}.txt")
    kind, before = (
        rng.choice(["add", "add", "gzip", "append", "rewrite", "remove", "rename", "swap"]),
        one.stat(),
    )
    if kind == "add" or len(files) < 3:
        new.write_bytes(text(rng))
    elif kind == "gzip":
        new.with_suffix(".gz").write_bytes(gzip.compress(text(rng)))
    elif kind == "append":
        with one.open("ab") as file:
            file.write(text(rng))
    elif kind == "remove":
        one.unlink()
    elif kind == "rename":
        one.rename(new.with_stem(f"{new.stem}-b"))
    else:  # with the same size and time, in place or as another file
        changed = one if kind == "rewrite" else Path("draft")
        changed.write_bytes(one.read_bytes().translate(bytes.maketrans(b"123", b"231")))
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        changed.replace(one)


@pytest.mark.parametrize("seed", range(3 * THOROUGHNESS))
def test_no_edit_gives_a_stale_answer(seed, shell):  # noqa: F811
    rng, times_reused = random.Random(seed), 0
    Path("in").mkdir()
    for number in range(0, 100, 20):
        Path("in", f"{number:02}.txt").write_bytes(text(rng))
    chosen = {name: rng.choice(choices) for name, choices in CHOICES.items()}
    shell.value(HELPER.format(0))
    for _ in range(12):
        cell = CELL.format(**chosen)
        shell.value(cell)
        job = mr.last_job()
        shell.value(cell.replace("\n", " --no-reuse\n", 1))
        assert answer(job) == answer(mr.last_job()), cell
        times_reused += bool(reused(job))
        match rng.choice([*CHOICES, "result", "reducer", "helper", *["files"] * 6]):
            case "files":
                edit_files(rng)
            case "helper":
                shell.value(HELPER.format(rng.randrange(2)))
            case name:
                chosen[name] = rng.choice(CHOICES[name])
    assert times_reused or seed > 2  # a long run may meet a sequence in which nothing is left to reuse
