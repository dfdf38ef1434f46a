import pickle
import sys
import traceback
from pathlib import Path

import pandas as pd
import pytest
from IPython.core.completer import provisionalcompleter

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from tests.magics.shell import WORD_COUNT, shell  # noqa: F401

# ruff: noqa: F811
FAILING = """%%mapreduce words --name broken
def mapper(key, line):
    print("saw", line)
    first = line.split()[0]
    yield first, {"fig": 1}[first]"""


def test_the_tracker_and_one_job(shell):
    good = shell.value("%%mapreduce words -o out --name good" + WORD_COUNT)
    bad = shell.error(FAILING).job
    newest, older = shell.text("%mr jobs").splitlines()[1:3]
    assert newest.split()[:3] == [bad.id, "broken", "failed"]
    assert older.split()[:3] == [good.id, "good", "succeeded"]
    for part in ("Error", "KeyError: 'pear'", "Failed attempts", "map 0 on worker-", "def mapper"):
        assert part in shell.text("%mr job")
    assert "saw pear fig plum" in shell.text(f"%mr log {bad.id}")
    shell.names["good"] = good
    for name in (good.id, int(good.id.rpartition("_")[2]), "$good"):
        for part in (good.id, "Ended", "Output   out", "Map input records=2", "1 reduce"):
            assert part in shell.text(f"%mr job {name}")


def test_kill(shell):
    job = shell.value("%%mapreduce words --background\nimport time\ndef mapper(key, line): time.sleep(0.5)")
    assert shell.text("%mr kill") == f"{job.id}: killed\n"
    assert job.state == "killed"
    assert "is not running" in shell.text(f"%mr kill {job.id}")


def test_debug_replays_the_record_in_the_kernel(shell):
    shell.error(FAILING)
    assert isinstance(shell.error("%mr debug"), KeyError)
    assert "saw pear fig plum" in shell.out and "saw fig" not in shell.out
    assert innermost_variables()["first"] == "pear"
    shell.value("%%mapreduce words" + WORD_COUNT)
    assert "has not failed" in str(shell.error("%mr debug"))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("--lang js\nfunction map(key, line, context) { nope(); }", "nope is not defined"),
        ("\ndef mapper(key, line):\n    return 'ab', 'cd'", "yield"),
        ("\ndef mapper(key, line):\n    yield {1}, 1\ndef reducer(key, values): pass", "set"),
        ("\nmapper = lambda k, v: [(1, 1)]\ncombiner = reducer = lambda k, v: [(2, 1)]", "key"),
    ],
)
def test_debug_shows_none_of_our_frames(shell, cell, message):
    shell.error(f"%%mapreduce words {cell}")
    shell.error("%mr debug")
    assert message in shell.out and ".py" not in shell.out


def innermost_variables():
    *_, (frame, _) = traceback.walk_tb(sys.last_traceback)
    return frame.f_locals


ONE_KEY = "%%mapreduce numbers\ndef mapper(key, line):\n    yield 'all', int(line)\n"


@pytest.mark.parametrize(
    ("cell", "variable", "value"),
    [
        (
            ONE_KEY + "def reducer(key, ns):\n    for n in ns:\n        yield key, 1 / (n - 12_345)",
            "n",
            12_345,
        ),
        (ONE_KEY + "def reducer(key, ns):\n    yield key, ns[15_000] / (ns[1] - 1)", "ns", [*range(20_000)]),
        (ONE_KEY + "def reducer(key, ns):\n    yield key, 1 / (len(ns) - 20_000)", "ns", [*range(20_000)]),
        ("%%mapreduce numbers\ndef mapper(key, line):\n    yield 1 / (int(line) - 3), 1", "key", 6),
        (
            "%%mapreduce numbers\nseen = []\ndef mapper(key, line):\n"
            "    seen.append(line)\n    yield 1 / (len(seen) - 50), 1",
            "line",
            "49",
        ),
    ],
    ids=["a late value", "another error on fewer values", "a fold", "an unread key", "state"],
)
def test_debug_opens_on_the_real_failure(shell, cell, variable, value):
    Path("numbers").write_text("".join(f"{n}\n" for n in range(20_000)))
    shell.error(cell)
    assert isinstance(shell.error("%mr debug"), ZeroDivisionError)
    assert innermost_variables()[variable] == value


def test_debug_after_a_failed_trace_is_about_the_trace(shell):
    job = shell.error(FAILING).job
    shell.error("%%mapreduce words --trace\ndef mapper(key, line):\n    yield int(line), 1")
    assert isinstance(shell.error("%mr debug"), ValueError)
    assert innermost_variables()["line"] == "fig plum fig"
    assert isinstance(shell.error(f"%mr debug {job.id}"), KeyError)


