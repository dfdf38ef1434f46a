"""Python values as a Polars column, and back, with no value or type changed.

The column's dtype says how to read it; a null is `None` at any depth.

    String, Int64, Float64, Boolean, Binary    str, int, float, bool, bytes
    List(inner)                                list
    Struct with fields "0", "1", ...           tuple
    Struct with fields ".name", ...            dict
    Struct with "shapes [...]", ".name", ...   dicts whose names differ: see `Dicts`
    The Structs of `times`                     date, timedelta, datetime
    Struct with the one field "pickle"         anything else

A frame of pairs has the columns "key" and "value". In a frame of rows the keys, which read as `None`, have
the dtype `ROW_KEYS`.
"""

from __future__ import annotations

import graphlib
import json
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from types import NoneType
from typing import Any, Literal

import polars as pl

from mr_magics.core.columns import times
from mr_magics.core.pickling import freeze

PLAIN: dict[type, pl.DataType] = {
    str: pl.String(),
    int: pl.Int64(),
    float: pl.Float64(),
    bool: pl.Boolean(),
    bytes: pl.Binary(),
    type(None): pl.Null(),
}
PICKLED = pl.Struct({"pickle": pl.Binary})
FIELD_PREFIX = "."
WIDEST_TUPLE = 64
VIEW_BYTES = 16
EXACT_IN_A_FLOAT = 2**53
ROW_KEYS = pl.UInt8()
MOST_SHAPES = 1024

_SHAPES = "shapes "
_DEEPEST = 6
_SPARSEST = 16  # cells for each field that a dict really has
_UNFIT_IN_A_NAME = re.compile("[\0\ud800-\udfff]")


class RowKey:
    """The key of a dict that was emitted alone."""

    def __reduce__(self) -> str:
        return "ROW"


ROW = RowKey()
_FROZEN_ROW = freeze(ROW)


def row_keys(count: int) -> pl.Series:
    return nulls(count, ROW_KEYS)


def nulls(count: int, dtype: pl.DataType | None = None) -> pl.Series:
    return pl.Series(dtype=dtype or pl.Null()).clear(count)


def mixes_rows_and_pairs(keys: pl.Series) -> bool:
    return keys.dtype == PICKLED and (keys.struct.field("pickle") == pl.Series([_FROZEN_ROW])).any()


