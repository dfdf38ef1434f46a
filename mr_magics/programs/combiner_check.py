"""Catches a combiner that changes the job's answer, such as one that takes a mean or drops small totals.

A map task keeps a sample of the groups that it combines. When it has finished, each is reduced as it
is, and again after being combined in several ways. Those trials run on a copy of the user's code.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise, zip_longest
from numbers import Real
from typing import Any, Protocol

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.errors import Failure, TaskAbort, brief
from mr_magics.core.pickling import freeze
from mr_magics.core.task import TaskContext
from mr_magics.programs.calls import Function
from mr_magics.programs.failures import definition_of, with_pair
from mr_magics.programs.likeness import Likeness
from mr_magics.shuffle.keys import sort_bytes

CHECK_SETTING = "mr.combiner.check"
MOST_PAIRS = 5000  # from one trial call

_THOROUGH_TASKS = 2  # the others are checked with an eighth of the effort
_BUFFERS, _ROWS, _GROUPS = 4, 400_000, 128
_VALUES, _VALUES_OF_LARGEST, _GROUP_BYTES = 64, 2000, 200_000
_SECONDS, _SECONDS_FOR_ONE = 0.15, 2.0  # of CPU; a first call may import a library
_MOST_PARTS = 8
_alike = Likeness()

Pair = tuple[Any, Any]


class NoVerdict(BaseException):
    """A trial cannot be made, or says nothing. It passes a user's `except Exception`."""


class _OutOfTime(TaskAbort):
    pass


class Budget:
    def __init__(self, seconds: float) -> None:
        self.renew(seconds)

    def renew(self, seconds: float) -> None:
        self._end = time.process_time() + seconds

    def check(self) -> None:
        if time.process_time() > self._end:
            raise _OutOfTime


class Trials(Protocol):
    """Calls that count nothing and leave the given values as they are."""

    def combine(self, key: Any, values: list[Any]) -> list[Any]: ...

    def reduce(self, key: Any, values: list[Any]) -> list[Pair]: ...

    def keeps_order(self) -> bool:
        """Whether the code that has run gives its answers an order of its own choosing."""


class Functions(Protocol):
    """A step's combiner and reducer, in some language."""

    @property
    def combiner(self) -> object: ...

    def trials(self, task: TaskContext, budget: Budget) -> contextlib.AbstractContextManager[Trials]: ...


@dataclass
class CombinerCheck:
    functions: Functions
    sort_values: bool | Function | None = None
    _samples: list[pl.DataFrame] = field(default_factory=list)

    def is_watching(self, task: TaskContext) -> bool:
        return len(self._samples) < _BUFFERS and task.is_on(CHECK_SETTING)

    def watch(self, pairs: pl.DataFrame, task: TaskContext) -> None:
        """Given each buffer before it is combined."""
        if pairs.height and self.is_watching(task):
            self._samples.append(_sample(pairs, _effort(task) / (1 + len(self._samples))))

    def run(self, reload: Callable[[], CombinerCheck | None], task: TaskContext) -> None:
        """`reload` gives this check with the user's code loaded afresh. The caller drops what is printed."""
        groups = _in_turns([_groups_in(sample) for sample in self._samples])
        first = next(groups, None)
        if first is None:
            return
        budget, seconds = Budget(_SECONDS_FOR_ONE * _effort(task)), _SECONDS * _effort(task)
        afresh = _Afresh(reload, task, budget)
        with contextlib.suppress(_OutOfTime), afresh.opened() as (trials, sort_values):
            quick, careful = _Judge(trials, sort_values, budget), _Judge(afresh, sort_values, budget)
            judge = quick
            for key, values in chain([first], groups):
                task.check()
                objection = judge.objection(key, values)
                if objection and judge is quick:  # a function's state may be all that has changed
                    budget.renew(_SECONDS_FOR_ONE)
                    judge, objection = careful, careful.objection(key, values)
                    budget.renew(seconds)
                if objection:
                    raise task.fail(self._failure(key, *objection))
                if values is first[1]:
                    budget.renew(seconds)

    def _failure(self, key: Any, values: list[Any], reason: str) -> Failure:
        reason += (
            "\nA combiner may run any number of times, on any part of a key's values, and must not change "
            f"the answer. Leave this work to the reducer, or allow it with -D {CHECK_SETTING}=false"
        )
        return with_pair(
            Failure(reason, "combiner", frames=definition_of(self.functions.combiner)), key, values
        )


