"""A chart without JavaScript: HTML for exports and viewers, and text for terminals."""

from __future__ import annotations

from mr_magics.core.text import and_more, columns, dotted
from mr_magics.display import markup as m
from mr_magics.display.chart.axis import abridged
from mr_magics.display.chart.data import ChartData

PALETTE = [
    *(m.BLUE, "#e08a3d", m.GREEN, "#8d6fd8", m.RED, "#2aa198", "#d46aa8", "#a5a032"),
    *("#7fb0ee", "#b5763f", "#6cc38e", "#b39ce8", "#ec8f8b", "#5b7088", "#d9b44a", m.GREY),
]
_MOST_TEXT_ROWS, _TEXT_WIDTH, _LABEL_WIDTH = 50, 40, 40


def text(data: ChartData) -> str:
    rows = _rows(data)
    lines = [(label, number, "█" * round(share * _TEXT_WIDTH)) for label, number, share, _ in rows]
    table, more = columns(lines[:_MOST_TEXT_ROWS], "<><"), and_more(len(rows) - _MOST_TEXT_ROWS)
    return "\n".join(filter(None, [dotted(data.title, data.cut), table, more]))


def html(data: ChartData) -> m.Html:
    top = m.heading([m.strong(data.title)], [m.muted(data.cut)])
    if data.kind in ("line", "scatter") and len(data.labels) > 1 and all_values(data):
        return m.frame(top, _plot(data))
    bars = [
        m.row(
            m.div("width:30%;text-align:right", label),
            m.div(f"width:{share * 50:.1f}%;height:12px;background-color:{colour}"),
            number,
        )
        for label, number, share, colour in _rows(data)
    ]
    return m.frame(top, bars)


def all_values(data: ChartData) -> list[float]:
    return [value for series in data.series for value in series.values if value is not None]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"


def _rows(data: ChartData) -> list[tuple[str, str, float, str]]:
    """For each bar: its label, number, length and colour. A negative one is red."""
    largest, total = max(map(abs, all_values(data)), default=0) or 1, sum(all_values(data)) or 1
    labels, rows = abridged(data.labels, _LABEL_WIDTH), []
    for place, series in enumerate(data.series):
        for point, given in zip(series.points, series.values, strict=True):
            value = given or 0
            named = dotted(labels[point], len(data.series) > 1 and series.name)
            number = dotted(_number(given), data.kind == "pie" and f"{value / total:.1%}")
            colour = m.RED if value < 0 else PALETTE[place % len(PALETTE)]
            rows.append((point, (named, number, abs(value) / largest, colour)))
    return [row for _, row in sorted(rows, key=lambda row: row[0])]


def _plot(data: ChartData) -> m.Html:
    low, high = min(all_values(data)), max(all_values(data))
    places = data.scale.places.tolist() if data.scale else list(range(len(data.labels)))
    left, right = min(places), max(places)
    drawn, legend = [], []
    for place, series in enumerate(data.series):
        colour = PALETTE[place % len(PALETTE)]
        points = [
            f"{5 + 790 * (places[point] - left) / (right - left or 1):.0f},"
            f"{195 - 190 * (value - low) / (high - low or 1):.0f}"
            for point, value in zip(series.points, series.values, strict=True)
            if value is not None
        ]
        if data.kind == "line":
            drawn.append(
                m.tag("polyline", points=" ".join(points), fill="none", stroke=colour, stroke_width=2)
            )
        else:
            dots = "".join(f"M{point}h0" for point in dict.fromkeys(points))
            drawn.append(m.tag("path", d=dots, stroke=colour, stroke_width=5, stroke_linecap="round"))
        legend.append(m.span(f"color:{colour}", series.name))
    scale = m.muted(f"from {_number(low)} to {_number(high)}")
    picture = m.tag("svg", drawn, viewBox="0 0 800 200", width="100%", role="img")
    first, last = abridged([data.labels[places.index(end)] for end in (left, right)], _LABEL_WIDTH)
    ends = m.row(first, m.div("flex:1;text-align:center", m.muted(data.x_name)), last)
    return m.joined([m.row(legend, scale, style="flex-wrap:wrap"), picture, ends])
