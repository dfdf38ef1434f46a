import gzip
import os
import re
import time
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest

import mr_magics as mr
from mr_magics.display.files import upload
from mr_magics.display.files.browser import Browser
from mr_magics.storage.location import Location


def click(browser, label):
    found = re.search(f'data-action="(\\w+)" data-argument="([^"]*)">(?:<[^>]*>)?{label}<', browser.html())
    browser.act(*found.groups())
    return found.groups()


def test_a_large_folder_comes_in_pages():
    for number in range(2000):
        Path(f"{number:04}.txt").touch()
    browser = Browser(".")
    assert "1–15 of 2,000" in browser.html() and len(browser.html()) < 15_000
    click(browser, "Last")
    assert "1999.txt" in browser.html() and "0000.txt" not in browser.html()
    browser.act("filter", "123")
    assert browser.html().count(".txt") == 12


def test_breadcrumbs_stay_inside_default_fs_and_a_double_click_is_one():
    Path("root/a/b/c").mkdir(parents=True)
    mr.configure(default_fs="root")
    browser = Browser("/a")
    browser.act(*click(browser, "b/"))
    assert browser.text().startswith("/a/b/\n") and "free of" in browser.text()
    click(browser, "/")
    assert browser.text().startswith("/\n")


def write_int96(path):
    table = pyarrow.table({"until": [datetime(9999, 12, 31)]})
    pyarrow.parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)


@pytest.mark.parametrize(
    ("name", "write", "shown"),
    [
        ("a.html", lambda path: path.write_text("<b>é" * 9000, "utf-8"), "the first 8.0 kB\n<b>é"),
        ("a.gz", lambda path: path.write_bytes(gzip.compress(b"fig")), "expanded\nfig"),
        ("b.gz", lambda path: path.write_bytes(b"not really"), "\nnot really"),
        ("c.gz", lambda path: path.write_bytes(gzip.compress(b"fig")[:-9]), "cannot be read"),
        ("a.bin", lambda path: path.write_bytes(b"\0\1"), "00 01"),
        ("part-0", lambda path: pd.DataFrame({"n": range(50)}).to_parquet(path), "20 of 50 rows"),
        ("unnamed", lambda path: path.write_bytes(gzip.compress(b"fig and plum")), "fig and plum"),
        ("spark", write_int96, "9999-12-31"),
    ],
)
def test_previews(name, write, shown):
    write(Path(name))
    assert shown in Browser(name).text() and "<b>" not in Browser(name).html()


@pytest.fixture
def send(tmp_path):
    receiver = upload.Receiver(Location(tmp_path.as_posix()), overwrite=False)
    return lambda step, *buffers, **facts: receiver.answer({"step": step, "file": 1, **facts}, buffers)


def test_an_existing_file_is_replaced_only_when_asked_and_only_at_the_end(send):
    Path("a").write_text("old")
    assert send("begin", name="a", size=3) == {"exists": True}
    assert send("begin", name="a", size=3, replace=True) == send("chunk", b"new", offset=0) == {}
    assert Path("a").read_text() == "old"
    assert send("end", offset=3) == {}
    assert (os.listdir(), Path("a").read_text()) == (["a"], "new")


@pytest.mark.timeout(30)
@pytest.mark.parametrize("way", ["abort", "short", "gap", "silence"])
def test_a_broken_upload_leaves_nothing(send, way, monkeypatch):
    send("begin", name="a", size=6)
    assert os.listdir()
    monkeypatch.setattr(upload, "SILENT_SECONDS", 0.01 if way == "silence" else 60)
    send("chunk", b"abc", offset=0)
    if way == "abort":
        send("abort")
    elif way == "short":
        assert "lost" in send("end", offset=3)["error"]
    elif way == "gap":
        assert "lost" in send("chunk", b"f", offset=5)["error"]
    while os.listdir():
        time.sleep(0.01)
    assert "broken off" in send("end", offset=6)["error"]


@pytest.mark.parametrize("name", ["../a", "/a", "a/../../b", "..\\a", ""])
def test_a_name_cannot_leave_the_folder(send, name):
    assert "not a name inside" in send("begin", name=name, size=0)["error"]
