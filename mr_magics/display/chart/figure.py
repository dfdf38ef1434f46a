"""A chart as a Plotly figure, laid out so that it can be read. Its greys suit light and dark themes."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import plotly.graph_objects as go

from mr_magics.core.text import dotted, shortened
from mr_magics.display import view
from mr_magics.display.chart import fallback
from mr_magics.display.chart.axis import Scale, abridged, time_text, width_of
from mr_magics.display.chart.data import ChartData, Series
from mr_magics.display.markup import AMBER

Options = dict[str, Any]

_INK, _GRID, _CLEAR = "#7a818b", "rgba(128,128,128,0.2)", "rgba(0,0,0,0)"
_CONFIG = {"displaylogo": False, "showSendToCloud": False}
_HEIGHT, _ROW, _LETTER = 360, 18, 7  # pixels
_PLOT_WIDTH = 480  # what a window of 1024 pixels leaves beside a side bar and a legend
_LEVEL_LABEL, _UPRIGHT_LABEL, _LEGEND_LABEL, _HOVER_LABEL = 36, 20, 24, 120  # letters
_MOST_UPRIGHT, _MOST_TICKS, _MOST_MARKERS, _MOST_ABREAST = 34, 12, 60, 150


class Chart(go.Figure):  # type: ignore[misc]
    """A figure whose output also has HTML and text, for exports and terminals."""

    _drawn: ChartData | None = None

    def marked(self, note: str) -> Chart:
        """With a warning under its title."""
        assert self._drawn
        self._drawn = replace(self._drawn, cut=dotted(note, self._drawn.cut))
        frame = _frame_layout(self._drawn)
        frame["title"]["subtitle"]["font"] = {"size": 14, "color": AMBER, "weight": "bold"}
        self.update_layout(title=frame["title"], margin_t=frame["margin"]["t"])
        return self

    def forms(self) -> view.Bundle:
        assert self._drawn
        forms = view.bundle(fallback.text(self._drawn), fallback.html(self._drawn))
        if not view.is_notebook():
            return forms
        return {**forms, **self._repr_mimebundle_(config=dict(_CONFIG))}

    def _ipython_display_(self) -> None:
        if self._drawn is None:  # a copy
            super()._ipython_display_()
        else:
            view.show_static(self.forms())


def figure_of(data: ChartData) -> Chart:
    is_level = data.kind == "barh" or (data.kind == "bar" and _is_crowded(data))
    fits = is_level or data.kind == "pie" or _fit_abreast(data.labels)
    shown = data.labels if data.scale else abridged(data.labels, _LEVEL_LABEL if fits else _UPRIGHT_LABEL)
    places = _places(data.scale) if data.scale else _distinct(shown)
    hover = data.names or (data.labels if shown != data.labels or data.bin_width else [])
    hover = [_literal(text) for text in abridged(hover, _HOVER_LABEL)]
    names = _distinct(abridged([series.name for series in data.series], _LEGEND_LABEL))
    traces = [
        _trace(data, series, [places[point] for point in series.points], is_level).update(
            name=name, hovertext=[hover[point] for point in series.points] if hover else None
        )
        for series, name in zip(data.series, names, strict=True)
    ]
    layout = _pie_layout(data) if data.kind == "pie" else _axes_layout(data, shown, places, is_level)
    chart = Chart(traces, _frame_layout(data) | layout)
    chart._drawn = data
    return chart


def _fit_abreast(labels: Sequence[str]) -> bool:
    return len(labels) * (max(map(width_of, labels), default=0) + 1) * _LETTER <= _PLOT_WIDTH


def _is_crowded(data: ChartData) -> bool:
    """Whether upright bars would leave some label unread."""
    if data.are_in_sequence or _fit_abreast(data.labels):
        return False
    return len(data.labels) > _MOST_UPRIGHT or max(map(width_of, data.labels)) > _UPRIGHT_LABEL


def _literal(text: str) -> str:
    """Plotly reads tags and entities in all text, and a pair of dollar signs as a formula."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _distinct(labels: Sequence[str]) -> list[str]:
    """Plotly would merge rows with the same label, so a repeat gets an invisible mark."""
    seen: Counter[str] = Counter()
    distinct = []
    for label in labels:
        mark = f"{seen[label]:b}".replace("0", "\u200b").replace("1", "\u2060") if seen[label] else ""
        distinct.append(_literal(label) + mark)
        seen[label] += 1
    return distinct


