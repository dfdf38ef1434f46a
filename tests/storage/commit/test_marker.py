"""Partitions, the stored schema and appends; and disks on which a folder cannot be renamed into place."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.owners import finish
from tests.storage.commit.test_output import NEW, OLD, checked, race, stage, under
from tests.storage.places import Place, new_place

FIRST = {"a=1/b=é/part-00000": b"1", "a=2/b=/part-00000": b"2", ".schema.json": b"A", "_SUCCESS": b""}


@pytest.fixture(params=["local", "s3", "webhdfs"])
def place(request, tmp_path):
    return new_place(request.param, tmp_path)


def publish(place, files, schema=None, **mode):
    output = OutputFolder(place.at("out"), **{"overwrite": False, "inputs": [], **mode})
    staging = output.begin()
    for number, content in enumerate(files.values()):
        (staging / str(number)).write(content)
    parts = {name: str(number) for number, name in enumerate(files)}
    output.commit(parts, schema=schema and (lambda stored: (stored or b"") + schema))


def test_partitions_and_the_schema_are_published_and_replaced(place, capsys):
    publish(place, {name: FIRST[name] for name in list(FIRST)[:2]}, b"A")
    assert place.files() == under("out", FIRST)
    publish(place, {"a=2/b=3/part-00000": b"3"}, b"B", overwrite=True)
    assert place.files("out") == {"a=2/b=3/part-00000": b"3", ".schema.json": b"B", "_SUCCESS": b""}
    assert (place.names("out"), place.names("out/a=2")) == ([".schema.json", "_SUCCESS", "a=2"], ["b=3"])
    publish(place, {}, b"C", overwrite=True)
    run_hdfs(["cat", place / "out/*"])
    run_hdfs(["getmerge", place / "out", "merged"])
    run_hdfs(["get", place / "out", "copy"])
    assert (capsys.readouterr().out, os.path.getsize("merged")) == ("", 0)
    assert Place("copy").files() == {".schema.json": b"C", "_SUCCESS": b""}


def test_appends_that_race_all_land_one_after_the_other(place):
    def append(letter):
        publish(place, {"part-00000": letter, "part-00001": letter}, letter, append=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, [b"x", b"y", b"z"]))
    files = place.files("out")
    order = files.pop(".schema.json")
    assert sorted(order) == list(b"xyz") and place.names() == ["out"]
    assert files == {"_SUCCESS": b"", **{f"part-{n:05}": order[n // 2 : n // 2 + 1] for n in range(6)}}


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("place", "ending"),
    [("local", "fault"), ("local", "kill"), ("s3", "kill"), ("webhdfs", "fault")],
    indirect=["place"],
)
def test_an_append_that_ends_half_way_is_undone(place, ending, monkeypatch):
    def move_or_end(self, source, target):
        transfer(self, source, target)
        if target.name == ".schema.json":
            raise Killed

    place.write(under("out", FIRST))
    store = type(store_of(place.at()))
    transfer = store.transfer
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(store, "transfer", move_or_end)
        if ending == "kill":
            patch.setattr(
                "mr_magics.storage.commit.marker.MarkerCommit._roll_back", lambda self: finish(self._token)
            )
        publish(place, {"a=3/b=4/part-00000": b"new", "a=1/b=é/part-00000": b"new"}, b"B", append=True)
    assert ("_INCOMPLETE" in place.names("out")) == (ending == "kill")
    assert [file.location.read() for file in list_inputs(place / "out", settings.current())] == [b"1", b"2"]
    assert (place.files(), len(place.names("out"))) == (under("out", FIRST), 4)


def test_an_append_refuses_what_is_not_a_whole_output(tmp_path):
    here = Place(str(tmp_path))
    for name, reason in {"_INCOMPLETE": "is incomplete", "notes.txt": "no job wrote"}.items():
        here.write({f"out/{name}": b"x"})
        with pytest.raises(FileExistsError, match=reason):
            publish(here, {}, append=True)
        os.remove(f"out/{name}")
    with pytest.raises(UsageError, match="choose one"):
        publish(here, {}, append=True, overwrite=True)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_file_locks_still_has_one_winner(tmp_path, monkeypatch, code):
    def no_locks(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", no_locks)
    here = Place(str(tmp_path))
    output = checked(here.at("out"))
    output.commit(stage(output))
    winner = race(here, overwrite=True)
    assert (here.files(), here.names()) == (under("out", {**NEW, "part-00000": winner}), ["out"])


WITHOUT_RIGHTS = """
import os
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.location import Location

for name in ("locked/out", "locked/new", "read-only"):
    try:
        output = OutputFolder(Location(os.path.abspath(name)), overwrite=True, inputs=[])
        (output.begin() / "a").write(b"new")
    except PermissionError as error:
        print(name in str(error))
    else:
        output.commit({"part-00000": "a"})
"""


def test_rights_to_the_output_folder_alone_are_enough_and_fewer_are_refused_early(tmp_path):
    here, command = Place(str(tmp_path)), [sys.executable, "-c", WITHOUT_RIGHTS]
    here.write({**under("locked/out", OLD), **under("read-only", OLD)})
    for folder in ("locked", "read-only"):
        os.chmod(folder, 0o555)
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root has every right, and setpriv is absent")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "True\nTrue\n"
    assert here.files() == {**under("locked/out", NEW), **under("read-only", OLD)}


def test_staging_goes_though_another_job_ends_while_it_is_listed(tmp_path, monkeypatch):
    here = Place(str(tmp_path))
    ours, theirs = (OutputFolder(here.at("out"), overwrite=False, inputs=(), append=True) for _ in "ab")
    store = type(store_of(ours.begin()))
    theirs.begin()

    def children(self, folder):
        monkeypatch.undo()
        listed = self.children(folder)
        theirs.abort()
        return listed

    monkeypatch.setattr(store, "children", children)
    ours.abort()
    assert here.names() == []
