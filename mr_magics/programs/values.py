"""The values of one key, as a reducer sees them: a list, or a stand-in for one that memory cannot hold."""

from __future__ import annotations

import bisect
import dis
import gc
import io
import operator
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, compress, pairwise
from types import FrameType, FunctionType, ModuleType
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Groups
from mr_magics.core.task import TaskContext
from mr_magics.core.text import size
from mr_magics.shuffle.buffers import Spool

_FRAMES_SAMPLED, _VALUES_SAMPLED = 8, 64
_POINTER = 8
_OPEN_FRAMES = 2  # a loop's variable holds the last value of one while the next is opened


def values_of(batch: Groups, task: TaskContext | None = None) -> list[Any]:
    """One list for each group. Without a task, for a caller that only reads, a large group stays on disk."""
    if len(batch.frames) > 2:
        stored = StoredValues(batch.frames, task or TaskContext())
        if task is None or stored.list_size() > task.limits.group:
            return [stored]
    values: list[Any] = []
    for frame in batch.frames:
        values += columns.decode(frame["value"])
    if len(batch) == 1:
        return [values]
    return [values[start:end] for start, end in pairwise([0, *batch.sizes.cum_sum().to_list()])]


class GroupTooLarge(Exception):
    pass


class StoredValues(Sequence[Any]):
    """Acts as a list. It is read a frame at a time, and becomes a real one when it is sorted or resized.

    It is no subclass of `list`, since C code would then read the empty list beneath it without a word.
    """

    def __init__(self, frames: Sequence[pl.DataFrame], task: TaskContext) -> None:
        heights = frames.heights if isinstance(frames, Spool) else [frame.height for frame in frames]
        self._starts = [0, *accumulate(heights)]
        self._frames, self._room = frames, task.limits.largest_group
        self._decoded = _DecodedFrames(frames, task.temp_folder)
        self._list: list[Any] | None = None
        self._loops: dict[Iterator[Any], list[Any]] = {}  # each unfinished loop, and the values it is in

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __len__(self) -> int:
        return self._starts[-1] if self._list is None else len(self._list)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._stretches())

    def __getitem__(self, index: Any) -> Any:
        if self._list is not None:
            return self._list[index]
        try:
            rows = range(len(self))[index]
        except IndexError:
            raise IndexError("list index out of range") from None
        return list(map(self._at, rows)) if isinstance(rows, range) else self._at(rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list):
            return NotImplemented
        return len(self) == len(other) and all(a is b or a == b for a, b in zip(self, other, strict=True))

    def __radd__(self, other: object) -> Any:
        # Python asks here first also for `items += values`, which must extend `items` in place.
        return NotImplemented if _adds_in_place(sys._getframe(1)) else operator.add(other, self.as_list())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"[{', '.join(filter(None, (repr(list(some))[1:-1] for some in self._stretches())))}]"

    def list_size(self) -> int:
        """About how many bytes it takes as a list."""
        frames = self._frames
        sampled = (frames[i]["value"] for i in range(0, len(frames), -(-len(frames) // _FRAMES_SAMPLED)))
        sizes = [(len(column), _size_as_list(column)) for column in sampled]
        return len(self) * sum(taken for _, taken in sizes) // sum(count for count, _ in sizes)

    def why_no_list(self) -> str:
        return (
            f"This key's {len(self):,} values would take about {size(self.list_size())} as a list, so they "
            "are read from disk. Loop over them, order them with sort_values, or raise worker_memory."
        )

    def as_list(self) -> list[Any]:
        if self._list is None:
            if self.list_size() > self._room:
                raise GroupTooLarge(self.why_no_list())
            self._list = list(self)
            for loop, values in self._loops.items():  # each goes on in the list
                del values[len(values) - operator.length_hint(loop) :]
        return self._list

    def _at(self, row: int) -> Any:
        number = bisect.bisect_right(self._starts, row) - 1
        return self._decoded[number][row - self._starts[number]]

    def _stretches(self) -> Iterator[Iterator[Any]]:
        row = 0
        for number in range(len(self._frames)):
            if self._list is not None:
                break
            values = self._decoded[number].copy()
            self._loops[loop := iter(values)] = values
            try:
                yield loop
            finally:
                del self._loops[loop]
            row += len(values)
        if self._list is not None:
            rest: Any = iter(self._list)
            rest.__setstate__(row)
            yield rest


def _adds_in_place(frame: FrameType) -> bool:
    return any(at.offset == frame.f_lasti and at.argrepr == "+=" for at in dis.get_instructions(frame.f_code))


def _on_the_list(name: str) -> Callable[..., Any]:
    def method(self: StoredValues, *arguments: Any, **keywords: Any) -> Any:
        given = (one.as_list() if type(one) is StoredValues else one for one in arguments)
        return getattr(self.as_list(), name)(*given, **keywords)

    return method


for _name in (
    *("append", "clear", "copy", "extend", "insert", "pop", "remove", "reverse", "sort"),
    *("__setitem__", "__delitem__", "__add__", "__iadd__", "__mul__", "__rmul__", "__imul__"),
    *("__lt__", "__le__", "__gt__", "__ge__"),
):
    setattr(StoredValues, _name, _on_the_list(_name))


def _size_as_list(column: pl.Series) -> int:
    sample = columns.decode(column.gather_every(-(-len(column) // _VALUES_SAMPLED)))
    sizes, parts = dict[int, int](), list(sample)
    while parts:
        part = parts.pop()
        if id(part) not in sizes and not isinstance(part, type | ModuleType | FunctionType):
            sizes[id(part)] = -(-sys.getsizeof(part) // 16) * 16
            parts += [*part, *part.values()] if type(part) is dict else gc.get_referents(part)
    objects = sum(sizes.values()) * len(column) // len(sample)
    # A sample may miss the few values that are large, and an array's data is not always counted.
    return max(objects, int(column.estimated_size())) + _POINTER * len(column)


class _DecodedFrames:
    """Each frame's values, as the reducer last left them. Only the newest few are in memory.

    The others are pickled, since the reducer may have changed them. What it still holds of them stays
    out of the pickle, so that it is the same object when its frame is read again.
    """

    def __init__(self, frames: Sequence[pl.DataFrame], folder: str | None) -> None:
        self._frames, self._pickles = frames, Spool(0, folder)
        self._open: dict[int, list[Any]] = {}
        self._immutable: set[int] = set()
        self._saved: dict[int, tuple[int, int]] = {}  # where its pickle is, and that one's hash
        self._held: dict[int, list[Any]] = {}
        self._closed: list[int] = []

    def __getitem__(self, number: int) -> list[Any]:
        if number not in self._open:
            if len(self._open) == _OPEN_FRAMES:
                self._close(next(iter(self._open)))
            self._open[number] = self._load(number)
        return self._open[number]

    def _load(self, number: int) -> list[Any]:
        if number not in self._saved:
            column = self._frames[number]["value"]
            if columns.is_plain(column.dtype):
                self._immutable.add(number)
            return columns.decode(column)
        unpickler = _Unpickler(io.BytesIO(self._pickles[self._saved[number][0]].item()))
        unpickler.left_out = self._held.pop(number)
        values: list[Any] = unpickler.load()
        return values

    def _close(self, number: int) -> None:
        values = self._open.pop(number)
        if number in self._immutable:
            return
        self._save(number, values)
        self._closed.append(number)
        # What was held may be let go later. Each frame is looked at again at doubling intervals.
        for power in range(1, len(self._closed).bit_length()):
            held = self._held.get(earlier := self._closed[-(2**power)], [])
            if 2 * len(_shared(held.copy())) < len(held):
                del held
                self._save(earlier, self._load(earlier))

    def _save(self, number: int, values: list[Any]) -> None:
        self._held[number] = _held_parts(values)
        try:
            data = _pickled(values, self._held[number])
        except Exception:  # the reducer has put something in them that cannot be pickled
            self._held[number] = values
            data = _pickled(values.copy(), values)
        if number not in self._saved or self._saved[number][1] != hash(data):
            self._saved[number] = len(self._pickles), hash(data)
            self._pickles.append(pl.DataFrame({"pickle": [data]}))


class _Pickler(pickle.Pickler):
    places: dict[int, int]

    def persistent_id(self, part: object) -> int | None:
        return self.places.get(id(part))


class _Unpickler(pickle.Unpickler):
    left_out: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.left_out[place]


def _pickled(values: list[Any], left_out: list[Any]) -> bytes:
    if not left_out:
        return pickle.dumps(values, protocol=5)
    pickler = _Pickler(buffer := io.BytesIO(), protocol=5)
    pickler.places = {id(part): place for place, part in enumerate(left_out)}
    pickler.dump(values)
    return buffer.getvalue()


def _shared(parts: list[Any]) -> list[Any]:
    """Those that something refers to, besides their one container, this list and the count itself."""
    return list(compress(parts, [count > 3 for count in map(sys.getrefcount, parts)]))


def _held_parts(values: list[Any]) -> list[Any]:
    """The objects in these values, at any depth, that can be reached in another way too."""
    held: dict[int, Any] = {}
    parts = values
    while parts := [part for part in parts if type(part) not in columns.PLAIN]:
        held.update((id(part), part) for part in _shared(parts))
        parts = gc.get_referents(*(part for part in parts if id(part) not in held))
    return list(held.values())
