import collections
import dataclasses
import enum
import itertools
import random
from ipaddress import ip_address
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd
import pytest

from mr_magics.shuffle.keys import BadKey, normal_key, reverse_order, sort_bytes
from tests import oddities, oracle


def sign(one, other):
    return (one > other) - (one < other)


def test_bytes_compare_as_keys_do():
    rng = random.Random(0)
    keys = [key for kind in oddities.KEYS.values() for key in kind] + oddities.OTHER_KEYS
    keys += [oddities.key_maker(rng)() for _ in range(200)]
    encoded = [(oracle.rank(key), sort_bytes(key)) for key in keys]
    for (rank, data), (other_rank, other_data) in itertools.combinations(encoded, 2):
        assert sign(data, other_data) == sign(rank, other_rank), (rank, other_rank)
        assert sign(reverse_order(data), reverse_order(other_data)) == -sign(rank, other_rank)


def test_bytes_are_equal_exactly_when_python_finds_the_keys_equal():
    Mode = enum.Flag("Mode", "read write")
    keys = [key for key in oddities.OTHER_KEYS if key is not pd.NA and key is not pd.NaT]
    keys += [
        Mode.read,
        Mode.read | Mode.write,
        Mode(3),
        Mode(0),
        ip_address("fe80::1%a"),
        ip_address("fe80::1"),
    ]
    keys += [
        PureWindowsPath("a/B"),
        PureWindowsPath("A\\b"),
        range(10**30),
        range(10**30 + 1),
        1,
        9,
        0.1,
        "s",
    ]
    keys += [pd.Period("2020-01-01", "2D"), pd.Period("2020", "Y-JUN"), pd.Period("2020Q1"), np.complex64(2j)]
    keys += [pd.Interval(pd.Timestamp("2020"), pd.Timestamp("2021")), pd.Interval(np.int64(0), np.int64(1))]
    for one, other in itertools.combinations(map(normal_key, keys), 2):
        assert (sort_bytes(one) == sort_bytes(other)) == (one == other), (one, other)


def test_lists_and_numpy_scalars_become_python_keys():
    key = normal_key([np.int32(1), [np.str_("a"), np.float64(0.5)], np.datetime64("2020-01-01T00:00", "ns")])
    assert repr(key) == "(1, ('a', 0.5), datetime.datetime(2020, 1, 1, 0, 0))"


def test_subclasses_keep_their_type_and_equal_their_base():
    point = collections.namedtuple("point", "x y")(1, 2)
    level = enum.IntEnum("level", "low")(1)
    moment = pd.Timestamp("2020-01-01")
    assert [type(normal_key(key)) for key in (point, level, moment)] == [
        type(point),
        type(level),
        type(moment),
    ]
    assert sort_bytes((point, level, moment)) == sort_bytes(((1, 2), 1, moment.to_pydatetime()))
    assert sort_bytes(moment) < sort_bytes(moment + pd.Timedelta(1, "ns"))


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()


class Unordered(tuple):
    def __eq__(self, other):
        return sorted(self) == sorted(other)


@dataclasses.dataclass(frozen=True)
class Rounded:
    x: float

    def __eq__(self, other):
        return round(self.x) == round(other.x)


Changeable = dataclasses.make_dataclass("Changeable", ["x"])


@pytest.mark.parametrize(
    "key", [Caseless("a"), Unordered((1, 2)), Rounded(1), Changeable(1), {1}, {"a": 1}, object(), np.zeros(2)]
)
def test_other_types_are_refused_by_name(key):
    for holder in (("fine", key), oddities.Place(key)):
        with pytest.raises(BadKey, match=type(key).__name__):
            normal_key(holder)
