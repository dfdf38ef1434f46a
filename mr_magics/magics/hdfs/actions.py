"""The file commands that `%hdfs` and `%hadoop fs` carry out in the same way."""

from __future__ import annotations

import sys
from collections.abc import Callable

from mr_magics.core.text import printable
from mr_magics.magics.hdfs.layouts import size_text, stat_line
from mr_magics.magics.hdfs.syntax import Call
from mr_magics.storage.commands import ls as looking
from mr_magics.storage.commands import mkdir
from mr_magics.storage.commands import rm as removing
from mr_magics.storage.commands.cp import Copier, TransferProgress
from mr_magics.storage.commands.shell import Shell


class ProgressLine:
    """One line that rewrites itself. A quick copy never shows it."""

    def __init__(self) -> None:
        self._width = 0

    def __call__(self, progress: TransferProgress) -> None:
        line = f"Copied {size_text(progress.bytes_done)} of {size_text(progress.bytes)}"
        if progress.bytes:
            line += f" ({100 * progress.bytes_done // progress.bytes}%)"
        if progress.files > 1:
            line += f", {progress.files_done:,} of {progress.files:,} files"
        self._width = max(self._width, len(line))
        print("\r" + line.ljust(self._width), end="", flush=True)

    def end(self) -> None:
        if self._width:
            print()


def _copy(shell: Shell, call: Call) -> None:
    puts = call.name in ("put", "copyFromLocal", "moveFromLocal")
    gets = call.name in ("get", "copyToLocal", "getmerge")
    *sources, destination = call.paths if call.paths[1:] else [*call.paths, "."]
    line = ProgressLine()
    copier = Copier(shell, line, "-f" in call, from_outside=puts, to_outside=gets, parents=puts)
    try:
        if call.name == "getmerge":
            copier.merge(sources, destination, newlines="-nl" in call, skip_empty="-skip-empty-file" in call)
        elif call.name in ("mv", "moveFromLocal"):
            copier.move(sources, destination)
        else:
            copier.copy(sources, destination)
    finally:
        line.end()


def _stat(shell: Shell, call: Call) -> None:
    has_layout = "%" in call.paths[0] and len(call.paths) > 1
    layout, *paths = call.paths if has_layout else ["%y", *call.paths]
    for match in shell.expand(paths):
        print(printable(stat_line(layout, match.entry)))


ACTIONS: dict[str, Callable[[Shell, Call], None]] = {
    **dict.fromkeys(("put", "copyFromLocal", "moveFromLocal", "get", "copyToLocal"), _copy),
    **dict.fromkeys(("getmerge", "cp", "mv"), _copy),
    "mkdir": lambda shell, call: mkdir.mkdir(shell, call.paths, exist_ok="-p" in call),
    "touchz": lambda shell, call: mkdir.touchz(shell, call.paths),
    "rmdir": lambda shell, call: removing.rmdir(shell, call.paths, ignore_non_empty=bool(call.options)),
    "stat": _stat,
}


def ls(shell: Shell, call: Call) -> list[looking.Listing]:
    return looking.ls(
        shell,
        call.paths or ["."],
        recursive="-R" in call,
        folders_as_files="-d" in call,
        order="time" if "-t" in call else "size" if "-S" in call else "name",
        reverse="-r" in call,
    )


def du(shell: Shell, call: Call) -> list[looking.Usage]:
    return looking.du(shell, call.paths or ["."], summary="-s" in call or call.name == "count")


def df(shell: Shell, call: Call) -> list[looking.Space]:
    return looking.df(shell, call.paths or ["."])


def rm(shell: Shell, call: Call) -> list[removing.Removed]:
    recursive = "-r" in call or "-R" in call
    return removing.rm(
        shell, call.paths, recursive=recursive, force="-f" in call, skip_trash="-skipTrash" in call
    )


def passes(shell: Shell, call: Call) -> bool:
    (option,) = call.options
    return looking.passes(shell, call.paths[0], option.lstrip("-"))


def warn(line: str) -> None:
    sys.stdout.flush()
    print(printable(line), file=sys.stderr, flush=True)
