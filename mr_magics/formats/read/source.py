"""An input file, open for one task."""

from __future__ import annotations

import io
import math
import posixpath
import tempfile
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

from mr_magics.core.errors import Failure, TaskFailed, brief
from mr_magics.core.pickling import freeze
from mr_magics.core.task import TaskContext
from mr_magics.formats.compression import Blocks, Damaged, Expand, compression_in
from mr_magics.formats.signatures import HEAD, kind_of
from mr_magics.storage.location import InputFile
from mr_magics.storage.versions import FileChanged, ListedFile

LEAST_ALLOWANCE, MOST_GROWTH = 10**9, 500
"""A file may unpack to this many bytes, or to this many times its size if that is more."""

_COMPRESSED_BLOCK = 1 << 20
_SMALL_FILE = 64 << 10  # is read at once
_MOST_LAYERS = 4


@dataclass(frozen=True, kw_only=True)
class Member(InputFile):
    """A file in an archive: `size` bytes from `offset`, in the content of the archive that lists it."""

    archive: InputFile  # the outermost
    inner: str  # its path in that
    offset: int
    packing: Expand | None  # a zip's own compression
    allowance: int  # its share of the archive's
    depth: int

    @property
    def path(self) -> str:
        return f"{self.archive.path}/{self.inner}"

    @property
    def url(self) -> str:
        return f"{self.archive.url}/{self.inner}"


@dataclass(frozen=True, kw_only=True)
class Expanded(InputFile):
    """A compressed file's content, in scratch, where workers can share it."""

    compressed: InputFile


def allowance_of(file: InputFile) -> int:
    file = file.compressed if isinstance(file, Expanded) else file
    return file.allowance if isinstance(file, Member) else max(LEAST_ALLOWANCE, MOST_GROWTH * file.size)


def open_stored(file: InputFile) -> tuple[ListedFile, int]:
    """What holds the file's bytes, and where they start in it."""
    return (ListedFile(file.archive), file.offset) if isinstance(file, Member) else (ListedFile(file), 0)


