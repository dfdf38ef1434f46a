"""The optional last argument of a user's function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from mr_magics.counters import ENGINE_GROUPS
from mr_magics.task import Task

MOST_COUNTERS = 10_000


class Context:
    def __init__(self, write: Callable[[Any, Any], None], task: Task) -> None:
        self.write = write
        """`write(key, value)` emits a pair."""
        self.input_file = task.input_file
        self._task = task

    @property
    def conf(self) -> Mapping[str, str]:
        """The step's `conf=` and `-D name=value` settings."""
        return MappingProxyType(self._task.conf)

    def count(self, group: str, name: str, n: int = 1) -> None:
        counters = self._task.counters
        counters[str(group), str(name)] += operator.index(n)
        if (
            len(counters) > MOST_COUNTERS
            and sum(name[0] not in ENGINE_GROUPS for name in counters) > MOST_COUNTERS
        ):
            del counters[str(group), str(name)]
            raise ValueError(f"a task may have {MOST_COUNTERS:,} counters; to count more things, emit pairs")