def _places(scale: Scale) -> list[Any]:
    if scale.is_time:
        return [time_text(place) for place in scale.places]
    return [
        int(place) if place.is_integer() and abs(place) < 2**53 else place for place in scale.places.tolist()
    ]


def _trace(data: ChartData, series: Series, places: list[Any], is_level: bool) -> Any:
    if data.kind == "pie":
        has_room = all(width_of(label) <= 10 for label in data.labels)
        style = {"sort": False, "direction": "clockwise", "hole": 0.4, "textposition": "inside"}
        text = {"textinfo": "label+percent" if has_room else "percent", "insidetextorientation": "horizontal"}
        return go.Pie(labels=places, values=series.values, **style, **text)
    if data.kind == "line":
        has_gaps = None in series.values  # a value between two gaps has no line to show it
        mode = "lines+markers" if len(places) <= _MOST_MARKERS or has_gaps else "lines"
        return go.Scatter(
            x=places, y=series.values, mode=mode, marker={"size": 6 if len(places) <= _MOST_MARKERS else 3}
        )
    if data.kind == "scatter":
        marker = {"size": 8, "opacity": 0.8} if len(data.labels) <= 200 else {"size": 4, "opacity": 0.55}
        return go.Scatter(x=places, y=series.values, mode="markers", marker=marker)
    if is_level:
        return go.Bar(x=series.values, y=places, orientation="h")
    return go.Bar(x=places, y=series.values, width=data.bin_width and data.bin_width * 0.94)


def _frame_layout(data: ChartData) -> Options:
    title: Options = {"text": _literal(data.title), "font": {"size": 15}, "x": 0.01, "y": 1, "yanchor": "top"}
    title["pad"] = {"t": 14}
    if data.cut:
        title["subtitle"] = {"text": _literal(data.cut)}
    legend_title = data.x_name if data.kind == "pie" else data.color_name
    return {
        "template": {"layout": {"colorway": fallback.PALETTE}},
        "title": title,
        "margin": {"l": 60, "r": 24, "t": 68 if data.cut else 48, "b": 48},
        "font": {"color": _INK, "family": "system-ui, sans-serif"},
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "modebar": {
            "bgcolor": _CLEAR,
            "color": _INK,
            "activecolor": fallback.PALETTE[0],
            "remove": ["select", "lasso"],
        },
        "showlegend": bool(legend_title) or len(data.series) > 1,
        "legend": {
            "title": {"text": _literal(shortened(legend_title, _LEGEND_LABEL))},
            "traceorder": "normal",
            "itemsizing": "constant",
        },
    }


def _pie_layout(data: ChartData) -> Options:
    """A slice that is too thin for legible text has none; the legend names them all."""
    height = max(_HEIGHT, 150 + 20 * len(data.labels))
    return {"width": 570, "height": height, "uniformtext": {"minsize": 11, "mode": "hide"}}


