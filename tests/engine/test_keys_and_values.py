"""Inputs that other engines get wrong."""

import dataclasses
import enum

import numpy as np
import pytest

import mr_magics as mr
from tests.oracle import pairs_of


def run(records, mapper, reducer=None, **options):
    """Each record in a split of its own."""
    return mr.from_records(records, split_size=1).map_reduce(mapper=mapper, reducer=reducer, **options).run()


def count(key, values):
    yield key, len(values)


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


@pytest.mark.parametrize("memory", [{}, {"mapreduce.task.io.sort.mb": 0.05}])
def test_values_are_one_read_only_sequence_at_every_size(memory):
    def reducer(key, values):
        facts = len(values), values[0], values[-1], values[4990:4993], sum(values), sum(values), 17 in values
        yield type(values).__name__, (*facts, hasattr(values, "append"), values == list(range(5000)))
        yield "emitted", values

    job = run([5000], lambda _, n: (("k", i) for i in range(n)), reducer, conf=memory)
    assert pairs_of(job) == [
        ("Values", (5000, 0, 4999, [4990, 4991, 4992], 12497500, 12497500, True, False, True)),
        ("emitted", list(range(5000))),
    ]
    assert (job.counters["Spills"] > 1) == bool(memory)
