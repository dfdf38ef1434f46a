"""Mistakes in a job: each is named, with its place and what to do."""

import sys
from pathlib import Path

import pytest

import mr_magics as mr
from tests.oracle import pairs_of


@pytest.fixture
def numbers():
    Path("in").mkdir()
    Path("in/a.txt").write_text("1\n2\n3\n")
    Path("in/b.txt").write_text("4\nfive\n6\nseven\n")
    return mr.from_("in", split_size=4)


def parse(text):
    return int(text)


def mapper(key, line):
    yield "n", parse(line)


def total(key, values):
    yield key, sum(values)


def failure_of(pipeline):
    with pytest.raises(mr.JobFailed) as failed:
        pipeline.run()
    return failed.value


@pytest.mark.parametrize("level", ["all", "none"])
def test_a_mapper_error_names_the_first_bad_record_and_the_users_frames(numbers, level):
    mr.configure(compile=level)
    error = failure_of(numbers.map_reduce(mapper=mapper, reducer=total))
    assert (error.file, error.line, error.record, error.job.state) == ("in/b.txt", 2, "five", "failed")
    lines = [line.strip() for line in str(error).splitlines()]
    assert lines[:3] == ["the mapper failed in step 1", "input:  in/b.txt, line 2", "record: 'five'"]
    assert lines[4::2] == ['yield "n", parse(line)', "return int(text)"]
    assert lines[-1] == "ValueError: invalid literal for int() with base 10: 'five'"
    tasks = [attempt.task for attempt in error.job.steps[0].maps.attempts]
    assert len(tasks) == len(set(tasks)), "it was retried"


def test_a_reducer_error_names_its_step_and_key(numbers):
    lengths = numbers.map_reduce(mapper=lambda _, line: [(len(line), line)])
    error = failure_of(lengths.map_reduce(reducer=lambda size, lines: [(size, int(lines[0]))]))
    assert (error.key, error.record) == (4, ["five"])
    assert str(error).startswith("the reducer failed in step 2\n  key:    4\n")


def test_a_returned_pair_suggests_yield(numbers):
    assert "yield key, value" in str(failure_of(numbers.map_reduce(mapper=lambda key, line: ("ab", "cd"))))
    nested = numbers.map_reduce(reducer=lambda key, values: ((1, "url"), (2, 3)))
    assert "yield key, value" in str(failure_of(nested))


def test_stop_iteration_loses_no_records(numbers):
    error = failure_of(numbers.map_reduce(mapper=lambda key, line: [(next(iter(line[1:])), 1)]))
    assert (error.line, str(error).splitlines()[-1]) == (1, "StopIteration")


def test_sys_exit_fails_the_job_at_once(numbers):
    error = failure_of(numbers.map_reduce(mapper=lambda key, line: sys.exit(3)))
    assert (error.file, str(error).splitlines()[-1]) == ("in/a.txt", "SystemExit: 3")


def test_an_unpicklable_value_names_its_record(numbers):
    error = failure_of(numbers.map_reduce(mapper=lambda key, line: [(line, (c for c in line))]))
    assert error.record == "1" and "generator" in str(error)


def test_a_hook_error_names_the_hook(numbers):
    assert "the mapper_init failed" in str(failure_of(numbers.map_reduce(mapper_init=lambda: 1 / 0)))


def test_a_pair_that_does_not_fit_the_schema_fails_the_job(numbers):
    assert "five" in str(failure_of(numbers.map_reduce(schema="offset, number:long")))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda p: mr.from_("absent").run(), FileNotFoundError, "absent"),
        (lambda p: mr.from_(7), ValueError, "not an input"),
        (lambda p: p.map_reduce(maper=mapper), ValueError, "did you mean 'mapper'"),
        (lambda p: p.map_reduce(mapper), ValueError, "mapper=..."),
        (lambda p: p.map_reduce(schema="a:lung"), ValueError, "lung"),
        (lambda p: p.map_reduce(schema="a, b").order_by("c"), ValueError, "choose from a, b"),
        (lambda p: p.order_by("count").take(1).run(), ValueError, "choose from key, value, or name the col"),
        (lambda p: p.df, AttributeError, r"run it first, as in \.run\(\)\.df"),
        (lambda p: p.take(-1), ValueError, "take"),
        (lambda p: p.map_reduce(mapper=parse).run(), ValueError, r"must take \(key, value\)"),
        (lambda p: p.map_reduce(combiner=total).run(), ValueError, "needs a reducer"),
        (lambda p: p.map_reduce(reducer=total, reducers=0).run(), ValueError, "reducers=0"),
        (lambda p: p.map_reduce(files=["absent.txt"]).run(), FileNotFoundError, "absent.txt"),
        (lambda p: p.join(p).run(), ValueError, "keyed by offset"),
        (lambda p: p.to("in"), FileExistsError, "already exists"),
        (lambda p: mr.configure(worker_memory="lots"), ValueError, "worker_memory: 'lots' is not a size"),
    ],
)
def test_mistakes_are_refused_before_a_job_starts(numbers, mistake, error, message):
    before = mr.from_records([]).run(wait=False)
    with pytest.raises(error, match=message):
        mistake(numbers)
    assert mr.last_job() is before.wait()


def test_skipping_drops_what_bad_records_emitted(numbers):
    def noisy(key, line):
        yield "lines", 1
        yield "n", int(line)

    def picky(key, values):
        yield key, sum(values)
        if key == "lines":
            raise KeyError(key)

    Path("in/c.txt").write_bytes(b"8\n\xff\n")
    job = numbers.map_reduce(mapper=noisy, reducer=picky, skip_bad_records=4).run()
    assert pairs_of(job) == [("n", 24)]
    bad = job.bad_records
    assert list(bad["function"]) == ["mapper", "mapper", "reader", "reducer"]
    assert list(zip(bad["file"], bad["line"], strict=True))[:3] == [
        ("in/b.txt", 2),
        ("in/b.txt", 4),
        ("in/c.txt", 2),
    ]
    assert (list(bad["record"][:2]), bad["key"][3]) == (["five", "seven"], "lines")
    assert (job.counters["Map output records"], job.counters["Reduce output records"]) == (12, 1)
    assert (
        "Skipped 4 bad records; to see them: import mr_magics as mr; mr.last_job().bad_records"
        in job.snapshot.notes
    )


def test_the_allowance_of_bad_records_is_for_all_tasks_together(numbers):
    assert "more bad records than skip_bad_records=1" in str(
        failure_of(numbers.map_reduce(mapper=mapper, skip_bad_records=1))
    )


@pytest.mark.parametrize("level", ["all", "none"])
def test_a_pair_over_the_limit_is_refused_by_name(level):
    def triple(key, text):
        yield key, text + text + text

    mr.configure(max_record_size="1MB", compile=level)
    error = failure_of(mr.from_records(["a", "b" * 900_000, "c"]).map_reduce(mapper=triple))
    assert error.key == 1 and "max_record_size" in str(error)


def test_a_record_over_the_limit_is_refused_by_name():
    Path("wide.txt").write_text("short\n" + "x" * 3_000_000)
    mr.configure(max_record_size="1MB")
    error = failure_of(mr.from_("wide.txt"))
    assert (error.file, error.line) == ("wide.txt", 2)
    assert "max_record_size" in str(error)
