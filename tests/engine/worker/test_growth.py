"""What a job prints, skips or starts is bounded, and a worker keeps nothing of it."""

import ctypes
import gc
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core.errors import Failure
from tests.engine.leftovers import eventually, scratch_folders, worker_processes


def run(function, records=(1,), **options):
    return (
        mr.from_records(records).map_reduce(mapper=lambda _, value: function(value) and None, **options).run()
    )


def test_all_that_a_task_prints_is_in_the_log_in_order():
    def speak(_):
        print("python")
        subprocess.run(["sh", "-c", "echo child; echo grandchild >&2 | cat"], check=True)
        os.write(2, "descriptor é\n".encode())
        thread = threading.Thread(target=print, args=["thread"])
        thread.start()
        thread.join()
        print("again", file=sys.stderr)
        ctypes.CDLL(None).puts(b"c")

    assert run(speak).log == "python\nchild\ngrandchild\ndescriptor é\nthread\nagain\nc\n"
    assert run(lambda _: None).log == ""


def test_a_flood_from_a_child_is_counted_and_not_kept():
    def flood(_):
        subprocess.run("yes word | head -c 100000000", shell=True, check=True)
        eventually(lambda: os.fstat(1).st_blocks * 512 < 10**6)
        os.write(1, b"last\n")

    start, end = run(flood).log.split(" more characters not kept]\n")
    assert start.startswith("word\n" * 4000 + "\n[99,9") and end.endswith("last\n") and len(end) <= 5000


def test_logging_reaches_the_log_as_the_notebook_has_set_it_up(monkeypatch):
    def speak(_):
        for level in (logging.DEBUG, logging.INFO, logging.WARNING):
            logging.getLogger("shop").log(level, "at %d", level)

    def configure_and_speak(_):
        logging.basicConfig(level=logging.DEBUG, format="own %(message)s")
        speak(_)

    monkeypatch.setattr(logging.root, "handlers", [])
    assert run(configure_and_speak).log == "own at 10\nown at 20\nown at 30\n"
    assert run(speak).log == "at 30\n"
    monkeypatch.setattr(logging.root, "level", logging.WARNING)
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")
    assert run(speak).log == "shop: at 20\nshop: at 30\n"


def test_a_worker_keeps_nothing_of_a_jobs_variables():
    class Table(dict):
        pass

    table = Table({n: str(n) for n in range(70_000)})

    def count_tables(key, _):
        yield (
            key,
            sum(type(thing).__name__ == "Table" for thing in gc.get_objects() if isinstance(thing, dict)),
        )

    for _ in range(12):
        run(lambda n: table.get(n))
    counts = mr.from_records(range(4), split_size=1).map_reduce(mapper=count_tables).run().df["value"]
    assert counts.max() <= 3  # the collector runs when there is enough to free


def test_skipped_records_wait_in_scratch_and_go_with_the_job(tmp_path):
    mr.configure(scratch=tmp_path / "scratch")
    records = mr.from_records(["x" * 500 + str(n) for n in range(3000)], split_size=400_000)
    parsing = records.map_reduce(mapper=lambda key, text: [(key, float.fromhex(text))], skip_bad_records=3000)
    job = parsing.run()
    assert sum(type(thing) is Failure for thing in gc.get_objects()) < 1000
    assert job.bad_records["key"].tolist() == list(range(3000))
    assert scratch_folders("scratch") == ["skipped", "step"]
    del job
    with pytest.raises(mr.JobFailed, match="more bad records") as failed:
        records.map_reduce(mapper=lambda key, text: 1 / 0, skip_bad_records=2000).run()
    assert failed.value.key == 2000
    gc.collect()
    assert "step" not in scratch_folders("scratch")


@pytest.mark.parametrize("session", [False, True])
def test_a_mappers_child_counts_towards_worker_memory(session):
    def hoard(_):
        code = "import time; hoarded = b'x' * 800_000_000; time.sleep(60)"
        subprocess.run([sys.executable, "-c", code], start_new_session=session)

    mr.configure(attempts=1, worker_memory="512MB")
    with pytest.raises(mr.JobFailed, match="its child processes used more than worker_memory"):
        run(hoard)
    eventually(lambda: len(worker_processes()) == 2)


def test_what_forked_children_share_counts_once():
    def fork(_):
        shared = b"x" * 200_000_000
        children = [
            os.fork() or os._exit(bool(eventually(Path("go").exists) and not shared)) for _ in range(3)
        ]
        threading.Event().wait(0.4)
        Path("go").touch()
        for child in children:
            os.waitpid(child, 0)

    mr.configure(attempts=1, worker_memory="512MB")
    assert run(fork).state == "succeeded"
