"""What a shuffle sorts by, and how it sorts and compares the rows of frames.

Grouping, `order_by`, secondary sort, joins and partitioners are all specs. Polars sorts a typed column
itself. Any other, such as one of pickles, needs a companion column of sort bytes to be sortable.
"""

from __future__ import annotations

import bisect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import numpy.typing as npt
import polars as pl

from mr_magics.core import columns
from mr_magics.core.columns import times
from mr_magics.shuffle.keys import reverse_order, sort_bytes

PARTITION = "partition"
_ROUGH_ROWS = 1000


@dataclass(frozen=True)
class SortColumn:
    name: str
    descending: bool = False


@dataclass(frozen=True)
class ShuffleSpec:
    """A stable sort by `order`, whose first `group` columns make a group. Other columns are payload.

    If the first column is `PARTITION`, its integer names each row's reducer; else key ranges do.
    """

    order: tuple[SortColumn, ...]
    group: int

    @property
    def grouping(self) -> tuple[SortColumn, ...]:
        return self.order[: self.group]

    @property
    def partitioned(self) -> bool:
        return self.order[0].name == PARTITION


BY_KEY = ShuffleSpec((SortColumn("key"),), group=1)

Order = Sequence[SortColumn]
Rows = npt.NDArray[np.int64]


def _companion(name: str) -> str:
    return f"{name}:order"


def _typed_leaves(column: pl.Series) -> list[pl.Series] | None:
    if not column.dtype.is_nested():
        return [] if column.dtype == pl.Null else [column]
    if times.is_time(column.dtype):
        return [column.struct[0]]
    if not columns.is_tuple(column.dtype) or column.has_nulls():
        return None
    leaves: list[pl.Series] = []
    for field in column.struct.unnest():
        if (inner := _typed_leaves(field)) is None:
            return None
        leaves += inner
    return leaves


