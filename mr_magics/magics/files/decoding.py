"""What `text` decodes: compressed files and SequenceFiles."""

from __future__ import annotations

from collections.abc import Iterator

from mr_magics.errors import TaskFailed
from mr_magics.formats import signatures
from mr_magics.formats.source import Source
from mr_magics.limits import Limits
from mr_magics.storage.commands.shell import path_error
from mr_magics.storage.globs import Match
from mr_magics.storage.location import InputFile
from mr_magics.storage.versions import versions_of
from mr_magics.task import Task

_BLOCK = 2**16
_JAVA_CONSTANTS = {None: "(null)", True: "true", False: "false"}


def decoded(match: Match, most: int) -> bytes | None:
    """At most the first `most` bytes of the file's text; `None` if it needs no decoding."""
    entry = match.entry
    file = InputFile(entry.location, entry.size, match.path, versions_of([entry])[0])
    try:
        with Source(file, Task(limits=Limits(buffer=8 * _BLOCK))) as source:
            if source.kind == signatures.SEQUENCEFILE:
                return _first(_records(file), most)
            return _first(source.content(0, file.size, _BLOCK), most) if source.is_packed else None
    except TaskFailed as error:
        raise path_error(OSError, match.path, error.failure.reason) from None


def _first(blocks: Iterator[bytes], most: int) -> bytes:
    text = bytearray()
    while len(text) < most and (block := next(blocks, None)) is not None:
        text += block
    return bytes(text[:most])


def _records(file: InputFile) -> Iterator[bytes]:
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
