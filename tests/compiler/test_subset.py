"""What compiles, what fails a guard, and what leaves the whole function to the interpreter."""

import pytest

import mr_magics as mr
from tests.compiler.harness import cell, check_mapper, check_reducer, define


@pytest.mark.parametrize(
    ("expression", "native", "guarded"),
    [
        ("int(line)", ["7", "-0", "+007", " 12 ", "٣", str(-(2**63))], [" 1_0", "", "1.0", str(2**63)]),
        ("float(line)", ["0.1", "-0.0", "1e400", "nan", ".5", "5e-324", "1_0", "１"], ["1,5"]),
        ("int(line) * int(line)", ["3037000499"], ["3037000500"]),
        ("(int(line) // -3, int(line) % -3, -7 // int(line))", ["7", "-7"], ["0"]),
        ("int(line) / 10", list(map(str, range(100))), [str(2**53 + 1)]),
        ("float(line) + 0.0", ["-0.0"], []),
        ("max(float(line), 1.0), float(line) < 1", ["nan", "2", "0"], []),
        ("int(line) == 2.0**53", [str(2**53)], [str(2**53 + 1)]),
        ("line[2], line[-1], line.split()[1]", ["é 😀"], ["ab", "abc"]),
        ("line.lower(), line.upper()", ["ΟΔΟΣ", "İß", "\ua7cb"], ["\ud800"]),
        (r"re.findall(r'\bb', line)", ["“b” éb", "e\u0301b", "²b"], []),
        ("bool(re.search('a$', line))", ["a", "a\nb", "a\n"], []),
        (r"""re.match(r'(\S+)" (\w+)', line).groups()""", ['a" b', 'a"b" c', 'a" é'], ["none"]),
        ("sum(map(int, line.split()))", ["1 2", ""], [f"{2**62} {2**62}"]),
        ("['Jan', 'Feb'].index(line), line.split('e').index(line[0])", ["Feb"], ["Jan", "Mar"]),
        ("max(line.split(), key=len), min(line.split(), key=int)", ["10 9 11"], ["", "1 x"]),
        ("urlparse(line).netloc, unquote(urlsplit(line).path)", ["http://a/%C3%A9?b", ""], ["//[a"]),
        ("{'a': 1, 'b': 2.5, 'c': None}[line]", ["a", "b", "c"], ["d"]),
        ("sorted(map(float, line.split()))", ["2 1", "nan"], ["1 nan 0"]),
        ("len({float(w) for w in line.split()})", ["1 1.0 2"], ["nan nan"]),
        ("(a := line.split(), a if line == 'twice' else None)", ["once"], ["twice"]),
    ],
)
def test_only_records_that_fail_a_guard_are_interpreted(expression, native, guarded):
    text = define(f"yield key, ({expression})")
    assert check_mapper(text, native + guarded + native).interpreted == len(guarded)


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
        "s = ''\nfor w in line:\n    s = w + s\n    if w == 'b':\n        break\nyield s, 1",
        "import contextlib\nwith contextlib.suppress(ValueError):\n    yield int(line), 1",
        "if DEBUG:\n    print(line)\nyield [line, 1], {'n': len(line), 'all': line.split()}",
    ],
)
def test_statements(body):
    assert (
        check_mapper(define(body, "mapper(key, line)", "DEBUG = False"), ["A b Straße", "", "b"]).blames == {}
    )


@pytest.mark.parametrize(
    "body",
    [
        "d = dict.fromkeys(line)\nkeys = iter(d)\nd['new'] = 2\nyield 1, list(keys)",
        "d = dict.fromkeys(line)\nfor a, b in zip(line, d):\n    d[a * 2] = 1\nyield 1, d",
        "words = line.split()\nback = reversed(words)\nwords.append('x')\nyield 1, list(back)",
        "words = line.split()\nupper = map(str.upper, words)\nwords.append('x')\nyield 1, list(upper)",
        "try:\n    enumerate(line or None)\nexcept TypeError:\n    yield 0, 0",
        "items = (c for c in line or None)\nyield 1, 1",
        "items = (c + line for c in line)\nline = 'z'\nyield 1, list(items)",
        "d = dict.fromkeys(line, [])\nfor c in d:\n    d[c].append(c)\nyield 1, [len(v) for v in d.values()]",
        "for i in range(2):\n    x = y = {'a': 1, 'b': 2, 'c': 3}\n    y['a'] += 1\n    yield 1, x",
        "a = line[:2]\nb, c = a + 'x', a + 'y'\nyield (b + '1', b + '2'), (a, b, c)",
        "b = bool(line)\nyield 1, (b & b, b | 2, -b, b // 1, abs(b), max(b, 1), min(1, b), f'{b} {b:d}')",
    ],
)
def test_when_things_happen_and_what_they_share(body):
    check_mapper(define(body), ["a b c a", "", "é"])


@pytest.mark.parametrize(
    "constant",
    [
        "enum.StrEnum('E', {'A': 'a'}).A",
        "enum.IntEnum('E', {'A': 1}).A",
        "numpy.str_('a')",
        "numpy.float64(1)",
        "2**70",
        "'\\ud800'",
        "collections.OrderedDict(a=1)",
        "deque('a')",
        "datetime(2020, 1, 1, tzinfo=timezone(timedelta(0), 'named'))",
    ],
)
@pytest.mark.parametrize(
    "use", ["line == C, len(line) != C, [C] == [line]", "line in C", "C", "isinstance(C, int)"]
)
def test_a_constant_is_not_taken_for_the_plain_type_that_it_resembles(constant, use):
    check_mapper(
        define(f"yield 1, ({use})", before=f"import collections, enum, numpy\nC = {constant}"), ["a", "bc"]
    )


