"""A chart as a Plotly figure, with a clear background and greys that suit light and dark themes."""

from __future__ import annotations

import html
from collections import Counter
from typing import Any

import plotly.graph_objects as go

from mr_magics.core.text import shortened
from mr_magics.display import surface
from mr_magics.display.chart import fallback as chart_fallback
from mr_magics.display.chart.data import ChartData
from mr_magics.display.chart.fallback import PALETTE

_INK, _GRID, _CLEAR = "#7a818b", "rgba(128,128,128,0.2)", "rgba(0,0,0,0)"
_CONFIG = {"displaylogo": False, "showSendToCloud": False}
_LONGEST_LABEL = 40
_MOST_TICKS = 25


class Chart(go.Figure):  # type: ignore[misc]
    """A figure whose output also has HTML and text, for exports and terminals."""

    _drawn: ChartData | None = None

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if self._drawn is None:  # a copy
            super()._ipython_display_()
        elif surface.is_notebook():
            fallback = surface.bundle(chart_fallback.text(self._drawn), chart_fallback.html(self._drawn))
            display(fallback | self._repr_mimebundle_(config=dict(_CONFIG)), raw=True)
        else:
            print(chart_fallback.text(self._drawn))


def figure_of(data: ChartData) -> Chart:
    labels = _distinct([_literal(shortened(label, _LONGEST_LABEL)) for label in data.labels])
    traces = [_trace(data, labels, _literal(name), values) for name, values in data.series.items()]
    chart = Chart(traces, _layout(data))
    chart._drawn = data
    return chart


def _literal(text: str) -> str:
    """Plotly reads tags and entities in all text, and a pair of dollar signs as a formula."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _distinct(labels: list[str]) -> list[str]:
    """Plotly would merge rows with the same label, so a repeat gets an invisible mark."""
    seen: Counter[str] = Counter()
    distinct = []
    for label in labels:
        mark = f"{seen[label]:b}".replace("0", "\u200b").replace("1", "\u200c") if seen[label] else ""
        distinct.append((label or " ") + mark)
        seen[label] += 1
    return distinct


def _trace(data: ChartData, labels: list[str], name: str, values: list[float | None]) -> Any:
    shared: dict[str, Any] = {"name": name}
    if any(len(label) > _LONGEST_LABEL for label in data.labels):
        shared["hovertext"] = [_literal(shortened(label, 150)) for label in data.labels]
    if data.kind == "pie":
        style = {"sort": False, "direction": "clockwise", "hole": 0.4, "textposition": "inside"}
        return go.Pie(labels=labels, values=values, textinfo="label+percent", **style, **shared)
    if data.kind == "line":
        mode = "lines+markers" if len(labels) <= 60 else "lines"
        return go.Scatter(x=data.positions or labels, y=values, mode=mode, **shared)
    if data.kind == "barh":
        return go.Bar(x=values, y=labels, orientation="h", **shared)
    return go.Bar(x=labels, y=values, **shared)


def _layout(data: ChartData) -> dict[str, Any]:
    title: dict[str, Any] = {"text": _literal(data.title), "x": 0, "xref": "paper", "font": {"size": 15}}
    if data.cut:
        title["subtitle"] = {"text": data.cut}
    layout: dict[str, Any] = {
        "template": {"layout": {"colorway": PALETTE}},
        "title": title,
        "height": 360,
        "margin": {"l": 60, "r": 20, "t": 64 if data.cut else 48, "b": 48},
        "font": {"color": _INK, "family": "system-ui, sans-serif"},
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "modebar": {
            "bgcolor": _CLEAR,
            "color": _INK,
            "activecolor": PALETTE[0],
            "remove": ["select", "lasso"],
        },
        "showlegend": data.kind == "pie" or len(data.series) > 1,
    }
    if data.kind == "pie":
        return layout | {"width": 640, "legend": {"title": {"text": _literal(data.x_name)}}}
    labels = _axis(data.x_name) | {"showgrid": False, "zeroline": False}
    numbers = _axis(", ".join(data.series))
    if data.positions is None:
        labels["type"] = "category"  # or keys such as 404 and 007 would make a numeric axis
        labels["nticks"] = _MOST_TICKS if data.kind == "line" else len(data.labels) + 1
    elif len(data.positions) <= _MOST_TICKS and all(isinstance(x, int) for x in data.positions):
        labels |= {"tickvals": data.positions, "tickformat": "d"}  # no half years
    if data.kind == "barh":
        height = max(220, 120 + 20 * len(data.labels) * len(data.series))
        return layout | {"xaxis": numbers, "yaxis": labels | {"autorange": "reversed"}, "height": height}
    return layout | {"xaxis": labels, "yaxis": numbers}


def _axis(name: str) -> dict[str, Any]:
    title = {"text": _literal(name), "standoff": 10}
    return {
        "title": title,
        "automargin": True,
        "gridcolor": _GRID,
        "zerolinecolor": _GRID,
        "ticklabelstandoff": 4,
    }
