"""A range of a file, with all that a reader needs to know of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from mr_magics.formats.options import ReadOptions
from mr_magics.storage.location import InputFile


@dataclass(frozen=True)
class Piece:
    """It holds the records that start from `start` up to, and not at, `end`."""

    input: InputFile
    options: ReadOptions
    start: int
    end: int
    listing: str = ""  # the same for pieces that were cut together
    number: int = field(default=0, kw_only=True)  # among those; only Hadoop Streaming's are numbered

    @property
    def file(self) -> str:
        return self.input.name

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def codec(self) -> str:
        return "utf-8" if self.options.raw else self.options.codec_for(self.input.path)