def _effort(task: TaskContext) -> float:
    return 1 if task.index < _THOROUGH_TASKS else 1 / 8


def _sample(pairs: pl.DataFrame, effort: float) -> pl.DataFrame:
    """Some values of some groups, a group after another. Groups of every size take turns to be chosen."""
    pairs = pairs.gather_every(math.ceil(pairs.height / (_ROWS * effort)))
    keys = pairs.select("key").with_row_index("row")
    groups = keys.group_by("key", maintain_order=True).agg("row").select("row", size=pl.col("row").list.len())
    size_class = pl.col("size").log(2).ceil()
    turn = pl.int_range(pl.len()).shuffle(seed=0).over(size_class)
    # The first turns go to middling groups, which tell the most for their cost.
    chosen = groups.sort(turn, (size_class - 3).abs(), maintain_order=True).head(math.ceil(_GROUPS * effort))
    room = max(3, _GROUP_BYTES * pairs.height // columns.size_of(pairs))
    largest = groups["row"][groups["size"].arg_max() or 0]
    wanted = [(rows, _VALUES) for rows in chosen["row"]]
    if len(largest) > _VALUES:
        wanted.insert(len(wanted) // 4 + 1, (largest, int(_VALUES_OF_LARGEST * effort)))
    picked = [rows.gather_every(math.ceil(len(rows) / min(most, room))) for rows, most in wanted]
    numbers = np.repeat(np.arange(len(picked)), list(map(len, picked)))
    sample = pairs[pl.concat(picked)].select("key", "value").with_columns(group=numbers)
    return columns.compact(sample.head(max(len(picked[0]), 16 * room)))


def _groups_in(sample: pl.DataFrame) -> Iterator[tuple[Any, list[Any]]]:
    values, starts = columns.decode(sample["value"]), sample["group"].arg_unique()
    bounds = pairwise([*starts, len(values)])
    return zip(columns.decode(sample["key"].gather(starts)), (values[a:b] for a, b in bounds), strict=True)


def _in_turns(groups: list[Iterator[Pair]]) -> Iterator[Pair]:
    return filter(None, chain.from_iterable(zip_longest(*groups)))


class _Afresh:
    """Trials that each run on a new copy of the code."""

    def __init__(self, reload: Callable[[], CombinerCheck | None], task: TaskContext, budget: Budget) -> None:
        self._reload, self._task, self._budget = reload, task, budget
        self._keeps_order = True

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[Trials, bool | Function | None]]:
        check = self._reload()
        assert check
        with check.functions.trials(self._task, self._budget) as trials:
            yield trials, check.sort_values
            self._keeps_order &= trials.keeps_order()

    def combine(self, key: Any, values: list[Any]) -> list[Any]:
        with self.opened() as (trials, _):
            return trials.combine(key, values)

    def reduce(self, key: Any, values: list[Any]) -> list[Pair]:
        with self.opened() as (trials, _):
            return trials.reduce(key, values)

    def keeps_order(self) -> bool:
        return self._keeps_order


class _Judge:
    def __init__(self, trials: Trials, sort_values: bool | Function | None, budget: Budget) -> None:
        self._trials, self._sort_values, self._budget = trials, sort_values, budget
        self._is_final = isinstance(trials, _Afresh)
        self._may_reduce, self._multiples_left = True, 3
        self._key: Any = None

    def objection(self, key: Any, values: list[Any]) -> tuple[list[Any], str] | None:
        """Values for which the combiner changes the answer, and how it does."""
        self._key = key
        try:
            return self._through_reducer(values) if self._may_reduce else self._combiner_alone(values)
        except NoVerdict:
            if self._may_reduce:
                self._may_reduce = False
                return self.objection(key, values)
        except Exception:  # on values that the job never gave it together; if it does, the job will say so
            pass
        return None

    def _through_reducer(self, values: list[Any]) -> tuple[list[Any], str] | None:
        whole = self._combine(values)
        if isinstance(self._answer(values), _Raised):  # it may take only what has been combined
            if isinstance(self._answer(whole), _Raised):
                return self._combiner_alone(values)
        elif found := self._compare(values, values, "without the combiner", self._ways(values, whole)):
            return found
        elif len(values) > 2 or not whole:
            return None if whole else self._dropped(values)
        values = _at_least_three(values)
        whole = self._combine(values)
        return self._compare(
            values, whole, "after the combiner has had them at once", self._ways(values, whole)
        )

    def _combiner_alone(self, values: list[Any]) -> tuple[list[Any], str] | None:
        values = _at_least_three(values)
        whole = self._combine(values)
        if _shape(whole) != _shape(values):
            return None
        again = self._combine(self._in_parts(values, _uneven(values)))
        alike = Likeness.for_answers_to([values, whole], ordered=False)
        if alike(whole, again) or not alike(whole, self._combine(values)):
            return None
        return values, f"It gives {brief(whole)} for these values at once, but {brief(again)} in two parts."

    def _dropped(self, values: list[Any]) -> tuple[list[Any], str] | None:
        """What is too little to be kept here may add up to enough over many tasks."""
        if not self._multiples_left:
            return None
        self._multiples_left -= 1
        many = _repeated(values, max(2, _GROUP_BYTES // len(freeze(values))))
        if not self._combine(many):
            return None
        how = f"in parts of {len(values)}"
        return self._compare(many, many, "without the combiner", iter([(how, [])]))

    def _ways(self, values: list[Any], whole: list[Any]) -> Iterator[tuple[str, list[Any]]]:
        yield "at once", whole
        if len(values) > 1:
            yield "in two parts", (in_two := self._in_parts(values, _uneven(values)))
            if _shape(in_two) == _shape(values):
                yield "in two parts, and then its own output", self._combine(in_two)
        if len(values) > 2:
            cuts = range(0, len(values), math.ceil(len(values) / _MOST_PARTS))
            yield f"in {len(cuts)} parts", self._in_parts(values, [*cuts, len(values)])

    def _compare(
        self, values: list[Any], standard: list[Any], name: str, ways: Iterator[tuple[str, list[Any]]]
    ) -> tuple[list[Any], str] | None:
        expected = self._answer(standard)
        for how, combined in () if isinstance(expected, _Raised) else ways:
            answer = self._answer(combined)
            if _alike(expected, answer) or not self._differs(values, expected, combined, answer):
                continue
            if self._is_final and not all(_alike(expected, self._answer(standard)) for _ in range(3)):
                raise NoVerdict  # the reducer is random, or reads the clock
            return values, (
                f"The reducer gives {brief(expected)} for these values {name}, "
                f"but {brief(answer)} after the combiner has had them {how}."
            )
        return None

    def _differs(self, values: list[Any], expected: Any, combined: list[Any], answer: Any) -> bool:
        """By more than the order of a set, or than what the reducer makes of a regrouped float sum."""
        likeness = Likeness.for_answers_to([values, combined], self._trials.keeps_order())
        nearby = [self._answer(nudged) for nudged in likeness.nudged(combined)]
        likeness = likeness.widened(answer, nearby)
        return not any(likeness(expected, one) for one in (answer, *nearby))

    def _in_parts(self, values: list[Any], cuts: list[int]) -> list[Any]:
        return [value for start, end in pairwise(cuts) for value in self._combine(values[start:end])]

    def _combine(self, values: list[Any]) -> list[Any]:
        self._budget.check()
        return self._trials.combine(self._key, values)

    def _answer(self, values: list[Any]) -> list[Pair] | _Raised:
        self._budget.check()
        try:
            if rank := self._sort_values:
                values = sorted(
                    values, key=lambda value: sort_bytes(rank(value) if callable(rank) else value)
                )
            return self._trials.reduce(self._key, values) if values else []
        except (Exception, SystemExit) as error:
            return _Raised(error)


class _Raised:
    def __init__(self, error: BaseException) -> None:
        self._text = f"the error `{type(error).__name__}: {error}`"

    def __repr__(self) -> str:
        return self._text


def _at_least_three(values: list[Any]) -> list[Any]:
    """Fewer have no uneven parts, so one is repeated."""
    return values + _repeated(values[-1:], 3 - len(values))


def _repeated(values: list[Any], times: int) -> list[Any]:
    """As copies, since a function may merge one value into another."""
    frozen = freeze(values)
    return [value for _ in range(times) for value in pickle.loads(frozen)]


def _uneven(values: list[Any]) -> list[int]:
    return [0, max(1, len(values) // 3), len(values)]


def _shape(value: Any) -> object:
    """A combiner is given its own output only if that looks like its input."""
    if isinstance(value, list | set | frozenset):
        return type(value), frozenset(map(_shape, value))
    if isinstance(value, tuple):
        return tuple(map(_shape, value))
    return Real if isinstance(value, Real) else type(value)
