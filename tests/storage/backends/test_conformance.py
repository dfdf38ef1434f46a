"""Every store reads, lists and writes alike."""

import gc
import pickle
import random
import subprocess
import sys

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.writer import AtomicWriter

ODD_NAMES = ["a b", "50%25", "c#1", "é日本", "x+y=z&w", "[1]", "{a,b}", "q?", "st*r", "semi;colon", "it's"]
ODD_NAMES += ["a?versionId=1"]  # as wget saves a page


def listed(place, pattern):
    return [file.name.removeprefix(place / "") for file in list_inputs(place / pattern, settings.current())]


def test_ranges(place):
    place.write({"f": b"0123456789", "empty": b""})
    ranges = [(0, 10), (3, 5), (8, 99), (10, 12), (50, 60), (4, 4)]
    assert [place.at("f").read_range(*one) for one in ranges] == [b"0123456789"[a:b] for a, b in ranges]
    assert place.at("empty").read_range(0, 5) == b""
    assert [place.at("f").read(), place.at("empty").read()] == [b"0123456789", b""]
    for read in (lambda at: at.read_range(0, 1), lambda at: at.size(), lambda at: at.open()):
        with pytest.raises(FileNotFoundError):
            read(place.at("nope"))


def test_folders_are_read_in_name_order_without_hidden_names(place):
    names = ["d/a/z", "d/a.txt", "d/b", "d/_log/x", "d/.dot", "d/_SUCCESS", "d2/other"]
    place.write(dict.fromkeys(names, b"x"))
    assert listed(place, "d") == listed(place, "d/") == ["d/a/z", "d/a.txt", "d/b"]
    assert listed(place, "d/.dot") == ["d/.dot"]


def test_globs(place):
    place.write(dict.fromkeys(["x/a.txt", "x/b.txt", "x/c.csv", "x/_h.txt", "y/a.txt", "y/z/d.txt"], b"x"))
    for pattern, expected in {
        "*/*.txt": "x/a.txt x/b.txt y/a.txt",
        "x/{b,a,nope}.txt": "x/a.txt x/b.txt",
        "{y/z,x/{a.txt,*.csv}}": "x/a.txt x/c.csv y/z/d.txt",
        "x/[^a].???": "x/b.txt x/c.csv",
        "**/[ad].txt": "x/a.txt y/a.txt y/z/d.txt",
        "{y,y/*}": "y/a.txt y/z/d.txt",
        "x/_*": "x/_h.txt",
    }.items():
        assert listed(place, pattern) == expected.split(), pattern
    for pattern in ("nope", "x/*.nope", "x/a.txt/b", "{p,q}"):
        with pytest.raises(FileNotFoundError, match="does not exist or matches no file"):
            listed(place, pattern)


def test_odd_names_are_taken_literally(place):
    names = [name for name in ODD_NAMES if not set(name) & set(place.mangled)]
    files = {f"{name}/{name}": name.encode() for name in [*names, "1", "a", "qq", "star"]}
    place.write(files)
    assert place.files() == files
    for name in names:
        (file,) = list_inputs(place / f"{name}/*", settings.current())
        with file.location.open() as stream:
            assert (file.name, stream.read()) == (place / f"{name}/{name}", name.encode())


def test_what_other_programs_leave_in_a_folder_is_not_input(place):
    place.write(dict.fromkeys(["d/Thumbs.db", "d/desktop.ini", "d/a/f", "d/a_$folder$", "d/x.db"], b"\0"))
    assert listed(place, "d") == listed(place, "d/*") == ["d/a/f", "d/x.db"]
    assert listed(place, "d/Thumbs.db") == ["d/Thumbs.db"]


def test_an_incomplete_folder_is_refused_however_it_is_named(place):
    place.write({"all/out/part-00000": b"x", "all/out/_INCOMPLETE": b""})
    for pattern in ("all", "all/out", "all/out/part-*", "all/out/part-00000", "*/*"):
        with pytest.raises(UsageError, match="_INCOMPLETE"):
            listed(place, pattern)


def test_only_an_output_may_be_empty(place):
    place.write({"a/part-00000": b"", "a/_SUCCESS": b"", "b/_SUCCESS": b"", "c/.hidden": b"x"})
    assert (listed(place, "a"), listed(place, "b")) == (["a/part-00000"], [])
    with pytest.raises(FileNotFoundError, match="holds no files"):
        listed(place, "c")


def test_another_clients_changes_are_seen(remote):
    remote.write({"d/f": b"old"})
    assert listed(remote, "d") == ["d/f"]
    file = remote.at("d/f")
    assert (len(file.fs.ls(file.parent.path)), file.size()) == (1, 3)
    other = type(file.fs)(**file.options, skip_instance_cache=True)
    other.pipe_file(file.path, b"new and longer")
    other.pipe_file(file.path + "2", b"")
    assert [found.size for found in list_inputs(remote / "d", settings.current())] == [14, 0]
    assert (len(file.fs.ls(file.parent.path)), file.size(), file.open().read()) == (2, 14, b"new and longer")


def test_a_location_serves_as_scratch_in_another_process(place):
    scratch = place.at("scratch")
    scratch.fs.makedirs(scratch.path, exist_ok=True)
    script = "import pickle, sys\nwith pickle.load(sys.stdin.buffer).open('wb') as f: f.write(b'abcdef')"
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(scratch / "run"), check=True)
    assert (scratch / "run").read_range(2, 4) == b"cd"
    scratch.fs.rm(scratch.path, recursive=True)
    assert place.names() == []


def test_a_file_appears_only_on_commit(place, monkeypatch):
    monkeypatch.setattr("mr_magics.storage.store._WRITE_BLOCK", 5 * 2**20)
    chunk = random.Random(0).randbytes(2**20)
    writer = AtomicWriter(place.at("new/f"))
    for _ in range(6):
        writer.write(chunk)
    assert not place.at().fs.exists(place.at("new/f").path)
    writer.commit()
    writer.abort()
    assert place.files() == {"new/f": chunk * 6}


def test_an_abandoned_writer_leaves_the_old_file(place, monkeypatch):
    monkeypatch.setattr("mr_magics.storage.store._WRITE_BLOCK", 5 * 2**20)
    place.write({"f": b"old"})
    with pytest.raises(KeyboardInterrupt), AtomicWriter(place.at("f"), overwrite=True) as writer:
        writer.write(bytes(5 * 2**20 + 1))
        raise KeyboardInterrupt
    AtomicWriter(place.at("f"), overwrite=True).write(b"dropped")
    del writer
    gc.collect()
    assert place.files() == {"f": b"old"}


def test_a_writer_replaces_only_when_asked(place):
    slow = AtomicWriter(place.at("f"))
    slow.write(b"slow")
    place.write({"f": b"quick"})
    with pytest.raises(FileExistsError):
        slow.commit()
    with pytest.raises(FileExistsError):
        AtomicWriter(place.at("f"))
    with pytest.raises(NotADirectoryError):
        AtomicWriter(place.at("f/g"))
    assert place.files() == {"f": b"quick"}
    with AtomicWriter(place.at("f"), overwrite=True) as writer:
        writer.write(b"asked")
    assert place.files() == {"f": b"asked"}
