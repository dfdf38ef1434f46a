"""An output folder appears whole or not at all, on every store."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.storage.backends import store_of
from mr_magics.storage.commit import marker
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import locate
from tests.storage.places import Place

OLD = {"part-00000": b"old 0", "part-00001": b"old 1", "_SUCCESS": b""}
NEW = {"part-00000": b"new", "_SUCCESS": b""}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def checked(location, overwrite=False, inputs=()):
    output = OutputFolder(location, overwrite=overwrite, inputs=inputs)
    output.check()
    return output


def stage(output, content=b"new"):
    staging = output.begin()
    for name in ("attempt-1", "stray"):
        with (staging / name).open("wb") as stream:
            stream.write(content)
    return {"part-00000": "attempt-1"}


def test_commit_publishes_the_parts_and_nothing_else(place):
    output = checked(place.at("a/out"))
    parts = stage(output)
    with pytest.raises(FileNotFoundError):
        list_inputs(place / "a", settings.current())
    output.commit(parts)
    assert (place.files("a"), place.names("a")) == (under("out", NEW), ["out"])


def test_overwrite_replaces_only_after_success(place):
    place.write(under("out", OLD))
    with pytest.raises(FileExistsError, match="--overwrite"):
        checked(place.at("out"))
    failing = checked(place.at("out"), overwrite=True)
    stage(failing)
    failing.abort()
    assert (place.files(), place.names()) == (under("out", OLD), ["out"])
    output = checked(place.at("out"), overwrite=True)
    output.commit(stage(output))
    assert (place.files(), place.names()) == (under("out", NEW), ["out"])


@pytest.mark.parametrize("before", [OLD, {}])
def test_a_commit_that_fails_half_way_changes_nothing(place, before):
    place.write(under("out", before))
    output = checked(place.at("out"), overwrite=True)
    with pytest.raises(OSError):
        output.commit({**stage(output), "part-00002": "never-written"})
    assert (place.files(), place.names()) == (under("out", before), ["out"] * bool(before))


def test_a_foreign_file_is_never_replaced(place):
    place.write(under("out", OLD))
    output = checked(place.at("out"), overwrite=True)
    parts = stage(output)
    place.write({"out/notes.txt": b"mine"})
    for action in (lambda: output.commit(parts), lambda: checked(place.at("out"), overwrite=True)):
        with pytest.raises(FileExistsError, match=r"holds 'notes\.txt', which no job wrote"):
            action()
    with pytest.raises(FileExistsError, match="is a file"):
        checked(place.at("out/notes.txt"), overwrite=True)
    assert place.files() == under("out", {**OLD, "notes.txt": b"mine"})


@pytest.mark.parametrize(
    ("name", "is_ours"),
    [
        *[(name, True) for name in ("part-r-00001.gz", ".part-00000.crc", "part-00002.parquet", ".DS_Store")],
        *[(name, True) for name in ("Thumbs.db", "desktop.ini", "a=1_$folder$", "a=1/b=/part-00000.csv")],
        (".ipynb_checkpoints/part-00000-checkpoint", True),
        ("year=2024/notes.txt", False),
        *[(name, False) for name in ("part-1.txt", "part-00000.bak", "_notes", ".env", "part-00009/x")],
        (".ipynb_checkpoints/thesis-checkpoint.ipynb", False),
    ],
)
def test_what_counts_as_output(tmp_path, name, is_ours):
    here = Place(str(tmp_path))
    here.write({f"out/{name}": b"x"})
    if is_ours:
        checked(here.at("out"), overwrite=True)
    else:
        with pytest.raises(FileExistsError):
            checked(here.at("out"), overwrite=True)


def test_an_input_is_never_replaced(place):
    place.write(under("d/out", OLD))
    for source in ("d/out", "d/out/part-00001", "d"):
        with pytest.raises(UsageError, match="holds the job's input"):
            checked(place.at("d/out"), overwrite=True, inputs=[place.at(source)])
    checked(place.at("d/out"), overwrite=True, inputs=[place.at("d/out2")])


def test_links_hide_no_input(tmp_path):
    here = Place(str(tmp_path))
    here.write(under("d", OLD))
    Path("link").symlink_to("d")
    Path("file").symlink_to("d/part-00000")
    for output, source in [("link", "d"), ("d", "link/part-00000"), ("d", "file")]:
        with pytest.raises(UsageError, match="holds the job's input"):
            checked(here.at(output), overwrite=True, inputs=[here.at(source)])


def test_the_working_folder_is_never_replaced():
    with pytest.raises(UsageError, match="working folder"):
        checked(locate(".", settings.current()), overwrite=True)


def race(place, overwrite):
    """What the one winner wrote."""
    racers = [checked(place.at("out"), overwrite=overwrite) for _ in range(3)]
    start = threading.Barrier(len(racers))

    def run(number):
        start.wait()
        try:
            racers[number].commit(stage(racers[number], b"racer %d" % number))
        except FileExistsError as error:
            return str(error)
        return "won"

    with ThreadPoolExecutor(len(racers)) as pool:
        results = list(pool.map(run, range(len(racers))))
    assert sorted(result[:11] for result in results) == ["another job", "another job", "won"]
    return b"racer %d" % results.index("won")


@pytest.mark.parametrize("before", [OLD, {}])
def test_exactly_one_of_several_racers_wins(place, before):
    place.write(under("out", before))
    winner = race(place, overwrite=bool(before))
    assert place.files() == under("out", {**NEW, "part-00000": winner})


def test_a_local_folder_is_claimed_from_the_start_and_has_ordinary_permissions(tmp_path):
    here = Place(str(tmp_path))
    first = checked(here.at("out"))
    parts = stage(first)
    with pytest.raises(FileExistsError, match="another job is writing"):
        checked(here.at("out"), overwrite=True)
    first.commit(parts)
    os.mkdir("plain")
    assert os.stat("out").st_mode == os.stat("plain").st_mode


KILLED = """
import os, pickle, sys
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.backends import store_of

