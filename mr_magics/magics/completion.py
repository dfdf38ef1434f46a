"""Tab completion on the line of each magic."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from IPython.core.completer import Completion

from mr_magics.core import settings
from mr_magics.core.snapshot import is_of_this_kernel, job_number
from mr_magics.magics.mapreduce.options import OPTIONS, spelled

_MAGIC = re.compile(r"\s*(?:\w+\s*=\s*)?%%?(mapreduce|hdfs|hadoop|mr) +(.*)")
_LAST_WORD = re.compile(r"""(?:(?:"[^"]*"|'[^']*'|[^\s"'])*\s)*(.*)""")
_MOST_JOBS = 50


def add_completion(shell: Any) -> None:
    """It goes in front of IPython's completer. A matcher could not keep Python's names off a magic's line."""
    completer = shell.Completer
    in_cell, in_line = type(completer).completions, type(completer).complete

    def completions(text: str, offset: int) -> Iterable[Completion]:
        if found := _complete(text[:offset].rpartition("\n")[2]):
            typed, words = found
            return (Completion(offset - len(typed), offset, word, type="param") for word in words)
        return in_cell(completer, text, offset)  # type: ignore[no-any-return]

    def complete(
        text: str | None = None, line_buffer: str | None = None, cursor_pos: int | None = None
    ) -> Any:
        found = _complete((line_buffer or text or "")[:cursor_pos])
        return found or in_line(completer, text, line_buffer, cursor_pos)

    completer.completions, completer.complete = completions, complete


def _complete(line: str) -> tuple[str, list[str]] | None:
    """The word before the cursor and what it could become, if that is for us to say."""
    magic = _MAGIC.fullmatch(line)
    last = magic and _LAST_WORD.fullmatch(magic[2])
    if not magic or not last or re.search(r"\$\{?\w*$", last[1]):
        return None
    typed, before = last[1], magic[2][: last.start(1)].split()
    return typed, _candidates(magic[1], magic[2], before, typed)


def _candidates(magic: str, line: str, before: list[str], typed: str) -> list[str]:
    from mr_magics.magics import console
    from mr_magics.magics.hadoop import command as hadoop
    from mr_magics.magics.hdfs.command import complete_hdfs
    from mr_magics.magics.mapreduce.request import CHOICES

    words: Iterable[str]
    if magic == "hdfs" or (magic == "hadoop" and before[:1] in (["fs"], ["dfs"])):
        return complete_hdfs(f"%{magic} {line}")
    if magic in ("mr", "hadoop") and not before:
        words = console.COMMANDS if magic == "mr" else sorted(hadoop.COMMANDS)
    elif magic == "mr":
        words = _console_arguments(before, typed)
    elif magic == "mapreduce" and typed.startswith("-"):
        words = map(spelled, OPTIONS)
    elif before and before[-1] in CHOICES:
        words = CHOICES[before[-1]]
    else:
        return complete_hdfs(f"ls {typed}")
    return [word for word in words if word.startswith(typed)]


def _console_arguments(before: list[str], typed: str) -> list[str]:
    from mr_magics import history

    if before[0] == "config":
        return [f"{name}=" for name in settings.NAMES]
    if before[1:] or before[0] == "help":
        return []
    if action := {"cluster": "restart", "cache": "clear"}.get(before[0]):
        return [action]
    ids = [entry.id for entry in history.entries() if before[0] != "kill" or entry.state == "running"]
    if typed.startswith("j"):
        return [job_id for job_id in ids if job_id.startswith(typed)][:_MOST_JOBS]
    return [job_number(job_id) for job_id in ids if is_of_this_kernel(job_id)][:_MOST_JOBS]
