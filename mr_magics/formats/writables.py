"""Hadoop's serialisations and codecs, as SequenceFiles use them."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

from mr_magics.formats.compression import COMPRESSIONS, HADOOP_BLOCKS, Compression, Damaged

_BLOCK = 1 << 20


def take(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size) if size >= 0 else b""
    if len(data) != size:
        raise Damaged("it is a SequenceFile that is damaged or cut short")
    return data


def read_int(stream: IO[bytes]) -> int:
    return int.from_bytes(take(stream, 4), signed=True)


def read_vint(stream: IO[bytes]) -> int:
    """A first byte below -112 gives the sign and how many bytes follow."""
    first = int.from_bytes(take(stream, 1), signed=True)
    if first >= -112:
        return first
    if first >= -120:
        return int.from_bytes(take(stream, -112 - first))
    return ~int.from_bytes(take(stream, -120 - first))


def _after_vint(data: bytes) -> bytes:
    if data and data[0] == len(data) - 1 < 128:
        return data[1:]
    stream = io.BytesIO(data)
    return take(stream, read_vint(stream))


def _after_int(data: bytes) -> bytes:
    stream = io.BytesIO(data)
    return take(stream, read_int(stream))


def _fixed(code: str) -> Callable[[bytes], Any]:
    layout = struct.Struct(">" + code)
    return lambda data: layout.unpack(take(io.BytesIO(data), layout.size))[0]


def decoders(codec: str, errors: str) -> dict[str, Callable[[bytes], Any]]:
    """By Java class."""
    by_name: dict[str, Callable[[bytes], Any]] = {
        "Text": lambda data: _after_vint(data).decode(codec, errors),
        "BytesWritable": _after_int,
        "NullWritable": lambda data: None,
        "BooleanWritable": _fixed("?"),
        "ByteWritable": _fixed("b"),
        "ShortWritable": _fixed("h"),
        "IntWritable": _fixed("i"),
        "LongWritable": _fixed("q"),
        "FloatWritable": _fixed("f"),
        "DoubleWritable": _fixed("d"),
        "VIntWritable": lambda data: read_vint(io.BytesIO(data)),
        "VLongWritable": lambda data: read_vint(io.BytesIO(data)),
    }
    return {f"org.apache.hadoop.io.{name}": decode for name, decode in by_name.items()}


Expand = Callable[[bytes], Iterator[bytes]]


def _streamed(compression: Compression) -> Expand:
    return lambda data: compression.expand(iter([data]), _BLOCK)


_ZLIB = _streamed(COMPRESSIONS["deflate"])
CODECS: dict[str, Expand] = {
    "DefaultCodec": _ZLIB,
    "DeflateCodec": _ZLIB,
    "GzipCodec": _streamed(COMPRESSIONS["gzip"]),
    "BZip2Codec": _streamed(COMPRESSIONS["bzip2"]),
    "ZStandardCodec": _streamed(COMPRESSIONS["zstd"]),
    "SnappyCodec": _streamed(HADOOP_BLOCKS),
    "Lz4Codec": _streamed(HADOOP_BLOCKS),
}
