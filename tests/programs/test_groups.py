"""A key's values do what a list does, at every size."""

import bisect
import collections
import copy
import dataclasses
import heapq
import json
import pickle
import random
import statistics
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mr_magics as mr
from mr_magics.core import columns
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.programs.values import GroupTooLarge, StoredValues
from mr_magics.shuffle.buffers import Spool
from tests import oracle

Point = dataclasses.make_dataclass("Point", ["n", "tags"])


def sorted_in_place(values):
    values.sort(reverse=True)
    return values[:3]


def grown_while_read(values):
    for place, value in enumerate(values):
        if place % 400 == 7:
            values.append(value)
            values[place + 1] = -1
        yield value


def added_to_an_alias(values):
    items = alias = [0]
    items += values
    return alias


def matched(values):
    match values:
        case [first, *_, last]:
            return first, last


def counted_up(rows):
    for row in rows:
        row["n"] += 1
    return sum(row["n"] for row in rows)


def changed_much_later(rows):
    best, tags = max(rows, key=lambda row: row["n"]), rows[1]["tags"]
    total = sum(row["n"] for row in rows)
    best["n"] = total
    tags.append("late")
    return any(row is best for row in rows), list(rows)


def changed_and_let_go(rows):
    window = collections.deque(maxlen=300)
    for row in rows:
        window.append(row)
        window[0]["tags"].append(row["n"])
    return list(reversed(rows))


def given_what_does_not_pickle(rows):
    for row in rows:
        row["get"] = lambda n=row["n"]: n
    return [row["get"]() for row in rows]


def with_attributes_set(points):
    for point in points:
        point.n = -point.n
    return [point.n for point in points]


OF_NUMBERS = [
    *(sorted_in_place, added_to_an_alias, matched, str, len, sum, statistics.median, statistics.pstdev),
    lambda values: list(grown_while_read(values)),
    lambda values: (values + [1], [1] + values, values * 2, values + values),  # noqa: RUF005
    lambda values: (
        values[0],
        values[-1],
        values[5:900:7],
        values[::-1],
        17 in values,
        values.index(values[500]),
    ),
    lambda values: (
        isinstance(values, list),
        values == list(values),
        list(values) != values,
        values < [10**9],
    ),
    lambda values: (values.pop(), values.pop(0), len(values), values.count(3), values.copy()),
    lambda values: (np.array(values).tolist(), float(np.mean(values)), pd.Series(values).tolist()),
    lambda values: pd.DataFrame({"n": values})["n"].tolist(),
    lambda values: (random.Random(1).sample(values, 5), bisect.bisect(values, 50), heapq.nlargest(3, values)),
    lambda values: (random.Random(1).shuffle(values), list(values)),
    lambda values: (copy.copy(values), copy.deepcopy(values), pickle.loads(pickle.dumps(values))),
]
OF_ROWS = [counted_up, changed_much_later, changed_and_let_go, given_what_does_not_pickle]
OF_ROWS += [lambda rows: pd.DataFrame(rows).to_dict("list")]
IN_C = [json.dumps, lambda values: (heapq.heapify(values), values), lambda values: type(values).__name__]


def numbers(count=1000):
    return [n * 7919 % 1009 for n in range(count)]


def rows(count=1000):
    return [{"n": n, "tags": [], "absent": pd.NA} for n in numbers(count)]


def points():
    return [Point(n, []) for n in numbers()]


USES = (
    [(numbers, use) for use in OF_NUMBERS]
    + [(rows, use) for use in OF_ROWS]
    + [(points, with_attributes_set)]
)


def stored(values, memory=1 << 30, height=64):
    frames = Spool(0, None)
    for start in range(0, len(values), height):
        frames.append(pl.DataFrame({"value": columns.encode(values[start : start + height])}))
    return StoredValues(frames, TaskContext(limits=Limits(buffer=1, memory=memory)))


@pytest.mark.parametrize(("make", "use"), USES)
def test_values_on_disk_give_what_a_list_gives(make, use):
    assert repr(use(stored(make()))) == repr(use(make()))


@pytest.mark.parametrize("level", ["all", "none"])
@pytest.mark.parametrize("buffer", [{}, {"mapreduce.task.io.sort.mb": 0.02}])
def test_a_reducer_gets_a_real_list_whenever_it_fits(level, buffer):
    uses = USES + [(numbers, use) for use in IN_C]

    def mapper(_, number):
        return [(number, value) for value in uses[number][0]()]

    def reducer(number, values):
        yield number, repr(uses[number][1](values))

    mr.configure(compile=level)
    job = mr.from_records(range(len(uses))).map_reduce(mapper=mapper, reducer=reducer, conf=buffer).run()
    assert oracle.pairs_of(job) == oracle.run(enumerate(range(len(uses))), mapper, reducer)[0]


def test_what_is_changed_or_held_for_a_while_does_not_stay_in_memory():
    values = stored(rows(20_000), height=200)
    tracemalloc.start()
    try:
        window = collections.deque(maxlen=500)
        for row in values:
            row["n"] = 1
            window.append(row)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < values.list_size() / 8
    assert sum(row["n"] for row in values) == 20_000


def test_a_list_that_cannot_fit_is_refused_with_the_reason():
    values = stored(numbers(), memory=1000)
    with pytest.raises(GroupTooLarge, match=r"1,000 values would take about 4\d.\d kB as a list"):
        values.sort()
    assert list(values) == numbers()


def test_a_group_too_large_for_a_list_is_changed_on_disk_or_says_why_not():
    mr.configure(worker_memory="400MB")
    wide = mr.from_records([0]).map_reduce(
        mapper=lambda *_: (("k", {"n": 0, "pad": [0] * 900}) for _ in range(9000))
    )
    job = wide.map_reduce(reducer=lambda key, rows: [(type(rows).__name__, counted_up(rows))]).run()
    assert oracle.pairs_of(job) == [("StoredValues", 9000)]
    with pytest.raises(mr.JobFailed, match=r"9,000 values would take .* list\(values\)"):
        wide.map_reduce(reducer=lambda key, rows: [(key, json.dumps(rows))]).run()