class Source:
    """Reads a file's bytes or content, and words what is wrong with it. Storage errors pass, to be retried.

    `within` holds its bytes, if they are open already. With `as_stored`, only a zip's compression is undone.
    """

    most_unpacked = math.inf  # for a caller that would rather give up

    def __init__(
        self,
        file: InputFile,
        task: TaskContext,
        within: Source | ListedFile | None = None,
        as_stored: bool = False,
    ) -> None:
        self.file, self.task, self._as_stored = file, task, as_stored or isinstance(file, Expanded)
        self.reached = 0  # how far the reader has come, in stored bytes
        self._offset = file.offset if isinstance(file, Member) else 0
        self._within = within or open_stored(file)[0]
        self._layers: list[Expand] = []
        self._first: list[bytes] = []  # the blocks of the content that showed what it is
        self._rest: Blocks | None = None  # those after them, until a reader takes them
        self._unpacked: _Unpacked | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if isinstance(error, Damaged):
            raise self.fail(f"The file cannot be read: {error}. Replace it or leave it out.") from None
        if isinstance(error, FileChanged):
            raise self.fail(
                "The file has changed since it was listed. Run the job again when nothing is writing to it."
            ) from None

    def close(self) -> None:
        self._rest = None  # it refers to this object
        if isinstance(self._within, ListedFile):
            self._within.close()
        if self._unpacked:
            self._unpacked.close()

    @property
    def size(self) -> int:
        return self.file.size

    def read(self, start: int, size: int) -> bytes:
        """Stored bytes."""
        size = min(size, self.file.size - start)
        if size <= 0:
            return b""
        if start + size <= HEAD or self.file.size <= _SMALL_FILE:
            return self._stored_head[start : start + size]
        return self._within.read(self._offset + start, size)

    @cached_property
    def _stored_head(self) -> bytes:
        return self._within.read(self._offset, self.file.size if self.file.size <= _SMALL_FILE else HEAD)

    @property
    def head(self) -> bytes:
        """The start of the content."""
        return self._identity[0]

    @property
    def kind(self) -> str | None:
        """Of the content, as `signatures` words it."""
        return self._identity[1]

    @property
    def is_packed(self) -> bool:
        """Whether the content differs from the stored bytes, and so can only be read from its start."""
        return bool(self._identity and self._layers)

    @cached_property
    def _identity(self) -> tuple[bytes, str | None]:
        path, packing = self.file.path, self.file.packing if isinstance(self.file, Member) else None
        head = self._add_layer(packing) if packing else self.read(0, HEAD)
        while True:
            kind = kind_of(head)
            if self._as_stored or not (compression := compression_in(head, kind, path)):
                return head, kind
            if len(self._layers) == _MOST_LAYERS:
                raise Damaged(f"it is compressed more than {_MOST_LAYERS} times over")
            head, path = self._add_layer(compression.expand), posixpath.splitext(path)[0]

    def _add_layer(self, expand: Expand) -> bytes:
        blocks = self._stored(0, self.file.size) if self._rest is None else chain(self._first, self._rest)
        self._layers.append(expand)
        self._first, self._rest, held = [], expand(blocks, self.task.limits.chunk), 0
        while held < HEAD and (block := next(self._rest, b"")):
            self._first.append(block)
            held += len(block)
        return b"".join(block[:HEAD] for block in self._first)[:HEAD]

    def content(self, start: int, end: int, size: int) -> Blocks:
        """The range in blocks of at most `size` bytes; or all the content, if it is packed."""
        if not self.is_packed:
            return self._stored(start, end, size)
        return (block[at : at + size] for block in self._expanded() for at in range(0, len(block), size))

    def _expanded(self) -> Blocks:
        yield from self._first
        rest, self._rest = self._rest, None
        if rest is None:
            rest = self._stored(0, self.file.size)
            for expand in self._layers:
                rest = expand(rest, self.task.limits.chunk)
            rest = islice(rest, len(self._first), None)
        is_all = True
        for block in rest:
            is_all = False
            self.task.check()
            yield block
        if is_all:
            self._rest = iter(())

    def _stored(self, start: int, end: int, size: int = _COMPRESSED_BLOCK) -> Blocks:
        for position in range(start, end, size):
            self.task.check()
            self.reached = min(position + size, end)
            yield self.read(position, self.reached - position)

    def unpacked(self) -> Source:
        """The content, to be read in any order."""
        if not self.is_packed:
            return self
        self._unpacked = self._unpacked or _Unpacked(self)
        return self._unpacked

    @property
    def has_grown(self) -> bool:
        """As far as the reads up to now have shown."""
        return (
            isinstance(self._within, ListedFile) and self._within.grown and not isinstance(self.file, Member)
        )

    def last_line_goes_on(self) -> bool:
        """Whether what has been added since the listing continues it."""
        if not (self.has_grown and isinstance(self._within, ListedFile)):
            return False
        return self.is_packed or self._within.next_byte() not in b"\r\n"

    def fail(self, reason: str, line: int | None = None) -> TaskFailed:
        return self.task.fail(Failure(reason, role="reader", file=self.file.name, line=line))

    def too_large(self, what: str, line: int | None = None) -> TaskFailed:
        return self.fail(self.task.limits.too_large(what), line)

    def check_unpacked_size(self, size: int) -> None:
        if size > allowance_of(self.file):
            raise self.fail(
                f"It unpacks to more than {allowance_of(self.file):,} bytes. The limit is {MOST_GROWTH} "
                "times an archive's size, or 1 GB if that is more. If you trust it, unpack it yourself."
            )

    def reject(self, reason: str, line: int | None, key: Any, record: Any) -> None:
        shown, pair = brief(record), freeze((key, record))
        self.task.reject(
            Failure(reason, role="reader", file=self.file.name, line=line, shown_record=shown, pair=pair)
        )


class _Unpacked(Source):
    """Keeps the content in a nameless temporary file, and expands no more than has been asked for."""

    def __init__(self, packed: Source) -> None:
        super().__init__(packed.file, packed.task, packed)
        self._identity = packed.head, packed.kind
        self._blocks, self._length = packed._expanded(), 0
        self.most_unpacked = packed.most_unpacked
        self._spool = tempfile.SpooledTemporaryFile(self.task.limits.chunk, dir=self.task.temp_folder)  # noqa: SIM115

    def close(self) -> None:
        self._spool.close()

    @property
    def size(self) -> int:
        self._fill(math.inf)
        return self._length

    def read(self, start: int, size: int) -> bytes:
        self._fill(start + size)
        self._spool.seek(min(start, self._length))
        return self._spool.read(max(0, min(size, self._length - start)))

    def _fill(self, length: float) -> None:
        while self._length < length and (block := next(self._blocks, b"")):
            self.check_unpacked_size(self._length + len(block))
            if self._length > self.most_unpacked:
                raise self.fail("It is too large to look into.")
            self._spool.seek(self._length)
            self._length += self._spool.write(block)


class SourceFile(io.RawIOBase):
    """A source's stored bytes, for parsers that want a file."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0
        self.fault: BaseException | None = None  # storage raised, so the parser's error is no sign of damage

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = self.source.size if whence == io.SEEK_END else self.position * (whence == io.SEEK_CUR)
        if start + offset < 0:
            raise OSError("a position before the start of the file")
        self.position = start + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.source.read(self.position, len(buffer))
        except BaseException as error:
            self.fault = error
            raise
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
