"""What is proved pure, and what changes a key. No job runs here."""

import os
import subprocess
import sys
import types

import pytest

from mr_magics.engine.reuse.fingerprint import fingerprint


def print_of(source, **names):
    namespace = {"__name__": "__main__", **names}
    exec(compile(source, "<cell>", "exec", dont_inherit=True), namespace)
    return fingerprint(namespace["f"])


PURE = [
    "import re\nWORD = re.compile('a+', re.I)\ndef f(k, v): return WORD.findall(v), re.sub('a', '', v)",
    "import os.path\ndef f(k, v, context): context.write(os.path.basename(v), 1)",
    "from os.path import splitext as f",
    "def f(k, v):\n import json, datetime as dt\n from math import log\n return json.loads(v)",
    "import time, datetime\ndef f(k, v): return time.strptime(v, '%Y'), datetime.datetime.fromisoformat(v)",
    "from collections import namedtuple, Counter\nP = namedtuple('P', 'x')\nf = lambda v: P(Counter(v))",
    "from dataclasses import dataclass, field\n@dataclass(frozen=True, order=True)\n"
    "class P:\n x: int | None\n y: list = field(default_factory=list)\ndef f(k, v): return P(v)",
    "from typing import NamedTuple\nclass P(NamedTuple):\n x: int = 0\ndef f(k, v): return P(v)",
    "import enum\nclass C(enum.Enum):\n RED = enum.auto()\ndef f(k, v): return C[v].name",
    "import functools\n@functools.lru_cache\ndef g(n): return n and g(n - 1)\nf = functools.partial(g, 1)",
    "from decimal import Decimal\nRATE = Decimal('1.1')\ndef f(k, v): return Decimal(v) * RATE",
    "import hashlib, string, operator\nT = str.maketrans('', '', string.digits)\n"
    "by = operator.itemgetter(1)\nf = lambda v: (hashlib.md5(v.translate(T)), by(v), map(str.lower, v))",
    "import numpy\nMEAN = numpy.mean([1, 2])\ndef f(k, v): return v > MEAN",
    "from zoneinfo import ZoneInfo\nOSLO = ZoneInfo('UTC')\ndef f(k, v): return v.astimezone(OSLO)",
    "import urllib.parse\ndef f(k, v): return urllib.parse.urlparse(v).path",
    "class T:\n def __init__(s): s.n = 1\n @property\n def m(s): return s.n\n"
    " def __call__(s, k, v): return s.m\nf = T()",
    "import sys\ndef f(k, v):\n try: int(v)\n"
    " except ValueError as e: print(type(e).__name__, file=sys.stderr)",
]
IMPURE = {
    "def f(k, v): return open(v).read()": "open",
    "import time\ndef f(k, v): return time.time()": "time.time",
    "from time import time as t\ndef g(): return [t() for _ in 'a']\ndef f(k, v): return g()": "time.time",
    "def f(k, v):\n import time\n return time.time()": "time",
    "def f(k, v):\n from os import getpid\n return getpid()": "os.getpid",
    "import time\ndef f(k, v, clock=time): return clock.time()": "time",
    "import time\nBY = {'a': [time.monotonic]}\ndef f(k, v): return BY[k][0]()": "time.monotonic",
    "import datetime as dt\ndef f(k, v): return dt.datetime.now()": ".now",
    "def f(k, v): return v.today()": ".today",
    "from datetime import datetime\nclock = datetime.now\ndef f(k, v): return clock()": "now",
    "import random\ndef f(k, v): return random.random()": "random.random",
    "from random import choice\ndef f(k, v): return choice(v)": "random.choice",
    "import random\nR = random.Random(1)\ndef f(k, v): return R.choice(v)": "random.Random",
    "import numpy as np\ndef f(k, v): return np.load(v)": "numpy.load",
    "import os\ndef f(k, v): return os.environ['A']": "environ",
    "import os\ndef f(k, v): return os.path.exists(v)": "path.exists",
    "import sys\ndef f(k, v): return sys.argv": "sys.argv",
    "import uuid\ndef f(k, v): return uuid.uuid4()": "uuid.uuid4",
    "import pathlib\nP = pathlib.Path('a')\ndef f(k, v): return P.read_text()": "Path",
    "def f(k, v): return eval(v)": "eval",
    "def f(k, v): return globals()[v]": "globals",
    "def f(k, v): return getattr(k, v)()": "getattr",
    "def f(k, v): return id(v), hash(v)": "id",
    "class B:\n def __del__(s): open('a')\nclass T(B): pass\ndef f(k, v): return T()": "open",
    "import functools\n@functools.cache\ndef g(): return open('a')\ndef f(k, v): return g()": "open",
    "import collections, time\nD = collections.defaultdict(time.time)\ndef f(k, v): return D[v]": "time.time",
    "def make(g): return lambda k, v: g(v)\nf = make(open)": "open",
    "import statistics\ndef f(k, v): return statistics.NormalDist().samples(1)": ".samples",
    "import mr_magics as mr\nread = mr.read\ndef f(k, v): return read(v)": "read",
    "import xxhash\nf = xxhash.xxh32_digest": "xxh32_digest",
    "def f(k, v):\n try: 1 / v\n except Exception as e: return e.__traceback__.tb_lineno": ".tb_lineno",
    "import json\ndef f(k, v): return json.codecs.open(v)": "codecs.open",
}


@pytest.mark.parametrize("source", PURE)
def test_pure_code_is_proved_and_has_one_key_wherever_it_stands(source):
    found = print_of(source)
    assert found.digest and not found.obstacle
    assert print_of(f"# a remark\n\n{source}\nunused = 1") == found


