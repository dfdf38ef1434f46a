"""Values keep their types and their order as columns, whoever makes those and whoever reads them."""

import datetime as dt
import random
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.compiler.frames import Columns, to_column, value_places
from mr_magics.compiler.native.memory import Runtime, address_of
from mr_magics.compiler.native.runtime.columns import pack_rows
from mr_magics.core import columns
from mr_magics.core.columns import times
from mr_magics.core.task import StopFlag
from mr_magics.formats.schema.fields import TYPES
from mr_magics.formats.schema.table import to_series
from tests.oracle import pairs_of

ZONES = [dt.UTC, dt.timezone(dt.timedelta(hours=-3.5)), dt.timezone(dt.timedelta(minutes=1439))]


def any_moment(rng):
    middle = dt.datetime(1969, 12, 31) + dt.timedelta(
        rng.randrange(3), 0, rng.randrange(2), hours=rng.randrange(30)
    )
    return rng.choice([dt.datetime.min, dt.datetime.max, *[middle] * 8])


TIMES = [
    any_moment,
    lambda rng: any_moment(rng).date(),
    lambda rng: any_moment(rng) - dt.datetime(1970, 1, 1),
    lambda rng: any_moment(rng).replace(tzinfo=rng.choice(ZONES)),
]
PICKLED = [
    lambda rng: any_moment(rng).replace(tzinfo=ZoneInfo("Europe/Oslo")),
    lambda rng: any_moment(rng).replace(fold=1),
    lambda rng: dt.timedelta.max,
]


def any_maker(rng, depth=3):
    """Of values that are mostly alike."""
    if not depth or rng.random() < 0.3:
        plain = [lambda rng: rng.randrange(-9, 9), lambda rng: rng.choice(["", "é", "a" * 200])]
        return rng.choice([*TIMES, *PICKLED, *plain, *plain])
    a, b = any_maker(rng, depth - 1), any_maker(rng, depth - 1)
    return rng.choice(
        [
            lambda rng: (a(rng), b(rng)),
            lambda rng: [a(rng) for _ in range(rng.randrange(3))],
            lambda rng: {"a": a(rng), "": b(rng)},
            lambda rng: dict(rng.sample([("a", a(rng)), ("b", b(rng))], rng.randrange(3))),
            lambda rng: a(rng) if rng.random() < 0.7 else None,
            lambda rng: rng.choice([a, b])(rng),
        ]
    )


def test_random_values_survive_every_way_through_columns():
    rng, runtime = random.Random(0), Runtime(1 << 22, StopFlag().word)
    for _ in range(300):
        make = any_maker(rng)
        values = [make(rng) for _ in range(rng.choice([1, 9]))]
        packed = runtime.pack(values)
        column = to_column(runtime, value_places(runtime, address_of(packed), len(values))[:-1])
        both = columns.stacked([column, columns.encode_nested(values)])
        assert repr(columns.decode(columns.from_bytes(columns.to_bytes(both.to_frame("v")))["v"])) == repr(
            values * 2
        )
        described = Columns(runtime)
        rows = pack_rows, described.address(None), described.address(column), 0, len(values)
        again = runtime.packed_by(lambda rows=rows: runtime.call(*rows) == rows[-1])
        assert repr(runtime.unpack(address_of(again), 2 * len(values))[1::2]) == repr(values)


@pytest.mark.parametrize("make", TIMES)
def test_times_sort_join_and_reach_pandas_and_parquet_as_their_pickles_do(make):
    rng = random.Random(0)
    values = [value for _ in range(60) if getattr(value := make(rng), "year", 1970) in (1969, 1970)]
    assert times.is_time(columns.encode(values).dtype)
    keyed = mr.from_records(values, split_size=400).map_reduce(mapper=lambda n, value: [(value, n)])
    pairs = [(value, n) for n, value in enumerate(values)]
    job = keyed.order_by("key DESC").to("out", "parquet")
    expected = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    assert pairs_of(job) == expected
    assert pd.read_parquet("out")["key"].tolist() == [value for value, _ in expected]
    assert len(keyed.join(keyed).run().df) == sum(map(values.count, values))
    for some in (values, values[:1], [values[0], None]):
        for declared in (None, TYPES[type(values[0]).__name__]):
            ours, theirs = (
                to_series([encode(some)], declared) for encode in (columns.encode, columns.pickled)
            )
            pd.testing.assert_series_equal(ours, theirs)
