"""The definition of a job, as a plain loop. It shares no code with the engine."""

import dataclasses
import datetime as dt
import enum
import ipaddress as ip
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from uuid import UUID

import pandas as pd


def _real(number):
    return (1,) if number != number else (0, number)


def _fields(record):
    return rank([getattr(record, field.name) for field in dataclasses.fields(record) if field.compare])


# In the order of keys, each with what orders its own.
KINDS = {
    type(None): lambda key: 0,
    (int, float, Decimal, Fraction): _real,
    str: str.__str__,
    bytes: bytes,
    dt.date: lambda key: key,
    dt.datetime: lambda key: (key.tzinfo is not None, key),
    dt.time: lambda key: (key.tzinfo is not None, key),
    dt.timedelta: lambda key: key,
    (tuple, list): lambda key: tuple(map(rank, key)),
    frozenset: lambda key: tuple(sorted(map(rank, key))),
    range: tuple,
    complex: lambda key: (key.real, key.imag),
    UUID: lambda key: key,
    PurePath: lambda key: key.parts,
    (ip.IPv4Address, ip.IPv6Address): lambda key: (key.version, key),
    (ip.IPv4Interface, ip.IPv6Interface): lambda key: (key.version, key),
    (ip.IPv4Network, ip.IPv6Network): lambda key: (key.version, key),
    pd.Period: lambda key: (key.freqstr, key),
    pd.Interval: lambda key: rank((key.left, key.right, key.closed)),
    enum.Enum: lambda key: (type(key).__name__, list(type(key)).index(key)),
    "dataclass": lambda key: (type(key).__name__, _fields(key)),
    type: lambda key: key.__name__,
    type(pd.NaT): lambda key: 0,
    type(pd.NA): lambda key: 0,
}
_RANKS = {
    kind: (place, order)
    for place, (kinds, order) in enumerate(KINDS.items())
    for kind in (kinds if isinstance(kinds, tuple) else [kinds])
}


def rank(key):
    """Equal for equal keys, and ordered as keys are."""
    if isinstance(key, complex) and not key.imag:
        key = key.real
    place, order = next((_RANKS[base] for base in type(key).__mro__ if base in _RANKS), _RANKS["dataclass"])
    return place, order(key)


def as_key(key):
    return tuple(map(as_key, key)) if isinstance(key, list | tuple) else key


def run(records, mapper=None, reducer=None):
    """The output pairs, and the five record counters."""
    records = list(records)
    pairs = [pair for record in records for pair in mapper(*record) or ()] if mapper else records
    counts = Counter({"Map input records": len(records), "Map output records": len(pairs)})
    if reducer is None:
        return pairs, counts
    groups = {}
    for key, value in pairs:
        groups.setdefault(rank(key), (as_key(key), []))[1].append(value)
    output = [pair for order in sorted(groups) for pair in reducer(*groups[order]) or ()]
    counts["Reduce input groups"], counts["Reduce input records"] = len(groups), len(pairs)
    counts["Reduce output records"] = len(output)
    return output, counts


def pairs_of(job):
    return list(zip(*(job.df[name].tolist() for name in job.df), strict=True))
