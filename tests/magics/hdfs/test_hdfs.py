"""What is particular to `%hdfs` and to the local disk."""

import bz2
import errno
import gzip
import lzma
import os
import threading
from pathlib import Path

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.magics.hdfs.actions import ProgressLine
from mr_magics.magics.hdfs.command import COMMANDS, complete_hdfs, run_hdfs
from mr_magics.magics.hdfs.printing import MOST_PRINTED
from mr_magics.storage.commands import cp
from mr_magics.storage.commands.rm import protection
from mr_magics.storage.location import Location
from tests.storage.places import Place
from tests.storage.trash import trash

__all__ = ["trash"]
pytestmark = pytest.mark.usefixtures("trash")


def hdfs(line):
    return run_hdfs(line.split())


@pytest.fixture
def disk(tmp_path):
    disk = Place(str(tmp_path))
    disk.write({"d/a.txt": b"a\n", "d/big": bytes(1536)})
    return disk


@pytest.fixture
def printed(capsys):
    def run(line):
        hdfs(line)
        return capsys.readouterr().out

    return run


def test_a_command_has_several_spellings(disk):
    for line in ("ls -S d", "-ls -S d", "dfs -ls d -S", "ls -RS d/", "lsr -S ./d"):
        assert list(hdfs(line).path) == ["d/big", "d/a.txt"]
    assert list(hdfs("ls -h d")["size"]) == ["2", "1.5 K"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mkdri x", "did you mean 'mkdir'"),
        ("ls -z", "Illegal option -z; usage: %hdfs ls"),
        ("cp a", "Not enough arguments"),
        ("test d", "No test flag"),
        ("head -n x d/a.txt", "not a whole number"),
        ("mkdir /wordcount/input", "%mr config default_fs="),
        ("put d /wordcount", "%mr config default_fs="),
    ],
)
def test_usage_mistakes(disk, line, message):
    with pytest.raises(UsageError, match=message):
        hdfs(line)


def test_a_failure_is_one_line_and_the_other_paths_go_on(disk):
    with pytest.raises(FileNotFoundError) as caught:
        hdfs("cp nope d/a.txt gone .")
    (line,) = caught.value._render_traceback_()
    assert line.startswith("FileNotFoundError: cp: `nope': No such file or directory (and 1 more")
    assert Path("a.txt").read_text() == "a\n"


def test_a_tutorials_paths_live_in_a_default_fs_that_is_not_there_yet(disk):
    settings.configure(default_fs="hdfs")
    assert hdfs("ls /").empty
    hdfs("put d/a.txt")
    hdfs("put d /wordcount/input")
    assert list(disk.files("hdfs")) == ["a.txt", "wordcount/input/a.txt", "wordcount/input/big"]


def test_help_describes_every_command(printed):
    assert all(f"%hdfs {name} " in printed("help") for name in COMMANDS)
    assert printed("rm --help") == printed("help -rm") != printed("")


