"""Python mappers, combiners and reducers as the engine runs them when the compiler is on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from mr_magics.compiler.entries import Entries
from mr_magics.compiler.executor import VERIFY_SETTING, Executor, SourcedFunction
from mr_magics.compiler.folds import Residual, residual
from mr_magics.compiler.grouping.shuffle import GroupBlock, GroupedShuffle
from mr_magics.compiler.grouping.table import GroupTable
from mr_magics.compiler.host import lend_scanner
from mr_magics.compiler.inputs import GroupRecords, records_of
from mr_magics.compiler.native.lowering.source import Sources
from mr_magics.compiler.native.memory import Runtime
from mr_magics.compiler.projection import fields_read
from mr_magics.compiler.sink import PackedSink, packed_sink
from mr_magics.core.batch import Batch, PairBatch
from mr_magics.core.counters import PENDING
from mr_magics.core.task import TaskContext
from mr_magics.programs.calls import Caller, UserFunction
from mr_magics.programs.interpreted import Interpreted, PythonCombiner, PythonMapper, PythonReducer
from mr_magics.programs.program import Combiner, Mapper, Programs, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.keys import BadKey
from mr_magics.shuffle.ordering import BY_KEY


class CompiledProgram:
    """A reducer that `folds` can take totals in place of values."""

    folds: Residual | None = None

    def __init__(self, interpreter: Interpreted, sources: Sources | None = None) -> None:
        self.interpreter, self._sources = interpreter, sources or Sources()
        if not sources:
            self._sources.gather(interpreter.function)
        self._executor: Executor | None = None
        self.may_change = True

    def explain(self) -> str:
        return PENDING

    def interpreted(self, reason: str) -> Any:
        self.interpreter.note = reason
        return self.interpreter

    def new_sink(
        self, consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool = False
    ) -> Sink:
        return packed_sink(consume, task, grouped)

    def executor(self, sink: Sink, task: TaskContext) -> Executor:
        """One for as long as the sink lasts."""
        assert isinstance(sink, PackedSink)
        if self._executor is None or self._executor.sink is not sink:
            self._executor = Executor(self.sourced(), sink, task)
        return self._executor

    def sourced(self, of_totals: UserFunction | None = None) -> SourcedFunction:
        """Its own function, or the form of that which takes totals."""
        new_caller = partial(Caller, of_totals) if of_totals else self.interpreter.new_caller
        return SourcedFunction(of_totals or self.interpreter.user, self._sources, new_caller, self.may_change)

    def rehearse(self, batches: Sequence[PairBatch], task: TaskContext) -> list[pl.DataFrame]:
        frames: list[pl.DataFrame] = []
        if not self.interpreter.init:  # it may set what the function reads
            task = replace(task, conf={**task.conf, VERIFY_SETTING: "false"}, is_rehearsal=True)
            self._rehearse(batches, sink := packed_sink(frames.append, task), task)
            sink.flush()
        return frames

    def _rehearse(self, batches: Sequence[PairBatch], sink: PackedSink, task: TaskContext) -> None:
        """As a combiner or a reducer."""

        def reduce(run: Entries, runtime: Runtime) -> None:
            executor = self._of_totals(sink, task) if table.fold else self.executor(sink, task)
            executor.run(GroupBlock(run, table.fold, runtime, task).records(sink.runtime))

        table = GroupTable(self.folds.fold if self.folds else None, reduce, task)
        with contextlib.suppress(BadKey):
            grouped = PackedSink(table, task)
            for batch in batches:
                grouped.add(batch.frame)
            grouped.flush()
            table.spill(grouped.runtime)

    def _of_totals(self, sink: PackedSink, task: TaskContext) -> Executor:
        assert self.folds
        user = self.interpreter.user
        user = replace(user, function=self.folds.function(user.function))
        self._sources.replace(self.folds.code, self.folds.definition)
        task.note_folded(str(self.folds))
        return Executor(self.sourced(user), sink, task)

    def residual(self) -> Residual | None:
        return residual(self.interpreter.function, self._sources)


class CompiledMapper(CompiledProgram, Mapper):
    interpreter: PythonMapper

    def __init__(self, interpreter: PythonMapper, sources: Sources | None = None) -> None:
        super().__init__(interpreter, sources)
        self._fields = fields_read(interpreter.function, self._sources)
        self.per_split, self.is_implicit = interpreter.per_split, interpreter.is_implicit

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        mapper = self.interpreter
        lend_scanner(task)
        task.fields = self._fields
        with mapper.hooks(sink, task):
            executor = self.executor(sink, task)
            for batch in filter(len, batches):
                if executor.has_given_up:
                    mapper.map(batch, executor.caller, task, executor.blame)
                    task.scanner = None  # the readers' own ways suit Python better
                else:
                    executor.run(
                        records_of(batch, self.reads_key(batch), self._fields, executor.sink.runtime)
                    )
            executor.finish()

    def reads_key(self, batch: Batch) -> bool:
        return self.interpreter.reads_key

    def _rehearse(self, batches: Sequence[PairBatch], sink: PackedSink, task: TaskContext) -> None:
        for batch in batches:
            self.executor(sink, task).run(records_of(batch, self.reads_key(batch), None, sink.runtime))


class CompiledCombiner(CompiledProgram, Combiner):
    interpreter: PythonCombiner

    def run(self, pairs: pl.DataFrame, sink: Sink, task: TaskContext) -> None:
        self.interpreter.note = "sort_values needs each pair apart"
        self.interpreter.run(pairs, sink, task)

    def combine_blocks(self, blocks: Iterable[GroupBlock], sink: PackedSink, task: TaskContext) -> None:
        for block in blocks:
            executor, records = self.executor(sink, task), block.records(sink.runtime)
            records.loop.keeps_key = True
            executor.run(records)
            executor.finish()


class CompiledReducer(CompiledProgram, Reducer):
    interpreter: PythonReducer

    def run(self, batches: Iterable[Any], sink: Sink, task: TaskContext) -> None:
        reducer, of_totals = self.interpreter, None
        with reducer.hooks(sink, task):
            executor = self.executor(sink, task)
            runtime = executor.sink.runtime
            for batch in batches:
                if isinstance(batch, GroupBlock):
                    if batch.fold:
                        executor = of_totals = of_totals or self._of_totals(executor.sink, task)
                    executor.run(batch.records(runtime))
                elif executor.has_given_up or len(batch.frames) > 2:
                    executor.finish()
                    reason = executor.blame if executor.has_given_up else "a sorted group is too large"
                    reducer.reduce(batch, executor.caller, task, reason)
                else:
                    executor.run(GroupRecords.of_frames(batch, runtime, task))
            executor.finish()


def packing_mapper() -> CompiledMapper:
    """For a step that has no mapper: the grouped shuffle needs one to pack the records."""
    mapper = PythonMapper(_pass_record)
    mapper.is_implicit = True
    return CompiledMapper(mapper)


def _pass_record(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def compile_programs(programs: Programs, with_mapper: bool) -> Programs:
    """Of Python functions. A step that groups by key alone gets the grouped shuffle."""
    mapper, combiner, reducer = programs.mapper, programs.combiner, programs.reducer
    if isinstance(mapper, PythonMapper) and (with_mapper or mapper.is_implicit):
        programs = replace(programs, mapper=CompiledMapper(mapper))
    if not isinstance(reducer, PythonReducer):
        return programs
    compiled = CompiledReducer(reducer)
    compiled_combiner = CompiledCombiner(combiner) if isinstance(combiner, PythonCombiner) else None
    programs = replace(programs, combiner=compiled_combiner, reducer=compiled)
    if programs.shuffle != BY_KEY:
        return programs
    folds = compiled.residual()
    if not compiled_combiner:
        compiled.folds = folds
        return replace(programs, grouping=GroupedShuffle(folds.fold if folds else None))
    # A combiner that takes just the total that the reducer needs cannot change the answer.
    combines = compiled_combiner.residual()
    is_proved = (
        folds and combines and combines.only_emits_total and folds.fold == combines.fold and not folds.counts
    )
    return replace(
        programs,
        grouping=GroupedShuffle(replace(folds.fold, is_combiner=True) if folds and is_proved else None),
    )
