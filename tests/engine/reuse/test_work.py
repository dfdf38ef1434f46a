"""What is done again and what is not, for each kind of job and of change."""

import decimal
import os
import random
import sys
import time
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import mr_magics as mr
from mr_magics.engine.reuse import inputs
from mr_magics.storage import versions
from tests.engine.reuse.jobs import answer, checked, count_words, reused, total, words, write_files
from tests.magics.shell import WORD_COUNT, shell  # noqa: F401
from tests.oracle import pairs_of
from tests.storage.places import new_place


def launched(job, phase="map"):
    return job.counters.get(f"Launched {phase} tasks", 0)


@pytest.mark.parametrize("reducer", [total, None])
def test_another_take_order_or_schema_reads_nothing(reducer):
    size, source = write_files(3), mr.from_("in")
    plain = source.map_reduce(mapper=words, reducer=reducer)
    assert reused(plain.order_by("value DESC").take(2).run()) == 0
    named = source.map_reduce(mapper=words, reducer=reducer, schema="word, n:double")
    for pipeline in (plain.order_by("key").take(4), plain, named, named.order_by("word DESC"), plain):
        job = checked(pipeline)
        assert (reused(job), job.counters["Bytes Read"]) == (size, 0)
        assert not [phase for phase in job.steps[0].phases if phase.attempts and phase.name != "scan"]
    assert pairs_of(plain.take(70).run()) == pairs_of(job)[:70]
    with pytest.raises(mr.JobFailed, match="'fig' does not fit word:long"):
        source.map_reduce(mapper=words, reducer=reducer, schema="word:long, n").run()


def test_the_first_rows_serve_any_take_that_they_hold():
    write_files(1)
    pipeline = mr.from_("in").map_reduce(mapper=words)
    pipeline.take(2).run()
    job = pipeline.take(5).run()
    assert [word for word, _ in pairs_of(job)] == ["fig", "w00", "plum", "fig", "w00"] and not launched(job)
    assert launched(checked(pipeline))


def test_a_new_or_changed_file_is_mapped_with_few_others():
    size = write_files(24)
    count_words().run()
    added = Path("in/new.txt").write_text("pear\n")
    assert reused(job := checked(count_words())) == size and job.counters["Bytes Read"] == added
    Path("in/07.txt").write_text("lime\n")
    assert checked(count_words()).counters["Bytes Read"] <= size * 3 // 24


def test_a_file_that_is_cut_is_neither_scanned_nor_read_again():
    Path("in").mkdir()
    size = Path("in/a.csv").write_text("k,v\n" + 'a,"1\n2"\n' * 30)
    pipeline = mr.from_("in", format="csv", split_size=100).rows()
    assert pipeline.run().steps[0].phase("scan")
    Path("in/b.csv").write_text("k,v\nb,3\n")
    job = checked(pipeline)
    assert reused(job) == size and not job.steps[0].phase("scan")


def test_a_changed_reducer_keeps_the_maps_whose_form_serves_it():
    size, source = write_files(2), mr.from_("in")

    def mean(word, counts):
        yield word, sum(counts) / len(counts)

    def first(word, counts):
        yield word, counts[0]

    def greatest(word, counts):
        yield word, max(counts)

    jobs = [checked(source.map_reduce(mapper=words, reducer=one)) for one in (total, mean, first, greatest)]
    assert list(map(reused, jobs)) == [0, size, 0, size]


def test_kept_totals_give_way_when_a_new_file_does_not_fold():
    def numbers(key, line):
        yield "n", float(line) if "." in line else int(line)

    Path("in").mkdir()
    pipeline = mr.from_("in").map_reduce(mapper=numbers, reducer=total)
    for name, text in {"b": "10000000000000000\n1\n1\n", "a": "0.5\n", "c": "3\n"}.items():
        Path("in", name).write_text(text)
        job = checked(pipeline)
    assert job.counters["Bytes Read"] == 2


def test_a_later_step_is_edited_alone_and_a_join_keeps_its_other_side():
    size = write_files(2)
    Path("names").write_text("fig\n")
    for factor in (1, 2):
        scaled = count_words().map_reduce(mapper=lambda word, n, factor=factor: [(word, n * factor)])
        job = checked(mr.from_("names").map_reduce(mapper=words).join(scaled))
    assert reused(job) == size + 4 and pairs_of(job) == [("fig", (1, 80))]


def test_an_impure_function_runs_again_unless_the_user_says():
    def drawn(key, line):
        yield random.random(), int(Path("factor").read_text())

    size, pipeline = write_files(2, lines=1), mr.from_("in").map_reduce(mapper=drawn, files="factor")
    Path("factor").write_text("1")
    first, second = pipeline.run(), pipeline.run()
    assert reused(second) == 0 and pairs_of(first) != pairs_of(second)
    assert second.steps[0].not_reused.startswith("it uses ")
    first, second = (pipeline.order_by("key").run(reuse=True) for _ in range(2))
    assert reused(second) == size and answer(first) == answer(second) and not reused(pipeline.run())
    Path("factor").write_text("2")
    assert set(pipeline.run(reuse=True).df["value"]) == {2}


