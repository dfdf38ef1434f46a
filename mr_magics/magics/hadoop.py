"""`%hadoop`: a Hadoop command line, pasted unchanged."""

from __future__ import annotations

from collections.abc import Callable

from mr_magics.errors import UsageError, unknown_name
from mr_magics.magics.hadoop_fs import run_fs


class CommandFailed(Exception):
    """A command has printed why it failed. This stops Run All, with one more line."""

    def __init__(self, command: str, exit_code: int) -> None:
        super().__init__(f"hadoop {command} exited with code {exit_code}")
        self.exit_code = exit_code

    def _render_traceback_(self) -> list[str]:
        return [f"CommandFailed: {self}"]


def run_hadoop(arguments: list[str]) -> object:
    """Runs the words after `hadoop`. `jar` returns its job, and `fs -test` its answer."""
    if not arguments:
        raise UsageError(f"name a command: {', '.join(_COMMANDS)}")
    command, *rest = arguments
    if command not in _COMMANDS:
        raise unknown_name("command", command, _COMMANDS)
    return _COMMANDS[command](rest)


def _fs(arguments: list[str]) -> bool | None:
    code = run_fs(arguments)
    if arguments[:1] == ["-test"] and code in (0, 1):  # "no" is an answer, not a failure
        return code == 0
    if code:
        raise CommandFailed("fs", code)
    return None


_COMMANDS: dict[str, Callable[[list[str]], object]] = {"fs": _fs, "dfs": _fs}
