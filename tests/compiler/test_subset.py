"""What compiles, what fails a guard, and what leaves the whole function to the interpreter."""

import sys

import pytest

from mr_magics.compiler import compile_mapper, compile_reducer
from mr_magics.compiler.regex.charsets import WHITESPACE
from mr_magics.programs.python import PythonMapper, PythonReducer
from tests.compiler.harness import TEXT, cell, check_mapper, check_reducer

IMPORTS = "from itertools import combinations; from urllib.parse import unquote, urlparse, urlsplit"
EVERY_CHARACTER = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


def define(body, signature="mapper(key, line, context)", before=""):
    return f"{before}\ndef {signature}:\n" + "".join(f"    {line}\n" for line in body.splitlines())


@pytest.mark.parametrize(
    ("expression", "native", "guarded"),
    [
        ("int(line)", ["7", "-0", "+007", " 12 ", str(-(2**63))], [" 1_0", "٣", "", "1.0", str(2**63)]),
        ("float(line)", ["0.1", "-0.0", "1e400", "nan", ".5", "5e-324"], ["1_0", "１", "1,5"]),
        ("int(line) * int(line)", ["3037000499"], ["3037000500"]),
        ("(int(line) // -3, int(line) % -3, -7 // int(line))", ["7", "-7"], ["0"]),
        ("int(line) / 10", list(map(str, range(100))), [str(2**53 + 1)]),
        ("float(line) + 0.0", ["-0.0"], []),
        ("max(float(line), 1.0), float(line) < 1", ["nan", "2", "0"], []),
        ("int(line) == 2.0**53", [str(2**53)], [str(2**53 + 1)]),
        ("line[2], line[-1], line.split()[1]", ["é 😀"], ["ab", "abc"]),
        ("line.lower(), line.upper()", ["ΟΔΟΣ", "İß", "\ua7cb"], []),
        (r"re.findall(r'\bb', line)", ["“b” éb"], ["e\u0301b", "²b"]),
        ("bool(re.search('a$', line))", ["a", "a\nb"], ["a\n"]),
        ("re.findall('a?a|a?b', line)", ["ab"], []),
        (r"""re.match(r'(\S+)" (\w+)', line).groups()""", ['a" b', 'a"b" c', 'a" é'], ["none"]),
        (r"re.match(r'\[(.*?)\] (\d)', line).groups()", ["[a] 1", "[a] b] 1"], []),
        ("sum(map(int, line.split()))", ["1 2", ""], [f"{2**62} {2**62}"]),
        ("divmod(int(line), -7), divmod(1.5, int(line))", ["9", "-9"], ["0"]),
        ("['Jan', 'Feb'].index(line), line.split('e').index(line[0])", ["Feb"], ["Jan", "Mar"]),
        ("max(line.split(), key=len), min(line.split(), key=int)", ["10 9 11"], ["", "1 x"]),
        ("urlparse(line).netloc, unquote(urlsplit(line).path)", ["http://a/%C3%A9?b", ""], ["//[a"]),
        ("list(combinations(filter(None, line.split(',')), 2))", ["", "a", "a,,b,c,a"], []),
        ("{'a': 1, 'b': 2.5, 'c': None}[line]", ["a", "b", "c"], ["d"]),
    ],
)
def test_only_records_that_fail_a_guard_are_interpreted(expression, native, guarded):
    text = define(f"yield key, ({expression})", before=IMPORTS)
    assert check_mapper(text, native) == 0
    assert check_mapper(text, native + guarded + native) == len(guarded)


@pytest.mark.parametrize(
    "expression",
    [
        "len(line.split()), len(line.lower()), len(line.upper())",
        r"[len(re.findall(p, line)) for p in (r'\w+', r'[\s\d]', '(?i)[a-z]')]",
    ],
)
def test_every_character_is_treated_as_python_treats_it(expression):
    lines = ["x".join(EVERY_CHARACTER[i : i + 500]) for i in range(0, len(EVERY_CHARACTER), 500)]
    assert check_mapper(define(f"yield key, ({expression})"), lines) == 0
    assert "".join(filter(str.isspace, EVERY_CHARACTER)) == WHITESPACE


@pytest.mark.parametrize(
    "body",
    [
        "out = []\nfor w in line.split():\n    out.append((w, 1))\nout.extend([('n', 2)])\nreturn out",
        "import re\nfrom math import floor\nyield re.sub('a', '', line), floor(len(line) / 2)",
        "last = None\nfor w in line.split():\n    yield (last, w), 1\n    last = w",
        "n = 0\nfor w in line.split():\n    if w != 'b':\n        n += len(w)\nyield 'n', n",
        "for a in line:\n    yield a, 0\n    for b in line:\n        yield a, b\n    yield a, 0.5",
        "for w in re.findall('[a-zA-Z]+', line):\n    yield w.lower(), w",
        "for w in line.split():\n    yield w.upper(), 1",
        "try:\n    n = len(line)\nexcept ValueError as e:\n    print(e)\nelse:\n    yield n, 1",
        "for c in 'Ab':\n    if c in line:\n        break\nelse:\n    c = None\nyield c, 1",
        "for w in line:\n  for c in 'Ab':\n    if c == w:\n      break\n  else:\n    continue\n  yield w, c",
        "if DEBUG:\n    print(line)\nyield [line, 1], {'n': len(line), 'all': line.split()}",
    ],
)
def test_statements(body):
    assert check_mapper(define(body, "mapper(key, line)", "DEBUG = False"), ["A b Straße", "", "b"]) == 0


