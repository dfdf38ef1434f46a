"""Random keys and values of the kinds that engines get wrong."""

import datetime as dt
from decimal import Decimal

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