def _axes_layout(data: ChartData, shown: list[str], places: list[Any], is_level: bool) -> Options:
    is_stacked = data.kind == "hist" or (
        bool(data.color_name) and len(shown) * len(data.series) > _MOST_ABREAST
    )
    layout: Options = {"barmode": "relative" if is_stacked else "group"}
    least_height = 150 + 20 * len(data.series)  # for the legend
    values = fallback.all_values(data)
    numbers = _axis(data.y_name) | (_long_tail(data, data.y_name, values) or _number_ticks(values))
    labels = _axis(data.x_name) | {"showgrid": data.kind == "scatter", "zeroline": False}
    if data.scale:
        labels |= _scale_ticks(data, data.scale, places)
        return layout | {"xaxis": labels, "yaxis": numbers, "height": max(_HEIGHT, least_height)}
    # Keys such as 404 and 007 would else make a numeric axis.
    labels |= {
        "type": "category",
        "categoryorder": "array",
        "categoryarray": places if data.color_name else None,
    }
    if is_level:
        row = _ROW if is_stacked else max(_ROW, 8 * len(data.series) + 6)
        height = max(220, least_height, 130 + row * len(shown))
        labels |= {"autorange": "reversed", "dtick": 1}
        return layout | {"xaxis": numbers | {"nticks": 6}, "yaxis": labels, "height": height}
    every, angle = math.ceil(len(shown) / _MOST_UPRIGHT) or 1, -45 if len(shown) <= 25 else -90
    longest = max(map(width_of, shown), default=0)
    if _fit_abreast(shown):
        angle = 0
    elif data.are_in_sequence and longest <= 5 and (len(shown) > _MOST_UPRIGHT or "".join(shown).isdigit()):
        least = len(shown) * (longest + 2) * _LETTER / _PLOT_WIDTH
        every, angle = (
            next(step for power in range(9) for digit in (1, 2, 5) if (step := digit * 10**power) >= least),
            0,
        )
    below = round(longest * _LETTER * abs(math.sin(math.radians(angle))))
    labels |= {"dtick": every} | ({"autotickangles": [0, angle, -90]} if angle else {"tickangle": 0})
    return layout | {"xaxis": labels, "yaxis": numbers, "height": max(_HEIGHT + below, least_height)}


def _axis(name: str) -> Options:
    return {
        "title": {"text": _literal(shortened(name, 60)), "standoff": 10},
        "automargin": True,
        "gridcolor": _GRID,
        "zerolinecolor": _GRID,
        "ticklabelstandoff": 4,
    }


def _number_ticks(numbers: Sequence[float]) -> Options:
    """1,200,000 and 1999, never 1.2M or 1,999; and no halves between whole numbers."""
    largest = max(map(abs, numbers), default=1)
    if largest and not 1e-5 < largest < 1e15:
        return {"exponentformat": "e"}
    ticks: Options = {"exponentformat": "none", "separatethousands": bool(largest >= 10_000)}
    if largest <= 6 and all(isinstance(number, int) for number in numbers):
        ticks["dtick"] = 1
    return ticks


def _long_tail(data: ChartData, name: str, numbers: Sequence[float]) -> Options:
    """A log scale, where a few large numbers would crowd most dots against the axis."""
    if data.kind != "scatter" or not numbers or min(numbers) <= 0 or np.median(numbers) * 30 > max(numbers):
        return {}
    decades = math.log10(max(numbers)) - math.log10(min(numbers))
    title = _axis(f"{name} (log scale)")["title"]
    return _number_ticks(numbers) | {"type": "log", "dtick": math.ceil(decades / 6), "title": title}


def _scale_ticks(data: ChartData, scale: Scale, places: list[Any]) -> Options:
    distinct = np.unique(scale.places)
    if scale.is_time:
        ticks: Options = {"type": "date", "tickformat": scale.time_format or None, "nticks": 7}
        if scale.remark:
            ticks["title"] = _axis(f"{data.x_name} ({scale.remark})")["title"]
        if scale.time_format and not data.bin_width and _are_few_steps(distinct, 6):  # no ticks between days
            ticks["tickvals"] = [time_text(place) for place in distinct]
        return ticks
    if ticks := _long_tail(data, data.x_name, places):
        return ticks
    ticks = {"type": "linear", "nticks": 8 if max(map(abs, places), default=0) < 1e6 else 5} | _number_ticks(
        places
    )
    if data.kind == "line" and len(distinct) >= 5 and distinct[0] > 0:
        ratios = distinct[1:] / distinct[:-1]
        if ratios.min() >= 1.5 and ratios.prod() >= 100:
            values = sorted(set(places))[:: math.ceil(len(distinct) / _MOST_TICKS)]
            texts = [f"{value:,.15g}" if value >= 10_000 else f"{value:.15g}" for value in values]
            title = _axis(f"{data.x_name} (log scale)")["title"]
            return {"type": "log", "tickvals": values, "ticktext": texts, "title": title}
    if all(isinstance(place, int) for place in places) and len(distinct) and np.ptp(distinct) <= 7:
        ticks["dtick"] = 1
    return ticks


def _are_few_steps(places: np.ndarray[Any, Any], most: int) -> bool:
    return len(places) < 2 or bool(np.ptp(places) <= most * np.diff(places).min())
