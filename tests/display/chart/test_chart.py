import re
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.core.errors import UsageError
from mr_magics.display.chart import fallback

WORDS = pd.DataFrame({"word": ["plum", "fig", "pear"], "length": [4, 3, 4], "count": [5, 9, 2]})


def test_defaults_and_order():
    bar, barh, line, pie = (getattr(mr.chart, kind)(WORDS) for kind in ("bar", "barh", "line", "pie"))
    expected = ("plum", "fig", "pear"), (5, 9, 2)
    assert (bar.data[0].x, bar.data[0].y) == (line.data[0].x, line.data[0].y) == expected
    assert (barh.data[0].y, barh.data[0].x) == (pie.data[0].labels, pie.data[0].values) == expected
    assert barh.layout.yaxis.autorange == "reversed" and pie.data[0].sort is False
    titles = bar.layout.title.text, bar.layout.xaxis.title.text, bar.layout.yaxis.title.text
    assert titles == ("count by word", "word", "count")


def test_chosen_columns():
    figure = mr.chart.bar(WORDS, x="count", y=["length", "count"], title="Mine")
    assert [(one.name, one.x) for one in figure.data] == [
        (name, ("5", "9", "2")) for name in ("length", "count")
    ]
    assert mr.chart.bar(WORDS[["count", "word"]]).data[0].x == ("plum", "fig", "pear")
    assert mr.chart.bar(WORDS.set_index("word")["count"]).data[0].x == ("plum", "fig", "pear")


def test_each_row_is_a_category_of_its_own():
    keys, values = [404, "404", "007", None, (1, "a")], [Decimal("1.5"), 2**70, None, float("inf"), 1]
    figure = mr.chart.bar(pd.DataFrame({"key": keys, "value": values}, dtype=object))
    assert figure.layout.xaxis.type == "category" and len(set(figure.data[0].x)) == 5
    assert figure.data[0].y == (1.5, 2.0**70, None, None, 1)


@pytest.mark.parametrize(
    ("keys", "is_scale"),
    [
        ([1, 2, 10], True),
        ([date(2024, 1, day) for day in (1, 2, 9)], True),
        (["2024-01-01T05", "2024-01-01T06", "2024-01-01T23"], True),
        (["2024-01-01T05:00+02:00", "2024-01-01T05:00Z", "2024-01-01T06:00Z"], True),
        (["2024-01", "2024-02", "2024-13"], False),
        ([2, 10, 1], False),
        (list("123"), False),
    ],
)
def test_a_line_has_a_scale_only_if_that_keeps_the_order(keys, is_scale):
    figure = mr.chart.line(pd.DataFrame({"key": keys, "value": [1, 2, 3]}))
    assert (figure.layout.xaxis.type != "category") == is_scale
    assert "<polyline" in fallback.html(figure._drawn)


def chart_of(kind, keys):
    return getattr(mr.chart, kind)(pd.DataFrame({"key": keys, "n": range(1, len(keys) + 1)}))


def labels_in(figure):
    (trace,) = figure.data
    labels = trace.labels if trace.type == "pie" else trace.y if trace.orientation == "h" else trace.x
    return [re.sub("[\u200b\u2060]", "", label) for label in labels]


@pytest.mark.parametrize("kind", ["bar", "barh", "line", "pie"])
@pytest.mark.parametrize(
    "layout",
    [
        "https://www.example.com/shop/products/electronics/{}.html",
        "https://www.example.com/shop/products/{}/electronics/reviews?source=newsletter",
        "{} is what the server said, at some length, when it was asked",
        "x" * 100 + "{}" + "x" * 100,
    ],
)
def test_a_shortened_label_keeps_what_differs(kind, layout):
    labels = labels_in(chart_of(kind, [layout.format(number) for number in range(100, 112)]))
    assert all(str(number) in label and len(label) <= 36 for number, label in enumerate(labels, 100))


def test_bars_whose_labels_would_not_fit_lie_level_and_get_room():
    few, many = (chart_of("bar", [f"word{n}" for n in range(count)]) for count in (15, 100))
    assert (few.data[0].orientation, many.data[0].orientation) == (None, "h")
    assert many.layout.height > 100 * 16 and many.layout.yaxis.dtick == 1


def test_blanks_are_visible_and_apart():
    keys = pd.Series(["", " ", "  ", "a ", "\t", None, 1, "1"], dtype=object)
    assert labels_in(chart_of("bar", keys)) == ['""', '"␣"', '"␣␣"', "a␣", "\\t", "(null)", "1", '"1"']


