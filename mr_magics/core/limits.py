"""How much a task may hold in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mr_magics.core.errors import UsageError

_IDLE_WORKER = 200 * 10**6
_LEAST_BUFFER, _LARGEST_BUFFER = 4 << 20, 128 << 20


def machine_memory() -> int:
    """What the machine or container really has."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


@dataclass(frozen=True)
class Limits:
    """Sizes are in bytes. `fan_in` is how many runs a task merges at once."""

    buffer: int = 64 << 20
    record: int = 256 << 20
    fan_in: int = 128
    memory: int = 1 << 30  # all that the task has, beside what the idle worker holds

    @classmethod
    def for_worker(cls, memory: int, threads: int, record: int | None) -> Limits:
        """Sorting takes about three times the buffer, beside what the idle worker holds."""
        spare = max((memory - _IDLE_WORKER) // threads, 5 * _LEAST_BUFFER)
        return cls(min(spare // 5, _LARGEST_BUFFER), record or memory // 8, memory=spare)

    def under(self, conf: Mapping[str, str]) -> Limits:
        """With Hadoop's two tuning properties applied. They can only lower the limits."""
        try:
            buffer = int(float(conf.get("mapreduce.task.io.sort.mb", self.buffer)) * (1 << 20))
            fan_in = int(conf.get("mapreduce.task.io.sort.factor", self.fan_in))
        except ValueError as error:
            raise UsageError(f"mapreduce.task.io.sort.mb and .factor must be numbers: {error}") from None
        return replace(self, buffer=max(1, min(buffer, self.buffer)), fan_in=max(2, min(fan_in, self.fan_in)))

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
    def group(self) -> int:
        """The largest list of a key's values that a reducer is given unasked. It may make copies of it."""
        return self.memory // 4

    @property
    def largest_group(self) -> int:
        """The largest list of a key's values that fits beside the merge."""
        return self.memory - 2 * self.buffer

    @property
    def loose_frames(self) -> int:
        """How many frames may be held uncompacted. A small one may keep a whole batch's text alive."""
        return max(2, self.buffer // (4 * self.chunk))

    def too_large(self, what: str) -> str:
        return (
            f"{what} is larger than the limit of {self.record:,} bytes; "
            "raise the setting max_record_size or worker_memory"
        )
