"""An input file, open for one task."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import IO, Any, Self

from mr_magics.errors import Failure, TaskFailed, brief
from mr_magics.formats.compression import Damaged, compression_of
from mr_magics.pickling import freeze
from mr_magics.storage.location import InputFile
from mr_magics.task import Task

_COMPRESSED_BLOCK = 1 << 20


class Source:
    """Reads ranges of a file, and words what is wrong with it. Storage errors pass, to be retried."""

    def __init__(self, file: InputFile, task: Task, content: bytes | None = None) -> None:
        self.file, self.task = file, task
        self.compression = compression_of(file.location.path)
        self.reached = 0  # how far the reader has come, in stored bytes
        self.stream: IO[bytes] | None = None if content is None else io.BytesIO(content)

    def __enter__(self) -> Self:
        location = self.file.location
        if self.stream is None and location.is_local:
            self.stream = open(location.path, "rb", buffering=0)
        if (self.stream.seek(0, io.SEEK_END) if self.stream else location.size()) != self.file.size:
            self.__exit__(None, None, None)
            raise self._changed()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.stream:
            self.stream.close()
        if isinstance(error, Damaged):
            raise self.fail(f"The file cannot be read: {error}. Replace it or leave it out.") from None

    def read(self, start: int, size: int) -> bytes:
        size = min(size, self.file.size - start)
        if size <= 0:
            return b""
        data = self._some(start, size)
        while len(data) < size:
            if not (more := self._some(start + len(data), size - len(data))):
                raise self._changed()
            data += more
        return data

    def _some(self, start: int, size: int) -> bytes:
        if self.stream is None:  # an open remote file would read megabytes ahead of each peek
            return self.file.location.read_range(start, start + size)
        self.stream.seek(start)
        return self.stream.read(size)

    def content(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """The range in blocks of at most `size` bytes, decompressed if the file's name says so."""
        if self.compression:
            return self.compression.expand(self._stored(start, end, _COMPRESSED_BLOCK), size)
        return self._stored(start, end, size)

    def _stored(self, start: int, end: int, size: int) -> Iterator[bytes]:
        for position in range(start, end, size):
            self.task.check()
            self.reached = min(position + size, end)
            yield self.read(position, self.reached - position)

    def fail(self, reason: str, line: int | None = None) -> TaskFailed:
        return self.task.fail(Failure(reason, role="reader", file=self.file.name, line=line))

    def too_large(self, what: str, line: int | None = None) -> TaskFailed:
        return self.fail(self.task.limits.too_large(what), line)

    def reject(self, reason: str, line: int | None, key: Any, record: Any) -> None:
        shown, pair = brief(record), freeze((key, record))
        self.task.reject(
            Failure(reason, role="reader", file=self.file.name, line=line, shown_record=shown, pair=pair)
        )

    def _changed(self) -> TaskFailed:
        return self.fail(
            f"The file has changed since it was listed with {self.file.size:,} bytes. "
            "Run the job again when nothing is writing to it."
        )


class SourceFile(io.RawIOBase):
    """A source's stored bytes, for parsers that want a file."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0
        self.faulted = False  # storage raised, so the parser's error is no sign of damage

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.source.file.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        self.faulted = True
        data = self.source.read(self.position, len(buffer))
        self.faulted = False
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
