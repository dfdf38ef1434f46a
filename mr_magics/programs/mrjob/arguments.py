"""Sorts a job's command line into what its tasks get and the files that must travel."""

from __future__ import annotations

import importlib
import os
import shlex
from collections.abc import Sequence
from typing import Any

from mr_magics.errors import UsageError, brief

_HONOURED = {"jobconf", "cmdenv", "upload_files", "upload_dirs"}
_HARMLESS = {"quiet", "verbose", "num_cores", "cat_output"}


def split_arguments(given: object) -> list[str]:
    if isinstance(given, list | tuple):
        return list(map(str, given))
    if not isinstance(given, str):
        raise UsageError(f"args is a command line or a list of its words, not {brief(given)}")
    lexer = shlex.shlex(given, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else lexer.escape
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(f"args: {error} in {given!r}") from None


def path_and_name(entry: str) -> tuple[str, str]:
    """From mrjob's `path` or `path#name`."""
    path, _, name = entry.partition("#")
    path = os.path.expanduser(os.path.expandvars(path))
    return path, name or os.path.basename(path.rstrip("/" + os.sep))


def task_arguments(job: Any, given: Sequence[str]) -> tuple[list[str], list[str]]:
    """The job's own options, and the `path#name` of each file that they name."""
    words: list[str] = []
    files: dict[str, str] = {}
    taken = {path_and_name(entry)[1] for entry in job.files()}
    parse = importlib.import_module("mrjob.options")._parse_raw_args
    for dest, option, values in parse(job.arg_parser, given):
        if dest in job._file_arg_dests:
            path, name = path_and_name(values[0])
            name = f"{len(words)}-{name}" if name in files or name in taken else name
            files[name] = path
            words += [option, name]
        elif dest in job._passthru_arg_dests:
            joined = option and len(values) == 1 and values[0].startswith("-")
            words += [f"{option}={values[0]}"] if joined else [*filter(None, [option]), *values]
        elif option or values:
            _refuse_unless_harmless(dest, option, values)
    return words, [f"{path}#{name}" for name, path in files.items()]


def _refuse_unless_harmless(dest: str, option: str | None, values: Sequence[str]) -> None:
    if not option:
        raise UsageError(f"args: {values[0]!r} is no option of the job; inputs do not go in args")
    local = dest == "runner" and values[0] in ("inline", "local")
    if not (local or option == "--no-conf" or dest in _HONOURED | _HARMLESS):
        raise UsageError(
            f"args: {option} is for mrjob's runners, which are not used here; remove it, "
            "or if it is the job's own, define it with add_passthru_arg"
        )
