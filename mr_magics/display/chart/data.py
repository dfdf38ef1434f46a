"""From a DataFrame to what a chart draws: which columns, which rows, in which series, and what was cut."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mr_magics.core.errors import UsageError, brief
from mr_magics.core.text import counted, dotted, printable
from mr_magics.display.chart.axis import Scale, is_beyond_floats, is_numeric, labels_of, scale_of, time_text
from mr_magics.handle import Job

Array = np.ndarray[Any, Any]

MOST_SERIES = 16
_MOST_BAR_WIDTHS = 400  # on a time axis; past that, a bar would be too thin to see
_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_TIME_STEPS = (1000, 10_000, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)


@dataclass(frozen=True)
class Series:
    name: str
    points: list[int]  # the place of each value in the chart's `labels`
    values: list[float | None]


@dataclass(frozen=True)
class ChartData:
    kind: str
    title: str
    cut: str
    x_name: str
    y_name: str
    color_name: str
    labels: list[str]
    series: list[Series]
    scale: Scale | None = None  # where each label stands; without one, they are evenly spaced
    are_in_sequence: bool = False  # so that a reader can do without some of the labels
    bin_width: float | None = None
    names: list[str] | None = None  # of a scatter's dots


def frame_of(given: Any) -> pd.DataFrame:
    frame = given.df if isinstance(given, Job) else given
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if not isinstance(frame, pd.DataFrame):
        raise UsageError(f"a chart takes a pandas DataFrame or a Job, not a {type(given).__name__}")
    if not frame.columns.is_unique or frame.columns.empty:
        raise UsageError("a chart needs columns, each with a name of its own")
    return frame


def chart_data(
    kind: str,
    frame: pd.DataFrame,
    x: Hashable,
    ys: list[Hashable],
    color: Hashable,
    title: str | None,
    limit: int,
) -> ChartData:
    table = _Table(kind, frame, x, ys, color)
    draw = {"pie": _slices, "hist": _bins, "line": _line, "scatter": _dots}.get(kind, _bars)
    data = table.chart([], [], "no rows") if frame.empty else draw(table, limit)
    return data if title is None else replace(data, title=printable(title))


# Which columns


class _Table:
    """The chosen columns. Each of `groups` is a series: its name, its rows, and the numbers of all rows."""

    def __init__(
        self, kind: str, frame: pd.DataFrame, x: Hashable, ys: list[Hashable], color: Hashable
    ) -> None:
        self.kind, may_guess = kind, color is None
        color = None if color is False else color
        if color is not None and (kind == "pie" or ys[1:]):
            raise UsageError("a pie takes no color" if kind == "pie" else "give color or several y, not both")
        if kind != "hist":
            ys = ys or [_last_numeric(frame, [x, color])]
        elif x is None:
            x, ys = ys[0] if ys else _last_numeric(frame, [color]), ys[1:]
        spare = [name for name in frame.columns if name not in (x, color, *ys)]
        if may_guess and len(frame.columns) == 3 and len(ys) == 1 and kind not in ("pie", "hist"):
            x, color = _guess_color(kind, frame, x, spare)
        if x is None and spare:
            scales = (name for name in spare if kind == "scatter" and scale_of(frame[name]))
            x = next(scales, spare[0])
        self.x = frame.index.to_series() if x is None else frame[x]
        self.spare = next((frame[name] for name in spare if name not in (x, color)), None)
        self.x_name = printable(str(x if x is not None else frame.index.name or "row"))
        self.y_name = printable(", ".join(map(str, ys))) or "rows"
        self.color_name = "" if color is None else printable(str(color))
        numbers = {printable(str(name)): _numbers(frame[name]) for name in ys} or {
            "rows": np.ones(len(frame))
        }
        self.groups, self._cut = (
            [(name, np.arange(len(frame)), values) for name, values in numbers.items()],
            "",
        )
        if color is not None and not frame.empty:
            self._split(frame[color], numbers.popitem()[1])
        self.rows = np.unique(np.concatenate([rows for _, rows, _ in self.groups]))

    def chart(self, labels: list[str], series: list[Series], cut: str, **facts: Any) -> ChartData:
        title = f"{self.y_name} by {self.x_name}" + (f" and {self.color_name}" if self.color_name else "")
        names = self.x_name, self.y_name, self.color_name
        return ChartData(self.kind, title, dotted(self._cut, cut), *names, labels, series, **facts)

    def chart_of(
        self, groups: list[Array], keys: Array, scale: Scale | None, cut: str, **facts: Any
    ) -> ChartData:
        """Draws these rows of each series. Rows with the same key share a label, and keys give the order."""
        rows = np.concatenate(groups)
        distinct, firsts = np.unique(keys[rows], return_index=True)
        series = [
            Series(name, np.searchsorted(distinct, keys[some]).tolist(), _plain(values[some]))
            for (name, _, values), some in zip(self.groups, groups, strict=True)
        ]
        labelled = rows[firsts]
        return self.chart(
            labels_of(self.x.iloc[labelled]), series, cut, scale=scale and scale.of(labelled), **facts
        )

    def categories(self) -> Array:
        """Series share a label. Within one, each row has its own, even if it repeats."""
        if not self.color_name:
            return np.arange(len(self.x))
        codes, repeats = _codes(self.x), np.zeros(len(self.x), dtype=int)
        for _, rows, _ in self.groups:
            repeats[rows] = pd.Series(rows).groupby(codes[rows]).cumcount()
        return _codes(pd.Series(codes * len(codes) + repeats))

    def ordered_scale(self) -> Scale | None:
        """The scale of `x`, if every row has a place on it, and each series runs from left to right."""
        scale = scale_of(self.x)
        if not scale or not np.isfinite(scale.places).all():
            return None
        rises = all((np.diff(scale.places[rows]) >= 0).all() for _, rows, _ in self.groups)
        return scale if rises or (scale.is_time and self.kind == "line") else None

    def _split(self, colors: pd.Series[Any], values: Array) -> None:
        codes = _codes(colors)
        totals = np.bincount(codes, np.abs(np.nan_to_num(values)))
        kept = np.sort(np.argsort(-totals, kind="stable")[:MOST_SERIES])
        groups = [np.flatnonzero(codes == code) for code in kept]
        if is_numeric(colors) and colors.notna().all():
            groups.sort(key=lambda rows: colors.iloc[rows[0]])
        names = labels_of(colors.iloc[[rows[0] for rows in groups]])
        self.groups = [(name, rows, values) for name, rows in zip(names, groups, strict=True)]
        if len(kept) < len(totals):
            self._cut = f"the {len(kept)} largest of {len(totals):,} series"


def _codes(column: pd.Series[Any]) -> Array:
    """A number for each distinct value, in the order in which they appear."""
    return pd.factorize(column.map(repr) if column.dtype == object else column, use_na_sentinel=False)[0]


def _guess_color(
    kind: str, frame: pd.DataFrame, x: Hashable, spare: Sequence[Hashable]
) -> tuple[Hashable, Hashable]:
    """`x` and `color`, where a column of few values tells apart the rows that share an `x`."""
    for across, color in [(x, name) for name in spare] if x is not None else [spare[:2], spare[1::-1]]:
        if frame.empty or pd.api.types.is_float_dtype(frame[color]):
            continue
        xs, colors = _codes(frame[across]), _codes(frame[color])
        if not 0 < colors.max() < min(MOST_SERIES, len(frame) - 1):
            continue
        if kind == "scatter":
            if scale_of(frame[across]) and not is_numeric(frame[color]):
                return across, color
        elif xs.max() < len(frame) - 1 and not pd.Series(xs * MOST_SERIES + colors).duplicated().any():
            is_swapped = (
                x is None and kind == "line" and xs.max() < colors.max() and not scale_of(frame[across])
            )
            return (color, across) if is_swapped and scale_of(frame[color]) else (across, color)
    return x, None


def _last_numeric(frame: pd.DataFrame, taken: list[Hashable]) -> Hashable:
    names = [name for name in reversed(frame.columns) if name not in taken]
    numeric = [name for name in names if frame.empty or is_numeric(frame[name])]
    if not numeric:
        raise UsageError(
            f"a chart needs a column of numbers, and none of {', '.join(map(str, names or frame.columns))} "
            'is one; a schema such as "word, count:long" gives columns their types'
        )
    return next((name for name in numeric if frame[name].dtype != bool), numeric[0])


def _numbers(column: pd.Series[Any]) -> Array:
    if not is_numeric(column) and not column.empty:
        odd = next((value for value in column.dropna() if not isinstance(value, Real | Decimal)), None)
        raise UsageError(f"the chart column {column.name!r} must hold numbers, but has {brief(odd)}")
    if is_beyond_floats(column):
        raise UsageError(
            f"the chart column {column.name!r} has a number too large to draw; chart its logarithm"
        )
    return column.to_numpy(dtype=float, na_value=np.nan)


def _plain(numbers: Array) -> list[float | None]:
    return [
        None
        if not math.isfinite(number)
        else int(number)
        if number.is_integer() and abs(number) < 2**53
        else number
        for number in numbers.tolist()
    ]


# Which rows, for each kind


def _bars(table: _Table, limit: int) -> ChartData:
    keys, scale = table.categories(), table.ordered_scale()
    if scale and all((np.diff(scale.places[rows]) > 0).all() for _, rows, _ in table.groups):
        keys = scale.places
    else:
        scale = None
    kept = np.unique(keys[table.rows])[:limit]
    groups = [rows[keys[rows] <= kept[-1]] for _, rows, _ in table.groups]
    drawn = len(np.unique(np.concatenate(groups)))
    cut = f"the first {drawn:,} of {len(table.rows):,} rows" if drawn < len(table.rows) else ""
    gaps = np.diff(kept)
    shows_gaps = (
        scale
        and scale.is_time
        and table.kind == "bar"
        and len(gaps)
        and gaps.sum() < gaps.min() * _MOST_BAR_WIDTHS
    )
    return table.chart_of(groups, keys, scale if shows_gaps else None, cut, are_in_sequence=bool(scale))


def _slices(table: _Table, limit: int) -> ChartData:
    (name, rows, values), *others = table.groups
    if others:
        raise UsageError("a pie shows one column of numbers")
    if (values < 0).any():
        raise UsageError(f"a pie cannot show the negative numbers in {name!r}; a bar chart can")
    labels, sizes, cut = labels_of(table.x.iloc[:limit]), values[:limit], ""
    if len(rows) > limit:
        labels.append(f"{len(rows) - limit:,} others")
        sizes = np.append(sizes, np.nansum(values[limit:]))
        cut = f"the first {limit:,} of {len(rows):,} rows, and the others as one slice"
    return table.chart(labels, [Series(name, list(range(len(labels))), _plain(sizes))], cut)


def _line(table: _Table, limit: int) -> ChartData:
    scale = table.ordered_scale()
    keys = scale.places if scale else table.categories()
    room = limit // len(table.groups) if len(table.rows) > limit else limit
    groups = [
        _peaks(rows[np.argsort(keys[rows], kind="stable")], values, room) for _, rows, values in table.groups
    ]
    drawn = len(np.unique(np.concatenate(groups)))
    cut = f"{drawn:,} of {len(table.rows):,} rows: the least and greatest of each stretch"
    return table.chart_of(groups, keys, scale, cut if drawn < len(table.rows) else "", are_in_sequence=True)


def _peaks(rows: Array, values: Array, limit: int) -> Array:
    """The rows to draw. Taking every nth would lose the peaks."""
    if len(rows) <= limit:
        return rows
    places = {0, len(rows) - 1}
    for stretch in np.array_split(np.arange(len(rows)), max(1, (limit - 2) // 2)):
        if not np.isnan(some := values[rows[stretch]]).all():
            places |= {stretch[np.nanargmin(some)], stretch[np.nanargmax(some)]}
    return rows[sorted(places)]


def _dots(table: _Table, limit: int) -> ChartData:
    scale, share = scale_of(table.x), min(1, limit / len(table.rows))
    groups = []
    for _, rows, values in table.groups:
        measures = [values, scale.places] if scale else [values]
        rows = rows[np.all([np.isfinite(measure[rows]) for measure in measures], axis=0)]
        if share < 1 and len(rows):
            ends = [pick(measure[rows]) for measure in measures for pick in (np.argmin, np.argmax)]
            sample = np.random.default_rng(0).choice(len(rows), int(len(rows) * share), replace=False)
            rows = rows[np.union1d(sample[len(ends) :], ends)]
        groups.append(rows)
    drawn = np.unique(np.concatenate(groups))
    why = "a sample, with the extremes" if share < 1 else "the others lack a number"
    cut = f"{len(drawn):,} of {len(table.rows):,} rows: {why}" if len(drawn) < len(table.rows) else ""
    if not scale:
        return table.chart_of(groups, _codes(table.x), None, cut)
    names = None if table.spare is None else labels_of(table.spare.iloc[drawn])
    return table.chart_of(groups, np.arange(len(table.x)), scale, cut, names=names)


def _bins(table: _Table, limit: int) -> ChartData:
    is_number = is_numeric(table.x)
    scale = (None if is_number else scale_of(table.x)) or Scale(_numbers(table.x))
    known = scale.places[table.rows][np.isfinite(scale.places[table.rows])]
    unknown = len(table.rows) - len(known)
    cut = f"{counted(unknown, 'row')} with no {table.x_name} left out" if unknown else ""
    if not len(known):
        return table.chart([], [], cut)
    are_whole = not scale.is_time and bool((known == np.floor(known)).all())
    edges, step = _edges(known, min(limit, max(10, 2 * math.isqrt(len(known)))), scale.is_time, are_whole)
    series = []
    for name, rows, weights in table.groups:
        rows = rows[np.isfinite(scale.places[rows]) & np.isfinite(weights[rows])]
        bins = np.clip(np.searchsorted(edges, scale.places[rows], side="right") - 1, 0, len(edges) - 2)
        counts = np.bincount(bins, weights[rows], len(edges) - 1).astype(float)
        series.append(Series(name, list(range(len(counts))), _plain(counts)))
    if scale.is_time:
        labels = [f"from {time_text(edge)}" for edge in edges[:-1]]
    else:
        ends = [(low, high - are_whole) for low, high in pairwise(edges)]
        labels = ["–".join(dict.fromkeys(f"{end:,.15g}" for end in pair)) for pair in ends]
    if not step:
        return table.chart(labels, series, dotted(cut, "the ranges widen"), are_in_sequence=True)
    centres = replace(scale, places=edges[:-1] + (step - are_whole) / 2)
    return table.chart(labels, series, cut, scale=centres, bin_width=step)


def _edges(values: Array, most: int, is_time: bool, are_whole: bool) -> tuple[Array, float | None]:
    """Round ones, and the step between them. With a long tail, as of word counts, they go 1, 2, 5, 10..."""
    low, high = float(values.min()), float(values.max())
    rounds = [
        float(f"{digit}e{power}") for power in range(0 if are_whole else -300, 308) for digit in (1, 2, 5)
    ]
    steps = [*_TIME_STEPS, *(one for one in rounds if one > _TIME_STEPS[-1])] if is_time else rounds
    least = max((high - low) / max(1, most - 1), abs(high) * 1e-12) if high > low else 1
    step = next((one for one in steps if one >= least), steps[-1])
    first, last = math.floor(low / step), math.floor(high / step + 1e-9)
    edges = np.array([float(f"{place * step:.15g}") for place in range(first, last + 2)])
    least_positive = values[values > 0].min(initial=math.inf)
    if is_time or low < 0 or high < 100 * least_positive or (values < edges[1]).mean() < 0.8:
        return edges, step
    start, stop = np.searchsorted(rounds, [least_positive, high], side="right")
    widening = [*([0.0] if low == 0 else []), *rounds[max(0, start - 1) : stop + 1]]
    return (np.array(widening), None) if len(widening) <= most * 2 else (edges, step)
