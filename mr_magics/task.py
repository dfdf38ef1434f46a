"""What a reader or a program sees of the task that runs it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from mr_magics import counters
from mr_magics.errors import Failure, TaskCancelled, TaskFailed, UsageError

LOG_LIMIT = 20_000
_IDLE_WORKER = 200 * 10**6
_LEAST_BUFFER, _LARGEST_BUFFER = 4 << 20, 128 << 20


@dataclass(frozen=True)
class Limits:
    """How much a task may hold in memory, in bytes, and how many runs it merges at once."""

    buffer: int = 64 << 20
    record: int = 256 << 20
    fan_in: int = 128

    @classmethod
    def for_worker(cls, memory: int, threads: int, record: int | None) -> Limits:
        """Sorting takes about three times the buffer, beside what the idle worker holds."""
        buffer = (memory - _IDLE_WORKER) // 5 // threads
        return cls(min(max(buffer, _LEAST_BUFFER), _LARGEST_BUFFER), record or memory // 8)

    def under(self, conf: Mapping[str, str]) -> Limits:
        """With Hadoop's two tuning properties applied. They can only lower the limits."""
        try:
            buffer = int(float(conf.get("mapreduce.task.io.sort.mb", self.buffer)) * (1 << 20))
            fan_in = int(conf.get("mapreduce.task.io.sort.factor", self.fan_in))
        except ValueError as error:
            raise UsageError(f"mapreduce.task.io.sort.mb and .factor must be numbers: {error}") from None
        return Limits(max(1, min(buffer, self.buffer)), self.record, max(2, min(fan_in, self.fan_in)))

    @property
    def block(self) -> int:
        """The unit of a sorted run: a merge holds one for each run."""
        return max(1, self.buffer // (2 * self.fan_in))

    @property
    def chunk(self) -> int:
        """How much is held as Python objects at a time, which take several times more."""
        return max(1, min(2 << 20, self.buffer // 8))

    @property
    def fold(self) -> int:
        """How much is folded at once. A hash table of distinct keys takes many times their size."""
        return max(1, self.buffer // 4)

    @property
    def loose_frames(self) -> int:
        """How many frames may be held uncompacted. A small one may keep a whole batch's text alive."""
        return max(2, self.buffer // (4 * self.chunk))

    def too_large(self, what: str) -> str:
        return (
            f"{what} is larger than the limit of {self.record:,} bytes; "
            "raise the setting max_record_size or worker_memory"
        )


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
        return self.text + (f"\n[{self.dropped:,} more characters not kept]\n" if self.dropped else "")


@dataclass
class Task:
    """One attempt at one task, for one step. Fused steps share `log` and `cancelled`."""

    job_id: str = "local"
    phase: str = "map"
    index: int = 0
    step: int | None = None
    attempt_number: int = 0  # how many have failed before it
    conf: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = Limits()
    temp_folder: str | None = None  # on the worker's own disk; goes when the job ends
    input_file: str | None = None  # the file being read
    split: object = None  # the `Split` being read
    skip_bad_records: int = 0
    in_kernel: bool = False  # a trace: the user's exceptions pass unwrapped, for the debugger
    counters: Counter[counters.Name] = field(default_factory=Counter)
    bad_records: list[Failure] = field(default_factory=list)
    examples: dict[str, str] = field(default_factory=dict)  # by counter name, for the card's notes
    log: Log = field(default_factory=Log)
    cancelled: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[float], None] = lambda share: None

    def check(self) -> None:
        if self.cancelled.is_set():
            raise TaskCancelled

    def reached(self, share: float) -> None:
        """A slow program reports how much of its current batch is done, and may be stopped here."""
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
