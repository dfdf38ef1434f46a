"""`%hadoop`: a Hadoop command line, pasted unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from mr_magics.core import settings
from mr_magics.core.errors import UsageError, unknown_name
from mr_magics.core.secrets import masked_command
from mr_magics.magics.hadoop.fs import run_fs
from mr_magics.magics.hdfs.syntax import file_arguments
from mr_magics.magics.line import Word, as_text, refuse_empty_variables, texts
from mr_magics.storage.paths import find_resource
from mr_magics.version import __version__

if TYPE_CHECKING:
    from mr_magics.handle import Job


class CommandFailed(Exception):
    """A command has printed why it failed. This stops Run All, with one more line."""

    def __init__(self, command: str, exit_code: int) -> None:
        super().__init__(f"hadoop {command} exited with code {exit_code}")
        self.exit_code = exit_code

    def _render_traceback_(self) -> list[str]:
        return [f"CommandFailed: {self}"]


class _Unshown(str):
    """A value that has been printed already."""

    def _ipython_display_(self) -> None:
        pass


def run_hadoop(words: list[Word], line: str) -> object:
    """Runs the words after `hadoop`. `jar` returns its job, and `fs -test` its answer."""
    if words and words[0].value == "jar":
        return _jar(words[1:], f"%hadoop {masked_command(line)}")
    command, *rest = texts(words) or [""]
    if not command:
        raise UsageError(f"name a command: {', '.join(COMMANDS)}")
    if command not in _PLAIN_COMMANDS:
        raise unknown_name("command", command, COMMANDS)
    return _PLAIN_COMMANDS[command](file_arguments(words)[1:] if command in ("fs", "dfs") else rest)


def _fs(arguments: list[str]) -> bool | None:
    code = run_fs(arguments)
    if arguments[:1] == ["-test"] and code in (0, 1):  # "no" is an answer, not a failure
        return code == 0
    if code:
        raise CommandFailed("fs", code)
    return None


def _jar(words: list[Word], source: str) -> Job:
    if not words:
        raise UsageError("name a jar: hadoop jar JAR [CLASS] ARGUMENT..., or hadoop-streaming.jar OPTION...")
    jar, arguments = words[0], texts(words[1:])
    if _is_streaming(jar, arguments):
        from mr_magics.magics.hadoop.streaming import run_streaming

        return run_streaming(arguments, source)
    from mr_magics.magics.hadoop.java import run_jar

    paths = [word for word in words[1:] if "=" not in word.typed and word.empty_variables != [word.typed]]
    refuse_empty_variables(paths, "a program that deletes its old output could delete the wrong folder")
    return run_jar(as_text(jar.value, jar.typed), arguments, source)


def _is_streaming(jar: Word, arguments: list[str]) -> bool:
    """By its name; or, as in `hadoop jar $STREAM -input ...`, by its options, unless it is the user's jar.

    Tutorials name it under $HADOOP_HOME, which no one here has set.
    """
    if re.search(r"hadoop[^/]*streaming[^/]*$", jar.typed, re.IGNORECASE):
        return True
    if not {"-input", "-mapper", "-reducer"} & set(arguments) or not arguments[0].startswith("-"):
        return False
    try:
        return "streaming" in find_resource(as_text(jar.value, jar.typed), settings.current()).name.lower()
    except (OSError, UsageError):
        return True


def _job(arguments: list[str]) -> None:
    from mr_magics.magics.hadoop.job import run_job

    run_job(arguments)


def _classpath(arguments: list[str]) -> str:
    """It is returned too, for `!javac -cp {path}`."""
    from mr_magics.languages.java.build import hadoop_jars

    if arguments not in ([], ["--glob"]):
        raise UsageError("classpath takes no arguments")
    print(path := os.pathsep.join(hadoop_jars()))
    return _Unshown(path)


def _version(arguments: list[str]) -> None:
    print(f"mr-magics {__version__}, which takes Hadoop 3 command lines")


_PLAIN_COMMANDS: dict[str, Callable[[list[str]], object]] = {
    "fs": _fs,
    "dfs": _fs,
    "job": _job,
    "classpath": _classpath,
    "version": _version,
}
COMMANDS = sorted(["jar", *_PLAIN_COMMANDS])
