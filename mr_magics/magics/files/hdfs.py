"""`%hdfs`: Hadoop's file commands, with DataFrames for answers and exceptions for failures."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import replace

from mr_magics import settings
from mr_magics.errors import UsageError, shown_as, unknown_name
from mr_magics.magics.files import actions, frames, syntax
from mr_magics.magics.files.completion import completions
from mr_magics.magics.files.printing import Printer
from mr_magics.magics.files.syntax import Call, Command
from mr_magics.secrets import mask
from mr_magics.storage.commands.shell import Shell
from mr_magics.wording import and_more, printable

_MOST_LISTED = 20  # removed paths

COMMANDS = {
    **syntax.COMMANDS,
    "head": Command("[-n LINES] PATH", "Print the first kilobyte, or the first lines.", most=1),
    "tail": Command("[-n LINES] PATH", "Print the last kilobyte, or the last lines.", most=1),
    "put": Command(
        "[-f] [--to FOLDER] [LOCAL...] [PATH]",
        "Copy from the local disk, creating parents. -f replaces files. "
        "With no source, open a dialog that uploads from your browser into FOLDER.",
        least=0,
    ),
    "du": replace(syntax.COMMANDS["du"], usage="[-s] [-h] [PATH...]"),
    "count": replace(syntax.COMMANDS["count"], usage="[-h] [PATH...]", least=0),
    "browse": Command("[PATH]", "Open a file browser.", least=0, most=1),
}
_PATHS_HELP = """
A PATH is relative to default_fs (the notebook's folder, unless set with %mr config), or a URL:
  s3://BUCKET/path   abfs://CONTAINER@ACCOUNT/path   webhdfs://NAMENODE:9870/path   file:///path
It may hold * ? [a-z] {a,b} and **. LOCAL ignores default_fs."""


def run_hdfs(arguments: list[str]) -> object:
    """Runs one command, given as words. A failure is raised after the other paths have had their turn."""
    shell = Shell(settings.current())
    try:
        call = _parse(arguments)
        answer = None
        with shell.attempt(" ".join(call.paths)):
            answer = _HANDLERS[call.name](shell, call)
    except UsageError as error:
        raise UsageError(mask(str(error), shell.settings)) from None
    if shell.errors:
        raise _one_line(call.name, shell)
    return answer


def complete_hdfs(line: str) -> list[str]:
    """What the last word of `line` could become. The line may start with `%hdfs` or `%hadoop fs`."""
    return completions(line, COMMANDS)


def _parse(arguments: list[str]) -> Call:
    word, *rest = (arguments[1:] if arguments[:1] in (["dfs"], ["fs"]) else arguments) or ["help"]
    name, *implied = syntax.OLD_NAMES.get(word.lstrip("-"), [word.lstrip("-")])
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    if name == "help" or "--help" in rest:
        return Call("help", {}, rest if name == "help" else [name])
    try:
        return syntax.parse(name, COMMANDS[name], [*implied, *rest], lenient=True)
    except UsageError as error:
        raise UsageError(f"{name}: {error}; usage: %hdfs {name} {COMMANDS[name].usage}") from None


def _one_line(name: str, shell: Shell) -> OSError:
    first, *others = shell.errors
    message = "; ".join([f"{name}: {first}", *getattr(first, "__notes__", ())])
    if others:
        message += f" (and {len(others):,} more, such as {others[0]})"
    error = type(first)(printable(mask(message, shell.settings)))
    return shown_as(error, [f"{type(error).__name__}: {error}"])


def _help(shell: Shell, call: Call) -> None:
    for name in [name.lstrip("-") for name in call.paths] or COMMANDS:
        if name not in COMMANDS:
            raise unknown_name("command", name, COMMANDS)
        print(f"%hdfs {name} {COMMANDS[name].usage}")
        print(textwrap.fill(COMMANDS[name].summary, 100, initial_indent="    ", subsequent_indent="    "))
    print(_PATHS_HELP)


def _rm(shell: Shell, call: Call) -> None:
    removed = actions.rm(shell, call)
    for one in removed[:_MOST_LISTED]:
        print(printable(f"Moved {one.path} to the trash" if one.trashed else f"Deleted {one.path}"))
    if more := and_more(len(removed) - _MOST_LISTED):
        print(more)


def _put(shell: Shell, call: Call) -> object:
    folder = call.options.get("--to")
    if call.paths:
        paths = call.paths if folder is None else [*call.paths, folder and folder.rstrip("/") + "/"]
        return actions.ACTIONS["put"](shell, replace(call, paths=paths))
    from mr_magics.display.upload import upload

    upload(folder or ".", "-f" in call)
    return None


def _browse(shell: Shell, call: Call) -> None:
    from mr_magics.display.browser import browse

    browse(call.paths[0] if call.paths else ".")


def _print(shell: Shell, call: Call) -> None:
    Printer(lambda remark: print(printable(remark))).run(shell, call)


_HANDLERS: dict[str, Callable[[Shell, Call], object]] = {
    **actions.ACTIONS,
    **dict.fromkeys(("cat", "text", "head", "tail"), _print),
    "ls": lambda shell, call: frames.of_listings(actions.ls(shell, call), "-h" in call, "-C" in call),
    "du": lambda shell, call: frames.of_sizes(actions.du(shell, call), "-h" in call),
    "count": lambda shell, call: frames.of_counts(actions.du(shell, call), "-h" in call),
    "df": lambda shell, call: frames.of_spaces(actions.df(shell, call), "-h" in call),
    "test": actions.passes,
    "rm": _rm,
    "put": _put,
    "browse": _browse,
    "help": _help,
}
