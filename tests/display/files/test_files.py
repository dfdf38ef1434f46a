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


def test_a_parquet_preview_has_the_index_and_every_digit():
    ids = pd.array([1234567890123456789, None], dtype="Int64")
    pd.DataFrame({"id": ids}, index=pd.Index(["fig", "plum"], name="word")).to_parquet("indexed")
    pyarrow.parquet.write_table(pyarrow.table({"id": [1234567890123456789, None]}), "plain")
    assert Browser("indexed").text().split()[-6:] == ["id", "word", str(ids[0]), "fig", "null", "plum"]
    assert Browser("plain").text().split()[-2:] == [str(ids[0]), "null"]


@pytest.fixture
def dialog():
    return upload.UploadDialog(".", overwrite=False)


def send(dialog, data, offset=0, **facts):
    chunk = {"upload": "1", "name": "a", "size": 6, "replace": False, "offset": offset, "data": data}
    return dialog.act("chunk", chunk | facts)


def test_an_existing_file_is_replaced_only_when_asked_and_only_at_the_end(dialog):
    Path("a").write_text("old")
    assert dialog.act("check", ["b", "a", "c/a"]) == {"existing": ["a"]}
    assert send(dialog, b"new") == {"exists": True}
    assert send(dialog, b"new", replace=True) == {"offset": 3}
    assert Path("a").read_text() == "old"
    assert send(dialog, b"est", 3) == {"done": True}
    assert (os.listdir(), Path("a").read_text()) == (["a"], "newest")


@pytest.mark.timeout(30)
@pytest.mark.parametrize("way", ["abort", "shrunk", "silence"])
def test_a_broken_upload_leaves_nothing_and_starts_again(dialog, way, monkeypatch):
    send(dialog, b"ab")
    assert os.listdir()
    monkeypatch.setattr(upload, "SILENT_SECONDS", 0.01 if way == "silence" else 60)
    send(dialog, b"c", 2)
    if way == "abort":
        dialog.act("abort", None)
    elif way == "shrunk":
        assert "changed" in send(dialog, b"", 3)["error"]
    while os.listdir():
        time.sleep(0.01)
    assert send(dialog, b"def", 3) == {"offset": 0}
    assert send(dialog, b"abcdef") == {"done": True} and Path("a").read_text() == "abcdef"


@pytest.mark.parametrize("name", ["../a", "/a", "a/../../b", "..\\a", ""])
def test_a_name_cannot_leave_the_folder(dialog, name):
    assert "not a name inside" in send(dialog, b"", name=name, size=0)["error"]
