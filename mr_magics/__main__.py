"""`python -m mr_magics [FOLDER]` counts words, and prints the top 15 as a chart. `run` runs a job."""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import mr_magics as mr


def mapper(key: int, line: str) -> Iterator[tuple[str, int]]:
    for word in re.findall("[a-zA-Z]+", line):
        yield word.lower(), 1


def reducer(word: str, counts: Sequence[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


def count_words(folder: str, name: str, encoding: str | None, chart_file: str | None) -> None:
    counts = mr.from_(folder, encoding=encoding).map_reduce(
        schema="word, count:long", mapper=mapper, reducer=reducer
    )
    top = counts.order_by("count DESC").take(15).run(name).df
    width = min(shutil.get_terminal_size().columns, 100) - 30
    for word, count in zip(top["word"], top["count"], strict=True):
        print(f"{word:>14} {count:>13,} {'#' * round(width * count / top['count'].max())}")
    if chart_file:
        mr.chart.bar(top).write_html(chart_file)


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from mr_magics.magics.mapreduce.shell import run_command

        sys.exit(run_command(sys.argv[2:]))
    parser = argparse.ArgumentParser(
        prog="mr-magics",
        description="Count words with MapReduce.",
        epilog="mr-magics run JOB INPUT... runs a job of your own; see mr-magics run --help.",
    )
    parser.add_argument(
        "folder", nargs="?", help="text files to read (by default, Python's language reference)"
    )
    parser.add_argument("--encoding", help="of the files, if not UTF-8")
    parser.add_argument("--chart", metavar="FILE.html", help="also save an interactive chart")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as reference:
        for topic, text in () if given.folder else topics.items():
            Path(reference, f"{topic}.txt").write_text(text, encoding="utf-8")
        try:
            name = given.folder or "Python's language reference"
            count_words(given.folder or reference, name, given.encoding, given.chart)
        except (ValueError, OSError, mr.JobFailed) as error:
            parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
