"""A real HDFS: quotas, two users, the trash, and a DataNode that dies."""

import getpass
import random
from dataclasses import replace
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics.core import settings
from mr_magics.magics.hdfs.command import run_hdfs
from mr_magics.storage.backends import store_of
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.tree import Tree, stat
from mr_magics.storage.writer import AtomicWriter
from tests.storage import servers
from tests.storage.backends import test_conformance
from tests.storage.commit.test_output import NEW, OLD, checked, stage, under
from tests.storage.places import new_place
from tests.storage.test_jobs import count_words

LARGE = random.Random(0).randbytes(9 << 20)


@pytest.fixture
def home():
    """It is ada's, under /tmp."""
    return new_place("webhdfs")


def as_user(user, location):
    return replace(location, options={**location.options, "user": user})


def modes(top):
    return {(entry.kind, entry.permissions) for entry in Tree().walk(top)}


def test_a_folder_over_its_quota_fails_the_write_and_loses_nothing(home):
    home.write(
        {
            **under("full/out", OLD),
            **under("roomy/out", OLD),
            **under("tight/out", {**OLD, "_INCOMPLETE": b""}),
        }
    )
    before = home.files()
    servers.hdfs().set_space_quota(100, home.at("full").path, home.at("roomy/out").path)
    Path("f").write_text("fig\n")
    Path("large").write_bytes(LARGE)
    for name in ("f", "large"):
        with pytest.raises(OSError, match=rf"full/{name}: cannot write: .*quota"):
            run_hdfs(["moveFromLocal", name, home / "full"])
    with pytest.raises(OSError, match="quota"):
        run_hdfs(["put", "-f", "f", home / "full/out/part-00000"])
    for folder in ("full/out", "full/new", "roomy/out"):
        with pytest.raises(mr.JobFailed, match=rf"{folder} cannot be written: .*quota"):
            count_words("f").to(home / folder, overwrite=True)
    assert home.names("full") == ["out"]
    output = checked(
        home.at("tight/out"), overwrite=True
    )  # which a killed job has left, and must stay marked
    staging = output.begin()
    servers.hdfs().set_space_quota(100, home.at("tight").path)  # as when others fill it during the job
    with pytest.raises(OSError, match="quota"):
        (staging / "part").write(b"new")
    with pytest.raises(OSError, match="quota"):
        output.commit({})
    assert (home.files(), Path("f").read_text(), Path("large").read_bytes()) == (before, "fig\n", LARGE)


def test_scratch_and_staging_are_private_and_output_has_hadoops_modes(home):
    servers.hdfs().ask("SETPERMISSION", home.at().path, permission="777")
    mr.configure(scratch=home / "deep/scratch")
    Path("f").write_text("fig\n")
    job = count_words("f").to(home / "a/out")
    assert modes(home.at("deep")) == {("directory", 0o700), ("file", 0o600)}
    assert modes(home.at("a")) == {("directory", 0o755), ("file", 0o644)}
    output = checked(home.at("a/new"))
    staged = output.begin() / "part"
    staged.write(b"x")
    secrets = [entry.location for entry in Tree().walk(home.at("deep")) if not entry.is_folder]
    for file in (staged, *secrets[-1:]):
        for trespass in (as_user("bob", file).read, lambda file=file: as_user("bob", file).write(b"planted")):
            with pytest.raises(PermissionError, match="user=bob"):
                trespass()
    output.abort()
    assert job.df.values.tolist() == [["fig", 1]]