folder, fatal = pickle.load(sys.stdin.buffer)
owner, method = (os, "rename") if folder.is_local else (type(store_of(folder)), "transfer")
move = getattr(owner, method)

def move_or_die(*arguments):
    if str(arguments[-1]).endswith(fatal):
        os._exit(9)
    move(*arguments)

setattr(owner, method, move_or_die)
output = OutputFolder(folder, overwrite=True, inputs=[])
with (output.begin() / "a").open("wb") as stream:
    stream.write(b"killed")
output.commit({"part-00000": "a"})
"""


def kill_commit(folder, before_moving_to):
    killed = subprocess.run([sys.executable, "-c", KILLED], input=pickle.dumps((folder, before_moving_to)))
    assert killed.returncode == 9


@pytest.mark.parametrize("moment", ["new/part-00000", "/old", "/out"])
def test_a_kernel_killed_in_a_local_commit_leaves_the_old_output(tmp_path, moment):
    here = Place(str(tmp_path))
    here.write(under("out", OLD))
    kill_commit(here.at("out"), moment)
    assert [file.location.read() for file in list_inputs("out/part-*", settings.current())] == [
        b"old 0",
        b"old 1",
    ]
    checked(here.at("out"), overwrite=True)
    assert (here.files(), here.names()) == (under("out", OLD), ["out"])


def test_recovery_keeps_the_old_output_even_if_its_name_is_taken(tmp_path):
    here = Place(str(tmp_path))
    here.write(under("out", OLD))
    kill_commit(here.at("out"), "/out")
    here.write(under("out", NEW))
    checked(here.at("out"), overwrite=True)
    assert [here.files(name) for name in here.names()] == [NEW, OLD]


def test_a_kernel_killed_in_a_remote_commit_leaves_a_refused_folder_that_overwrite_mends(remote):
    remote.write(under("out", OLD))
    kill_commit(remote.at("out"), "out/part-00000")
    with pytest.raises(UsageError, match="incomplete"):
        list_inputs(remote / "out", settings.current())
    failing = checked(remote.at("out"), overwrite=True)
    stage(failing)
    failing.abort()
    assert {b"old 0", b"old 1"} <= set(remote.files(".out.staging").values())
    output = checked(remote.at("out"), overwrite=True)
    output.commit(stage(output))
    assert remote.files() == under("out", NEW)


def test_another_machines_commit_is_respected_until_it_is_old(remote, monkeypatch):
    remote.write({"out/_INCOMPLETE": b"00000000-1-0123456789abcdef"})
    with pytest.raises(FileExistsError, match="another job is writing"):
        checked(remote.at("out"), overwrite=True)
    monkeypatch.setattr(marker, "LONGEST_COMMIT", -5)
    output = checked(remote.at("out"), overwrite=True)
    output.commit(stage(output))
    assert remote.files() == under("out", NEW)


def test_parts_arrive_only_under_the_marker(remote, monkeypatch):
    store, seen = store_of(remote.at()), []
    transfer = type(store).transfer

    def watched(self, source, target):
        transfer(self, source, target)
        seen.append(remote.names("out"))

    output = checked(remote.at("out"))
    parts = stage(output)
    monkeypatch.setattr(type(store), "transfer", watched)
    output.commit(parts)
    assert seen == [["_INCOMPLETE", "part-00000"]]
