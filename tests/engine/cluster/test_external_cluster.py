"""Against `dask scheduler` and `dask worker` processes, each in a folder of its own."""

import decimal
import importlib
import json
import logging
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client

import mr_magics as mr
from mr_magics.core.settings import Settings
from mr_magics.engine.cluster.registry import cluster_for
from tests.engine.leftovers import eventually
from tests.engine.shipping.test_environment import time_zone
from tests.oracle import pairs_of

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Processes:
    def __init__(self, folders):
        self._folders, self.running = folders, []
        file = folders.mktemp("scheduler") / "scheduler.json"
        self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self.address = json.loads(eventually(lambda: file.exists() and file.read_text()))["address"]

    def add_worker(self, name, threads, seed="7"):
        options = "--name", name, "--nthreads", str(threads), "--no-nanny"
        return self._start("worker", self.address, *options, PYTHONHASHSEED=seed)

    def _start(self, *arguments, **variables):
        command, folder = [sys.executable, "-m", "dask", *arguments, *LOOPBACK], self._folders.mktemp("dask")
        self.running.append(
            subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL, env=os.environ | variables)
        )
        return self.running[-1]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    processes = Processes(tmp_path_factory)
    processes.add_worker("steady", threads=2)
    with Client(processes.address, set_as_default=False) as processes.client:
        processes.client.wait_for_workers(1, timeout=60)
        yield processes
        cluster_for(Settings(scheduler=processes.address)).close()  # or it would keep reconnecting
    for process in processes.running:
        process.kill()
        process.wait()


def total(key, values):
    yield key, sum(values)


@pytest.mark.parametrize("setting", ["address", "client"])
def test_code_modules_and_files_reach_the_workers(processes, setting, tmp_path, monkeypatch):
    def mapper(key, line):
        import helper

        print("read", line)
        yield Path("tag.txt").read_text(), helper.scale(int(line))

    monkeypatch.syspath_prepend(tmp_path)
    Path("helper.py").write_text("from deeper import FACTOR\ndef scale(n): return n * FACTOR\n")
    Path("deeper.py").write_text(f"FACTOR = {len(setting)}\n")
    Path("tag.txt").write_text(setting)
    Path("in.txt").write_text("1\n2\n3\n4\n")
    mr.configure(scheduler=getattr(processes, setting))
    job = (
        mr.from_("in.txt", split_size=2).map_reduce(mapper=mapper, reducer=total, files=["tag.txt"]).to("out")
    )
    assert pairs_of(job) == [(setting, 10 * len(setting))]
    assert job.snapshot.cluster == f"Dask cluster at {processes.address}, 1 worker"
    assert job.log == "read 1\nread 2\nread 3\nread 4\n"


def test_jobs_that_share_a_workers_threads_keep_their_own_folders(processes):
    def read_tag(key, n):
        time.sleep(0.02)
        yield Path("tag").read_text(), 1

    mr.configure(scheduler=processes.client)
    records, jobs = mr.from_records(range(8), split_size=1), {}
    for name in ("one", "two"):
        Path(name).write_text(name)
        jobs[name] = records.map_reduce(mapper=read_tag, reducer=total, files=[f"{name}#tag"]).run(wait=False)
    assert [pairs_of(job) for job in jobs.values()] == [[("one", 8)], [("two", 8)]]


def test_a_worker_may_join_and_leave_during_a_job(processes):
    def mapper(key, n, context):
        from distributed import get_worker

        context.count("records", "seen")
        if get_worker().name == "visitor":
            Path("visited").touch()
            os._exit(1)
        while not Path("visited").exists():
            time.sleep(0.02)
        yield "n", n

    mr.configure(scheduler=processes.address)
    job = mr.from_records(range(12), split_size=1).map_reduce(mapper=mapper, reducer=total).run(wait=False)
    processes.add_worker("visitor", threads=1)
    assert pairs_of(job) == [("n", 66)]
    assert job.counters["seen"] == 12


def test_a_worker_that_hashes_differently_is_refused_whenever_it_joins(processes):
    def mapper(key, n):
        from distributed import get_worker

        if get_worker().name == "stranger":
            Path("joined").touch()
        while key and not Path("joined").exists():
            time.sleep(0.02)

    mr.configure(scheduler=processes.client)
    pipeline = mr.from_records(range(12), split_size=1).map_reduce(mapper=mapper)
    job = pipeline.run(wait=False)
    stranger = processes.add_worker("stranger", threads=1, seed="8")
    try:
        for run in (job.wait, pipeline.run):
            with pytest.raises(mr.JobFailed, match="start every one with the same PYTHONHASHSEED"):
                run()
        assert not mr.last_job().steps[0].phases
    finally:
        stranger.kill()
        eventually(lambda: len(processes.client.nthreads()) == 1)


