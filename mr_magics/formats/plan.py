"""What the engine needs to know of any input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mr_magics.batch import Split
from mr_magics.task import Task

RunAll = Callable[[list[Callable[[Task], Any]]], list[Any]]


class InputPlan(Protocol):
    @property
    def size(self) -> int:
        """Bytes: the sum of its splits' sizes."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Lines for the job card."""

    @property
    def positional_keys(self) -> bool:
        """Whether the keys are offsets or row numbers."""

    @property
    def classes(self) -> frozenset[type]:
        """The notebook's classes that its values name by token. They must travel with the job."""

    def splits(self, split_size: int, run_all: RunAll) -> Sequence[Split]:
        """`run_all` runs picklable calls on the workers, and returns their results in order."""
