"""Bytes as text that is fit to show: cat, head and tail."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass

from mr_magics.storage.commands.shell import path_error
from mr_magics.storage.globs import Match

_BINARY_SHOWN = 128
_ROW = 16
_COMPRESSED = re.compile(
    rb"\x1f\x8b|BZh[1-9]1AY|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18"
)  # a short one may have no NUL
_CONTINUATIONS = bytes(range(0x80, 0xC0))


@dataclass(frozen=True)
class Preview:
    """`text` shows `shown` bytes; `remark` says how it differs from them, if it does."""

    text: str
    shown: int
    remark: str = ""
    is_binary: bool = False


def require_file(match: Match) -> None:
    if match.entry.is_folder:
        raise path_error(IsADirectoryError, match.path, advice=f"name its files, as in {match.path}/*")
    if match.entry.kind != "file":
        raise path_error(OSError, match.path, "Is not a regular file")


def first_bytes(match: Match, most: int) -> Preview:
    require_file(match)
    data = match.entry.location.read_range(0, most)
    return preview(data, cut_short=len(data) < match.entry.size)


def last_bytes(match: Match, most: int) -> Preview:
    require_file(match)
    start = max(match.entry.size - most, 0)
    data = match.entry.location.read_range(start, match.entry.size)
    return preview(data[:3].lstrip(_CONTINUATIONS) + data[3:] if start else data, cut_short=False)


def preview(data: bytes, *, cut_short: bool) -> Preview:
    """With `cut_short`, half a character at the end is left out rather than reported."""
    if b"\0" in data or _COMPRESSED.match(data):
        return Preview(_hex_dump(data[:_BINARY_SHOWN]), min(len(data), _BINARY_SHOWN), is_binary=True)
    try:
        text, shown = codecs.utf_8_decode(data, "strict", not cut_short)
    except UnicodeDecodeError:
        text, shown = codecs.utf_8_decode(data, "backslashreplace", not cut_short)
        return Preview(text, shown, "bytes that are not UTF-8 are shown as \\xNN")
    return Preview(text, shown)


def _hex_dump(data: bytes) -> str:
    rows = ((at, data[at : at + _ROW]) for at in range(0, len(data), _ROW))
    return "".join(
        f"{at:08x}  {row.hex(' '):47}  {''.join(chr(byte) if 32 <= byte < 127 else '.' for byte in row)}\n"
        for at, row in rows
    )
