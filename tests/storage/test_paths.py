import os
from pathlib import Path

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.languages.java.paths import CellInput, one_path
from mr_magics.storage.backends.azure import AzureStore
from mr_magics.storage.backends.s3 import S3Store
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.paths import find_resource, locate, locate_new, locate_outside
from tests.storage.places import Place, new_place


def test_without_default_fs_paths_start_at_the_notebook(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    paths = ["a/../b", "/x/", Path("c"), "~/d", "~draft", "file:///x/a%20b", "file:/x", "file://rel", "a:b"]
    expected = ["/nb/b", "/x", "/nb/c", "/home/me/d", "/nb/~draft", "/x/a b", "/x", "/nb/rel", "/nb/a:b"]
    assert [locate(path, Settings(folder="/nb")).path for path in paths] == expected


@pytest.mark.parametrize(
    ("default_fs", "root"),
    [("hdfs", "/nb/hdfs"), ("s3://b/p/", "s3://b/p"), ("wasb://c@acc", "abfs://c@acc")],
)
def test_default_fs_is_the_root(default_fs, root):
    chosen = Settings(folder="/nb", default_fs=default_fs)
    for path in ("/w/in", "w/in", "//w/./x/../in/", "hdfs:///w/in", "asv:///w/in"):
        assert str(locate_new(path, chosen)) == f"{root}/w/in"
    for path in ("..", "/../x", "w/../../x", "hdfs:///../x"):
        with pytest.raises(UsageError, match="leads out of default_fs"):
            locate(path, chosen)
    assert (locate("file:///w", chosen).path, locate_outside("w", chosen).path) == ("/w", "/nb/w")


def test_a_glob_cannot_leave_default_fs(tmp_path):
    Place(str(tmp_path)).write({"root/a": b"", "outside": b""})
    for pattern in ("{..,x}/outside", "*/../../outside"):
        with pytest.raises(UsageError, match="leads out"):
            list_inputs(pattern, Settings(default_fs="root"))


def test_a_new_top_level_folder_and_the_empty_path_are_refused(tmp_path):
    with pytest.raises(UsageError, match="%mr config default_fs="):
        locate_new("/wordcount/output", Settings())
    with pytest.raises(UsageError, match="empty"):
        locate_new("", Settings())
    assert locate_new(tmp_path / "a/b", Settings()).name == "b"


def test_resources_are_sought_beside_the_notebook_first(tmp_path):
    Place(str(tmp_path)).write({"both.py": b"beside", "root/both.py": b"inside", "root/only.py": b"inside"})
    chosen = Settings(default_fs="root")
    names = ("both.py", "only.py", "/only.py", "hdfs:///both.py")
    assert [find_resource(name, chosen).read() for name in names] == [b"beside", *[b"inside"] * 3]
    with pytest.raises(FileNotFoundError, match=r"nope\.py or .*root/nope\.py"):
        find_resource("nope.py", chosen)


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    Place(str(tmp_path)).write({"d/a": b"", "elsewhere/b": b"", "sibling": b""})
    for link, target in {
        "d/self": ".",
        "d/up": "..",
        "d/more": "../elsewhere",
        "elsewhere/back": "../d",
    }.items():
        os.symlink(target, link)
    assert [file.name for file in list_inputs("d", Settings())] == ["d/a", "d/more/b"]


def test_what_cannot_be_read_is_not_skipped():
    os.mkdir("d")
    os.symlink("gone", "d/link")
    os.mkfifo("pipe")
    with pytest.raises(FileNotFoundError, match="d/link is a link that leads nowhere"):
        list_inputs("d", Settings())
    with pytest.raises(UsageError, match="pipe is a pipe"):
        list_inputs("pipe", Settings())


def test_a_java_job_is_not_given_what_windows_leaves_in_a_folder(tmp_path):
    Place(str(tmp_path)).write({"d/a.txt": b"a", "d/Thumbs.db": b"\0"})
    given = one_path([CellInput.of("d", Settings())], locate("links", Settings()))
    assert [file.location.name for file in list_inputs(given, Settings())] == ["a.txt"]
    assert not list(Path(given.removeprefix("file://")).rglob("Thumbs.db"))


def test_too_many_alternatives_are_refused():
    with pytest.raises(UsageError, match="alternatives"):
        list_inputs("{a,b}" * 40, Settings())


@pytest.mark.parametrize(("kind", "store"), [("s3", S3Store), ("azure", AzureStore)])
def test_a_tree_of_objects_is_listed_in_bulk(kind, store, monkeypatch):
    place, listings, fetch = new_place(kind), [], store._list
    place.write({f"books/{n:02}/{n}.txt": b"x" for n in range(20)})

    def counted(*arguments, first_only=False):
        listings.extend([1] * (not first_only))
        return fetch(*arguments, first_only)

    monkeypatch.setattr(store, "_list", counted)
    for pattern in ("books", "books/*", "books/*/*.txt", "books/**/*.txt"):
        listings.clear()
        assert len(list_inputs(place / pattern, settings.current())) == 20
        assert len(listings) <= 2
