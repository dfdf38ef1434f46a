"""A worker's Python agrees with the notebook's, and with every other worker's."""

import calendar
import contextlib
import csv
import datetime as dt
import decimal
import itertools
import locale
import logging
import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.engine.cluster.registry import local_cluster
from tests.homes import new_home
from tests.oracle import pairs_of


def on_workers(function):
    job = mr.from_records(range(2), split_size=1).map_reduce(mapper=lambda key, _: [(key, function())]).run()
    (value,) = {value for _, value in pairs_of(job)}
    return value


def outcome(function):
    def attempt():
        try:
            return repr(function())
        except (Exception, Warning) as error:
            return type(error).__name__

    return attempt


@contextlib.contextmanager
def changed(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


@contextlib.contextmanager
def time_zone(name):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", name)
            time.tzset()
            yield
    finally:
        time.tzset()


@contextlib.contextmanager
def dialect():
    csv.register_dialect("pipes", delimiter="|")
    yield
    csv.unregister_dialect("pipes")


def depth(n):
    return n and 1 + depth(n - 1)


SETTINGS = {
    "rounding": (
        lambda: decimal.localcontext(rounding=decimal.ROUND_HALF_UP),
        lambda: round(decimal.Decimal("2.665"), 2),
    ),
    "traps": (lambda: decimal.localcontext(traps=[]), lambda: decimal.Decimal(1) / 0),
    "zone": (
        lambda: time_zone("NZST-12NZDT,M9.5.0,M4.1.0/3"),
        lambda: (dt.datetime.fromtimestamp(0), time.tzname),
    ),
    "locale": (
        lambda: changed(
            lambda: locale.setlocale(locale.LC_ALL), lambda name: locale.setlocale(locale.LC_ALL, name), "C"
        ),
        locale.getencoding,
    ),
    "argv": (
        lambda: changed(lambda: sys.argv, lambda argv: setattr(sys, "argv", argv), ["a", "b"]),
        lambda: sys.argv,
    ),
    "field limit": (
        lambda: changed(csv.field_size_limit, csv.field_size_limit, 10**6),
        lambda: len(next(csv.reader(["x" * 200_000]))[0]),
    ),
    "dialect": (dialect, lambda: list(csv.reader(["a|b"], "pipes"))),
    "recursion": (lambda: changed(sys.getrecursionlimit, sys.setrecursionlimit, 9000), lambda: depth(5000)),
    "digits": (
        lambda: changed(sys.get_int_max_str_digits, sys.set_int_max_str_digits, 0),
        lambda: len(str(10**5000)),
    ),
    "weekday": (
        lambda: changed(calendar.firstweekday, calendar.setfirstweekday, 6),
        lambda: calendar.monthcalendar(2024, 1),
    ),
    "timeout": (
        lambda: changed(socket.getdefaulttimeout, socket.setdefaulttimeout, 77),
        socket.getdefaulttimeout,
    ),
    "errstate": (lambda: np.errstate(divide="raise"), lambda: np.ones(1) / 0),
    "printing": (lambda: np.printoptions(formatter={"float": lambda x: f"{x:.1f}"}), lambda: np.ones(1) / 3),
    "warnings": (
        lambda: warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
        lambda: warnings.warn("!", pd.errors.ParserWarning, stacklevel=1),
    ),
    "pandas": (lambda: pd.option_context("display.precision", 2), lambda: pd.Series([1 / 3])),
    "log level": (
        lambda: changed(lambda: logging.NOTSET, logging.getLogger("shop").setLevel, logging.DEBUG),
        lambda: logging.getLogger("shop.till").isEnabledFor(logging.DEBUG),
    ),
    "logging off": (
        lambda: changed(lambda: logging.NOTSET, logging.disable, logging.ERROR),
        lambda: logging.root.isEnabledFor(logging.ERROR),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_follows_the_notebook_there_and_back(name):
    change, probe = SETTINGS[name][0], outcome(SETTINGS[name][1])
    usual = probe()
    with change():
        assert on_workers(probe) == probe() != usual
    assert on_workers(probe) == usual


def test_turning_every_warning_into_an_error_fails_only_the_users_code():
    Path("in.csv").write_text("a\n1\n")
    step = mr.Step(mapper=lambda _, row: [(row["a"], 1)], reducer=lambda key, values: [(key, sum(values))])
    with warnings.catch_warnings(action="error"):
        job = mr.from_("in.csv", format="csv").map_reduce(step).to("out", "parquet")
    assert pairs_of(job) == [("1", 1)]


def test_pairs_from_a_set_have_one_order_also_after_a_restart():
    def mapper(_, items):
        if not Path("restarted").exists() and items[0] == "stop":
            Path("restarted").touch()
            os._exit(1)
        for pair in itertools.combinations(set(items[1:]), 2):
            yield pair, 1

    goods = ["fig", "plum", "pear", "lime", "date", "kiwi"]
    baskets = [["stop" if n == 20 else "", *goods] for n in range(40)]
    counting = mr.from_records(baskets, split_size=200).map_reduce(
        mapper=mapper, reducer=lambda k, v: [(k, len(v))]
    )
    assert counting.run().df["value"].tolist() == [40] * 15
    before = on_workers(lambda: hash("fig"))
    local_cluster(settings.current()).restart()
    assert on_workers(lambda: hash("fig")) == before


SCRIPT = """
import os, shutil, sys
import mr_magics as mr

def seen(*_):
    yield 0, (hash("fig"), list({"fig", "plum", "pear", "lime"}), sys.argv[1], "pandas" in sys.modules)

def precision(*_):
    import pandas
    yield 0, pandas.get_option("display.precision")

def run(mapper):
    return mr.from_records([1]).map_reduce(mapper=mapper).run().df["value"][0]

import pandas
pandas.set_option("display.precision", 2)
os.environ["PYTHONHASHSEED"] = "1"  # too late to count
assert run(seen) == (*next(seen())[1][:2], "wanted", False)
assert run(precision) == 2

if sys.argv[2:]:
    sys.exit()
shutil.rmtree(os.environ["MR_MAGICS_HOME"], ignore_errors=True)  # the history may be being written
assert run(precision) == 2
shutil.rmtree(os.environ["MR_MAGICS_HOME"], ignore_errors=True)
def die_once(*_):
    if not os.path.exists("died"):
        open("died", "w").close()
        os._exit(1)
    yield 0, "again"
assert run(die_once) == "again"
"""


@pytest.mark.parametrize("home", ["emptied", "unwritable"])
def test_a_script_with_its_own_seed_and_arguments_and_a_lost_home(home, tmp_path):
    Path("script.py").write_text(SCRIPT)
    Path("file").touch()  # not even root can make a folder in it
    variables = {
        "PYTHONHASHSEED": "4242",
        "MR_MAGICS_WORKERS": "1",
        "MR_MAGICS_HOME": new_home(tmp_path / "home"),
    }
    if home == "unwritable":
        variables |= {
            "MR_MAGICS_HOME": str(tmp_path / "file/home"),
            "MR_MAGICS_SCRATCH": str(tmp_path / "scratch"),
        }
    command = [sys.executable, "script.py", "wanted", *["only"] * (home == "unwritable")]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