def test_a_numpy_number_can_be_a_threshold():
    before = "import numpy\nMEAN, TOP = numpy.float64(1.5), numpy.int64(3)"
    text = define("if MEAN < len(line) <= TOP:\n    yield line, 1", before=before)
    assert check_mapper(text, ["a", "bc", "defg"]).blames == {}


def test_a_long_chain_of_branches_compiles():
    branches = "".join(f"elif line == '{n}':\n    yield {n}, line\n" for n in range(200))
    assert check_mapper(define(f"if not line:\n    pass\n{branches}"), ["7", "199", "x"]).blames == {}


def test_a_long_chain_of_branches_runs_on_workers():
    branches = "".join(f"    elif key == '{n}':\n        yield {n}, sum(values)\n" for n in range(250))
    reducer = cell(f"def reducer(key, values):\n    if not key:\n        pass\n{branches}")["reducer"]
    job = mr.from_records(["7", "139", "7"]).map_reduce(mapper=lambda _, n: [(n, 1)], reducer=reducer).run()
    assert list(job.df.itertuples(index=False)) == [(139, 1), (7, 2)]


def test_the_environment_is_read_when_the_code_runs(monkeypatch):
    text = define("yield os.getenv('MARK'), (os.environ.get(line, 0), os.environ['MARK'])")
    for mark in "ab":
        monkeypatch.setenv("MARK", mark)
        assert check_mapper(text, ["MARK", "NO_MARK"]).blames == {}


def test_the_context_gives_the_file_and_the_settings():
    text = define("if len(line) > int(context.conf['least']):\n    yield context.input_file, line")
    assert check_mapper(text, ["a", "abc"], {"least": "2"}).blames == {}


def test_records_may_be_dicts_tuples_and_missing():
    rows = [{"a": 1, "b": "x", "c": 0.5}, {"a": None, "b": None, "c": float("nan")}]
    body = "if line['a'] is not None or line['c'] != line['c']:\n    yield line.get('b') or '?', line"
    assert check_mapper(define(body), rows).interpreted == 0
    assert check_mapper(define("yield line['a'] + 1, line.get('z')"), rows).interpreted == 1
    passed_on = [(1, ("x", {1})), (2, ("y", 2**70)), (3, ("z", range(2)))]
    assert check_mapper(define("a, (b, c) = line\nyield b, (a, c)"), passed_on).interpreted == 0


def test_a_branch_that_cannot_compile_costs_only_its_own_records(capsys):
    text = define("try:\n    yield int(line), 1\nexcept ValueError as error:\n    print(error)")
    assert check_mapper(text, ["1", "x", "2"]).blames == {"line 5: `error` is an exception": 1}
    assert capsys.readouterr().out.count("invalid literal") == 2  # once for the plain loop


@pytest.mark.parametrize(
    ("before", "body", "blame"),
    [
        ("", "yield line, 1\nprint(line)", "line 3: `print(line)` is not supported"),
        ("from os import getpid as len", "yield len(), 1", "line 3: `len()`"),
        ("def f(x):\n    return id(x) > 0", "yield f(line), 1", "line 2, in f: `id(x)`"),
        ("def f(x):\n    return f(x[1:]) if x else 0", "yield f(line), 1", "is recursive"),
        ("", "ws = (w for w in line)\nyield list(ws), list(ws)", "an iterator that has been used"),
        ("", r"yield re.findall(r'(a)?(?(1)b|c)', line), 1", "has a pattern with a condition"),
        ("", "yield re.findall(line, 'a'), 1", "needs an argument that is the same for every record"),
        ("", "yield line is line.strip(), 1", "depends on where Python keeps its objects"),
        ("", "a = []\nfor w in line:\n    a = [a]\nyield 1, a", "nests a container in itself"),
    ],
)
def test_an_obstacle_is_named_with_its_line(before, body, blame):
    [(found, count)] = check_mapper(define(body, "mapper(key, line)", before), ["a", "bc"]).blames.items()
    assert blame in found
    assert count == 2


VISITS = {
    "ann": [(9, "b"), (1, "z"), (9, "a"), (4000, "c")],
    "bo": [(2**62, "a"), (-(2**60), "a")],
    "cy": [(0, "")],
}


@pytest.mark.parametrize(
    "body",
    [
        "yield key, sorted(values)",
        "yield key, values",
        "yield key, (max(values), len(set(values)), values[0], values[::-1], (9, 'a') in values)",
        "yield key, sum(t % 100 for t, _ in values) / len(values)",
        "for t, page in sorted(values, reverse=True)[:2]:\n    yield page, key",
        "for a in values:\n    for b in values:\n        yield a, b",
        "rest = iter(values)\nfirst = next(rest)\nyield first, list(rest)",
        "values.append((0, key))\nyield key, values",
        "best = 0\nfor t, _ in values:\n    if t > best:\n        best = t\nyield key, best",
    ],
)
def test_reducers(body):
    text = define(body, "reducer(key, values)")
    assert check_reducer(text, VISITS).blames == {}
    check_reducer(text, {"ann": [(1, None)], "bo": [(0.5, "a"), (2, "b")]})


def test_a_change_to_a_value_is_seen_by_the_next_pass_over_the_values():
    text = define(
        "for v in values:\n    v.append(1)\nyield key, [len(v) for v in values]", "reducer(key, values)"
    )
    assert check_reducer(text, {"a": [[], [5]], "b": [[7]]}).blames == {}
