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

_BATCH_BYTES = 2 << 20
_COMPRESSED_BLOCK = 1 << 20


def batch_bytes(task: Task) -> int:
    return max(1, min(_BATCH_BYTES, task.limits.buffer // 8))


class Source:
    """Reads ranges of a file, and words what is wrong with it. Storage errors pass, to be retried."""

    def __init__(self, file: InputFile, task: Task, content: bytes | None = None) -> None:
        self.file, self.task = file, task
        self.compression = compression_of(file.location.path)
        self.reached = 0  # how far `content` has read, in stored bytes
        self.stream: IO[bytes]
        if content is not None:
            self.stream = io.BytesIO(content)
        elif file.location.is_local:
            self.stream = open(file.location.path, "rb", buffering=0)  # noqa: SIM115
        else:  # reading ahead would fetch megabytes for each peek
            self.stream = file.location.fs.open(file.location.path, "rb", cache_type="none")

    def __enter__(self) -> Self:
        if self.stream.seek(0, io.SEEK_END) != self.file.size:
            self.stream.close()
            raise self._changed()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stream.close()
        if isinstance(error, Damaged):
            raise self.fail(f"The file cannot be read: {error}. Replace it or leave it out.") from None

    def read(self, start: int, size: int) -> bytes:
        size = min(size, self.file.size - start)
        if size <= 0:
            return b""
        self.stream.seek(start)
        data = self.stream.read(size)
        while len(data) < size:
            if not (more := self.stream.read(size - len(data))):
                raise self._changed()
            data += more
        return data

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
