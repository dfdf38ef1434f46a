"""Input that the notebook holds: plain values, or a pandas or Dask DataFrame whose index is the key."""

from __future__ import annotations

import pickle
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, InputPlan, PairBatch, RunAll, Split
from mr_magics.core.errors import Failure, UsageError, brief
from mr_magics.core.pickling import ClassNotingPickler, freeze, register_class
from mr_magics.core.task import TaskContext
from mr_magics.core.text import repeated
from mr_magics.formats.records import as_dicts, can_name_fields, encode_records, row_numbers
from mr_magics.storage.location import Location

_PARTITION_BYTES = 64 << 20  # stands in for a size that only computing the partition would tell


@dataclass(frozen=True)
class RecordSplit:
    pairs: pl.DataFrame
    size: int
    file: None = None

    def read(self, task: TaskContext) -> Iterator[Batch]:
        for first, last, size in shares(self.pairs.height, self.size, task.limits.chunk):
            yield PairBatch(self.pairs[first:last], size)


@dataclass(frozen=True, eq=False)
class RecordPlan:
    pairs: pl.DataFrame
    size: int
    classes: frozenset[type]
    notes: tuple[str, ...] = ()
    positional_keys: bool = True

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        ranges = shares(self.pairs.height, self.size, split_size)
        return [RecordSplit(self.pairs[first:last], size) for first, last, size in ranges]


def plan_records(values: Iterable[Any]) -> RecordPlan:
    is_one_thing = isinstance(values, str | bytes | Mapping) or hasattr(values, "columns")
    if is_one_thing or not isinstance(values, Iterable):
        raise UsageError(
            f"from_records takes a list of values, not {type(values).__name__}; "
            "for text use .splitlines(), for a dict .items(), and for a path or a DataFrame mr.from_"
        )
    records = list(values)
    plain = set(map(type, records)) <= columns.PLAIN.keys()
    classes = frozenset() if plain else register_classes(records, "the records")
    pairs = columns.pair_frame(row_numbers(range(len(records))), encode_records(records))
    return RecordPlan(pairs, columns.size_of(pairs), classes)


def register_classes(values: object, what: str) -> frozenset[type]:
    finder = ClassNotingPickler(types.SimpleNamespace(write=lambda data: None))
    try:
        finder.dump(values)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"{what} cannot be sent to the workers: {error}") from None
    for cls in finder.classes:
        register_class(cls)
    return frozenset(finder.classes)


def shares(rows: int, size: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Ranges of rows, each of about `most` bytes, with its share of `size`."""
    step = max(1, rows * most // max(1, size))
    for first in range(0, rows, step):
        last = min(first + step, rows)
        yield first, last, size * last // rows - size * first // rows


def _items(series: Any) -> list[Any]:
    """Python values, as `DataFrame.to_dict` gives them."""
    import pandas as pd

    items: list[Any] = series.tolist()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return items
    return [None if item is pd.NA else item for item in items]


def _column(series: Any) -> pl.Series:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.isnative and dtype.kind in "bif" and dtype.itemsize <= 8:
        wide = {"b": np.bool_, "i": np.int64, "f": np.float64}[dtype.kind]
        return pl.Series(series.to_numpy(wide))
    return columns.encode(_items(series))


class FrameBatch(Batch):
    has_columns = True

    def __init__(self, frame: Any, size: int = 0) -> None:
        self.frame, self.size = frame, size
        self.names = frame.columns.tolist()

    def __len__(self) -> int:
        return len(self.frame)

    def keys(self) -> list[Any]:
        return _items(self.frame.index)

    def values(self) -> list[Any]:
        return as_dicts(self.names, [_items(series) for _, series in self.frame.items()], len(self))

    def key_column(self) -> pl.Series:
        return _column(self.frame.index)

    def value_column(self) -> pl.Series:
        if not can_name_fields(self.names):
            return columns.pickled(self.values())
        return columns.dicts({name: _column(series) for name, series in self.frame.items()})


def _batches(frame: Any, size: int, task: TaskContext) -> Iterator[Batch]:
    if not len(frame):
        yield FrameBatch(frame, size)
    most = task.limits.chunk * size // max(1, int(frame.memory_usage().sum()))
    for first, last, share in shares(len(frame), size, most):
        yield FrameBatch(frame.iloc[first:last], share)


@dataclass(frozen=True)
class PandasSplit:
    frozen: bytes
    size: int
    file: None = None

    def read(self, task: TaskContext) -> Iterator[Batch]:
        return _batches(pickle.loads(self.frozen), self.size, task)


@dataclass(frozen=True)
class DaskSplit:
    """A partition, as the pickled graph and key that compute it."""

    frozen: bytes
    size: int
    file: None = None

    def read(self, task: TaskContext) -> Iterator[Batch]:
        from dask.local import get_sync

        try:
            frame = get_sync(*pickle.loads(self.frozen))
        except OSError:
            raise  # storage may recover
        except Exception as error:
            reason = (
                f"A partition of the Dask DataFrame could not be computed: {type(error).__name__}: {error}"
            )
            raise task.fail(Failure(reason, role="reader")) from None
        yield from _batches(frame, self.size, task)


@dataclass(frozen=True, eq=False)
class PandasPlan:
    frame: Any
    size: int
    classes: frozenset[type]
    positional_keys: bool
    notes: tuple[str, ...] = ()

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        ranges = shares(len(self.frame), self.size, split_size)
        return [PandasSplit(freeze(self.frame.iloc[first:last]), size) for first, last, size in ranges]


@dataclass(frozen=True, eq=False)
class DaskPlan:
    graph: dict[Any, Any]
    partitions: list[Any]  # keys of the graph
    positional_keys: bool
    notes: tuple[str, ...] = ()
    classes: frozenset[type] = frozenset()

    @property
    def size(self) -> int:
        return len(self.partitions) * _PARTITION_BYTES

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        """One for each partition, with only the tasks that it needs."""
        from dask.optimization import cull

        graphs = (cloudpickle.dumps((cull(self.graph, [key])[0], key)) for key in self.partitions)
        return [DaskSplit(frozen, _PARTITION_BYTES) for frozen in graphs]


def plan_dataframe(frame: Any) -> InputPlan:
    import pandas as pd

    if (twice := repeated(frame.columns)) is not None:
        raise UsageError(f"the DataFrame has two columns named {brief(twice)}; rename or drop one")
    sample = frame.iloc[:1] if isinstance(frame, pd.DataFrame) else frame._meta
    positional = isinstance(sample.index, pd.RangeIndex) and sample.index.name is None
    if not isinstance(frame, pd.DataFrame):
        return DaskPlan(*_graph_of(frame), positional)
    classes = register_classes(frame, "the DataFrame")
    frozen = freeze(frame)  # a copy would share the lists and dicts in its cells
    return PandasPlan(pickle.loads(frozen), len(frozen) if len(frame) else 0, classes, positional)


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
