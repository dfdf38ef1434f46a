"""Compressed data, as streams of blocks."""

from __future__ import annotations

import bz2
import importlib
import io
import lzma
import posixpath
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any

from isal import isal_zlib

from mr_magics.formats import signatures

Blocks = Iterator[bytes]
Expand = Callable[[Blocks, int], Blocks]
"""From stored blocks to the content, at most so many bytes at a time."""

_LONGEST_MAGIC = 10
_LARGEST_FRAME = 128 << 20  # Hadoop's are 256 kB
_SNAPPY_FRAMES, _JAVA_SNAPPY, _OLD_LZ4 = b"\xff\x06\0\0sNaPpY", b"\x82SNAPPY\0", b"\x02\x21\x4c\x18"


class Damaged(Exception):
    """The bytes are not what their format promises."""


class CutShort(Damaged):
    def __init__(self, name: str) -> None:
        super().__init__(f"its {name} data is cut short")


def _not_valid(name: str, why: object) -> Damaged:
    return Damaged(f"it is damaged, or is not {name} ({why})")


@dataclass(frozen=True)
class Compression:
    name: str
    suffixes: tuple[str, ...]
    magic: bytes | None  # a pattern
    expand: Expand
    compressor: Callable[[], Any] | None = None


def expand_members(name: str, decompressor: Callable[[], Any], blocks: Blocks, size: int) -> Blocks:
    """The standard library's file classes take a damaged later member for the end of the file."""
    data = next(blocks, b"")
    while data:
        member = decompressor()
        while not member.eof:
            try:
                content = member.decompress(data, size)
            except Exception as error:  # each codec has its own
                raise _not_valid(name, error) from None
            data = getattr(member, "unconsumed_tail", b"")
            if content:
                yield content
            elif not data and not member.eof and not (data := next(blocks, b"")):
                raise CutShort(name)
        data = member.unused_data.lstrip(b"\0")  # tapes pad with zeros
        while not data and (block := next(blocks, b"")):
            data = block.lstrip(b"\0")


class BlockStream(io.RawIOBase):
    """Blocks as a file. Only the last read is short."""

    def __init__(self, blocks: Blocks, name: str) -> None:
        self.faulted = False  # the blocks' source raised, so a codec's error is no sign of damage
        self._blocks, self._name, self._block = blocks, name, io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        parts = [self._block.read(size)]
        missing, self.faulted = size - len(parts[0]), True
        while missing and (block := next(self._blocks, b"")):
            self._block = io.BytesIO(block)
            parts.append(self._block.read(missing))
            missing -= len(parts[-1])
        self.faulted = False
        return b"".join(parts)

    def take(self, size: int) -> bytes:
        if size > _LARGEST_FRAME:
            raise _not_valid(self._name, f"it claims a block of {size:,} bytes")
        if len(data := self.read(size)) < size:
            raise CutShort(self._name)
        return data

    def headers(self, size: int) -> Blocks:
        """One before each frame, up to the end."""
        while first := self.read(1):
            yield first + self.take(size - 1)


def _in_frames(name: str, frames: Callable[[BlockStream, Any], Iterator[Any]]) -> Expand:
    """For a codec that expands a frame at a time. Frames are small, so they are gathered."""

    def expand(blocks: Blocks, size: int) -> Blocks:
        import cramjam

        held = bytearray()
        try:
            for frame in frames(BlockStream(blocks, name), cramjam):
                held += memoryview(frame)
                while len(held) >= size:
                    yield bytes(held[:size])
                    del held[:size]
        except cramjam.DecompressionError as error:
            raise _not_valid(name, error) from None
        if held:
            yield bytes(held)

    return expand


def _raw_snappy(frame: bytes, most: int, cramjam: Any) -> Any:
    if cramjam.snappy.decompress_raw_len(frame) > min(most, _LARGEST_FRAME):
        raise cramjam.DecompressionError("a block is too large")
    return cramjam.snappy.decompress_raw(frame)


