"""Random keys and values of the kinds that engines get wrong."""

import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path, PurePath
from uuid import UUID

import pandas as pd


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"
    BIG = "l"  # noqa: PIE796


class Suit(enum.Enum):
    SPADES = "s"


@dataclasses.dataclass(frozen=True)
class Place:
    x: object
    y: object = 0
    remark: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Spot:
    x: object
    y: object = 0


UTC, EAST = dt.UTC, dt.timezone(dt.timedelta(hours=2))
KEYS = {
    "text": [
        "",
        "a",
        "a\0",
        "a\0b",
        "ab",
        "B",
        "é",
        "\uff5e",
        "\U0001f600",
        "long " * 80,
        "long " * 80 + "er",
    ],
    "short": [f"k{i}" for i in range(40)] + ["eightchr", "eightchr+"],
    "int": [0, 1, -1, 9, 10, -10, 2**53 + 1, 2**63 - 1, -(2**63)],
    "float": [0.0, -0.0, 1.0, 0.1, -2.5, 2.0**53, 1e300, 5e-324, float("inf"), float("-inf"), float("nan")],
    "bytes": [b"", b"\0", b"\0\xff", b"a", b"\xff"],
    "rare": [
        None,
        True,
        False,
        2**64 + 1,
        -(10**30),
        Decimal("0.1"),
        Decimal("1.00"),
        Decimal("NaN"),
        "\ud800",
    ],
    "clock": [
        dt.date(2020, 1, 1),
        dt.datetime(2020, 1, 1),
        dt.datetime(2020, 1, 1, 12, tzinfo=UTC),
        dt.datetime(2020, 1, 1, 14, tzinfo=EAST),
        dt.datetime(2020, 1, 1, 13, tzinfo=EAST),
        dt.time(1, 2),
        dt.time(0, 0, 0, 1),
        dt.timedelta(-1),
        dt.timedelta(seconds=1),
    ],
}
OTHER_KEYS = [
    *(Fraction(1, 3), Fraction(-1, 3), Fraction(1, 10), Fraction(-5, 2), Fraction(9), Fraction(0)),
    *(Fraction(1, 3) + Fraction(1, 10**40), Fraction(1, 3 * 10**400), Fraction(5e-324), 1 / 3, -1 / 3),
    *(Fraction(1, 2) + Fraction(1, 3 * 10**900), 0.5, Decimal("0." + "3" * 50), 1 + 0j, 1 + 1j, 1 - 1j, 2j),
    *(frozenset(), frozenset({1, "a"}), frozenset({"a", 1.0}), frozenset({8, 0}), frozenset({0, 8})),
    *(frozenset({frozenset({1})}), frozenset({(1, None)}), UUID(int=1), UUID(int=2**127), UUID(int=256)),
    *(range(0), range(5, 2), range(3), range(0, 3, 1), range(4), range(1), range(0, 1, 7), range(0, 5, 2)),
    *(Path("a/b"), PurePath("a//b/"), Path("a-b"), Path("a"), Path("/a"), Path("A")),
    *map(ip_address, ["10.0.0.2", "9.0.0.1", "::1", "0.0.0.1"]),
    *map(ip_interface, ["10.0.0.2/8", "10.0.0.2/24", "10.0.0.1/24"]),
    *map(ip_network, ["10.0.0.0/8", "10.0.0.0/24", "9.0.0.0/8", "::/0"]),
    *(pd.Period("2020-01"), pd.Period("2019-12"), pd.Period("2020-01-01"), pd.Period("2020", "Y")),
    *(pd.Interval(0, 1), pd.Interval(0.0, 1.0), pd.Interval(0, 1, "left"), pd.Interval(-1, 10)),
    *(Size.LARGE, Size.SMALL, Size.BIG, Suit.SPADES, int, str, Size, pd.NaT, pd.NA),
    *(Place(1), Place(1.0, 0, "same"), Place(1, 2), Place("a", Size.SMALL), Place(None), Spot(1), (1, 0)),
]


def key_maker(rng):
    """Keys of one kind, so that typed columns are used, or of several; perhaps in tuples."""
    pool = [key for kind in rng.sample(sorted(KEYS), rng.choice([1, 1, 1, 2, 7])) for key in KEYS[kind]]
    pool += [None] * rng.choice([0, 0, 2])
    shape = rng.choice(["plain", "plain", "pair", "ragged"])

    def make():
        if shape == "pair":
            return rng.choice(pool), rng.randrange(2)
        if shape == "ragged":
            items = [rng.choice(pool) for _ in range(rng.randrange(3))]
            return rng.choice([items, tuple(items), (tuple(items), None), rng.choice(pool)])
        return rng.choice(pool)

    return make


def value_maker(rng):
    makers = [
        lambda: rng.randrange(-5, 100),
        lambda: rng.choice([2**62, -(2**62), 1]),
        lambda: rng.random() * 10 ** rng.randrange(-8, 8),
        lambda: rng.choice(KEYS["text"]),
        lambda: (rng.randrange(9), rng.choice(KEYS["short"])),
        lambda: rng.choice([None, True, 2**70, [1, [2]], {"a": 1}, (), ([],), {3}, bytearray(b"x")]),
    ]
    chosen = rng.sample(makers, rng.choice([1, 1, 2, 6]))
    return lambda: rng.choice(chosen)()
