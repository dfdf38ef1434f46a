import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics import history
from mr_magics.core.snapshot import Snapshot
from mr_magics.history import database
from mr_magics.history.recording import flush

# Another kernel: it records jobs without running them, and leaves the last one running until told.
OTHER_KERNEL = """
import sys, threading, time
from dataclasses import replace
from mr_magics import history
from mr_magics.history.recording import flush
from mr_magics.core.snapshot import Snapshot

killed = threading.Event()
for number in range(int(sys.argv[2])):
    job = Snapshot(f"job_{sys.argv[1]}_{number:04}", "other", "running", time.time())
    watch = history.record(job, killed.set)
    flush()
    if sys.argv[3:]:
        print("running", flush=True)
        while not killed.wait(0.1):
            watch(replace(job))
    watch(replace(job, state="killed" if killed.is_set() else "succeeded", ended=time.time()))
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    mr.from_records([1]).run()  # the cluster keeps its files in the suite's own home
    monkeypatch.setenv("MR_MAGICS_SCRATCH", os.path.join(os.environ["MR_MAGICS_HOME"], "scratch"))
    monkeypatch.setenv("MR_MAGICS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(database, "_WAIT_SECONDS", 0.05)
    return tmp_path / "home" / "history.sqlite"


def other_kernel(*arguments):
    return subprocess.Popen([sys.executable, "-c", OTHER_KERNEL, *arguments], stdout=subprocess.PIPE)


def counting(key, value, context):
    print("é", value)
    context.count("group", "name")
    yield value, 1


def run(name="job"):
    return mr.from_records([1, 2]).map_reduce(mapper=counting).run(name=name)


def states():
    return dict(mr.jobs()[["id", "state"]].values)


def test_a_job_is_listed_at_once_and_stored_whole_and_privately(file):
    assert mr.jobs().empty and not file.exists()
    job = run("caf\udce9")
    assert mr.jobs()[["id", "name", "state", "rows"]].values.tolist() == [
        [job.id, "caf\udce9", "succeeded", 2]
    ]
    flush()
    assert database.Database().load(job.id)[1] == job.snapshot
    if os.name == "posix":
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_secrets_are_not_stored(file):
    mr.configure(storage_options={"s3": {"secret": "hunter2hunter2"}})
    mr.from_records(["hunter2hunter2"]).map_reduce(mapper=counting).run(name="hunter2hunter2")
    flush()
    assert b"***" in file.read_bytes() and b"hunter2" not in file.read_bytes()


def test_kernels_share_it_and_it_outlives_them(file):
    kernels = [other_kernel(name, "15") for name in "abc"]
    for kernel in kernels:
        kernel.communicate()
    assert list(states().values()) == ["succeeded"] * 45


def test_a_crashed_kernels_job_shows_as_failed(file):
    with other_kernel("a", "1", "stay") as kernel:
        kernel.stdout.readline()
        before = states()
        kernel.kill()
    assert (before, states()) == ({"job_a_0000": "running"}, {"job_a_0000": "failed"})
    assert "kernel" in history.find("job_a_0000").error


@pytest.mark.timeout(60)
def test_another_kernels_job_can_be_killed(file, monkeypatch):
    monkeypatch.setattr(database, "_WAIT_SECONDS", 5)
    with other_kernel("a", "1", "stay") as kernel:
        kernel.stdout.readline()
        history.ask_to_kill("job_a_0000")
    assert states() == {"job_a_0000": "killed"}


@pytest.mark.parametrize(("jobs", "size", "kept"), [(3, 10**6, 3), (100, 25_000, 2)])
def test_the_oldest_jobs_go_first(file, monkeypatch, jobs, size, kept):
    monkeypatch.setattr(database, "MOST_JOBS", jobs)
    monkeypatch.setattr(database, "MOST_BYTES", size)
    for number in range(6):
        job = Snapshot(str(number), "", "running", time.time() + number, log="x" * 10_000)
        history.record(job, lambda: None)(replace(job, state="succeeded"))
    flush()
    assert list(states()) == ["5", "4", "3"][:kept]


def test_a_locked_history_catches_up(file):
    run()
    flush()
    with closing(sqlite3.connect(file, isolation_level=None)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        job = run()
        flush()
        assert states() == {job.id: "succeeded"}
    flush()
    assert len(database.Database().entries()) == 2


def test_a_damaged_history_is_set_aside(file):
    file.parent.mkdir()
    file.write_bytes(b"no database" * 500)
    job = run()
    flush()
    assert [entry.id for entry in database.Database().entries()] == [job.id]
    assert file.with_suffix(".damaged").read_bytes() == b"no database" * 500


@pytest.mark.parametrize("obstacle", ["a later format", "no folder"])
def test_a_history_that_cannot_be_written_is_left_alone(file, obstacle):
    if obstacle == "no folder":
        (file := file.parent).write_text("a file")
    else:
        file.parent.mkdir()
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    job = run()
    flush()
    assert states() == {job.id: "succeeded"} and file.read_bytes() == before


def test_a_history_in_format_1_opens_whole(file):
    file.parent.mkdir()
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text())
    run()
    flush()
    assert list(mr.jobs()["name"]) == ["job", "figs"]
    old = history.find(mr.jobs()["id"][1])
    assert (old.state, old.source, old.log, old.rows) == ("succeeded", "the cell", "read fig\n" * 2, 1)
    assert (old.counters["Fruit", "seen"], old.steps[0].reduces.attempts[0].state) == (2, "succeeded")
