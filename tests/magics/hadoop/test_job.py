"""`%hadoop job`."""

import time

import pytest

import mr_magics as mr
from mr_magics.core.errors import UsageError
from tests.magics.hadoop_line import hadoop


def wait_for_ever(key, value):
    while True:
        time.sleep(0.05)


def test_list_status_and_kill(capsys):
    def printed(line):
        capsys.readouterr()
        hadoop(f"job {line}")
        return capsys.readouterr().out

    done = mr.from_records([*"abc"]).run(name="letters")
    running = mr.from_records([1]).map_reduce(mapper=wait_for_ever).run(wait=False)
    try:
        assert f"{running.id}\t" in printed("-list") and done.id not in printed("-list")
        assert [done.id, "letters", "SUCCEEDED"] in [
            row.split()[:3] for row in printed("-list all").split("\n")
        ]
        assert "Job state: RUNNING" in printed(f"-status {running.id}")
        assert printed(f"-kill {running.id}") == f"Killed job {running.id}\n" and running.state == "killed"
    finally:
        running.kill()
    status = printed(f"-status {done.id}").splitlines()
    assert {"map() completion: 1.0", "Job state: SUCCEEDED", "\t\tMap input records=3"} <= set(status)
    assert printed(f"-counter {done.id} 'Map-Reduce Framework' 'Map input records'") == "3\n"
    assert "has already succeeded" in printed(f"-kill {done.id}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name an option"),
        ("-lst", "did you mean '-list'"),
        ("-kill", "-kill ID"),
        ("-status x", "not find job x"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(UsageError, match=message):
        hadoop(f"job {line}")
