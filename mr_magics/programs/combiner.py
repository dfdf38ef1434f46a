"""A Python combiner, held to its contract: it keeps the key, and may run any number of times."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.errors import Failure, brief
from mr_magics.programs.blame import failure_from, with_pair
from mr_magics.programs.calls import Caller, UserFunction, emitted
from mr_magics.programs.context import Context
from mr_magics.programs.program import Combiner
from mr_magics.programs.python import Interpreted, locate_group
from mr_magics.programs.signature import Function
from mr_magics.programs.sink import BadPair, Sink, as_pair
from mr_magics.programs.values import Values, values_of
from mr_magics.shuffle import ordering
from mr_magics.shuffle.grouping import groups
from mr_magics.shuffle.keys import sort_bytes
from mr_magics.shuffle.spec import BY_KEY
from mr_magics.task import Task

CHECK_SETTING = "mr.combiner.check"
_GROUPS_CHECKED = 8
_VALUES_CHECKED = 200
_ROUNDING = 1e-12  # of the largest term: what a sum that cancels out may be off by


class PythonCombiner(Interpreted, Combiner):
    def __init__(self, function: Function) -> None:
        super().__init__(UserFunction.checked(function, "combiner", "key", "values"))
        self._checks_left = _GROUPS_CHECKED

    def combine(self, pairs: pl.DataFrame, sink: Sink, task: Task) -> None:
        task = replace(task, skip_bad_records=0, on_progress=lambda share: None)
        keeper = UserFunction(partial(self._combine_group, task), "combiner", None)
        caller = Caller(keeper, sink, task)
        in_order = ordering.sort(ordering.sortable(pairs, BY_KEY.order), BY_KEY.order)
        for batch in groups([in_order], BY_KEY.grouping, task):
            caller.run(columns.decode(batch.keys), values_of(batch), partial(locate_group, batch))
            if self._checks_left and str(task.conf.get(CHECK_SETTING)).lower() != "false":
                self._check_largest_groups(batch, task)

    def _combine_group(self, task: Task, key: Any, values: Values) -> Iterator[tuple[Any, Any]]:
        written: list[Any] = []
        call = (
            self.user.bound(Context(lambda *pair: written.append(pair), task))
            if self.user.context
            else self.function
        )
        for pair in emitted(call(key, values)):
            yield from _under_key(key, [*written, pair])
            written.clear()
        yield from _under_key(key, written)

    def _check_largest_groups(self, batch: Groups, task: Task) -> None:
        rows = batch.sizes.arg_sort(descending=True)[: self._checks_left]
        for row in (row for row in rows if batch.sizes[row] > 1):
            self._checks_left -= 1
            start = int(batch.sizes[:row].sum())
            values = batch.frames[0]["value"].slice(start, batch.sizes[row])
            sample = values.gather_every(math.ceil(len(values) / _VALUES_CHECKED))
            # Two values have no uneven parts, so one is repeated.
            sample = sample.gather([0, -1, -1]) if len(sample) < 3 else sample
            self._check(columns.value_at(batch.keys, row), sample, task)

    def _check(self, key: Any, sample: pl.Series, task: Task) -> None:
        uncounted = replace(task, counters=Counter())

        def combined(values: list[Any]) -> list[Any]:
            return [value for _, value in self._combine_group(uncounted, key, Values(values))]

        def refuse(problem: str, failure: Failure) -> BaseException:
            reason = (
                f"{problem}\nA combiner may run any number of times, on any part of a key's values. "
                f"Leave this work to the reducer, or allow it with -D {CHECK_SETTING}=false"
            )
            return task.fail(with_pair(replace(failure, reason=reason), key, columns.decode(sample)))

        cut = max(1, len(sample) // 3)
        try:
            at_once = combined(columns.decode(sample))
            parts = combined(columns.decode(sample[:cut])) + combined(columns.decode(sample[cut:]))
            in_parts = combined(parts) if parts else []
        except Exception as error:
            failure = failure_from(error, "combiner", self.function)
            raise refuse(f"Given its own output, it raises {failure.reason}", failure) from None
        if not _alike(_ROUNDING * _largest_float(columns.decode(sample)), at_once, in_parts):
            problem = (
                f"It gives {brief(at_once)} for these values at once, but {brief(in_parts)} in two parts."
            )
            raise refuse(problem, failure_from(Exception(), "combiner", self.function))


def _under_key(key: Any, pairs: list[Any]) -> Iterator[tuple[Any, Any]]:
    for emitted_key, value in map(as_pair, pairs):
        if emitted_key is not key and sort_bytes(emitted_key) != sort_bytes(key):
            raise BadPair(
                f"a combiner must keep the key, but it changed {brief(key)} to {brief(emitted_key)}; "
                "change keys in the mapper or the reducer"
            )
        yield key, value


def _largest_float(value: Any) -> float:
    if isinstance(value, np.ndarray):
        return _largest_float(value.tolist())
    if isinstance(value, dict):
        return _largest_float(list(value.values()))
    if isinstance(value, list | tuple):
        return max(map(_largest_float, value), default=0.0)
    return abs(value) if isinstance(value, float) and math.isfinite(value) else 0.0


def _alike(noise: float, one: Any, other: Any) -> bool:
    """Equal but for rounding and order. What cannot be compared gets the benefit of the doubt."""
    alike = partial(_alike, noise)
    if isinstance(one, Integral) and isinstance(other, Integral):
        return bool(one == other)
    if isinstance(one, float | int | Decimal | Fraction) and isinstance(other, Real | Decimal):
        with contextlib.suppress(ValueError, OverflowError):
            close = math.isclose(one, other, rel_tol=1e-6, abs_tol=max(noise, 1e-9))
            return close or one != one or other != other
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.dtype == np.float64:
        one, other = np.sort(one, axis=None), np.sort(other, axis=None)
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(alike(one[name], other[name]) for name in one)
    if isinstance(one, list | tuple | Values) and isinstance(other, list | tuple | Values):
        return _match_up(list(one), list(other), alike)
    if type(one) in columns.PLAIN or isinstance(one, set | frozenset):
        return bool(one == other)
    return alike(vars(one), vars(other)) if hasattr(one, "__dict__") and hasattr(other, "__dict__") else True


def _match_up(items: list[Any], others: list[Any], alike: Callable[[Any, Any], bool]) -> bool:
    for item in items:
        position = next((i for i, other in enumerate(others) if alike(item, other)), None)
        if position is None:
            return False
        del others[position]
    return not others
