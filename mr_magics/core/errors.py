"""What can go wrong. An error says where, what, and what to do next."""

from __future__ import annotations

import difflib
import functools
import importlib
import linecache
import os
import pickle
import reprlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import ModuleType
from typing import Any, TypeVar

from mr_magics.core.secrets import LONGEST, safe_end, safe_start

Error = TypeVar("Error", bound=BaseException)


class _Brief(reprlib.Repr):
    def __init__(self, longest: int, most_items: int) -> None:
        super().__init__()
        self._longest, self.maxother = longest, sys.maxsize
        self.maxdict = self.maxlist = self.maxtuple = most_items

    def repr_str(self, x: str, level: int) -> str:
        reach = self._longest + LONGEST
        return self._without_middle(repr(x if len(x) <= 2 * reach else x[:reach] + x[-reach:]))

    def repr_instance(self, x: Any, level: int) -> str:
        return self._without_middle(super().repr_instance(x, level))

    def repr_StoredValues(self, x: Any, level: int) -> str:
        """A group that is on disk; `reprlib` finds this by the name of its class."""
        return self.repr_list(x, level)

    def _without_middle(self, text: str) -> str:
        if len(text) <= self._longest:
            return text
        half = (self._longest - 3) // 2
        return f"{text[: safe_end(text, half)]}...{text[safe_start(text, len(text) - half) :]}"

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        """In its own order, which for a record is that of the file's columns."""
        if level <= 0:
            return "{...}"
        items = islice(x.items(), self.maxdict)
        shown = [f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}" for key, value in items]
        return "{" + ", ".join(shown) + (", ...}" if len(x) > self.maxdict else "}")


def brief(value: object, longest: int = 200, most_items: int = 12) -> str:
    """A `repr` short enough for a message."""
    try:
        return _Brief(longest, most_items).repr(value)
    except ValueError:  # an integer with more digits than Python prints
        return f"<a very large {type(value).__name__}>"


class UsageError(ValueError):
    """A mistake found before any work starts. A notebook shows it as one line."""

    def _render_traceback_(self) -> list[str]:
        return [f"UsageError: {self}"]


def shown_as(error: Error, lines: list[str]) -> Error:
    """Have IPython show these lines in place of the error's traceback."""
    vars(error)["_render_traceback_"] = functools.partial(list, lines)
    return error


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    choices = list(choices)
    close = difflib.get_close_matches(name, choices, n=1)
    advice = f"did you mean {close[0]!r}? Choose" if close else "choose"
    return UsageError(f"unknown {kind} {name!r}; {advice} from {', '.join(choices)}")


def choice(kind: str, value: object, choices: Iterable[str]) -> str:
    name = str(value).strip().lower()
    if name not in choices:
        raise unknown_name(kind, str(value), choices)
    return name


@contextmanager
def about(name: str) -> Iterator[None]:
    """Puts the name of an option or a setting before any `UsageError`."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise UsageError(f"{module} is not installed; run: pip install 'mr-magics[{extra}]'") from None


@dataclass(frozen=True)
class Frame:
    """One line of a traceback in the user's code. Without `source`, the kernel looks the line up."""

    file: str
    line: int
    function: str
    source: str | None = None


@dataclass(frozen=True)
class Failure:
    """Why a record, a group or a task failed, in a form that any process can load.

    `pair` is the pickled (key, record), or for a group (key, its first values).
    """

    reason: str
    role: str = ""  # "reader", "mapper", "combiner", "reducer", "writer", or a hook's name
    step: int | None = None
    file: str | None = None
    line: int | None = None
    frames: tuple[Frame, ...] = ()
    shown_key: str | None = None
    shown_record: str | None = None
    pair: bytes | None = None
    encoded_pair: bytes | None = None  # what the program was given, if it decodes that for the user's code
    is_disk_full: bool = False

    def whereabouts(self) -> list[str]:
        """Lines that name the input."""
        place = f"{self.file}, line {self.line:,}" if self.line else self.file
        grouped = self.role in ("combiner", "reducer")
        record = None if self.shown_record == "None" and grouped else self.shown_record
        facts = {
            "input": place,
            "key": None if self.line else self.shown_key,
            "values" if grouped else "record": record,
        }
        return [f"{name + ':':<8}{fact}" for name, fact in facts.items() if fact is not None]

    def load_pair(self) -> tuple[Any, Any]:
        key, record = pickle.loads(self.pair) if self.pair else (None, None)
        return key, record


def describe(failure: Failure) -> str:
    subject = f"the {failure.role}" if failure.role else "the job"
    lines = [f"{subject} failed" + (f" in step {failure.step}" if failure.step else "")]
    lines += (f"  {line}" for line in failure.whereabouts())
    for frame in failure.frames:
        lines.append(f"  {_place(frame)}, in {frame.function}")
        if source := (frame.source or linecache.getline(frame.file, frame.line)).strip():
            lines.append(f"    {source}")
    return "\n".join([*lines, failure.reason])


def _place(frame: Frame) -> str:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    name_cell = shell and getattr(shell.compile, "format_code_name", None)  # IPython 7 shows a cell's file
    if cell := name_cell and name_cell(frame.file):
        return f"{' '.join(cell)}, line {frame.line}"
    return f'File "{frame.file.removeprefix(os.getcwd() + os.sep)}", line {frame.line}'


class TaskAbort(BaseException):
    """Ends a task from inside. It is no `Exception`, so that a user's `except` lets it pass."""


class TaskFailed(TaskAbort):
    """Fails the job at once: another attempt would meet the same record. Any other error is retried."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class TaskCancelled(TaskAbort):
    """The job was stopped."""


class JobFailed(Exception):
    """A job failed. `.file`, `.line` (from 1), `.record` and `.key` say where; `.job` is the job."""

    def __init__(self, message: str, failure: Failure | None = None, job: Any = None) -> None:
        super().__init__(message)
        self.failure = failure or Failure(message)
        self.job = job
        self.file, self.line = self.failure.file, self.failure.line
        self.key, self.record = self.failure.load_pair()

    def _render_traceback_(self) -> list[str]:
        lines = f"JobFailed: {self}".splitlines()
        failure = self.failure
        if self.job and failure.frames and failure.role in ("mapper", "combiner", "reducer"):
            advice = f"%mr debug replays this {'record' if failure.role == 'mapper' else 'key'}"
            may_skip = failure.role == "mapper" and failure.pair and "skip_bad_records=" not in failure.reason
            lines.append(
                f"{advice}; --skip-bad-records N skips up to N bad ones." if may_skip else f"{advice}."
            )
        return lines