@pytest.mark.parametrize(("source", "name"), IMPURE.items())
def test_whatever_can_reach_outside_is_named(source, name):
    found = print_of(source)
    assert found.obstacle.startswith("it uses") and found.obstacle.endswith(name)
    assert print_of(source) == found


EDITS = [
    ("def f(k, v): return {}", ["1", "1.0", "True", "'1'", "-0.0", "0.0", "(1,)", "v + 1", "v - 1", "k"]),
    (
        "N = {}\ndef f(k, v): return N",
        ["1", "1.0", "True", "[1]", "(1,)", "{1}", "{1: 2, 3: 4}", "{3: 4, 1: 2}"],
    ),
    ("S = {}\ndef f(k, v): return v in S", ["{'a'}", "{'a', 'b'}", "{'a\\nb'}", "['a']", "{1}", "{'1'}"]),
    ("def g(): return {}\ndef h(): return g()\ndef f(k, v): return [h() for _ in v]", ["1", "2"]),
    ("def f(k, v, n={}): return n", ["1", "2"]),
    ("def f(k, v, *, n={}): return n", ["1", "2"]),
    ("def make(n): return lambda k, v: (lambda: n)()\nf = make({})", ["1", "2"]),
    ("def f(k, v): return f.n\nf.n = {}", ["1", "2"]),
    ("import functools\ndef g(n, k, v): return n\nf = functools.partial(g, {})", ["1", "2"]),
    ("class B:\n n = {}\nclass T(B):\n def m(s, k, v): return s.n\nf = T().m", ["1", "2"]),
    ("class T:\n __slots__ = ['n']\nt = T()\nt.n = {}\ndef f(k, v): return t.n", ["1", "2"]),
    ("import re\nP = re.compile({})\nf = P.findall", ["'a'", "'b'", "'a', re.I"]),
    ("from math import {} as g\ndef f(k, v): return g(v)", ["sin", "cos"]),
    ("import {} as m\ndef f(k, v): return m.sqrt(v)", ["math", "cmath"]),
    ("{}\ndef f(k, v): return len(v)", ["", "len = str", "def len(v): return 0"]),
    ("import functools\nN = {}\n@functools.cache\ndef g(): return N\ndef f(k, v): return g()", ["1", "2"]),
    (
        "import dataclasses\n@dataclasses.dataclass\nclass P:\n x: int = {}\ndef f(k, v): return P()",
        ["1", "2"],
    ),
    ("import dataclasses as d\n@d.dataclass\nclass P:\n x: {}\nf = lambda: d.fields(P)", ["int", "float"]),
    ("import ast\nRULE = ast.parse('{}')\ndef f(k, v): return RULE.body", ["1", "2"]),
    ("import numpy as np\nA = np.zeros(5000)\nA[2500] = {}\ndef f(k, v): return A", ["1", "2"]),
    ("import pandas as pd\nA = pd.DataFrame([[{}]])\ndef f(k, v): return A", ["1", "2", "'a'", "'b'"]),
    ("def f(k, v):\n try: return 1 / v\n except {}: pass", ["TypeError", "KeyError"]),
]


@pytest.mark.parametrize(("template", "choices"), EDITS)
def test_every_edit_changes_the_key(template, choices):
    keys = {print_of(template.format(choice)).digest for choice in choices}
    assert None not in keys and len(keys) == len(choices)


def test_a_helper_module_counts_as_the_notebook_has_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "helpers", helpers := types.ModuleType("helpers"))
    helpers.__file__ = str(tmp_path / "helpers.py")
    exec("import os\nN = 1\ndef g(): return N\ndef unused(): return os.getpid()", vars(helpers))
    first = print_of(source := "def f(k, v): return helpers.g()", helpers=helpers)
    helpers.N = 2
    assert not first.obstacle and print_of(source, helpers=helpers) != first


def test_impure_code_is_keyed_by_what_it_evidently_reads(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    source, keys = "import os\ndef f(k, v):\n import late\n return os.getenv('LEVEL')", set()
    for level, module in [("1", "N = 1"), ("2", "N = 1"), ("2", "N = 2")]:
        monkeypatch.setenv("LEVEL", level)
        (tmp_path / "late.py").write_text(module)
        keys.add(print_of(source).digest)
    assert len(keys) == 3


def test_what_cannot_be_compared_has_no_key():
    assert print_of("G = (n for n in 'a')\ndef f(k, v): return next(G)").digest is None


def test_the_order_of_a_set_counts_only_where_it_could_show():
    script = """from mr_magics.engine.reuse.fingerprint import fingerprint
S = set("abcdefgh")
print(fingerprint(lambda v: v in S or v in {"x", "y", "z"}).digest, fingerprint(lambda v: list(S)).digest)"""
    kernels = [
        subprocess.Popen(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}, stdout=-1
        )
        for seed in "12"
    ]
    one, other = (kernel.communicate()[0].split() for kernel in kernels)
    assert one[0] == other[0] and one[1] != other[1]


@pytest.mark.parametrize("caught", ["", "Exception", "RecursionError", "ValueError"])
def test_the_recursion_limit_counts_where_passing_it_could_go_unseen(caught):
    source, usual = f"def f(k, v):\n try: return f(k, v)\n except {caught}: pass", sys.getrecursionlimit()
    before = print_of(source)
    try:
        sys.setrecursionlimit(usual + 1)
        assert (print_of(source) == before) == (caught == "ValueError")
    finally:
        sys.setrecursionlimit(usual)
