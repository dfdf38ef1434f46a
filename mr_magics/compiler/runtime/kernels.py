"""The three ways to write a node's operation: as an expression, in Python, or as both by row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.compiler.ir import DTYPE_OF, INT, STR, Const, dtype_of
from mr_magics.compiler.runtime.lists import Column, Integers, Lists, as_series

_KIND_OF = {dtype: kind for kind, dtype in DTYPE_OF.items()}
_WORTH_DEDUPLICATING = 200


def expression(build: Callable[..., pl.Expr]) -> Callable[..., pl.Series]:
    """An operation written on expressions. Constants stay scalars."""

    @wraps(build)
    def operation(*args: Any, **options: Any) -> pl.Series:
        first, *others = (
            as_series(arg).alias(str(i)) for i, arg in enumerate(args) if isinstance(arg, Column)
        )
        constants = tuple(None if isinstance(arg, Column) else Const(arg) for arg in args)
        frame = first.to_frame().hstack(others) if others else first.to_frame()
        return frame.select(_built(build, constants, **options)).to_series()

    return operation


@lru_cache(maxsize=1024)
def _built(build: Callable[..., pl.Expr], constants: tuple[Const | None, ...], **options: Any) -> pl.Expr:
    inputs = (
        pl.lit(known.value, known.dtype) if known else pl.col(str(i)) for i, known in enumerate(constants)
    )
    return build(*inputs, **options)


def is_null(column: pl.Series) -> pl.Series:
    return column.is_null()


def field(column: pl.Series, *, name: str) -> pl.Series:
    return column.struct.field(name)


def in_python(*args: Any, function: Callable[..., Any], gives: pl.DataType) -> Column:
    """Calls the function for each distinct row. An error, or a result of another type, gives a null."""
    varying = [arg for arg in args if isinstance(arg, Column)]
    only = varying[0] if len(varying) == 1 else None
    if isinstance(only, pl.Series) and only.dtype in (STR, INT) and len(only) >= _WORTH_DEDUPLICATING:
        distinct = only.unique()
        if len(distinct) * 2 < len(only):
            results = _call([distinct if arg is only else arg for arg in args], function, gives)
            rows = only.replace_strict(distinct, pl.Series(np.arange(len(distinct))))
            return results.gather(rows.to_numpy())
    return _call(args, function, gives)


def _call(args: Sequence[Any], function: Callable[..., Any], gives: pl.DataType) -> Column:
    def attempt(*row: Any) -> Any:
        try:
            return function(*row)
        except Exception:
            return None

    arguments = list(map(_python_values, args))
    try:
        results = list(map(function, *arguments))
    except Exception:
        results = list(map(attempt, *arguments))
    if isinstance(gives, pl.List):  # such a function fails only for a record that has bailed already
        lengths = np.array([len(items or ()) for items in results], np.int64)
        return Lists(_typed(list(chain.from_iterable(filter(None, results))), gives.inner), lengths)
    return _typed(results, gives)


def _python_values(arg: Any) -> Any:
    if isinstance(arg, Lists):
        return arg.to_python()
    return columns.decode(arg) if isinstance(arg, pl.Series) else repeat(arg)


def _typed(values: list[Any], dtype: Any) -> pl.Series:
    if isinstance(dtype, pl.Struct):
        width = len(dtype.fields)
        rows = [
            value if type(value) is tuple and len(value) == width else (None,) * width for value in values
        ]
        return columns.tuples([_typed([row[i] for row in rows], dtype.fields[i].dtype) for i in range(width)])
    if set(map(type, values)) <= {_KIND_OF[dtype], type(None)}:
        column = columns.of_type(values, _KIND_OF[dtype])
        if column.dtype == dtype:
            return column
    return pl.Series([value if dtype_of(value) == dtype else None for value in values], dtype=dtype)


def non_ascii_rows(text: pl.Series) -> Integers:
    return np.flatnonzero(_is_not_ascii(text).to_numpy())


@expression
def _is_not_ascii(text: pl.Expr) -> pl.Expr:
    return text.str.len_bytes().ne_missing(text.str.len_chars())


def patched(column: pl.Series, rows: Integers, replacements: pl.Series) -> pl.Series:
    order = np.arange(len(column))
    order[rows] = np.arange(len(column), len(column) + len(rows))
    return pl.concat([column, replacements]).gather(order)


def right_for_ascii(
    result: pl.Series, text: pl.Series, *args: Any, function: Callable[..., Any]
) -> pl.Series:
    """A native result, with Python's own wherever the text is not ASCII: the two know different Unicodes."""
    rows = non_ascii_rows(text)
    if not len(rows):
        return result
    exact = in_python(text.gather(rows), *args, function=function, gives=result.dtype)
    assert isinstance(exact, pl.Series)
    return patched(result, rows, exact)