def is_tuple(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name == "0"


def is_dict(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name.startswith(FIELD_PREFIX)


def is_varied(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name.startswith(_SHAPES)


def can_name_fields(names: Sequence[Any]) -> bool:
    """Whether a dict with these keys can be a Struct."""
    return bool(names) and all(type(name) is str and not _UNFIT_IN_A_NAME.search(name) for name in names)


def is_plain(dtype: Any) -> bool:
    """Whether it holds only plain values and times, or tuples of them."""
    if is_tuple(dtype):
        return all(is_plain(field.dtype) for field in dtype.fields)
    return not dtype.is_nested() or times.is_time(dtype)


def holds_pickles(dtype: Any) -> bool:
    """At any depth."""
    inner = [field.dtype for field in getattr(dtype, "fields", ())] or [getattr(dtype, "inner", None)]
    return bool(dtype == PICKLED) or any(holds_pickles(one) for one in inner if one is not None)


def is_container(dtype: pl.DataType) -> bool:
    """Whether it says that the values are tuples, lists or dicts."""
    return dtype.is_nested() and dtype != PICKLED and not times.is_time(dtype)


def tuples(items: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(i): item for i, item in enumerate(items)}).to_struct()


def dicts(fields: Mapping[str, pl.Series]) -> pl.Series:
    return pl.DataFrame({FIELD_PREFIX + name: field for name, field in fields.items()}).to_struct()


def lists(items: pl.Series, counts: pl.Series) -> pl.Series:
    """Consecutive items as lists of these lengths. A null count gives `None`."""
    if not len(counts):
        return pl.Series(dtype=pl.List(items.dtype))
    sizes = counts.cast(pl.Int64).fill_null(0)
    whole = pl.lit(items.implode()).first()
    column = pl.select(whole.list.slice(pl.lit(sizes.cum_sum() - sizes), pl.lit(sizes))).to_series()
    return only_where(counts.is_not_null(), column) if counts.has_nulls() else column


def items_of(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """What `lists` takes."""
    return column.explode(empty_as_null=False, keep_nulls=False), column.list.len()


def only_where(mask: pl.Series, column: pl.Series) -> pl.Series:
    """Null elsewhere."""
    return column.gather(pl.select(pl.when(mask).then(pl.int_range(len(mask)))).to_series())


@dataclass(frozen=True, eq=False)
class Dicts:
    """A column of dicts, field by field. A field is null in the rows that lack it.

    A shape is the names of a dict, in their order. `index` has the number of each row's shape, or null for
    `None`. The column of dicts that differ begins with the index, whose name lists the shapes.
    """

    fields: dict[str, pl.Series]
    shapes: list[tuple[str, ...]]
    index: pl.Series

    @classmethod
    def of(cls, column: pl.Series) -> Dicts | None:
        """`None` unless its dtype is one of dicts."""
        if not (is_dict(column.dtype) or is_varied(column.dtype)):
            return None
        parts = column.struct.unnest().get_columns()
        index = parts.pop(0) if is_varied(column.dtype) else None
        fields = {part.name.removeprefix(FIELD_PREFIX): part for part in parts}
        if index is None:
            index = pl.zeros(len(column), pl.UInt16, eager=True)
            index = only_where(column.is_not_null(), index) if column.has_nulls() else index
            return cls(fields, [tuple(fields)], index)
        names, places = list(fields), json.loads(index.name.removeprefix(_SHAPES))
        return cls(fields, [tuple(names[place] for place in shape) for shape in places], index.alias(""))

    def column(self) -> pl.Series:
        if self.fields and self.shapes == [tuple(self.fields)] and not self.index.has_nulls():
            return dicts(self.fields)
        return self.varied()

    def varied(self) -> pl.Series:
        places = {name: place for place, name in enumerate(self.fields)}
        shapes = json.dumps(
            [[places[name] for name in shape] for shape in self.shapes], separators=(",", ":")
        )
        fields = {FIELD_PREFIX + name: field for name, field in self.fields.items()}
        return pl.DataFrame({_SHAPES + shapes: self.index.cast(pl.UInt16), **fields}).to_struct()

    def shapes_in_use(self) -> list[tuple[str, ...]]:
        """As first seen. A slice keeps the shapes and the fields of all its source."""
        if len(self.shapes) == 1:
            return self.shapes * (self.index.null_count() < len(self.index))
        return [self.shapes[number] for number in self.index.drop_nulls().unique(maintain_order=True)]

    def names(self) -> list[str]:
        """Those that some row has, as first seen."""
        return list(dict.fromkeys(chain.from_iterable(self.shapes_in_use())))

    def common_order(self) -> list[str] | None:
        """The names in an order that every row keeps to, if there is one."""
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(self.names(), ()))
        for earlier, later in {pair: None for shape in self.shapes_in_use() for pair in pairwise(shape)}:
            sorter.add(later, earlier)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError:
            return None

    def has(self, name: str) -> pl.Series:
        """For each row."""
        return pl.Series([name in shape for shape in self.shapes]).gather(self.index).fill_null(False)

    def decoded(self) -> list[Any]:
        values: list[Any] = [None] * len(self.index)
        groups = pl.DataFrame({"shape": self.index}).with_row_index().drop_nulls().group_by("shape")
        for number, rows in groups.agg("index").iter_rows():
            shape, picked = self.shapes[number], pl.Series(rows, dtype=pl.UInt32)
            fields = [decode(self.fields[name].gather(picked)) for name in shape]
            for row, record in zip(rows, as_dicts(shape, fields, len(rows)), strict=True):
                values[row] = record
        return values


def as_dicts(names: Sequence[Any], fields: Sequence[Sequence[Any]], count: int) -> list[Any]:
    rows = zip(*fields, strict=True) if fields else repeat((), count)
    return list(map(dict, map(zip, repeat(names), rows)))


def from_pickles(pickles: Sequence[bytes]) -> pl.Series:
    return pl.DataFrame({"pickle": pl.Series(pickles, dtype=pl.Binary)}).to_struct()


def pickled(values: Sequence[Any]) -> pl.Series:
    return from_pickles(list(map(freeze, values)))


def of_type(values: Sequence[Any], kind: type) -> pl.Series:
    """A column of values that are all exactly of this plain type, or `None`."""
    if kind is RowKey:
        return row_keys(len(values))
    try:
        return pl.Series(values, dtype=PLAIN[kind])
    except (OverflowError, TypeError, UnicodeEncodeError):  # beyond 64 bits, or a lone surrogate
        return pickled(values)


def encode(values: Sequence[Any]) -> pl.Series:
    """The narrowest column that holds these values, chosen by exact type.

    >>> encode([1, None]).dtype, encode([("be", 1)]).dtype
    (Int64, Struct({'0': String, '1': Int64}))
    >>> encode([1, True]).dtype == PICKLED  # as one typed column, True would come back as 1
    True
    """
    kinds = set(map(type, values))
    if kinds == {RowKey}:
        return row_keys(len(values))
    if kinds == {tuple} and len(set(map(len, values))) == 1 and 0 < len(values[0]) <= WIDEST_TUPLE:
        return tuples([encode(items) for items in zip(*values, strict=True)])
    if len(kinds) > 1:
        kinds.discard(type(None))
    if len(kinds) > 1 or not kinds <= PLAIN.keys():
        column = times.encode(values, *kinds) if len(kinds) == 1 and kinds <= times.KINDS else None
        return pickled(values) if column is None else column
    return of_type(values, kinds.pop() if kinds else type(None))


def encode_nested(values: Sequence[Any], depth: int = 0) -> pl.Series:
    """Like `encode`, but lists and dicts become columns too. A part that is held twice becomes two."""
    kinds = set(map(type, values))
    if depth < _DEEPEST and kinds - {NoneType} == {list}:
        items = encode_nested(list(chain.from_iterable(filter(None, values))), depth + 1)
        if items.dtype != PICKLED:
            return lists(items, pl.Series([value if value is None else len(value) for value in values]))
    if depth < _DEEPEST and kinds - {NoneType} == {dict} and (found := _dicts_of(values, depth + 1)):
        return found.column()
    return encode(values)


def is_too_sparse(names: int, rows: int, entries: int) -> bool:
    """Whether columns for dicts with so many entries in all would be nearly empty."""
    return names * rows > _SPARSEST * (entries + rows)


def _dicts_of(values: Sequence[Any], depth: int) -> Dicts | None:
    """`None` where the keys are data, and no names."""
    numbers: dict[tuple[str, ...], int] = {}
    index = [value if value is None else numbers.setdefault(tuple(value), len(numbers)) for value in values]
    keys = list(chain.from_iterable(numbers))
    if len(numbers) > MOST_SHAPES or (keys and not can_name_fields(keys)):
        return None
    names, filled = list(dict.fromkeys(keys)), [value or {} for value in values]
    if is_too_sparse(len(names), len(values), sum(map(len, filled))):
        return None
    fields = {name: encode_nested(list(map(dict.get, filled, repeat(name))), depth) for name in names}
    return Dicts(fields, list(numbers), pl.Series(index, dtype=pl.UInt16))


def decode(column: pl.Series) -> list[Any]:
    """Fresh Python values.

    >>> decode(encode([1, 2.0, ("be", [None]), 10**30]))
    [1, 2.0, ('be', [None]), 1000000000000000000000000000000]
    """
    dtype = column.dtype
    if isinstance(dtype, pl.List) and dtype.inner.is_nested():
        items, counts = items_of(column)
        flat, ends = decode(items), counts.fill_null(0).cum_sum().to_list()
        return [None if n is None else flat[end - n : end] for n, end in zip(counts, ends, strict=True)]
    if not isinstance(dtype, pl.Struct):
        return column.to_list()
    if times.is_time(dtype):
        return times.decode(column)
    if is_varied(dtype) and (found := Dicts.of(column)):
        return found.decoded()
    fields = [decode(field) for field in column.struct.unnest()]
    if dtype == PICKLED:
        return [None if data is None or data == _FROZEN_ROW else pickle.loads(data) for data in fields[0]]
    values: list[Any] = list(zip(*fields, strict=True))
    if is_dict(dtype):
        names = [field.name.removeprefix(FIELD_PREFIX) for field in dtype.fields]
        values = list(map(dict, map(zip, repeat(names), values)))
    if column.has_nulls():
        for row in column.is_null().arg_true():
            values[row] = None
    return values


def value_at(column: pl.Series, row: int) -> Any:
    return decode(column.slice(row, 1))[0] if column.dtype.is_nested() else column[row]


def pair_frame(keys: pl.Series, values: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"key": keys, "value": values})


def decode_pairs(frame: pl.DataFrame) -> list[tuple[Any, Any]]:
    return list(zip(decode(frame["key"]), decode(frame["value"]), strict=True))


def align(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """The same columns in one dtype. Where they differ in more than `None`, that is pickles."""
    dtypes = {column.dtype for column in columns}
    if ROW_KEYS in dtypes and len(dtypes) > 1:
        return align([pickled([ROW] * len(one)) if one.dtype == ROW_KEYS else one for one in columns])
    dtypes.discard(pl.Null())
    if len(dtypes) <= 1:
        return [column.cast(*dtypes) if dtypes and column.dtype == pl.Null else column for column in columns]
    if _same_shape(columns):
        items = [align(item) for item in zip(*(column.struct.unnest() for column in columns), strict=True)]
        names = columns[0].struct.fields
        return [
            pl.DataFrame(dict(zip(names, row, strict=True))).to_struct() for row in zip(*items, strict=True)
        ]
    if all(isinstance(dtype, pl.List) for dtype in dtypes) and (aligned := _aligned_lists(columns)):
        return aligned
    if all(is_dict(dtype) or is_varied(dtype) for dtype in dtypes) and (aligned := _aligned_dicts(columns)):
        return aligned
    return [column if column.dtype == PICKLED else pickled(decode(column)) for column in columns]


def _aligned_lists(columns: Sequence[pl.Series]) -> list[pl.Series] | None:
    parts = [items_of(one) if one.dtype != pl.Null else (one[:0], one.cast(pl.UInt32)) for one in columns]
    items = align([part for part, _ in parts])
    if items[0].dtype == PICKLED:
        return None
    return [lists(part, counts) for part, (_, counts) in zip(items, parts, strict=True)]


def _aligned_dicts(columns: Sequence[pl.Series]) -> list[pl.Series] | None:
    parts = [Dicts.of(one) or Dicts({}, [], one.cast(pl.UInt16)) for one in columns]
    shapes = list(dict.fromkeys(shape for part in parts for shape in part.shapes))
    names, numbers = dict.fromkeys(chain.from_iterable(shapes)), {shape: i for i, shape in enumerate(shapes)}
    if len(shapes) > MOST_SHAPES or len(names) > _SPARSEST * max(len(part.fields) for part in parts):
        return None
    fields = {
        name: align([part.fields.get(name, nulls(len(part.index))) for part in parts]) for name in names
    }
    return [
        Dicts(
            {name: field[place] for name, field in fields.items()},
            shapes,
            pl.Series([numbers[shape] for shape in part.shapes], dtype=pl.UInt16).gather(part.index),
        ).varied()
        for place, part in enumerate(parts)
    ]


def stacked(columns: Sequence[pl.Series]) -> pl.Series:
    return pl.concat(align(columns))


def _same_shape(columns: Sequence[pl.Series]) -> bool:
    """Tuples of one length, or dicts with the same names, whose items can be aligned one by one."""
    if not all(isinstance(column.dtype, pl.Struct) and not column.has_nulls() for column in columns):
        return False
    return len({tuple(column.struct.fields) for column in columns}) == 1


def align_frames(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    if all(frame.schema == frames[0].schema for frame in frames[1:]):
        return list(frames)
    names = frames[0].columns
    aligned = [align([frame[name] for frame in frames]) for name in names]
    return [pl.DataFrame(dict(zip(names, row, strict=True))) for row in zip(*aligned, strict=True)]


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    first, *others = align_frames(frames)
    stacked = first.clone()
    for frame in others:  # `pl.concat` would copy the text
        stacked.vstack(frame, in_place=True)
    return stacked


def _text_columns(dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_text_columns(field.dtype) for field in dtype.fields)  # type: ignore[arg-type,misc]
    return dtype in (pl.String, pl.Binary)


def size_of(frame: pl.DataFrame) -> int:
    """Bytes in memory. Polars leaves out the view that it keeps for each string."""
    views = sum(map(_text_columns, frame.dtypes))
    return int(frame.estimated_size()) + frame.height * (1 + views * VIEW_BYTES)


def to_bytes(frame: pl.DataFrame, compression: Literal["lz4", "uncompressed"] = "lz4") -> bytes:
    # The oldest layout has no string views, with which a struct's slice would carry all its source's text.
    layout = pl.CompatLevel.oldest()
    return frame.write_ipc_stream(None, compression=compression, compat_level=layout).getvalue()


def from_bytes(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)


def compact(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy that holds only its own text. A slice or a substring keeps all its source's alive."""
    return from_bytes(to_bytes(frame, "uncompressed"))