def _with_companion(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    if _companion(name) in frame:
        return frame
    encoded = list(map(sort_bytes, columns.decode(frame[name])))
    return frame.hstack([pl.Series(_companion(name), encoded, dtype=pl.Binary)])


def sortable(frame: pl.DataFrame, order: Order) -> pl.DataFrame:
    for column in order:
        if _typed_leaves(frame[column.name]) is None:
            frame = _with_companion(frame, column.name)
    return frame


def leaves(frame: pl.DataFrame, name: str) -> list[pl.Series]:
    """The flat columns that order and group this column of a sortable frame."""
    if _companion(name) in frame:
        return [frame[_companion(name)]]
    return _typed_leaves(frame[name]) or []


def concat(frames: Sequence[pl.DataFrame], order: Order) -> pl.DataFrame:
    """One sortable frame, from frames whose columns may differ in kind."""
    for name in (column.name for column in order):
        if any(_companion(name) in frame for frame in frames):
            frames = [_with_companion(frame, name) for frame in frames]
    return sortable(columns.concat(frames), order)


def sort(frame: pl.DataFrame, order: Order) -> pl.DataFrame:
    """A stable sort of a sortable frame: Python's `sorted`, but with an order among all types of key.

    >>> pairs = columns.pair_frame(columns.encode(["b", 2, None, "b"]), columns.encode([1, 2, 3, 4]))
    >>> columns.decode_pairs(sort(sortable(pairs, BY_KEY.order), BY_KEY.order))
    [(None, 3), (2, 2), ('b', 1), ('b', 4)]
    """
    by = _deciding(frame, order)
    if not by or frame.height < 2:
        return frame
    rough = _rough_order(*by[0])
    if rough is None:
        return frame[_arg_sort(by)]
    return frame[rough.gather(_arg_sort([(leaf.gather(rough), descending) for leaf, descending in by]))]


def first(frame: pl.DataFrame, order: Order, count: int) -> pl.DataFrame:
    """The first rows of `sort`. Where a number leads, only those that can be among them are sorted."""
    for leaf, descending in _deciding(frame, order)[:1]:
        if leaf.dtype in (pl.Int64, pl.Float64) and not leaf.has_nulls() and 0 < count < frame.height // 2:
            numbers, place = leaf.to_numpy(), -count if descending else count - 1
            bound = np.partition(numbers, place)[place]
            frame = frame[np.flatnonzero(~(numbers < bound if descending else numbers > bound))]
    return sort(frame, order)[:count]


def _deciding(frame: pl.DataFrame, order: Order) -> list[tuple[pl.Series, bool]]:
    by = [(leaf, column.descending) for column in order for leaf in leaves(frame, column.name)]
    return [(leaf, descending) for leaf, descending in by if not _all_false(leaf)]


def _arg_sort(by: Sequence[tuple[pl.Series, bool]]) -> pl.Series:
    table = pl.DataFrame({str(i): leaf for i, (leaf, _) in enumerate(by)})
    descending = [descending for _, descending in by]
    rows = pl.arg_sort_by(table.columns, descending=descending, nulls_last=descending, maintain_order=True)
    return table.select(rows).to_series()


def _rough_order(leaf: pl.Series, descending: bool) -> pl.Series | None:
    """A stable order by the first bytes that differ, read as an integer.

    It changes no result. Integers sort ten times faster than text, and so does text that is nearly in order.
    """
    if leaf.dtype not in (pl.String, pl.Binary) or len(leaf) < _ROUGH_ROWS or leaf.has_nulls():
        return None
    data = leaf.cast(pl.Binary)
    shared = len(os.path.commonprefix([cast(bytes, data.min()), cast(bytes, data.max())]))  # noqa: RUF071
    sizes = data.bin.size()
    width, dtype = (8, pl.UInt64) if cast(int, sizes.max()) - shared <= 12 else (16, pl.UInt128)
    heads = data.bin.slice(shared, width)
    if cast(int, sizes.min()) - shared < width:
        heads = (heads + pl.Series([bytes(width)])).bin.slice(0, width)
    return _arg_sort([(heads.bin.reinterpret(dtype=dtype, endianness="big"), descending)])


def _all_false(leaf: pl.Series) -> bool:
    return leaf.dtype == pl.Boolean and not leaf.has_nulls() and not leaf.any()


def group_starts(frame: pl.DataFrame, grouping: Order) -> Rows:
    """The first row of each group in a sorted frame.

    >>> group_starts(pl.DataFrame({"key": ["a", "a", "b", "c", "c"]}), BY_KEY.grouping).tolist()
    [0, 2, 3]
    """
    starts = np.zeros(frame.height, dtype=bool)
    starts[0] = True
    for column in grouping:
        for leaf in leaves(frame, column.name):
            starts[1:] |= leaf[1:].ne_missing(leaf[:-1]).to_numpy()
    return np.flatnonzero(starts)


def _directed(encoded: bytes, column: SortColumn) -> bytes:
    return reverse_order(encoded) if column.descending else encoded


def row_key(frame: pl.DataFrame, row: int, order: Order) -> bytes:
    """Bytes that compare as the row does, with rows of any frame."""
    return b"".join(
        _directed(sort_bytes(columns.value_at(frame[column.name], row)), column) for column in order
    )


def row_keys(frame: pl.DataFrame, rows: Rows, order: Order) -> list[bytes]:
    parts = [
        [_directed(sort_bytes(value), column) for value in columns.decode(frame[column.name].gather(rows))]
        for column in order
    ]
    return list(map(b"".join, zip(*parts, strict=True)))


def rows_before(frame: pl.DataFrame, bound: bytes, order: Order, *, inclusive: bool = False) -> int:
    """How many rows of a sorted frame come before the bound.

    >>> rows_before(pl.DataFrame({"key": [1, 5, 5, 9]}), sort_bytes(5), BY_KEY.order, inclusive=True)
    3
    """
    search = bisect.bisect_right if inclusive else bisect.bisect_left
    return search(range(frame.height), bound, key=lambda row: row_key(frame, row, order))
