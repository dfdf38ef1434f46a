"""A pandas or Dask DataFrame as input. Each row is a dict, and its key is the index."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from typing import Any

import cloudpickle
import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, InputPlan, RunAll, Split
from mr_magics.core.columns import as_dicts, can_name_fields
from mr_magics.core.errors import Failure, UsageError, brief
from mr_magics.core.pickling import freeze
from mr_magics.core.task import TaskContext
from mr_magics.core.text import repeated
from mr_magics.formats.read.memory.values import Pickles, pickled_shares, register_classes, shares
from mr_magics.storage.location import Location

_PARTITION_BYTES = 64 << 20  # stands in for a size that only computing the partition would tell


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
    if (text := _arrow_text(series)) is not None:
        return pl.Series(text)
    if dtype == "category" and not series.hasnans and len(dtype.categories) <= len(series):
        return _column(dtype.categories).gather(series.array.codes)
    return columns.encode(_items(series))


def _arrow_text(series: Any) -> Any:
    """As one array, if it is held so and has no missing value."""
    import pyarrow as pa

    if not _is_arrow_text(series.dtype):
        return None
    array = pa.array(series.array)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return None if array.null_count else array


def _is_arrow_text(dtype: Any) -> bool:
    return type(dtype).__name__ == "StringDtype" and dtype.storage.startswith("pyarrow")


class FrameBatch(Batch):
    """Some `rows` of the columns at these `places`. `part` gives a column, or for -1 the index."""

    has_columns = True

    def __init__(
        self, part: Callable[[int], Any], names: Sequence[Any], places: Sequence[int], rows: slice
    ) -> None:
        self._part, self._names, self._places, self._rows = part, names, places, rows

    def __len__(self) -> int:
        return int(self._rows.stop - self._rows.start)

    def _fields(self) -> dict[Any, Any]:
        return {self._names[place]: self._part(place).iloc[self._rows] for place in self._places}

    def keys(self) -> list[Any]:
        return _items(self._part(-1)[self._rows])

    def values(self) -> list[Any]:
        fields = self._fields()
        return as_dicts(list(fields), list(map(_items, fields.values())), len(self))

    def key_column(self) -> pl.Series:
        return _column(self._part(-1)[self._rows])

    def value_column(self) -> pl.Series:
        if not can_name_fields(list(fields := self._fields())):
            return columns.pickled(self.values())
        return columns.dicts({name: _column(series) for name, series in fields.items()})

    def field_columns(self) -> dict[str, Any] | None:
        if not can_name_fields(list(fields := self._fields())):
            return None
        return {name: _arrow_text(series) or _column(series) for name, series in fields.items()}

    def pair(self, row: int) -> tuple[Any, Any]:
        if len(self._places) == len(self._names):
            return super().pair(row)
        rows = slice(self._rows.start + row, self._rows.start + row + 1)
        return FrameBatch(self._part, self._names, range(len(self._names)), rows).pair(0)


def _batches(
    part: Callable[[int], Any], names: Sequence[Any], size: int, task: TaskContext
) -> Iterator[Batch]:
    places = [place for place, name in enumerate(names) if task.fields is None or name in task.fields]
    count, held = len(part(-1)), sum(part(place).nbytes for place in places)
    most = task.limits.chunk * size // max(1, held, 8 * count)
    for first, last, share in shares(count, size, most) if count else [(0, 0, size)]:
        batch = FrameBatch(part, names, places, slice(first, last))
        batch.size = share
        yield batch


def _part_of(frame: Any, place: int) -> Any:
    return frame.index if place < 0 else frame.iloc[:, place]


@dataclass(frozen=True)
class PandasSplit:
    parts: Pickles  # the names, the index, and then each column
    size: int
    file: None = None

    def read(self, task: TaskContext) -> Iterator[Batch]:
        return _batches(cache(self._part), self.parts[0], self.size, task)

    def _part(self, place: int) -> Any:
        import pandas as pd

        if place < 0:
            return self.parts[1]
        array = self.parts[place + 2]
        is_numpy = type(array) is pd.arrays.NumpyExtensionArray
        return pd.Series(array, dtype=array.dtype.numpy_dtype if is_numpy else array.dtype, copy=False)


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
        yield from _batches(cache(partial(_part_of, frame)), frame.columns.tolist(), self.size, task)


@dataclass(frozen=True, eq=False)
class PandasPlan:
    names: list[Any]
    index: Any
    fields: list[Any]
    size: int
    classes: frozenset[type]
    positional_keys: bool
    notes: tuple[str, ...] = ()

    def splits(self, split_size: int, run_all: RunAll, folder: Location | None = None) -> list[Split]:
        def cut(first: int, last: int) -> list[Any]:
            return [self.names, self.index[first:last], *(field[first:last] for field in self.fields)]

        found = pickled_shares(len(self.index), self.size, split_size, folder, cut)
        return [PandasSplit(parts, size) for parts, size in found]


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
    parts = [frame.index, *(series.array for _, series in frame.items())]
    are_flat = list(map(_is_flat, [frame.index.dtype, *frame.dtypes]))
    # A copy would share the lists and dicts in the cells, so the parts that may have any are pickled.
    objects = (
        frame.columns.tolist(),
        [part for part, is_flat in zip(parts, are_flat, strict=True) if not is_flat],
    )
    classes, frozen = register_classes(objects, "the DataFrame"), freeze(objects)
    names, copies = pickle.loads(frozen)
    index, *fields = (
        (part.copy(deep=True) if part is frame.index else part.copy()) if is_flat else copies.pop(0)
        for part, is_flat in zip(parts, are_flat, strict=True)
    )
    size = len(frozen) + len(frame) + sum(part.nbytes for part in compress(parts, are_flat))
    return PandasPlan(names, index, fields, size if len(frame) else 0, classes, positional)


def _is_flat(dtype: Any) -> bool:
    return (isinstance(dtype, np.dtype) and dtype.kind != "O") or _is_arrow_text(dtype)


_OPTIMIZE = """import cloudpickle, dask, sys
result, sys.stdout = sys.stdout.buffer, sys.stderr
dask.config.set({"dataframe.shuffle.method": "tasks"})
frame = cloudpickle.load(sys.stdin.buffer).optimize()
cloudpickle.dump((dict(frame.__dask_graph__()), frame.__dask_keys__()), result)"""


def _graph_of(frame: Any) -> tuple[dict[Any, Any], list[Any]]:
    optimized = frame.optimize()
    graph = dict(optimized.__dask_graph__())
    if any(hasattr(type(node), "client") for node in graph.values()):  # a future
        raise UsageError(
            "the Dask DataFrame is persisted on a cluster; give it without persist(), or write it to Parquet"
        )
    if not any("barrier-" in str(key) for key in graph):
        return graph, optimized.__dask_keys__()
    # Such a shuffle needs a scheduler or one disk. Only a setting asks for plain tasks in its place, and
    # that would change Dask for every thread of the kernel, so another process applies it.
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", _OPTIMIZE], input=cloudpickle.dumps(frame), env=variables, capture_output=True
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(
            f"cannot plan the shuffle of the Dask DataFrame ({reason}); write it to Parquet first"
        )
    planned: tuple[dict[Any, Any], list[Any]] = pickle.loads(done.stdout)
    if any("shuffle-barrier-" in str(key) for key in planned[0]):  # it was fixed when the frame was made
        raise UsageError(
            "the Dask DataFrame has a merge or shuffle that only its own cluster can run; make it with "
            'shuffle_method="tasks", or write it to Parquet'
        )
    return planned
