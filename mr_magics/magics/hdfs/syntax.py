"""The file commands and their options, for `%hdfs` and `%hadoop fs` alike."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mr_magics.core.errors import UsageError
from mr_magics.magics.line import Word, refuse_empty_variables, texts

_OPTION = re.compile(r"\[(--?[\w-]+)( [A-Z]+)?\]")
_SHELL_SYNTAX = re.compile(r"[|#<].*|[12&]?>.*|&&?|.*;")


@dataclass(frozen=True)
class FileCommand:
    """The options are read from `usage`: `[-f]` is a flag, and `[-n LINES]` takes a value."""

    usage: str
    summary: str
    least: int = 1
    most: int | None = None

    @property
    def options(self) -> dict[str, bool]:
        """Whether each takes a value."""
        return {option: bool(value) for option, value in _OPTION.findall(self.usage)}


_PUT = FileCommand("[-f] LOCAL... [PATH]", "Copy from the local disk, creating parents. -f replaces files.")
_GET = FileCommand("[-f] PATH... [LOCAL]", "Copy to the local disk. -f replaces files.")

COMMANDS = {
    "ls": FileCommand(
        "[-R] [-h] [-d] [-t] [-S] [-r] [-C] [PATH...]",
        "List. -R all levels, -h sizes like 1.4 M, -d a folder itself, -t newest first, -S largest first, "
        "-r reversed, -C paths only.",
        least=0,
    ),
    "cat": FileCommand("PATH...", "Print files. A huge or binary file is cut short."),
    "text": FileCommand("PATH...", "Like cat, but decodes compressed files and SequenceFiles."),
    "head": FileCommand("PATH", "Print the first kilobyte.", most=1),
    "tail": FileCommand("PATH", "Print the last kilobyte.", most=1),
    "mkdir": FileCommand("[-p] PATH...", "Create folders and their parents. -p accepts one that exists."),
    "put": _PUT,
    "copyFromLocal": _PUT,
    "moveFromLocal": FileCommand("[-f] LOCAL... PATH", "Like put, then remove the local files.", least=2),
    "get": _GET,
    "copyToLocal": _GET,
    "getmerge": FileCommand(
        "[-f] [-nl] [-skip-empty-file] PATH... LOCAL",
        "Join a folder's files into one local file. -nl adds a line break after each.",
        least=2,
    ),
    "cp": FileCommand("[-f] PATH... PATH", "Copy, also between stores. -f replaces files.", least=2),
    "mv": FileCommand("[-f] PATH... PATH", "Move, also between stores. -f replaces a file.", least=2),
    "rm": FileCommand(
        "[-r] [-R] [-f] [-skipTrash] PATH...",
        "Remove. -r folders too, -f accepts a missing path. Local and HDFS files go to the trash, unless "
        "-skipTrash; those on S3, Azure and GCS are deleted for good.",
    ),
    "rmdir": FileCommand("[--ignore-fail-on-non-empty] PATH...", "Remove empty folders."),
    "du": FileCommand(
        "[-s] [-h] [-v] [PATH...]", "Bytes under each entry of a folder. -s one total.", least=0
    ),
    "df": FileCommand("[-h] [PATH...]", "Capacity, used and free bytes of a store.", least=0),
    "count": FileCommand("[-h] [-v] [-q] PATH...", "Count the folders, files and bytes under a path."),
    "stat": FileCommand(
        "[FORMAT] PATH...",
        "Print %n name, %b size, %F type, %y time (UTC), %Y milliseconds, %u owner, %g group, "
        "%a or %A permissions, %r replicas. The default is %y.",
    ),
    "test": FileCommand(
        "[-e] [-d] [-f] [-s] [-z] PATH",
        "Whether it exists (-e), is a folder (-d), a file (-f), not empty (-s) or empty (-z).",
        most=1,
    ),
    "touchz": FileCommand("PATH...", "Create empty files."),
    "help": FileCommand("[COMMAND...]", "Describe the commands.", least=0),
}
OLD_NAMES = {"lsr": ["ls", "-R"], "rmr": ["rm", "-r"], "dus": ["du", "-s"]}
_REMOVING = ("rm", "rmr", "rmdir", "mv", "moveFromLocal")


def file_arguments(words: list[Word]) -> list[str]:
    """The words as text. A command that removes or replaces files is given no empty variable."""
    arguments = texts(words)
    name = next((name for word in arguments if (name := word.lstrip("-")) in COMMANDS | OLD_NAMES), "")
    replaces = name != "test" and any(re.fullmatch("-f+", word) for word in arguments)
    if name in _REMOVING or replaces:
        refuse_empty_variables(words, f"{name} could destroy the wrong files")
    return arguments


@dataclass(frozen=True)
class Call:
    name: str
    options: dict[str, str]
    paths: list[str]

    def __contains__(self, option: str) -> bool:
        return option in self.options


def parse(name: str, command: FileCommand, arguments: list[str], *, lenient: bool = False) -> Call:
    """Hadoop's options come first and stand alone. `lenient` also takes them later, and joined as in -rf."""
    known, options, paths = command.options, {}, list[str]()
    words = iter(arguments)
    for word in words:
        letters = [f"-{letter}" for letter in word[1:]]
        if word == "--":
            paths += words
        elif _SHELL_SYNTAX.fullmatch(word):  # else `rm a > log` would remove the log
            raise UsageError(
                f"'{word}' is shell syntax, and no shell runs here: give one command to a line, "
                "with no pipe or redirection (for a file of that name, put -- before it)"
            )
        elif not word.startswith("-") or word == "-" or (paths and not lenient):
            paths.append(word)
        elif word in known:
            options[word] = next(words, "") if known[word] else ""
        elif lenient and all(known.get(letter) is False for letter in letters):
            options.update(dict.fromkeys(letters, ""))
        else:
            raise UsageError(f"Illegal option {word}")
    if len(paths) < command.least:
        raise UsageError(f"Not enough arguments: expected {command.least} but got {len(paths)}")
    if command.most is not None and len(paths) > command.most:
        raise UsageError(f"Too many arguments: expected {command.most} but got {len(paths)}")
    if name == "test" and len(options) != 1:
        raise UsageError("Only one test flag is allowed" if options else "No test flag given")
    return Call(name, options, paths)