def test_the_context_gives_the_file_and_the_settings():
    text = define("if len(line) > int(context.conf['least']):\n    yield context.input_file, line")
    assert check_mapper(text, ["a", "abc"], {"least": "2"}) == 0


def test_records_may_be_dicts_tuples_and_missing():
    rows = [{"a": 1, "b": "x", "c": 0.5}, {"a": None, "b": None, "c": float("nan")}]
    body = "if line['a'] is not None or line['c'] != line['c']:\n    yield line.get('b') or '?', line"
    assert check_mapper(define(body), rows) == 0
    assert check_mapper(define("yield line['a'] + 1, line.get('z')"), rows) == 1
    assert (
        check_mapper(define("a, (b, c) = line\nyield b, (a, c)"), [(1, ("x", {1})), (2, ("y", 2**70))]) == 0
    )


@pytest.mark.parametrize(
    ("before", "body", "note"),
    [
        ("", "yield line, 1\nprint(line)", "line 3: `print(line)` is not supported"),
        ("from random import random as len", "yield len(), 1", "line 3: `len()`"),
        ("n = 0", "global n\nn += 1", "line 3: `global n`"),
        ("seen = set()", "seen.add(line)", "line 3: `seen.add(line)`"),
        ("seen = {}", "seen[line] = 1", "`seen[line]` changes an object"),
        ("seen = []", "alias = seen\nalias += [line]", "line 4: `alias += [line]`"),
        ("bad = []", "try:\n    yield int(line), len(bad)\nexcept ValueError:\n    bad.append(1)", "line 6"),
        (
            "from collections import defaultdict\nD = defaultdict(int)",
            "yield D[line], 1",
            "may add to a defaultdict",
        ),
        ("def f(x):\n    return hash(x)", "yield f(line), 1", "line 2, in f: `hash(x)`"),
        ("def f(x):\n    return f(x[1:]) if x else 0", "yield f(line), 1", "is recursive"),
        ("", "ws = (w for w in line)\nyield list(ws), list(ws)", "is an iterator that is kept for later"),
        ("", "for w in line:\n    yield w, 1\n    break", "line 4: `break` leaves a loop early"),
        ("", "s = ''\nfor w in line:\n    s = w + s\nyield s, 1", "line 4: `s` carries a value"),
        ("", "t = 0\nfor w in line:\n    t += 0.1\nyield t, 1", "line 5: `t` carries a value"),
        ("", r"yield re.findall(r'(a)\1', line), 1", "has a pattern with a back-reference"),
        ("", r"yield re.findall(r'(?<!a)b', line), 1", "has a pattern with look-around"),
        (IMPORTS, "yield urlsplit(line) == ('', '', line, '', ''), 1", "is not supported for these types"),
        ("", "return line, 1", "returns something that is not a list of pairs"),
        ("", "yield line", "emits something that is not a pair"),
        ("", "yield {'a': line}, 1", "emits a key that is not"),
        (
            "",
            "out = []\nout.append((line, 1))\nif line:\n    return []\nreturn out",
            "`out.append((line, 1))`",
        ),
    ],
)
def test_an_obstacle_is_named_with_its_line(before, body, note):
    mapper = PythonMapper(cell(define(body, "mapper(key, line)", before))["mapper"])
    assert compile_mapper(mapper, TEXT) is mapper
    assert note in mapper.explain()


def test_without_types_the_syntax_decides_what_is_promised():
    def explain(body):
        return compile_mapper(PythonMapper(cell(define(body))["mapper"]), None).explain()

    assert explain("yield line[0].lower(), 1") == "compiled (where the types allow)"
    assert explain("line.sort()") == "interpreted (line 2: `line.sort()` is not supported)"


def test_hooks_leave_a_mapper_interpreted():
    mapper = PythonMapper(cell(define("yield line, 1"))["mapper"], init=lambda: None)
    assert compile_mapper(mapper, TEXT).explain() == "interpreted (it has hooks)"


VISITS = {
    "ann": [(9, "b"), (1, "z"), (9, "a"), (4000, "c")],
    "bo": [(2**62, "a"), (-(2**60), "a")],
    "cy": [(0, "")],
}


@pytest.mark.parametrize(
    "body",
    [
        "yield key, sorted(values)",
        "yield key, (max(values), len(set(values)))",
        "yield key, sum(t % 100 for t, _ in values) / len(values)",
        "for t, page in sorted(values, reverse=True)[:2]:\n    yield page, key",
        "n, last = 0, None\nfor t, _ in sorted(values):\n    if last is None or t - last > 99:\n        n += 1\n    last = t\nyield key, n",  # noqa: E501
    ],
)
def test_a_reducer_that_is_no_fold_runs_on_columns(body, monkeypatch):
    text = define(body, "reducer(key, values)")
    check_reducer(text, {"ann": [(1, None)], "bo": [(0.5, "a"), (2, "b")]})
    monkeypatch.delattr("mr_magics.programs.python.values_of")  # the interpreter cannot run now
    for grouped in (VISITS, {key: VISITS[key] for key in ("ann", "cy")}):
        assert check_reducer(text, grouped).explain().startswith("compiled")


def test_a_reducer_with_other_state_in_its_loop_says_so():
    body = "best = 0\nfor v in values:\n    if v > best:\n        best = v\nyield key, best"
    reducer = PythonReducer(cell(define(body, "reducer(key, values)"))["reducer"])
    assert "line 4: `best` carries a value" in compile_reducer(reducer).explain()
