"""Five workloads like those in ../shared/bench, on generated input, for machines that lack that folder."""

from __future__ import annotations

import operator
import random
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from benchmarks.measure import made_once

Pairs = Iterator[tuple[Any, Any]]
LETTERS = re.compile("[a-zA-Z]+")
REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+) \S+" (\d{3}) (\d+|-)')
IDLE_SECONDS = 1800


def words_mapper(offset: int, line: str) -> Pairs:
    for letters in LETTERS.findall(line):
        yield letters.lower(), 1


def weather_mapper(offset: int, record: str) -> Pairs:
    tenths = int(record[87:92])
    if record[92] in "01459" and tenths != 9999:
        yield record[15:19], tenths


def weblog_mapper(offset: int, line: str) -> Pairs:
    if (request := REQUEST.match(line)) and request[6] != "-":
        yield (request[4], request[5]), int(request[6])


def sessions_mapper(offset: int, line: str) -> Pairs:
    visitor, time, page = line.split("\t")
    yield visitor, (int(time), page)


def total(key: Any, numbers: Sequence[int]) -> Pairs:
    yield key, sum(numbers)


def highest(key: Any, numbers: Sequence[int]) -> Pairs:
    yield key, max(numbers)


def count_sessions(visitor: str, visits: Sequence[tuple[int, str]]) -> Pairs:
    count, previous = 0, -2 * IDLE_SECONDS
    for time, _ in sorted(visits):
        if time - previous > IDLE_SECONDS:
            count += 1
        previous = time
    yield visitor, count


JOBS = {
    "seed": (words_mapper, total, operator.add),
    "words": (words_mapper, total, operator.add),
    "weather": (weather_mapper, highest, max),
    "weblog": (weblog_mapper, total, operator.add),
    "sessions": (sessions_mapper, count_sessions, None),
}
_PROSE = "\n".join(topics.values()).splitlines()


def _prose(rng: random.Random) -> str:
    rare = "".join(rng.choices("etaoinsr", k=6))  # a manual's vocabulary is smaller than a library's
    return f"{rng.choice(_PROSE)} {rare}"


def _reading(rng: random.Random) -> str:
    year, tenths, quality = rng.randrange(1901, 2101), rng.randrange(-400, 400), rng.choice("1129")
    return f"{year:019}{'0' * 68}{tenths:+05}{quality}{'9' * 41}"


def _request(rng: random.Random) -> str:
    status, size = rng.choice([(200, rng.randrange(10**5))] * 8 + [(304, "-"), (404, 512)])
    target = f"/pages/{int(rng.expovariate(0.001))}.html"
    host = f"198.51.100.{rng.randrange(255)}"
    return f'{host} - - [01/Jan/2020:00:00:00 +0000] "GET {target} HTTP/1.1" {status} {size}'


def _visit(rng: random.Random) -> str:
    return f"v{rng.randrange(600_000):07}\t{rng.randrange(86_400)}\t/page/{rng.randrange(5000)}"


_LINES: dict[str, tuple[Callable[[random.Random], str], int]] = {
    "seed": (_prose, 10_000),
    "words": (_prose, 550_000),
    "weather": (_reading, 330_000),
    "weblog": (_request, 400_000),
    "sessions": (_visit, 750_000),
}


def input_for(name: str) -> Path:
    line, count = _LINES[name]

    def fill(folder: Path) -> None:
        for part in range(8):
            rng = random.Random(part)
            (folder / f"{part}.txt").write_text(
                "".join(f"{line(rng)}\n" for _ in range(count)), encoding="utf-8"
            )

    return made_once(name, fill)
