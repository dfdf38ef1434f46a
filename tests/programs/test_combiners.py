"""A combiner either leaves the plain loop's answer as it is, or fails the job."""

import heapq
import logging
import os
import random
import sqlite3
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mr_magics as mr
from tests import oracle

_rng = random.Random(0)
# A few hot keys, and many rare ones.
PAIRS = [(f"w{int(_rng.paretovariate(0.5))}", _rng.randrange(1, 50)) for _ in range(3000)]


def giving(function):
    return lambda key, values: [(key, function(values))]


def each_of(function):
    return lambda key, values: [(key, value) for value in function(values)]


def job(combiner, reducer, value=lambda n: n, pairs=PAIRS, split_size=None, **options):
    records = mr.from_records(pairs, split_size=split_size)
    step = mr.Step(mapper=lambda _, pair: [(pair[0], value(pair[1]))], combiner=combiner, reducer=reducer)
    return records.map_reduce(step, **options)


def frequent(least):
    return each_of(lambda values: [total for total in [sum(values)] if total >= least])


def pair_sum(pairs):
    return tuple(map(sum, zip(*pairs, strict=True)))


def mean_of_either(values):
    total, count = pair_sum(value if isinstance(value, tuple) else (value, 1) for value in values)
    return total / count


def variance(triples):
    count, total, squares = pair_sum(triples)
    return squares / count - (total / count) ** 2


def heap_of_three(values):
    heap = []
    for value in values:
        (heapq.heappush if len(heap) < 3 else heapq.heappushpop)(heap, value)
    return heap


def merged_in_place(counts):
    for other in counts[1:]:
        counts[0].update(other)
    return counts[0]