def _raw_lz4(frame: bytes, most: int, cramjam: Any) -> Any:
    buffer = bytearray(min(most, _LARGEST_FRAME, 256 * len(frame)))  # it shrinks no data more
    try:
        return memoryview(buffer)[: cramjam.lz4.decompress_block_into(frame, buffer, len(buffer))]
    except OSError as error:
        raise cramjam.DecompressionError(str(error)) from None


def _hadoop_frames(stream: BlockStream, cramjam: Any) -> Iterator[Any]:
    """A block's size, then frames, each after its own size. Only the first frame tells the codec."""
    codec = None
    for header in stream.headers(4):
        missing = int.from_bytes(header)
        while missing > 0:
            frame = stream.take(int.from_bytes(stream.take(4)))
            try:
                content = (codec or _raw_snappy)(frame, missing, cramjam)
                codec = codec or _raw_snappy
            except cramjam.DecompressionError:
                if codec:
                    raise
                codec, content = _raw_lz4, _raw_lz4(frame, missing, cramjam)
            missing -= len(content)
            yield content


def _is_hadoop_framed(head: bytes) -> bool:
    content, frame = int.from_bytes(head[:4]), int.from_bytes(head[4:8])
    return 0 < frame <= min(content + content // 6 + 32, _LARGEST_FRAME) and content < 1 << 30


def _snappy_frames(stream: BlockStream, cramjam: Any) -> Iterator[Any]:
    for header in stream.headers(4):
        chunk = stream.take(int.from_bytes(header[1:], "little"))
        yield cramjam.snappy.decompress(_SNAPPY_FRAMES + header + chunk)  # which checks its checksum


def _java_snappy_frames(stream: BlockStream, cramjam: Any) -> Iterator[Any]:
    for header in stream.headers(4):
        if header == _JAVA_SNAPPY[:4]:
            stream.take(12)
        else:
            yield _raw_snappy(stream.take(int.from_bytes(header)), _LARGEST_FRAME, cramjam)


def _old_lz4_frames(stream: BlockStream, cramjam: Any) -> Iterator[Any]:
    for header in stream.headers(4):
        if header != _OLD_LZ4:
            yield _raw_lz4(stream.take(int.from_bytes(header, "little")), 8 << 20, cramjam)


def _bare_snappy_frames(stream: BlockStream, cramjam: Any) -> Iterator[Any]:
    """Hadoop's frames, or else the one block that `snappy.compress` gives."""
    head = stream.read(8)
    if _is_hadoop_framed(head) or (head[:1] == b"\0" and len(head) > 1):
        rest = iter(partial(stream.read, 1 << 20), b"")
        return _hadoop_frames(BlockStream(chain([head], rest), "snappy"), cramjam)
    return iter([_raw_snappy(head + stream.read(_LARGEST_FRAME), _LARGEST_FRAME, cramjam)])


def _expand_lz4(blocks: Blocks, size: int) -> Blocks:
    import pyarrow as pa

    stream = BlockStream(blocks, "lz4")
    try:
        content: IO[bytes] = pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "lz4")
        while block := content.read(size):
            yield block
    except OSError as error:
        if stream.faulted:
            raise
        raise CutShort("lz4") if "Truncated" in str(error) else _not_valid("lz4", error) from None


def _zstd() -> Any:
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def _zstd_compressor() -> Any:
    return _zstd().ZstdCompressor(options={_zstd().CompressionParameter.checksum_flag: 1})


def _streamed(
    name: str, suffixes: str, magic: bytes | None, decompressor: Any, compressor: Any
) -> Compression:
    return Compression(
        name, tuple(suffixes.split()), magic, partial(expand_members, name, decompressor), compressor
    )


