"""Functions that change what outlives a call give the plain loop's answer. Others keep all workers."""

import collections
import functools
import importlib
import itertools
import os
import random
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import mr_magics as mr
from tests import oracle
from tests.engine.leftovers import eventually
from tests.oracle import pairs_of

RECORDS = [n * 7 % 11 for n in range(24)]
IMPORTS = """
import collections, decimal, functools, io, ipaddress, itertools, os, random, sqlite3, textwrap, time
import numpy as np, pandas as pd
from types import SimpleNamespace
"""


def cell(source):
    """As a notebook has it: with source to read, and no module to import."""
    source, names = IMPORTS + textwrap.dedent(source), {"__name__": "__main__"}
    Path(file := f"cell-{len(os.listdir())}.py").write_text(source)
    exec(compile(source, os.path.abspath(file), "exec"), names)
    return names


def step_of(names, **options):
    roles = [name for name in names if name.startswith(("mapper", "reducer", "combiner", "worker_init"))]
    return mr.Step(**{role: names[role] for role in roles}, **options)


def run(source, records=RECORDS, split_size=40, **options):
    return mr.from_records(records, split_size=split_size).map_reduce(step_of(cell(source), **options)).run()


def loop(source, records=RECORDS):
    names = cell(source)
    return oracle.run(enumerate(records), names.get("mapper"), names.get("reducer"))


def calling(setup, expression, role="mapper"):
    """A step whose function emits the expression for each `n`."""
    body = f"def {role}(n, _):" if role == "reducer" else f"def {role}(_, n):"
    return f"{textwrap.dedent(setup)}\n{body}\n    yield n, {expression}\n"


STATEFUL = {
    "first": ("first = True\ndef once():\n global first\n was, first = first, False\n return was", "once()"),
    "users.seen": (
        "class Users:\n def __init__(self): self.seen = set()\n"
        " def is_new(self, n): return n not in self.seen and not self.seen.add(n)\nusers = Users()",
        "users.is_new(n)",
    ),
    "slotted": (
        "class C:\n __slots__ = ['n']\n def up(self):\n  self.n += 1\n  return self.n\n"
        "slotted = C()\nslotted.n = 0",
        "slotted.up()",
    ),
    "Tally.calls": (
        "class Tally:\n @classmethod\n def up(cls):\n"
        "  cls.calls = getattr(cls, 'calls', 0) + 1\n  return cls.calls",
        "Tally.up()",
    ),
    "up.calls": ("def up():\n up.calls += 1\n return up.calls\nup.calls = 0", "up()"),
    "the default of log in up": ("def up(log=[]):\n log.append(1)\n return len(log)", "up()"),
    "count": (
        "def make():\n count = 0\n def up():\n  nonlocal count\n  count += 1\n return up, lambda: count\n"
        "up, read = make()",
        "up() or read()",
    ),
    "hidden": ("hidden = []\nhandlers = {'a': lambda: hidden.append(1) or len(hidden)}", "handlers['a']()"),
    "add": ("add = {}.setdefault", "add(n % 3, n)"),
    "ids": ("ids = itertools.count()", "next(ids)"),
    "letters": ("letters = iter('abcdefghijklmnopqrstuvwxyz')", "next(letters)"),
    "text": ("text = io.StringIO('abcdefghijklmnopqrstuvwxyz')", "text.read(1)"),
    "window": ("window = collections.deque(maxlen=3)", "window.append(n) or sum(window)"),
    "index": ("index = collections.defaultdict(itertools.count().__next__)", "index[n]"),
    "space": ("space = SimpleNamespace()", "vars(space).setdefault('_first', n)"),
    "rng": ("rng = np.random.default_rng(1)", "int(rng.integers(1 << 60))"),
    "own": ("own = random.Random(1)", "own.random()"),
    "random": ("random.seed(1)\nfrom random import choice", "choice(range(10**9))"),
    "numpy.random": ("np.random.seed(1)\nframe = pd.Series(range(999))", "int(frame.sample(1).iloc[0])"),
    "totals": ("totals = np.zeros(200_000)", "np.add.at(totals, n, 1) or float(totals[n])"),
    "frame": (
        "frame = pd.DataFrame({'n': [0]})\ndef up():\n frame.loc[0, 'n'] += 1",
        "up() or int(frame.n[0])",
    ),
    "stock": (
        "stock = {n: {'left': 1} for n in range(60_000)}\n"
        "def sell(n):\n item = stock.get(n)\n item['left'] -= 1\n return item['left'] >= 0",
        "sell(n)",
    ),
    "late": ("late = []", "(n == 9 and late.append(n)) or len(late)"),
    "fresh": (
        "def up():\n globals()['fresh'] = globals().get('fresh', 0) + 1\n return globals()['fresh']",
        "up()",
    ),
}


