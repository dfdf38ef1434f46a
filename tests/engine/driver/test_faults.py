"""Faults in each phase cost a retry or give an error: never a wrong row, a wrong counter or a leftover."""

import errno
import gc
import os
import random
import stat
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.engine.reuse.cache import Cache
from mr_magics.storage.location import Location
from tests.engine.leftovers import eventually, first_time, scratch_folders, worker_processes
from tests.oracle import pairs_of


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    """Afterwards, only the newest job's result may be there, and only the two workers."""
    mr.configure(scratch=tmp_path / "scratch")
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(10)))
    yield tmp_path / "scratch"
    assert scratch_folders(tmp_path / "scratch") == ["step"] * (mr.last_job().state == "succeeded")
    assert not [name for name in os.listdir() if name.startswith(".")]
    eventually(lambda: len(worker_processes()) == 2)


def die():
    os._exit(3)


class FailingStorage:
    """On a worker that loads it, the job's first opening of such a file raises."""

    def __init__(self, error, prefix, mode):
        self.error, self.prefix, self.mode, self.marker = error, prefix, mode, Path("struck").absolute()

    def __setstate__(self, state):
        vars(self).update(state)
        original = Location.open

        def fail_once(location, mode="rb"):
            if self.marker.exists():
                Location.open = original
            elif location.name.startswith(self.prefix) and mode == self.mode and first_time(self.marker):
                raise self.error
            return original(location, mode)

        Location.open = fail_once


def faulty_job(phase, fault, **options):
    """Sums by parity. `fault` is called once, in the given phase."""

    def strike(now):
        if now == phase and first_time("struck"):
            fault()

    class Total(int):
        def __str__(self):
            strike("write")
            return str(int(self))

    def mapper(key, line, context):
        context.count("records", "mapped")
        if line == "7":
            strike("map")
        yield int(line) % 2, int(line)

    def reducer(key, values, context):
        context.count("records", "reduced", len(list(values)))
        strike("reduce")
        yield key, Total(sum(values))

    return mr.from_("in.txt", split_size=6).map_reduce(mapper=mapper, reducer=reducer, reducers=2, **options)


def assert_exact(job):
    assert Path("struck").exists()
    assert mr.read("out", "parity:int, total:int").values.tolist() == [[0, 20], [1, 25]]
    names = ["mapped", "reduced", "Map input records", "Map output records", "Reduce input records"]
    assert [job.counters[name] for name in names] == [10] * 5


@pytest.mark.parametrize("phase", ["map", "reduce", "write"])
def test_a_dead_worker_costs_one_retry(phase):
    job = faulty_job(phase, die).to("out")
    assert_exact(job)
    assert job.counters[f"Failed {phase} tasks"] == 1
    (failed,) = [attempt for attempt in job.steps[0].phase(phase).attempts if attempt.state == "failed"]
    assert "exited with code 3" in failed.error


@pytest.mark.parametrize(
    ("phase", "prefix", "mode"),
    [("map", "run-", "wb"), ("reduce", "run-", "rb"), ("reduce", "part-", "wb"), ("write", "attempt-", "wb")],
)
def test_a_transient_storage_error_costs_one_retry(phase, prefix, mode):
    job = faulty_job(None, FailingStorage(ConnectionResetError("reset by the store"), prefix, mode)).to("out")
    assert_exact(job)
    errors = [(p.name, a.error) for p in job.steps[0].phases for a in p.attempts if a.state == "failed"]
    assert errors == [(phase, "ConnectionResetError: reset by the store")]


@pytest.mark.parametrize(
    ("prefix", "message"),
    [("run-", "setting scratch"), ("part-", "setting scratch"), ("attempt-", "output folder")],
)
def test_a_full_disk_is_named(prefix, message):
    Cache(settings.current()).clear()  # or it would give way
    with pytest.raises(mr.JobFailed, match=f"disk.*{message}"):
        faulty_job(None, FailingStorage(OSError(errno.ENOSPC, "No space left"), prefix, "wb")).to("out")
    assert not Path("out").exists()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 100), flip_a_bit])