COMPRESSIONS = {
    compression.name: compression
    for compression in (
        _streamed(
            "gzip",
            ".gz .gzip",
            rb"\x1f\x8b",
            partial(isal_zlib.decompressobj, 31),
            partial(zlib.compressobj, wbits=31),
        ),
        _streamed("deflate", ".deflate", None, isal_zlib.decompressobj, zlib.compressobj),  # Hadoop's default
        _streamed(
            "bzip2", ".bz2 .bzip2", rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.BZ2Decompressor, bz2.BZ2Compressor
        ),
        _streamed("xz", ".xz", rb"\xfd7zXZ\0", lzma.LZMADecompressor, lzma.LZMACompressor),
        _streamed(
            "zstd",
            ".zst .zstd",
            rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd begins with a frame to skip
            lambda: _zstd().ZstdDecompressor(),
            _zstd_compressor,
        ),
    )
}
"""Those that output can have."""

HADOOP_BLOCKS = Compression("snappy or lz4", (), None, _in_frames("snappy or lz4", _hadoop_frames))
_READABLE = (
    *COMPRESSIONS.values(),
    _streamed("lzma", ".lzma", None, lzma.LZMADecompressor, None),
    Compression("lz4", (), rb"\x04\x22\x4d\x18", _expand_lz4),
    Compression("lz4", (), re.escape(_OLD_LZ4), _in_frames("lz4", _old_lz4_frames)),
    Compression("lz4", (".lz4",), None, _in_frames("lz4", _hadoop_frames)),
    Compression("snappy", (".sz",), re.escape(_SNAPPY_FRAMES), _in_frames("snappy", _snappy_frames)),
    Compression("snappy", (), re.escape(_JAVA_SNAPPY), _in_frames("snappy", _java_snappy_frames)),
    Compression("snappy", (".snappy",), None, _in_frames("snappy", _bare_snappy_frames)),
)
BY_SUFFIX = {suffix: compression for compression in _READABLE for suffix in compression.suffixes}
_MARKED = [compression for compression in _READABLE if compression.magic]
_ANY_MAGIC = re.compile(b"|".join(b"(%b)" % (compression.magic or b"") for compression in _MARKED))


def compression_of(path: str) -> Compression | None:
    """The one that its name claims."""
    return BY_SUFFIX.get(posixpath.splitext(path)[1].lower())


def compression_in(head: bytes, kind: str | None, path: str) -> Compression | None:
    """The first bytes outrank the name, which decides only where they fit nothing else."""
    if found := _ANY_MAGIC.match(head):
        return _MARKED[(found.lastindex or 0) - 1]
    if kind not in (None, signatures.UNKNOWN, signatures.UNMARKED) or not head:
        return None
    named = compression_of(path)
    if named and (not named.magic or len(head) < _LONGEST_MAGIC) and _may_begin(named, head, is_all=False):
        return named
    for compression in _unmarked_candidates(head, kind):
        if _may_begin(compression, head, is_all=len(head) < signatures.HEAD):
            return compression
    is_text = kind is None and (not named or named.magic or signatures.is_utf8(head))
    return None if is_text else named


def _unmarked_candidates(head: bytes, kind: str | None) -> Iterator[Compression]:
    is_framed = head.startswith(b"\0") and _is_hadoop_framed(head) and int.from_bytes(head[4:8]) < 1 << 20
    if is_framed and head[8:9] != b"\0":  # no frame begins so, but UTF-16 and UTF-32 may
        yield HADOOP_BLOCKS
    if kind and head.startswith(b"\x5d\0\0"):
        yield BY_SUFFIX[".lzma"]
    if kind:
        yield COMPRESSIONS["deflate"]


def _may_begin(compression: Compression, head: bytes, is_all: bool) -> bool:
    try:
        next(compression.expand(iter([head]), signatures.HEAD), None)
    except Damaged as error:
        return isinstance(error, CutShort) and not is_all
    return True


def inner_suffix(path: str) -> str:
    """The extension under any compression, in lower case: ".csv" for "a.CSV.gz"."""
    stem, suffix = posixpath.splitext(path.lower())
    return posixpath.splitext(stem)[1] if suffix in BY_SUFFIX else suffix
