"""Inputs that other engines get wrong."""

import dataclasses
import enum
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import mr_magics as mr
from tests import oddities, oracle
from tests.oracle import pairs_of


def run(records, mapper, reducer=None, **options):
    """Each record in a split of its own."""
    return mr.from_records(records, split_size=1).map_reduce(mapper=mapper, reducer=reducer, **options).run()


def count(key, values):
    yield key, len(values)


def listed(key, values):
    yield key, values


def total(key, values):
    yield key, sum(values)


def test_none_and_tuples_meet_across_workers():
    job = run(range(8), lambda *_: [("fig", 1), (None, 1), (("u", None), 1)], total)
    assert job.steps[0].maps.tasks == 8
    assert pairs_of(job) == [(None, 8), ("fig", 8), (("u", None), 8)]


def test_equal_numbers_are_one_key_shown_as_first_seen():
    job = run([1.0, 1, True, 2**53 + 1, float(2**53)], lambda _, key: [(key, 1)], total)
    assert repr(pairs_of(job)) == repr([(1.0, 3), (float(2**53), 1), (2**53 + 1, 1)])


def test_all_nans_are_one_key():
    job = run(["nan"] * 4, lambda _, line: [(float(line), 1), (("t", float(line)), 1), (None, 1)], count)
    assert repr(pairs_of(job)) == "[(None, 4), (nan, 4), (('t', nan), 4)]"


def test_identity_does_not_matter_to_a_key():
    job = run(["fig"], lambda _, s: [((s, s, 2**70), 1), ((s, "".join(s), 2**70), 1)], count)
    assert pairs_of(job) == [(("fig", "fig", 2**70), 2)]


def test_a_sum_goes_beyond_64_bits():
    assert pairs_of(run([2**62] * 4, lambda _, n: [(2**64 + 1, n)], total)) == [(2**64 + 1, 2**64)]


def test_numpy_scalars_and_lists_are_keys():
    job = run([0, 1], lambda _, n: [([np.int64(1), "a"] if n else (1, np.str_("a")), 1)], count)
    assert repr(pairs_of(job)) == "[((1, 'a'), 2)]"


def test_a_key_of_another_type_is_refused_by_name():
    with pytest.raises(mr.JobFailed, match="its type is set") as failed:
        run(["a b"], lambda _, line: [(set(line.split()), 1)], count)
    assert failed.value.record == "a b"


def test_a_value_is_fixed_when_emitted():
    def mapper(key, line):
        seen = []
        for letter in line:
            seen.append(letter)
            yield "k", (seen, 0)

    assert pairs_of(run(["abc"], mapper, lambda k, values: [(k, len(v)) for v, _ in values])) == [
        ("k", 1),
        ("k", 2),
        ("k", 3),
    ]


def test_instances_of_the_notebooks_classes_come_back():
    @dataclasses.dataclass
    class Point:
        x: int

    Level = enum.IntEnum("Level", "low high")

    def reducer(level, points):
        yield level, [Point(point.x + 1) for point in points if isinstance(point, Point)]

    job = run([Point(1), Point(2)], lambda _, point: [(Level.high, point)], reducer)
    later = mr.from_(job).map_reduce(reducer=lambda key, values: [(key, values[0])]).run()
    assert pairs_of(job) == pairs_of(later) == [(Level.high, [Point(2), Point(3)])]
    assert later.df["key"][0] is Level.high


ALL_KINDS = [*oddities.OTHER_KEYS, None, 1, "s", datetime(2020, 1, 1), (pd.NaT, 1), (pd.NA, 1)] * 2


def shown(pipeline):
    """As text, which no conversion to a DataFrame changes."""
    return list(pipeline.map_reduce(mapper=lambda *pair: [(None, repr(pair))]).run().df["value"])


def places_by_key():
    records = mr.from_records(range(len(ALL_KINDS)), split_size=200)
    return records.map_reduce(mapper=lambda _, place: [(ALL_KINDS[place], place)])


def test_the_common_hashable_types_group_by_equality_in_one_order():
    def places(key, values):
        yield values, None

    expected, _ = oracle.run([(key, place) for place, key in enumerate(ALL_KINDS)], None, places)
    assert shown(places_by_key().map_reduce(reducer=places, reducers=3)) == list(map(repr, expected))
    assert len(expected) == len(set(ALL_KINDS))


def test_those_types_order_values_and_rows_and_match_in_a_join():
    in_order = sorted(range(len(ALL_KINDS)), key=lambda place: oracle.rank(ALL_KINDS[place]))
    job = run(
        range(1),
        lambda *_: [(0, n) for n in range(len(ALL_KINDS))],
        listed,
        sort_values=ALL_KINDS.__getitem__,
    )
    assert pairs_of(job) == [(0, in_order)]

    missing = [place for place, key in enumerate(ALL_KINDS) if key is None or key is pd.NaT or key is pd.NA]
    rows = places_by_key().order_by("key").map_reduce(mapper=lambda key, place: [(None, place)]).run()
    assert list(rows.df["value"]) == [place for place in in_order if place not in missing] + missing

    joined = places_by_key().join(places_by_key()).map_reduce(mapper=lambda key, places: [places]).run()
    ranks = list(map(oracle.rank, ALL_KINDS))
    assert pairs_of(joined) == [(a, b) for a in in_order for b in in_order if ranks[a] == ranks[b]]


def test_two_classes_of_one_name_are_different_keys():
    def define():
        class Level(enum.Enum):
            LOW = 1

        return Level.LOW

    old, new = define(), define()
    assert dict(pairs_of(run([old, new, old], lambda _, level: [(level, 1)], count))) == {old: 2, new: 1}
