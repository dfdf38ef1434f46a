"""Every way in and out, beside a yardstick: `python -m benchmarks.interfaces [WORD...]`.

Words choose the rows whose names hold them. Targets are for the large input.
"""

from __future__ import annotations

import gzip
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl

import mr_magics as mr
from benchmarks import ratings
from benchmarks.measure import CORES, INPUTS, Targets, best_of, print_table, same
from benchmarks.ratings import SCRIPTS, RatingJob, packed, stored

SMALL, LARGE = 60_000, 6_000_000
_POLARS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {  # how it writes, and reads
    "text": (
        partial(pl.DataFrame.write_csv, separator="\t", include_header=False),
        partial(pl.read_csv, separator="\t", has_header=False, schema_overrides={"column_2": pl.String}),
    ),
    "csv": (pl.DataFrame.write_csv, partial(pl.read_csv, schema_overrides={"film": pl.String})),
    "jsonl": (pl.DataFrame.write_ndjson, pl.read_ndjson),
    "parquet": (partial(pl.DataFrame.write_parquet, compression="snappy"), pl.read_parquet),
}


class Timing(NamedTuple):
    seconds: float
    answer: Any = None  # rows, if there are any to compare


Timed = Callable[[], Timing]


class Comparison(NamedTuple):
    name: str
    ours: Timed
    against: str
    yardstick: Timed
    target: float | None


def timed(call: Callable[[], Any]) -> Timed:
    """Of a call that may return a table of two columns. A yardstick that rows share is timed once."""

    @cache
    def timing() -> Timing:
        call()  # which may make its input, and compile
        seconds, table = best_of(2, call)
        is_table = hasattr(table, "values") and table.shape[1] == 2
        return Timing(seconds, sorted((int(k), float(v)) for k, v in table.values) if is_table else None)

    return timing


def job_of(source: Callable[[], Any], *script: Any, **step: Any) -> Timed:
    return timed(lambda: source().map_reduce(*script, **step).run().df)


def into_new_folder(write: Callable[[Path], Any]) -> Timed:
    def call() -> None:
        with tempfile.TemporaryDirectory(dir=INPUTS) as folder:
            write(Path(folder, "out"))

    return timed(call)


def sql(query: str) -> Any:
    with duckdb.connect(config={"threads": CORES}) as database:
        return database.execute(query).df()


def expand(path: Path) -> None:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.testzip()
        return
    with gzip.open(path) as stream:
        while stream.read(1 << 20):
            pass


def longer(*timings: Timed) -> Timed:
    return lambda: Timing(max(one().seconds for one in timings), timings[0]().answer)


def commands_alone(mapper: str, reducer: str, folder: Path) -> Timing:
    """Their own CPU time, shared over the workers."""

    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}

    def run(command: str, data: bytes) -> bytes:
        return subprocess.run(
            shlex.split(command), input=data, stdout=subprocess.PIPE, check=True, env=buffered
        ).stdout

    before = sum(os.times()[2:4])
    lines = b"".join(run(mapper, file.read_bytes()) for file in sorted(folder.glob("*.txt"))).splitlines(True)
    run(reducer, b"".join(sorted(lines)))
    return Timing((sum(os.times()[2:4]) - before) / CORES)


def ways_in(job: RatingJob, rows: int) -> Iterator[Comparison]:
    def files(form: str, format: str | None = None) -> Callable[[], Any]:
        return lambda: mr.from_(stored(form, rows), format=format)

    of_lines = partial(job_of, mapper=job.of_lines, reducer=job.reducer)
    of_rows = partial(job_of, mapper=job.of_rows, reducer=job.reducer)
    text, csv = of_lines(files("text")), of_rows(files("csv", "csv"))
    frame = cache(lambda: ratings.table(rows).to_pandas())
    for name, ours, target in (
        ("An MRJob class", job_of(files("text"), SCRIPTS / f"mr_{job.name}.py"), 1.5),
        ("CSV", csv, 1.5),
        ("TSV", of_rows(files("tsv", "tsv")), 1.5),
        ("Parquet", of_rows(files("parquet")), 1.2),
        ("A pandas DataFrame", of_rows(lambda: mr.from_(frame())), 2),
        ("JavaScript", job_of(files("text"), SCRIPTS / f"{job.name}.js"), None),
    ):
        yield Comparison(name, ours, "functions on text", text, target)
    duck = timed(lambda: sql(f"with t as (from read_json('{stored('jsonl', rows)}/*.jsonl')) {job.sql}"))
    yield Comparison("JSON lines", of_rows(files("jsonl", "jsonl")), "DuckDB", duck, 1.5)
    for name, suffix in (("One gzip file", "gz"), ("A zip", "zip"), ("A compressed tar", "tar.gz")):
        path = partial(packed, suffix, rows)
        ours, alone = of_lines(lambda path=path: mr.from_(path())), timed(lambda path=path: expand(path()))
        yield Comparison(name, ours, "expanding it, or plain files", longer(text, alone), 1.3)
    yield Comparison("4,000 CSV files", of_rows(files("small-csv", "csv")), "4 CSV files", csv, 1.5)
    mapper, reducer = (
        shlex.join([sys.executable, str(SCRIPTS / "streaming.py"), job.name, role])
        for role in ("map", "reduce")
    )
    ours = job_of(files("text"), mr.Streaming(mapper, reducer), reducers=CORES)
    alone = cache(lambda: commands_alone(mapper, reducer, stored("text", rows)))
    yield Comparison("Streaming", ours, "its commands' CPU time", alone, 1.2)


