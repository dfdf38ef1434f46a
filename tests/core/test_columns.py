import datetime as dt
import random

import pytest

from mr_magics.core import columns

LEAVES = [
    lambda rng: rng.randrange(5),
    lambda rng: rng.choice(["", "é", "a,b"]),
    lambda rng: rng.choice([0.5, 1e-7, -0.0]),
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.choice([1, 2.5, dt.date.min]),
]


def record_maker(rng, depth=0):
    """Values of one family, with optional fields, gaps and nesting."""
    kind = "dict" if not depth else rng.choice(["dict", "list", "leaf", "leaf"]) if depth < 4 else "leaf"
    gaps, leaf = rng.choice([0, 0, 0.3]) * bool(depth), rng.choice(LEAVES)
    absent, shuffles = rng.choice([0, 0.3]), rng.random() < 0.2
    names = rng.sample(["a", "b", "0", "", "^c$", "*", 'é "'], rng.randint(1, 4))
    inner = {} if kind == "leaf" else {name: record_maker(rng, depth + 1) for name in names}

    def make():
        if rng.random() < gaps:
            return None
        if kind == "list":
            return [inner[names[0]]() for _ in range(rng.randrange(3))]
        order = rng.sample(names, len(names)) if shuffles else names
        return {name: inner[name]() for name in order if rng.random() >= absent} if inner else leaf(rng)

    return make


@pytest.mark.parametrize("seed", range(60))
def test_nested_values_survive_slices_files_and_stacking(seed):
    rng = random.Random(seed)
    make = record_maker(rng)
    parts = [[make() for _ in range(rng.choice([1, 2, 20]))] for _ in range(3)]
    encoded = list(map(columns.encode_nested, parts))
    assert columns.PICKLED not in [column.dtype for column in encoded]
    assert repr(list(map(columns.decode, encoded))) == repr(parts)
    whole = columns.compact(columns.stacked(encoded)[1:].to_frame()).to_series()
    assert repr(columns.decode(whole)) == repr([value for part in parts for value in part][1:])


def test_dicts_whose_keys_are_data_stay_whole():
    for values in ([{f"word{i}": i} for i in range(100)], [{1: "a"}], [{"\ud800": 1}]):
        column = columns.encode_nested(values)
        assert (column.dtype, columns.decode(column)) == (columns.PICKLED, values)


def test_the_keys_of_rows_read_as_none_and_stay_apart_from_it():
    rows = columns.encode([columns.ROW] * 2)
    assert (rows.dtype, columns.decode(rows)) == (columns.ROW_KEYS, [None, None])
    for key in (None, "a"):
        for mixed in (columns.stacked([rows[:1], columns.encode([key])]), columns.encode([columns.ROW, key])):
            assert columns.mixes_rows_and_pairs(mixed)
            assert columns.decode(mixed) == [None, key]
