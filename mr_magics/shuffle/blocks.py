"""Immutable files of compressed, checksummed frames, with an index in the footer.

A map's sorted runs and a result's parts are both kept this way.
"""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl
from xxhash import xxh3_64_intdigest

from mr_magics.core import columns
from mr_magics.core.task import TaskContext
from mr_magics.storage.location import Location
from mr_magics.storage.scratch import remove_file

_READ_AHEAD = 4 << 20
_LARGEST_REQUEST = 16 << 20
_SMALL_INDEX = 4 << 10


class DamagedFile(Exception):
    """A temporary file is gone, or is not what was written."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"the temporary file {self.name} was lost or damaged"


class Extent(NamedTuple):
    start: int
    end: int
    checksum: int


class Block(NamedTuple):
    extent: Extent
    rows: int
    size: int  # in memory
    run: int
    first_key: bytes
    last_key: bytes


@dataclass(frozen=True)
class BlockFile:
    location: Location
    footer: Extent
    rows: int
    size: int  # in memory
    small_index: bytes = field(
        default=b"", repr=False
    )  # a remote file's footer, to save each reader a request

    @property
    def stored_size(self) -> int:
        return self.footer.end

    @property
    def content(self) -> str:
        """A name for its bytes: the footer has every block's checksum."""
        return f"{self.footer.checksum:016x}-{self.stored_size}"

    def index(self) -> list[Block]:
        index: list[Block] = pickle.loads(self.small_index or self._read([self.footer])[0])
        return index

    def frames(
        self, blocks: Sequence[Block] | None = None, read_ahead: int = _READ_AHEAD
    ) -> Iterator[pl.DataFrame]:
        return map(columns.from_bytes, self.contents(blocks, read_ahead))

    def contents(
        self, blocks: Sequence[Block] | None = None, read_ahead: int = _READ_AHEAD
    ) -> Iterator[bytes]:
        """Consecutive blocks, or all. One request fetches about `read_ahead` bytes."""
        extents = [block.extent for block in (self.index() if blocks is None else blocks)]
        request: list[Extent] = []
        for extent in extents:
            request.append(extent)
            if extent.end - request[0].start >= read_ahead or extent is extents[-1]:
                yield from self._read(request)
                request = []

    def fetching_ahead(self, is_wanted: Callable[[Block], bool], allowance: int) -> BlockFile:
        """For a store, where a request costs far more than its bytes: the file, with its first reads done.

        The runs of wanted blocks share the `allowance` of bytes, now and in each later request.
        """
        index, held = self.index(), dict[Extent, bytes]()
        runs = [list(run) for _, run in groupby(filter(is_wanted, index), lambda block: block.run)]
        share = min(allowance // max(1, len(runs)), _LARGEST_REQUEST)
        for run in runs:
            if first := [block.extent for block in run if block.extent.end - run[0].extent.start <= share]:
                held.update(zip(first, self._read(first), strict=True))
        return _FetchingAhead(self.location, self.footer, self.rows, self.size, b"", index, held, share)

    def linked_as(self, location: Location) -> BlockFile:
        """Or copied, to a store, to another disk, or on one that has no links."""
        if self.location.is_local and location.is_local:
            with contextlib.suppress(OSError):
                os.link(self.location.path, location.path)
                return replace(self, location=location)
        try:
            self.location.copy_to(location)
        except FileNotFoundError:
            raise DamagedFile(self.location.name) from None
        return replace(self, location=location)

    def remove(self) -> None:
        remove_file(self.location)

    def is_intact(self, task: TaskContext) -> bool:
        try:
            for _ in self.contents():
                task.check()
        except DamagedFile:
            return False
        return True

    def _read(self, extents: Sequence[Extent]) -> list[bytes]:
        offset = extents[0].start
        try:
            data = self.location.read_range(offset, extents[-1].end)
        except FileNotFoundError:
            raise DamagedFile(self.location.name) from None
        pieces = [data[extent.start - offset : extent.end - offset] for extent in extents]
        if [xxh3_64_intdigest(piece) for piece in pieces] != [extent.checksum for extent in extents]:
            raise DamagedFile(self.location.name)
        return pieces


@dataclass(frozen=True)
class _FetchingAhead(BlockFile):
    blocks: list[Block] = field(default_factory=list)
    held: dict[Extent, bytes] = field(default_factory=dict)
    share: int = 0

    def index(self) -> list[Block]:
        return self.blocks

    def contents(
        self, blocks: Sequence[Block] | None = None, read_ahead: int = _READ_AHEAD
    ) -> Iterator[bytes]:
        blocks = self.blocks if blocks is None else blocks
        for place, block in enumerate(blocks):
            if block.extent not in self.held:
                yield from super().contents(blocks[place:], max(read_ahead, self.share))
                return
            yield self.held.pop(block.extent)


class BlockWriter:
    """Use it in a `with` block, and call `finish` inside."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._stream = location.open("wb")
        self._position = 0
        self._blocks: list[Block] = []

    def __enter__(self) -> BlockWriter:
        return self

    def __exit__(self, *ending: Any) -> None:
        self._stream.__exit__(*ending)  # after a fault, a remote file is not sent

    def add(self, frame: pl.DataFrame, run: int = 0, first_key: bytes = b"", last_key: bytes = b"") -> None:
        # A local disk takes the bytes faster than they can be compressed.
        data = columns.to_bytes(frame, "uncompressed" if self.location.is_local else "lz4")
        self.add_bytes(data, frame.height, columns.size_of(frame), run, first_key, last_key)

    def add_bytes(
        self, data: bytes, rows: int, size: int, run: int, first_key: bytes, last_key: bytes
    ) -> None:
        self._blocks.append(Block(self._write(data), rows, size, run, first_key, last_key))

    def finish(self) -> BlockFile:
        index = pickle.dumps(self._blocks)
        footer = self._write(index)
        self._stream.close()
        rows, size = sum(block.rows for block in self._blocks), sum(block.size for block in self._blocks)
        is_small = len(index) <= _SMALL_INDEX and not self.location.is_local
        return BlockFile(self.location, footer, rows, size, index if is_small else b"")

    def _write(self, data: bytes) -> Extent:
        self._stream.write(data)
        self._position += len(data)
        return Extent(self._position - len(data), self._position, xxh3_64_intdigest(data))


def write_manifest(files: Sequence[BlockFile], location: Location) -> BlockFile:
    """The files lie beside it. Only their names are stored, as a location holds credentials."""
    rows = [(file.location.name, *file.footer, file.rows, file.size, file.small_index) for file in files]
    with BlockWriter(location) as blocks:
        if rows:
            blocks.add(pl.DataFrame(rows, orient="row"))
        return blocks.finish()


def read_manifest(manifest: BlockFile) -> list[BlockFile]:
    folder = manifest.location.parent
    return [
        BlockFile(folder / name, Extent(*footer), rows, size, index)
        for frame in manifest.frames()
        for name, *footer, rows, size, index in frame.iter_rows()
    ]
