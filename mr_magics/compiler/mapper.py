"""Runs a compiled mapper, with the interpreter for the records that fail a guard, each in its place."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.compiler.function import Backoff, CompiledFunction
from mr_magics.compiler.ir import STR, Plan
from mr_magics.compiler.part import Part
from mr_magics.compiler.runtime.execute import Output
from mr_magics.compiler.runtime.memory import TooLarge
from mr_magics.errors import TaskAbort, TaskFailed
from mr_magics.formats.joining import join_small
from mr_magics.formats.jsonl import JsonBatch
from mr_magics.programs.context import MOST_COUNTERS
from mr_magics.programs.program import Mapper
from mr_magics.programs.python import PythonMapper
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.slicing import row_sizes
from mr_magics.task import Task

_VERIFIED_ROWS, _VERIFIED_CHARACTERS = 64, 1000
_PROBED_ROWS, _MANY_ROWS = 256, 10_000
_TINY_ROWS, _TINY_BYTES, _TINY_BATCHES = 200, 16_000, 50
_LIST_BYTES = 8  # for each byte of text that is cut into a list, at worst: a view for every other byte


class _Overflow(TaskAbort):
    """The interpreted records emit more than can be held until their turn."""


def _is_wasteful(bailed: int, records: int) -> bool:
    """Interpreting some records among the others costs about four times as much as interpreting in bulk."""
    return records >= _PROBED_ROWS and bailed > records / (4 if records >= _MANY_ROWS else 2)


class CompiledMapper(Mapper):
    is_pure = True

    def __init__(self, interpreter: PythonMapper, function: CompiledFunction) -> None:
        self._interpreter, self._function = interpreter, function
        self._backoff = Backoff()
        self._tiny_batches = 0
        self._most_rows = 2**31
        self._probing = True
        self._is_light = False

    def explain(self) -> str:
        return self._function.explain()

    def interpreted(self) -> Mapper:
        return self._interpreter

    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        for batch in join_small(batches, task):
            if self._is_too_small(batch) or self._is_parsed(batch) or self._backoff.is_resting():
                self._interpreter.run([batch], sink, task)
            else:
                self._run_batch(batch, sink, task)

    def _is_too_small(self, batch: Batch) -> bool:
        """Starting a plan costs a millisecond. Batches stay tiny between bad rows, or unlike headers."""
        tiny = len(batch) < _TINY_ROWS and batch.size < _TINY_BYTES
        self._tiny_batches += tiny
        return tiny and self._tiny_batches > _TINY_BATCHES

    def _is_parsed(self, batch: Batch) -> bool:
        """Parsed JSON takes longer to turn into columns than a mapper without loops takes to run."""
        return self._is_light and batch.form == JsonBatch.form and len(batch) >= _TINY_ROWS

    def _run_batch(self, batch: Batch, sink: Sink, task: Task) -> None:
        inputs = {"value": batch.value_column()}
        if self._interpreter.reads_key:
            inputs["key"] = batch.key_column()
        if self._function.may_read_file_name:
            inputs["file"] = batch.file_column()
        plan, done = self._function.plan_for(inputs, task), 0
        if plan and self._agrees(plan, batch, inputs, task):
            self._is_light = not plan.makes_lists
            done = self._run_parts(plan, batch, inputs, sink, task)
        if done == len(batch):
            self._backoff.hit()
            return
        self._backoff.miss()
        self._probing = True
        self._interpreter.run([Part(batch, inputs, done, len(batch)) if done else batch], sink, task)

    def _run_parts(
        self, plan: Plan, batch: Batch, inputs: dict[str, pl.Series], sink: Sink, task: Task
    ) -> int:
        """Returns how many records are done. It stops where the interpreter alone would be faster."""
        done = 0
        while done < len(batch):
            probe = self._probing and len(batch) > 4 * _PROBED_ROWS
            part = Part(batch, inputs, done, min(self._most_rows, _PROBED_ROWS if probe else len(batch)))
            try:
                output = self._output(plan, part, task)
            except TooLarge as excess:
                self._most_rows = max(1, int(len(part) / min(excess.parts * 1.5, len(part))))
                if len(part) > 1:
                    continue
                self._interpreter.run([part], sink, task)
            else:
                if output is None or _is_wasteful(len(output.bailed), len(part)):
                    break
                self._deliver(output, part, sink, task)
            done, self._probing = done + len(part), False
            self._most_rows = min(2**31, math.ceil(self._most_rows * 1.1))
            task.reached(done / len(batch))
        return done

    def _output(self, plan: Plan, part: Part, task: Task) -> Output | None:
        size = columns.size_of(part.value_column().to_frame())
        if plan.makes_lists and size * _LIST_BYTES > task.limits.buffer:
            raise TooLarge(size * _LIST_BYTES / task.limits.buffer)
        output = self._function.run(plan, len(part), part.inputs, task)
        limit = task.limits.record
        if output and columns.size_of(output.pairs) > limit and row_sizes(output.pairs).max() > limit:
            raise TooLarge(2)  # until the interpreter has that record alone, and refuses it
        return output

    def _agrees(self, plan: Plan, batch: Batch, inputs: dict[str, pl.Series], task: Task) -> bool:
        if not self._function.is_unverified(plan, task):
            return True
        sample = Part(batch, inputs, 0, _VERIFIED_ROWS)
        if sample.inputs["value"].dtype == STR:  # a record may be a whole book
            sample.inputs["value"] = sample.inputs["value"].str.head(_VERIFIED_CHARACTERS)
        try:
            output = self._function.run(plan, len(sample), sample.inputs, task)
        except TooLarge:
            return True  # left for a later batch
        if output is None:
            return False
        rows = np.setdiff1d(np.arange(len(sample)), output.bailed).tolist()
        return self._function.verify(plan, output, partial(self._interpreter.run_rows, sample, rows), task)

    def _deliver(self, output: Output, part: Part, sink: Sink, task: Task) -> None:
        counters, bad_records = task.counters.copy(), len(task.bad_records)
        try:
            pairs = self._with_interpreted(output, part, sink, task) if len(output.bailed) else output.pairs
            task.counters.update(output.counts)
            if len(task.counters) > MOST_COUNTERS:
                raise _Overflow
        except (_Overflow, TaskFailed):  # `take` may need no more than the pairs before a failure
            task.counters.clear()
            task.counters.update(counters)
            task.bad_records.keep_first(bad_records)
            self._interpreter.run([part], sink, task)
        else:
            sink.add(pairs)

    def _with_interpreted(self, output: Output, part: Part, sink: Sink, task: Task) -> pl.DataFrame:
        frames, room = [output.pairs] if output.pairs.height else [], task.limits.buffer // 2

        def hold(frame: pl.DataFrame) -> None:
            nonlocal room
            if (room := room - columns.size_of(frame)) < 0:
                raise _Overflow
            frames.append(frame)

        held = Sink(hold, task, sink.grouped)
        counts = self._interpreter.run_rows(part, output.bailed.tolist(), held, task)
        held.flush()
        if not held.count:
            return output.pairs
        owners = np.concatenate([output.owners, np.repeat(output.bailed, counts)])
        return columns.concat(frames)[np.argsort(owners, kind="stable")]
