"""Every store answers the file commands alike."""

import gzip
import os
from datetime import datetime

import pytest

from mr_magics.core import settings
from mr_magics.magics.hdfs.command import complete_hdfs, run_hdfs
from mr_magics.storage.commands import cp
from tests.storage.places import Place, new_place, place
from tests.storage.trash import trash

__all__ = ["place", "trash"]
pytestmark = pytest.mark.usefixtures("trash")

TREE = {"d/a.txt": b"a1\na2\n", "d/b.txt": b"b\n", "d/sub/c [1]#.txt": b"c\n", "d/zero": b"", "d2/x": b"x"}


def hdfs(line, *more):
    return run_hdfs([*line.split(), *more])


@pytest.fixture
def root(place):
    place.write(TREE)
    settings.configure(default_fs=place.url)
    return place


@pytest.fixture
def disk(tmp_path):
    return Place(str(tmp_path))


def test_looking(root):
    listing = hdfs("ls /d")
    assert listing[["path", "type", "size"]].values.tolist() == [
        ["/d/a.txt", "file", 6],
        ["/d/b.txt", "file", 2],
        ["/d/sub", "directory", 0],
        ["/d/zero", "file", 0],
    ]
    assert abs((listing["modified"][0] - datetime.now()).total_seconds()) < 3000
    assert list(hdfs("ls -R").path) == sorted([*TREE, "d", "d/sub", "d2"])
    assert list(hdfs("ls -S -r d/{a,b}.txt d2").path) == ["d/a.txt", "d/b.txt", "d2/x"]
    assert hdfs("du").values.tolist() == [["d", 10], ["d2", 1]]
    assert hdfs("count d").values.tolist() == [["d", 2, 4, 10]]
    assert hdfs("df").used[0] >= 11
    answers = [hdfs(f"test {test}") for test in ("-e d", "-d d", "-z d/zero", "-f d", "-e d/a", "-s d/zero")]
    assert answers == [True] * 3 + [False] * 3
    assert complete_hdfs("%hdfs cat /d/s") == ["/d/sub/"]


def test_printing(root, capsys):
    root.write({"z.gz": gzip.compress(b"z\n"), "long": b"<" + b"-" * 2000 + b">"})
    for line in ("cat d/*.txt d/zero", "text z.gz", "stat %n:%b:%F d/a.txt", "head long", "tail long"):
        hdfs(line)
    assert capsys.readouterr().out == "a1\na2\nb\nz\na.txt:6:regular file\n<" + "-" * 2046 + ">"


def test_empty_folders_and_files(root):
    hdfs("mkdir /x/y/z")
    assert hdfs("ls x/y")[["path", "type"]].values.tolist() == [["x/y/z", "directory"]]
    assert hdfs("ls x/y/z").empty
    hdfs("mv x moved")
    hdfs("touchz moved/y/t")
    assert list(hdfs("ls -R moved").path) == ["moved/y", "moved/y/t", "moved/y/z"]
    hdfs("rmdir moved/y/z")
    for line, reason in {
        "mkdir d": "File exists",
        "mkdir -p d/a.txt/x": "Parent path is not a directory",
        "touchz d/a.txt": "Not a zero-length file",
        "rmdir d": "Directory is not empty",
        "ls moved/y/z": "No such file",
        "ls x": "No such file",
    }.items():
        with pytest.raises(OSError, match=reason):
            hdfs(line)


def test_put_and_get(root, disk):
    disk.write({"local/é.txt": b"1", "local/deep/f": b"2"})
    os.mkdir("local/empty")
    hdfs("put local /new/parents/in")
    hdfs("put local/é.txt local/deep/f /several")
    hdfs("get /new/parents/in back")
    assert disk.files("back") == disk.files("local") and os.path.isdir("back/empty")
    assert root.files("several") == {"é.txt": b"1", "f": b"2"}
    hdfs("getmerge d merged")
    assert disk.at("merged").read() == b"a1\na2\nb\n"


def test_nothing_is_overwritten_without_f(root, disk):
    disk.write({"a.txt": b"local"})
    lines = ["put a.txt d", "get d/b.txt a.txt", "getmerge d2 a.txt", "cp d2/x d/b.txt", "mv d2/x d/zero"]
    for line in lines:
        with pytest.raises(FileExistsError, match="File exists; add -f"):
            hdfs(line)
    assert (root.files(), disk.at("a.txt").read()) == (TREE, b"local")
    for line in lines:
        hdfs(line, "-f")
    changed = {"a.txt": b"local", "b.txt": b"x", "zero": b"x", "sub/c [1]#.txt": b"c\n"}
    assert (root.files("d"), disk.at("a.txt").read(), hdfs("test -e d2/x")) == (changed, b"x", False)


def test_cp_mv_and_rm(root):
    before = root.files("d")
    hdfs("cp d copy")
    hdfs("mv copy d2")
    assert root.files("d2/copy") == before
    for line in ("cp d d/sub", "mv d d/sub", "cp -f d/a.txt d", "mv -f d/a.txt d/a.txt", "rm d", "rm -r /"):
        with pytest.raises(OSError, match=r"of itself|identical|Is a directory|Refused"):
            hdfs(line)
    hdfs("rm", "d2/copy/sub/c [1]#.txt")
    hdfs("rm -r d d2/copy/{a,b}.txt")
    assert root.files() == {"d2/x": b"x", "d2/copy/zero": b""}
    assert hdfs("ls d2/copy/sub").empty


def test_a_broken_copy_leaves_no_half_file_and_no_success_marker(place, disk, monkeypatch):
    def failing(source):
        yield source.read()
        if source.name == "part-00001":
            raise OSError("the line dropped")

    disk.write({"out/part-00000": b"0", "out/part-00001": b"1", "out/_SUCCESS": b""})
    monkeypatch.setattr(cp, "_chunks", failing)
    with pytest.raises(OSError, match="the line dropped"):
        hdfs("put out", place / "out")
    assert place.files() == {"out/part-00000": b"0"}


def test_a_folder_moves_through_every_store(disk):
    disk.write({**TREE, "d/50%25+.txt": b"%"})
    before = disk.files("d")
    stops = [
        new_place("azure"),
        new_place("azure", account="second"),
        *map(new_place, ("s3", "gcs", "newer webhdfs")),
    ]
    for source, target in zip([disk, *stops], [*stops, disk], strict=True):
        hdfs("mv", source / "d", target / "d")
        assert not hdfs("test -e", source / "d")
    assert disk.files("d") == before


def test_an_objects_key_cannot_lead_out_of_the_target(disk):
    bucket = new_place("s3")
    top = bucket.at("d")
    for key in ("ok", "../../escaped"):
        top.fs.pipe_file(f"{top.path}/{key}", b"x")
    os.makedirs("a/b")
    for source in ("d", "d/*"):
        with pytest.raises(OSError, match="not a name that a folder can hold"):
            hdfs("get", bucket / source, "a/b")
    assert set(disk.files()) == {"a/b/d/ok", "a/b/ok"}
