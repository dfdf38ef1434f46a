import subprocess
import sys
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.trace import replay


def reading(key, line):
    year, temperature = line.split()
    if temperature != "?":
        yield int(year), int(temperature)


def highest(year, temperatures):
    yield year, max(temperatures)


def test_a_trace_shows_each_stage():
    records = ["1950 0", "1949 111", "1950 ?", "1949 78"]
    trace = mr.from_records(records).map_reduce(None, "year, top", mapper=reading, reducer=highest).trace()
    (step,) = trace.steps
    assert (step.map_input, step.emitted) == (list(enumerate(records)), [1, 1, 0, 1])
    assert step.map_output == [(1950, 0), (1949, 111), (1949, 78)]
    assert step.reduce_input == [(1949, [111, 78]), (1950, [0])]
    assert step.reduce_output == [(1949, 111), (1950, 0)]
    assert trace.df.to_dict("list") == {"year": [1949, 1950], "top": [111, 0]}


def test_a_trace_of_everything_equals_the_job():
    years = mr.from_records([f"{1900 + n % 7} {n}" for n in range(30)]).map_reduce(mapper=reading)
    tops = years.map_reduce(combiner=highest, reducer=highest)
    pipeline = tops.join(years).map_reduce(mapper=lambda year, both: [(year, both[0] - both[1])])
    pipeline = pipeline.order_by("value DESC").take(9)
    assert pipeline.trace().df.equals(pipeline.run().df)


@pytest.mark.parametrize(("silent", "records", "read"), [(3, None, 8), (3, 2, 2), (20_000, None, 10_000)])
def test_a_file_is_read_until_five_records_have_emitted(silent, records, read):
    Path("in.txt").write_text("1950 ?\n" * silent + "1950 1\n" * 100)
    assert len(mr.from_("in.txt").map_reduce(mapper=reading).trace(records).steps[0].map_input) == read


def test_a_trace_leaves_the_notebooks_variables_alone():
    seen = []
    mr.from_records(["ab"]).map_reduce(mapper=lambda _, word: seen.append(word)).trace()
    assert seen == []


def test_the_users_own_exception_comes_out_for_the_debugger():
    Path("in.txt").write_text("1950 1\n1950 warm\n")
    pipeline = mr.from_("in.txt").map_reduce(mapper=reading, reducer=highest)
    with pytest.raises(mr.JobFailed) as failed:
        pipeline.run()
    job = failed.value.job
    for again in (pipeline.trace, lambda: replay(job.failed_step, job.failure)):
        with pytest.raises(ValueError, match="warm") as raised:
            again()
        assert raised.traceback[-1].locals["temperature"] == "warm"


def test_a_trace_starts_no_cluster():
    script = (
        "import sys, psutil, mr_magics as mr; mr.from_records([1]).map_reduce(mapper=lambda *p: [p]).trace();"
        "print(psutil.Process().children(), 'distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] False\n"
