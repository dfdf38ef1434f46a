from pathlib import Path

import pytest

from mr_magics.core.errors import UsageError
from mr_magics.magics.line import join_continued_magics, split, texts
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
        ("a  b c \\", ["a", "b", "c"]),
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


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (
            "%hadoop jar s.jar -files m.sh,\\\nr.sh\\\r\n  -input a \\ \n\t-o b\nx = 1\n",
            "%hadoop jar s.jar -files m.sh,r.sh  -input a \t-o b\n\n\n\nx = 1\n",
        ),
        ('if x:\n  job = %hadoop jar "a\\\nb"\n', 'if x:\n  job = %hadoop jar "ab"\n\n'),
        ("%hdfs ls \\\n\\\nbo\\\noks\n", "%hdfs ls books\n\n\n\n"),
        ("%hdfs ls C:\\data\\\nx = 1\n", None),
        ("x = 1 + \\\n2\n", None),
        ("%%writefile a.sh\n%hadoop a\\\nb\n", None),
    ],
)
def test_continued_lines_are_joined_as_a_shell_joins_them(cell, expected):
    assert "".join(join_continued_magics(cell.splitlines(keepends=True))) == (expected or cell)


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
