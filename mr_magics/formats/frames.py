"""Rows of a pandas DataFrame as records: the index is the key, and the row a dict."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.errors import Failure
from mr_magics.formats.plan import Dtypes
from mr_magics.formats.records import as_dicts, can_name_fields
from mr_magics.task import Task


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


def dtypes_of(sample: Any) -> Dtypes | None:
    batch = FrameBatch(sample)
    return (batch.key_column().dtype, batch.value_column().dtype) if len(batch) else None


def _batches(frame: Any, size: int, task: Task) -> Iterator[Batch]:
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

    def read(self, task: Task) -> Iterator[Batch]:
        return _batches(pickle.loads(self.frozen), self.size, task)


@dataclass(frozen=True)
class DaskSplit:
    """A partition, as the pickled graph and key that compute it."""

    frozen: bytes
    size: int
    file: None = None

    def read(self, task: Task) -> Iterator[Batch]:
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
