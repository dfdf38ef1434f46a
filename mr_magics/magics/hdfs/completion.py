"""Tab completion of file commands, their options and their paths."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile, islice

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.magics.hdfs.syntax import FileCommand
from mr_magics.storage.backends import store_of
from mr_magics.storage.commands.shell import Shell

_MOST, _MOST_FOLDERS = 1000, 20
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_PREFIXES = ("%hdfs", "hdfs", "%hadoop", "hadoop", "dfs", "fs")


def completions(line: str, commands: Mapping[str, FileCommand]) -> list[str]:
    """Each is a whole word, quoted if it needs to be. A folder ends in a slash."""
    *before, last = _WORD.findall(line + "\0")  # the mark makes a word of nothing typed yet
    before, typed = list(dropwhile(_PREFIXES.__contains__, before)), last.removesuffix("\0")
    name = before[0].lstrip("-") if before else "help"
    if name == "help":
        dash = "-" if typed.startswith("-") or ("hadoop" in line and not before) else ""
        return sorted(dash + command for command in commands if (dash + command).startswith(typed))
    if name not in commands:
        return []
    if typed.startswith("-"):
        return sorted(option for option in commands[name].options if option.startswith(typed))
    is_first = all(word.startswith("-") for word in before[1:])
    paths = re.findall("LOCAL|PATH", commands[name].usage) or ["PATH"]
    return _paths(re.sub("[\"']", "", typed), local=paths[0 if is_first else -1] == "LOCAL")


def _paths(typed: str, *, local: bool) -> list[str]:
    """A glob before the last name stays as it was typed."""
    folder, slash, start = typed.rpartition("/")
    shell = Shell(settings.current())
    with suppress(OSError, UsageError):  # Tab is no place for an error
        folders = [match.entry for match in shell.glob(folder + slash or ".", outside=local)]
        found = {
            folder + slash + entry.listed_name: None
            for place in [entry.location for entry in folders if entry.is_folder][:_MOST_FOLDERS]
            for entry in store_of(place).children(place)
            if entry.name.startswith(start) and (start or not entry.name.startswith("."))
        }
        return [_quoted(path) for path in islice(found, _MOST)]
    return []


def _quoted(path: str) -> str:
    if "'" in path:
        return f'"{path}"'
    return f"'{path}'" if re.search(r'[\s"$]', path) else path
