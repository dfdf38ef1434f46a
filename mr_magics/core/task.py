"""What a reader or a program sees of the task that runs it."""

from __future__ import annotations

import ctypes
import io
import os
import pickle
import re
import sys
import tempfile
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from mr_magics.core import counters
from mr_magics.core.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.core.limits import Limits

if TYPE_CHECKING:
    import numpy as np

Offsets: TypeAlias = "np.typing.NDArray[np.int64]"

LOG_LIMIT, LOG_END = 20_000, 5000  # the characters that are kept of a log's start, and of its end
_BAD_BYTES_IN_MEMORY = 1 << 20
_INTERPRETED = {"mapper": counters.MAP_INTERPRETED_RECORDS, "reducer": counters.REDUCE_INTERPRETED_GROUPS}
_GAPS = "\n\r \t\"',"
_LONGEST_WORD = 8000  # above any key, token or signed URL


class Log:
    """The start and the end of what a task printed."""

    def __init__(self) -> None:
        self._start = self._end = ""
        self._dropped = 0

    @property
    def is_full(self) -> bool:
        return len(self._start) == LOG_LIMIT

    def write(self, text: str) -> None:
        room = LOG_LIMIT - len(self._start)
        self._start += text[:room]
        self._end += text[room:]
        if len(self._end) > 2 * LOG_END:  # not at each write, which would copy it each time
            self._dropped, self._end = self._dropped + len(self._end) - LOG_END, self._end[-LOG_END:]

    def skip(self, count: int) -> None:
        """Once it is full: counts characters that are not worth reading, as more follow."""
        self._dropped, self._end = self._dropped + len(self._end) + count, ""

    def __str__(self) -> str:
        start, end, dropped = self._start, self._end, self._dropped
        if not dropped and len(end) <= LOG_END:
            return start + end
        # Half of a secret could not be masked, so the cuts fall between words.
        head = start[: max(start.rfind(mark, -_LONGEST_WORD) for mark in _GAPS) + 1 or None]
        tail = end[-LOG_END:]
        gap = next((mark for mark in _GAPS if mark in tail[:-1]), None)
        tail = tail.partition(gap)[2] if gap else ""
        return cut_log(head, len(start) + dropped + len(end) - len(head) - len(tail), tail)


def cut_log(start: str, dropped: int, end: str) -> str:
    return f"{start}\n[{dropped:,} more characters not kept]\n{end}" if dropped else start + end


class BadRecords:
    """The failures that a task has skipped. There may be millions, so all but the first are on disk."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder, self._count = folder, 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Failure]:
        return failures_in(self.pickles(), len(self))

    def append(self, failure: Failure) -> None:
        if self._file is None:
            self._file = tempfile.SpooledTemporaryFile(_BAD_BYTES_IN_MEMORY, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._count += 1
        self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(failure))

    def pickles(self) -> IO[bytes]:
        """For `failures_in`."""
        if not self._file:
            return io.BytesIO()
        self._file.seek(0)
        return self._file


def failures_in(pickles: IO[bytes], count: int) -> Iterator[Failure]:
    return (pickle.load(pickles) for _ in range(count))


class StopFlag(threading.Event):
    """Compiled code polls its `word`."""

    def __init__(self) -> None:
        super().__init__()
        self.word = ctypes.c_int64()

    def set(self) -> None:
        super().set()
        self.word.value = 1


class Census(NamedTuple):
    """Of a block of lines."""

    ends: int
    feeds: int
    returns: int
    is_ascii: bool
    is_utf8: bool | None  # `None` if nobody has looked


class Scanner(Protocol):
    """Quick looks at a block of lines, which the compiler lends to readers. "No" may mean "I cannot tell"."""

    def census(self, data: bytes) -> Census: ...

    def are_rows(self, data: bytes, delimiter: str, quoted: bool, width: int) -> bool:
        """Whether each line is a record of this many fields, not all blank, with quotes only around them."""

    def are_json(self, data: bytes) -> bool:
        """Whether each line is a JSON value. The bytes are UTF-8."""

    def places(self, data: bytes, mark: bytes) -> Offsets:
        """Where `data.split(mark)` would cut."""

    def matches(
        self, data: bytes, census: Census, pattern: re.Pattern[str]
    ) -> tuple[Offsets, Offsets] | None:
        """The bounds of these lines of UTF-8, and the rows at whose beginning the pattern matches."""


@dataclass
class TaskContext:
    """One attempt at one task, for one step. Fused steps share `log` and `cancelled`."""

    job_id: str = "local"
    phase: str = "map"
    index: int = 0
    step: int | None = None
    attempt_number: int = 0  # how many have failed before it
    conf: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    temp_folder: str | None = None  # on the worker's own disk; goes when the job ends
    input_file: str | None = None  # the file being read
    split: object = None  # the `Split` being read
    skip_bad_records: int = 0
    in_kernel: bool = False  # a trace: the user's exceptions pass unwrapped, for the debugger
    is_rehearsal: bool = False  # only compiled code runs, and it changes nothing
    follows_crash: bool = False  # a worker died in an earlier attempt, perhaps in compiled code
    counters: Counter[counters.Name] = field(default_factory=Counter)
    bad_records: BadRecords = field(default_factory=BadRecords)
    examples: dict[str, str] = field(default_factory=dict)  # by counter name, for the card's notes
    log: Log = field(default_factory=Log)
    cancelled: StopFlag = field(default_factory=StopFlag)
    on_progress: Callable[[float], None] = lambda share: None
    scanner: Scanner | None = None
    fields: frozenset[str] | None = None  # all that the mapper reads of a dict record, if that is certain
    process: int = field(default_factory=os.getpid)

    def is_on(self, setting: str) -> bool:
        """For a switch in `conf` that is on by default."""
        return str(self.conf.get(setting)).lower() != "false"

    def note_run(self, role: str, count: int, obstacle: str | None = None) -> None:
        """Records or groups that ran compiled, or for this reason interpreted."""
        self.counters[counters.HOW_IT_RAN, role if obstacle is None else f"{role}: {obstacle}"] += count
        if obstacle is not None and role in _INTERPRETED:
            self.counters[_INTERPRETED[role]] += count

    def note_folded(self, totals: str) -> None:
        self.counters[counters.HOW_IT_RAN, f"folds: {totals}"] += 1

    def end_if_forked(self, error: BaseException | None = None) -> None:
        """A child that the user's code has forked ends as a program would, and never carries on the task."""
        if self.process == os.getpid():
            return
        code = (
            error.code
            if isinstance(error, SystemExit)
            else error and "".join(traceback.format_exception(error))
        )
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(code or 0 if isinstance(code, int | None) else 1)

    def check(self) -> None:
        self.end_if_forked()
        if self.cancelled.is_set():
            raise TaskCancelled

    def reached(self, share: float) -> None:
        """A slow program reports how much of its current batch is done, and may be stopped here."""
        self.end_if_forked()
        self.on_progress(share)
        self.check()

    def fail(self, failure: Failure) -> TaskFailed:
        return TaskFailed(replace(failure, step=self.step))

    def reject(self, failure: Failure) -> None:
        """Skip a bad record if the step allows one more, else fail the job."""
        if len(self.bad_records) >= self.skip_bad_records:
            raise self.fail(over_allowance(failure, self.skip_bad_records))
        self.bad_records.append(replace(failure, step=self.step))
        self.counters[counters.SKIPPED_RECORDS] += 1


def over_allowance(failure: Failure, allowed: int) -> Failure:
    if not allowed:
        return failure
    return replace(
        failure, reason=f"{failure.reason}\nThere are more bad records than skip_bad_records={allowed}."
    )
