"""Runs one function of a script over batches. `runtime.js` is the other side."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.errors import Failure
from mr_magics.programs.blame import with_record
from mr_magics.programs.context import Context
from mr_magics.programs.javascript.columns import NoJavaScriptForm, read_column, write_column, write_values
from mr_magics.programs.javascript.script import JavaScriptError, Source
from mr_magics.programs.javascript.v8 import V8, ScriptError, open_v8
from mr_magics.programs.sink import Sink
from mr_magics.task import LOG_LIMIT, Task

FUNCTIONS = {"mapper": "map", "combiner": "combine", "reducer": "reduce"}


@dataclass(frozen=True)
class Function:
    source: Source
    role: str
    grouped: bool = False  # whether a shuffle follows, and then JavaScript again
    exact: bool = False  # whether Python sees the values all the same

    @contextlib.contextmanager
    def session(self, sink: Sink, task: Task) -> Iterator[Session]:
        with open_v8(task.check) as v8:
            session = Session(self, v8, sink, task)
            if failure := session.load():
                raise task.fail(failure)
            yield session


class Session:
    def __init__(self, function: Function, v8: V8, sink: Sink, task: Task) -> None:
        self._function, self._v8, self._sink, self._task = function, v8, sink, task
        self._batches: Iterator[Batch | Groups] = iter(())
        self._batch: Batch | Groups | None = None
        self._frames: Iterator[pl.DataFrame] = iter(())
        self._row = 0

    def load(self) -> Failure | None:
        """Run the script's top level."""
        function, limits = self._function, self._task.limits
        options = {
            "name": FUNCTIONS[function.role],
            "grouped": function.grouped,
            "conf": dict(self._task.conf),
            "room": limits.chunk,
            "logRoom": LOG_LIMIT,
            "largestPair": limits.record,
            "tooLarge": limits.too_large("an emitted pair"),
        }
        try:
            self.evaluate(f"$mr.configure({json.dumps(options, default=str)})")
            self.evaluate(function.source.code)
        except ScriptError as error:
            return function.source.failure(str(error), function.role, "<script>")
        return None

    def run(self, batches: Iterable[Batch | Groups]) -> None:
        self._batches, code = iter(batches), "$mr.run()"
        while True:
            try:
                self.evaluate(code)
                return
            except ScriptError as error:
                message, code = str(error), "$mr.skip()"
            self.evaluate("$mr.report()")
            role = self._function.role
            failure = self._function.source.failure(message, role, FUNCTIONS[role])
            self._reject(with_record(self._batch, failure, self._row) if self._batch else failure)

    def evaluate(self, code: str) -> Any:
        return self._v8.run(code, self._answer)

    def _reject(self, failure: Failure) -> None:
        task = self._task
        if task.in_kernel and len(task.bad_records) >= task.skip_bad_records:
            places = [f"{frame.file}, line {frame.line}: {frame.source}" for frame in failure.frames]
            raise JavaScriptError("\n".join([failure.reason, *places, *failure.whereabouts()]))
        task.reject(failure)
        self._sink.rollback()

    def _answer(self, request: str) -> str:
        first_line, keys, values = request.split("\n")
        header, task = json.loads(first_line), self._task
        self._row = header["row"]
        prints = task.in_kernel and self._function.role != "combiner"
        (sys.stdout if prints else task.log).write(header["log"])
        self._count(header["counters"])
        self._emit(self._pairs(keys, values), header["recordStart"])
        if header["wanted"] == "batch":
            return self._next_batch()
        return self._next_values() if header["wanted"] == "values" else ""

    def _count(self, counts: list[tuple[str, int]]) -> None:
        context = Context(self._sink.write, self._task)
        try:
            for name, count in counts:
                group, counter = json.loads(name)
                context.count(group, counter, count)
        except ValueError as error:
            raise self._task.fail(Failure(str(error), self._function.role)) from None

    def _pairs(self, keys: str, values: str) -> pl.DataFrame:
        unseen = self._function.grouped and not (self._function.exact or self._task.in_kernel)
        return columns.pair_frame(read_column(keys, keys=True), read_column(values, floats=unseen))

    def _emit(self, pairs: pl.DataFrame, record_start: int) -> None:
        """Those from `record_start` on belong to a record that may yet fail."""
        if record_start >= 0 and self._batch:
            self._sink.add(pairs[:record_start])
            pairs = pairs[record_start:]
            self._task.reached(self._row / len(self._batch))
            if self._task.skip_bad_records:
                self._sink.mark()
        self._sink.add(pairs)

    def _next_batch(self) -> str:
        self._batch = batch = next(filter(len, self._batches), None)
        if batch is None:
            return ""
        try:
            if isinstance(batch, Groups):
                self._frames = iter(batch.frames)
                lines = ["[null]", write_column(batch.keys), self._next_values(), write_column(batch.sizes)]
            else:
                lines = [json.dumps([batch.file]), write_values(batch.keys()), write_values(batch.values())]
        except NoJavaScriptForm as error:
            failure = Failure(str(error), self._function.role, file=self._task.input_file)
            raise self._task.fail(failure) from None
        return "\n".join(lines)

    def _next_values(self) -> str:
        return write_column(next(self._frames)["value"])