def by_time(_, line):
    user, _film, _rating, time, _device = line.split("\t")
    yield int(time), int(user)


def by_datetime(_, line):
    user, _film, _rating, time, _device = line.split("\t")
    yield datetime.fromtimestamp(int(time), UTC), int(user)


def with_dict(_, line):
    user, film, rating, time, _device = line.split("\t")
    yield int(time), {"user": int(user), "film": film, "rating": int(rating)}


def sorts_and_joins(rows: int) -> Iterator[Comparison]:
    def mapped(mapper: Any) -> Any:
        return mr.from_(stored("text", rows)).map_reduce(mapper=mapper)

    for verb, then in (("order_by", lambda one: one.order_by("key")), ("join", lambda one: one.join(one))):
        integers, datetimes, dicts = (
            timed(lambda mapper=mapper, then=then: then(mapped(mapper)).run())
            for mapper in (by_time, by_datetime, with_dict)
        )
        yield Comparison(f"`{verb}`, aware datetimes", datetimes, "integers", integers, 1.5)
        yield Comparison(f"`{verb}`, dict records", dicts, "integers", integers, None)


def good_rating(_, row):
    if row["rating"] >= 4:
        yield row


def as_tuple(_, row):
    yield None, tuple(row.values())


def ways_out(rows: int) -> Iterator[Comparison]:
    table, query = cache(partial(ratings.table, rows)), "where rating >= 4"
    kept = mr.from_(stored("jsonl", rows), format="jsonl").map_reduce(mapper=good_rating)
    for form, name in (("jsonl", "json"), ("parquet", "parquet")):
        source = f"copy (from read_json('{stored('jsonl', rows)}/*.jsonl') {query})"
        duck = into_new_folder(
            lambda out, name=name, source=source: sql(f"{source} to '{out}' (format {name})")
        )
        ours = into_new_folder(partial(kept.to, format=form))
        yield Comparison(f"Filtering JSON lines to {form}", ours, "DuckDB's `COPY`", duck, 2)
    source = mr.from_(stored("parquet", rows))
    of_rows = cache(source.rows().run)
    of_pairs = cache(source.map_reduce(None, ", ".join(ratings.table(1).columns), mapper=as_tuple).run)
    for form, (write, read) in _POLARS.items():
        job = of_pairs if form == "text" else of_rows
        ours = into_new_folder(lambda out, job=job, form=form: mr.from_(job()).to(out, form))
        yield Comparison(
            f"Writing {form}", ours, "Polars", into_new_folder(lambda out, w=write: w(table(), out)), 2
        )
        folder = cache(lambda job=job, form=form: written(job(), form))
        ours = timed(lambda folder=folder: mr.read(folder().name))
        polars = timed(lambda folder=folder, read=read: read(f"{folder().name}/part-*"))
        yield Comparison(f"`mr.read` of {form}", ours, "Polars", polars, 2)


def written(job: Any, form: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(dir=INPUTS)
    mr.from_(job).to(folder.name, form, overwrite=True)
    return folder


def level(_, text):
    yield text[20:25], len(text)


def total(key, numbers):
    yield key, sum(numbers)


def long_records(rows: int) -> Iterator[Comparison]:
    def job(**options: str) -> Timed:
        pipeline = lambda: mr.from_(ratings.log(rows), **options).map_reduce(mapper=level, reducer=total)  # noqa: E731
        return timed(lambda: pipeline().run())

    for name, mark in (("record_start", r"\d{4}-"), ("record_delimiter", "\n2024")):
        yield Comparison(f"`{name}`", job(**{name: mark}), "the same bytes as lines", job(), 1.5)


def comparisons(rows: int) -> Iterator[Comparison]:
    for job in ratings.JOBS:
        yield from (one._replace(name=f"{one.name}, `{job.name}`") for one in ways_in(job, rows))
    yield from chain(long_records(rows), ways_out(rows), sorts_and_joins(rows))


def main(words: list[str]) -> None:
    targets, table, ratios = Targets(), [], {}
    mr.configure(workers=CORES)
    for small, large in zip(comparisons(SMALL), comparisons(LARGE), strict=True):
        if words and not any(word.lower() in large.name.lower() for word in words):
            continue
        timings = [(one.ours(), one.yardstick()) for one in (small, large)]
        for pair in timings:
            same(large.name, *(timing.answer for timing in pair if timing.answer is not None))
        (a, b), (c, d) = ([timing.seconds for timing in pair] for pair in timings)
        table.append([large.name, large.against, a, b, c, d, c / d])
        print(f"{large.name}: {c:.2f} s beside {d:.2f} s", file=sys.stderr)
        ratios[large.name] = c / d, large.target
    print_table(["Seconds", "Yardstick", "Small", "Its yardstick", "Large", "Its yardstick", "Ratio"], table)
    for name, (ratio, target) in ratios.items():
        if target:
            targets.at_most(name, ratio, target)
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
