"""What a file is, by its first bytes."""

from __future__ import annotations

import codecs
import re
import tarfile

HEAD = 4096
"""How many bytes decide."""

PARQUET, SEQUENCEFILE, ZIP, TAR = "a Parquet file", "a SequenceFile", "a zip archive", "a tar archive"
UNKNOWN, UNMARKED = "binary data", "wide text with no byte-order mark"

# No text begins with one of these.
_SURE = {
    PARQUET: rb"PAR1\x15",  # with the first byte of any page or footer
    SEQUENCEFILE: rb"SEQ[\x05\x06]",
    ZIP: rb"PK(?:\x03\x04|\x05\x06|\x07\x08)",
    "a PNG image": rb"\x89PNG\r\n",
    "a JPEG image": rb"\xff\xd8\xff",
    "a TIFF image": rb"II\*\0|MM\0\*",
    "a PDF document": rb"%PDF-\d\.\d[ \r\n]",
    "an Avro file": rb"Obj\x01",
    "an Arrow file": rb"ARROW1\0\0",
    "an HDF5 file": rb"\x89HDF\r\n",
    "a NumPy array": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x04\x05]\x95",
    "an SQLite database": rb"SQLite format 3\0",
    "an old Excel or Word file": rb"\xd0\xcf\x11\xe0\xa1\xb1",
    "a 7z archive": rb"7z\xbc\xaf\x27\x1c",
    "a RAR archive": rb"Rar!\x1a\x07",
    "LZO data": rb"\x89LZO\0",
    "lzip data": rb"LZIP\x01",
    "data packed by Unix's compress": rb"\x1f\x9d",
    "a program": rb"\x7fELF|\xca\xfe\xba\xbe|\xcf\xfa\xed\xfe",
}
# These only name what is known to be binary.
_LIKELY = {
    "an ORC file": rb"ORC",
    "an encrypted or damaged Parquet file": rb"PAR[1E]",
    "a GIF image": rb"GIF8[79]a",
    "a BMP image": rb"BM....\0\0\0\0",
    "a WebP image": rb"RIFF....WEBP",
    "audio or video": rb"RIFF|ID3|OggS|fLaC|....ftyp|\x1a\x45\xdf\xa3",
    "a Windows program": rb"MZ",
    "a Java stream of LZ4 blocks": rb"LZ4Block",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_ANY_MARK = tuple(_MARKS)
_ORDINARY = b"\t\n\v\f\r\x1a\x1b" + bytes(range(32, 256))  # with DOS's end of file, and a terminal's escape
_NULS = re.compile(rb"\0+")


def _one_of(kinds: dict[str, bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(b"(%b)" % pattern for pattern in kinds.values()), re.DOTALL)


_ANY_SURE, _ANY_LIKELY = _one_of(_SURE), _one_of(_LIKELY)


def kind_of(head: bytes, allow_nuls: bool = False) -> str | None:
    """`None` for text that has a byte-order mark or needs none.

    Text may hold control characters: Hive's separators, or the NULs that a crash leaves in a log.
    """
    controls = head.translate(None, _ORDINARY)
    if controls and _is_tar(head):  # first, as it begins with any name
        return TAR
    if found := _ANY_SURE.match(head):
        return list(_SURE)[(found.lastindex or 0) - 1]
    if not controls or marked_codec(head):
        return None
    if unmarked_codec(head):
        return UNMARKED
    if not _is_noise(head) and (allow_nuls or not _is_mostly_controls(head)):
        return None
    found = _ANY_LIKELY.match(head)
    return list(_LIKELY)[(found.lastindex or 0) - 1] if found else UNKNOWN


def _is_tar(head: bytes) -> bool:
    if head[257:262] == b"ustar" and head[262:265] in (b"\x0000", b"  \0"):
        return True
    try:  # the oldest kind has only its checksum
        return bool(tarfile.TarInfo.frombuf(head[:512], "utf-8", "replace"))
    except tarfile.HeaderError:
        return False


def _decoded(head: bytes, codec: str) -> str | None:
    """Without half a character at the end."""
    try:
        return codecs.getincrementaldecoder(codec)().decode(head)
    except UnicodeDecodeError:
        return None


def is_utf8(head: bytes) -> bool:
    return _decoded(head, "utf-8") is not None


def _is_noise(head: bytes) -> bool:
    """As compressed data is, and most numbers."""
    filled = head.replace(b"\0", b"")
    controls = filled.translate(None, _ORDINARY)
    return len(set(controls)) >= 4 and len(controls) * 50 >= len(filled) and not is_utf8(head)


def _is_mostly_controls(head: bytes) -> bool:
    if len(head) >= 16 and head.count(0) * 2 > len(head) and b"\n" not in head and b"\r" not in head:
        return True
    short = _NULS.sub(b"\0", head)
    controls = short.translate(None, _ORDINARY)
    if not is_utf8(head):
        return b"\0" in head and len(controls) * 6 > len(short)
    return len(set(controls)) >= 4 and b"\0" in head and len(controls) * 2 > len(short)


def marked_codec(head: bytes) -> str | None:
    """The one that a byte-order mark names."""
    if not head.startswith(_ANY_MARK):
        return None
    codec = next(codec for mark, codec in _MARKS.items() if head.startswith(mark))
    has_narrow_lines = b"\n" in head and b"\0" not in head and not _is_noise(head)
    return None if codec == "utf-16" and has_narrow_lines else codec


def unmarked_codec(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 that text with no mark is in. It serves to refuse a file, never to read one."""
    readings = []
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = _decoded(head, codec) or ""
        odd = sum(not (char.isprintable() or char.isspace()) for char in text)
        if len(text) >= 2 and odd * 50 <= len(text):
            readings.append((len(text.encode("ascii", "ignore")), codec, text))
    if not readings:
        return None
    in_ascii, codec, text = max(readings)
    gaps = text.count(" ") + text.count("\n")
    has_its_gaps = gaps > 0 and gaps * 2 > head.count(b" ") + head.count(b"\n")
    return codec if in_ascii * 2 > len(text) or has_its_gaps or _is_noise(head) else None
