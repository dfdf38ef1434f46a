"""HDFS through pyarrow, with any name allowed for a file."""

from __future__ import annotations

from fsspec.implementations.arrow import HadoopFileSystem


class HdfsFileSystem(HadoopFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """fsspec parses every path as a URL, which cuts a name at `#` or `?`."""
        return path

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: object) -> bytes:
        """For a range from 0, fsspec would seek in a stream that cannot."""
        return bytes(super().cat_file(path, start, end, seekable=True))

    def rmdir(self, path: str) -> None:
        """pyarrow's would take the folder's content with it."""
        if self.ls(path):
            raise OSError(f"{path} is not empty")
        super().rmdir(path)