@pytest.mark.parametrize("role", ["mapper", "reducer"])
@pytest.mark.parametrize("name", STATEFUL)
def test_state_gives_the_loops_answer_and_is_named(name, role):
    source = calling(*STATEFUL[name], role)
    job = run(source, reducers=3)
    expected, counts = loop(source)
    assert pairs_of(job) == expected
    assert {name: job.counters[name] for name in counts} == counts
    assert job.steps[0].phase(role[:-3] if role == "mapper" else "reduce").tasks == 1
    (note,) = job.snapshot.notes
    assert f"changes {name}, so" in note and 'state="split"' in note


STATELESS = {
    "cache": ("@functools.cache\ndef square(n): return n * n", "square(n)"),
    "cached property": (
        "class C:\n @functools.cached_property\n def table(self): return [1] * 20\nc = C()",
        "c.table[n]",
    ),
    "network": (
        "net = ipaddress.ip_network('10.0.0.0/30')",
        "net.network_address + n in net and net.num_addresses",
    ),
    "wrapper": ("wrap = textwrap.TextWrapper(3)", "wrap.wrap('a b c')"),
    "vectorized": ("up = np.vectorize(lambda n: n + 1, otypes=[int])", "int(up(n))"),
    "frame": (
        "frame = pd.DataFrame({'a': range(20), 'b': list('ab') * 10})\nframe['c'] = frame.a * 2",
        "frame.loc[n].tolist() + [int(frame.values[n, 0]), len(frame.groupby('b').sum()), frame.at[n, 'b']]",
    ),
    "time series": ("days = pd.Series(1, pd.date_range('2020', periods=40))", "int(days['2020-01'].sum())"),
    "decimals": ("money = decimal.Context(prec=3)", "str(money.divide(n, 7) + decimal.Decimal(1) / 3)"),
    "through heartbeats": ("", "time.sleep(0.3 * (n == 5))"),
    "own generator": ("", "random.Random(n).random()"),
    "scratch list": ("stack = []\ndef twice(n):\n stack.append(n)\n return stack.pop() * 2", "twice(n)"),
    "branch not taken": ("DEBUG, log = False, []\ndef note(n): return DEBUG and log.append(n)", "note(n)"),
    "large objects": (
        "table = {n: SimpleNamespace(name=str(n) * 999) for n in range(999)}",
        "len(table[n].name)",
    ),
}


@pytest.mark.parametrize("name", STATELESS)
def test_caches_and_reading_keep_all_workers(name):
    source = calling(*STATELESS[name])
    job = run(source)
    assert pairs_of(job) == loop(source)[0]
    assert job.steps[0].maps.tasks > 2 and job.snapshot.notes == ()


@pytest.mark.parametrize(
    ("body", "is_read_only"),
    [
        ("yield n, flat.get(n, 0) + flat[n] + len(flat) + (n in flat)", True),
        ("row = rows.get(n)\n if row:\n  yield row['name'].lower(), float(row['price']) * 2", True),
        ("total = 0\n for _, row in rows.items():\n  total += row['price']\n yield total, rows[n]", True),
        ("yield n, [tag.upper() for tag in tags[n]] + sorted(tags[n])", True),
        ("row = rows[n]\n row['price'] += 1", False),
        ("both = tags[n]\n both += ['x']", False),
        ("for row in sorted(rows.values(), key=dict.clear): pass", False),
        ("(tags[n] if n else []).append(1)", False),
        ("pair = (n, rows[n])\n pair[1].clear()", False),
        ("random.shuffle(tags[n])", False),
        ("alias = flat\n drop = alias.pop\n drop(n)", False),
        ("[row.clear() for row in list(rows.values())]", False),
    ],
)
def test_a_table_is_left_unchecked_only_if_the_code_surely_reads_it(body, is_read_only):
    from mr_magics.engine.shipping.captures import Captures

    tables = "flat, rows, tags = {1: 2}, {1: {'name': 'a', 'price': 2}}, {1: ['a']}"
    mapper = cell(f"{tables}\ndef mapper(_, n):\n {body}\n")["mapper"]
    assert Captures([mapper]).reach([mapper]).may_change != is_read_only


