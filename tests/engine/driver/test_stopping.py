import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.engine.cluster.registry import local_cluster
from tests.engine.leftovers import eventually, is_alive, scratch_folders, worker_processes
from tests.homes import new_home
from tests.oracle import pairs_of


def spin():
    while True:
        pass


def hold_the_gil():
    re.match("(a*)*b", "a" * 100)


def stuck_in(block):
    def function(key, value):
        Path(f"started-{os.getpid()}").touch()
        block()

    return function


def started():
    return [int(path.name.partition("-")[2]) for path in Path().glob("started-*")]


@pytest.mark.parametrize(
    ("role", "block", "restarts"),
    [("mapper", spin, False), ("reducer", lambda: time.sleep(600), True), ("mapper", hold_the_gil, True)],
)
def test_kill_frees_the_workers_and_leaves_nothing(role, block, restarts, tmp_path):
    mr.configure(scratch=tmp_path / "scratch")
    job = mr.from_records([1]).map_reduce(**{role: stuck_in(block)}).to("out", wait=False)
    (pid,) = eventually(started)
    job.kill()
    assert (job.state, is_alive(pid)) == ("killed", not restarts)
    assert scratch_folders("scratch") == []
    assert sorted(os.listdir()) == ["scratch", f"started-{pid}"]
    with pytest.raises(mr.JobFailed, match="killed"):
        _ = job.df
    assert pairs_of(mr.from_records(["next"]).run()) == [(0, "next")]


def test_an_interrupt_kills_the_job():
    main = threading.get_ident()
    threading.Thread(target=lambda: eventually(started) and signal.pthread_kill(main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        mr.from_records([1]).map_reduce(mapper=stuck_in(spin)).run()
    assert mr.last_job().state == "killed"


def old_output():
    mr.from_records(["old"]).to("out")
    return Path("out/part-00000").read_text()


@pytest.mark.parametrize("moment", ["before the thread", "as the thread starts", "before the wait"])
def test_an_interrupt_as_the_job_starts_kills_it(moment, monkeypatch):
    old, start = old_output(), threading.Thread.start

    def interrupted(thread):
        if not thread.name.startswith("job_") or moment != "before the thread":
            start(thread)
        if thread.name.startswith("job_") and moment != "before the wait":
            raise KeyboardInterrupt

    def wait(job):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        patch.setattr(mr.Job, "wait", wait)
        mr.from_records(["new"]).to("out", overwrite=True)
    assert mr.last_job().state == "killed"
    assert (Path("out/part-00000").read_text(), os.listdir()) == (old, ["out"])


@pytest.mark.parametrize("way", ["interrupt", "kill"])
@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_stop_during_the_commit_keeps_the_old_output(way, renames, monkeypatch):
    old, rename, main, left = old_output(), os.rename, threading.get_ident(), iter(range(renames, -9, -1))

    def stop_and_rename(source, target):
        if next(left) == 0:
            if way == "interrupt":
                signal.pthread_kill(main, signal.SIGINT)
            else:
                threading.Thread(target=(job := mr.last_job()).kill).start()
                eventually(job._stopping.is_set)
        rename(source, target)

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(os, "rename", stop_and_rename)
        mr.from_records(["new"]).to("out", overwrite=True)
    is_too_late = renames == 2  # the new folder's own
    assert mr.last_job().state == ("succeeded" if is_too_late else "killed")
    assert (Path("out/part-00000").read_text() == old, os.listdir()) == (not is_too_late, ["out"])


def test_jobs_run_side_by_side_and_a_restart_costs_no_attempt():
    mr.configure(attempts=1)
    waits = stuck_in(lambda: eventually(Path("go").exists))
    job = mr.from_records([1]).map_reduce(mapper=waits).run(wait=False)
    (pid,) = eventually(started)
    assert len(mr.from_records(range(6), split_size=1).run().df) == 6
    local_cluster(settings.current()).restart()
    Path("go").touch()
    assert job.wait().counters["Failed map tasks"] == 0
    assert not is_alive(pid)


def test_the_cluster_is_private():
    import distributed

    mr.from_records([1]).run()
    eventually(lambda: sum(not worker.lost for worker in local_cluster(settings.current()).workers()) == 2)
    with pytest.raises(ValueError, match="No clients"):
        distributed.default_client()
    for worker in worker_processes():
        (listener,) = [c for c in worker.net_connections() if c.status == psutil.CONN_LISTEN]
        scheduler = next(c.raddr for c in worker.net_connections() if c.raddr and c.laddr != listener.laddr)
        for address in (listener.laddr, scheduler):
            assert address.ip == "127.0.0.1"
            assert_needs_a_key(address)


def assert_needs_a_key(address):
    import socket
    import ssl

    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address, timeout=10) as plain:
        try:
            with anonymous.wrap_socket(plain) as secure:
                greeting = secure.recv(100)  # Dask greets a peer that it accepts
        except (ssl.SSLError, ConnectionError):
            greeting = b""
    assert greeting == b""


UNGUARDED_SCRIPT = """
import os, re, sys
from pathlib import Path
import psutil
import mr_magics as mr

def mapper(key, n):
    if not Path("died").exists():
        Path("died").touch()
        os._exit(1)
    yield n, n

def stuck(key, n):
    Path("stuck").touch()
    re.match("(a*)*b", "a" * 100)

print(mr.from_records([1, 2]).map_reduce(mapper=mapper).run().df.values.tolist())
print([c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"], flush=True)
if sys.argv[1:]:
    mr.from_records([1]).map_reduce(mapper=stuck).to("out")
"""


def test_a_killed_kernel_leaves_no_workers_and_the_next_one_sweeps_up(tmp_path):
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"MR_MAGICS_HOME": new_home(tmp_path / "home"), "MR_MAGICS_WORKERS": "1"}
    kernel = subprocess.Popen([sys.executable, "script.py", "hang"], env=environment, stdout=subprocess.PIPE)
    eventually(Path("stuck").exists, 90)
    (worker,) = worker_processes(kernel.pid)
    kernel.kill()
    assert kernel.communicate()[0].split(b"\n") == [b"[[1, 1], [2, 2]]", b"['127.0.0.1']", b""]
    eventually(lambda: not is_alive(worker.pid))
    assert os.listdir("home/scratch") and not Path("out").exists()

    subprocess.run([sys.executable, "script.py"], env=environment, check=True, capture_output=True)
    assert os.listdir("home/scratch") == []
