"""gzip, deflate, bzip2, xz and zstd, as streams of blocks."""

from __future__ import annotations

import bz2
import importlib
import lzma
import posixpath
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


class Damaged(Exception):
    """The bytes are not what their format promises."""


@dataclass(frozen=True)
class Compression:
    name: str
    suffixes: tuple[str, ...]
    compressor: Callable[[], Any]
    decompressor: Callable[[], Any]

    def expand(self, blocks: Iterator[bytes], size: int) -> Iterator[bytes]:
        """Every member's content, at most `size` bytes at a time.

        The standard library's file classes take a damaged later member for the end of the file.
        """
        data = next(blocks, b"")
        while data:
            member = self.decompressor()
            while not member.eof:
                try:
                    content = member.decompress(data, size)
                except Exception as error:  # each codec has its own
                    raise Damaged(f"it is damaged, or is not {self.name} ({error})") from None
                data = getattr(member, "unconsumed_tail", b"")
                if content:
                    yield content
                elif not data and not member.eof and not (data := next(blocks, b"")):
                    raise Damaged(f"its {self.name} data is cut short")
            data = member.unused_data.lstrip(b"\0")  # tapes pad with zeros
            while not data and (block := next(blocks, b"")):
                data = block.lstrip(b"\0")


def _zstd() -> Any:
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def _zstd_compressor() -> Any:
    return _zstd().ZstdCompressor(options={_zstd().CompressionParameter.checksum_flag: 1})


COMPRESSIONS = {
    compression.name: compression
    for compression in (
        Compression(
            "gzip", (".gz", ".gzip"), lambda: zlib.compressobj(wbits=31), lambda: zlib.decompressobj(31)
        ),
        Compression("deflate", (".deflate",), zlib.compressobj, zlib.decompressobj),  # Hadoop's default
        Compression("bzip2", (".bz2", ".bzip2"), bz2.BZ2Compressor, bz2.BZ2Decompressor),
        Compression("xz", (".xz",), lzma.LZMACompressor, lzma.LZMADecompressor),
        Compression("zstd", (".zst", ".zstd"), _zstd_compressor, lambda: _zstd().ZstdDecompressor()),
    )
}
BY_SUFFIX = {suffix: compression for compression in COMPRESSIONS.values() for suffix in compression.suffixes}


def compression_of(path: str) -> Compression | None:
    return BY_SUFFIX.get(posixpath.splitext(path)[1].lower())


def inner_suffix(path: str) -> str:
    """The extension under any compression, in lower case: ".csv" for "a.CSV.gz"."""
    stem, suffix = posixpath.splitext(path.lower())
    return posixpath.splitext(stem)[1] if suffix in BY_SUFFIX else suffix
