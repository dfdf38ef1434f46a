"""Zip and tar archives as folders. A member is a range of bytes: its name is never a path on disk."""

from __future__ import annotations

import io
import lzma
import posixpath
import stat
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from isal import isal_zlib

from mr_magics.formats import signatures
from mr_magics.formats.compression import COMPRESSIONS, Blocks, BlockStream, CutShort, Damaged, expand_members
from mr_magics.formats.read.source import Member, Source, SourceFile, allowance_of
from mr_magics.storage.commit.contents import INCOMPLETE
from mr_magics.storage.listing import is_selected, table_log_in, table_refusal

ARCHIVES = (signatures.ZIP, signatures.TAR)
MOST_MEMBERS, DEEPEST = 1_000_000, 5

_LONGEST_HEADER, _LONGEST_LINK, _MOST_LINKS = 4 << 20, 4096, 40
_ENCRYPTED, _LZMA_HAS_END, _UTF8_NAME = 1, 2, 0x800  # a zip member's flags
_ZIP_CODECS = {zipfile.ZIP_BZIP2: "bzip2", 93: "zstd", 95: "xz"}
_ZIP_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA, *_ZIP_CODECS}
_DOCUMENTS = {  # zips that are one document, by a member that gives them away
    "xl/workbook.xml": "an Excel workbook",
    "xl/workbook.bin": "an Excel workbook",
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint file",
    "META-INF/manifest.xml": "an OpenDocument file",
    "META-INF/container.xml": "an EPUB book",
}


class _Entry(NamedTuple):
    name: str
    offset: int
    stored: int
    size: int
    packing: _ZipPacking | None = None
    link: str | None = None  # the name that it stands for
    problem: str | None = None  # why it cannot be read


def members_of(source: Source) -> list[Member]:
    """Those that a job reads, in name order. Their offsets count in `source.unpacked()`."""
    entries = {entry.name: entry for entry in _entries(source)}  # as when it is unpacked, a later one wins
    wanted = source.file.inside
    names = sorted((name for name in entries if is_selected(name, wanted)), key=lambda name: name.split("/"))
    _refuse_unless_folder(source, entries, names)
    chosen = [_followed(entries, name, source) for name in names]
    source.check_unpacked_size(sum(entry.size for entry in chosen))
    stored = sum(entry.stored for entry in chosen)
    return [_member(source, entry, stored) for entry in chosen]


def first_stored_member(source: Source) -> Member | None:
    """For a forecast, which should not have to unpack a whole archive."""
    for entry in _entries(source):
        if (
            entry.size
            and not entry.link
            and not entry.problem
            and is_selected(entry.name, source.file.inside)
        ):
            return _member(source, entry, entry.stored)
    return None


