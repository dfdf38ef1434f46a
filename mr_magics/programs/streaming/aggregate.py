"""`-reducer aggregate`: each key is `Function:id`, and names what is done with its values."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.errors import Failure, brief
from mr_magics.programs.blame import with_record
from mr_magics.programs.program import Reducer
from mr_magics.programs.sink import Sink
from mr_magics.programs.streaming.records import as_bytes, readable
from mr_magics.programs.values import values_of
from mr_magics.task import Task


def java_double(number: float) -> bytes:
    """As Java prints it: 3.0, 1.0E7."""
    if not math.isfinite(number):
        return repr(number).replace("inf", "Infinity").replace("nan", "NaN").encode()
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():e}".partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}".encode()


def _total(numbers: Iterable[float]) -> float:
    return reduce(operator.add, numbers, 0.0)  # a newer Python's `sum` rounds otherwise than Java


def _histogram(values: Iterable[bytes]) -> bytes:
    """Of how often each value occurs: the number of values, least, median, most, mean and deviation."""
    seen: Counter[bytes] = Counter()
    for value in values:
        name, tab, count = value.rpartition(b"\t")
        seen[name if tab else value] += int(count) if tab else 1
    counts = sorted(seen.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(_total((count - mean) * (count - mean) for count in counts) / len(counts))
    whole = b"%d\t%d\t%d\t%d" % (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"\t".join([whole, java_double(mean), java_double(deviation)])


FUNCTIONS: dict[str, Callable[[Iterable[bytes]], bytes]] = {
    "LongValueSum": lambda values: b"%d" % sum(map(int, values)),
    "LongValueMax": lambda values: b"%d" % max(map(int, values)),
    "LongValueMin": lambda values: b"%d" % min(map(int, values)),
    "DoubleValueSum": lambda values: java_double(_total(map(float, values))),
    "StringValueMax": max,
    "StringValueMin": min,
    "UniqValueCount": lambda values: b"%d" % len(set(values)),
    "ValueHistogram": _histogram,
}


@dataclass
class AggregateReducer(Reducer):
    names: int  # in the schema

    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        for batch in batches:
            ids: list[bytes] = []
            answers: list[bytes] = []
            for key, values in zip(as_bytes(batch.keys).to_list(), values_of(batch), strict=True):
                try:
                    answers.append(_aggregate(key, values))
                except ValueError as error:
                    raise task.fail(with_record(batch, Failure(str(error), "reducer"), len(ids))) from None
                ids.append(key.partition(b":")[2])
            pairs = columns.pair_frame(columns.of_type(ids, bytes), columns.of_type(answers, bytes))
            sink.add(readable(pairs, self.names))

    def explain(self) -> str:
        return "aggregate"


def _aggregate(key: bytes, values: Iterable[bytes]) -> bytes:
    name, colon, _ = key.decode(errors="replace").partition(":")
    if not colon or name not in FUNCTIONS:
        raise ValueError(
            f"aggregate has no function {brief(name)}; start each key with one of "
            f"{', '.join(FUNCTIONS)}, and a colon"
        )
    try:
        return FUNCTIONS[name](values)
    except ValueError as error:
        raise ValueError(f"{name} needs numbers: {error}") from None
