"""The definition of a job, as a plain loop. It shares no code with the engine."""

import datetime as dt
from collections import Counter
from decimal import Decimal

KINDS = [type(None), (bool, int, float, Decimal), str, bytes, dt.date, dt.datetime, dt.time, dt.timedelta]


def rank(key):
    """Equal for equal keys, and ordered as keys are."""
    if isinstance(key, tuple | list):
        return len(KINDS), tuple(map(rank, key))
    kind = max(i for i, types in enumerate(KINDS) if isinstance(key, types))
    if key is None or key != key:
        return kind, True
    return kind, False, getattr(key, "tzinfo", None) is not None, key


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
