import time
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core.task import LOG_END, LOG_LIMIT
from tests.oracle import pairs_of


@pytest.fixture
def files():
    for name, text in {"a.txt": "x\ny\n", "b.txt": "", "c.txt": "z\n"}.items():
        Path(name).write_text(text)
    return mr.from_("*.txt")


def test_the_context_gives_the_file_and_conf_and_counts(files):
    def mapper(offset, line, ctx):
        ctx.count("lines", ctx.input_file, 2)
        ctx.write((ctx.input_file, offset), ctx.conf["tag"] + line)

    job = files.map_reduce(mapper=mapper, conf={"tag": "#"}).run()
    assert pairs_of(job) == [(("a.txt", 0), "#x"), (("a.txt", 2), "#y"), (("c.txt", 0), "#z")]
    assert (job.counters["lines", "a.txt"], job.counters["c.txt"]) == (4, 2)
    assert (job.counters["lines", "b.txt"], job.counters["Combine input records"]) == (0, 0)
    assert ("lines", "b.txt") not in job.counters
    with pytest.raises(KeyError):
        job.counters["Map inptu records"]


def test_a_third_parameter_with_a_default_is_the_users_own(files):
    def mapper(key, line, times=2, *, context):
        yield line * times, context.input_file

    assert pairs_of(files.map_reduce(mapper=mapper).run())[0] == ("xx", "a.txt")


def test_mapper_hooks_run_once_for_each_file_with_fresh_state(files):
    seen = ["start"]

    def final(context):
        yield context.input_file, seen

    step = mr.Step(
        mapper_init=lambda: seen.append("init"), mapper=lambda _, x: seen.append(x), mapper_final=final
    )
    job = files.map_reduce(step).run()
    assert pairs_of(job) == [
        ("a.txt", ["start", "init", "x", "y"]),
        ("b.txt", ["start", "init"]),
        ("c.txt", ["start", "init", "z"]),
    ]
    assert (seen, job.snapshot.notes) == (["start"], ())


@pytest.mark.parametrize(("reducers", "rows"), [(None, 1), (3, 3)])
def test_reducer_hooks_mean_one_reducer_unless_told(reducers, rows):
    keys = []
    step = mr.Step(
        reducer=lambda key, _: keys.append(key), reducer_final=lambda: [("keys", keys)], reducers=reducers
    )
    lists = [keys for _, keys in pairs_of(mr.from_records(range(500)).map_reduce(step).run())]
    assert len(lists) == rows
    assert [key for keys in lists for key in keys] == list(range(500))


def test_prints_reach_the_log_and_are_capped():
    job = mr.from_records(range(50_000)).map_reduce(mapper=lambda _, n: print("record", n)).run()
    assert job.log.startswith("record 0\nrecord 1\n")
    assert len(job.log) < 110_000 and "more characters not kept" in job.log
    assert job.log.endswith("record 49998\nrecord 49999\n")


def test_counters_and_bars_move_inside_one_split(tmp_path):
    def mapper(key, line, context):
        context.count("lines", "seen")
        while line == "wait" and not (tmp_path / "go").exists():
            time.sleep(0.01)
        yield line, 1

    Path("in.txt").write_text("pass\n" * 2000 + "wait\n" + "pass\n" * 2000)
    job = mr.from_("in.txt").map_reduce(mapper=mapper).run(wait=False)
    while job.counters.get("seen") != 2001:
        assert job.state == "running"
        time.sleep(0.01)
    assert job.steps[0].maps.tasks == 1 and 0 < job.steps[0].maps.share <= 0.5
    assert job.counters["Map output records"] == job.counters["Map input records"] > 900
    Path("go").touch()
    assert job.wait().counters["seen"] == 4001


@pytest.mark.parametrize("text", ["hunter2hunter2hunter2", "s3://id:swordfishswordfish@bucket"])
def test_a_log_is_not_cut_inside_a_secret(text):
    mr.configure(storage_options={"s3": {"secret": "hunter2hunter2hunter2"}})
    start, end = "." * (LOG_LIMIT - 21) + " ", "." * (LOG_END - 12)
    printed = f"{start}{text} {'.' * 50} {text} {end}"
    log = mr.from_records([1]).map_reduce(mapper=lambda key, value: print(printed)).run().log
    assert log == f"{start}\n[{2 * len(text) + 53} more characters not kept]\n{end}\n"


@pytest.mark.parametrize(("before", "after"), [(80, 300), (300, 80), (1970, 300)])
def test_a_shortened_record_or_error_shows_no_part_of_a_secret(before, after):
    secret = "wQxZr7Lp0Vb3Nn8Kd2Hs5Tg9Yj1Mf4Ce6Ua0IoRt"
    mr.configure(storage_options={"s3": {"secret": secret}})

    def mapper(key, value):
        raise ValueError(value)

    with pytest.raises(mr.JobFailed) as failed:
        mr.from_records(["-" * before + secret + "-" * after]).map_reduce(mapper=mapper).run()
    shown = str(failed.value)
    assert "***" in shown
    assert [secret[i : i + 4] for i in range(len(secret) - 3) if secret[i : i + 4] in shown] == []
