"""Lines that would destroy the wrong thing are refused, and pasted ones run."""

from pathlib import Path

import pytest

from mr_magics import handle, history
from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.snapshot import Snapshot
from tests.magics.shell import WORD_COUNT, shell  # noqa: F401

# ruff: noqa: F811


def files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def data(shell):
    for name in ("data/part-00000", "data/_SUCCESS", "a.txt", "b.txt", "hollow/.keep"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    shell.names.update(name="", blank=" ", here=Path(), none=[], some=["a.txt", ""], flag="-f")
    return files()


@pytest.mark.parametrize(
    "line",
    [
        "%hdfs rm -r data/$name",
        "%hdfs dfs -rm -r -skipTrash data/${name}*",
        '%hdfs rm -rf "data/$blank"',
        "%hdfs rm -r data/$here",
        "%hdfs rm $some",
        "%hdfs rmr data/$UNSET_BY_MISTAKE",
        "%hdfs rmdir hollow/$name",
        "%hdfs mv data/$name elsewhere",
        "%hdfs mv a.txt data $none",
        "%hdfs moveFromLocal data/$name elsewhere",
        "%hdfs put -f a.txt b$name.txt",
        "%hdfs cp a.txt b$name.txt $flag",
        "%hdfs get -f a.txt b$name.txt",
        "%hdfs getmerge -f data b$name.txt",
        "%hdfs put -f --to data/$name",
        "%hadoop fs -rm -r data/$name",
        "%hadoop dfs -D a=b -rmr data/$name",
        "%hadoop fs -fs $name -rm a.txt",
        "%hadoop fs -copyFromLocal -f a.txt b$name.txt",
        "%hadoop jar mine.jar Main words data/$name",
        "%mr config default_fs=$name",
        "%%mapreduce words -o data/$name --overwrite" + WORD_COUNT,
        "%%mapreduce words --overwrite --output=data$name" + WORD_COUNT,
        "%mapreduce words --script job.py --output data/$here --overwrite",
    ],
)
def test_nothing_is_destroyed_through_an_empty_variable(shell, data, monkeypatch, line):
    monkeypatch.setenv("UNSET_BY_MISTAKE", "")
    error = shell.error(line)
    assert isinstance(error, UsageError) and " is empty" in str(error)
    assert files() == data


def test_an_empty_variable_is_allowed_where_it_destroys_nothing(shell, data):
    assert len(shell.value("%hdfs ls data/$name")) == 2
    assert shell.value("%hdfs test -f a$name.txt")
    shell.value("%hdfs cp a$name.txt c.txt")
    shell.value("%%mapreduce words/$name -o data --overwrite -D x=$name" + WORD_COUNT)
    Path("$name").write_text("")
    shell.value("%hdfs rm -skipTrash '$name'")
    assert (
        Path("c.txt").exists() and "fig" in Path("data/part-00000").read_text() and not Path("$name").exists()
    )
    assert settings.current().default_fs is None


def test_only_its_whole_id_kills_another_kernels_job(shell, monkeypatch):
    theirs, asked = Snapshot("job_202001010000000000_9876", "theirs", "running", 4e9), []
    monkeypatch.setattr(handle, "_newest", None)
    monkeypatch.setattr(history, "entries", lambda: [theirs])
    monkeypatch.setattr(history, "find", lambda _: None if asked else theirs)
    monkeypatch.setattr(history, "ask_to_kill", asked.append)
    for line in ("%mr kill", "%mr kill 9876"):
        assert "whole id" in str(shell.error(line))
    assert not asked
    shell.value(f"%mr kill {theirs.id}")
    assert asked == [theirs.id]


def test_a_command_pasted_from_a_shell_script_runs(shell):
    Path("m.sh").write_text("tr ' ' '\\n'")
    Path("r.sh").write_text("uniq | wc -l")
    pasted = "%hadoop jar hadoop-streaming.jar \\\n\t-files m.sh,\\\nr.sh\\\n  -input words \\\n  -output out"
    done = shell.value(f"done = {pasted} -mapper m.sh -reducer r.sh\ndone")
    assert [key.strip() for key in done.df["key"]] == ["3"]


def test_the_line_of_a_cell_is_joined_in_the_same_way(shell):
    error = shell.error('%%mapreduce wor\\\nds --schema "word,\\\n count"\ndef mapper(key, line):\n    1 / 0')
    assert "line 5, in mapper" in str(error)
    assert error.job.snapshot.source.startswith('%%mapreduce wor\\\nds --schema "word,\\\n count"\ndef')
