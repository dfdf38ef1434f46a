import datetime as dt
import random

import polars as pl
import pytest

from mr_magics.core import columns
from mr_magics.formats.schema.iso import iso_texts, iso_times

ZONES = [dt.UTC, dt.timezone(dt.timedelta(hours=5, minutes=30)), dt.timezone(-dt.timedelta(minutes=1))]


@pytest.mark.parametrize("kind", ["date", "naive", "aware"])
def test_times_are_spelled_and_read_as_python_does(kind):
    rng = random.Random(1)
    moments = [dt.datetime.min, dt.datetime.max] + [
        dt.datetime.min
        + dt.timedelta(rng.randrange(3_652_000), rng.randrange(86_400), rng.choice([0, 10, 5000]))
        for _ in range(500)
    ]
    values = {
        "date": [moment.date() for moment in moments],
        "naive": moments,
        "aware": [moment.replace(tzinfo=rng.choice(ZONES)) for moment in moments],
    }[kind]
    for separator, spell in ((" ", str), ("T", lambda value: value.isoformat())):
        texts = iso_texts(columns.encode([None, *values]), separator)
        assert texts.to_list() == [None, *map(spell, values)]
        found = iso_times(texts, "date" if kind == "date" else "datetime")
        assert repr(columns.decode(found)) == repr([None, *values])


@pytest.mark.parametrize(
    "odd",
    [
        "2023-02-30 00:00:00",
        "0000-01-01 00:00:00",
        "2024-01-01 24:00:00",
        "2024-01-01 23:59:60",
        "2024-01-01",
    ],
)
def test_any_other_spelling_is_left_to_python(odd):
    assert iso_times(pl.Series(["2024-01-01 00:00:00", odd]), "datetime") is None