def test_rights_to_the_output_folder_alone_are_enough_and_fewer_are_refused_early(home):
    home.write({**under("bobs", OLD), **under("adas", OLD), "secret": b"x"})
    for name in ("bobs", *under("bobs", OLD)):
        servers.hdfs().ask("SETOWNER", home.at(name).path, owner="bob")
    servers.hdfs().ask("SETPERMISSION", home.at("secret").path, permission="600")
    output = checked(as_user("bob", home.at("bobs")), overwrite=True)
    output.commit(stage(output))
    for folder in ("adas", "new"):
        with pytest.raises(PermissionError, match=rf"{folder} cannot be written: .*user=bob, access=WRITE"):
            checked(as_user("bob", home.at(folder)), overwrite=True).begin()
    with pytest.raises(PermissionError, match=r"secret: cannot read: .*user=bob, access=READ"):
        list_inputs((home / "secret").replace("//", "//bob@"), settings.current())
    with pytest.raises(PermissionError, match=r"large: cannot write: .*user=bob, access=WRITE"):
        as_user("bob", home.at("large")).write(LARGE)
    assert home.files() == {**under("adas", OLD), **under("bobs", NEW), "secret": b"x"}


def test_the_user_is_the_login_name_and_a_replaced_file_keeps_its_mode(home, monkeypatch):
    monkeypatch.delenv("HADOOP_USER_NAME", raising=False)
    servers.hdfs().ask("SETPERMISSION", home.at().path, permission="777")
    settings.configure(storage_options=None)
    Path("f").write_text("x")
    run_hdfs(["put", "f", home.url])
    assert (stat(home.at("f")).owner, stat(home.at("f")).permissions) == (getpass.getuser(), 0o644)
    servers.hdfs().ask("SETPERMISSION", home.at("f").path, permission="600")
    run_hdfs(["put", "-f", "f", home.url])
    assert stat(home.at("f")).permissions == 0o600


def test_rm_uses_the_trash_as_hadoop_does(home):
    trashed = home.at().at(f"/user/ada/.Trash/Current{home.at().path}")
    for files, name in [({"d": b"1"}, "d"), ({"d/f": b"2"}, "d/f"), ({"e": b"3"}, "e"), ({"e": b"4"}, "e")]:
        home.write(files)
        run_hdfs(["rm", home / name])
    home.write({"gone": b"5"})
    run_hdfs(["rm", "-skipTrash", home / "gone"])
    kept = [entry for entry in Tree().walk(trashed) if not entry.is_folder]
    assert ([entry.location.read() for entry in kept], home.files()) == ([b"1", b"2", b"3", b"4"], {})
    assert stat(trashed.at("/user/ada/.Trash")).permissions == 0o700
    with pytest.raises(OSError, match=r"it holds the trash.*-skipTrash"):
        run_hdfs(["rm", "-r", str(trashed.at("/user/ada"))])
    run_hdfs(["rm", "-r", str(trashed)])
    assert not Tree().holds(trashed.at("/user/ada/.Trash/Current"), "user") and not stat(trashed)


def test_a_refused_rename_is_an_error(home):
    home.write({"a": b""})
    with pytest.raises(OSError, match="refused to rename"):
        store_of(home.at()).rename(stat(home.at("a")), home.at("no/folder"))


def test_a_data_node_that_dies_in_a_write_costs_no_data(home):
    home.write({"f": b"old"})
    writer = AtomicWriter(home.at("f"), overwrite=True)
    writer.write(LARGE)
    servers.hdfs().kill_data_node()
    try:
        with pytest.raises(OSError, match=r"/f: cannot write: .*DataNode"), writer:
            writer.write(LARGE)
    finally:
        servers.hdfs().start_data_node()
    assert home.files() == {"f": b"old"}


def test_what_only_a_newer_server_can_show():
    place = new_place("newer webhdfs")
    test_conformance.test_odd_names_are_taken_literally(place)
    place.write({"erasure-coded": LARGE, "corrupt": b"data"})
    assert place.at("erasure-coded").read() == LARGE
    for read in (lambda at: at.read(), lambda at: at.read_range(0, 2)):
        with pytest.raises(OSError, match="Could not obtain block"):
            read(place.at("corrupt"))
    assert run_hdfs(["df", place.url])["size"][0] == 2**30
    run_hdfs(["rm", place / "erasure-coded"])
    assert stat(place.at(f".Trash/hdfs/Current{place.at('erasure-coded').path}"))
