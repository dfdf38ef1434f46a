"""The optional last argument of a user's function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from mr_magics.batch import Batch
from mr_magics.task import Task

MOST_COUNTERS = 10_000


@dataclass
class Cursor:
    """The record that a mapper is at. A batch may hold records of several files."""

    batch: Batch | None = None
    row: int = 0


class Context:
    def __init__(self, write: Callable[[Any, Any], None], task: Task, cursor: Cursor | None = None) -> None:
        self.write = write
        """`write(key, value)` emits a pair."""
        self._task, self._cursor = task, cursor or Cursor()

    @property
    def input_file(self) -> str | None:
        batch = self._cursor.batch
        return self._task.input_file if batch is None else batch.file_of(self._cursor.row)

    @property
    def conf(self) -> Mapping[str, str]:
        """The step's `conf=` and `-D name=value` settings."""
        return MappingProxyType(self._task.conf)

    def count(self, group: str, name: str, n: int = 1) -> None:
        counters = self._task.counters
        counters[str(group), str(name)] += operator.index(n)
        if len(counters) > MOST_COUNTERS:
            del counters[str(group), str(name)]
            raise ValueError(f"a task may have {MOST_COUNTERS:,} counters; to count more things, emit pairs")