def test_skipping_is_not_suggested_to_one_who_has_just_exceeded_it(shell):
    cell = "%%mapreduce words {}\ndef mapper(key, line):\n    yield int(line), 1"
    for option, is_suggested in (("", True), ("--skip-bad-records 1", False)):
        shell.error(cell.format(option))
        assert "%mr debug" in shell.out and ("--skip-bad-records N" in shell.out) == is_suggested


def test_a_listing_shows_once_from_any_line_with_whole_names(shell):
    Path(folder := "long/" * 15).mkdir(parents=True)
    for number in range(1001):
        Path(f"{folder}{number:04}").write_bytes(b"x" * 1500 * (number == 0))
    for cell in ("%hdfs ls {}", "%hdfs du {}\nx = 1", "files = %hdfs ls {}\nfiles", "if 1:\n  %hdfs ls {}"):
        text = shell.text(cell.format(folder))
        assert text.count(f"{folder}0999") == 1 and "1.5 kB" in text
        assert f"{folder}1000" not in text and "and 1 more" in text
    assert shell.text(f"files = %hdfs ls {folder}") == ""
    assert type(shell.value("%hdfs count words")) is type(shell.names["files"]) is pd.DataFrame
    assert len(pickle.loads(pickle.dumps(shell.names["files"]))) == 1001
    assert isinstance(shell.error("%hdfs ls nope words"), FileNotFoundError)
    assert "words/a.txt" in shell.out


@pytest.mark.parametrize("line", ["%hdfs cat {}", "%%mapreduce {}" + WORD_COUNT])
def test_a_variable_in_bare_braces_gets_a_hint(shell, line):
    shell.names["day"] = 1
    shell.error(line.replace("{}", "access-{day}.log"))
    assert "write ${day}" in shell.out


def test_tab_keeps_a_glob_and_offers_no_python(shell):
    def completed(line):
        with provisionalcompleter():
            return [
                line[: one.start] + one.text for one in shell.ipython.Completer.completions(line, len(line))
            ]

    number = int(mr.from_records([1]).run().id.rpartition("_")[2])
    assert completed("%hdfs cat w*/a") == ["%hdfs cat w*/a.txt"]
    assert completed("%hdfs cat w*/ul") == completed("%mr job im") == []
    assert completed("%mr job ")[0] == f"%mr job {number}"


def test_debug_refuses_a_failure_that_has_no_record(shell):
    options = "-D mapred.map.max.attempts=1 -input words -output out -mapper false"
    shell.error(f"%hadoop jar hadoop-streaming.jar {options}")
    assert "has no record" in str(shell.error("%mr debug"))
    assert "Replaying" not in shell.out


def test_reloading_doubles_nothing(shell):
    shell.value("%reload_ext mr_magics")
    shell.value("%%mapreduce words" + WORD_COUNT)
    assert shell.err.count("succeeded") == 1


def test_config_changes_settings_and_hides_secrets(shell):
    shell.names["options"] = {"s3": {"secret": "hunter2", "odd_name": "abc", "region_name": "eu-west-1"}}
    shell.value("%mr config attempts=2 default_fs='my root' storage_options=$options")
    current = settings.current()
    assert (current.attempts, current.default_fs) == (2, "my root")
    assert current.storage_options == shell.names["options"]
    text = shell.text("%mr config")
    assert "eu-west-1" in text and "hunter2" not in text and "abc" not in text
    assert all(name in text for name in settings.NAMES)
    shell.value("%mr config default_fs=")
    assert settings.current().default_fs is None


def test_cluster(shell):
    text = shell.text("%mr cluster")
    assert "local cluster, 2 workers" in text and text.count(" live ") == 2 and " free " in text


@pytest.mark.parametrize(
    "line",
    [
        "jbos",
        "job nonsense",
        "job 1 2",
        "cluster explode",
        "config wrokers=2",
        "config attempts=2 workers=none",
    ],
)
def test_mistakes_are_one_line(shell, line):
    assert isinstance(shell.error(f"%mr {line}"), UsageError)
    assert shell.out.count("\n") == 1 and settings.current().attempts == 4


def test_files_have_text_forms(shell):
    assert "a.txt" in shell.text("%hdfs browse words")
    assert Path("words/a.txt").read_text() in shell.text("%hdfs browse words/a.txt")
    assert "%hdfs put LOCAL" in shell.text("%hdfs put")
    assert shell.value("%hdfs ls words").path.tolist() == ["words/a.txt"]
    assert list(mr.jobs().columns[:3]) == ["id", "name", "state"]
