"""Input that is already in the notebook: values, and pandas or Dask DataFrames."""

from __future__ import annotations

import pickle
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, PairBatch, Split
from mr_magics.errors import UsageError, brief
from mr_magics.formats import frames
from mr_magics.formats.options import repeated
from mr_magics.formats.plan import Dtypes, InputPlan, RunAll
from mr_magics.formats.records import encode_records, row_numbers
from mr_magics.pickling import ClassNotingPickler, freeze, register_class
from mr_magics.task import Task

_PARTITION_BYTES = 64 << 20  # stands in for a size that only computing the partition would tell


@dataclass(frozen=True)
class RecordSplit:
    pairs: pl.DataFrame
    size: int
    file: None = None

    def read(self, task: Task) -> Iterator[Batch]:
        for first, last, size in frames.shares(self.pairs.height, self.size, task.limits.chunk):
            yield PairBatch(self.pairs[first:last], size)


@dataclass(frozen=True, eq=False)
class RecordPlan:
    pairs: pl.DataFrame
    size: int
    classes: frozenset[type]
    notes: tuple[str, ...] = ()
    positional_keys: bool = True

    @property
    def dtypes(self) -> Dtypes:
        return pl.Int64(), self.pairs["value"].dtype

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        shares = frames.shares(self.pairs.height, self.size, split_size)
        return [RecordSplit(self.pairs[first:last], size) for first, last, size in shares]


@dataclass(frozen=True, eq=False)
class PandasPlan:
    frame: Any
    size: int
    classes: frozenset[type]
    dtypes: Dtypes | None
    positional_keys: bool
    notes: tuple[str, ...] = ()

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        shares = frames.shares(len(self.frame), self.size, split_size)
        return [frames.PandasSplit(freeze(self.frame.iloc[first:last]), size) for first, last, size in shares]


@dataclass(frozen=True, eq=False)
class DaskPlan:
    graph: dict[Any, Any]
    partitions: list[Any]  # keys of the graph
    positional_keys: bool
    dtypes: Dtypes | None = None
    notes: tuple[str, ...] = ()
    classes: frozenset[type] = frozenset()

    @property
    def size(self) -> int:
        return len(self.partitions) * _PARTITION_BYTES

    def splits(self, split_size: int, run_all: RunAll) -> list[Split]:
        """One for each partition, with only the tasks that it needs."""
        from dask.optimization import cull

        graphs = (cloudpickle.dumps((cull(self.graph, [key])[0], key)) for key in self.partitions)
        return [frames.DaskSplit(frozen, _PARTITION_BYTES) for frozen in graphs]


def plan_records(values: Iterable[Any]) -> RecordPlan:
    if (
        isinstance(values, str | bytes | Mapping)
        or hasattr(values, "columns")
        or not isinstance(values, Iterable)
    ):
        raise UsageError(
            f"from_records takes a list of values, not {type(values).__name__}; "
            "for text use .splitlines(), for a dict .items(), and for a path or a DataFrame mr.from_"
        )
    records = list(values)
    plain = set(map(type, records)) <= columns.PLAIN.keys()
    classes = frozenset() if plain else _register_classes(records, "the records")
    pairs = columns.pair_frame(row_numbers(range(len(records))), encode_records(records))
    return RecordPlan(pairs, columns.size_of(pairs), classes)


def plan_dataframe(frame: Any) -> InputPlan:
    import pandas as pd

    if (twice := repeated(frame.columns)) is not None:
        raise UsageError(f"the DataFrame has two columns named {brief(twice)}; rename or drop one")
    sample = frame.iloc[:1] if isinstance(frame, pd.DataFrame) else frame._meta
    positional = isinstance(sample.index, pd.RangeIndex) and sample.index.name is None
    if not isinstance(frame, pd.DataFrame):
        return DaskPlan(*_graph_of(frame), positional)
    classes = _register_classes(frame, "the DataFrame")
    frozen = freeze(frame)  # a copy would share the lists and dicts in its cells
    return PandasPlan(
        pickle.loads(frozen), len(frozen) if len(frame) else 0, classes, frames.dtypes_of(sample), positional
    )


def _graph_of(frame: Any) -> tuple[dict[Any, Any], list[Any]]:
    import dask

    with dask.config.set({"dataframe.shuffle.method": "tasks"}):  # the others need a scheduler
        optimized = frame.optimize()
        graph = dict(optimized.__dask_graph__())
    if any(hasattr(type(node), "client") for node in graph.values()):  # a future
        raise UsageError(
            "the Dask DataFrame is persisted on a cluster; give it without persist(), or write it to Parquet"
        )
    return graph, optimized.__dask_keys__()


def _register_classes(values: object, what: str) -> frozenset[type]:
    finder = ClassNotingPickler(types.SimpleNamespace(write=lambda data: None))
    try:
        finder.dump(values)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"{what} cannot be sent to the workers: {error}") from None
    for cls in finder.classes:
        register_class(cls)
    return frozenset(finder.classes)
