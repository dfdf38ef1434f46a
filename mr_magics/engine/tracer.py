"""Runs a plan's programs on a sample, in this process, and keeps what each step was given and emitted."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from mr_magics.core import columns, counters
from mr_magics.core.batch import Batch, PairBatch
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import BuiltStep, Input, Plan, Stage, StepRef
from mr_magics.engine.shipping.bundle import capture, pack_files, pickle_programs, unpack_files
from mr_magics.engine.shipping.environment import SETTINGS
from mr_magics.engine.shipping.job_state import StepUses, step_uses
from mr_magics.engine.shipping.state import Backup
from mr_magics.engine.shipping.task_code import PROCESS_STATE, Code, StateRules, TaskCode
from mr_magics.engine.shipping.variables import Globals, Key, Reach
from mr_magics.formats.read.files import read_splits
from mr_magics.formats.read.memory import RecordPlan
from mr_magics.programs.program import IdentityMapper, Programs
from mr_magics.programs.sink import ColumnSink
from mr_magics.shuffle import ordering
from mr_magics.shuffle.merge import groups
from mr_magics.storage.location import Location

Pair = tuple[Any, Any]
EMITTING_RECORDS, MOST_RECORDS = 5, 10_000
_WHOLE = 1 << 62


@dataclass
class TracedStep:
    """Lists of pairs. `reduce_input` holds `(key, [values])`; a map-only step has neither reduce list."""

    number: int
    kind: str
    title: str
    map_input: list[Pair] = field(default_factory=list)
    map_output: list[Pair] = field(default_factory=list)
    reduce_input: list[Pair] = field(default_factory=list)
    reduce_output: list[Pair] = field(default_factory=list)
    emitted: list[int] = field(default_factory=list)  # how many pairs each record of `map_input` gave

    def record_counts(self) -> dict[counters.Name, int]:
        return {
            counters.MAP_INPUT_RECORDS: len(self.map_input),
            counters.MAP_OUTPUT_RECORDS: len(self.map_output),
            counters.REDUCE_INPUT_GROUPS: len(self.reduce_input),
            counters.REDUCE_INPUT_RECORDS: sum(len(values) for _, values in self.reduce_input),
            counters.REDUCE_OUTPUT_RECORDS: len(self.reduce_output),
        }


class _OneRecord(PairBatch):
    def __init__(self, whole: Batch, pairs: pl.DataFrame, row: int) -> None:
        super().__init__(pairs[row : row + 1], file=whole.file)
        self._whole, self._row = whole, row

    def line(self, row: int) -> int | None:
        return self._whole.line(self._row)


class Tracer:
    def __init__(self, plan: Plan, code: KernelCode, records: int | None) -> None:
        self.steps = [TracedStep(step.number, step.kind, step.title) for step in plan.steps]
        self.results: dict[Stage, list[pl.DataFrame]] = {}
        self._plan, self._code, self._records = plan, code, records
        self._tasks: dict[int, TaskContext] = {}

    def totals(self) -> counters.Counters:
        records = (step.record_counts() for step in self.steps if step.number in self._plan.built)
        return counters.Counters(*records, *(task.counters for task in self._tasks.values()))

    def run(self, stage: Stage) -> None:
        frames = self._maps(stage)
        if stage.shuffle:
            frames = self._combine(stage.shuffle, frames)
            with self._phase(stage.shuffle, "reduce") as code:
                frames = self._reduce(code, stage.shuffle, frames)
        if stage.head and stage.head.order:
            best = stage.head.collector(TaskContext(step=stage.step))
            for pairs in frames:
                best.add(pairs)
            frames = list(best.rows())
        elif stage.head and frames:
            frames = [columns.concat(frames)[: stage.head.count]]
        self.results[stage] = [pairs for pairs in frames if pairs.height]

    def _task(self, link: StepRef) -> TaskContext:
        step = link.step
        fresh = TaskContext(
            step=step.number, conf=step.conf, skip_bad_records=step.skip_bad_records, in_kernel=True
        )
        return self._tasks.setdefault(step.number, fresh)

    def _phase(self, link: StepRef, name: str) -> AbstractContextManager[TaskCode]:
        return self._code.phase(link.step.number, link.programs, name)

    def _maps(self, stage: Stage) -> list[pl.DataFrame]:
        """Each step has all its records before the next has any."""
        groups_by_key = bool(stage.shuffle and self._plan.programs[stage.shuffle.programs].groups_by_key)
        frames = [[] if isinstance(feed.source, Input) else self.results[feed.source] for feed in stage.feeds]
        turns = [(link.step.number, i, link) for i, feed in enumerate(stage.feeds) for link in feed.links]
        for _, i, link in sorted(turns, key=lambda turn: turn[:2]):
            feed = stage.feeds[i]
            grouped = groups_by_key and link is feed.links[-1]
            with self._phase(link, "map") as code:
                if link is feed.links[0] and isinstance(feed.source, Input):
                    frames[i] = self._map_sample(code, feed.source, link, grouped)
                else:
                    frames[i] = self._map(code, link, map(PairBatch, frames[i]), grouped, lambda: False)
        return [pairs for fed in frames for pairs in fed]

    def _map_sample(self, code: TaskCode, source: Input, link: StepRef, grouped: bool) -> list[pl.DataFrame]:
        task, counts = self._task(link), self.steps[link.step.number - 1].emitted
        first = len(counts)

        def has_enough() -> bool:
            read = len(counts) - first
            if self._records:
                return read >= self._records
            if isinstance(source.plan, RecordPlan):
                return False
            return read - counts[first:].count(0) >= EMITTING_RECORDS or read >= MOST_RECORDS

        frames: list[pl.DataFrame] = []
        splits = source.plan.splits(_WHOLE, lambda calls: [call(task) for call in calls])
        for split, batches in read_splits(splits, task):
            task.input_file, task.split = split.file, split
            frames += self._map(code, link, batches, grouped, has_enough)
            if has_enough():
                break
        return frames

    def _map(
        self,
        code: TaskCode,
        link: StepRef,
        batches: Iterator[Batch],
        grouped: bool,
        has_enough: Callable[[], bool],
    ) -> list[pl.DataFrame]:
        step, task, frames = self.steps[link.step.number - 1], self._task(link), list[pl.DataFrame]()
        sink = ColumnSink(frames.append, task, grouped)

        def one_by_one() -> Iterator[Batch]:
            for batch in batches:
                pairs = columns.pair_frame(batch.key_column(), batch.value_column())
                for row in range(len(batch)):
                    record, before = _OneRecord(batch, pairs, row), sink.count
                    step.map_input.append(record.pair(0))
                    yield record
                    step.emitted.append(sink.count - before)
                    if has_enough():
                        return

        if (mapper := code.programs[link.programs].mapper) and mapper.per_split:
            code.begin_split()
        (code.programs[link.programs].mapper or IdentityMapper()).run(one_by_one(), sink, task)
        sink.flush()
        step.map_output += _pairs(frames)
        return frames

    def _combine(self, link: StepRef, frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
        task = self._task(link)
        with self._phase(link, "map") as code:
            programs = code.programs[link.programs]
            if frames and programs.combiner:
                pairs = columns.concat(frames)
                with code.trial() as afresh:
                    combiner = afresh()[link.programs].combiner
                    assert combiner
                    frames = combiner.combine(pairs, task)
                    if check := programs.combiner_check:
                        check.watch(pairs, task)
                        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                            check.run(lambda: afresh()[link.programs].combiner_check, task)
            if programs.add_sort_columns:
                frames = [programs.add_sort_columns(pairs, task) for pairs in frames]
        return frames

    def _reduce(self, code: TaskCode, link: StepRef, frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
        code.begin_split()
        step, task, programs = (
            self.steps[link.step.number - 1],
            self._task(link),
            code.programs[link.programs],
        )
        assert programs.reducer
        order = programs.shuffle.order
        in_order = [ordering.sort(ordering.concat(frames, order), order)] if frames else []
        batches = list(groups(in_order, programs.shuffle.grouping, task))
        for batch in batches:
            values = iter(value for _, value in _pairs(batch.frames))
            sized = zip(columns.decode(batch.keys), batch.sizes, strict=True)
            step.reduce_input += [(key, list(islice(values, size))) for key, size in sized]
        reduced: list[pl.DataFrame] = []
        sink = ColumnSink(reduced.append, task)
        programs.reducer.run(batches, sink, task)
        sink.flush()
        step.reduce_output += _pairs(reduced)
        return reduced


def _pairs(frames: Sequence[pl.DataFrame]) -> list[Pair]:
    return [pair for frame in frames for pair in columns.decode_pairs(frame)]


class KernelCode:
    """The functions are the notebook's own. While they run, their variables hold copies."""

    def __init__(
        self, programs: Sequence[Programs], steps: Mapping[int, BuiltStep], settings: Settings
    ) -> None:
        self._captures, self._steps, self._settings = capture(steps.values()), steps, settings
        self._captures.imported_instead()  # refuses what the job would
        self._code = Code(self._captures.variables, pickle_programs(programs, steps, self._captures))
        self._code.copies_large = self._code.is_the_notebooks = True

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        variables = self._code.variables
        backup = Backup(
            variables, self._is_used, lambda key: key not in variables.read_only & variables.large
        )
        with contextlib.ExitStack() as undo:
            for name in PROCESS_STATE:
                undo.callback(SETTINGS[name].ensure, SETTINGS[name].get())
            undo.callback(backup.put_back)
            backup.restore()
            undo.enter_context(self._working_folder())
            self._code.initialize(lambda step: TaskContext(step=step.number, conf=step.conf, in_kernel=True))
            yield

    @contextlib.contextmanager
    def phase(self, step: int, programs: int, name: str) -> Iterator[TaskCode]:
        built = self._steps.get(step)
        found = step_uses(built, programs, name, self._captures) if built else StepUses()
        everything = Reach(imported_from=0)
        rules = StateRules(found.uses, in_order=True, is_last=True, later=everything, trial=found.trial)
        code = TaskCode(self._code, rules, {name: SETTINGS[name].get() for name in PROCESS_STATE})
        yield code
        code.finish()

    def _is_used(self, key: Key) -> bool:
        variables = self._code.variables
        return key in variables.used or not isinstance(variables.scopes[key[0]], Globals)

    @contextlib.contextmanager
    def _working_folder(self) -> Iterator[None]:
        """As a task has it."""
        files = [file for built in self._steps.values() for file in built.step.files or ()]
        with contextlib.ExitStack() as undo:
            if files:
                packed = Location(undo.enter_context(tempfile.TemporaryDirectory()))
                names, in_place = pack_files(files, packed, self._settings)
                folder = self._settings.folder if in_place else unpack_files(names, packed, packed.path)
                undo.enter_context(contextlib.chdir(folder))
                undo.callback(SETTINGS["sys.path"].ensure, SETTINGS["sys.path"].get())
                SETTINGS["sys.path"].set([folder, self._settings.folder, *sys.path])
            yield
