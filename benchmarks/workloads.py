"""The five classic workloads: their inputs, and the mapper and reducer that every engine runs.

Three read real books and weather records from `DATA`. Where that folder is absent they get generated text.
"""

import gzip
import operator
import random
import re
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.measure import DATA, made_once

NAMES = ("seed", "words", "weather", "weblog", "sessions")
IS_REAL = DATA.is_dir()
_PARTS = 8
WORD = re.compile("[a-zA-Z]+")
REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+) \S+" (\d{3}) (\d+|-)')


def words_mapper(key, line):
    for word in WORD.findall(line):
        yield word.lower(), 1


def weather_mapper(key, line):
    temperature = int(line[87:92])
    if temperature != 9999 and line[92] in "01459":
        yield line[15:19], temperature


def weblog_mapper(key, line):
    match = REQUEST.match(line)
    if match and match.group(6) != "-":
        yield (match.group(4), match.group(5)), int(match.group(6))


def sessions_mapper(key, line):
    user, second, page = line.split("\t")
    yield user, (int(second), page)


def sum_reducer(key, values):
    yield key, sum(values)


def max_reducer(key, values):
    yield key, max(values)


def sessions_reducer(user, visits):
    sessions, last = 0, None
    for second, _page in sorted(visits):
        if last is None or second - last > 1800:
            sessions += 1
        last = second
    yield user, sessions


# name: (mapper, reducer, the pairwise fold that a peer's expert user would pass, if any)
JOBS = {
    "words": (words_mapper, sum_reducer, operator.add),
    "weather": (weather_mapper, max_reducer, max),
    "weblog": (weblog_mapper, sum_reducer, operator.add),
    "sessions": (sessions_mapper, sessions_reducer, None),
    "seed": (words_mapper, sum_reducer, operator.add),
}


def _words(rng, part):
    for book in sorted((DATA / "books").glob("*.txt")) + sorted((DATA / "seed-books").glob("*.txt")):
        if not book.name.startswith("zh-"):
            yield book.read_text("latin-1" if book.stem.endswith("-8") else "utf-8-sig")


def _weather(rng, part):
    records = []
    for file in sorted((DATA / "ncdc").glob("19*.gz")):
        records += gzip.decompress(file.read_bytes()).decode().splitlines(keepends=True)
    for year in range(1901 + 25 * part, 1926 + 25 * part):
        yield "".join(f"{record[:15]}{year}{record[19:]}" for record in records)


def _prose(rng, part, count=550_000):
    manual = "\n".join(topics.values()).splitlines()
    for _ in range(count):  # a manual's vocabulary is smaller than a library's
        yield f"{rng.choice(manual)} {''.join(rng.choices('etaoinsr', k=6))}\n"


def _readings(rng, part):
    for _ in range(330_000):
        year, tenths, quality = rng.randrange(1901, 2101), rng.randrange(-400, 400), rng.choice("1129")
        yield f"{year:019}{'0' * 68}{tenths:+05}{quality}{'9' * 41}\n"


def _weblog(rng, part):
    for i in range(300_000):
        status = rng.choice((200,) * 12 + (304, 404, 500))
        size = "-" if status == 304 else rng.randrange(200, 90_000)
        yield (
            f"192.0.2.{rng.randrange(256)} - - [17/May/2015:10:{i % 60:02}:03 +0000] "
            f'"GET /articles/{int(rng.paretovariate(0.5)) % 50_000}.html HTTP/1.1" {status} {size} '
            '"-" "Mozilla/5.0 (X11; Linux x86_64) Firefox/38.0"\n'
        )


def _sessions(rng, part):
    for _ in range(750_000):
        yield f"u{rng.randrange(600_000):07}\t{rng.randrange(86_400)}\t/page/{rng.randrange(5000)}\n"


_MAKERS = {"words": _words, "weather": _weather, "weblog": _weblog, "sessions": _sessions}
_STAND_INS = {"seed": lambda rng, part: _prose(rng, part, 10_000), "words": _prose, "weather": _readings}


def input_for(name: str) -> Path:
    if IS_REAL and name == "seed":
        return DATA / "seed-books"
    is_stand_in = not IS_REAL and name in _STAND_INS
    make = (_STAND_INS if is_stand_in else _MAKERS)[name]

    def fill(folder: Path) -> None:
        for part in range(_PARTS):
            (folder / f"{part:03}.txt").write_text("".join(make(random.Random(part), part)), encoding="utf-8")

    return made_once(f"{name}-generated" if is_stand_in else name, fill)


def text_files(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*.txt"))


def count_words(text: str) -> Counter[str]:
    """The plain loop's answer for the `words` job."""
    return Counter(word for word, _ in words_mapper(0, text))
