"""Hadoop's SequenceFile. A piece reads from the first sync mark in it to the first one after it."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

from mr_magics.core.batch import Batch
from mr_magics.formats.compression import COMPRESSIONS, HADOOP_BLOCKS, Compression, Damaged
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source, SourceFile
from mr_magics.formats.read.text import PEEK
from mr_magics.formats.records import RecordBatch

MAGICS = (b"SEQ\x05", b"SEQ\x06")
_SYNC_FOLLOWS = b"\xff\xff\xff\xff"
_RECORD_OVERHEAD = 16  # so that a batch of empty records ends too


_BLOCK = 1 << 20


class _Reader:
    def __init__(self, piece: FileRange, source: Source) -> None:
        self.piece, self.source = piece, source
        self.stream = stream = io.BufferedReader(
            SourceFile(source), max(PEEK, min(piece.end - piece.start, 1 << 20))
        )
        magic = stream.read(4)
        if magic not in MAGICS:
            raise Damaged("it is not a SequenceFile")
        self.key_of, self.value_of = self._decoder(self._name()), self._decoder(self._name())
        compressed, self.in_blocks = take(stream, 2)
        self.expand = self._codec(self._name()) if compressed else None
        for _ in range(2 * read_int(stream) if magic == MAGICS[1] else 0):
            self._name()  # metadata
        self.sync = _SYNC_FOLLOWS + take(stream, 16)

    def _name(self) -> str:
        return self._take(read_vint(self.stream)).decode(errors="replace")

    def _decoder(self, name: str) -> Callable[[bytes], Any]:
        known = decoders(self.piece.codec, self.piece.options.encoding_errors or "strict")
        if name not in known:
            readable = ", ".join(java.rpartition(".")[2] for java in known)
            raise self.source.fail(f"The file holds {name}, which only Java can read. Use one of {readable}.")
        return known[name]

    def _codec(self, name: str) -> Expand:
        if (short := name.rpartition(".")[2]) not in CODECS:
            raise self.source.fail(f"The file is compressed with {name}. Use one of {', '.join(CODECS)}.")
        return CODECS[short]

    def _take(self, size: int) -> bytes:
        if size > PEEK:
            if size > self.source.size - self.stream.tell():
                raise Damaged("it is a SequenceFile that is damaged or cut short")
            self._check_size(size)
        return take(self.stream, size)

    def _check_size(self, size: int) -> None:
        if size > self.source.task.limits.record:
            raise self.source.too_large(f"The record or block near byte {self.stream.tell():,}")

    def _expanded(self, data: bytes) -> bytes:
        if not self.expand:
            return data
        content = bytearray()
        for block in self.expand(data):
            content += block
            self._check_size(len(content))
        return bytes(content)

    def _seek_first_record(self) -> bool:
        if not self.piece.start:
            return True
        for position in range(max(self.piece.start, self.stream.tell()), self.piece.end, PEEK):
            found = self.source.read(position, PEEK + len(self.sync)).find(self.sync)
            if found >= 0:
                self.stream.seek(position + found)
                return True
        return False

    def records(self) -> Iterator[tuple[bytes, bytes]]:
        stream, size = self.stream, self.source.size
        if not self._seek_first_record():
            return
        while (position := stream.tell()) < size:
            length = read_int(stream)
            if length == -1:
                if _SYNC_FOLLOWS + take(stream, 16) != self.sync:
                    raise Damaged(f"its sync mark at byte {position:,} is damaged")
                if position >= self.piece.end:
                    return
                if self.in_blocks and stream.tell() < size:
                    yield from self._block()
            elif self.in_blocks:
                raise Damaged(f"its block at byte {position:,} has no sync mark")
            else:
                key = self._take(read_int(stream))
                yield key, self._expanded(self._take(length - len(key)))

    def _block(self) -> Iterator[tuple[bytes, bytes]]:
        count = read_vint(self.stream)
        key_sizes, keys, value_sizes, values = (
            io.BytesIO(self._expanded(self._take(read_vint(self.stream)))) for _ in range(4)
        )
        for _ in range(count):
            yield take(keys, read_vint(key_sizes)), take(values, read_vint(value_sizes))
        if key_sizes.read(1):
            raise Damaged("a block holds more records than it says")


def read_sequencefile(piece: FileRange, source: Source) -> Iterator[Batch]:
    reader = _Reader(piece, source)
    keys: list[Any] = []
    values: list[Any] = []
    held, most = 0, source.task.limits.chunk
    for key, value in reader.records():
        fault = None
        try:
            pair = reader.key_of(key), reader.value_of(value)
            keys.append(pair[0])
            values.append(pair[1])
        except UnicodeDecodeError as error:
            fault = f"A Text is not valid {error.encoding}. Give its codec with --encoding, such as latin-1."
        held += len(key) + len(value) + _RECORD_OVERHEAD
        if keys and (fault or held >= most):
            source.reached = reader.stream.tell()
            yield RecordBatch(keys, values)
            keys, values, held = [], [], 0
        if fault:
            source.reject(fault, None, key, value)
    if keys:
        source.reached = piece.end
        yield RecordBatch(keys, values)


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