mean = giving(statistics.fmean)
WRONG = {
    "a mean": (mean, mean),
    "a mean of large numbers": (mean, mean, lambda n: 1.7e9 + n),
    "a count of counts": (giving(len), giving(len)),
    "a sum before a count": (giving(sum), giving(len)),
    "a sum before a mean": (giving(sum), mean, lambda n: n / 10),
    "a threshold": (frequent(5), frequent(5), lambda n: 1),
    "a threshold that no task reaches": (frequent(4000), frequent(4000), lambda n: 1),
    "a filter that loses keys": (each_of(lambda values: [n for n in values if n > 3]), giving(max)),
    "a cap": (giving(lambda values: min(sum(values), 500)), giving(sum), lambda n: 1),
    "distinct values before a sum": (each_of(set), giving(sum)),
    "too few of the best": (each_of(lambda ns: sorted(ns)[:2]), giving(lambda ns: sorted(ns)[:3])),
    "another order": (each_of(sorted), giving(list)),
    "a change of unit": (giving(lambda values: sum(values) / 100), giving(lambda values: sum(values) / 100)),
    "a shape that the reducer cannot take": (giving(lambda ns: (sum(ns), len(ns))), giving(sum)),
    "only for lone values": (giving(lambda values: sum(values) if values[1:] else 0), giving(sum)),
    "only for a rare key": (lambda key, ns: [(key, max(ns) if key == "w9" else sum(ns))], giving(sum)),
}
RIGHT = {
    "sum": (giving(sum), giving(sum)),
    "max": (giving(max), giving(max)),
    "a threshold in the reducer": (giving(sum), frequent(5), lambda n: 1),
    "top three": (each_of(lambda ns: heapq.nlargest(3, ns)), giving(lambda ns: heapq.nlargest(3, ns))),
    "sum and count": (giving(pair_sum), giving(mean_of_either), lambda n: (n, 1)),
    "another shape": (giving(lambda ns: (sum(ns), len(ns))), giving(mean_of_either)),
    "union": (
        giving(lambda sets: set().union(*sets)),
        giving(lambda sets: set().union(*sets)),
        lambda n: {n},
    ),
    "distinct": (each_of(set), giving(lambda values: len(set(values)))),
    "counters": (giving(merged_in_place), giving(merged_in_place), lambda n: Counter([n % 5])),
    "concatenation": (giving("".join), giving("".join), str),
    "first": (giving(lambda values: values[0]), giving(lambda values: values[0])),
    "a filter that the reducer repeats": (
        each_of(lambda ns: [n for n in ns if n > 9]),
        frequent(1),
        lambda n: n * (n > 9),
    ),
}
NEARLY_RIGHT = {
    "a float sum": (giving(sum), giving(sum), lambda n: (n - 25) / 10),
    "a rounded mean": (
        giving(pair_sum),
        giving(lambda ps: round(mean_of_either(ps), 2)),
        lambda n: (n / 100, 1),
    ),
    "a sum as text": (giving(sum), giving(lambda ns: f"{sum(ns)} or {sum(ns):.1f}"), lambda n: n / 20),
    "a truncated sum": (giving(sum), giving(lambda values: int(sum(values))), lambda n: n / 10),
    "a variance": (giving(pair_sum), giving(variance), lambda n: (1, 1e6 + n / 7, (1e6 + n / 7) ** 2)),
    "single precision": (giving(sum), giving(lambda vs: sum(vs).tolist()), lambda n: np.float32([n / 7, 1])),
    "a set's order": (
        each_of(lambda ns: sorted(set(ns))),
        giving(lambda ns: str(list(set(ns)))),
        lambda n: n * 64,
    ),
    "a heap's order": (each_of(heap_of_three), giving(heap_of_three)),
    "a random choice": (giving(random.choice), giving(random.choice)),
    "a reducer for combined values only": (
        giving(lambda ns: [sum(ns)]),
        giving(lambda ls: sum(n for (n,) in ls)),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_combiner_that_changes_the_answer_fails_the_job(name):
    with pytest.raises(mr.JobFailed, match=r"(?s)the combiner failed.*-D mr.combiner.check=false"):
        job(*WRONG[name]).run()


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_combiner_gives_the_loops_answer(name):
    _, reducer, value = (*RIGHT[name], lambda n: n)[:3]
    expected, _ = oracle.run([(key, value(n)) for key, n in PAIRS], None, reducer)
    assert oracle.pairs_of(job(*RIGHT[name], split_size="20kB").run()) == expected


@pytest.mark.parametrize("name", NEARLY_RIGHT)
def test_rounding_and_the_order_of_a_set_raise_no_alarm(name):
    assert len(job(*NEARLY_RIGHT[name]).run().df) == len(dict(PAIRS))


def test_the_error_shows_the_values_and_both_answers():
    with pytest.raises(mr.JobFailed, match=r"(?s)\[1, 2, 6\].*\('K', 3.0\).*\('K', 2.5\)") as failed:
        job(mean, mean, pairs=[("K", 1), ("K", 2), ("K", 6)]).run()
    assert (failed.value.key, failed.value.record) == ("K", [1, 2, 6])


def test_a_threshold_is_caught_when_each_task_has_one_value():
    with pytest.raises(mr.JobFailed, match="in parts of 1"):
        job(frequent(5), frequent(5), pairs=[("K", 1)] * 6, split_size=1).run()


def test_the_trials_sort_values_as_the_job_does():
    smallest = giving(lambda values: values[0])
    expected, _ = oracle.run(PAIRS, None, giving(min))
    assert oracle.pairs_of(job(giving(min), smallest, sort_values=True).run()) == expected
    with pytest.raises(mr.JobFailed, match="combiner"):
        job(giving(min), smallest).run()


def test_a_combiner_must_keep_the_key():
    with pytest.raises(mr.JobFailed, match="must keep the key"):
        job(lambda key, values: [(key.upper(), sum(values))], giving(sum)).run()


def test_the_check_can_be_turned_off():
    unchecked = job(mean, mean, pairs=[("K", 1), ("K", 2), ("K", 6)], conf={"mr.combiner.check": False})
    assert oracle.pairs_of(unchecked.run()) == [("K", 3.0)]


def test_a_reducer_with_state_is_judged_on_fresh_copies():
    def numbered(measure):
        seen = []

        def reducer(key, values):
            seen.append(key)
            yield len(seen), measure(values)

        return reducer

    expected, _ = oracle.run(PAIRS, None, numbered(sum))
    assert oracle.pairs_of(job(giving(sum), numbered(sum), reducers=1).run()) == expected
    with pytest.raises(mr.JobFailed, match="combiner"):
        job(giving(sum), numbered(len), reducers=1).run()


def test_trials_leave_no_count_and_no_line():
    def combiner(key, values, context):
        context.count("calls", "combiner")
        print("combined")
        context.write(key, sum(values))

    def reducer(key, values, context):
        context.count("calls", "reducer")
        logging.getLogger("mine").addHandler(handler := logging.StreamHandler())
        logging.getLogger("mine").propagate = False
        logging.getLogger("mine").warning("reduced")
        logging.getLogger("mine").removeHandler(handler)
        yield key, sum(values)

    done, keys = job(combiner, reducer, pairs=PAIRS[:200]).run(), len(dict(PAIRS[:200]))
    assert dict(done.counters.by_group()["calls"]) == {"combiner": keys, "reducer": keys}
    assert done.log.count("combined") == done.log.count("reduced") == keys


@pytest.mark.parametrize("way", ["file", "folder", "database"])
def test_trials_write_nothing_outside(way):
    def reducer(key, values):
        if way == "file":
            with open("written", "a") as file:
                print(key, file=file)
        elif way == "folder":
            os.makedirs(f"folder/{key}-{len(values)}")
        else:
            with sqlite3.connect("db", timeout=30) as database:
                database.execute("create table if not exists t (key)")
                database.execute("insert into t values (?)", [key])
        yield key, sum(values)

    job(giving(sum), reducer, pairs=[("a", 1), ("a", 2), ("a", 3)]).run()
    written = {
        "file": lambda: Path("written").read_text().split(),
        "folder": lambda: os.listdir("folder"),
        "database": lambda: sqlite3.connect("db").execute("select * from t").fetchall(),
    }
    assert len(written[way]()) == 1
    with pytest.raises(mr.JobFailed, match="in two parts"):  # the combiner is still checked by itself
        job(mean, reducer).run()
