"""Commands as child processes: their failures, their stderr, their end, and their place in a pipeline."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import counters
from mr_magics.languages.streaming.run import java_double
from tests.engine.leftovers import eventually, has_ended
from tests.magics.hadoop_line import pairs, parts, save, streaming

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses cat, awk and sh")

STUBBORN = "trap '' TERM INT HUP PIPE; sleep 1000 & echo $$ $! > pids.new; mv pids.new pids; "


def started_pids():
    return list(map(int, eventually(lambda: Path("pids").exists() and Path("pids").read_text()).split()))


def test_an_exit_code_fails_the_job_with_stderr():
    save("in", "x\n"), save("bad.sh", "printf 'a\\t1\\n'; echo it broke >&2; exit 4")
    with pytest.raises(mr.JobFailed) as raised:
        streaming("-D mapred.map.max.attempts=2 -input in -mapper bad.sh")
    assert "failed 2 times" in str(raised.value) and raised.value.file == "in"
    assert str(raised.value).endswith("the mapper `bad.sh` exited with code 4. Its stderr ends:\nit broke")
    assert not Path("out").exists()
    assert pairs(streaming("-D stream.non.zero.exit.is.failure=false -input in -mapper bad.sh")) == [
        ("a", "1")
    ]


def test_only_the_attempt_that_succeeds_counts():
    save("in", "x\n")
    save("flaky.sh", "cat; echo reporter:counter:g,n,1 >&2; case $mapred_task_id in *_0) exit 1; esac")
    job = streaming("-D mapreduce.map.maxattempts=1 -input in -mapper cat -reducer flaky.sh")
    assert (parts(), job.counters["g", "n"], job.counters["Failed reduce tasks"]) == ([b"x\t\n"], 1, 1)


def test_no_deadlock_when_all_three_pipes_are_full():
    save("in", "0123456789abcde\n" * 400_000)
    save("loud.sh", "head -c 1000000 /dev/zero | tr '\\0' e >&2; yes early | head -n 300000; cat")
    job = streaming("-input in -mapper loud.sh -reducer 'uniq -c'")
    assert [key.split() for key, _ in pairs(job)] == [["400000", "0123456789abcde"], ["300000", "early"]]
    assert job.log.startswith("eeee") and len(job.log) < 30_000


def test_a_command_that_stops_reading_leaves_the_counters_exact():
    save("in", "0123456789abcde\n" * 400_000)
    job = streaming("-input in -mapper 'head -n 200000' -reducer 'head -n 1'")
    assert [job.counters[name] for name in counters.RECORD_COUNTERS] == [400_000, 200_000, 1, 200_000, 1]
    assert job.log.count("ended before it had read all of its input") == 2


def test_a_combiner_sees_sorted_lines_in_every_spill():
    save("in", "".join(f"{number * 7 % 5}\t1\n" for number in range(100_000)))
    save(
        "sum.awk",
        'NR > 1 && $1 < last {exit 9} {last = $1; n[$1] += $2} END {for (k in n) print k "\\t" n[k]}',
    )
    job = streaming(
        "-D io.sort.mb=0.1 -D mapred.map.tasks=3 -input in -mapper cat -combiner sum.awk -reducer sum.awk"
    )
    assert sorted(pairs(job)) == [(str(key), "20000") for key in range(5)]
    assert job.counters["Combine input records"] == 100_000


def test_counters_and_status():
    reports = ["counter:g,n,2", "counter:g,n,2", "counter:g,é,-1", "counter:g,n", "status:half way"]
    save("in", "".join(f"reporter:{report}\n" for report in reports) + "hello\n")
    job = streaming("""-input in -mapper "sh -c 'cat >&2'" """)
    assert job.counters.by_group()["g"] == {"n": 4, "é": -1}
    assert sorted(job.log.splitlines()) == [
        "Ignored reporter:counter:g,n, which is not group,name,amount",
        "hello",
        "status: half way",
    ]


def test_an_endless_line_is_refused():
    save("in", "x\n")
    mr.configure(max_record_size="1MB")
    with pytest.raises(mr.JobFailed, match="a line of the command's output is larger than the limit"):
        streaming("-input in -mapper 'cat /dev/zero'")


def test_kill_ends_the_command_and_its_children():
    save("in", "x\n"), save("stay.sh", STUBBORN + "wait")
    job = streaming("-background -input in -mapper stay.sh")
    pids = started_pids()
    job.kill()
    assert job.state == "killed" and not Path("out").exists()
    eventually(lambda: all(map(has_ended, pids)))


def test_a_failure_ends_what_the_command_left_behind():
    save("in", "x\n"), save("leave.sh", STUBBORN + "exit 3")
    with pytest.raises(mr.JobFailed, match="exited with code 3"):
        streaming("-D mapred.map.max.attempts=1 -input in -mapper leave.sh")
    eventually(lambda: all(map(has_ended, started_pids())))


def test_children_end_when_their_parent_is_killed():
    start = f"ProcessGroup(['sh', '-c', {STUBBORN + 'wait'!r}]).process.wait()"
    code = f"from mr_magics.core.processes import ProcessGroup; {start}"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        pids = started_pids()
        os.kill(parent.pid, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, pids)))


def test_a_step_between_python_steps():
    def words(_, line):
        for word in line.split():
            yield word, (len(word), 1.5)

    def total(word, values):
        yield word, list(values)

    upper = mr.Streaming("tr a-z A-Z", "uniq")
    chain = mr.from_records(["to be", "or to"]).map_reduce(mapper=words).map_reduce(upper)
    assert pairs(chain.map_reduce(reducer=total).run())[-1] == ("TO", ["2\t1.5"])
    typed = mr.from_records(["to be"]).map_reduce(mapper=words).map_reduce(upper, "word, n:int, x:float")
    assert pairs(typed.order_by("word DESC").run()) == [("TO", 2, 1.5), ("BE", 2, 1.5)]


def test_positions_are_left_out_in_a_job_and_a_trace():
    save("in", "b\n"), save("in.csv", "x,y\n1,é\n")
    for source, lines in [
        (mr.from_("in"), ["b"]),
        (mr.from_records(["b", 3]), ["3", "b"]),
        (mr.from_("in.csv", format="csv"), ['{"x": "1", "y": "é"}']),
    ]:
        pipeline = source.map_reduce(mr.Streaming("cat"), "line")
        assert pipeline.run().df["line"].tolist() == pipeline.trace().df["line"].tolist() == lines


def test_a_record_with_a_line_break_is_refused():
    with pytest.raises(mr.JobFailed, match="holds a line break") as raised:
        mr.from_records(["a", "b\nc"]).map_reduce(mr.Streaming("cat")).run()
    assert raised.value.record == "b\nc"


def test_doubles_print_as_in_java():
    numbers = [3.0, 1e7, 9999999.5, 0.001, 0.00012, -1.25e22, 0.0, float("-inf")]
    assert b" ".join(map(java_double, numbers)) == b"3.0 1.0E7 9999999.5 0.001 1.2E-4 -1.25E22 0.0 -Infinity"


def test_a_chained_commands_bytes_are_written_unchanged():
    mr.from_records(["x"]).map_reduce(mr.Streaming(r"""printf 'caf\351\ta\tb\n'""")).to("out")
    assert Path("out/part-00000").read_bytes() == b"caf\xe9\ta\tb\n"


@pytest.mark.parametrize(
    ("reducers", "combiner", "separator", "fields"),
    [(1, None, "\t", 1), (3, "rev", "::", 2), (2, "cat", ":", 1)],
)
def test_both_shuffles_give_the_same_parts(reducers, combiner, separator, fields):
    rng = random.Random(reducers)
    pieces = [b"a", b"b", b"\0", b"\t", b":", b"::", b"\r", b"\n", b"\n", b"\r\n"] + [b"\xff"] * (
        not combiner
    )
    Path("printed").write_bytes(
        b"".join(rng.choices(pieces[:2] + pieces[2 + bool(combiner) :], k=20_000)) + b"x" * 600_000
    )
    conf = {"stream.map.output.field.separator": separator, "stream.num.map.output.key.fields": fields}
    script = mr.Streaming(f"cat {Path('printed').resolve()}", "cat", combiner=combiner)
    parts = []
    for level in ("all", "none"):
        mr.configure(compile=level)
        job = mr.from_records(["a"]).map_reduce(script, conf=conf, reducers=reducers).to(level)
        parts.append([part.read_bytes() for part in sorted(Path(level).glob("part-*"))])
        parts[-1].append([job.counters[name] for name in counters.RECORD_COUNTERS])
    assert parts[0] == parts[1]
    assert len(parts[0]) == reducers + 1 and all(parts[0])


def test_records_end_at_hadoops_delimiter():
    Path("in").write_text("a b;c\nd")
    job = streaming("-D textinputformat.record.delimiter=; -input in -mapper cat -numReduceTasks 0")
    assert job.df["key"].tolist() == ["a b", "c", "d"]
