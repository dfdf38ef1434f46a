"""Jobs as people write them, beside PySpark and a plain loop: `python -m benchmarks.everyday [JOB...]`."""

from __future__ import annotations

import hashlib
import importlib
import json
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import everyday_jobs, further_jobs, workloads
from benchmarks.engines import spark_context
from benchmarks.measure import CORES, Targets, best_of, in_new_process, made_once, print_table, same

_PARTS = 8
_ENGINES = ("ours", "spark", "loop")


JOBS = everyday_jobs.JOBS | further_jobs.JOBS


def input_for(name: str) -> Path:
    make, count, *_ = JOBS[name]

    def fill(folder: Path) -> None:
        lines = make(random.Random(0), count)
        for part in range(_PARTS):
            text = "".join(f"{line}\n" for line in islice(lines, count // _PARTS))
            (folder / f"{part}.txt").write_text(text, encoding="utf-8")

    return made_once(make.__name__, fill)


def ours() -> Callable[..., Any]:
    import mr_magics as mr

    def run(folder: Path, mapper: Any, reducer: Any, fold: Any) -> Any:
        job = mr.from_(folder).map_reduce(mapper=mapper, reducer=reducer).run()
        return job.df, job.counters

    mr.configure(workers=CORES)
    return run


def spark() -> Callable[..., Any]:
    from pyspark import cloudpickle

    context = spark_context()

    def run(folder: Path, mapper: Any, reducer: Any, fold: Any) -> Any:
        cloudpickle.register_pickle_by_value(importlib.import_module(mapper.__module__))
        pairs = context.textFile(",".join(workloads.text_files(folder))).flatMap(partial(mapper, 0))
        groups = (
            pairs.reduceByKey(fold).mapValues(lambda v: [v]) if fold else pairs.groupByKey().mapValues(list)
        )
        return groups.flatMap(lambda group: reducer(*group)).collect()

    return run


def loop() -> Callable[..., Any]:
    def run(folder: Path, mapper: Any, reducer: Any, fold: Any) -> Any:
        groups = defaultdict(list)
        for file in workloads.text_files(folder):
            with open(file, encoding="utf-8") as lines:
                for line in lines:
                    for key, value in mapper(0, line[:-1]):
                        groups[key].append(value)
        return [pair for key in sorted(groups) for pair in reducer(key, groups[key])]

    return run


def time_one(engine: str, *names: str) -> None:
    run, results = globals()[engine](), {}
    for name in names:
        seconds, rows = best_of(2, partial(run, input_for(name), *JOBS[name][2:]))
        compiled = None
        if engine == "ours":
            frame, counts = rows
            rows = list(zip(frame["key"].tolist(), frame["value"].tolist(), strict=True))
            interpreted = counts["Map records interpreted"] + counts["Reduce groups interpreted"]
            compiled = 1 - interpreted / (counts["Map input records"] + counts["Reduce input groups"])
        results[name] = seconds, len(rows), hashlib.sha256(repr(rows).encode()).hexdigest(), compiled
    print(json.dumps(results))


def main(names: list[str]) -> None:
    """PySpark promises no order, and adds floats in another, so only its number of rows is compared."""
    targets, rows, ratios = Targets(), [], {}
    for name in names:
        input_for(name)
    results = [in_new_process("benchmarks.everyday", engine, *names) for engine in _ENGINES]
    for name in names:
        seconds, counts, digests, (compiled, *_) = zip(*(result[name] for result in results), strict=True)
        same(name, *counts)
        same(name, digests[0], digests[2])
        ratios[name] = min(seconds[1:]) / seconds[0]
        rows.append([name, *seconds, ratios[name]])
        if name in everyday_jobs.JOBS:
            targets.at_least(f"{name}, times the faster peer", ratios[name], 4)
        else:
            targets.at_least(f"{name}, share compiled", compiled, 0.95)
    print_table(["Seconds", *_ENGINES, "Times the faster"], rows)
    for title, jobs, target in (("twelve", everyday_jobs.JOBS, 10), ("ten further", further_jobs.JOBS, 8)):
        if found := [ratios[name] for name in jobs if name in ratios]:
            targets.at_least(f"the {title} jobs, geometric mean", geometric_mean(found), target)
    targets.finish()


if __name__ == "__main__":
    time_one(*sys.argv[1:]) if sys.argv[1:2] and sys.argv[1] in _ENGINES else main(sys.argv[1:] or list(JOBS))
