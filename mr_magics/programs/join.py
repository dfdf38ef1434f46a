"""A reduce-side join, in columns.

Each side's mapper emits `key, (is_right, left, right)`. The shuffle is stable and the left input comes
first, so a group holds its left records and then its right ones, each in input order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, brief
from mr_magics.core.task import TaskContext
from mr_magics.programs.failures import with_record
from mr_magics.programs.program import Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.keys import BadKey, normal_key
from mr_magics.shuffle.ordering import Rows

HOWS = ("inner", "left", "right", "outer")


def keyed_by(function: Callable[[Any], Any], key: Any, record: Any) -> Iterator[tuple[Any, Any]]:
    """The mapper of a side that is joined on a function of its records."""
    yield normal_key(function(record)), record


@dataclass
class JoinSide(Mapper):
    is_right: bool
    field: str | tuple[str, ...] | None  # several make a composite key

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        for batch in batches:
            records = batch.value_column()
            absent = pl.repeat(None, len(batch), eager=True)
            sides = [absent, records] if self.is_right else [records, absent]
            tagged = columns.tuples([pl.repeat(self.is_right, len(batch), eager=True), *sides])
            sink.add(columns.pair_frame(self._keys(batch, records, task), tagged))

    def explain(self) -> str:
        return "built-in"

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else self.field or ()

    def _keys(self, batch: Batch, records: pl.Series, task: TaskContext) -> pl.Series:
        found = columns.Dicts.of(records)
        if not self._names:
            keys = batch.key_column()
        elif found and all(found.has(name).all() for name in self._names):
            fields = [found.fields[name] for name in self._names]
            keys = columns.tuples(fields) if fields[1:] else fields[0]
        else:
            return self._checked(batch, map(self._key_of, columns.decode(records)), task)
        return keys if columns.is_plain(keys.dtype) else self._checked(batch, columns.decode(keys), task)

    def _key_of(self, record: Any) -> Any:
        if not isinstance(record, Mapping):
            raise LookupError(
                "the record is not a dict; read it with format='csv' or 'jsonl', or join on a function of it"
            )
        for name in self._names:
            if name not in record:
                raise LookupError(f"the record has no field {name!r}, only {brief(list(record))}")
        fields = tuple(record[name] for name in self._names)
        return fields if fields[1:] else fields[0]

    def _checked(self, batch: Batch, keys: Iterable[Any], task: TaskContext) -> pl.Series:
        checked = []
        try:
            for key in keys:
                checked.append(normal_key(key))
        except (LookupError, BadKey) as error:
            side = "right" if self.is_right else "left"
            on = ", ".join(map(repr, self._names)) or "its key"
            reason = f"cannot join the {side} side on {on}: {error}"
            raise task.fail(with_record(batch, Failure(reason, "join"), len(checked))) from None
        return columns.encode(checked)


@dataclass
class JoinReducer(Reducer):
    how: str

    def run(self, batches: Iterable[Groups], sink: Sink, task: TaskContext) -> None:
        task.counters.update(
            {counters.UNMATCHED_LEFT: 0, counters.UNMATCHED_RIGHT: 0, counters.MATCHED_KEYS: 0}
        )
        for batch in batches:
            joined = self._small(batch, task) if len(batch.frames) == 1 else self._large(batch, task)
            for pairs in joined:
                sink.add(pairs)

    def explain(self) -> str:
        return "built-in"

    def _kept(self, lefts: Rows, rights: Rows, keys: pl.Series, task: TaskContext) -> Rows:
        """How many rows each group gives."""
        for name, own, other in (
            (counters.UNMATCHED_LEFT, lefts, rights),
            (counters.UNMATCHED_RIGHT, rights, lefts),
        ):
            task.counters[name] += int(own[other == 0].sum())
            if (other == 0).any() and name[1] not in task.examples:
                key = columns.value_at(keys, int(np.argmax(other == 0)))
                task.examples[name[1]] = f"{brief(key)} ({type(key).__name__})"
        task.counters[counters.MATCHED_KEYS] += int(np.count_nonzero(lefts * rights))
        lefts = np.maximum(lefts, 1) if self.how in ("right", "outer") else lefts
        rights = np.maximum(rights, 1) if self.how in ("left", "outer") else rights
        return lefts * rights

    def _small(self, batch: Groups, task: TaskContext) -> Iterator[pl.DataFrame]:
        is_right, left, right = batch.frames[0]["value"].struct.unnest()
        sizes = batch.sizes.to_numpy()
        starts = np.cumsum(sizes) - sizes
        rights = np.add.reduceat(is_right.to_numpy().astype(np.int64), starts)
        lefts = sizes - rights
        counts = self._kept(lefts, rights, batch.keys, task)
        ends = np.cumsum(counts)
        for outputs in _stretches(int(ends[-1]), batch.frames[0], task):
            group = np.searchsorted(ends, outputs, side="right")
            nth_left, nth_right = np.divmod(outputs - (ends - counts)[group], np.maximum(rights[group], 1))
            yield _pairs(
                batch.keys.gather(group),
                _pick(left, starts[group] + nth_left, lefts[group] > 0),
                _pick(right, starts[group] + lefts[group] + nth_right, rights[group] > 0),
            )

    def _large(self, batch: Groups, task: TaskContext) -> Iterator[pl.DataFrame]:
        """One key with more records than a frame holds: a nested loop over frames."""
        tallies = [(frame.height, int(frame["value"].struct.field("0").sum())) for frame in batch.frames]
        rights = sum(right for _, right in tallies)
        lefts = batch.sizes[0] - rights
        if not self._kept(np.array([lefts]), np.array([rights]), batch.keys, task)[0]:
            return
        left_frames = [i for i, (height, right) in enumerate(tallies) if right < height]
        right_frames = [i for i, (_, right) in enumerate(tallies) if right]
        for left in _side(batch.frames, left_frames, False):
            # To keep the order, each left record must meet every right one before the next does.
            for some in (
                [left] if len(right_frames) <= 1 else (left[row : row + 1] for row in range(len(left)))
            ):
                for right in _side(batch.frames, right_frames, True):
                    yield from _product(batch.keys, some, right, task)


def _side(frames: Sequence[pl.DataFrame], numbers: list[int], is_right: bool) -> Iterator[pl.Series]:
    if not numbers:
        yield pl.Series([None])
    for number in numbers:
        tags, left, right = frames[number]["value"].struct.unnest()
        yield right.filter(tags) if is_right else left.filter(~tags)


def _product(key: pl.Series, left: pl.Series, right: pl.Series, task: TaskContext) -> Iterator[pl.DataFrame]:
    for outputs in _stretches(len(left) * len(right), _pairs(key, left[:1], right[:1]), task):
        nth_left, nth_right = np.divmod(outputs, len(right))
        yield _pairs(key.gather(outputs * 0), left.gather(nth_left), right.gather(nth_right))


def _stretches(count: int, like: pl.DataFrame, task: TaskContext) -> Iterator[Rows]:
    """The numbers of the output rows, a chunk's worth at a time."""
    step = max(1, task.limits.chunk * like.height // columns.size_of(like))
    return (np.arange(start, min(count, start + step)) for start in range(0, count, step))


def _pick(records: pl.Series, rows: Rows, present: Any) -> pl.Series:
    return records.gather(rows if present.all() else pl.Series(rows).set(pl.Series(~present), None))


def _pairs(keys: pl.Series, left: pl.Series, right: pl.Series) -> pl.DataFrame:
    return columns.pair_frame(keys, columns.tuples([left, right]))