SHARES = """
    total, by_key, TABLE = 0, {}, {n: str(n) for n in range(60_000)}
    same = by_key
    def count(n):
        global total
        total += n
        by_key[n] = by_key.get(n, 0) + 1
    def mapper(_, n):
        count(n)
        yield n, n
    def reducer(n, values):
        yield TABLE[n], (sum(values) / total, same[n])
"""


@pytest.mark.parametrize("level", ["all", "none"])
def test_the_reducer_reads_what_the_mapper_has_left_and_keeps_its_workers(level):
    mr.configure(compile=level)
    job = run(SHARES, reducers=3)
    assert pairs_of(job) == loop(SHARES)[0]
    assert (job.steps[0].maps.tasks, job.steps[0].reduces.tasks) == (1, 3)


def test_a_compiled_function_does_not_keep_the_notebooks_value():
    source = """
        most = 0
        def mapper(_, n):
            global most
            most = max(most, n)
            yield n, n
        def reducer(n, values):
            for value in values:
                yield n, most - value
    """
    job = run(source)
    assert "reducer: compiled" in job.steps[0].functions[1]
    assert pairs_of(job) == loop(source)[0]


def test_a_compiled_mapper_reads_what_the_step_before_it_has_left():
    names = cell("""
        shift = None
        def note(key, n):
            global shift
            shift = n
            yield key, n
        def mapper(key, n):
            yield key, n if shift is None else n - shift
    """)
    job = mr.from_records(RECORDS).map_reduce(mapper=names["note"]).map_reduce(step_of(names)).run()
    assert job.df["value"].tolist() == [n - RECORDS[-1] for n in RECORDS]
    assert "compiled" in job.steps[1].functions[0]
    assert job.steps[1].counters["Map records interpreted"] == 0


@pytest.mark.parametrize("take", [None, 2])
def test_a_later_step_starts_when_the_earlier_has_had_every_record(take):
    seen = []

    def note(key, n):
        seen.append(n)
        yield key, n

    def share(key, n):
        yield key, n / sum(seen)

    first = mr.from_records(RECORDS, split_size=40).map_reduce(mapper=note)
    pipeline = (first.take(take) if take else first).map_reduce(mapper=share)
    expected = [(key, n / sum(RECORDS)) for key, n in enumerate(RECORDS)][:take]
    job = pipeline.run()
    assert pairs_of(job) == expected == pairs_of(pipeline.trace())
    assert job.steps[0].counters["Map output records"] == len(RECORDS)
    assert seen == []


def test_the_sides_of_a_union_share_state_in_their_order():
    ids = itertools.count()
    sides = [mr.from_records(text, split_size=1) for text in (list("abc"), list("de"))]
    left, right = (side.map_reduce(mapper=lambda _, x: [(x, next(ids))]) for side in sides)
    job = left.union(right).map_reduce(mapper=lambda x, n: [(x, (n, next(ids)))]).run()
    assert pairs_of(job) == [(x, (n, n + 5)) for n, x in enumerate("abcde")]
    assert job.steps[2].counters["Map output records"] == 5


@pytest.mark.parametrize("counts_in", ["mapper", "reducer"])
def test_a_combiner_does_not_show_in_the_state(counts_in):
    source = f"""
        calls = []
        def mapper(_, n):
            {"calls.extend([n])" if counts_in == "mapper" else "pass"}
            yield n, len(calls)
        def reducer(n, values):
            {"list.append(calls, n)" if counts_in == "reducer" else "pass"}
            yield n, sum(values) + len(calls)
        combiner = reducer
    """
    assert pairs_of(run(source)) == loop(source)[0]


