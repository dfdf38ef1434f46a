"""What `text` decodes: compressed files and SequenceFiles."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

from mr_magics.errors import TaskFailed
from mr_magics.formats.compression import COMPRESSIONS, Compression, Damaged, compression_of
from mr_magics.storage.commands.shell import path_error
from mr_magics.storage.globs import Match
from mr_magics.storage.location import InputFile, Location
from mr_magics.task import Task

_BLOCK = 2**16
_JAVA_CONSTANTS = {None: "(null)", True: "true", False: "false"}


def decoded(match: Match, most: int) -> bytes | None:
    """At most the first `most` bytes of the file's text; `None` if it needs no decoding."""
    from mr_magics.formats.sequencefile import MAGICS

    location = match.entry.location
    magic = location.read_range(0, 4)
    compression = COMPRESSIONS["gzip"] if magic[:2] == b"\x1f\x8b" else compression_of(location.path)
    try:
        if magic in MAGICS:
            return _first(_records(InputFile(location, match.entry.size, match.path)), most)
        return _first(_expanded(location, compression), most) if compression else None
    except Damaged as error:
        raise path_error(OSError, match.path, f"Cannot be read: {error}") from None
    except TaskFailed as error:
        raise path_error(OSError, match.path, error.failure.reason) from None


def _first(blocks: Generator[bytes], most: int) -> bytes:
    text = bytearray()
    with closing(blocks):
        while len(text) < most and (block := next(blocks, None)) is not None:
            text += block
    return bytes(text[:most])


def _expanded(location: Location, compression: Compression) -> Generator[bytes]:
    with location.open() as stream:
        yield from compression.expand(iter(lambda: stream.read(_BLOCK), b""), _BLOCK)


def _records(file: InputFile) -> Generator[bytes]:
    from mr_magics.formats.options import ReadOptions
    from mr_magics.formats.splits import FileSplit

    options = ReadOptions(format="sequencefile", encoding_errors="backslashreplace")
    for batch in FileSplit(file, options, 0, file.size).read(Task()):
        for key, value in zip(batch.keys(), batch.values(), strict=True):
            yield f"{_as_java(key)}\t{_as_java(value)}\n".encode()


def _as_java(value: object) -> str:
    if value is None or isinstance(value, bool):
        return _JAVA_CONSTANTS[value]
    return value.hex(" ") if isinstance(value, bytes) else str(value)