def test_a_huge_file_is_cut_between_characters(disk, printed):
    disk.write({"huge": b"x" + "é".encode() * MOST_PRINTED, "bomb.gz": gzip.compress(b"x\n" * MOST_PRINTED)})
    text, cut, others = printed("cat huge d/a.txt").splitlines()
    assert text == "x" + "é" * (MOST_PRINTED // 2 - 1)
    assert "first 499,999 of 1,000,001 bytes; 500,002 are left out" in cut
    assert others == "[1 more files are left out, from d/a.txt on]"
    assert printed("tail huge") == "é" * 512
    assert printed("text bomb.gz").endswith("decoded bytes; the rest is left out (get copies all of it)]\n")


def test_what_is_not_utf8_text_is_said_to_be_so(disk, printed):
    disk.write({"latin": b"caf\xe9\n"})
    assert printed("cat latin") == "caf\\xe9\n[latin: bytes that are not UTF-8 are shown as \\xNN]\n"
    first, dump, *_, last = printed("cat d/big").splitlines()
    assert (first, dump[:15]) == ("[d/big is binary]", "00000000  00 00")
    assert "1,408 are left out" in last


def test_head_and_tail_count_lines(disk, printed):
    disk.write({"f": b"1\r\n2\x0c\n3\n4"})
    assert (printed("head -n 2 f"), printed("tail -n 2 f")) == ("1\r\n2\x0c\n", "3\n4")


def test_text_decodes(disk, printed):
    two_members = gzip.compress(b"1\n") + gzip.compress(b"2\n")
    disk.write({"noext": two_members, "b.BZ2": bz2.compress(b"3\n"), "c.xz": lzma.compress(b"4\n")})
    disk.write({"cut.gz": two_members[:-9]})
    assert printed("text noext b.BZ2 c.xz d/a.txt") == "1\n2\n3\n4\na\n"
    with pytest.raises(OSError, match="cut short"):
        hdfs("text cut.gz")


def test_rm_uses_the_trash_and_says_so(disk, printed, trash):
    assert printed("rm -skipTrash d/big") == "Deleted d/big\n"
    assert printed("rm -rf d nope") == "Moved d to the trash\n"
    assert (Place(str(trash)).files(), disk.names()) == ({"d/a.txt": b"a\n"}, [])


@pytest.mark.parametrize("options", ["-r", "-r -skipTrash"])
def test_rm_follows_no_link(disk, options):
    before = disk.files("d")
    os.mkdir("holder")
    for link, target in {"link": "d", "holder/link": "../d", "broken": "gone", "here": "."}.items():
        os.symlink(target, link)
    hdfs(f"rm -f {options} holder/*/a.txt holder/**/big")
    hdfs(f"rm {options} link/ holder broken here")
    assert (disk.names(), disk.files("d")) == (["d"], before)


@pytest.mark.parametrize("path", [".", "..", "../*", "../../*", "~", "~/..", "up/notebook"])
def test_rm_and_mv_refuse_the_home_and_working_folders(disk, monkeypatch, path):
    disk.write({"d/project/notebook/f": b"", "d/project/beside": b"", "users/me/f": b""})
    before = disk.files()
    monkeypatch.setenv("HOME", disk / "users/me")
    monkeypatch.chdir("d/project/notebook")
    os.symlink("..", "up")
    for line in (f"rm -r -skipTrash {path}", f"mv {path} {disk / 'moved'}"):
        with pytest.raises(PermissionError, match=r"Refused: it is the (home|working) folder"):
            hdfs(line)
    assert disk.files() == before


def test_the_guard_knows_the_roots():
    roots = [Location("/"), Location("bucket", "s3"), Location("/", "webhdfs", server="node:9870")]
    assert [protection(root, settings.current()) for root in roots] == ["the root"] * 3
    assert protection(Location("/usr"), settings.current())
    assert protection(Location("bucket/folder", "s3"), settings.current()) is None


def test_a_move_to_another_disk_keeps_permissions_and_times(disk, monkeypatch):
    def other_disk(source, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    os.chmod("d/a.txt", 0o600)
    os.utime("d/a.txt", (1e9, 1e9))
    monkeypatch.setattr(os, "rename", other_disk)
    hdfs("mv d moved")
    status = os.stat("moved/a.txt")
    assert (disk.names(), status.st_mode & 0o777, status.st_mtime) == (["moved"], 0o600, 1e9)


def test_getmerge_never_reads_its_own_target(disk):
    with pytest.raises(OSError, match="one of the files to merge"):
        hdfs("getmerge -f d d/a.txt")
    assert Path("d/a.txt").read_text() == "a\n"


@pytest.fixture
def slow_copy(monkeypatch):
    """Each copy stops after its first chunk, until progress has been shown."""
    shown, show = threading.Event(), ProgressLine.__call__

    def chunks(source):
        yield bytes(512)
        shown.wait()
        yield bytes(1024)

    def show_and_go_on(line, progress):
        if progress.bytes_done:
            show(line, progress)
            shown.set()

    monkeypatch.setattr(cp, "_chunks", chunks)
    monkeypatch.setattr(ProgressLine, "__call__", show_and_go_on)


def test_a_slow_copy_shows_one_line_of_progress(disk, printed, slow_copy):
    output = printed("cp d/big copy")
    assert output.startswith("\rCopied 512 of 1.5 K (33%)")
    assert output.endswith("\rCopied 1.5 K of 1.5 K (100%)\n") and output.count("\n") == 1


def test_an_interrupted_copy_leaves_nothing(disk, monkeypatch):
    def interrupt(line, progress):
        raise KeyboardInterrupt

    monkeypatch.setattr(cp, "_chunks", lambda source: iter(lambda: b"x", None))
    monkeypatch.setattr(ProgressLine, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        hdfs("cp d/big copy")
    assert disk.names() == ["d"]


def test_browse_and_upload_open_their_views(disk, printed):
    assert "d/" in printed("browse") and "a.txt" in printed("browse d")
    assert "into the notebook's folder" in printed("put") and "into d " in printed("put -f --to d")


def test_completion(disk):
    disk.write({"my data/x.txt": b"", ".hidden": b"", "root/inside": b""})
    for line, expected in {
        "%hdfs getm": ["getmerge"],
        "%hadoop fs -mk": ["-mkdir"],
        "%hdfs dfs -rm -s": ["-skipTrash"],
        "%hdfs ls ": ["d/", "'my data/'", "root/"],
        "%hdfs cat d/a.txt 'my data/": ["'my data/x.txt'"],
        "%hdfs ls nope/": [],
    }.items():
        assert complete_hdfs(line) == expected
    settings.configure(default_fs="root")
    lines = ("put -f r", "put r i", "get i", "get i r")
    assert [complete_hdfs(line) for line in lines] == [["root/"], ["inside"], ["inside"], ["root/"]]


@pytest.mark.parametrize(
    "rest", ["> d/big", "2>&1 d/big", "| tee d/big", "&& ls d/big", "x; ls d/big", "#d/big d"]
)
def test_shell_syntax_is_refused_before_anything_is_removed(disk, rest):
    with pytest.raises(UsageError, match="is shell syntax"):
        hdfs(f"rm -r d/a.txt {rest}")
    assert disk.names("d") == ["a.txt", "big"]


def test_a_name_that_looks_like_shell_syntax_follows_two_dashes(disk, printed):
    disk.write({"#notes;": b"fig\n"})
    assert printed("cat -- #notes;") == printed("cat ./#notes*") == "fig\n"
