"""Catches a combiner whose answer depends on how often it runs, such as one that takes a mean."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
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
from mr_magics.programs.blame import definition_of, failure_from, with_pair
from mr_magics.programs.signature import Function
from mr_magics.programs.values import Values
from mr_magics.task import Task

CHECK_SETTING = "mr.combiner.check"
_GROUPS_CHECKED = 8
_VALUES_CHECKED = 200
_ROUNDING = 1e-12  # of the largest term: what a sum that cancels out may be off by
Combine = Callable[[Any, list[Any]], list[Any]]
"""From a key and some of its values to the values that the combiner emits, leaving no trace."""


class CombinerCheck:
    """Combines a few large groups both at once and in uneven parts. A failure points to `function`."""

    def __init__(self, function: Function | None = None) -> None:
        self._function = function
        self._groups_left = _GROUPS_CHECKED

    def is_due(self, task: Task) -> bool:
        return self._groups_left > 0 and task.is_on(CHECK_SETTING)

    def run(self, batch: Groups, combine: Combine, task: Task) -> None:
        largest = batch.sizes.arg_sort(descending=True)[: self._groups_left]
        for row in (row for row in largest if batch.sizes[row] > 1):
            self._groups_left -= 1
            key, sample = columns.value_at(batch.keys, row), _sample(batch, row)
            if failure := self._compare(partial(combine, key), sample):
                reason = (
                    f"{failure.reason}\n"
                    "A combiner may run any number of times, on any part of a key's values. "
                    f"Leave this work to the reducer, or allow it with -D {CHECK_SETTING}=false"
                )
                raise task.fail(with_pair(replace(failure, reason=reason), key, columns.decode(sample)))

    def _compare(self, combine: Callable[[list[Any]], list[Any]], sample: pl.Series) -> Failure | None:
        """Each call decodes the sample afresh, since a combiner may change its values."""
        cut = max(1, len(sample) // 3)
        try:
            at_once = combine(columns.decode(sample))
            parts = combine(columns.decode(sample[:cut])) + combine(columns.decode(sample[cut:]))
            in_parts = combine(parts) if parts else []
        except Exception as error:
            failure = failure_from(error, "combiner", self._function)
            return replace(failure, reason=f"Given its own output, it raises {failure.reason}")
        if _alike(_ROUNDING * _largest_float(columns.decode(sample)), at_once, in_parts):
            return None
        reason = f"It gives {brief(at_once)} for these values at once, but {brief(in_parts)} in two parts."
        return Failure(reason, "combiner", frames=definition_of(self._function))


def _sample(batch: Groups, row: int) -> pl.Series:
    values = batch.frames[0]["value"].slice(int(batch.sizes[:row].sum()), batch.sizes[row])
    sample = values.gather_every(math.ceil(len(values) / _VALUES_CHECKED))
    # Two values have no uneven parts, so one is repeated.
    return sample.gather([0, -1, -1]) if len(sample) < 3 else sample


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
