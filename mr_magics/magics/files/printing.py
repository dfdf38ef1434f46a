"""cat, text, head and tail: file content in a cell, never more than a browser can bear."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from mr_magics.magics.files.decoding import decoded
from mr_magics.magics.files.syntax import Call
from mr_magics.settings import parse_count
from mr_magics.storage.commands.preview import Preview, first_bytes, last_bytes, preview, require_file
from mr_magics.storage.commands.shell import Shell
from mr_magics.storage.globs import Match

MOST_PRINTED = 500_000  # bytes, by one command

_KILOBYTE = 1024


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
