from datetime import date
from decimal import Decimal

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
        ([2, 10, 1], False),
        (list("123"), False),
    ],
)
def test_a_line_has_a_scale_only_if_that_keeps_the_order(keys, is_scale):
    figure = mr.chart.line(pd.DataFrame({"key": keys, "value": [1, 2, 3]}))
    assert (figure.layout.xaxis.type != "category") == is_scale
    assert "<polyline" in fallback.html(figure._drawn)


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
    for kind in mr.chart.KINDS:
        figure = getattr(mr.chart, kind)(frame)
        assert "of 100,000 rows" in figure.layout.title.subtitle.text
        assert len(figure.to_json()) + len(fallback.html(figure._drawn)) < 60_000
    assert sum(mr.chart.pie(frame).data[0].values) == 100_006
    assert 54_321 in mr.chart.line(frame).data[0].x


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
        (lambda: mr.chart.bar([1, 2]), "not a list"),
    ],
)
def test_mistakes(draw, message):
    with pytest.raises(UsageError, match=message):
        draw()
