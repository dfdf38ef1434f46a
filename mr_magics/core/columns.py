"""Python values as a Polars column, and back, with no value or type changed.

The column's dtype says how to read it; a null is `None` at any depth.

    String, Int64, Float64, Boolean, Binary    str, int, float, bool, bytes
    List(inner)                                list
    Struct with fields "0", "1", ...           tuple
    Struct with fields ".name", ...            dict
    Struct with the one field "pickle"         anything else

A frame of pairs has the columns "key" and "value".
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, Literal

import polars as pl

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


def is_tuple(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name == "0"


def is_dict(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and dtype.fields[0].name.startswith(FIELD_PREFIX)


def is_plain(dtype: Any) -> bool:
    """Whether it holds only plain values, or tuples of them."""
    if is_tuple(dtype):
        return all(is_plain(field.dtype) for field in dtype.fields)
    return not dtype.is_nested()


def tuples(items: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(i): item for i, item in enumerate(items)}).to_struct()


def dicts(fields: Mapping[str, pl.Series]) -> pl.Series:
    return pl.DataFrame({FIELD_PREFIX + name: field for name, field in fields.items()}).to_struct()


def from_pickles(pickles: Sequence[bytes]) -> pl.Series:
    return pl.DataFrame({"pickle": pl.Series(pickles, dtype=pl.Binary)}).to_struct()


def pickled(values: Sequence[Any]) -> pl.Series:
    return from_pickles(list(map(freeze, values)))


def of_type(values: Sequence[Any], kind: type) -> pl.Series:
    """A column of values that are all exactly of this plain type, or `None`."""
    try:
        return pl.Series(values, dtype=PLAIN[kind])
    except (OverflowError, TypeError, UnicodeEncodeError):  # beyond 64 bits, or a lone surrogate
        return pickled(values)


def encode(values: Sequence[Any]) -> pl.Series:
    """The narrowest column that holds these values, chosen by exact type."""
    kinds = set(map(type, values))
    if kinds == {tuple} and len(set(map(len, values))) == 1 and 0 < len(values[0]) <= WIDEST_TUPLE:
        return tuples([encode(items) for items in zip(*values, strict=True)])
    if len(kinds) > 1:
        kinds.discard(type(None))
    if len(kinds) > 1 or not kinds <= PLAIN.keys():
        return pickled(values)
    return of_type(values, kinds.pop() if kinds else type(None))


def decode(column: pl.Series) -> list[Any]:
    """Fresh Python values."""
    dtype = column.dtype
    if isinstance(dtype, pl.List) and dtype.inner.is_nested():
        return [None if items is None else decode(items) for items in column]
    if not isinstance(dtype, pl.Struct):
        return column.to_list()
    fields = [decode(field) for field in column.struct.unnest()]
    if dtype == PICKLED:
        return [None if frozen is None else pickle.loads(frozen) for frozen in fields[0]]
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
    dtypes = {column.dtype for column in columns} - {pl.Null()}
    if len(dtypes) <= 1:
        return [column.cast(*dtypes) if dtypes and column.dtype == pl.Null else column for column in columns]
    if _same_shape(columns):
        items = [align(item) for item in zip(*(column.struct.unnest() for column in columns), strict=True)]
        names = columns[0].struct.fields
        return [
            pl.DataFrame(dict(zip(names, row, strict=True))).to_struct() for row in zip(*items, strict=True)
        ]
    return [column if column.dtype == PICKLED else pickled(decode(column)) for column in columns]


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