def test_ticks_are_plain():
    packed = chart_of("line", [20240130, 20240131, 20240201])
    assert (packed.layout.xaxis.type, packed.layout.xaxis.tickformat) == ("date", "%Y%m%d")
    assert chart_of("line", [2**n for n in range(12)]).layout.xaxis.type == "log"
    assert chart_of("line", [1949, 1950, 1951]).layout.xaxis.dtick == 1
    ranked = pd.to_datetime(["2024-03-01", "2024-01-05"])
    assert labels_in(chart_of("bar", ranked)) == ["2024-03-01", "2024-01-05"]
    assert chart_of("bar", ranked[::-1]).layout.xaxis.type == "date"


@pytest.mark.parametrize("kind", ["bar", "line"])
def test_three_columns_give_a_series_for_each_value(kind):
    frame = pd.DataFrame({"hour": [0, 0, 1, 2, 2], "status": [404, 200, 200, 200, 404], "n": [1, 2, 3, 4, 5]})
    draw = getattr(mr.chart, kind)
    for figure in (draw(frame), draw(frame.assign(more="x"), color="status")):
        drawn = [(one.name, list(map(int, one.x)), one.y) for one in figure.data]
        assert drawn == [("200", [0, 1, 2], (2, 3, 4)), ("404", [0, 2], (1, 5))]
    assert len(draw(frame, color=False).data) == len(draw(WORDS).data) == 1


def test_a_histogram_counts_every_row_once():
    values = np.random.default_rng(1).normal(50, 10, 5000)
    (bars,) = mr.chart.hist(pd.DataFrame({"name": "x", "size": values})).data
    half = (bars.x[1] - bars.x[0]) / 2
    assert list(bars.y) == [((values >= x - half) & (values < x + half)).sum() for x in bars.x]
    assert sum(bars.y) == 5000
    (weighted,) = mr.chart.hist(WORDS, x="length", y="count").data
    assert (weighted.x, weighted.y) == ((3, 4), (9, 7))
    (tail,) = mr.chart.hist(pd.Series([10_000 // rank for rank in range(1, 5001)], name="count")).data
    assert (tail.x[:2], tail.y[0], sum(tail.y)) == (("2–4", "5–9"), 3000, 5000)


def test_a_scatter_takes_the_numbers_and_names_its_dots():
    (dots,) = mr.chart.scatter(WORDS).data
    assert (dots.x, dots.y, dots.hovertext) == ((4, 3, 4), (5, 9, 2), ("plum", "fig", "pear"))


@pytest.mark.parametrize("kind", mr.chart.KINDS)
def test_labels_stay_text(kind):
    figure = getattr(mr.chart, kind)(
        pd.DataFrame({"<i>k": ["<a href='x'>$a$ &lt;" * 5, "\udce9"], "<b>v": [1, 2]}, dtype=object)
    )
    assert not set("<$") & set(str(figure.to_dict()))
    assert not any(tag in fallback.html(figure._drawn) for tag in ("<a ", "<i>", "<b>"))
    assert figure.to_json().encode()


def test_a_cut_is_stated_and_keeps_what_matters():
    frame = pd.DataFrame({"key": range(100_000), "value": 1})
    frame.loc[54_321, "value"] = 7
    for kind in set(mr.chart.KINDS) - {"hist"}:
        figure = getattr(mr.chart, kind)(frame)
        assert "of 100,000 rows" in figure.layout.title.subtitle.text
        assert len(figure.to_json()) + len(fallback.html(figure._drawn)) < 60_000
    assert sum(mr.chart.pie(frame).data[0].values) == 100_006
    assert 54_321 in mr.chart.line(frame).data[0].x and 54_321 in mr.chart.scatter(frame).data[0].x


@pytest.mark.parametrize("kind", mr.chart.KINDS)
def test_no_rows(kind):
    drawn = getattr(mr.chart, kind)(pd.DataFrame({"key": [], "value": []}, dtype=object))._drawn
    assert "no rows" in fallback.text(drawn) and "no rows" in fallback.html(drawn)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: mr.chart.bar(WORDS, y="cuont"), "did you mean 'count'"),
        (lambda: mr.chart.bar(WORDS, y="word"), "must hold numbers, but has 'plum'"),
        (lambda: mr.chart.bar(WORDS[["word"]]), "needs a column of numbers"),
        (lambda: mr.chart.pie(WORDS.assign(count=-1)), "negative"),
        (lambda: mr.chart.line(WORDS, color="wrod"), "did you mean 'word'"),
        (lambda: mr.chart.pie(WORDS, color="length"), "takes no color"),
        (lambda: mr.chart.hist(WORDS, x="word"), "must hold numbers"),
        (lambda: mr.chart.bar([1, 2]), "not a list"),
    ],
)
def test_mistakes(draw, message):
    with pytest.raises(UsageError, match=message):
        draw()
