"""Charts of a result: `mr.chart.bar(df)`, `.barh`, `.line`, `.pie`, `.hist` and `.scatter`, by Plotly.

`x` names the column of labels, by default the first. `y` names one or more columns of numbers, by default
the last numeric one. `color` names a column whose values each get a series; of three columns such as
`hour, status, n` it is the middle one, unless it is `False`. If there are over `limit` rows, the chart
says what it cut.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mr_magics.core.errors import unknown_name
from mr_magics.core.settings import parse_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

KINDS = ("bar", "barh", "line", "pie", "hist", "scatter")
Columns = Hashable | list[Hashable] | None


def bar(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 100,
) -> Figure:
    """A bar for each of the first `limit` labels. They stand upright, unless their labels would not fit."""
    return _draw("bar", df, x, y, color, title, limit)


def barh(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 50,
) -> Figure:
    """A level bar for each of the first `limit` labels, from the top down. `x` is still the labels."""
    return _draw("barh", df, x, y, color, title, limit)


def line(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 2000,
) -> Figure:
    """A line through the rows. Of more than `limit`, it keeps the least and the greatest of each stretch."""
    return _draw("line", df, x, y, color, title, limit)


def pie(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 15,
) -> Figure:
    """A slice for each of the first `limit` rows, and one for all the others. It takes no `color`."""
    return _draw("pie", df, x, y, color, title, limit)


def hist(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 50,
) -> Figure:
    """How many rows fall in each of at most `limit` ranges of `x`, by default the last numeric column.

    Given both `x` and `y`, each row counts `y` times.
    """
    return _draw("hist", df, x, y, color, title, limit)


def scatter(
    df: Any,
    x: Hashable = None,
    y: Columns = None,
    *,
    color: Hashable = None,
    title: str | None = None,
    limit: int = 2000,
) -> Figure:
    """A dot for each row. `x` is by default the first column of numbers or times."""
    return _draw("scatter", df, x, y, color, title, limit)


def check_columns(wanted: Iterable[Hashable], names: Sequence[Hashable]) -> None:
    for name in wanted:
        if name is not None and name is not False and name not in names:
            raise unknown_name("chart column", str(name), map(str, names))


def _draw(
    kind: str, df: Any, x: Hashable, y: Columns, color: Hashable, title: str | None, limit: int
) -> Figure:
    from mr_magics.display.chart.data import chart_data, frame_of
    from mr_magics.display.chart.figure import figure_of

    frame, ys = frame_of(df), y if isinstance(y, list) else [] if y is None else [y]
    check_columns([x, *ys, color], list(frame.columns))
    return figure_of(chart_data(kind, frame, x, ys, color, title, parse_count(limit)))
