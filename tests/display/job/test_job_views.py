import contextlib
import io
import re
import subprocess
import sys
import time
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core.counters import Counters
from mr_magics.core.snapshot import AttemptSnapshot, Phase, Snapshot, StepSnapshot
from mr_magics.display.job import html as job_html
from mr_magics.display.job import progress
from mr_magics.display.job.text import report_text
from mr_magics.display.job.tracker import Tracker

TAG = '<img src=x onerror="alert(1)">'


def words(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def snapshot(phase, state="running", **facts):
    step = StepSnapshot(1, "map only", "mapper", inputs=("in",), phases=(phase,))
    return Snapshot("job_1_0001", "name", state, phase.started, steps=(step,), **facts)


def half_done():
    return snapshot(Phase("map", 4, 1, 400_000_000, 200_000_000, started=time.time() - 1000))


def test_a_running_card_tells_progress_rate_and_time_left():
    html = job_html.card(half_done(), with_error=False)
    assert 'aria-valuenow="50"' in html
    assert re.search(r"map only .* 50% · 1 of 4 tasks · \d+ kB/s · 16 min \d+ s left", words(html))


def test_time_in_a_queue_is_not_counted_as_work():
    now, size = time.time(), 400_000_000
    queued = snapshot(Phase("map", 4, 0, size, 0, now - 1000, is_queued=True))
    assert re.search("● queued .* waiting for a free worker", words(job_html.card(queued, with_error=False)))
    attempts = (AttemptSnapshot(0, "worker-1", "succeeded", now - 10, now - 5),)
    late = snapshot(Phase("map", 4, 2, size, size // 2, now - 1000, attempts=attempts))
    assert "40.0 MB/s · 5 s left" in words(job_html.card(late, with_error=False))


@pytest.mark.parametrize("ending", ["killed", "failed"])
def test_a_job_that_ends_early_keeps_its_counters(ending, tmp_path):
    def mapper(key, n, context):
        context.count("mine", "seen")
        while n == 99 and not (tmp_path / "fail").exists():
            time.sleep(0.01)
        yield 1 / (99 - n), 1

    job = mr.from_records(range(100)).map_reduce(mapper=mapper).run(wait=False)
    while job.counters.get("seen") != 100:
        time.sleep(0.01)
    if ending == "killed":
        job.kill()
    (tmp_path / "fail").touch()
    with contextlib.suppress(mr.JobFailed):
        job.wait()
    assert (job.state, job.counters["seen"]) == (ending, 100)


def test_a_global_total_is_no_hot_key():
    total = mr.from_records(range(5000)).map_reduce(
        mapper=lambda _, n: [(0, n)], reducer=lambda k, v: [(k, v[0])]
    )
    assert total.run().snapshot.notes == ()


def test_the_users_text_stays_text():
    phase = Phase("map", 1, started=1, attempts=(AttemptSnapshot(0, TAG, "failed", 1, 2, TAG),))
    steps = tuple(
        StepSnapshot(n, "map only", TAG, (1,) * (n - 1), (TAG,), (TAG,), phases=(phase,)) for n in (1, 2)
    )
    texts = dict.fromkeys(("output", "cluster", "source", "log", "error"), TAG + "\udce9")
    counters = Counters({(TAG, TAG): 1})
    job = Snapshot("id", TAG, "failed", 1, 3, (TAG,), steps=steps, counters=counters, notes=(TAG,), **texts)
    mr.from_records([1]).run(name=TAG)
    trace = mr.from_records([TAG]).map_reduce(mapper=lambda key, value: [(value, value)]).trace()
    views = job_html.card(job, with_error=True), job_html.report(job, whole_log=True), Tracker().html()
    for html in (*views, trace._repr_mimebundle_()["text/html"]):
        assert b"<img" not in html.encode() and TAG in words(html)
    assert report_text(job, whole_log=True).encode()


def test_a_huge_job_has_a_small_card_that_still_shows_trouble():
    attempts = [
        AttemptSnapshot(n, f"worker-{n % 64}", "succeeded", 1 + n // 64, 1.9 + n // 64) for n in range(5000)
    ]
    attempts[70] = replace(attempts[70], ended=60)
    attempts.insert(0, AttemptSnapshot(0, "worker-0", "failed", 1, 1.5, "worker-0 died"))
    phase = Phase("map", 5000, 5000, 1, 1, 1, 80, tuple(attempts))
    counters = Counters({(f"group {n % 50}", f"name {n}"): n for n in range(1000)})
    job = snapshot(phase, "succeeded", ended=80, counters=counters, log="a line\n" * 14_000)
    html = job_html.card(job, with_error=False)
    assert len(html) < 60_000
    for part in (
        "1 failed attempt · 1 retried · 1 straggler",
        "worker-0 died",
        "48 more workers",
        "13,970 more lines",
    ):
        assert part in words(html)


def test_the_card_draws_the_steps_of_a_join():
    left = mr.from_records([1, 2, 3]).map_reduce(mapper=lambda key, n: [(n, n)])
    job = left.join(mr.from_records([2]).map_reduce(mapper=lambda key, n: [(n, "x")])).run()
    text = words(job_html.card(job.snapshot, with_error=False))
    assert re.search("records → 1 map only mapper records → 2 map only mapper → 3 join", text)
    assert re.search(r"Records in Records out .* 3 \d maps? (\S+ s ){3}4 1 ", text)
    assert "unmatched left records 2" in text


def test_a_trace_shows_the_records_that_emitted():
    def mapper(key, n):
        if n % 20 == 19:
            yield 1949, n

    pipeline = mr.from_records(range(40)).map_reduce(mapper=mapper, reducer=lambda k, v: [(k, max(v))])
    for text in map(words, pipeline.trace()._repr_mimebundle_().values()):
        assert re.search(
            r"\(39, 39\) → \(1949, 39\) .*38 emitted nothing.* \(1949, \[19, 39\]\).* \(1949, 39\)", text
        )


def test_a_trace_shows_the_combiner_and_each_reducers_keys():
    def total(word, counts):
        yield word, sum(counts)

    step = mr.Step(mapper=lambda _, word: [(word, 1)], combiner=total, reducer=total, reducers=2)
    trace = mr.from_records(["fig", "plum", "fig"]).map_reduce(step).trace()
    for text in map(words, trace._repr_mimebundle_().values()):
        assert "3 pairs → 2 pairs ('fig', [1, 1]) → ('fig', 2)" in text
        assert "to reducer 0 ('fig', [2]) to reducer 1 ('plum', [1])" in text
        assert "from reducer 0 ('fig', 2) from reducer 1 ('plum', 1)" in text


@pytest.mark.parametrize(("silent", "read"), [(0, 5), (20, 50)])
def test_a_trace_of_commands_shows_lines_as_text(silent, read):
    Path("in.txt").write_text("-\n" * silent + "the fig\n" * 100)
    step = mr.Streaming(mapper="""awk '/the/ {print $1 "\\t1"}'""", reducer="uniq")
    trace = mr.from_("in.txt").map_reduce(step).trace()
    assert len(trace.steps[0].map_input) == read
    for text in map(words, trace._repr_mimebundle_().values()):
        assert "prints, as keys and values → ('the', '1')" in text and "('the', ['1', '1'," in text
        assert "nothing" not in text and "b'" not in text


def test_a_terminal_has_one_line_that_is_rewritten(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    job = half_done()
    watch = progress.observe(job, True)
    for state in ("running", "running", "succeeded"):
        watch(replace(job, state=state))
    *earlier, last = sys.stderr.getvalue().split("\r")
    assert "map 50%" in earlier[0] and "\n" not in "".join(earlier)
    assert last.startswith("name: succeeded") and last.count("\n") == 1


def test_a_script_prints_one_line_loads_no_notebook_library_and_is_remembered():
    script = """
import sys
from mr_magics.pipeline import from_records

def mapper(key, value):
    yield value, sorted({"mr_magics.display", "mr_magics.history"} & sys.modules.keys())

job = from_records([1]).map_reduce(mapper=mapper).run(name="from a script")
print(job.df.value[0], {"IPython", "ipywidgets", "plotly"} & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", check=True)
    assert done.stdout == "[] set()\n"
    assert re.fullmatch(r"from a script: succeeded · .* · 1 row · map only · job_\w+\n", done.stderr)
    assert mr.jobs().query("name == 'from a script'").state.tolist() == ["succeeded"]
