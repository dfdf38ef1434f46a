"""Each engine as a function that starts it and returns `run(folder, mapper, reducer, fold)`.

`fold` is the two-argument function that an expert would give a peer, if the reducer has one.
As a program, it times one engine and prints JSON: `python -m benchmarks.engines ENGINE WORKLOAD...`.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.measure import CORES, best_of
from benchmarks.workloads import text_files

Function = Callable[..., Any]
Run = Callable[[Path, Function, Function, Function | None], Any]


def ours(compile: str) -> Run:
    import mr_magics as mr

    mr.configure(workers=CORES, compile=compile)
    return lambda folder, mapper, reducer, _: (
        mr.from_(folder).map_reduce(mapper=mapper, reducer=reducer).run().df
    )


def spark_context() -> Any:
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    from pyspark import SparkConf, SparkContext, cloudpickle

    cloudpickle.register_pickle_by_value(workloads)
    options = {"driver.memory": "4g", "ui.enabled": "false", "ui.showConsoleProgress": "false"}
    conf = SparkConf().setAll([(f"spark.{name}", value) for name, value in options.items()])
    return SparkContext(master=f"local[{CORES}]", conf=conf)


def spark() -> Run:
    context = spark_context()

    def run(folder: Path, mapper: Function, reducer: Function, fold: Function | None) -> Any:
        pairs = context.textFile(",".join(text_files(folder))).flatMap(partial(mapper, 0))
        reduced = (
            pairs.reduceByKey(fold) if fold else pairs.groupByKey().flatMap(lambda group: reducer(*group))
        )
        return reduced.collect()

    return run


def bag() -> Run:
    import cloudpickle
    import dask.bag
    from distributed import Client

    cloudpickle.register_pickle_by_value(workloads)
    client = Client(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    def run(folder: Path, mapper: Function, reducer: Function, fold: Function | None) -> Any:
        pairs = dask.bag.read_text(text_files(folder)).map(lambda line: list(mapper(0, line))).flatten()
        if fold:
            start = -(2**62) if fold is max else 0
            reduced = pairs.foldby(0, lambda so_far, pair: fold(so_far, pair[1]), start, fold)
        else:
            groups = pairs.groupby(lambda pair: pair[0], shuffle="tasks")
            reduced = groups.starmap(
                lambda key, group: list(reducer(key, [pair[1] for pair in group]))
            ).flatten()
        return reduced.compute(scheduler=client)

    return run


def _mapped(mapper: Function, file: str) -> Iterator[Any]:
    with open(file, encoding="utf-8") as lines:
        yield from chain.from_iterable(map(mapper, repeat(0), lines))


def loop() -> Run:
    def run(folder: Path, mapper: Function, reducer: Function, fold: Function | None) -> Any:
        groups = defaultdict(list)
        for file in text_files(folder):
            for key, value in _mapped(mapper, file):
                groups[key].append(value)
        return [pair for group in groups.items() for pair in reducer(*group)]

    return run


def _discard(mapper: Function, file: str) -> None:
    with open(file, encoding="utf-8") as lines:
        deque(chain.from_iterable(map(mapper, repeat(0), lines)), maxlen=0)


def floor() -> Run:
    """The least that any interpreted engine needs: call the mapper on every core, and drop its pairs."""
    pool = ProcessPoolExecutor(CORES)
    return lambda folder, mapper, *_: deque(pool.map(partial(_discard, mapper), text_files(folder)), maxlen=0)


_QUERIES = {
    "words_mapper": """
        SELECT lower(word), count(*)
        FROM (SELECT unnest(regexp_extract_all(line, '[a-zA-Z]+')) AS word FROM lines) GROUP BY ALL""",
    "weather_mapper": """
        SELECT line[16:19], max(line[88:92]::INTEGER) FROM lines
        WHERE line[88:92]::INTEGER <> 9999 AND contains('01459', line[93]) GROUP BY ALL""",
    "weblog_mapper": f"""
        SELECT (r.path, r.status), sum(r.size::BIGINT) FROM (
            SELECT regexp_extract(line, '^{workloads.REQUEST.pattern}',
                                  ['host', 'time', 'method', 'path', 'status', 'size']) AS r FROM lines)
        WHERE r.size NOT IN ('', '-') GROUP BY ALL""",
    "sessions_mapper": """
        SELECT visitor, count_if(coalesce(pause > 1800, true)) FROM (
            SELECT visitor, second - lag(second) OVER (PARTITION BY visitor ORDER BY second) AS pause FROM (
                SELECT split_part(line, chr(9), 1) AS visitor, split_part(line, chr(9), 2)::INTEGER AS second
                FROM lines))
        GROUP BY ALL""",
}


def duckdb_sql() -> Run:
    """Each job rewritten by hand."""
    import duckdb

    database = duckdb.connect(config={"threads": CORES})
    database.execute("SET enable_progress_bar = false")
    lines = """WITH lines AS (FROM read_csv(
        ?, columns = {line: 'VARCHAR'}, delim = chr(1), header = false,
        quote = '', escape = '', auto_detect = false, strict_mode = false))"""
    return lambda folder, mapper, *_: database.execute(
        lines + _QUERIES[mapper.__name__], [text_files(folder)]
    ).fetchall()


ENGINES: dict[str, Callable[[], Run]] = {
    "compiled": partial(ours, "all"),
    "interpreted": partial(ours, "reducers"),
    "spark": spark,
    "bag": bag,
    "duckdb": duckdb_sql,
    "loop": loop,
    "floor": floor,
}


def digest(answer: Any) -> str:
    pairs = zip(answer["key"], answer["value"], strict=True) if hasattr(answer, "columns") else answer
    return hashlib.sha256(repr(sorted((key, int(value)) for key, value in pairs)).encode()).hexdigest()


def main(engine: str, *names: str) -> None:
    folders = {name: workloads.input_for(name) for name in ("seed", *names)}
    started = time.perf_counter()
    run = ENGINES[engine]()
    run(folders["seed"], *workloads.JOBS["seed"])
    results: dict[str, tuple[float, str | None]] = {"cold": (time.perf_counter() - started, None)}
    for name in names:
        seconds, answer = best_of(2, partial(run, folders[name], *workloads.JOBS[name]))
        results[name] = seconds, None if engine == "floor" else digest(answer)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
