"""What compiling, failed guards and the job card cost: `python -m benchmarks.overheads`."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from jupyter_client.manager import start_new_kernel

import mr_magics as mr
from benchmarks import workloads
from benchmarks.measure import ROOT, Targets, best_of, made_once, print_table, same

_LINES = 4_000_000
_ROUNDS = 7
_IN_KERNEL = """
import time
import mr_magics as mr
from benchmarks import workloads
from mr_magics.handle import observers

mapper, reducer, _ = workloads.JOBS["words"]
pipeline = mr.from_(workloads.input_for("words")).map_reduce(mapper=mapper, reducer=reducer)
views = list(observers)

def seconds(with_views):
    observers[:] = views if with_views else []
    started = time.perf_counter()
    pipeline.run()
    return time.perf_counter() - started

seconds(True)
"""


def amounts(offset: int, line: str) -> Iterator[tuple[str, int]]:
    account, amount = line.split(",")
    yield account, int(amount)


def fill_with_odd_numbers(folder: Path) -> None:
    """Python reads 1_000 as a number and compiled code does not, so 99 records in 100 fail a guard."""
    lines = (f"a{n % 1000},{n}{'_000' if n % 100 else ''}\n" for n in range(_LINES))
    (folder / "amounts.txt").write_text("".join(lines))


def failed_guards() -> tuple[float, float]:
    source = mr.from_(made_once("odd-numbers", fill_with_odd_numbers))
    pipeline = source.map_reduce(mapper=amounts, reducer=workloads.JOBS["words"][1])
    results = []
    for level in ("all", "reducers"):
        mr.configure(compile=level)
        results.append(best_of(5, pipeline.run))
    same("failed guards", *(job.df.values.tolist() for _, job in results))
    if results[0][1].counters["Map records interpreted"] < 0.99 * _LINES:
        raise SystemExit("the records were meant to fail their guards")
    return results[0][0], results[1][0]


def first_run() -> tuple[float, float]:
    """Medians over functions that differ in a constant, so that no code is found in any cache."""
    source, pattern = mr.from_(workloads.input_for("seed")), re.compile("[a-zA-Z]+")

    def seconds(level: str) -> float:
        weight = random.randrange(10**9)

        def mapper(offset: int, line: str) -> Iterator[tuple[str, int]]:
            for word in pattern.findall(line):
                yield word.lower(), weight

        def reducer(word: str, counts: list[int]) -> Iterator[tuple[str, int]]:
            yield word, sum(counts) // weight

        mr.configure(compile=level)
        return best_of(1, lambda: source.map_reduce(mapper=mapper, reducer=reducer).run().df)[0]

    compiled, interpreted = zip(*((seconds("all"), seconds("none")) for _ in range(_ROUNDS)), strict=True)
    return median(compiled), median(interpreted)


def card() -> tuple[float, float]:
    """Medians in a real kernel with no browser: with the card and the history, and with neither."""
    manager, client = start_new_kernel(cwd=str(ROOT))
    execute = partial(client.execute_interactive, output_hook=lambda message: None)

    def seconds(with_views: bool) -> float:
        reply: Any = execute("", user_expressions={"seconds": f"seconds({with_views})"})
        return float(reply["content"]["user_expressions"]["seconds"]["data"]["text/plain"])

    try:
        execute(_IN_KERNEL)
        shown, hidden = zip(*((seconds(True), seconds(False)) for _ in range(_ROUNDS)), strict=True)
    finally:
        manager.shutdown_kernel()
    return median(shown), median(hidden)


def main() -> None:
    targets = Targets()
    costs = {"card and history": (*card(), 1.05), "99% of records failing a guard": (*failed_guards(), 1.2)}
    costs["compiling a new function for the seed books"] = *first_run(), 1
    print_table(["Seconds", "With", "Without"], ([name, *cost[:2]] for name, cost in costs.items()))
    for name, (with_it, without, most) in costs.items():
        targets.at_most(f"{name}, times the job without", with_it / without, most)
    targets.finish()


if __name__ == "__main__":
    main()
