import functools
import importlib
import multiprocessing
import os
import sys
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import mr_magics as mr
from tests.oracle import pairs_of

FACTOR = 2


def values(mapper, records=(1,), **options):
    job = mr.from_records(records, split_size=1).map_reduce(mapper=mapper, **options).run()
    return [value for _, value in pairs_of(job)]


@pytest.fixture
def beside_the_notebook(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("helper", None)


def test_each_run_uses_the_notebooks_variables_as_they_are(monkeypatch):
    def scale(key, n):
        yield key, n * FACTOR

    assert values(scale) == [2]
    monkeypatch.setitem(globals(), "FACTOR", 5)
    assert values(scale) == [5]


def test_an_imported_module_is_the_notebooks_copy(beside_the_notebook):
    Path("helper.py").write_text("OFFSET = 0\ndef scale(n): return n * 2 + OFFSET\n")
    helper = importlib.import_module("helper")

    def mapper(key, n):
        yield key, helper.scale(n)

    assert values(mapper) == [2]
    Path("helper.py").write_text("OFFSET = 0\ndef scale(n): return n * 3 + OFFSET\n")
    importlib.reload(helper)
    helper.OFFSET = 10
    assert values(mapper) == [13]


def test_a_modules_functions_share_its_globals(beside_the_notebook):
    Path("helper.py").write_text(
        "import helper\nTABLE = None\ndef load():\n global TABLE\n TABLE = {1: 'one'}\n"
    )
    helper = importlib.import_module("helper")
    assert values(lambda key, n: [(key, helper.TABLE[n])], mapper_init=helper.load) == ["one"]


def test_a_module_imported_inside_a_function_follows_edits(beside_the_notebook):
    def mapper(key, n):
        import sys

        before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
        import helper

        sys.dont_write_bytecode = before
        yield key, helper.VALUE

    second = time.time() + 60  # both edits are within it
    for value in (1, 2):
        Path("helper.py").write_text(f"VALUE = {value}\n")
        os.utime("helper.py", (second, second))
        assert values(mapper, range(4)) == [value] * 4


def test_a_cached_function_travels():
    @functools.cache
    def fibonacci(n):
        return n if n < FACTOR else fibonacci(n - 1) + fibonacci(n - 2)

    assert values(lambda key, n: [(key, fibonacci(n))], [80]) == [23416728348467685]


def test_a_package_that_the_workers_lack_is_named(monkeypatch):
    package = types.ModuleType("only_here")
    package.__file__ = os.__file__
    monkeypatch.setitem(sys.modules, "only_here", package)
    with pytest.raises(mr.JobFailed, match=r"cannot load the job's code.*only_here"):
        values(lambda key, n: [(key, package.__name__)])


def test_a_script_file_is_a_job():
    Path("job.py").write_text("def mapper(k, n):\n yield n % 2, n\ndef reducer(k, v):\n yield k, sum(v)\n")
    job = mr.from_records(range(5)).map_reduce("job.py", "odd, total").run()
    assert job.df.to_dict("list") == {"odd": [0, 1], "total": [6, 4]}


def test_files_are_in_the_working_folder_and_follow_edits():
    Path("lists").mkdir()
    for text in ("old", "new"):
        Path("lists/stop.txt").write_text(text)
        read = lambda key, name: [(key, Path(name).read_text())]  # noqa: E731
        assert values(read, ["stop.txt", "lists/stop.txt"], files=["lists/stop.txt"]) == [text, text]
    assert values(read, ["alias"], files="lists/stop.txt#alias") == ["new"]


def test_the_folder_and_environment_follow_the_notebook(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("PLACE", name)
        assert values(lambda key, _: [(key, (Path.cwd().name, os.environ["PLACE"]))]) == [(name, name)]


def test_what_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="the variable 'lock' cannot be sent"):
        values(lambda key, n: lock.acquire())
    with open(__file__) as source, pytest.raises(ValueError, match=r"'source'.*open file"):
        values(lambda key, n: [(key, source.readline())])


def test_a_large_variable_is_loaded_once_for_each_worker():
    class Table:
        def __init__(self):
            self.data = os.urandom(2_000_000)

        def __setstate__(self, state):
            self.load = os.getpid(), os.urandom(8)

    table = Table()
    loads = set(values(lambda key, _: [(key, table.load)], range(12)))
    assert len(loads) == len({pid for pid, _ in loads}) <= 2


HELPER = """
import contextlib, functools, json, logging, sqlite3, struct, sys, threading, weakref
from os import environ

with open("stop.txt") as f:
    STOP = set(f.read().split())
LOCK, LOCAL, LAYOUT, DECODER = threading.Lock(), threading.local(), struct.Struct("<h"), json.JSONDecoder()
DATABASE = sqlite3.connect(":memory:", check_same_thread=False)
UNUSED = (line for line in STOP)
log = logging.getLogger(__name__)

class Words:
    with open("stop.txt") as source:
        size = len(source.read())
    registry = weakref.WeakValueDictionary()

    @functools.cached_property
    def stop(self):
        return sorted(STOP)

    @functools.lru_cache(maxsize=8)
    def shout(self, word):
        return word.upper()

@functools.singledispatch
def kind(value):
    return "other"

@kind.register
def _(value: int):
    return "whole"

@contextlib.contextmanager
def locked(out=sys.stderr):
    with LOCK:
        yield

def describe(n):
    with locked():
        doubled = DATABASE.execute("select 2 * ?", [n]).fetchone()[0]
    words, packed = Words(), LAYOUT.pack(n)
    others = DECODER.decode("[1]"), f.name, "PATH" in environ
    return words.stop, words.shout("a"), kind(n), kind(""), doubled, packed, others
"""


def test_the_machinery_in_a_module_does_not_keep_it_from_travelling(beside_the_notebook):
    Path("stop.txt").write_text("the a")
    Path("helper.py").write_text(HELPER)
    helper = importlib.import_module("helper")
    assert values(lambda key, n: [(key, helper.describe(n))], range(4)) == list(
        map(helper.describe, range(4))
    )
    assert mr.last_job().snapshot.notes == ()
    with pytest.raises(ValueError, match=r"'helper.UNUSED' cannot be sent .*generator.*iter"):
        values(lambda key, n: [(key, next(helper.UNUSED))])


def test_decorated_functions_are_called_as_their_wrappers_are():
    def scaled_by(factor):
        lock = threading.Lock()

        def decorate(function):
            @functools.wraps(function)
            def wrapper(key, value):
                with lock:
                    return list(function(key, value, factor))

            return wrapper

        return decorate

    def passing(function):
        return functools.wraps(function)(lambda *arguments: function(*arguments))

    @scaled_by(3)
    def scale(key, n, factor):
        yield key, n * factor

    @passing
    def counting(key, n, context):
        context.count("calls", "all")
        yield key, n

    assert values(scale, [1, 2]) == [3, 6]
    assert values(counting, [1, 2]) == [1, 2] and mr.last_job().counters["calls", "all"] == 2


def test_a_mapper_may_fork():
    def mapper(key, code):
        if not (child := os.fork()):
            print("child of", key)
            sys.exit(code) if code else 1 / key
        else:
            yield key, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert values(mapper, [None, None, 7, "why"]) == [1, 0, 7, 1]
    log = mr.last_job().log
    assert all(text in log for text in ("child of 2", "ZeroDivisionError", "why"))


@pytest.mark.parametrize("pool", [multiprocessing.Pool, ProcessPoolExecutor])
def test_a_mapper_may_use_a_pool_on_the_notebooks_functions_and_classes(pool):
    @dataclass
    class Square:
        area: int

    def square(n):
        return Square(n * n * FACTOR)

    def mapper(key, n):
        with pool(2) as processes:
            yield key, list(processes.map(square, range(n)))

    assert values(mapper, [3]) == [[Square(0), Square(2), Square(8)]]


def test_a_secret_that_only_a_module_holds_is_masked(beside_the_notebook):
    Path("helper.py").write_text("API_KEY = 'q8Zr7Lp0Vb3Nn8Kd2Hs5'")
    helper = importlib.import_module("helper")
    values(lambda key, n: print("using", helper.API_KEY))
    assert mr.last_job().log == "using ***\n"