def test_a_reducers_state_is_untouched_by_the_combiners_check():
    source = """
        rank = itertools.count()
        def mapper(_, n):
            yield n % 3, n
        def combiner(n, values):
            yield n, sum(values)
        def reducer(n, values):
            yield n, (next(rank), sum(values))
    """
    job = run(source, split_size=100)
    assert pairs_of(job) == loop(source)[0] and job.counters["Combine input records"] == len(RECORDS)


def test_values_are_sorted_by_what_the_mapper_has_left():
    tally = collections.Counter()

    def mapper(_, n):
        tally.update([n])
        yield 0, n

    step = mr.Step(mapper=mapper, reducer=lambda key, values: [(key, values)], sort_values=lambda n: tally[n])
    records = [1] * 3000 + [2] * 2000
    job = mr.from_records(records).map_reduce(step, conf={"mapreduce.task.io.sort.mb": 0.02}).run()
    assert pairs_of(job) == [(0, records[::-1])]


@pytest.mark.parametrize("skip", [None, 1])
def test_a_failure_that_only_the_lost_state_caused_does_not_count(skip):
    source = """
        config = SimpleNamespace()
        def mapper(key, n):
            if key == 0:
                time.sleep(1.7 if n else 0.2)  # longer than a failure waits where there is no state
                config.scale = 2
            print(key)
            yield key, n * config.scale
    """
    records = [0 if skip else 1, *RECORDS]
    job = run(source, records, skip_bad_records=skip)
    assert pairs_of(job) == [(key, n * 2) for key, n in enumerate(records)]
    assert job.log.split() == list(map(str, range(25))) and job.bad_records.empty
    assert job.counters["Failed map tasks"] == 0


def test_a_real_failure_in_order_names_its_record():
    with pytest.raises(mr.JobFailed, match="StopIteration") as failed:
        run(calling("few = iter(range(20))", "next(few)"))
    assert failed.value.key == 20


def test_what_cannot_reach_the_reducer_says_so():
    source = """
        db = None
        def connection():
            global db
            db = db or sqlite3.connect(":memory:")
            return db
        def mapper(_, n):
            yield connection().execute("select 1, 1").fetchone()
        def reducer(n, values):
            yield db.execute("select 1, 1").fetchone()
    """
    with pytest.raises(mr.JobFailed, match=r"left this Connection.*create it in worker_init"):
        run(source)


