"""A remote file, open for reading or writing. Neither takes a store's word that all went well."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from mr_magics.storage.location import Location

READ_AHEAD = 8 << 20
_ONE_REQUEST = 4 << 20  # a file up to this size is sent whole


class Download(io.RawIOBase):
    """Reads by ranges, and raises if one is cut short or comes from another version of the file."""

    def __init__(
        self, location: Location, size: int, version: str, fetch: Callable[[int, int], tuple[bytes, str]]
    ) -> None:
        self._location, self._size, self._version, self._fetch = location, size, version, fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (
            offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        )
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, most: int) -> bytes:
        start, end = self._position, min(self._position + most, self._size)
        if end <= start:
            return b""
        with self._location.explained("read"):
            data, version = self._fetch(start, end)
            if version not in ("", self._version):
                raise OSError("it was replaced meanwhile")
            if len(data) != end - start:
                raise OSError(f"it ended after {start + len(data):,} of its {self._size:,} bytes")
        self._position = end
        return data


class PieceWriter(Protocol):
    """Takes a large file piece by piece."""

    def write(self, data: bytes, /) -> object: ...
    def close(self) -> None: ...
    def discard(self) -> None: ...


class Upload(io.BufferedIOBase):
    """`close` stores the file and has it confirmed. A fault, `discard` or the garbage collector drops it."""

    def __init__(
        self,
        location: Location,
        send_whole: Callable[[bytes], None],
        send_in_pieces: Callable[[], PieceWriter],
        confirm: Callable[[int], None],
    ) -> None:
        self._location, self._confirm = location, confirm
        self._send_whole, self._send_in_pieces = send_whole, send_in_pieces
        self._pieces: PieceWriter | None = None
        self._buffer, self._size = bytearray(), 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError(f"{self._location} is closed")
        count = memoryview(data).nbytes
        self._buffer += memoryview(data)
        self._size += count
        if len(self._buffer) > _ONE_REQUEST:
            try:
                with self._location.explained("write"):
                    self._send_piece()
            except BaseException:
                self.discard()
                raise
        return count

    def _send_piece(self) -> None:
        self._pieces = self._pieces or self._send_in_pieces()
        piece, self._buffer = bytes(self._buffer), bytearray()
        if piece:
            self._pieces.write(piece)

    def close(self) -> None:
        if self.closed:
            return
        try:
            with self._location.explained("write"):
                if self._pieces:
                    self._send_piece()
                    self._pieces.close()
                    self._pieces = None
                else:
                    self._send_whole(bytes(self._buffer))
                self._confirm(self._size)
        finally:
            self.discard()

    def discard(self) -> None:
        """It is harmless once the file is closed."""
        pieces, self._pieces, self._buffer = self._pieces, None, bytearray()
        super().close()
        if pieces:
            with suppress(Exception):  # the fault that led here is the one to report
                pieces.discard()

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        self.discard()
