"""Runs a task's splits through one mapper, or several fused ones, and counts what passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from mr_magics import columns, counters
from mr_magics.batch import Batch, PairBatch, Split
from mr_magics.engine.code.task_code import TaskCode
from mr_magics.engine.messages import Link
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.errors import TaskFailed
from mr_magics.formats.splits import read_splits
from mr_magics.programs.passing import PassingMapper
from mr_magics.programs.program import Mapper, Program
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.spool import Spool
from mr_magics.task import Task

Consume = Callable[[pl.DataFrame], None]
NewSink = Callable[[Program, Task], Sink]


@dataclass(frozen=True)
class MapInput:
    splits: Sequence[Split]
    links: Sequence[Link]


@dataclass(frozen=True)
class _Spooled:
    """What one step has emitted, as a split for the next."""

    frames: Spool
    file: None = None
    size: int = 0

    def read(self, task: Task) -> Iterator[Batch]:
        return map(PairBatch, self.frames)


def spool_for(task: Task) -> Spool:
    return Spool(0, task.temp_folder)


def step_by_step(attempt: Attempt, code: TaskCode, inputs: Sequence[MapInput]) -> list[MapInput]:
    """Runs all but each input's last mapper, each to its end before the next, as the plain loop does."""
    inputs = list(inputs)
    while early := [(one.links[0].step.number, place) for place, one in enumerate(inputs) if one.links[1:]]:
        place = min(early)[1]
        first, *rest = inputs[place].links
        spool = spool_for(attempt.task(first.step))
        Chain(attempt, code, [first], to_frames(spool.append)).run(inputs[place].splits)
        inputs[place] = MapInput([_Spooled(spool)], rest)
    return inputs


class Chain:
    """Each mapper's sink feeds the next mapper."""

    def __init__(self, attempt: Attempt, code: TaskCode, links: Sequence[Link], new_sink: NewSink) -> None:
        self._attempt, self._code, self._first = attempt, code, links[0]
        self._tasks = [attempt.task(link.step) for link in links]
        self._counted = [task.counters[counters.MAP_OUTPUT_RECORDS] for task in self._tasks]
        self._sinks: list[Sink] = []
        for link, task in reversed(list(zip(links, self._tasks, strict=True))):
            self._sinks.insert(0, sink := new_sink(mapper := _mapper(code, link), task))
            new_sink = to_frames(_feeding(mapper, sink, task))

    def run(self, splits: Sequence[Split], after_progress: Callable[[], None] = lambda: None) -> None:
        task, sink = self._tasks[0], self._sinks[0]
        mapper = _mapper(self._code, self._first)
        readings = (
            (split, self._read(split, batches, after_progress))
            for split, batches in read_splits(splits, task)
        )
        if mapper.per_split:
            for split, batches in readings:
                self._enter(split)
                self._code.begin_split()
                _mapper(self._code, self._first).run(batches, sink, task)
        else:
            self._code.begin_task()
            mapper.run((batch for _, batches in readings for batch in batches), sink, task)
        self.flush()

    def flush(self) -> None:
        for sink in self._sinks:
            sink.flush()
        self._count_pairs()

    def salvage(self) -> None:
        """Pass on what was emitted before a failure."""
        for sink in self._sinks:
            try:
                sink.flush()
            except TaskFailed:
                continue

    def _count_pairs(self) -> None:
        for task, before, sink in zip(self._tasks, self._counted, self._sinks, strict=True):
            task.counters[counters.MAP_OUTPUT_RECORDS] = before + sink.count

    def _enter(self, split: Split) -> None:
        self._attempt.input_file = self._tasks[0].input_file = split.file
        self._tasks[0].split = split

    def _read(
        self, split: Split, batches: Iterable[Batch], after_progress: Callable[[], None]
    ) -> Iterator[Batch]:
        attempt, task = self._attempt, self._tasks[0]
        self._enter(split)
        end = attempt.bytes_done + split.size

        def then() -> None:
            self._count_pairs()
            self._code.look()
            after_progress()

        for batch in batches:
            task.on_progress = _progress(batch, attempt, task, then)
            yield batch
            task.reached(1.0)
        task.on_progress = lambda share: None
        attempt.bytes_done = end
        if split.file:
            task.counters[counters.BYTES_READ] += split.size


def _progress(
    batch: Batch, attempt: Attempt, task: Task, then: Callable[[], None]
) -> Callable[[float], None]:
    bytes_before, records_before = attempt.bytes_done, task.counters[counters.MAP_INPUT_RECORDS]

    def advance(share: float) -> None:
        attempt.bytes_done = bytes_before + int(batch.size * share)
        task.counters[counters.MAP_INPUT_RECORDS] = records_before + round(len(batch) * share)
        then()

    return advance


def _mapper(code: TaskCode, link: Link) -> Mapper:
    return code.programs[link.programs].mapper or PassingMapper()


def to_frames(consume: Consume, grouped: bool = False) -> NewSink:
    def new_sink(program: Program, task: Task) -> Sink:
        def counted(pairs: pl.DataFrame) -> None:
            task.counters[counters.MAP_OUTPUT_BYTES] += columns.size_of(pairs)
            consume(pairs)

        return program.new_sink(counted, task, grouped)

    return new_sink


def _feeding(mapper: Mapper, sink: Sink, task: Task) -> Consume:
    def feed(pairs: pl.DataFrame) -> None:
        task.counters[counters.MAP_INPUT_RECORDS] += pairs.height
        mapper.run([PairBatch(pairs)], sink, task)

    return feed
