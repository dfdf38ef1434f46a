from pathlib import Path

import pytest

from mr_magics.errors import UsageError
from mr_magics.magics.line import split, texts
from mr_magics.magics.mapreduce.options import parse

NAMES = {
    "p": "my data/x.txt",
    "n": 3,
    "folder": Path("in"),
    "paths": ["a", "b c"],
    "dash": "--take",
    "é": "e",
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("$p", ["my data/x.txt"]),
        (r"'{print $1}' part-{0,1} C:\t\new \d{3}", ["{print $1}", "part-{0,1}", r"C:\t\new", r"\d{3}"]),
        ("""'$p' "$p" x'$n'$n""", ["$p", "my data/x.txt", "x$n3"]),
        ("$folder/${n}rd $é", ["in/3rd", "e"]),
        ("$paths z", ["a", "b c", "z"]),
        (""""awk '{print $2}'" a$ $""", ["awk '{print $2}'", "a$", "$"]),
        ("a \\\n  b\\\r\n c \\", ["a", "b", "c"]),
        ('"" C:\\dir\\', ["", "C:\\dir\\"]),
        ("a#b #c # it's a comment", ["a#b", "#c"]),
    ],
)
def test_the_line_is_split_and_then_expanded(line, expected):
    assert texts(split(line, NAMES)) == expected


def test_the_notebook_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("n", "from the environment")
    monkeypatch.setenv("ONLY_THERE", "$n")
    assert texts(split("$n $ONLY_THERE", NAMES)) == ["3", "$n"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("a $typo", r"\$typo is not defined"), ("o'clock", "never closed"), ("x/$paths", "a list")],
)
def test_mistakes(line, message):
    with pytest.raises(UsageError, match=message):
        texts(split(line, NAMES))


def test_options_take_objects_and_may_stand_anywhere():
    line = "a --take=$n $paths -o out -D x=1 -Dy=$n --trace $dash --order_by 'k DESC' --args '--x 1' -- --odd"
    inputs, given = parse(split(line, NAMES))
    assert inputs == ["a", ["a", "b c"], "--take", "--odd"]
    assert given == {
        "take": 3,
        "output": "out",
        "conf": ["x=1", "y=3"],
        "trace": True,
        "order_by": "k DESC",
        "args": "--x 1",
    }
