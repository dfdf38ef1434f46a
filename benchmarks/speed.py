"""The five workloads on every engine, one after another: `python -m benchmarks.speed [WORKLOAD...]`."""

from __future__ import annotations

import sys
from statistics import geometric_mean

from benchmarks import workloads
from benchmarks.engines import ENGINES
from benchmarks.measure import Targets, in_new_process, print_table, same

SPEED_UPS = {"compiled": (6, 12), "interpreted": (1.5, 2)}  # on each workload, and in geometric mean


def main(names: list[str]) -> None:
    targets = Targets()
    print("Real books and weather records.\n" if workloads.IS_REAL else "Generated text throughout.\n")
    results = {engine: in_new_process("benchmarks.engines", engine, *names) for engine in ENGINES}
    for name in names:
        same(name, *(result[name][1] for engine, result in results.items() if engine != "floor"))
    seconds = {engine: {name: pair[0] for name, pair in result.items()} for engine, result in results.items()}
    columns = [*names, "cold"]
    print_table(["Seconds", *columns], ([engine, *map(row.get, columns)] for engine, row in seconds.items()))
    for engine, (each, mean) in SPEED_UPS.items():
        ratios = [min(seconds["spark"][n], seconds["bag"][n]) / seconds[engine][n] for n in names]
        for name, ratio in zip(names, ratios, strict=True):
            targets.at_least(f"{engine}, {name}, times the faster peer", ratio, each)
        targets.at_least(f"{engine}, geometric mean", geometric_mean(ratios), mean)
        cold = seconds[engine]["cold"] / seconds["spark"]["cold"]
        targets.at_most(f"{engine}, import to first result, as a share of PySpark's", cold, 0.7)
    for name in set(names) - {"seed"}:
        ratio = seconds["duckdb"][name] / seconds["compiled"][name]
        targets.at_least(f"compiled, {name}, times DuckDB", ratio, 1)
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:] or list(workloads.NAMES))
