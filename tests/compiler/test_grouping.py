"""The grouped shuffle against a dict of lists, with buffers small enough to spill and to merge in passes."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

import mr_magics as mr
from mr_magics.shuffle.keys import sort_bytes
from tests.compiler.harness import THOROUGHNESS, pairs_of
from tests.compiler.random_programs import WORDS

KEYS = [
    *WORDS,
    *(
        None,
        True,
        0,
        1,
        1.0,
        -1,
        -0.5,
        0.5,
        255,
        256,
        -256,
        -257,
        2**53,
        2.0**53,
        2**63 - 1,
        -(2**63),
        2**70,
        1e300,
    ),
    *("", "\0", "a\0", "x" * 16, "x" * 17, "x" * 300, "x" * 300 + "y", b"", b"\0", b"a\0b", b"\xff"),
    *(date(2020, 1, 1), datetime(2020, 1, 1), timedelta(-1), timedelta(seconds=1)),
    *(datetime(2020, 1, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, 2, tzinfo=timezone(timedelta(hours=1)))),
]
VALUES = [
    None,
    False,
    7,
    -(2**63),
    2**80,
    -0.0,
    "é",
    "v" * 200,
    b"\0",
    (),
    (1, ("a", [2.5])),
    {"k": [None]},
    range(3),
]


def any_key(rng):
    return tuple(any_key(rng) for _ in range(rng.randrange(3))) if rng.random() < 0.3 else rng.choice(KEYS)


def mapper(_, pair):
    key, value = pair
    yield key, value


def reducer(key, values):
    yield key, values


@pytest.mark.parametrize("seed", range(6 * THOROUGHNESS))
def test_groups_have_their_first_key_and_their_values_in_order(seed):
    rng = random.Random(seed)
    kinds = rng.sample(VALUES, rng.choice([1, 2, len(VALUES)]))
    keys = [any_key(rng) for _ in range(rng.choice([3, 40, 2000]))]
    keys = keys if seed % 2 else [key for key in keys if type(key) is type(keys[0])]
    pairs = [(rng.choice(keys), (number, rng.choice(kinds))) for number in range(3000)]
    expected = {}
    for key, value in pairs:
        expected.setdefault(key, []).append(value)

    conf = {"mapreduce.task.io.sort.mb": rng.choice([0.05, 0.2, 9]), "mapreduce.task.io.sort.factor": 3}
    source = mr.from_records(pairs, split_size=rng.choice([None, 20_000]))
    job = source.map_reduce(mapper=mapper, reducer=reducer, conf=conf, reducers=rng.choice([1, 3])).run()
    in_order = sorted(expected.items(), key=lambda group: sort_bytes(group[0]))
    assert list(map(repr, pairs_of(job))) == list(map(repr, in_order))
    assert job.counters["Reduce input records"] == len(pairs)


def test_a_group_larger_than_the_buffer_is_reduced_where_it_lies(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(300_000)))

    def spread(_, line):
        yield "hot" if len(line) > 2 else line, (int(line) / 7, line)

    def total(key, values):
        yield key, (sum(x for x, _ in values), len(values), max(values))

    step = {"mapper": spread, "reducer": total, "conf": {"mapreduce.task.io.sort.mb": 1}}
    job, values = mr.from_("in.txt").map_reduce(**step).run(), [(n / 7, str(n)) for n in range(100, 300_000)]
    assert list(pairs_of(job))[-1] == next(total("hot", values))
    assert job.counters["Reduce groups interpreted"] == 0
    assert job.counters["Spills"] > 3