def test_an_impure_reducer_runs_again_on_kept_maps():
    size = write_files(1)
    pipeline = mr.from_("in").map_reduce(mapper=words, reducer=lambda word, ones: [(word, time.time())])
    first, second = pipeline.run(), pipeline.run()
    assert reused(second) == size and pairs_of(first) != pairs_of(second)


def test_a_task_that_prints_runs_again():
    def mapper(key, line):
        if "w01" in line and not key:
            print("seen")
        yield line, 1

    size, pipeline = write_files(2), mr.from_("in").map_reduce(mapper=mapper)
    jobs = [pipeline.run(reuse=reuse) for reuse in ("auto", "auto", True, True, "auto")]
    assert {job.log for job in jobs} == {"seen\n"}
    assert list(map(reused, jobs)) == [0, size // 2, size // 2, size, size // 2]


def test_a_value_that_can_reach_a_file_is_no_pure_input():
    def content(key, path):
        yield path.read_text(), 1

    paths = mr.from_records(["note"]).map_reduce(mapper=lambda key, name: [(key, Path(name))]).run()
    sources = [mr.from_records([Path("note")]), mr.from_(paths)]
    frame = mr.from_(pd.DataFrame({"path": [Path("note")]})).map_reduce(
        mapper=lambda key, row: [(key, row["path"])]
    )
    for text in "ab":
        Path("note").write_text(text)
        assert [pairs_of(one.map_reduce(mapper=content).run()) for one in (*sources, frame)] == [
            [(text, 1)]
        ] * 3


def test_values_in_memory_go_by_their_content():
    frames = (
        lambda lines: mr.from_(pd.DataFrame({"line": lines})),
        lambda lines: mr.from_(pd.DataFrame({"object": lines}, dtype=object)),
    )
    for source in (mr.from_records, *frames):
        pipelines = [source([line]).map_reduce(mapper=lambda key, value: [(str(value), 1)]) for line in "aab"]
        assert [bool(reused(checked(pipeline))) for pipeline in pipelines] == [False, True, False]


def test_state_that_a_new_file_starts_to_change_voids_the_kept_maps():
    marks = []

    def mapper(key, line):
        if line == "mark":
            [marks][0].append(line)
        yield line, len(marks)

    write_files(3)
    pipeline = mr.from_("in").map_reduce(mapper=mapper, reducer=total)
    pipeline.run()
    Path("in/0.txt").write_text("mark\n")
    for _ in range(2):
        assert reused(job := checked(pipeline)) == 0 and set(job.df["value"]) == {1, 20}


def test_a_step_whose_state_a_later_one_comes_to_read_runs_again():
    seen = {}

    def reducer_init():
        seen["ready"] = 7

    write_files(1)
    first = mr.from_("in").map_reduce(mapper=words, reducer=total, reducer_init=reducer_init)
    first.run()
    assert set(checked(first.map_reduce(mapper=lambda key, n: [(key, seen.get("ready"))])).df["value"]) == {7}


def test_a_setting_that_pure_code_can_see_is_in_the_key():
    write_files(1, lines=1)
    third = mr.from_("in").map_reduce(mapper=lambda key, line: [(key, str(decimal.Decimal(1) / 3))])
    for digits in (2, 3):
        with decimal.localcontext(prec=digits):
            assert pairs_of(third.run()) == [(0, "0." + "3" * digits)]

    def depth(n):
        return n and depth(n - 1) + 1

    deep = mr.from_("in").map_reduce(mapper=lambda key, line: [(key, depth(usual))], skip_bad_records=1)
    usual = sys.getrecursionlimit()
    try:
        assert pairs_of(deep.run()) == []
        sys.setrecursionlimit(2 * usual)
        assert pairs_of(deep.run()) == [(0, usual)]
    finally:
        sys.setrecursionlimit(usual)


def test_instances_of_a_class_that_is_defined_anew_are_made_anew():
    write_files(1, lines=1)
    for _ in range(2):
        Point = namedtuple("Point", "x")
        pipeline = mr.from_("in").map_reduce(mapper=lambda key, line, make=Point: [(key, make(line))])
        jobs = pipeline.run(), pipeline.run()
        assert [bool(reused(job)) for job in jobs] == [False, True]
        assert all(type(job.df["value"][0]) is Point for job in jobs)


def test_a_file_too_fresh_to_trust_is_read_again(monkeypatch):
    size = write_files(2)
    time.sleep(0.3)
    fresh = Path("in/new.txt").write_text("pear\n")
    age = os.stat("in/new.txt").st_ctime - os.stat("in/01.txt").st_ctime
    monkeypatch.setattr(versions, "_FINE_TICK", 1000)
    now = os.stat("in/new.txt").st_ctime + 1000 - age / 2
    monkeypatch.setattr(inputs, "time", SimpleNamespace(time=lambda: now, sleep=time.sleep))
    job = count_words().run() and count_words().run()
    assert (reused(job), job.counters["Bytes Read"]) == (size, fresh)


def test_a_failed_job_resumes_and_kept_bad_records_still_count():
    def numbers(key, line):
        yield "n", int(line)

    Path("in").mkdir()
    for name in "abc":
        Path("in", name).write_text("1\nbad\n")
    pipeline = mr.from_("in").map_reduce(mapper=numbers, reducer=total, skip_bad_records=2)
    for _ in range(2):
        with pytest.raises(mr.JobFailed, match="more bad records"):
            pipeline.run()
    Path("in/c").write_text("1\n")
    job = checked(pipeline)
    assert reused(job) == 12 and len(job.bad_records) == 2


def test_a_stopped_job_resumes_in_the_middle_of_a_file():
    def slow(key, line):
        time.sleep(0.03 * os.path.exists("slow"))
        yield line, 1

    Path("slow").touch()
    size = Path("big").write_text("".join(f"{n % 7}{' ' * 2**16}\n" for n in range(128)))
    pipeline = mr.from_("big").map_reduce(mapper=slow, reducer=total)
    job = pipeline.run(reuse=True, wait=False)
    while job.counters["Map input records"] < 2:
        time.sleep(0.005)
    job.kill()
    Path("slow").unlink()
    assert job.state == "killed" and 0 < reused(checked(pipeline, reuse=True)) < size


def test_an_mrjob_is_proved_and_a_command_is_reused_only_if_asked(shell):  # noqa: F811
    cell = """%%mapreduce words
from mrjob.job import MRJob
class Count(MRJob):
    def mapper(self, _, line):
        self.increment_counter("Mine", "lines")
        yield from ((word, 1) for word in line.split())
    def combiner(self, word, counts):
        yield word, sum(counts)
    reducer = combiner"""
    first, second = (shell.value(cell) is not None and mr.last_job() for _ in range(2))
    assert reused(second) and answer(first) == answer(second)
    pipeline, found = mr.from_("words").map_reduce(mr.Streaming("sh map.sh", "NONE")), []
    for script, reuse in [("echo a", None), (None, None), (None, True), (None, True), ("echo b", True)]:
        if script:
            Path("map.sh").write_text(f"cat >/dev/null; {script}")
        job = pipeline.run(reuse=reuse)
        found.append((job.df["key"][0], bool(reused(job))))
    assert found == [("a", False), ("a", False), ("a", False), ("a", True), ("b", False)]


def test_the_magic_has_the_options_and_says_what_it_reused(shell, monkeypatch):  # noqa: F811
    def run(options=""):
        shell.value(f"%%mapreduce words {options}{WORD_COUNT}")
        return "Reused 2 of 2 tasks from earlier jobs, so 27 B of input was not read again" in shell.err

    assert [run(), run("--chart bar --title Fruit"), run("--no-reuse")] == [False, True, False]
    mr.configure(reuse=None)
    monkeypatch.setenv("MR_MAGICS_REUSE", "false")
    assert not run() and "not both" in str(shell.error(f"%%mapreduce words --reuse --no-reuse{WORD_COUNT}"))
    assert "words" in shell.text("%mr cache") and "Cleared" in shell.text("%mr cache clear")
    assert "Kept work: 0 B of at most" in shell.text("%mr cache")


def test_an_object_goes_by_its_etag_and_nothing_is_kept_on_the_store():
    place = new_place("s3")
    place.write({"in/a": b"fig\n", "in/b": b"fig\n"})
    count_words(place / "in").run()
    place.write({"in/b": b"yam\n"})
    assert reused(job := count_words(place / "in").run()) == 4 and pairs_of(job) == [("fig", 1), ("yam", 1)]
    mr.configure(scratch=place / "scratch")
    for reuse, reducer, expected in [
        ("auto", total, 0),
        (True, total, 0),
        (True, lambda k, v: [(k, sum(v))], 8),
    ]:
        job = mr.from_(place / "in").map_reduce(mapper=words, reducer=reducer).run(reuse=reuse)
        assert (reused(job), pairs_of(job)) == (expected, [("fig", 1), ("yam", 1)])
    assert not [name for name in place.files("scratch") if "reuse" in name or "run-" in name]


def test_what_a_later_steps_worker_init_reads_is_in_an_earlier_steps_key():
    model = {}

    def worker_init(context):
        model["size"] = context.conf["size"]

    write_files(1, lines=1)
    first = mr.from_("in").map_reduce(mapper=lambda key, line: [(model["size"], 1)], reducer=total)
    for size in "ab":
        assert pairs_of(first.map_reduce(worker_init=worker_init, conf={"size": size}).run()) == [(size, 1)]
