"""From a DataFrame to what a chart draws: labels, numbers, titles, and what was cut."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mr_magics.core.errors import UsageError, brief
from mr_magics.core.settings import parse_count
from mr_magics.core.text import printable
from mr_magics.display.chart import Columns, check_columns
from mr_magics.job import Job


@dataclass(frozen=True)
class ChartData:
    kind: str
    title: str
    cut: str
    x_name: str
    labels: list[str]
    positions: list[Any] | None  # for a line over numbers or times that are in order
    series: dict[str, list[float | None]]


def chart_data(kind: str, given: Any, x: Hashable, y: Columns, title: str | None, limit: int) -> ChartData:
    frame, limit = _frame_of(given), parse_count(limit)
    ys = y if isinstance(y, list) else [] if y is None else [y]
    check_columns([x, *ys], list(frame.columns))
    ys = ys or [_last_numeric(frame, x)]
    if x is None:
        x = next((name for name in frame.columns if name not in ys), None)
    labels = frame.index.to_series() if x is None else frame[x]
    numbers = {printable(str(name)): _numbers(frame[name]) for name in ys}
    x_name = printable(str(x if x is not None else frame.index.name or "row"))
    title = f"{', '.join(numbers)} by {x_name}" if title is None else printable(title)
    rows = _thinned(list(numbers.values()), limit) if kind == "line" else np.arange(min(len(frame), limit))
    names = [printable(str(label)) for label in labels.iloc[rows]]
    series = {name: [_plain(n) for n in values[rows]] for name, values in numbers.items()}
    cut = "" if len(frame) else "no rows"
    if len(rows) < len(frame):
        cut = f"{len(rows):,} of {len(frame):,} rows"
        cut = f"{cut}: the least and greatest of each stretch" if kind == "line" else f"the first {cut}"
    if kind == "pie":
        name, values = _slices(numbers)
        if len(rows) < len(frame):
            names.append(f"{len(frame) - len(rows):,} others")
            series[name].append(_plain(np.nansum(values[len(rows) :])))
            cut += ", and the others as one slice"
    positions = labels.iloc[rows].tolist() if kind == "line" and _is_a_scale(labels) else None
    return ChartData(kind, title, cut, x_name, names, positions, series)


def _frame_of(given: Any) -> pd.DataFrame:
    frame = given.df if isinstance(given, Job) else given
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if not isinstance(frame, pd.DataFrame):
        raise UsageError(f"a chart takes a pandas DataFrame or a Job, not a {type(given).__name__}")
    if not frame.columns.is_unique or frame.columns.empty:
        raise UsageError("a chart needs columns, each with a name of its own")
    return frame


def _is_numeric(column: pd.Series[Any]) -> bool:
    if column.dtype == object:
        return all(isinstance(value, Real | Decimal) for value in column.dropna())
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column)


def _last_numeric(frame: pd.DataFrame, x: Hashable) -> Hashable:
    names = [name for name in reversed(frame.columns) if name != x]
    numeric = [name for name in names if frame.empty or _is_numeric(frame[name])]
    if not numeric:
        raise UsageError(
            f"a chart needs a column of numbers, and none of {', '.join(map(str, frame.columns))} is one; "
            'a schema such as "word, count:long" gives columns their types'
        )
    return next((name for name in numeric if frame[name].dtype != bool), numeric[0])


def _numbers(column: pd.Series[Any]) -> np.ndarray[Any, Any]:
    if not _is_numeric(column) and not column.empty:
        odd = next((value for value in column.dropna() if not isinstance(value, Real | Decimal)), None)
        raise UsageError(f"the chart column {column.name!r} must hold numbers, but has {brief(odd)}")
    return column.to_numpy(dtype=float, na_value=np.nan)


def _plain(number: float) -> float | None:
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else float(number)


def _thinned(series: list[np.ndarray[Any, Any]], limit: int) -> np.ndarray[Any, Any]:
    """The rows to draw. Taking every nth would lose the peaks."""
    count = len(series[0])
    if count <= limit:
        return np.arange(count)
    rows = {0, count - 1}
    for stretch in np.array_split(np.arange(count), max(1, (limit - 2) // (2 * len(series)))):
        for values in (values[stretch] for values in series):
            if not np.isnan(values).all():
                rows |= {stretch[np.nanargmin(values)], stretch[np.nanargmax(values)]}
    return np.array(sorted(rows))


def _slices(numbers: dict[str, np.ndarray[Any, Any]]) -> tuple[str, np.ndarray[Any, Any]]:
    (name, values), *others = numbers.items()
    if others:
        raise UsageError("a pie shows one column of numbers")
    if (values < 0).any():
        raise UsageError(f"a pie cannot show the negative numbers in {name!r}; a bar chart can")
    return name, values


def _is_a_scale(labels: pd.Series[Any]) -> bool:
    kinds = ("integer", "floating", "mixed-integer-float", "datetime64", "datetime", "date")
    return pd.api.types.infer_dtype(labels, skipna=False) in kinds and labels.is_monotonic_increasing
