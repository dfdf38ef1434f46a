"""How to read the input, checked before any work starts; and a range of a file that is read so."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from mr_magics.core.errors import UsageError, about, choice
from mr_magics.core.settings import parse_count, parse_size
from mr_magics.core.text import repeated
from mr_magics.storage.location import InputFile

FORMATS = ("text", "csv", "tsv", "jsonl", "json", "xml", "wholefile", "binary", "parquet", "sequencefile")
DELIMITED = ("csv", "tsv")
DOCUMENTS = ("json", "xml")
WHOLE_FILES = ("wholefile", "binary")
BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".xml": "xml",
}
_FORMATS_WITH = {  # an option implies the first
    **dict.fromkeys(("delimiter", "columns", "escape"), DELIMITED),
    **dict.fromkeys(("record_start", "record_delimiter"), ("text",)),
    "tag": ("xml",),
}
_ERROR_HANDLERS = ("strict", "replace", "ignore", "backslashreplace", "surrogateescape")
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Takes values as users give them, and holds them parsed. Parsed values can be given again."""

    format: str | None = None
    encoding: Any = None  # becomes ((name pattern, codec), ...)
    encoding_errors: str | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    columns: Any = None  # becomes a tuple of names
    split_size: int | None = None
    escape: str | None = None
    tag: str | None = None
    record_start: Any = None  # becomes a compiled pattern
    record_delimiter: str | None = None
    folder_types: tuple[tuple[str, Any], ...] = ()  # the `StoredType` of each field such as year=2024
    raw: bool = False  # lines as undecoded bytes, for Hadoop Streaming
    keep_bom: bool = False  # for our own output, where one can only be part of a key
    passes_bytes: bool = (
        False  # for mrjob: lines that are not the default UTF-8 stay bytes, for its protocols
    )
    takes_any_bytes: bool = False  # for its Bytes protocols: as with `raw`, lines need not be text
    whole_archives: bool = False  # for mrjob's mapper_raw

    def __post_init__(self) -> None:
        for name, parse in _PARSERS.items():
            if getattr(self, name) is not None:
                with about(name):
                    object.__setattr__(self, name, parse(getattr(self, name)))
        object.__setattr__(self, "skip_lines", self.skip_lines or 0)
        for name, formats in _FORMATS_WITH.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, "format", self.format or formats[0])
                if self.format not in formats:
                    raise UsageError(
                        f"{name} can only apply to {' and '.join(formats)}, not to {self.format}"
                    )
        if self.record_start and self.record_delimiter:
            raise UsageError("give record_start or record_delimiter, not both")
        if self.escape and self.escape == self.delimiter:
            raise UsageError("escape and delimiter must differ")
        if self.format == "xml" and not self.tag:
            raise UsageError(
                'xml needs the tag of the elements that are records, as in tag="page" (--tag page)'
            )
        if self.format in DOCUMENTS and self.skip_lines:
            raise UsageError(f"skip_lines does not apply to {self.format}, where a file is one document")
        if self.format == "binary" and (self.encoding or self.encoding_errors or self.skip_lines):
            raise UsageError("encoding, encoding_errors and skip_lines apply to text, not to binary")

    def codec_for(self, path: str) -> str:
        return self.given_codec(path) or "utf-8"

    def given_codec(self, path: str) -> str | None:
        """The first pattern that fits the end of the path decides."""
        path = "/" + path.lower()
        for pattern, codec in self.encoding or ():
            if fnmatchcase(path, "*/" + pattern.lower().lstrip("/")):
                return str(codec)
        return None


def _codec(name: object) -> str:
    try:
        "".encode(str(name).strip())  # also refuses codecs that are not for text, such as "hex"
    except (LookupError, ValueError):
        raise UsageError(f"{name!r} is not a text encoding; try utf-8, latin-1, cp1252 or utf-16") from None
    return codecs.lookup(str(name).strip()).name.removesuffix("-sig")


def _encoding(encoding: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(encoding, Mapping):
        encoding = list(encoding.items())
    elif not isinstance(encoding, list | tuple):
        encoding = str(encoding).split(",")
    rules = [rule if isinstance(rule, tuple) else str(rule).rpartition("=")[::2] for rule in encoding]
    parsed = [(str(pattern).strip() or "*", _codec(codec)) for pattern, codec in rules]
    if sum(pattern == "*" for pattern, _ in parsed) > 1:
        raise UsageError("give one codec, or say which files each is for, as in '*-8.txt=latin-1,utf-8'")
    return tuple(sorted(parsed, key=lambda rule: rule[0] == "*"))


def _delimiter(delimiter: object) -> str:
    character = _DELIMITER_NAMES.get(str(delimiter).lower(), delimiter)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n\0':
        raise UsageError(f"{delimiter!r} is not one character, other than a quote or a line end")
    return character


def _columns(columns: Any) -> tuple[str, ...]:
    if isinstance(columns, str):
        columns = [name.strip() for name in columns.split(",")]
    names = tuple(columns) if isinstance(columns, Iterable) else ()
    if not names or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"{columns!r} is not a list of names; write it as 'id,name,price'")
    if (twice := repeated(names)) is not None:
        raise UsageError(f"{twice!r} appears twice")
    return names


def _escape(escape: object) -> str:
    character = "\\" if escape in ("\\\\", "backslash") else escape
    if not isinstance(character, str) or not re.fullmatch(r"[!#-/:-@\[-`{-~]", character):
        raise UsageError(
            f'{escape!r} is not one sign, such as a backslash; a doubled quote, "", needs no option'
        )
    return character


def _tag(tag: object) -> str:
    if not isinstance(tag, str) or not re.fullmatch(r"(\{[^}]*\})?[\w.:-]+", name := tag.strip().strip("<>")):
        raise UsageError(f"{tag!r} is not the name of an element, such as 'page'")
    return name.removeprefix("{*}")


def _pattern(pattern: Any) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise UsageError(f"{pattern!r} is not a regular expression for text")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None


def _record_delimiter(delimiter: object) -> str:
    if not isinstance(delimiter, str) or not delimiter:
        raise UsageError(f"{delimiter!r} is not text of at least one character")
    return delimiter


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "format": lambda name: choice("format", name, FORMATS),
    "encoding": _encoding,
    "encoding_errors": lambda name: choice("error handler", name, _ERROR_HANDLERS),
    "skip_lines": lambda count: parse_count(count, least=0),
    "delimiter": _delimiter,
    "columns": _columns,
    "split_size": parse_size,
    "escape": _escape,
    "tag": _tag,
    "record_start": _pattern,
    "record_delimiter": _record_delimiter,
}


@dataclass(frozen=True)
class FileRange:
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
