"""`csv`, the environment, and other small parts of the standard library."""

from __future__ import annotations

import base64
import csv
import hashlib
import html
import io
import operator
import os
import string
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import (
    bail,
    fields,
    make,
    require,
    size,
)
from mr_magics.compiler.native.lowering.rules import (
    VOLATILE,
    comptime,
    declared_type,
    implements,
    in_python,
    pure,
)
from mr_magics.compiler.native.lowering.types import STR, StandIn
from mr_magics.compiler.native.runtime import parsers

_OPTIONAL_TEXT = declared_type(str | None)

# CSV


class _TextFile(StandIn):
    """`io.StringIO`, for a CSV reader to read."""

    stands_for = object


@implements(io.StringIO)
def _text_file(content: str) -> Any:
    return make(_TextFile, content)


@comptime
def _dialect(delimiter: Any, quote: Any, skips_spaces: Any) -> tuple[int, int, int] | None:
    """The bytes of the delimiter and the quote, and the longest field."""
    marks = [delimiter, quote]
    is_plain = all(
        type(mark) is str and len(mark) == 1 and mark.isascii() and mark not in "\r\n\0" for mark in marks
    )
    if not is_plain or delimiter == quote or " " in marks[not skips_spaces :]:
        return None
    return ord(delimiter), ord(quote), csv.field_size_limit()


@implements(csv.reader)
def _rows(
    lines: Iterable,
    /,
    *,
    delimiter: str = ",",
    quotechar: str = '"',
    skipinitialspace: bool = False,
    quoting: int = csv.QUOTE_MINIMAL,
) -> Iterator[Any]:
    if quoting != csv.QUOTE_MINIMAL and quoting != csv.QUOTE_ALL:
        bail("has an unusual way of quoting")
    dialect = _dialect(delimiter, quotechar, skipinitialspace)
    if dialect is None:
        bail("has an unusual delimiter or quote")
    for line in _lines(lines):
        require(size(line) <= dialect[2])
        yield parsers.parse_row(line, dialect[0], dialect[1], skipinitialspace)


def _lines(source: Any) -> Iterator[str]:
    if not isinstance(source, _TextFile):
        for line in source:
            require(isinstance(line, str))
            yield str(line)
    elif content := fields(source)[0]:
        yield from content.removesuffix("\n").split("\n")


@implements(csv.DictReader, keywords=True)
def _dict_rows(f: Any, fieldnames: Any, *, delimiter: str = ",") -> Iterator[Any]:
    for row in csv.reader(f, delimiter=delimiter):
        if row:
            require(len(row) == len(fieldnames))
            yield dict(zip(fieldnames, row))  # noqa: B905


# The environment. Python is asked once for each name, and again whenever Python code may have changed it.


VOLATILE.add(os.getenv)


@implements(os.getenv, keywords=True)
def _variable(key: str, default: Any = None) -> Any:
    found = in_python(os.getenv, _OPTIONAL_TEXT, (key,))
    return default if found is None else found


@comptime
def _is_environment(mapping: Any) -> bool:
    return mapping is os.environ


@implements(Mapping.get)
def _variable_in(variables: os._Environ, name: str, default: Any = None) -> Any:
    require(_is_environment(variables))
    return os.getenv(name, default)


@implements(operator.getitem)
def _required_variable(variables: os._Environ, name: str) -> Any:
    if _variable_in(variables, name) is None:
        raise KeyError
    return _variable_in(variables, name) or ""


# Digests


class _Digest:
    """Its fields are the algorithm's name and the data."""

    stands_for = object

    def hexdigest(self) -> Any:
        return in_python(_hexadecimal_digest, STR, fields(self))

    def digest(self) -> Any:
        return bytes.fromhex(self.hexdigest())


def _hexadecimal_digest(name: str, data: bytes) -> str:
    return hashlib.new(name, data).hexdigest()


def _algorithm(name: str) -> None:
    @implements(getattr(hashlib, name))
    def digest(data: bytes) -> Any:
        return make(_Digest, name, data)


for _name in ("md5", "sha1", "sha256"):
    _algorithm(_name)

pure(str, html.escape, html.unescape, string.capwords)
pure(str, unicodedata.normalize, unicodedata.category, unicodedata.name)
pure(int, unicodedata.combining, zlib.crc32, zlib.adler32)
pure(bytes, base64.b64encode, base64.b64decode, base64.urlsafe_b64encode, base64.urlsafe_b64decode)
