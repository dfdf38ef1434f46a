"""What a reader or a program sees of the task that runs it."""

from __future__ import annotations

import io
import os
import pickle
import sys
import tempfile
import threading
import traceback
import weakref
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO

from mr_magics import counters
from mr_magics.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.limits import Limits

LOG_LIMIT = 20_000
_BAD_BYTES_IN_MEMORY = 1 << 20
_LONGEST_WORD = 8000  # above any key, token or signed URL


class Log:
    """The start of what a task printed."""

    def __init__(self) -> None:
        self.text = ""
        self.dropped = 0

    def write(self, text: str) -> None:
        room = LOG_LIMIT - len(self.text)
        self.text += text[:room]
        self.dropped += max(0, len(text) - room)

    def __str__(self) -> str:
        if not self.dropped:
            return self.text
        # Half of a secret could not be masked, so the cut falls between words.
        gap = max(self.text.rfind(mark, -_LONGEST_WORD) for mark in " \t\r\n\"',")
        end = gap + 1 if gap >= 0 else len(self.text)
        return cut_log(self.text[:end], self.dropped + len(self.text) - end)


def cut_log(kept: str, dropped: int) -> str:
    return f"{kept}\n[{dropped:,} more characters not kept]\n" if dropped else kept


class BadRecords:
    """The failures that a task has skipped. There may be millions, so all but the first are on disk."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder, self._starts = folder, array("q")
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Failure]:
        return self.since(0)

    def since(self, first: int) -> Iterator[Failure]:
        return failures_in(self.pickles(first), len(self) - first)

    def append(self, failure: Failure) -> None:
        if self._file is None:
            self._file = tempfile.SpooledTemporaryFile(_BAD_BYTES_IN_MEMORY, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._starts.append(self._file.seek(0, os.SEEK_END))
        self._file.write(pickle.dumps(failure))

    def pickles(self, first: int = 0) -> IO[bytes]:
        """For `failures_in`."""
        if not self._file or first >= len(self):
            return io.BytesIO()
        self._file.seek(self._starts[first])
        return self._file

    def keep_first(self, count: int) -> None:
        if self._file and count < len(self):
            self._file.truncate(self._starts[count])
            del self._starts[count:]


def failures_in(pickles: IO[bytes], count: int) -> Iterator[Failure]:
    return (pickle.load(pickles) for _ in range(count))


@dataclass
class Task:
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
    counters: Counter[counters.Name] = field(default_factory=Counter)
    bad_records: BadRecords = field(default_factory=BadRecords)
    examples: dict[str, str] = field(default_factory=dict)  # by counter name, for the card's notes
    log: Log = field(default_factory=Log)
    cancelled: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[float], None] = lambda share: None
    process: int = field(default_factory=os.getpid)

    def is_on(self, setting: str) -> bool:
        """For a switch in `conf` that is on by default."""
        return str(self.conf.get(setting)).lower() != "false"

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

    def take_back_rejections(self, kept: int) -> list[Failure]:
        """All but the first `kept`, so that they can be rejected again in their turn."""
        later = list(self.bad_records.since(kept))
        if later:
            self.bad_records.keep_first(kept)
            self.counters[counters.SKIPPED_RECORDS] -= len(later)
        return later


def over_allowance(failure: Failure, allowed: int) -> Failure:
    if not allowed:
        return failure
    return replace(
        failure, reason=f"{failure.reason}\nThere are more bad records than skip_bad_records={allowed}."
    )
