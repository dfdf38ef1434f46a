"""A Streaming command as a child process: from the words that were typed to the lines that it prints."""

from __future__ import annotations

import codecs
import contextlib
import os
import queue
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from mr_magics.core.errors import Failure, UsageError
from mr_magics.core.processes import ProcessGroup, how_it_ended
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.lines import whole_lines
from mr_magics.formats.read.options import FileRange
from mr_magics.languages.hadoop import Reporter, as_variables, task_properties
from mr_magics.languages.streaming.records import LineFormat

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


BLOCK = 1 << 19
_POLL_SECONDS = 0.05

Handler = Callable[[bytes], None]


class StreamingCommandFailed(Exception):
    """As in Hadoop, the task is tried again."""


@dataclass(frozen=True)
class Command:
    role: str
    text: str
    words: Sequence[str]
    output: LineFormat
    properties: Mapping[str, str] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    must_succeed: bool = True
    reporter_prefix: str = "reporter:"

    def run(
        self,
        blocks: Iterator[bytes],
        take: Handler,
        task: TaskContext,
        split: FileRange | None = None,
    ) -> None:
        """Give it these lines, and `take` the lines that it prints."""
        reporter = Reporter(self.reporter_prefix, task)
        with (
            tempfile.TemporaryDirectory(dir=task.temp_folder, ignore_cleanup_errors=True) as scratch,
            self._start(task, split, scratch) as group,
        ):
            exchange = Exchange(group, task)
            code = exchange.run(blocks, take, reporter.add)
        stderr, subject = reporter.finish(), f"the {self.role} `{self.text}`"
        if code and self.must_succeed:
            told = f". Its stderr ends:\n{stderr}" if stderr else ", and printed nothing on stderr"
            raise StreamingCommandFailed(f"{subject} {how_it_ended(code)}{told}")
        if code:
            task.log.write(f"Allowed: {subject} {how_it_ended(code)}\n")
        if exchange.stopped_reading:
            task.log.write(f"Note: {subject} ended before it had read all of its input\n")
            for _ in blocks:  # so that they are counted
                task.check()

    def _start(self, task: TaskContext, split: FileRange | None, scratch: str) -> ProcessGroup:
        number = split.number if split and split.options.raw else task.index
        properties = as_variables({**self.properties, **task_properties(task, number, split, "file:")})
        # Set for a kernel's own messages, it would cost a script a system call for each line that it prints.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        environment = {**inherited, **properties, "TMPDIR": scratch, **self.variables}
        pipe = subprocess.PIPE
        try:
            arguments = arguments_for(self.words, environment.get("PATH"), scratch)
            return ProcessGroup(arguments, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        except (UsageError, OSError) as error:
            raise task.fail(Failure(f"`{self.text}` cannot start: {error}", self.role)) from None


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
    found = shutil.which(name, path=search_path)
    # On Windows, a Python in WindowsApps is mostly a stub that opens the Store.
    is_missing = not found or Path(found).parent.name == "WindowsApps"
    return sys.executable if name in ("python", "python3") and is_missing else found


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


def _widen(pipe: IO[bytes]) -> None:
    """So that the command and the task take turns less often."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # the user's pipes have had their share of memory
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, BLOCK)


class Exchange:
    def __init__(self, group: ProcessGroup, task: TaskContext) -> None:
        self.stopped_reading = False
        self._group, self._task = group, task
        self._calls: queue.Queue[Callable[[], None]] = queue.Queue(2)  # from the threads
        self._to_write: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._open_pipes = 3
        self._over = False

    def run(self, blocks: Iterator[bytes], on_lines: Handler, on_stderr: Handler) -> int:
        """Returns the exit code. `on_lines` gets whole lines of stdout."""
        process = self._group.process
        try:
            self._serve(process.stdin, partial(self._write, blocks))
            self._serve(process.stdout, partial(self._read_lines, on_lines))
            self._serve(process.stderr, partial(self._read_stderr, on_stderr))
            while self._open_pipes:
                self._task.check()
                if process.poll():  # what it leaves behind may hold the pipes open
                    self._group.end()
                self._next_call()()
            return self._exit_code()
        finally:
            self._over = True
            self._to_write.put(None)

    def _next_call(self) -> Callable[[], None]:
        try:
            return self._calls.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return lambda: None

    def _exit_code(self) -> int:
        while True:
            self._task.check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._group.process.wait(_POLL_SECONDS)

    def _serve(self, pipe: IO[bytes] | None, work: Callable[[IO[bytes]], None]) -> None:
        assert pipe
        _widen(pipe)

        def closed() -> None:
            self._open_pipes -= 1

        def fail(error: Exception) -> None:
            raise error

        def serve() -> None:
            try:
                with contextlib.suppress(BrokenPipeError), pipe:
                    work(pipe)
            except Exception as error:
                self._post(partial(fail, error))
            self._post(closed)

        threading.Thread(target=serve, name="mr-magics-pipe", daemon=True).start()

    def _post(self, call: Callable[[], None]) -> None:
        while not self._over:
            with contextlib.suppress(queue.Full):
                return self._calls.put(call, timeout=_POLL_SECONDS)
        return None

    def _write(self, blocks: Iterator[bytes], stdin: IO[bytes]) -> None:
        def ask() -> None:
            self._post(lambda: self._to_write.put(next(blocks, None)))

        ask()
        while (block := self._to_write.get()) is not None:
            ask()  # so that the next block is made while this one is read
            try:
                stdin.write(block)
                stdin.flush()
            except OSError:  # Windows has its own name for a broken pipe
                self.stopped_reading = True
                with contextlib.suppress(OSError):
                    stdin.close()
                return

    def _read_lines(self, handle: Handler, stdout: IO[bytes]) -> None:
        def refuse() -> None:
            raise self._task.fail(Failure(self._task.limits.too_large("a line of the command's output")))

        for lines in whole_lines(iter(partial(stdout.read, BLOCK), b""), self._task.limits.record):
            self._post(refuse if lines is None else partial(handle, lines))

    def _read_stderr(self, handle: Handler, stderr: IO[bytes]) -> None:
        for data in iter(partial(stderr.read1, BLOCK), b""):  # type: ignore[attr-defined]
            self._post(partial(handle, data))
