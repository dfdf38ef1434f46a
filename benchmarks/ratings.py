"""Two jobs over one table of ratings, in every form that the table and the jobs can take."""

from __future__ import annotations

import gzip
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measure import made_once

SCRIPTS = Path(__file__).with_name("scripts")
DEVICES = "phone", "tablet", "laptop", "television"
_FILES, _MANY_FILES, _MEMBERS = 4, 4000, 400


def table(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(rows)
    return pl.DataFrame(
        {
            "user": rng.integers(1, 200_000, rows),
            "film": pl.Series(rng.zipf(1.2, rows) % 40_000).cast(pl.String).str.zfill(7),
            "rating": rng.integers(1, 6, rows),
            "time": rng.integers(10**9, 17 * 10**8, rows),
            "device": pl.Series(DEVICES).gather(rng.integers(len(DEVICES), size=rows)),
        }
    )


def _text(part: pl.DataFrame, path: Path) -> None:
    part.write_csv(path, separator="\t", include_header=False)


_WRITERS: dict[str, tuple[int, str, Callable[[pl.DataFrame, Path], Any]]] = {
    "text": (_FILES, "txt", _text),
    "members": (_MEMBERS, "txt", _text),
    "csv": (_FILES, "csv", pl.DataFrame.write_csv),
    "small-csv": (_MANY_FILES, "csv", pl.DataFrame.write_csv),
    "tsv": (_FILES, "tsv", lambda part, path: part.write_csv(path, separator="\t")),
    "jsonl": (_FILES, "jsonl", pl.DataFrame.write_ndjson),
    "parquet": (_FILES, "parquet", pl.DataFrame.write_parquet),
}


def stored(form: str, rows: int) -> Path:
    """A folder of files in one of the forms of `_WRITERS`."""
    count, suffix, write = _WRITERS[form]

    def fill(folder: Path) -> None:
        for number, part in enumerate(table(rows).iter_slices(-(-rows // count))):
            write(part, folder / f"{number:04}.{suffix}")

    return made_once(f"ratings-{form}-{rows}", fill)


def packed(suffix: str, rows: int) -> Path:
    """The text as one gzip file, or as an archive of many members."""

    def fill(folder: Path) -> None:
        files, path = sorted(stored("members", rows).glob("*.txt")), folder / f"ratings.{suffix}"
        if suffix == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for file in files:
                    archive.write(file, file.name)
        elif suffix == "tar.gz":
            with tarfile.open(path, "w:gz", compresslevel=6) as tar:
                for file in files:
                    tar.add(file, file.name)
        else:
            with gzip.open(path, "wb", 6) as stream:
                for file in files:
                    with file.open("rb") as content:
                        shutil.copyfileobj(content, stream)

    return made_once(f"ratings-{suffix}-{rows}", fill) / f"ratings.{suffix}"


def log(lines: int) -> Path:
    """One entry in ten is followed by a stack trace."""

    def fill(folder: Path) -> None:
        trace = "".join(
            f"\tat org.example.Service.call{depth}(Service.java:{depth}7)\n" for depth in range(8)
        )
        for part in range(_FILES):
            entries = (
                f"2024-05-01 12:{n % 60:02}:00 {'INFO ' if n % 10 else 'ERROR'} request {n}\n"
                + trace * (n % 10 == 0)
                for n in range(lines * 10 // 18 // _FILES)
            )
            (folder / f"{part}.log").write_text("".join(entries))

    return made_once(f"log-{lines}", fill)


def rating_in_line(_, line):
    _user, film, rating, _time, _device = line.split("\t")
    yield film, int(rating)


def rating_in_row(_, row):
    yield row["film"], int(row["rating"])


def mean(film, ratings):
    yield film, sum(ratings) / len(ratings)


def visit_in_line(_, line):
    user, _film, rating, time, device = line.split("\t")
    if int(rating) > 2:
        yield int(user) % 5000, (int(time), device)


def visit_in_row(_, row):
    if int(row["rating"]) > 2:
        yield int(row["user"]) % 5000, (int(row["time"]), row["device"])


def switches(cohort, visits):
    count, last = 0, None
    for _, device in sorted(visits):
        count += device != last
        last = device
    yield cohort, count


@dataclass(frozen=True)
class RatingJob:
    """Its other forms are in `scripts/`, under its name."""

    name: str
    of_lines: Callable[..., Any]
    of_rows: Callable[..., Any]
    reducer: Callable[..., Any]
    sql: str


JOBS = (
    RatingJob("mean", rating_in_line, rating_in_row, mean, "select film, avg(rating) from t group by film"),
    RatingJob(
        "switches",
        visit_in_line,
        visit_in_row,
        switches,
        """select cohort, count(*) filter (device is distinct from last) from (
            select "user" % 5000 cohort, device,
                lag(device) over (partition by cohort order by "time", device) as last
            from t where rating > 2) group by cohort""",
    ),
)
