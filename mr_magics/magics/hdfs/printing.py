"""cat, text, head and tail: file content in a cell, never more than a browser can bear."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from mr_magics.core.errors import TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.settings import parse_count
from mr_magics.core.task import TaskContext
from mr_magics.formats import signatures
from mr_magics.formats.read.source import Source
from mr_magics.magics.hdfs.syntax import Call
from mr_magics.storage.commands.cat import Preview, first_bytes, last_bytes, preview, require_file
from mr_magics.storage.commands.shell import Shell, path_error
from mr_magics.storage.globs import Match
from mr_magics.storage.location import InputFile
from mr_magics.storage.versions import versions_of

MOST_PRINTED = 500_000  # bytes, by one command
_KILOBYTE, _BLOCK = 2**10, 2**16
_JAVA_CONSTANTS = {None: "(null)", True: "true", False: "false"}


class Printer:
    """Content goes to standard output, and what was left out to `remark`."""

    def __init__(self, remark: Callable[[str], None]) -> None:
        self._remark = remark
        self._room = MOST_PRINTED
        self._mid_line = False

    def run(self, shell: Shell, call: Call) -> None:
        matches = shell.expand(call.paths)
        for done, match in enumerate(matches):
            if self._room <= 0 and (left := [at for at in matches[done:] if at.entry.size]):
                self._say(f"{len(left):,} more files are left out, from {left[0].path} on")
                return
            with shell.attempt(match.path):
                if call.name in ("head", "tail"):
                    self._show(match, _end_of(match, call))
                else:
                    self._whole(match, decode=call.name == "text")

    def _whole(self, match: Match, *, decode: bool) -> None:
        require_file(match)
        room = max(self._room, 0)
        data = decoded(match, room + 1) if decode else None
        if data is None:
            shown, size = first_bytes(match, room), match.entry.size
            rest = f"of {size:,} bytes; {size - shown.shown:,} are left out"
        else:
            shown, size = preview(data[:room], cut_short=len(data) > room), len(data)
            rest = "decoded bytes; the rest is left out"
        self._show(match, shown)
        if shown.shown < size:
            advice = "text decodes compressed files, and get" if shown.is_binary and not decode else "get"
            self._say(f"{match.path}: showing the first {shown.shown:,} {rest} ({advice} copies all of it)")
        if size > room and not shown.is_binary:
            self._room = 0

    def _show(self, match: Match, shown: Preview) -> None:
        if shown.is_binary:
            self._say(f"{match.path} is binary")
        print(shown.text, end="", flush=True)
        self._room -= len(shown.text) if shown.is_binary else shown.shown
        self._mid_line = not shown.text.endswith("\n") if shown.text else self._mid_line
        if shown.remark:
            self._say(f"{match.path}: {shown.remark}")

    def _say(self, remark: str) -> None:
        self._remark(f"\n[{remark}]" if self._mid_line else f"[{remark}]")
        self._mid_line = False


def _end_of(match: Match, call: Call) -> Preview:
    read = first_bytes if call.name == "head" else last_bytes
    if "-n" not in call:
        return read(match, _KILOBYTE)
    wanted, shown = parse_count(call.options["-n"]), read(match, MOST_PRINTED)
    if shown.is_binary:
        return shown
    lines = shown.text.encode().splitlines(keepends=True)  # as bytes, where only LF and CR end a line
    kept = b"".join(lines[:wanted] if call.name == "head" else lines[-wanted:])
    if len(lines) <= wanted and shown.shown < match.entry.size:
        shown = replace(shown, remark=f"showing only {shown.shown:,} bytes of these lines")
    return replace(shown, text=kept.decode(), shown=len(kept))


def decoded(match: Match, most: int) -> bytes | None:
    """At most the first `most` bytes of the file's text; `None` if it needs no decoding."""
    entry = match.entry
    file = InputFile(entry.location, entry.size, match.path, versions_of([entry])[0])
    try:
        with Source(file, TaskContext(limits=Limits(buffer=8 * _BLOCK))) as source:
            if source.kind == signatures.SEQUENCEFILE:
                return _first(_records(file), most)
            return _first(source.content(0, file.size, _BLOCK), most) if source.is_packed else None
    except TaskFailed as error:
        raise path_error(OSError, match.path, error.failure.reason) from None


def _first(blocks: Iterator[bytes], most: int) -> bytes:
    text = bytearray()
    while len(text) < most and (block := next(blocks, None)) is not None:
        text += block
    return bytes(text[:most])


def _records(file: InputFile) -> Iterator[bytes]:
    from mr_magics.formats.read.options import ReadOptions
    from mr_magics.formats.read.splits import FileSplit

    options = ReadOptions(format="sequencefile", encoding_errors="backslashreplace")
    for batch in FileSplit(file, options, 0, file.size).read(TaskContext()):
        for key, value in zip(batch.keys(), batch.values(), strict=True):
            yield f"{_as_java(key)}\t{_as_java(value)}\n".encode()


def _as_java(value: object) -> str:
    if value is None or isinstance(value, bool):
        return _JAVA_CONSTANTS[value]
    return value.hex(" ") if isinstance(value, bytes) else str(value)
