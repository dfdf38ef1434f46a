"""The cells of the patterns notebook, against plain loops."""

import csv
import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import nbformat

from tests.magics.shell import shell  # noqa: F401

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "patterns.ipynb"
BUSIEST_ONLY = '--order-by "sessions DESC" --take 5 --into sessions'


def rows(frame):
    return list(frame.itertuples(index=False, name=None))


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def check_text_patterns(names):
    texts = {path.name: path.read_text(encoding="utf-8") for path in sorted(Path("docs").iterdir())}
    uses = defaultdict(Counter)
    for name, text in texts.items():
        for word in re.findall("[a-z]+", text.lower()):
            uses[word][name] += 1
    assert rows(names["index"]) == [(word, list(uses[word])) for word in sorted(uses)]
    scores = [
        (name, word, times * math.log(len(texts) / len(uses[word])))
        for word in sorted(uses)
        for name, times in uses[word].items()
    ]
    assert rows(names["tf_idf"]) == sorted(scores, key=lambda row: -row[2])[:8]


def check_visit_patterns(names):
    visits = read_csv("visits.csv")
    countries = {user["id"]: user["country"] for user in read_csv("users.csv")}
    counts = Counter((countries.get(visit["user"], "unknown"), visit["page"]) for visit in visits)
    counted = [(*key, count) for key, count in sorted(counts.items())]
    assert rows(names["by_country"]) == counted
    best_first = sorted(counted, key=lambda row: (row[0], -row[2]))
    assert rows(names["top_pages"]) == [
        row
        for country in sorted({row[0] for row in counted})
        for row in [r for r in best_first if r[0] == country][:2]
    ]

    times = defaultdict(list)
    for visit in visits:
        times[visit["user"]].append(int(visit["second"]))
    pauses = {user: sum(b - a > 1800 for a, b in pairwise(sorted(times[user]))) for user in sorted(times)}
    assert rows(names["all_sessions"]) == [(user, count + 1) for user, count in pauses.items()]
    busiest = sorted(pauses, key=pauses.get, reverse=True)[:5]
    assert rows(names["sessions"]) == [(user, pauses[user] + 1) for user in busiest]

    timeline = sorted(sorted(visits, key=lambda v: v["user"], reverse=True), key=lambda v: int(v["second"]))
    written = "".join(Path(f"timeline/part-0000{part}").read_text() for part in (0, 1))
    assert written == "".join("{second}\t{user}\t{page}\n".format(**visit) for visit in timeline)


def check_page_rank(names):
    links = names["links"]
    ranks, moving = [1 / len(links)] * len(links), True
    while moving:
        shares = [
            [rank / 3 for rank, to in zip(ranks, links, strict=True) if page in to] for page in range(20)
        ]
        before, ranks = ranks, [0.5 / len(links) + 0.5 * sum(received) for received in shares]
        moving = any(abs(new - old) > 0.001 for new, old in zip(ranks, before, strict=True))
    assert names["number"] > 2
    assert list(names["ranks"].df["rank"]) == ranks


def test_the_patterns_equal_plain_loops(shell):  # noqa: F811
    for cell in nbformat.read(NOTEBOOK, 4).cells:
        if cell.cell_type == "code":
            shell.value(cell.source)
        if BUSIEST_ONLY in cell.source:
            shell.value(cell.source.replace(BUSIEST_ONLY, "--into all_sessions"))
    check_text_patterns(shell.names)
    check_visit_patterns(shell.names)
    check_page_rank(shell.names)