def test_a_damaged_run_is_made_again_and_every_record_counts_once(damage, scratch):
    def random_keys(key, line):
        yield os.urandom(8), int(line)

    def reducer(key, values):
        if first_time("struck"):
            for path in scratch.glob("*/shuffle-*/run-*"):
                damage(path)
        for value in values:
            yield value, 1

    job = mr.from_("in.txt", split_size=4).map_reduce(mapper=random_keys, reducer=reducer, reducers=5).run()
    assert sorted(pairs_of(job)) == [(n, 1) for n in range(10)]
    assert job.counters["Launched map tasks"] > 5
    assert job.counters["Map input records"] == job.counters["Reduce output records"] == 10


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"x")])
@pytest.mark.parametrize("lost_step", [1, 2])
def test_a_finished_steps_lost_part_is_made_again_with_the_same_state(damage, lost_step, scratch):
    seen = []

    def numbered(key, values):
        seen.append(key)
        yield os.urandom(8), (int(*values), len(seen), random.random())

    def spread(key, value):
        yield value[0], value[1:]

    def strike(step):
        if step == lost_step and first_time("struck"):
            for path in scratch.glob(f"*/step-{step}-*/part-*"):
                damage(path)

    def gather(key, values):
        seen.append(key)
        yield key, (*values, len(seen))

    def last(key, value):
        yield key, value

    def first_of(step, mapper):
        return lambda key, value: strike(step) or mapper(key, value)

    random.seed(5)
    pipeline = (
        mr.from_("in.txt")
        .map_reduce(reducer=numbered, reducers=3)
        .map_reduce(mapper=first_of(1, spread), reducer=gather, reducers=3)
        .map_reduce(mapper=first_of(2, last), reducers=2)
    )
    job = pipeline.run()
    random.seed(5)
    assert pairs_of(job) == [(n, ((n + 1, random.random()), n + 11)) for n in range(10)]
    assert job.counters["Map input records"] == 30
    attempts = job.snapshot.steps[lost_step - 1].phases[-1].attempts
    assert any("run again, as the temporary file part-" in (attempt.error or "") for attempt in attempts)


def test_a_part_that_is_lost_before_the_output_is_written_is_made_again(scratch):
    def mapper(key, line):
        if line == "9" and first_time("struck"):
            eventually(lambda: len(list(scratch.glob("*/step-1-*/part-*"))) == 10)
            for path in scratch.glob("*/step-1-*/part-*"):
                path.unlink()
        yield int(line), 1

    job = mr.from_("in.txt", split_size=2).map_reduce(mapper=mapper).to("out")
    assert Path("out/part-00000").read_text() == "".join(f"{n}\t1\n" for n in range(10))
    assert (job.counters["Map input records"], job.counters["Launched map tasks"]) == (10, 20)


def test_an_earlier_jobs_lost_result_is_an_error(tmp_path):
    mr.configure(scratch=(scratch := tmp_path / "another"))
    earlier = mr.from_("in.txt").map_reduce(reducers=1).run()
    for path in scratch.glob("*/step-*/part-*"):
        path.unlink()
    with pytest.raises(mr.JobFailed, match="earlier job's result; run that job again"):
        mr.from_(earlier).map_reduce(reducers=1).run()


def test_runs_that_keep_vanishing_are_an_error(scratch):
    def reducer(key, values):
        for path in scratch.glob("*/shuffle-*/run-*"):
            path.unlink(missing_ok=True)

    with pytest.raises(mr.JobFailed, match="lost or damaged"):
        mr.from_("in.txt").map_reduce(reducer=reducer, reducers=5).run()


def test_a_worker_that_always_dies_fails_the_job_naming_the_input():
    mr.configure(attempts=2)
    with pytest.raises(mr.JobFailed, match=r"failed 2 times.*exited with code 3") as failed:
        mr.from_("in.txt").map_reduce(mapper=lambda key, line: die()).run()
    assert failed.value.file == "in.txt"
    assert len(mr.from_("in.txt").run().df) == 10


def test_a_runaway_worker_is_ended_and_the_setting_named():
    def hoard(key, line):
        hoarded = b"x" * 800_000_000
        eventually(lambda: not hoarded)

    mr.configure(attempts=1, worker_memory="512MB")
    with pytest.raises(mr.JobFailed, match="more than worker_memory"):
        mr.from_("in.txt").map_reduce(mapper=hoard).run()


def test_an_input_may_grow_during_the_job_but_not_change():
    def grow(key, line):
        with open("in.txt", "a") as file:
            file.write("10\n")
        yield key, line

    def rewrite(key, line):
        with open("in.txt", "r+") as file:
            file.write("x")

    numbers = mr.from_("in.txt", split_size=4)
    listed = pairs_of(numbers.run())
    assert pairs_of(numbers.map_reduce(mapper=grow).run()) == listed
    with pytest.raises(mr.JobFailed, match="changed"):
        numbers.map_reduce(mapper=rewrite).run()


def test_one_record_may_emit_more_than_memory_holds():
    def flood(key, line):
        for n in range(4_000_000):
            yield "hot", f"{n:0100}"

    def check(key, values):
        yield sum(1 for _ in values), values[-1][-7:]

    mr.configure(worker_memory="512MB")
    job = mr.from_records(["one line"]).map_reduce(mapper=flood, reducer=check).run()
    assert pairs_of(job) == [(4_000_000, "3999999")]
    assert job.counters["Failed map tasks"] == job.counters["Failed reduce tasks"] == 0


def test_scratch_is_private_and_a_result_goes_with_its_job(scratch):
    job = mr.from_("in.txt").run()
    lazy = job.to_dask()
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in scratch.iterdir()] == [0o700]
    mr.from_("in.txt").run()
    del job
    gc.collect()
    assert len(lazy.compute()) == 10
    del lazy
    gc.collect()
