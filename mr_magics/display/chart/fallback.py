"""A chart without JavaScript: HTML for exports and viewers, and text for terminals."""

from __future__ import annotations

from mr_magics.core.text import and_more, columns, dotted, shortened
from mr_magics.display import markup as m
from mr_magics.display.chart.data import ChartData

PALETTE = [
    *(m.BLUE, "#e08a3d", m.GREEN, "#8d6fd8", m.RED, "#2aa198", "#d46aa8", "#a5a032"),
    *("#7fb0ee", "#b5763f", "#6cc38e", "#b39ce8", "#ec8f8b", "#5b7088", "#d9b44a", m.GREY),
]
_MOST_TEXT_ROWS, _TEXT_WIDTH = 50, 40


def text(data: ChartData) -> str:
    rows = _rows(data)
    lines = [(label, number, "█" * round(share * _TEXT_WIDTH)) for label, number, share, _ in rows]
    table, more = columns(lines[:_MOST_TEXT_ROWS], "<><"), and_more(len(rows) - _MOST_TEXT_ROWS)
    return "\n".join(filter(None, [dotted(data.title, data.cut), table, more]))


def html(data: ChartData) -> m.Html:
    top = m.heading([m.strong(data.title)], [m.muted(data.cut)])
    if data.kind == "line" and len(data.labels) > 1 and _all_values(data):
        return m.frame(top, _lines(data))
    bars = [
        m.row(
            m.div("width:25%;text-align:right", label),
            m.div(f"width:{share * 55:.1f}%;height:12px;background-color:{colour}"),
            number,
        )
        for label, number, share, colour in _rows(data)
    ]
    return m.frame(top, bars)


def _all_values(data: ChartData) -> list[float]:
    return [value for values in data.series.values() for value in values if value is not None]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"


def _rows(data: ChartData) -> list[tuple[str, str, float, str]]:
    """For each bar: its label, number, length and colour. A negative one is red."""
    largest, total = max(map(abs, _all_values(data)), default=0) or 1, sum(_all_values(data)) or 1
    rows = []
    for row, label in enumerate(data.labels):
        for place, (name, values) in enumerate(data.series.items()):
            value = values[row] or 0
            named = dotted(shortened(label, 40), len(data.series) > 1 and name)
            number = dotted(_number(values[row]), data.kind == "pie" and f"{value / total:.1%}")
            rows.append(
                (named, number, abs(value) / largest, m.RED if value < 0 else PALETTE[place % len(PALETTE)])
            )
    return rows


def _lines(data: ChartData) -> m.Html:
    low, high = min(_all_values(data)), max(_all_values(data))
    drawn, legend = [], []
    for place, (name, values) in enumerate(data.series.items()):
        colour = PALETTE[place % len(PALETTE)]
        points = " ".join(
            f"{x * 800:.0f},{195 - 190 * (value - low) / (high - low or 1):.0f}"
            for x, value in zip(_shares_across(data), values, strict=True)
            if value is not None
        )
        drawn.append(m.tag("polyline", points=points, fill="none", stroke=colour, stroke_width=2))
        legend.append(m.span(f"color:{colour}", name))
    scale = m.muted(f"from {_number(low)} to {_number(high)}")
    picture = m.tag("svg", drawn, viewBox="0 0 800 200", width="100%", role="img")
    ends = m.row(data.labels[0], m.div("flex:1;text-align:center", m.muted(data.x_name)), data.labels[-1])
    return m.joined([m.row(legend, scale), picture, ends])


def _shares_across(data: ChartData) -> list[float]:
    places = data.positions or []
    if not places or places[0] == places[-1]:
        places = list(range(len(data.labels)))
    return [(place - places[0]) / (places[-1] - places[0]) for place in places]
