"""Archives are folders, and tables with a log are not."""

import gzip
import io
import os
import stat
import tarfile
import zipfile

import cramjam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.task import TaskContext
from mr_magics.formats.compression import COMPRESSIONS
from mr_magics.formats.read import archives, source
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.splits import read_splits
from mr_magics.storage.listing import list_inputs
from mr_magics.storage.versions import ListedFile
from tests.formats.reading import WHOLE, failure, listed, read, run_all, saved, small_batches, values
from tests.formats.test_compression import packed
from tests.storage.places import remote  # noqa: F401


def zipped(members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(members, **options):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", **options) as archive:
        for name, content in members.items():
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return stream.getvalue()


def parquet(**columns):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, row_group_size=1)
    return stream.getvalue()


PACKERS = {
    "zip": zipped,
    "stored.zip": lambda members: zipped(members, zipfile.ZIP_STORED),
    "bzip2.zip": lambda members: zipped(members, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda members: zipped(members, zipfile.ZIP_LZMA),
    "zip.gz": lambda members: gzip.compress(zipped(members)),
    "tar": tarred,
    "gnu.tar": lambda members: tarred(members, format=tarfile.GNU_FORMAT),
    "tgz": lambda members: gzip.compress(tarred(members)),
    "tar.bz2": lambda members: packed(COMPRESSIONS["bzip2"], tarred(members)),
    "tar.xz": lambda members: packed(COMPRESSIONS["xz"], tarred(members)),
    "tar.zst": lambda members: packed(COMPRESSIONS["zstd"], tarred(members)),
    "tar.lz4": lambda members: bytes(cramjam.lz4.compress(tarred(members))),
}
each_main_kind = pytest.mark.parametrize("kind", ["zip", "tar", "tgz"])
MEMBERS = {
    "z.txt": b"\xef\xbb\xbflast\r\nno end",
    "a-b": "".join(f"{n}\n" for n in range(2000)).encode(),
    "a/" + "é" * 120: b"long name\n",
    "a/empty": b"",
    "b.gz": gzip.compress(b"gzip\n"),
    "c.parquet": parquet(n=[1, 2]),
    "d.zip": zipped({"e.tgz": gzip.compress(tarred({"f": b"nested\n"}))}),
    "_SUCCESS": b"",
    ".git/config": b"hidden\n",
    "__MACOSX/._z.txt": b"\0\5\x16\7",
    "a/._x": b"\0\5\x16\7",
}


def inputs(pattern):
    return list_inputs(pattern, settings.current())


def names(*files, split_size=WHOLE, **options):
    splits = plan_files(files, ReadOptions(**options)).splits(split_size, run_all)
    return [split.file for split, _ in read_splits(splits, TaskContext())]


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_reads_as_the_folder_that_it_was_made_of(kind):
    for name, content in MEMBERS.items():
        saved(content, f"folder/{name}")
    expected, files = read(*inputs("folder")), names(*inputs("folder"))
    assert files[-2:] == ["folder/d.zip/e.tgz/f", "folder/z.txt"]
    for name in (f"x.{kind}", "unnamed"):
        file = saved(PACKERS[kind](MEMBERS), name)
        assert read(file) == read(file, split_size=500, task=small_batches(300)) == expected
        assert names(file) == [path.replace("folder", name) for path in files]


@each_main_kind
def test_archives_on_stores(remote, kind):  # noqa: F811
    remote.write({f"x.{kind}": PACKERS[kind]({"b": b"3\n" * 3000, "a": b"1\n2"})})
    for split_size in (WHOLE, 4000 if kind == "tar" else 50):
        assert values(*inputs(remote.url), split_size=split_size) == ["1", "2", *"3" * 3000]
    assert values(*inputs(remote / f"x.{kind}/a")) == ["1", "2"]


def test_workers_share_a_zip_by_member_and_a_tar_by_range():
    members = {"a": b"x\n" * 5000, "b": b"y\n"}
    for kind, count in (("zip", 2), ("tar", 11)):
        plan = plan_files([saved(PACKERS[kind](members), f"x.{kind}")], ReadOptions())
        assert len(plan.splits(1000, run_all)) == count


@each_main_kind
def test_members_have_the_options_and_their_own_headers_codecs_and_errors(kind):
    members = {"a.csv": b"n;m\n1;2\n", "old/b.csv": b"m,n\n\xe9,3\n", "README": b"\x89PNG\r\n"}
    saved(PACKERS[kind](members), f"x.{kind}")
    (file,) = inputs(f"x.{kind}/**/*.csv")
    rows = values(file, format="csv", encoding="old/*=latin-1", split_size=3)
    assert rows == [{"n": "1", "m": "2"}, {"n": "3", "m": "é"}]
    fault = failure(file, format="csv", split_size=3)
    assert (fault.file, fault.line) == (f"x.{kind}/old/b.csv", 2)
    assert plan_files([file], ReadOptions("csv")).notes[0].startswith(f"x.{kind}/a.csv: separator ';'")
    assert "--format csv" in plan_files([file], ReadOptions()).notes[0]
    assert failure(listed(f"x.{kind}")).file == f"x.{kind}/README"
    assert read(listed(f"x.{kind}"), format="binary")[0][:2] == (f"x.{kind}/README", members["README"])


@pytest.mark.parametrize(
    "pattern", ["a", "a/", "*.txt", "*/*", "**/x", "{z.txt,a/x}", "[^a]*", "_log", "a/.*", "a/**", "[1]"]
)
def test_a_path_goes_on_into_an_archive_as_into_a_folder(pattern):
    members = dict.fromkeys(["a/x", "a/b/x", "a/.y", "_log", "x", "z.txt", ".h/x", "[1]"], b"line\n")
    for name, content in members.items():
        saved(content, f"in/x.zip/{name}")
    saved(zipped(members), "x.zip")
    assert [f"in/{name}" for name in names(*inputs(f"*.zip/{pattern}"))] == names(
        *inputs(f"in/x.zip/{pattern}")
    )


def test_an_archive_with_nothing_to_read_says_so():
    saved(zipped({"a.txt": b"x"}), "x.zip")
    assert "no file that fits *.csv" in failure(*inputs("x.zip/*.csv")).reason
    assert "no files" in failure(saved(zipped({}))).reason
    saved("text", "y.zip")
    assert "no zip or tar" in failure(*inputs("y.zip/a.txt")).reason


def link(name, target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


@each_main_kind
def test_no_name_writes_anything(kind, tmp_path):
    os.makedirs("work/temp")
    members = {"../up": b"1", f"{tmp_path}/root": b"2", "./a/../../../far": b"3"}
    file = saved(PACKERS[kind](members), "work/x")
    assert sorted(values(file, task=small_batches(1, temp_folder="work/temp"))) == ["1", "2", "3"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["temp", "work", "x"]


def test_links_lead_only_to_members():
    saved("private", "outside")
    links = {link("d/soft", "../a"): b"", link("hard", "a", tarfile.LNKTYPE): b""}
    assert values(saved(tarred({"a": b"x", **links}))) == ["x"] * 3
    for target in (os.path.abspath("outside"), "outside", "b"):
        assert "b is a link" in failure(saved(tarred({"a": b"x", link("b", target): b""}))).reason
    assert "pipe" in failure(saved(tarred({link("a", "", tarfile.FIFOTYPE): b""}))).reason
    info = zipfile.ZipInfo("b")
    info.external_attr = stat.S_IFLNK << 16
    assert values(saved(zipped({"a": b"x", info: b"a"}))) == ["x", "x"]


def test_tars_that_were_joined_or_added_to():
    content = tarred({"b": b"old", "c": b"c"}) + tarred({"./b": b"new", "a": b"a"})
    assert values(saved(content)) == values(saved(gzip.compress(content))) == ["a", "new", "c"]


def test_names_as_other_systems_write_them():
    content = zipped({"dir\\XX.txt": b"x", "dir\\.hidden": b"y"}).replace(b"XX", "é".encode())
    assert names(saved(content)) == ["input/dir/é.txt"]


@each_main_kind
def test_damage_never_gives_fewer_or_other_lines(kind):
    content = PACKERS[kind]({"a": b"one\n" * 99, "b": b"two\n" * 200})
    end = 2560 if kind == "tar" else len(content) - 1
    for size in (*range(300 if kind == "tar" else 9, end, 32), end):
        assert "cut short" in failure(saved(content[:size], f"x.{kind}")).reason
    place = {"zip": 36, "tar": 1030, "tgz": len(content) - 6}[kind]
    altered = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
    assert "cannot be read" in failure(saved(altered)).reason


def test_what_a_zip_cannot_give_is_named():
    def with_field(offset, value):
        content = bytearray(zipped({"a": b"x" * 99}))
        content[content.index(b"PK\1\2") + offset] = value
        return saved(bytes(content))

    assert "a is encrypted" in failure(with_field(8, 1)).reason
    assert "Deflate64" in failure(with_field(10, 9)).reason
    assert "longer than" in failure(with_field(24, 5)).reason
    workbook = saved(zipped({"xl/workbook.xml": b"<a/>"}), "x.xlsx")
    assert "Excel workbook" in failure(workbook, format="csv").reason
    assert values(workbook, format="binary") == [workbook.location.read()]


def test_a_compressed_tar_is_expanded_once(monkeypatch):
    file = saved(
        gzip.compress(tarred({f"{n:03}": os.urandom(999).hex().encode() for n in range(300, 0, -1)}))
    )
    (split,) = plan_files([file], ReadOptions()).splits(WHOLE, run_all)
    sizes, original = [], ListedFile.read
    monkeypatch.setattr(
        ListedFile, "read", lambda self, *span: sizes.append(span[1]) or original(self, *span)
    )
    assert sum(map(len, split.read(small_batches(9000)))) == 300
    assert file.size <= sum(sizes) < file.size * 1.1


def test_expansion_is_refused_by_what_is_declared():
    huge = tarfile.TarInfo("huge")
    huge.size = 2 * 10**9
    assert "unpacks to more than 1,000,000,000" in failure(saved(gzip.compress(huge.tobuf()))).reason
    content = bytearray(zipped({"a": b"x"}))
    content[content.index(b"PK\1\2") + 27] = 0xF0
    assert "unpacks to more" in failure(saved(bytes(content))).reason
    huge.type = tarfile.GNUTYPE_LONGNAME
    assert "damaged" in failure(saved(huge.tobuf(tarfile.GNU_FORMAT))).reason


def test_nesting_and_links_do_not_multiply_the_limit(monkeypatch):
    monkeypatch.setattr(source, "LEAST_ALLOWANCE", 10**6)
    monkeypatch.setattr(source, "MOST_GROWTH", 2)
    large = b"x" * 600_000
    inner = zipped({"a": large})
    assert len(values(saved(inner))) == 1
    twice = tarred({"a": large, link("b", "a"): b""})
    for content in (zipped({"1": inner, "2": inner}), twice, tarred({"a": b"x"}) + bytes(2 * 10**6)):
        assert "unpacks to more" in failure(saved(gzip.compress(content))).reason
    content = b"x"
    for _ in range(archives.DEEPEST + 1):
        content = zipped({"a": content})
    assert "nested more than" in failure(saved(content)).reason
    monkeypatch.setattr(archives, "MOST_MEMBERS", 2)
    assert "more than 2 members" in failure(saved(tarred(dict.fromkeys("abc", b"")))).reason


@pytest.mark.parametrize(
    ("kind", "log", "data"),
    [
        ("a Delta", "_delta_log/00000000000000000000.json", "year=2024"),
        ("a Hudi", ".hoodie/hoodie.properties", "year=2024"),
        ("an Iceberg", "metadata/00001-9c12d441.metadata.json", "data/year=2024"),
        ("an Iceberg", "metadata/v2.metadata.json", "data"),
    ],
)
def test_a_table_with_a_log_is_refused(kind, log, data):
    members = {f"lake/t/{log}": b"{}", f"lake/t/{data}/a.parquet": parquet(n=[1])}
    for name, content in members.items():
        saved(content, name)
    for pattern in ("lake", "lake/t", "lake/t/*", f"lake/t/{data}", "lake/**/*.parquet"):
        with pytest.raises(UsageError, match=f"lake/t is {kind} table"):
            inputs(pattern)
    assert f"{kind} table" in failure(saved(zipped(members), "t.zip")).reason
    assert f"{kind} table" in failure(*inputs("t.zip/**/*.parquet")).reason
    assert values(listed(f"lake/t/{data}/a.parquet")) == [
        {"n": 1} | ({"year": 2024} if "year" in data else {})
    ]
    assert values(listed(f"lake/t/{log}")) == ["{}"]


def test_a_table_on_a_store_is_refused(remote):  # noqa: F811
    remote.write({"t/_delta_log/0.json": b"{}", "t/y=1/a.parquet": b"", "u/metadata/a.json": b"{}"})
    for pattern in ("t", "t/y=1"):
        with pytest.raises(UsageError, match="a Delta table"):
            inputs(remote / pattern)
    assert len(inputs(remote / "u")) == 1