def test_a_callable_object_brings_the_modules_that_it_imports(processes, tmp_path, monkeypatch):
    class Tokenizer:
        def __call__(self, key, line):
            yield key, self.words(line)

        @property
        def words(self):
            import splitting

            return splitting.words

    monkeypatch.syspath_prepend(tmp_path / "lib")
    Path("lib").mkdir()
    Path("lib/splitting.py").write_text("words = str.split\n")
    importlib.invalidate_caches()
    mr.configure(scheduler=processes.client)
    assert pairs_of(mr.from_records(["a b"]).map_reduce(mapper=Tokenizer()).run()) == [(0, ["a", "b"])]


def test_the_notebooks_settings_hold_for_the_job_and_no_longer(processes):
    def look(*_):
        facts = decimal.getcontext().prec, sys.argv, time.localtime(0).tm_hour, logging.root.level
        return [(0, (*facts, sys.getrecursionlimit(), os.fstat(2).st_ino, hash(random.getstate()[1])))]

    def on_the_worker():
        return processes.client.submit(look, pure=False).result()[0][1]

    before = on_the_worker()
    mr.configure(scheduler=processes.client)
    with decimal.localcontext(prec=5), time_zone("XYZ-7"):
        job = mr.from_records([1]).map_reduce(mapper=look).run()
        seen, here = job.df["value"][0], look()[0][1]
    assert seen[:5] == here[:5] != before[:5]
    assert on_the_worker() == before


@pytest.mark.parametrize("state", [None, "split"])
def test_threads_of_one_worker_do_not_see_each_others_variables(processes, state):
    stack = []

    def mapper(key, n):
        stack.append(n)
        time.sleep(0.02)
        yield len(stack), stack.pop()

    def scratch_work(key, n):
        yield from mapper(key, n)

    mr.configure(scheduler=processes.client)
    job = mr.from_records(range(8), split_size=1).map_reduce(mapper=scratch_work, state=state).run()
    assert pairs_of(job) == [(1, n) for n in range(8)] and job.steps[0].maps.tasks == 8


def test_state_passes_through_scratch(processes):
    seen = set()

    def mapper(key, n):
        yield n % 3, bool(n % 3 in seen or set.add(seen, n % 3))

    step = mr.Step(mapper=mapper, reducer=lambda key, old: [(key, (sum(old), len(seen)))], reducers=3)
    mr.configure(scheduler=processes.client)
    assert pairs_of(mr.from_records(range(9), split_size=1).map_reduce(step).run()) == [
        (n, (2, 3)) for n in range(3)
    ]


def test_kill_ends_a_loop_without_restarting_the_worker(processes):
    def spin(key, n):
        Path("started").touch()
        while True:
            pass

    mr.configure(scheduler=processes.client)
    pids = processes.client.run(os.getpid)
    job = mr.from_records([1]).map_reduce(mapper=spin).run(wait=False)
    eventually(Path("started").exists)
    job.kill()
    eventually(lambda: not any(processes.client.processing().values()))
    assert processes.client.run(os.getpid) == pids


def test_a_worker_that_cannot_see_the_input_or_scratch_is_named(processes):
    Path("in.txt").write_text("1\n")
    only_here = "/proc/self/cwd"  # another folder in each process
    mr.configure(scheduler=processes.client)
    with pytest.raises(mr.JobFailed, match=r"cannot see .*in\.txt; keep the input in a folder or store"):
        mr.from_(f"{only_here}/in.txt").run()
    mr.configure(scratch=f"{only_here}/scratch")
    with pytest.raises(mr.JobFailed, match=r"cannot see .*set scratch"):
        mr.from_("in.txt").run()


def test_a_worker_with_another_version_is_named(processes):
    def set_version(version):
        import mr_magics.version

        mr_magics.version.__version__ = version

    mr.configure(scheduler=processes.client)
    processes.client.run(set_version, "0.0.1")
    try:
        with pytest.raises(mr.JobFailed, match=f"has mr-magics 0.0.1; install version {mr.__version__}"):
            mr.from_records([1]).run()
    finally:
        processes.client.run(set_version, mr.__version__)
