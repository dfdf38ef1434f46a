"""A map task: its splits go through one or more mappers, into sorted runs or into a part of a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Batch, PairBatch, Split
from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import StepRef
from mr_magics.engine.result import LimitReached, Part, PartOutput, PartSpec
from mr_magics.engine.shipping.task_code import TaskCode
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.engine.worker.peeking import Peeks
from mr_magics.formats.read.splits import Reading, read_splits
from mr_magics.programs.combiner_check import CHECK_SETTING
from mr_magics.programs.program import Combiner, IdentityMapper, MapOutput, Mapper, Program, Programs
from mr_magics.programs.selection import Draw
from mr_magics.programs.sink import Sink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.shuffle.buffers import FrameBuffer, Spool
from mr_magics.shuffle.merge import ColumnFold
from mr_magics.shuffle.runs import ABANDONED, UNFOLDED, CannotFold, Runs, RunWriter
from mr_magics.storage.location import Location

Consume = Callable[[pl.DataFrame], None]
NewSink = Callable[[Program, TaskContext], Sink]

_SORT_BYTES = 32  # for each row: a sort's prefixes and positions outweigh narrow rows


@dataclass(frozen=True)
class MapInput:
    """Splits, and the steps whose mappers their records go through."""

    splits: Sequence[Split]
    steps: Sequence[StepRef]
    breaks: frozenset[int] = field(default=frozenset(), kw_only=True)
    """The numbers of splits after which it could end, and its work be kept."""

    @property
    def size(self) -> int:
        return sum(split.size for split in self.splits)

    def read(self, task: TaskContext, attempt: Attempt | None = None) -> Iterator[Reading]:
        def ends_after(count: int) -> bool:
            return bool(attempt and self.breaks and attempt.ends_early(count, count in self.breaks))

        readings = read_splits(self.splits, task, ends_after)
        for draw in self.steps[0].draws:
            readings = _sampled(readings, draw)
        return readings


def _sampled(readings: Iterator[Reading], draw: Draw) -> Iterator[Reading]:
    return ((split, map(draw.of, batches)) for split, batches in readings)


@dataclass(frozen=True)
class MapToRuns:
    """The map of a stage that shuffles."""

    inputs: Sequence[MapInput]  # several only if it runs in order
    shuffle: StepRef
    folder: Location
    may_fold: bool
    always_combines: bool = False  # also in order; for a trace, which runs so whether it needs to or not
    peeks: bool = False

    def run(self, attempt: Attempt) -> Runs:
        task = attempt.task(self.shuffle.step)
        with attempt.code() as code, BlockWriter(self.folder / f"run-{attempt.id}") as blocks:
            programs = code.programs[self.shuffle.programs]
            is_checked = programs.combiner_check and task.is_on(CHECK_SETTING)
            if code.in_order and is_checked and not self.always_combines:
                # The plain loop has no combiner, and when one ran would show in the state.
                programs = replace(programs, combiner=None, combiner_check=None)
            output: MapOutput = (
                programs.grouping.output(
                    programs.combiner, programs.combiner_check, self.may_fold, blocks, task
                )
                if programs.grouping
                else ShuffleOutput(programs, programs.fold if self.may_fold else None, blocks, task)
            )
            try:
                self._map(attempt, code, output, programs)
                runs = output.finish()
            except CannotFold:
                return Runs(None, [], ABANDONED)
            attempt.finish(code)
            if check := programs.combiner_check:
                with attempt.muted(), code.trial() as afresh:
                    check.run(lambda: afresh()[self.shuffle.programs].combiner_check, task)
            return runs

    def _map(self, attempt: Attempt, code: TaskCode, output: MapOutput, programs: Programs) -> None:
        # The key function of `sort_values` must see the variables as the mappers leave them.
        waits = code.in_order and code.has_role("sort_values")
        spool = _spool_for(attempt.task(self.shuffle.step))
        peeks = Peeks(attempt, output, self.folder)
        try:
            for one in _last_steps(attempt, code, self.inputs):
                new_sink = to_frames(spool.append, programs.groups_by_key) if waits else output.new_sink
                mappers = FusedMappers(attempt, code, one.steps, new_sink)
                # What has been spooled has no size, so its share of the input is not known.
                mappers.run(
                    one, partial(peeks.write_if_due, mappers.flush) if self.peeks and one.size else _go_on
                )
        finally:
            peeks.remove()
        for pairs in spool:
            assert isinstance(output, ShuffleOutput)
            output.add(pairs)


@dataclass(frozen=True)
class MapToPart:
    """The map of a stage that does not shuffle."""

    inputs: Sequence[MapInput]
    part: PartSpec
    stops_early: bool = False  # as soon as it has the rows that `take` wants

    def run(self, attempt: Attempt) -> Part:
        task = attempt.task(self.inputs[0].steps[-1].step)
        with attempt.code() as code, self.part.output(attempt.id, task) as output:
            for one in _last_steps(attempt, code, self.inputs):
                mappers = FusedMappers(attempt, code, one.steps, to_frames(output.add))
                if not self.stops_early:
                    mappers.run(one)
                elif (failure := _take(mappers, one, output)) or output.is_full:
                    return replace(output.finish(), failure=failure)
            return output.finish()


def _go_on() -> None:
    pass


def _take(mappers: FusedMappers, given: MapInput, output: PartOutput) -> Failure | None:
    def stop_if_full() -> None:
        mappers.flush()
        if output.is_full:
            raise LimitReached

    try:
        mappers.run(given, stop_if_full)
    except LimitReached:
        pass
    except TaskFailed as failed:
        mappers.salvage()
        return failed.failure
    return None


def _last_steps(attempt: Attempt, code: TaskCode, inputs: Sequence[MapInput]) -> Sequence[MapInput]:
    """A task in order fuses no mappers: each runs to its end before the next, as in the plain loop.

    This runs all but each input's last, and returns what is left to do.
    """
    if not code.in_order:
        return inputs
    inputs = list(inputs)
    while early := [(one.steps[0].step.number, place) for place, one in enumerate(inputs) if one.steps[1:]]:
        place = min(early)[1]
        first, *rest = inputs[place].steps
        spool = _spool_for(attempt.task(first.step))
        FusedMappers(attempt, code, [first], to_frames(spool.append)).run(inputs[place])
        inputs[place] = MapInput([_Spooled(spool)], rest)
    return inputs


def _spool_for(task: TaskContext) -> Spool:
    return Spool(0, task.temp_folder)


@dataclass(frozen=True)
class _Spooled:
    """What one step has emitted, as a split for the next."""

    frames: Spool
    file: None = None
    size: int = 0

    def read(self, task: TaskContext) -> Iterator[Batch]:
        return map(PairBatch, self.frames)


class FusedMappers:
    """Mappers that run in one pass, with nothing stored between them.

    batches ─► mapper 0 ─► sink 0 ─► mapper 1 ─► sink 1 ─► ... ─► the last mapper ─► `last_sink`
    """

    def __init__(
        self, attempt: Attempt, code: TaskCode, steps: Sequence[StepRef], last_sink: NewSink
    ) -> None:
        self._attempt, self._code, self._first = attempt, code, steps[0]
        self._tasks = [attempt.task(ref.step) for ref in steps]
        self._mappers = [_mapper(code, ref) for ref in steps]
        self._counted = [task.counters[counters.MAP_OUTPUT_RECORDS] for task in self._tasks]
        new_sinks = [*(to_frames(partial(self._map, place)) for place in range(1, len(steps))), last_sink]
        self._sinks = [
            new_sink(mapper, task)
            for new_sink, mapper, task in zip(new_sinks, self._mappers, self._tasks, strict=True)
        ]

    def run(self, given: MapInput, after_progress: Callable[[], None] = _go_on) -> None:
        mapper, sink, task = self._mappers[0], self._sinks[0], self._tasks[0]
        readings = (
            (split, self._read(split, batches, after_progress))
            for split, batches in given.read(task, self._attempt)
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

    def _map(self, place: int, pairs: pl.DataFrame) -> None:
        """What one sink has collected, through the next mapper."""
        self._tasks[place].counters[counters.MAP_INPUT_RECORDS] += pairs.height
        self._mappers[place].run([PairBatch(pairs)], self._sinks[place], self._tasks[place])

    def _count_pairs(self) -> None:
        for task, before, sink in zip(self._tasks, self._counted, self._sinks, strict=True):
            task.counters[counters.MAP_OUTPUT_RECORDS] = before + sink.count

    def _enter(self, split: Split) -> None:
        self._attempt.input_file = self._tasks[0].input_file = split.file
        self._tasks[0].split = split

    def _read(
        self, split: Split, batches: Iterable[Batch], after_progress: Callable[[], None]
    ) -> Iterator[Batch]:
        """Counts each batch as the first mapper gets through it. The next heartbeat carries the totals."""
        attempt, task = self._attempt, self._tasks[0]
        self._enter(split)
        end = attempt.bytes_done + split.size

        def advance(batch: Batch, bytes_before: int, records_before: int, share: float) -> None:
            attempt.bytes_done = bytes_before + int(batch.size * share)
            task.counters[counters.MAP_INPUT_RECORDS] = records_before + round(len(batch) * share)
            self._count_pairs()
            self._code.look()
            after_progress()

        for batch in batches:
            task.on_progress = partial(
                advance, batch, attempt.bytes_done, task.counters[counters.MAP_INPUT_RECORDS]
            )
            yield batch
            task.reached(1.0)
        task.on_progress = lambda share: None
        attempt.bytes_done = end
        if split.file:
            task.counters[counters.BYTES_READ] += split.size


def _mapper(code: TaskCode, ref: StepRef) -> Mapper:
    return code.programs[ref.programs].mapper or IdentityMapper()


def to_frames(consume: Consume, grouped: bool = False) -> NewSink:
    def new_sink(program: Program, task: TaskContext) -> Sink:
        def counted(pairs: pl.DataFrame) -> None:
            task.counters[counters.MAP_OUTPUT_BYTES] += columns.size_of(pairs)
            consume(pairs)

        return program.new_sink(counted, task, grouped)

    return new_sink


class ShuffleOutput:
    """Buffers a map's pairs. Each full buffer is folded or combined, sorted, and spilled as one run.

    A Python step that groups by key alone has the compiler's `Grouping` in its place.
    """

    seconds_to_peek = 0.0

    def __init__(
        self, programs: Programs, fold: ColumnFold | None, blocks: BlockWriter, task: TaskContext
    ) -> None:
        self._programs, self._fold, self._blocks, self._task = programs, fold, blocks, task
        self._runs = RunWriter(blocks, programs.shuffle, task.limits)
        self._pairs, self._folded = FrameBuffer(task.limits), FrameBuffer(task.limits)
        self._folded_as: str | None = None

    def new_sink(self, program: Program, task: TaskContext) -> Sink:
        return to_frames(self.add, self._programs.groups_by_key)(program, task)

    def add(self, pairs: pl.DataFrame) -> None:
        self._note_kind(pairs)
        if self._pairs.is_too_long_to_mix(pairs):
            self._empty()
        self._pairs.add(pairs)
        room = self._task.limits.fold if self._fold else self._task.limits.buffer
        needed = self._pairs.size + (0 if self._fold else self._pairs.height * _SORT_BYTES)
        if needed >= room or (self._fold and self._pairs.is_loose):
            self._empty()

    def finish(self) -> Runs:
        self._empty(last=True)
        file = self._blocks.finish()
        self._task.counters[counters.MAP_MATERIALIZED_BYTES] += file.stored_size
        return Runs(file, self._runs.samples, self._folded_as)

    def peek(self, location: Location) -> None:
        return None

    def _note_kind(self, pairs: pl.DataFrame) -> None:
        kind = (self._fold and self._fold.kind(pairs)) or UNFOLDED
        if self._folded_as not in (None, kind):
            if self._folded or self._runs.runs:
                raise CannotFold
            kind = UNFOLDED
        self._folded_as = kind
        if kind == UNFOLDED:
            self._fold = None

    def _empty(self, last: bool = False) -> None:
        if self._fold:
            self._fold_pairs(self._fold, last)
        else:
            self._spill_pairs()

    def _fold_pairs(self, fold: ColumnFold, last: bool) -> None:
        room = self._task.limits.fold
        if self._pairs:
            folded = fold.apply(*self._pairs.drain())
            # A large one is spilled soon, and copying it would take several times its size.
            self._folded.add(columns.compact(folded) if columns.size_of(folded) < room // 2 else folded)
        if len(self._folded) > 1 and (last or self._folded.size >= room):
            self._folded.add(fold.apply(*self._folded.drain()))
        if last or (self._folded.size >= room // 2 and len(self._folded) == 1):
            self._spill(self._folded.drain())

    def _spill_pairs(self) -> None:
        frames = self._pairs.drain()
        if frames and self._programs.combiner:
            frames = self._combined(self._programs.combiner, columns.concat(frames))
        if add_columns := self._programs.add_sort_columns:
            frames = [add_columns(frame, self._task) for frame in frames]
        self._spill(frames)

    def _combined(self, combiner: Combiner, pairs: pl.DataFrame) -> list[pl.DataFrame]:
        if check := self._programs.combiner_check:
            check.watch(pairs, self._task)
        frames = combiner.combine(pairs, self._task)
        self._task.counters[counters.COMBINE_INPUT_RECORDS] += pairs.height
        self._task.counters[counters.COMBINE_OUTPUT_RECORDS] += sum(map(len, frames))
        return frames

    def _spill(self, frames: list[pl.DataFrame]) -> None:
        order = self._programs.shuffle.order
        if any(frame.height for frame in frames):
            frame = ordering.concat(frames, order).rechunk()
            frames.clear()
            frame = ordering.sort(frame, order)
            self._runs.add_run(frame)
            self._task.counters.update({counters.SPILLS: 1, counters.SPILLED_RECORDS: frame.height})
