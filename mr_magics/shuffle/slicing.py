"""Cuts a frame by bytes, however uneven its rows are."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.shuffle.ordering import Rows


def _value_sizes(column: pl.Series) -> Rows:
    if isinstance(column.dtype, pl.Struct):
        return row_sizes(column.struct.unnest())
    if column.dtype == pl.String:
        return column.str.len_bytes().fill_null(0).to_numpy().astype(np.int64) + columns.VIEW_BYTES
    if column.dtype == pl.Binary:
        return column.bin.size().fill_null(0).to_numpy().astype(np.int64) + columns.VIEW_BYTES
    if isinstance(column.dtype, pl.List):
        lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
        return lengths * (int(column.estimated_size()) // max(1, int(lengths.sum())) + columns.VIEW_BYTES)
    return np.full(len(column), 8)


def row_sizes(frame: pl.DataFrame) -> Rows:
    return sum(map(_value_sizes, frame), start=np.zeros(frame.height, dtype=np.int64))


def boundaries(sizes: Rows, size: int) -> list[int]:
    """The first row of each slice, and then the number of rows."""
    slice_of_row = (np.cumsum(sizes) - sizes) // size
    return [0, *(np.flatnonzero(np.diff(slice_of_row)) + 1).tolist(), len(sizes)]


def slices(frame: pl.DataFrame, size: int) -> Iterator[pl.DataFrame]:
    """Slices that exceed `size` by at most their last row. One at a time, as a slice may copy its text."""
    if columns.size_of(frame) > size:
        yield from (frame[start:end] for start, end in pairwise(boundaries(row_sizes(frame), size)))
    elif frame.height:
        yield frame
