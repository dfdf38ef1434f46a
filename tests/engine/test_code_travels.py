import functools
import importlib
import os
import sys
import threading
import types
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
        import helper

        yield key, helper.VALUE

    for value in (1, 2):
        Path("helper.py").write_text(f"VALUE = {value}\n")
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


@pytest.mark.parametrize("size", [1, 500_000])
def test_a_changed_variable_is_fresh_in_each_task_and_noted(size):
    seen = list(range(size))

    def remember(key, n):
        seen.append(n)
        yield key, len(seen) - size

    assert values(remember, range(5)) == [1] * 5
    assert len(seen) == size
    assert "remember changes seen" in mr.last_job().snapshot.notes[0]
