"""Tables as one pandas DataFrame. A column gets a native dtype only if that changes no value."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.formats.fieldtypes import FieldType
from mr_magics.formats.schema import PAIR, Schema

if TYPE_CHECKING:
    import pandas as pd


def to_pandas(tables: Iterable[pl.DataFrame], schema: Schema | None) -> pd.DataFrame:
    import pandas as pd

    schema = schema or PAIR
    filled = [table for table in tables if table.height]
    fields = {
        name: _series([table[name] for table in filled], kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    }
    return pd.DataFrame(fields, copy=False)


def _series(parts: list[pl.Series], kind: FieldType | None) -> pd.Series[Any]:
    import pandas as pd

    declared = kind.dtype if kind else None
    if not parts and kind and kind.name == "datetime":
        return pd.Series([], dtype="datetime64[us]")
    dtypes = {part.dtype for part in parts} - {pl.Null()}
    if len(dtypes) <= 1 and not any(dtype.is_nested() for dtype in dtypes):
        dtype = dtypes.pop() if dtypes else declared or pl.Null()
        column = pl.concat([part.cast(dtype) for part in parts] or [pl.Series(dtype=dtype)])
        return _plain_series(column, declared is not None)
    values = [value for part in parts for value in columns.decode(part)]
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and (only := kinds.pop()):
        if only in columns.PLAIN and not (column := columns.of_type(values, only)).dtype.is_nested():
            return _plain_series(column, declared is not None)
        if (native := _native_series(values, only)) is not None:
            return native
    return _objects(values)


def _objects(values: list[Any]) -> pd.Series[Any]:
    import pandas as pd

    return pd.Series(np.fromiter(values, object, len(values)), dtype=object, copy=False)


def _plain_series(column: pl.Series, declared: bool) -> pd.Series[Any]:
    """`None` stays `None`, except that a declared number or boolean gets pandas' nullable dtype."""
    import pandas as pd

    masked = {
        pl.Int64(): pd.arrays.IntegerArray,
        pl.Float64(): pd.arrays.FloatingArray,
        pl.Boolean(): pd.arrays.BooleanArray,
    }.get(column.dtype)
    if masked and not column.has_nulls():
        return pd.Series(column.to_numpy(writable=True), copy=False)
    if masked and declared:
        filled = column.fill_null(strategy="zero").to_numpy(writable=True)
        return pd.Series(masked(filled, column.is_null().to_numpy(writable=True)))
    text = pd.Series([""]).dtype  # object before pandas 3
    if column.dtype == pl.String and not column.has_nulls() and isinstance(text, pd.StringDtype):
        return pd.Series(text.__from_arrow__(column.to_arrow()))  # type: ignore[attr-defined]
    return _objects(column.to_list())


def _native_series(values: list[Any], kind: type) -> pd.Series[Any] | None:
    """Values of one type that NumPy or pandas holds exactly."""
    import pandas as pd

    if any(value is None for value in values):
        return None
    if issubclass(kind, np.number | np.bool_) and kind not in (np.timedelta64, np.float16):
        return pd.Series(np.array(values, kind))
    if kind is pd.Timestamp and len({(value.tz, value.unit) for value in values}) == 1:
        return pd.Series(values)
    if kind is dt.datetime and not any(value.tzinfo for value in values):
        return pd.Series(np.array(values, "datetime64[us]"))
    return None
