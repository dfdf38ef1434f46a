"""Random jobs against the plain loop, over split sizes, reducer counts and memory budgets."""

import itertools
import random
from collections import Counter

import pytest

import mr_magics as mr
from tests import oddities, oracle
from tests.compiler.harness import THOROUGHNESS


def emit_all(_, pairs):
    yield from pairs


def return_all(_, pairs):
    return pairs or None


def write_and_count(_, pairs, context):
    for place, pair in enumerate(pairs):
        context.count("pairs", "seen")
        if place % 2:
            context.write(*pair)
        else:
            yield pair


def collect(key, values):
    yield key, values


def ends(key, values):
    return [(key, (len(values), values[0], values[-1])), (key, list(values)[1:2])]


def count(key, values):
    yield key, len(values)


def total(key, values):
    yield key, sum(values)


def least(key, values):
    yield key, min(values)


def mean(key, values):
    yield key, sum(values) / len(values)


def tuning(rng):
    memory = {"mapreduce.task.io.sort.mb": rng.choice([0.003, 0.02]), "mapreduce.task.io.sort.factor": 2}
    return {"reducers": rng.choice([None, 1, 2, 5]), "conf": rng.choice([{}, memory, memory])}


def random_input(rng, key, value):
    records = [[(key(), value()) for _ in range(rng.choice([0, 1, 3, 10]))] for _ in range(rng.randrange(60))]
    return records, mr.from_records(records, split_size=rng.choice([None, 600, 3000]))


def assert_same(job, expected, counts, ignoring=()):
    assert repr(oracle.pairs_of(job)) == repr([tuple(pair) for pair in expected])
    names = counts.keys() - set(ignoring)
    assert {name: job.counters[name] for name in names} == {name: counts[name] for name in names}


def without_timestamps(key, values):
    """pandas shows a column of datetimes as its own type, so the key is compared as text."""
    yield repr(key), values


@pytest.mark.parametrize("seed", range(16 * THOROUGHNESS))
def test_any_keys_and_values(seed):
    rng = random.Random(seed)
    records, source = random_input(rng, oddities.key_maker(rng), oddities.value_maker(rng))
    mapper = rng.choice([emit_all, return_all, write_and_count])
    reducer = rng.choice([collect, ends, count, without_timestamps, None])
    job = source.map_reduce(mapper=mapper, reducer=reducer, **tuning(rng)).run()
    expected, counts = oracle.run(enumerate(records), emit_all, reducer)
    assert_same(job, expected, counts)
    if mapper is write_and_count and counts["Map output records"]:
        assert job.counters["pairs", "seen"] == counts["Map output records"]


@pytest.mark.parametrize("seed", range(10 * THOROUGHNESS))
def test_folds_equal_the_loop_whatever_the_values(seed):
    rng = random.Random(seed)
    odd_share = rng.choice([0, 0, 0.01, 0.5])

    def value():
        odd = rng.choice([0.1, True, 2**64, 1e16]) if rng.random() < odd_share else None
        return odd or rng.choice([1, -7, 2**62])

    records, source = random_input(rng, oddities.key_maker(rng), value)
    reducer = rng.choice([total, least, mean])
    job = source.map_reduce(mapper=emit_all, reducer=reducer, **tuning(rng)).run()
    assert_same(job, *oracle.run(enumerate(records), emit_all, reducer))


@pytest.mark.parametrize("seed", range(6 * THOROUGHNESS))
def test_a_combiner_changes_only_the_reducers_input(seed):
    rng = random.Random(seed)

    def concatenate(key, lists):
        yield key, [item for items in lists for item in items]

    function, value = rng.choice(
        [(total, lambda: rng.randrange(2**62)), (concatenate, lambda: [rng.random()])]
    )
    records, source = random_input(rng, oddities.key_maker(rng), value)
    job = source.map_reduce(mapper=emit_all, combiner=function, reducer=function, **tuning(rng)).run()
    expected, counts = oracle.run(enumerate(records), emit_all, function)
    assert_same(job, expected, counts, ignoring=["Reduce input records"])
    assert job.counters.get("Combine output records", 0) == job.counters["Reduce input records"]


