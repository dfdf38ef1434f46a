"""`%hadoop fs`: the file commands with Hadoop's layouts, messages and exit codes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.text import first_few, printable
from mr_magics.magics.hdfs import actions, layouts
from mr_magics.magics.hdfs.actions import warn
from mr_magics.magics.hdfs.printing import Printer
from mr_magics.magics.hdfs.syntax import COMMANDS, OLD_NAMES, Call, parse
from mr_magics.storage.commands.shell import Shell

FAILED, MISUSED = 1, 255

_USAGE = "Usage: hadoop fs [generic options]"


def run_fs(arguments: list[str]) -> int:
    """Runs the words after `hadoop fs`, and returns the exit code."""
    shell = Shell(settings.current())
    arguments = _after_generic_options(arguments, shell)
    word = arguments[0] if arguments else ""
    name = "help" if word == "-usage" else word.removeprefix("-")
    actual, *implied = OLD_NAMES.get(name, [name])
    if not word.startswith("-") or actual not in COMMANDS:
        return _unknown(mask(word, shell.settings))
    try:
        call = parse(actual, COMMANDS[actual], [*implied, *arguments[1:]])
    except UsageError as error:
        warn(mask(f"{word}: {error}\n{_USAGE} -{actual} {COMMANDS[actual].usage}", shell.settings))
        return MISUSED
    if implied:
        dash = "-" if name == "rmr" else ""  # as Hadoop prints it
        warn(f"{name}: DEPRECATED: Please use '{dash}{actual} {implied[0]}' instead.")
    return _run(name, shell, call)


def _run(name: str, shell: Shell, call: Call) -> int:
    answer = None
    try:
        with shell.attempt(" ".join(call.paths)):
            answer = _HANDLERS[call.name](shell, call)
    except UsageError as error:
        shell.errors.append(OSError(str(error)))
    for failure in shell.errors:
        warn(mask(f"{name}: {failure}", shell.settings))
    return FAILED if shell.errors or answer is False else 0


def _after_generic_options(arguments: list[str], shell: Shell) -> list[str]:
    """`-fs URL` and `-D fs.defaultFS=URL` set `default_fs` for this command."""
    while len(arguments) > 1 and (arguments[0] in ("-fs", "-conf") or arguments[0].startswith("-D")):
        option, *arguments = arguments
        value = option[2:] if option.startswith("-D") and option[2:] else arguments.pop(0)
        name, _, setting = ("fs.defaultFS", "", value) if option == "-fs" else value.partition("=")
        if name in ("fs.defaultFS", "fs.default.name"):
            shell.settings = replace(shell.settings, default_fs=None if setting == "file:///" else setting)
        else:
            warn(f"{name} has no effect here; stores are configured with storage_options")
    return arguments


def _unknown(word: str) -> int:
    if word:
        warn(f"{word}: Unknown command")
    if word in COMMANDS:
        warn(f"Did you mean -{word}?  This command begins with a dash.")
    warn("\n".join([_USAGE, *(f"\t[-{name} {COMMANDS[name].usage}]" for name in sorted(COMMANDS))]))
    return MISUSED


def _show(lines: Iterable[str]) -> None:
    print(printable("".join(f"{line}\n" for line in lines)), end="")


def _ls(shell: Shell, call: Call) -> None:
    listings = actions.ls(shell, call)
    if "-C" in call:
        _show(match.path for listing in listings for match in listing.items)
    else:
        _show(layouts.ls_lines(listings, human="-h" in call, counted="-R" not in call))


def _du(shell: Shell, call: Call) -> None:
    _show(layouts.du_lines(actions.du(shell, call), human="-h" in call, header="-v" in call))


def _count(shell: Shell, call: Call) -> None:
    usages = actions.du(shell, call)
    _show(layouts.count_lines(usages, human="-h" in call, header="-v" in call, quotas="-q" in call))


def _rm(shell: Shell, call: Call) -> None:
    removed = actions.rm(shell, call)
    _show(f"Deleted {one.path}" for one in removed)
    if trashed := [f"'{one.path}'" for one in removed if one.trashed]:
        warn(f"Moved: {first_few(trashed, 1)} to the system's trash")


def _help(shell: Shell, call: Call) -> None:
    for name in [name.lstrip("-") for name in call.paths] or sorted(COMMANDS):
        if name not in COMMANDS:
            raise UsageError(f"{name}: Unknown command")
        print(f"-{name} {COMMANDS[name].usage} :\n  {COMMANDS[name].summary}")


_HANDLERS: dict[str, Callable[[Shell, Call], bool | None]] = {
    **actions.ACTIONS,
    **dict.fromkeys(("cat", "text", "head", "tail"), lambda shell, call: Printer(warn).run(shell, call)),
    "ls": _ls,
    "du": _du,
    "count": _count,
    "df": lambda shell, call: _show(layouts.df_lines(actions.df(shell, call), human="-h" in call)),
    "test": actions.passes,
    "rm": _rm,
    "help": _help,
}