@pytest.mark.parametrize("imported_in", ["notebook", "functions"])
def test_state_in_the_users_own_module(imported_in, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("tally.py").write_text("seen = set()\ndef is_new(n): return n not in seen and not seen.add(n)\n")
    importlib.invalidate_caches()
    above, inside = ("import tally", "pass") if imported_in == "notebook" else ("", "import tally")
    source = f"""
        {above}
        def mapper(_, n):
            {inside}
            if tally.is_new(n):
                yield n, 1
        def reducer(n, values):
            {inside}
            yield n, (len(values), len(tally.seen))
    """
    try:
        job = run(source, reducers=2)
    finally:
        sys.modules.pop("tally", None)
    assert pairs_of(job) == [(n, (1, 11)) for n in range(11)]
    assert "changes tally.seen" in job.snapshot.notes[0]


def test_state_in_a_callable_object_or_a_partial():
    class Numbering:
        def __init__(self):
            self.last = 0

        def __call__(self, key, n):
            self.last += 1
            yield key, self.last

    def append(log, key, n):
        yield key, log.append(n) or len(log)

    for mapper in (Numbering(), Numbering().__call__, functools.partial(append, [])):
        records = mr.from_records(range(6), split_size=1)
        assert records.map_reduce(mapper=mapper).run().df["value"].tolist() == [1, 2, 3, 4, 5, 6]
        assert records.map_reduce(mapper=mapper).trace().df["value"].tolist() == [1, 2, 3, 4, 5, 6]
        assert records.map_reduce(mapper=mapper, state="split").run().df["value"].tolist() == [1] * 6


def test_a_decimal_context_that_the_mapper_sets_reaches_the_reducer():
    source = """
        def mapper(_, n):
            decimal.getcontext().prec = 3
            yield n, n
        def reducer(n, values):
            yield n, str(decimal.Decimal(1) / 3)
    """
    assert set(run(source).df["value"]) == {"0.333"}


def test_the_global_generator_goes_on_from_job_to_job_as_in_a_loop():
    pipeline = mr.from_records(range(4), split_size=1).map_reduce(
        mapper=lambda key, _: [(key, random.random())]
    )
    random.seed(5)
    drawn = [*pipeline.run().df["value"], *pipeline.run().df["value"], random.random()]
    random.seed(5)
    assert drawn == [random.random() for _ in range(9)]
    jobs = [pipeline.run(wait=False) for _ in range(3)]
    assert len({n for job in jobs for n in job.df["value"]}) == 12


def test_a_phase_in_order_shows_progress_and_stops():
    source = """
        count = 0
        def mapper(_, n):
            global count
            count += 1
            while count == 20:
                pass
    """
    job = mr.from_records(RECORDS, split_size=40).map_reduce(step_of(cell(source))).to("out", wait=False)
    eventually(lambda: job.steps[0].maps and 0.5 < job.steps[0].maps.share < 1)
    job.kill()
    assert job.state == "killed" and not Path("out").exists()


# ---- state="split"


@pytest.fixture
def three_files():
    for name in "abc":
        Path(f"{name}.txt").write_text("1\n2\n2\n")
    return mr.from_("?.txt")


@pytest.mark.parametrize(
    "name", ["first", "users.seen", "Tally.calls", "count", "ids", "stock", "rng", "fresh"]
)
def test_each_split_starts_from_a_fresh_copy(name, three_files):
    source = calling(*STATEFUL[name]).replace("\n    yield n,", "\n    n = int(n)\n    yield n,")
    job = three_files.map_reduce(step_of(cell(source), state="split")).run()
    assert pairs_of(job) == loop(source, "122")[0] * 3
    assert job.snapshot.notes == ()


def test_split_state_keeps_all_workers_and_is_not_left_to_the_reducer():
    source = "seen = []\ndef mapper(_, n): yield n, seen.append(n)\ndef reducer(n, _): yield n, len(seen)"
    job = run(source, state="split")
    assert job.steps[0].maps.tasks > 2 and set(job.df["value"]) == {0}


def test_splits_draw_other_numbers_than_each_other_and_the_same_for_a_seed(three_files):
    def draws():
        random.seed(1), np.random.seed(1)
        step = mr.Step(mapper=lambda *_: [(random.random(), np.random.rand())], state="split")
        return pairs_of(three_files.map_reduce(step).run())

    first = draws()
    assert len({n for pair in first for n in pair}) == 18 and draws() == first


def test_state_takes_no_other_value():
    with pytest.raises(ValueError, match='state is "split"'):
        mr.Step(state="shared")


# ---- hooks

HEADERS = """
    def mapper_init():
        global header
        header = None
    def mapper(_, line):
        global header
        if header is None:
            header = line
        else:
            yield header, 1
    def reducer(header, ones):
        yield header, sum(ones)
"""


def test_hooks_make_a_large_file_one_split():
    Path("big.txt").write_text("big\n" + f"{'x' * 999}\n" * 5000)
    Path("small.txt").write_text("small\nx\n")
    job = mr.from_("*.txt").map_reduce(step_of(cell(HEADERS))).run()
    assert pairs_of(job) == [("big", 5000), ("small", 1)]
    assert "each file is one split" in job.snapshot.notes[0]
    assert len(mr.from_("*.txt", split_size="1MB").map_reduce(step_of(cell(HEADERS))).run().df) == 3


def test_a_variable_that_no_hook_uses_lasts_beyond_the_split(three_files):
    source = """
        seen = set()
        def mapper_init():
            global lines
            lines = 0
        def mapper(_, line):
            global lines
            lines += 1
            yield lines, line in seen
            seen.update([line])
    """
    job = three_files.map_reduce(step_of(cell(source))).run()
    assert pairs_of(job) == [(1, False), (2, False), (3, True), *[(n, True) for n in (1, 2, 3)] * 2]


def test_the_reducer_reads_what_the_hooks_of_the_last_split_have_left():
    source = """
        def mapper_init():
            global total
            total = 0
        def mapper(_, n):
            global total
            total += n
            yield n, n
        def reducer(n, values):
            yield n, sum(values) / total
    """
    names = cell(source)
    pipeline = mr.from_records(RECORDS).map_reduce(step_of(names))
    job, trace = pipeline.run(), pipeline.trace()
    assert "total" not in names
    names["mapper_init"]()
    assert (
        pairs_of(job)
        == pairs_of(trace)
        == oracle.run(enumerate(RECORDS), names["mapper"], names["reducer"])[0]
    )


def test_a_later_step_reads_what_hooks_have_left():
    names = cell(
        "def mapper_init(): tally.clear()\ntally = []\ndef mapper(key, n): yield key, tally.append(n)"
    )
    first = mr.from_records(range(5000)).map_reduce(step_of(names), conf={"mapreduce.task.io.sort.mb": 0.01})
    tally = names["tally"]
    assert set(first.map_reduce(mapper=lambda key, _: [(key, len(tally))]).run().df["value"]) == {5000}


# ---- worker_init

MODEL = """
    SCALE, models = 1, {}
    def worker_init(context):
        global db, calls, SCALE
        db, calls, SCALE = sqlite3.connect(":memory:"), 0, int(context.conf["scale"])
        models["run"] = os.getpid(), os.urandom(8)
        os.environ["MODEL"] = "loaded"
    def mapper(_, n):
        global calls
        calls += 1
        yield (*models["run"], os.environ["MODEL"]), db.execute("select ?", [n]).fetchone()[0]
    def reducer(run, values):
        for value in values:
            yield run, value * SCALE
"""


@pytest.mark.parametrize("state", [None, "split"])
def test_worker_init_runs_once_in_each_worker_and_sets_no_state(state):
    job = run(MODEL, conf={"scale": 3}, state=state)
    runs = set(job.df["key"])
    assert len(runs) == len({pid for pid, _, _ in runs}) <= 2
    assert sorted(job.df["value"]) == sorted(n * 3 for n in RECORDS)
    assert job.steps[0].maps.tasks > 2 and job.snapshot.notes == ()
    assert not runs & set(run(MODEL, conf={"scale": 3}).df["key"])


def test_worker_init_does_not_run_again_when_a_phase_does():
    source = """
        ids = itertools.count()
        def worker_init():
            global db
            db = sqlite3.connect(":memory:")
            with open("inits", "a") as log:
                print(os.getpid(), file=log)
        def mapper(_, n):
            yield db.execute("select ?, 0", [next(ids)]).fetchone()
    """
    assert run(source).df["key"].tolist() == list(range(24))
    pids = Path("inits").read_text().split()
    assert len(pids) == len(set(pids))


def test_a_trace_runs_worker_init_and_leaves_the_notebook_alone(monkeypatch):
    monkeypatch.setenv("MODEL", "")
    names = cell(MODEL)
    trace = mr.from_records([1, 2]).map_reduce(step_of(names, conf={"scale": 3})).trace()
    assert trace.df["value"].tolist() == [3, 6]
    assert (names["SCALE"], names["models"], "db" in names) == (1, {}, False)


@pytest.mark.parametrize(("body", "problem"), [("yield 1, 1", "cannot emit"), ("1 / 0", "ZeroDivisionError")])
def test_a_failure_of_worker_init_names_it(body, problem):
    with pytest.raises(mr.JobFailed, match=f"(?s)the worker_init failed.*{problem}"):
        run(f"def worker_init(): {body}\ndef mapper(key, n): yield key, n")


def test_jobs_side_by_side_each_have_their_own_copy_of_a_class():
    names = cell("class C:\n def scale(self, n): return n * FACTOR\ndef mapper(_, n): yield n, C().scale(1)")
    jobs = []
    for names["FACTOR"] in (1, 2, 3):
        jobs.append(mr.from_records(range(30), split_size=1).map_reduce(step_of(names)).run(wait=False))
    assert [set(job.df["value"]) for job in jobs] == [{1}, {2}, {3}]