def _member(source: Source, entry: _Entry, all_stored: int) -> Member:
    file = source.file
    outer = file if isinstance(file, Member) else None
    if outer and outer.depth == DEEPEST:
        raise source.fail(f"Archives are nested more than {DEEPEST} deep. Unpack the outer ones.")
    return Member(
        file.location,
        entry.stored,
        f"{file.name}/{entry.name}",
        archive=outer.archive if outer else file,
        inner=f"{outer.inner}/{entry.name}" if outer else entry.name,
        offset=entry.offset,
        packing=entry.packing,
        allowance=max(entry.size, allowance_of(file) * entry.stored // max(1, all_stored)),
        depth=outer.depth + 1 if outer else 1,
    )


def _refuse_unless_folder(source: Source, entries: dict[str, _Entry], names: list[str]) -> None:
    wanted = source.file.inside
    if not wanted and source.kind == signatures.ZIP:
        for member in _DOCUMENTS.keys() & entries.keys():
            raise source.fail(
                f"The file is {_DOCUMENTS[member]}. Save it as text or CSV, or give the mapper its bytes "
                "with --format binary."
            )
    if not wanted or (any(name.endswith(".parquet") for name in names) and names != [wanted[0]]):
        for kind in filter(None, map(table_log_in, entries)):
            raise source.fail(f"The archive holds {table_refusal(kind)}.")
    if any(posixpath.basename(name) == INCOMPLETE for name in entries):
        raise source.fail(f"The archive holds {INCOMPLETE}: it was made of a job's unfinished output.")
    if not names:
        fitting = f"no file that fits {wanted[0]}" if wanted else "no files"
        raise source.fail(f"The archive holds {fitting} (names led by _ or . are skipped).")


def _followed(entries: dict[str, _Entry], name: str, source: Source) -> _Entry:
    entry = entries[name]
    for _ in range(_MOST_LINKS):
        entry = entries.get(entry.link, entry) if entry.link is not None else entry
        if entry.link is None:
            break
    if problem := entry.problem if entry.link is None else "is a link to no file of the archive":
        raise source.fail(
            f"Its member {name} {problem}. Unpack the archive, or choose other members, "
            f"as in {source.file.name}/*.txt."
        )
    return entry._replace(name=name)


def _entries(source: Source) -> Iterator[_Entry]:
    """Without folders. Sizes are checked as they are declared, before anything is unpacked for them."""
    content, size = source.unpacked(), 0
    listing = _zip_entries if source.kind == signatures.ZIP else _tar_entries
    for count, entry in enumerate(listing(content), 1):
        source.task.check()
        source.check_unpacked_size(size := size + entry.size)
        if count > MOST_MEMBERS:
            raise source.fail(f"It has more than {MOST_MEMBERS:,} members. Unpack it, and read the folder.")
        yield entry


def _tidy(name: str) -> str:
    return posixpath.normpath(name.lstrip("/"))


def _beside(name: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


class _Headers(io.BufferedReader):
    """tarfile takes into memory whatever a header says that it needs."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LONGEST_HEADER:
            raise Damaged("it is a tar archive with a damaged header")
        return super().read(size)


@contextmanager
def _parsing(file: SourceFile, what: str) -> Iterator[None]:
    errors = zipfile.BadZipFile, tarfile.TarError, struct.error, OSError, ValueError, OverflowError
    try:
        yield
    except (*errors, NotImplementedError, RecursionError) as error:
        raise file.fault or Damaged(f"it is {what} that is damaged or cut short ({error})") from None


def _tar_entries(content: Source) -> Iterator[_Entry]:
    file = SourceFile(content)
    stream = _Headers(file, 16 << 10 if content.file.location.is_local else 1 << 20)
    with _parsing(file, signatures.TAR):
        while True:
            archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if info.size < 0:
                    raise ValueError("a negative size")
                if not info.isdir() and info.type != b"V":  # a tape's label
                    yield _tar_entry(info)
            # tarfile takes any bad header for the end, and stops there even if another archive follows.
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise ValueError(f"no header at byte {archive.offset:,}")
            while (block := stream.read(tarfile.BLOCKSIZE)) and not block.strip(b"\0"):
                continue
            if not block:
                return
            stream.seek(-len(block), io.SEEK_CUR)


def _tar_entry(info: tarfile.TarInfo) -> _Entry:
    name = _tidy(info.name)
    if info.islnk() or info.issym():
        link = _tidy(info.linkname) if info.islnk() else _beside(name, info.linkname)
        return _Entry(name, 0, 0, 0, link=link)
    problem = "is a sparse file" if info.issparse() else None if info.isreg() else "is a pipe or a device"
    return _Entry(name, info.offset_data, info.size, info.size, problem=problem)


def _zip_entries(content: Source) -> Iterator[_Entry]:
    file = SourceFile(content)
    with _parsing(file, signatures.ZIP):
        archive = zipfile.ZipFile(io.BufferedReader(file))
    infos = archive.infolist()
    ends = dict(pairwise([*sorted({info.header_offset for info in infos}), archive.start_dir]))
    if len(ends) < len(infos) or any(not 0 <= start < end for start, end in ends.items()):
        raise Damaged("it is a zip archive whose members overlap")
    for info in infos:
        if (name := _zip_name(info)).endswith("/"):
            continue
        packing = _ZipPacking(
            info.compress_type, info.flag_bits, info.compress_size, info.file_size, info.CRC
        )
        start = info.header_offset
        entry = _Entry(_tidy(name), start, ends[start] - start, info.file_size, packing)
        if info.flag_bits & _ENCRYPTED:
            entry = entry._replace(problem="is encrypted")
        elif info.compress_type not in _ZIP_METHODS:
            method = "Deflate64" if info.compress_type == 9 else f"method {info.compress_type}"
            entry = entry._replace(problem=f"is compressed with {method}, which Python cannot read")
        elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _LONGEST_LINK:
            target = b"".join(packing(iter([content.read(start, 2 * _LONGEST_LINK)]), _LONGEST_LINK))
            entry = entry._replace(link=_beside(entry.name, target.decode(errors="surrogateescape")))
        yield entry


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, and PowerShell has written backslashes."""
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


@dataclass(frozen=True, slots=True)
class _ZipPacking:
    """Expands a member from its local header on. zipfile would expand bzip2 and LZMA with no bound."""

    method: int
    flags: int
    stored: int
    size: int
    crc: int

    def __call__(self, blocks: Blocks, size: int) -> Blocks:
        stream = BlockStream(blocks, "zip")
        magic, name_size, extra_size = struct.unpack("<4s22xHH", stream.take(30))
        if magic != b"PK\x03\x04":
            raise Damaged("its header in the zip archive is damaged")
        stream.take(name_size + extra_size)
        length = crc = 0
        for block in self._expanded(stream, size):
            length, crc = length + len(block), isal_zlib.crc32(block, crc)
            if length > self.size:
                raise Damaged("it is longer than the zip archive says")
            yield block
        if length < self.size:
            raise CutShort("zip")
        if crc != self.crc:
            raise Damaged("it is damaged (its checksum in the zip archive is wrong)")

    def _expanded(self, stream: BlockStream, size: int) -> Blocks:
        def blocks(length: int) -> Blocks:
            return (stream.take(min(size, length - done)) for done in range(0, length, size))

        if self.method == zipfile.ZIP_STORED:
            return blocks(self.stored)
        if self.method == zipfile.ZIP_DEFLATED:
            return expand_members("deflate", partial(isal_zlib.decompressobj, -15), blocks(self.stored), size)
        if self.method == zipfile.ZIP_LZMA:  # as a .lzma file, but for its header
            length = b"\xff" * 8 if self.flags & _LZMA_HAS_END else self.size.to_bytes(8, "little")
            alone = chain([stream.take(9)[4:] + length], blocks(self.stored - 9))
            return expand_members("lzma", partial(lzma.LZMADecompressor, lzma.FORMAT_ALONE), alone, size)
        return COMPRESSIONS[_ZIP_CODECS[self.method]].expand(blocks(self.stored), size)
