"""Whether two answers are the same, but for what regrouping a float sum can do to them."""

from __future__ import annotations

import contextlib
import copy
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from mr_magics.shuffle.keys import BadKey, sort_bytes

_ROUNDING, _SINGLE_ROUNDING = 1e-12, 1e-5  # what a sum may be off by, as a share of its largest term
_NUDGES, _DEEPEST = 16, 8
_DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")


@dataclass(frozen=True)
class Likeness:
    """Compares two values. What cannot be compared gets the benefit of the doubt."""

    noise: float = 0.0  # by which any two floats may differ
    rounding: float = _ROUNDING
    ordered: bool = True

    @classmethod
    def for_answers_to(cls, values: object, ordered: bool) -> Likeness:
        kinds = set(map(type, _leaves(values)))
        rounding = _SINGLE_ROUNDING if np.float32 in kinds else _ROUNDING
        noise = rounding * max(map(abs, _floats(values)), default=0.0)
        return cls(noise, rounding, ordered and not kinds & {set, frozenset})

    def nudged(self, values: list[Any]) -> list[list[Any]]:
        """Copies in which each float is off by as much as regrouping could make it."""
        rng = random.Random(0)
        return [self._nudged(values, rng, _DEEPEST) for _ in range(_NUDGES)] if any(_floats(values)) else []

    def widened(self, answer: object, nearby: Sequence[object]) -> Likeness:
        """To the spread of these answers. A variance, for one, has far fewer true digits than its sums."""
        gaps = (abs(a - b) for other in nearby for a, b in zip(_floats(answer), _floats(other), strict=False))
        return replace(self, noise=max([self.noise, *gaps]))

    def __call__(self, one: Any, other: Any) -> bool:
        if type(one) in (str, int, float) and type(one) is type(other) and one == other:
            return True
        if isinstance(one, list | tuple) and isinstance(other, list | tuple):
            if len(one) != len(other):
                return False
            return all(map(self, one, other)) or (not self.ordered and self._match_up(one, list(other)))
        if isinstance(one, Integral) and isinstance(other, Integral):
            return bool(one == other)
        if isinstance(one, Real | Decimal) and isinstance(other, Real | Decimal):
            return self._numbers(one, other)
        if isinstance(one, str) and isinstance(other, str):
            return self._texts(one, other)
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
            return self(list(one.flat), list(other.flat))
        if isinstance(one, Mapping) and isinstance(other, Mapping):
            return one.keys() == other.keys() and all(self(one[name], other[name]) for name in one)
        if isinstance(one, set):
            return bool(one == other)
        if _has_attributes(one) and type(one) is type(other):
            return self(vars(one), vars(other))
        try:
            return sort_bytes(one) == sort_bytes(other)
        except BadKey:
            return type(one) is type(other)

    def _numbers(self, one: Any, other: Any) -> bool:
        with contextlib.suppress(ValueError, OverflowError):
            close = math.isclose(one, other, rel_tol=100 * self.rounding, abs_tol=self.noise)
            return close or bool(one != one and other != other)
        return True

    def _texts(self, one: str, other: str) -> bool:
        """A float may be written in them, or the items of a set."""
        ones, others = _DECIMAL.split(one), _DECIMAL.split(other)
        if ones[::2] == others[::2] and self(list(map(float, ones[1::2])), list(map(float, others[1::2]))):
            return True
        return not self.ordered and sorted(one) == sorted(other)

    def _match_up(self, items: Sequence[Any], others: list[Any]) -> bool:
        for item in items:
            position = next((i for i, other in enumerate(others) if self(item, other)), None)
            if position is None:
                return False
            del others[position]
        return True

    def _nudged(self, value: Any, rng: random.Random, depth: int) -> Any:
        if isinstance(value, float | np.floating) or (
            isinstance(value, np.ndarray) and value.dtype.kind == "f"
        ):
            return value * (1 + rng.uniform(-1, 1) * self.rounding) + rng.uniform(-1, 1) * self.noise
        if depth and isinstance(value, list | tuple):
            items = [self._nudged(item, rng, depth - 1) for item in value]
            return getattr(value, "_make", type(value))(items)
        if depth and (isinstance(value, dict) or _has_attributes(value)):
            value = copy.copy(value)
            fields = value if isinstance(value, dict) else vars(value)
            for name, item in fields.items():
                fields[name] = self._nudged(item, rng, depth - 1)
        return value


def _has_attributes(value: object) -> bool:
    """Whether it is no more than its attributes, as an instance of the user's own class is."""
    is_special = isinstance(value, Enum | type) or type(value).__module__.startswith(("pandas", "polars"))
    return hasattr(value, "__dict__") and not is_special


def _leaves(value: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield from value.flat
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, depth - 1)
    elif depth and (isinstance(value, Mapping) or _has_attributes(value)):
        yield from _leaves([*(value if isinstance(value, Mapping) else vars(value)).values()], depth)
    else:
        yield value


def _floats(value: Any) -> Iterator[float]:
    floats = (float(leaf) for leaf in _leaves(value) if isinstance(leaf, float | np.floating))
    return filter(math.isfinite, floats)
