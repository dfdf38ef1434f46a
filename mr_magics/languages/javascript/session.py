"""Loads a script, and runs one of its functions over batches. `runtime.js` is the other side."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, Frame
from mr_magics.core.task import LOG_LIMIT, TaskContext
from mr_magics.core.text import shortened
from mr_magics.formats.read.text import Chunk, LineBatch
from mr_magics.languages.javascript.columns import (
    NoJavaScriptForm,
    parsed,
    read_column,
    write_column,
    write_values,
)
from mr_magics.languages.javascript.v8 import V8, ScriptError, open_v8
from mr_magics.programs.calls import Context
from mr_magics.programs.failures import with_pair, with_record
from mr_magics.programs.sink import Sink

_URL = "mr-script"
_THROWN = re.compile(
    r"(?P<url>[^\n]*?):(?P<line>\d+): (?P<reason>.*?)\n[^\n]*\n[ \t]*\^*(?:\n\n|\n?\Z)", re.S
)
_CALL = re.compile(rf"^    at (?:(?:async |new )?(\S+).* \()?{_URL}:(\d+):\d+\)?$", re.M)
_LINE_END = re.compile("\r\n|[\n\r\u2028\u2029]")
_MOST_FRAMES, _LONGEST_REASON, _LONGEST_LINE = 4, 2000, 200


FUNCTIONS = {"mapper": "map", "combiner": "combine", "reducer": "reduce"}


class JavaScriptError(Exception):
    """An exception in a script that ran in this process."""


@dataclass(frozen=True)
class ScriptSource:
    text: str
    name: str

    @property
    def code(self) -> str:
        """Under a name that tells its frames from ours, and with no value: some would hang mini-racer."""
        return f"{self.text}\n;void 0\n//# sourceURL={_URL}"

    def failure(self, message: str, role: str, function: str) -> Failure:
        thrown = _THROWN.match(message)
        calls = [(name or function, int(line)) for name, line in _CALL.findall(message)]
        # After a syntax error, V8 has not read as far as the script's name.
        if not calls and thrown and (thrown["url"] == _URL or thrown["reason"].startswith("SyntaxError")):
            calls = [(function, int(thrown["line"]))]
        frames = tuple(self._frame(name, line) for name, line in reversed(calls[:_MOST_FRAMES]))
        reason = thrown["reason"] if thrown else message
        return Failure(shortened(reason, _LONGEST_REASON), role, frames=frames)

    def _frame(self, function: str, line: int) -> Frame:
        lines = _LINE_END.split(self.text.rstrip())
        line = min(line, len(lines))
        return Frame(self.name, line, function, shortened(lines[line - 1].strip(), _LONGEST_LINE))


@dataclass(frozen=True)
class ScriptFunction:
    source: ScriptSource
    role: str
    grouped: bool = False  # whether a shuffle follows, and then JavaScript again
    exact: bool = False  # whether Python sees the values all the same
    as_json: bool = False  # whether, between `map` and `reduce`, arrays and objects stay JSON text

    @contextlib.contextmanager
    def session(self, sink: Sink, task: TaskContext) -> Iterator[Session]:
        with open_v8(task.check) as v8:
            session = Session(self, v8, sink, task)
            if failure := session.load():
                raise task.fail(failure)
            yield session


class Session:
    def __init__(self, function: ScriptFunction, v8: V8, sink: Sink, task: TaskContext) -> None:
        self._function, self._v8, self._sink, self._task = function, v8, sink, task
        self._batch: Batch | Groups | None = None
        self._frames: Iterator[pl.DataFrame] = iter(())
        self._row = 0

    def load(self) -> Failure | None:
        """Run the script's top level."""
        function, limits = self._function, self._task.limits
        options = {
            "name": FUNCTIONS[function.role],
            "grouped": function.grouped,
            "unseen": function.as_json and function.role == "mapper" and not self._task.in_kernel,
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
        for self._batch in filter(len, batches):
            self._give(self._batch)
            code = "$mr.start()"
            while code:
                try:
                    code = "$mr.run()" if self._take(self.evaluate(code)) == "nothing" else ""
                except ScriptError as error:
                    self._take(self.evaluate("$mr.report()"))
                    self._reject(self._failure(self._batch, str(error)))
                    code = "$mr.skip()"

    def _failure(self, batch: Batch | Groups, message: str) -> Failure:
        function = self._function
        failure = function.source.failure(message, function.role, FUNCTIONS[function.role])
        failure = with_record(batch, failure, self._row)
        if not (function.as_json and isinstance(batch, Groups)):
            return failure
        key, values = failure.load_pair()
        return with_pair(failure, key, values and list(map(parsed, values)))

    def evaluate(self, code: str) -> Any:
        return self._v8.run(code, self._answer)

    def _reject(self, failure: Failure) -> None:
        task = self._task
        if task.in_kernel and len(task.bad_records) >= task.skip_bad_records:
            places = [f"{frame.file}, line {frame.line}: {frame.source}" for frame in failure.frames]
            raise JavaScriptError("\n".join([failure.reason, *places, *failure.whereabouts()]))
        task.reject(failure)
        self._sink.rollback()

    def _answer(self, report: str) -> str:
        return self._next_values() if self._take(report) == "values" else ""

    def _take(self, report: str) -> str:
        """Returns what the script wants next."""
        first_line, keys, values = report.split("\n")
        header, task = json.loads(first_line), self._task
        self._row = header["row"]
        prints = task.in_kernel and self._function.role != "combiner"
        (sys.stdout if prints else task.log).write(header["log"])
        self._count(header["counters"])
        self._emit(self._pairs(keys, values), header["recordStart"])
        return str(header["wanted"])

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

    def _give(self, batch: Batch | Groups) -> None:
        text = None
        try:
            if isinstance(batch, Groups):
                self._frames = iter(batch.frames)
                lines = ["[null]", write_column(batch.keys), self._next_values(), write_column(batch.sizes)]
            elif type(batch) is LineBatch and batch.chunk.lines.is_utf8:
                lines = [json.dumps([batch.file]), _offsets(batch.chunk)]
                text = batch.chunk.lines.terminated()[:-1].decode()
            else:
                lines = [json.dumps([batch.file]), write_values(batch.keys()), write_values(batch.values())]
        except NoJavaScriptForm as error:
            failure = Failure(str(error), self._function.role, file=self._task.input_file)
            raise self._task.fail(failure) from None
        self._v8.post(columns="\n".join(lines), lines=text)

    def _next_values(self) -> str:
        return write_column(next(self._frames)["value"], self._function.as_json)


def _offsets(chunk: Chunk) -> str:
    """Only the first, where the lines' lengths tell the others."""
    lines, is_after_mark = chunk.lines, chunk.offset and not chunk.before
    if lines.is_ascii and not (lines.has_returns or chunk.reader.transcodes or is_after_mark):
        return str(chunk.offset)
    return write_column(pl.Series(chunk.keys))