def stateful_functions(seed):
    """Mappers and reducers, some of which share one set of variables. Each call makes a new set."""
    rng, seen, tally, ids, calls = random.Random(seed), set(), Counter(), itertools.count(), 0

    def first_of_each(_, pairs):
        return [pair for pair in pairs if repr(pair[0]) not in seen and not seen.add(repr(pair[0]))]

    def numbered(_, pairs):
        return [(key, next(ids)) for key, _ in pairs]

    def sampled(_, pairs):
        return [pair for pair in pairs if rng.random() < 0.5]

    def rarely_counted(place, pairs):
        alias = tally
        if place % 17 == 16:
            alias["rare"] += 1
        return [(key, tally["rare"]) for key, _ in pairs]

    def ranked(key, values):
        nonlocal calls
        calls += 1
        yield calls, (len(values), next(ids))

    def reading(key, values):
        yield repr(key), (list(values), len(seen), dict(tally), calls)

    def drawing(key, values):
        yield repr(key), rng.choice(values)

    return [first_of_each, numbered, sampled, rarely_counted, emit_all], [ranked, reading, drawing, count]


@pytest.mark.parametrize("seed", range(10 * THOROUGHNESS))
def test_state_through_two_steps(seed):
    rng = random.Random(seed)
    records, pipeline = random_input(rng, oddities.key_maker(rng), lambda: rng.randrange(99))
    picks = [(rng.randrange(5), rng.choice([0, 1, 2, 3, None])) for _ in range(2)]

    def steps():
        mappers, reducers = stateful_functions(seed)
        (first, _), (second, _) = picks
        mappers = (
            mappers[first],
            lambda key, value, inner=mappers[second]: inner(len(repr(value)), [(key, value)]),
        )
        return [
            (mapper, pick is not None and reducers[pick])
            for mapper, (_, pick) in zip(mappers, picks, strict=True)
        ]

    expected = enumerate(records)
    for (mapper, reducer), twins in zip(steps(), steps(), strict=True):
        pipeline = pipeline.map_reduce(mapper=mapper, reducer=reducer or None, **tuning(rng))
        expected, _ = oracle.run(expected, twins[0], twins[1] or None)
    as_text = pipeline.map_reduce(mapper=lambda key, value: [(0, repr((key, value)))])
    assert as_text.run().df["value"].tolist() == [repr(tuple(pair)) for pair in expected]


@pytest.mark.parametrize("seed", range(6))
def test_sets_and_hashes_are_those_of_a_loop_in_one_process(seed):
    rng = random.Random(seed)
    words = [f"word{n}" for n in range(12)]
    records = [rng.sample(words, rng.randrange(6)) for _ in range(60)]

    def mapper(_, basket):
        for pair in itertools.combinations(set(basket), 2):
            yield hash(pair[0]) % 7, pair

    def reducer(bucket, pairs):
        yield bucket, list(set(pairs))

    def whole_loop(_, records):
        return oracle.run(enumerate(records), mapper, reducer)[0]

    source = mr.from_records(records, split_size=rng.choice([300, 1500]))
    job = source.map_reduce(mapper=mapper, reducer=reducer, **tuning(rng)).run()
    # This process may have drawn a seed of its own, so the loop runs in a worker.
    assert oracle.pairs_of(job) == oracle.pairs_of(
        mr.from_records([records]).map_reduce(mapper=whole_loop).run()
    )


@pytest.mark.parametrize("seed", range(5))
def test_hooks_that_hold_pairs_back(seed):
    rng = random.Random(seed)
    held = []

    def hold(_, pairs):
        held.extend(pairs)

    def release():
        yield from held

    records, source = random_input(rng, oddities.key_maker(rng), oddities.value_maker(rng))
    job = source.map_reduce(mapper=hold, mapper_final=release, reducer=collect, **tuning(rng)).run()
    assert_same(job, *oracle.run(enumerate(records), emit_all, collect))


@pytest.mark.parametrize("seed", range(8 * THOROUGHNESS))
def test_order_by_is_a_stable_sort_with_missing_values_last(seed):
    rng = random.Random(seed)
    key, tie = oddities.key_maker(rng), lambda: rng.choice([None, 1.5, 2.0, float("nan")])
    records = [[(oracle.as_key(key()), tie())] for _ in range(150)]
    directions, take = [rng.random() < 0.5, rng.random() < 0.5], rng.choice([None, 7])
    expected = [pairs[0] for pairs in records]
    for column, descending in zip((0, 1), directions, strict=True):  # the last sort is the leading one
        missing = [pair for pair in expected if pair[column] is None or pair[column] != pair[column]]
        present = [pair for pair in expected if pair[column] is not None and pair[column] == pair[column]]
        expected = sorted(present, key=lambda pair: oracle.rank(pair[column]), reverse=descending) + missing
    pipeline = mr.from_records(records, split_size=2000).map_reduce(mapper=emit_all)
    pipeline = pipeline.order_by(f"value {'DESC' * directions[1]}, key {'desc' if directions[0] else 'ASC'}")
    job = (pipeline.take(take) if take else pipeline).run()
    assert repr(oracle.pairs_of(job)) == repr(expected[:take])
