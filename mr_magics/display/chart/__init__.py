"""Charts of a result: `mr.chart.bar(df)`, `.barh`, `.line` and `.pie`. Each gives a Plotly figure.

`x` names the column of labels, by default the first. `y` names one or more columns of numbers, by
default the last numeric one. Rows keep their order. If there are over `limit`, the chart says what it cut.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mr_magics.core.errors import unknown_name

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

KINDS = ("bar", "barh", "line", "pie")
Columns = Hashable | list[Hashable] | None


def bar(
    df: Any, x: Hashable = None, y: Columns = None, *, title: str | None = None, limit: int = 100
) -> Figure:
    """An upright bar for each of the first `limit` rows."""
    return _draw("bar", df, x, y, title, limit)


def barh(
    df: Any, x: Hashable = None, y: Columns = None, *, title: str | None = None, limit: int = 50
) -> Figure:
    """A level bar for each of the first `limit` rows, from the top down. `x` is still the labels."""
    return _draw("barh", df, x, y, title, limit)


def line(
    df: Any, x: Hashable = None, y: Columns = None, *, title: str | None = None, limit: int = 2000
) -> Figure:
    """A line through the rows. Of more than `limit`, it keeps the least and the greatest of each stretch."""
    return _draw("line", df, x, y, title, limit)


def pie(
    df: Any, x: Hashable = None, y: Columns = None, *, title: str | None = None, limit: int = 15
) -> Figure:
    """A slice for each of the first `limit` rows, and one for all the others."""
    return _draw("pie", df, x, y, title, limit)


def check_columns(wanted: Iterable[Hashable], names: Sequence[Hashable]) -> None:
    for name in wanted:
        if name is not None and name not in names:
            raise unknown_name("chart column", str(name), map(str, names))


def _draw(kind: str, df: Any, x: Hashable, y: Columns, title: str | None, limit: int) -> Figure:
    from mr_magics.display.chart.data import chart_data
    from mr_magics.display.chart.figure import figure_of

    return figure_of(chart_data(kind, df, x, y, title, limit))
