"""A 1 GB sort and a join of two 5-million-row inputs, beside PySpark: `python -m benchmarks.pipelines`.

Each writes text files, which are compared.
"""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.engines import spark_context
from benchmarks.measure import CORES, INPUTS, PeakMemory, Targets, best_of, in_new_process, print_table, same
from benchmarks.records import KEY_BYTES, join_side, sort_records
from benchmarks.workloads import text_files

Jobs = dict[str, Callable[[str], Any]]


def by_prefix(offset: int, line: str) -> Iterator[tuple[str, str]]:
    yield line[:KEY_BYTES], line[KEY_BYTES:]


def by_id(offset: int, line: str) -> Iterator[tuple[int, str]]:
    id_, text = line.split("\t")
    yield int(id_), text


def inputs() -> tuple[Path, Path, Path]:
    return sort_records(10_000_000), join_side("left", 5_000_000, 1), join_side("right", 5_000_000, 2)


def our_jobs(memory: str | None) -> Jobs:
    import mr_magics as mr

    mr.configure(workers=CORES, worker_memory=memory, attempts=1)
    mr.from_records([1]).run()
    records, left, right = map(mr.from_, inputs())
    return {
        "sort": records.map_reduce(mapper=by_prefix).order_by("key").to,
        "join": left.map_reduce(mapper=by_id).join(right.map_reduce(mapper=by_id)).to,
    }


def spark_jobs() -> Jobs:
    context = spark_context()
    context.parallelize(range(CORES)).count()
    records, left, right = (context.textFile(",".join(text_files(folder))) for folder in inputs())

    def sort(output: str) -> None:
        records.flatMap(lambda line: by_prefix(0, line)).sortByKey().map("\t".join).saveAsTextFile(output)

    def join(output: str) -> None:
        one, other = (side.flatMap(lambda line: by_id(0, line)) for side in (left, right))
        one.join(other).map(lambda pair: f"{pair[0]}\t{pair[1][0]}\t{pair[1][1]}").saveAsTextFile(output)

    return {"sort": sort, "join": join}


def digest(folder: Path, ordered: bool) -> str:
    """Of the lines in any order, and for a sort also of the keys in theirs."""
    lines, keys = 0, hashlib.sha256()
    for part in sorted(folder.glob("part-*")):
        with part.open("rb") as stream:
            for line in stream:
                lines += zlib.crc32(line)
                keys.update(line[:KEY_BYTES] if ordered else b"")
    return f"{lines} {keys.hexdigest()}"


def time_one(engine: str) -> None:
    jobs = spark_jobs() if engine == "spark" else our_jobs("512MB" if engine == "512MB" else None)
    results = {}
    for name, job in jobs.items():
        with tempfile.TemporaryDirectory(dir=INPUTS) as folder:
            with PeakMemory() as peak:
                seconds, _ = best_of(1, lambda: job(f"{folder}/out"))  # noqa: B023
            results[name] = seconds, peak.worker, digest(Path(folder, "out"), ordered=name == "sort")
    print(json.dumps(results))


def main() -> None:
    targets = Targets()
    inputs()
    results = {
        engine: in_new_process("benchmarks.pipelines", engine) for engine in ("ours", "512MB", "spark")
    }
    print_table(["Seconds", "sort", "join"], ([e, r["sort"][0], r["join"][0]] for e, r in results.items()))
    for name in ("sort", "join"):
        same(name, *(result[name][2] for result in results.values()))
        targets.at_least(f"{name}, times PySpark", results["spark"][name][0] / results["ours"][name][0], 2)
        targets.at_most(
            f"{name} with 512 MB workers, peak MB of a worker", results["512MB"][name][1] / 1e6, 512
        )
    targets.finish()


if __name__ == "__main__":
    time_one(sys.argv[1]) if sys.argv[1:] else main()
