"""Reuse and the live chart, on 1 GB of words in 100 files: `python -m benchmarks.reuse`.

Each round times every case once, and the table has the medians. Every answer is checked.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.manager import start_new_kernel

import mr_magics as mr
from benchmarks import scale, workloads
from benchmarks.measure import ROOT, Targets, in_new_process, print_table, same
from mr_magics.core import settings
from mr_magics.engine.reuse.cache import Cache

ROUNDS = 7
CELL = """%%mapreduce {folder} --no-reuse --order-by "value DESC" --take 15 --chart bar
from benchmarks.workloads import sum_reducer as reducer, words_mapper as mapper"""
REDRAW_EVERY = """from mr_magics.display.job import so_far
so_far.SECONDS = {seconds}"""


def word_count(folder: Path) -> mr.Pipeline:
    mapper, reducer, _ = workloads.JOBS["words"]
    return mr.from_(folder).map_reduce(mapper=mapper, reducer=reducer)


def timed(folder: Path, reuse: bool | str = "auto") -> tuple[float, dict[str, int]]:
    started = time.perf_counter()
    frame = word_count(folder).run(reuse=reuse).df
    return time.perf_counter() - started, dict(zip(frame["key"], frame["value"], strict=True))


def start_until_half(folder: Path) -> mr.Job:
    job = word_count(folder).run(reuse="auto", wait=False)
    while not (maps := job.steps[0].maps) or maps.share < 0.5:
        time.sleep(0.005)
    return job


def crash_half_way(folder: Path) -> float:
    """Kills another kernel and its workers at once, and gives the share that it had mapped."""
    command = [sys.executable, "-m", "benchmarks.reuse", "half", str(folder)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as kernel:
        assert kernel.stdout
        share, process = float(kernel.stdout.readline()), psutil.Process(kernel.pid)
        for one in [process, *process.children(recursive=True)]:
            one.kill()
    return share


def one_round(folder: Path, more: Path, answer: Counter[str]) -> Iterator[tuple[str, float]]:
    def case(name: str, expected: Counter[str], reuse: bool | str = "auto") -> tuple[str, float]:
        seconds, counts = timed(folder, reuse)
        same(name, counts, dict(expected))
        return name, seconds

    clear = Cache(settings.current()).clear
    clear()
    books = workloads.input_for("seed")
    yield "Three books, reuse off", timed(books, False)[0]
    yield "Three books, first run", timed(books)[0]
    yield case("Reuse off", answer, False)
    yield case("First run", answer)
    yield case("The same again", answer)
    seconds, total = in_new_process("benchmarks.reuse", "again", str(folder))
    same("a new kernel", total, answer.total())
    yield "The same again, in a new kernel", seconds
    shutil.copy(more, added := folder / "new.txt")
    try:
        time.sleep(0.1)
        yield case("One more file", answer + Counter(workloads.count_words(more.read_text(encoding="utf-8"))))
    finally:
        added.unlink()
    clear()
    (job := start_until_half(folder)).kill()
    yield "share when killed", job.steps[0].phases[0].share
    yield case("After a kill half-way", answer)
    clear()
    yield "share when lost", crash_half_way(folder)
    yield case("After losing the kernel half-way", answer)


def chart_rounds(folder: Path) -> Iterator[tuple[str, float]]:
    """In a real kernel, with no browser."""
    manager, client = start_new_kernel(cwd=str(ROOT))

    def run(code: str) -> tuple[float, int]:
        outputs: list[Any] = []
        started = time.perf_counter()
        same(code, client.execute_interactive(code, output_hook=outputs.append)["content"]["status"], "ok")
        return time.perf_counter() - started, sum("so far: " in str(one["content"]) for one in outputs)

    try:
        run("%load_ext mr_magics")
        run(CELL.format(folder=next(folder.rglob("*.txt"))))
        for _ in range(ROUNDS):
            for name, seconds in (("Chart at the end", 10**6), ("Live chart", 1)):
                run(REDRAW_EVERY.format(seconds=seconds))
                took, charts = run(CELL.format(folder=folder))
                same(name, bool(charts), name == "Live chart")
                yield name, took
                yield f"charts of {name}", charts
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def warm_up() -> None:
    """Its workers are up once a job has run, which here is another one."""
    mr.from_records(range(8), split_size=1).map_reduce(reducer=workloads.max_reducer).run().head()


def main() -> None:
    targets, found = Targets(), defaultdict(list)
    folder, answer = scale.library(scale.GB, 100, scale.pieces())
    (folder / "new.txt").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as home:
        os.environ["MR_MAGICS_HOME"] = home  # so as not to empty the user's own cache
        timed(folder, False)
        rounds = (one_round(folder, next(folder.rglob("*.txt")), answer) for _ in range(ROUNDS))
        for name, value in (*(one for cases in rounds for one in cases), *chart_rounds(folder)):
            found[name].append(value)
    median = {name: statistics.median(values) for name, values in found.items()}

    def against(name: str, other: str) -> float:
        return median[name] / median[other]

    rows = [
        [name, median[name], f"{min(values):.2f} to {max(values):.2f}"]
        for name, values in found.items()
        if name[0].isupper()
    ]
    print_table(["Case", "Seconds", "Range"], rows)
    print(*(f"{name}: {value:.2f}" for name, value in median.items() if name[0].islower()), sep="\n")
    for name, target in {
        "The same again": 5,
        "The same again, in a new kernel": 5,
        "One more file": 15,
        "After a kill half-way": 60,
        "After losing the kernel half-way": 60,
    }.items():
        targets.at_most(f"{name}, % of the first run", 100 * against(name, "First run"), target)
    targets.at_most("Keeping the work, % added", 100 * against("First run", "Reuse off") - 100, 5)
    targets.at_most("The live chart, % added", 100 * against("Live chart", "Chart at the end") - 100, 5)
    targets.finish()


def in_another_kernel(what: str, folder: Path) -> None:
    warm_up()
    if what == "again":
        seconds, counts = timed(folder)
        print(json.dumps([seconds, sum(counts.values())]))
    else:
        print(start_until_half(folder).steps[0].phases[0].share, flush=True)
        time.sleep(60)


if __name__ == "__main__":
    in_another_kernel(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
