"""What a pipeline asks for: a graph of immutable nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mr_magics.core.batch import InputPlan
from mr_magics.formats.read.options import ReadOptions
from mr_magics.step import Step


@dataclass(frozen=True, eq=False)
class Node:
    sources: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Files(Node):
    """Listed when a job starts."""

    patterns: tuple[str, ...]
    options: ReadOptions


@dataclass(frozen=True, eq=False)
class InMemory(Node):
    """Values, a DataFrame or a job's result. `plan` waits for a job that still runs."""

    name: str
    plan: Callable[[], InputPlan]
    split_size: int | None = None


@dataclass(frozen=True, eq=False)
class Union(Node):
    pass


@dataclass(frozen=True, eq=False)
class Apply(Node):
    step: Step


@dataclass(frozen=True, eq=False)
class Join(Node):
    fields: tuple[str | tuple[str, ...] | None, str | tuple[str, ...] | None]
    how: str


@dataclass(frozen=True, eq=False)
class AsRows(Node):
    pass


@dataclass(frozen=True, eq=False)
class Sampling(Node):
    fraction: float
    seed: str


@dataclass(frozen=True, eq=False)
class Distinct(Node):
    pass


@dataclass(frozen=True, eq=False)
class OrderBy(Node):
    terms: str


@dataclass(frozen=True, eq=False)
class Take(Node):
    count: int
