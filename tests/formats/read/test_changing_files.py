"""A file that is replaced is noticed, and one that only grows is read as it was listed."""

import gzip
import os
from pathlib import Path

import pytest
from fsspec.asyn import sync

from mr_magics.core import settings
from mr_magics.core.errors import TaskFailed
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from mr_magics.storage.listing import list_inputs
from tests.formats.reading import WHOLE, failure, listed, run_all, saved, small_batches, values
from tests.storage.places import new_place, remote  # noqa: F401

OLD, NEW = b"old\n" * 30_000, b"new\n" * 30_000


def aged(content):
    saved(content)
    os.utime("input", (1e9, 1e9))
    return listed("input")


def append(content, name="input"):
    with open(name, "ab") as stream:
        stream.write(content)


def renamed_over(content):
    Path("other").write_bytes(content)
    os.utime("other", (1e9, 1e9))
    os.replace("other", "input")


def rewritten_with_its_old_time(content):
    Path("input").write_bytes(content)
    os.utime("input", (1e9, 1e9))


@pytest.mark.parametrize("replace", [Path("input").write_bytes, renamed_over, rewritten_with_its_old_time])
@pytest.mark.parametrize("content", [NEW, NEW[:-4], NEW * 2, b""], ids=["same", "shorter", "longer", "empty"])
def test_a_file_that_was_replaced_is_refused(replace, content):
    file = aged(OLD)
    replace(content)
    for split_size in (50_000, WHOLE):
        assert "changed" in failure(file, split_size=split_size).reason


@pytest.mark.parametrize("content", [NEW, OLD[:9000] + b"new" + OLD[9003:], OLD[:8000]], ids=range(3))
def test_no_batch_comes_from_a_file_that_is_rewritten_while_it_is_read(content):
    (split,) = plan_files([aged(OLD)], ReadOptions()).splits(WHOLE, run_all)
    batches = split.read(small_batches(5000))
    next(batches)
    Path("input").write_bytes(content)
    with pytest.raises(TaskFailed, match="changed"):
        next(batches)


def test_a_new_mode_or_link_is_no_change():
    file = aged(OLD)
    os.chmod("input", 0o600)
    os.link("input", "other")
    assert len(values(file)) == 30_000


@pytest.mark.parametrize(
    ("content", "added", "options", "expected"),
    [
        (b"a\nb\n", b"c\n", {}, ["a", "b"]),
        (b"a\nb\nhal", b"f\n", {}, ["a", "b"]),
        (b"a\nb", b"\nc", {}, ["a", "b"]),
        (b"a\r\nb\r", b"\nc", {}, ["a", "b"]),
        (b"hal", b"f\n", {}, []),
        (b"", b"a\n", {}, []),
        (b"a\ncaf\xc3", b"\xa9\n", {}, ["a"]),
        (b"a\nhal", b"f\n", {"raw": True}, [b"a"]),
        (b'1\n{"n":', b"2}\n", {"format": "jsonl"}, [1]),
        (b'a,b\n1,2\n3,"x\n', b'y"\n', {"format": "csv"}, [{"a": "1", "b": "2"}]),
        (b"a,b\n1,2\n3,4", b"5\n", {"format": "csv"}, [{"a": "1", "b": "2"}]),
        ("a\nb".encode("utf-16"), "c\n".encode("utf-16-le"), {}, ["a"]),
        (gzip.compress(b"a\nb\n"), gzip.compress(b"c\n"), {}, ["a", "b"]),
    ],
    ids=range(13),
)
def test_a_log_gives_the_whole_lines_that_it_had_when_listed(content, added, options, expected):
    file = aged(content)
    append(added)
    for split_size in (1, 3, WHOLE):
        assert values(file, split_size=split_size, **options) == expected


def test_every_log_of_a_folder_may_grow():
    for n in range(100):
        saved("a\nb", f"logs/{n}")
    files = list_inputs("logs", settings.current())
    for n in range(100):
        append(b"c\n", f"logs/{n}")
    assert values(*files) == ["a"] * 100


@pytest.mark.parametrize("content", [b"new\n", b"n\n", b"old\nnew\n", b""])
def test_a_remote_file_that_was_replaced_is_refused(remote, content):  # noqa: F811
    remote.write({"a": b"old\n"})
    files = [*list_inputs(remote.url, settings.current()), *list_inputs(remote / "a", settings.current())]
    assert values(*files) == values(*files, split_size=2) == ["old", "old"]
    remote.write({"a": content})
    for file in files:
        assert "changed" in failure(file).reason
        assert "changed" in failure(file, split_size=2).reason


@pytest.mark.parametrize("kind", ["webhdfs", "azure"])
def test_a_remote_log_may_grow(kind):
    place = new_place(kind)
    location = place.at("log")
    fs = location.fs
    if kind == "azure":
        blob = fs.service_client.get_blob_client(*location.path.split("/", 1))
        sync(fs.loop, blob.create_append_blob)
    else:
        place.write({"log": b""})

    def add(content):
        if kind == "azure":
            sync(fs.loop, blob.append_block, content)
        else:
            answer = fs._call("APPEND", "post", location.path, redirect=False)
            fs.session.post(answer.headers["Location"], data=content)

    add(b"a\nhal")
    files = [*list_inputs(place.url, settings.current()), *list_inputs(place / "log", settings.current())]
    add(b"f\n")
    assert values(*files) == values(*files, split_size=2) == ["a", "a"]
