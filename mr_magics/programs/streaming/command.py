"""From a command as it was typed to the arguments that start it. The user's files are never changed."""

from __future__ import annotations

import codecs
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mr_magics.errors import UsageError

_BY_SUFFIX = {
    ".py": ["python3"],
    ".sh": ["sh"],
    ".awk": ["awk", "-f"],
    ".pl": ["perl"],
    ".rb": ["ruby"],
    ".r": ["Rscript"],
    ".js": ["node"],
}
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_HEAD = 1024


def split_command(command: str) -> list[str]:
    """At spaces, outside quotes. As in Hadoop, nothing else is special."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        words = list(lexer)
    except ValueError:
        raise UsageError(f"the command {command!r} has a quote that is never closed") from None
    if not words:
        raise UsageError("a command is empty; name a program")
    return [_anchored(word) for word in words]


def _anchored(word: str) -> str:
    """A file outside the notebook's folder is found from any working folder."""
    path = os.path.abspath(os.path.expanduser(word))
    return path if word.startswith(("~/", "../")) and os.path.isfile(path) else word


def locate_program(name: str, search_path: str | None) -> str:
    """In the working folder, else on the PATH."""
    if os.path.isfile(name):
        return os.path.abspath(name)
    if found := _installed(name, search_path):
        return found
    raise UsageError(
        f"there is no program {name!r} in the working folder or on the PATH; ship it with -files"
    )


def _installed(name: str, search_path: str | None) -> str | None:
    stand_in = sys.executable if name in ("python", "python3") else None
    return shutil.which(name, path=search_path) or stand_in


def arguments_for(words: Sequence[str], search_path: str | None, scratch: str) -> list[str]:
    """A script is given to its interpreter, so it needs no run bit. Mended copies go into `scratch`."""
    program = locate_program(words[0], search_path)
    launch = _launch(program, search_path, scratch) if os.path.isfile(words[0]) else [program]
    arguments = [*launch, *words[1:]]
    if Path(arguments[0]).stem in _SHELLS and "-c" not in arguments:
        script = next((i for i, word in enumerate(arguments) if i and os.path.isfile(word)), None)
        if script:
            arguments[script] = _with_unix_lines(arguments[script], scratch)
    return arguments


def _launch(program: str, search_path: str | None, scratch: str) -> list[str]:
    with open(program, "rb") as stream:
        head = stream.read(_HEAD).removeprefix(codecs.BOM_UTF8)
    if b"\0" in head and not head.startswith(b"#!"):
        return _launch_binary(program, head, search_path, scratch)
    if head.startswith(b"#!"):
        interpreter = os.fsdecode(head[2:].splitlines()[0]).split() if head[2:] else []
    else:
        interpreter = _BY_SUFFIX.get(Path(program).suffix.lower(), ["sh"])
    if interpreter and Path(interpreter[0]).name == "env" and not any("=" in word for word in interpreter):
        interpreter = [word for word in interpreter[1:] if word != "-S"]
    name, *options = interpreter or ["sh"]
    return [_interpreter(name, program, search_path), *options, program]


def _launch_binary(program: str, head: bytes, search_path: str | None, scratch: str) -> list[str]:
    if sys.platform != "win32" and head.startswith(b"MZ"):  # .NET
        return [_interpreter("dotnet" if program.endswith(".dll") else "mono", program, search_path), program]
    if os.access(program, os.X_OK):
        return [program]
    copy = shutil.copyfile(program, _place_for(program, scratch))
    os.chmod(copy, 0o700)
    return [copy]


def _interpreter(name: str, program: str, search_path: str | None) -> str:
    if found := _installed(name, search_path) or _installed(os.path.basename(name), search_path):
        return found
    raise UsageError(
        f"{os.path.basename(program)} needs {name}, which is not installed; "
        "install it, or put another interpreter before the file's name"
    )


def _with_unix_lines(script: str, scratch: str) -> str:
    """A shell takes the CR of a Windows line end for part of a word."""
    saved = Path(script).read_bytes()
    mended = saved.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if mended == saved:
        return script
    Path(copy := _place_for(script, scratch)).write_bytes(mended)
    return copy


def _place_for(file: str, scratch: str) -> str:
    return os.path.join(tempfile.mkdtemp(dir=scratch), os.path.basename(file))
