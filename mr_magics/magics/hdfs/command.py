"""`%hdfs`: Hadoop's file commands, with DataFrames for answers and exceptions for failures."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from mr_magics.core import settings
from mr_magics.core.errors import UsageError, shown_as, unknown_name
from mr_magics.core.secrets import mask
from mr_magics.core.text import and_more, printable
from mr_magics.display import live
from mr_magics.magics.hdfs import actions, syntax
from mr_magics.magics.hdfs.completion import completions
from mr_magics.magics.hdfs.layouts import permissions, size_text
from mr_magics.magics.hdfs.printing import Printer
from mr_magics.magics.hdfs.syntax import Call, FileCommand
from mr_magics.storage.commands.ls import Listing, Space, Usage
from mr_magics.storage.commands.shell import Shell

if TYPE_CHECKING:
    import pandas as pd


Column = tuple[Sequence[Any], str]  # the values and their dtype

_MOST_LISTED = 20  # removed paths
_LISTINGS = ("ls", "du", "count", "df")

COMMANDS = {
    **syntax.COMMANDS,
    "head": FileCommand("[-n LINES] PATH", "Print the first kilobyte, or the first lines.", most=1),
    "tail": FileCommand("[-n LINES] PATH", "Print the last kilobyte, or the last lines.", most=1),
    "put": FileCommand(
        "[-f] [--to FOLDER] [LOCAL...] [PATH]",
        "Copy from the local disk, creating parents. -f replaces files. "
        "With no source, open a dialog that uploads from your browser into FOLDER.",
        least=0,
    ),
    "du": replace(syntax.COMMANDS["du"], usage="[-s] [-h] [PATH...]"),
    "count": replace(syntax.COMMANDS["count"], usage="[-h] [PATH...]", least=0),
    "browse": FileCommand("[PATH]", "Open a file browser.", least=0, most=1),
}
_PATHS_HELP = """
A PATH is relative to default_fs (the notebook's folder, unless set with %mr config), or a URL:
  s3://BUCKET/path   abfs://CONTAINER@ACCOUNT/path   webhdfs://NAMENODE:9870/path   file:///path
It may hold * ? [a-z] {a,b} and **. LOCAL ignores default_fs."""


def run_hdfs(arguments: list[str], *, shows: bool = False) -> object:
    """Runs one command, given as words. A failure is raised after the other paths have had their turn.

    With `shows`, a listing is displayed, and not only returned.
    """
    shell = Shell(settings.current())
    try:
        call = _parse(arguments)
        answer: Any = None
        with shell.attempt(" ".join(call.paths)):
            answer = _HANDLERS[call.name](shell, call)
    except UsageError as error:
        raise UsageError(mask(str(error), shell.settings)) from None
    if call.name in _LISTINGS and answer is not None:
        from mr_magics.display.files.listing import as_listing

        as_listing(answer, show_now=not answer.empty if shell.errors else shows)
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
    from mr_magics.display.files.upload import UploadDialog

    live.show(UploadDialog(folder or ".", overwrite="-f" in call))
    return None


def _browse(shell: Shell, call: Call) -> None:
    from mr_magics.display.files.browser import Browser

    live.show(Browser(call.paths[0] if call.paths else "."))


def _print(shell: Shell, call: Call) -> None:
    Printer(lambda remark: print(printable(remark))).run(shell, call)


_HANDLERS: dict[str, Callable[[Shell, Call], object]] = {
    **actions.ACTIONS,
    **dict.fromkeys(("cat", "text", "head", "tail"), _print),
    "ls": lambda shell, call: _of_listings(actions.ls(shell, call), "-h" in call, "-C" in call),
    "du": lambda shell, call: _of_sizes(actions.du(shell, call), "-h" in call),
    "count": lambda shell, call: _of_counts(actions.du(shell, call), "-h" in call),
    "df": lambda shell, call: _of_spaces(actions.df(shell, call), "-h" in call),
    "test": actions.passes,
    "rm": _rm,
    "put": _put,
    "browse": _browse,
    "help": _help,
}


# Answers as DataFrames


def _of_listings(listings: list[Listing], human: bool, paths_only: bool) -> pd.DataFrame:
    matches = [match for listing in listings for match in listing.items]
    entries, paths = [match.entry for match in matches], _text([match.path for match in matches])
    if paths_only:
        return _frame(path=paths)
    times = [None if at.modified is None else datetime.fromtimestamp(int(at.modified)) for at in entries]
    return _frame(
        path=paths,
        type=_text([entry.kind for entry in entries]),
        size=_sizes([0 if entry.is_folder else entry.size for entry in entries], human),
        modified=(times, "datetime64[s]"),
        permissions=_text(["" if entry.permissions is None else permissions(entry) for entry in entries]),
        owner=_text([entry.owner for entry in entries]),
        group=_text([entry.group for entry in entries]),
    )


def _of_sizes(usages: list[Usage], human: bool) -> pd.DataFrame:
    return _of_counts(usages, human)[["path", "size"]]


def _of_counts(usages: list[Usage], human: bool) -> pd.DataFrame:
    return _frame(
        path=_text([usage.path for usage in usages]),
        directories=([usage.folders for usage in usages], "int64"),
        files=([usage.files for usage in usages], "int64"),
        size=_sizes([usage.size for usage in usages], human),
    )


def _of_spaces(spaces: list[Space], human: bool) -> pd.DataFrame:
    return _frame(
        filesystem=_text([space.store for space in spaces]),
        size=_sizes([space.capacity for space in spaces], human),
        used=_sizes([space.used for space in spaces], human),
        available=_sizes([space.available for space in spaces], human),
    )


def _text(values: list[str]) -> Column:
    return [printable(value) for value in values], "str"


def _sizes(sizes: Sequence[int | None], human: bool) -> Column:
    if human:
        return _text(["" if size is None else size_text(size) for size in sizes])
    return sizes, "Int64" if None in sizes else "int64"


def _frame(**columns: Column) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, (values, dtype) in columns.items()})
