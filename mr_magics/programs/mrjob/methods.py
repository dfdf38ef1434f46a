"""Calls the methods of one role of one step, with the job's protocols around them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.errors import Failure
from mr_magics.formats.rendering import LINE
from mr_magics.programs.blame import with_pair, with_record
from mr_magics.programs.calls import Caller, UserFunction
from mr_magics.programs.context import Context
from mr_magics.programs.mrjob.instance import JobStep
from mr_magics.programs.mrjob.protocols import (
    Decoder,
    Pair,
    encoding,
    finishing,
    finishing_with_lines,
    line_of,
    protocol_name,
)
from mr_magics.programs.signature import Function
from mr_magics.programs.sink import ColumnSink, Sink
from mr_magics.programs.values import values_of
from mr_magics.task import Task


@dataclass(frozen=True)
class _Wrapped(UserFunction):
    """A failure names `function`, but `call` is what runs."""

    call: Function

    def bound(self, context: Context) -> Function:
        return self.call


class Methods:
    def __init__(self, job: Any, step: JobStep, role: str, sink: Sink, task: Task, keeps_lines: bool) -> None:
        self._step, self._role, self._task = step, role, task
        self._sink = ColumnSink(partial(_add_with_lines, sink), task) if keeps_lines else sink
        self._keeps_lines = keeps_lines
        self._methods = methods = job.steps()[step.number]
        self._passes_on = passes_on = role == "reducer" and not methods.has_explicit_reducer
        self._read, write = job.pick_protocols(step.number, "combiner" if passes_on else role)
        self._decoder = Decoder(self._read)
        shuffled = methods.has_explicit_combiner or methods.has_explicit_reducer
        write = line_of if passes_on else write
        if step.is_last and role == ("reducer" if shuffled else "mapper"):
            finish = finishing_with_lines if keeps_lines else finishing
            self._emitting = partial(finish, write, getattr(job.output_protocol(), "read", None))
        else:
            self._emitting = partial(encoding, write)

    def flush(self) -> None:
        if self._keeps_lines:
            self._sink.flush()

    def run_hook(self, when: str) -> None:
        name = f"{self._role}_{when}"
        if hook := self._methods[name]:
            self._caller(name, hook).run_hook()

    def map(self, batches: Iterable[Batch], positional_keys: bool) -> None:
        mapper = self._methods["mapper"]
        decode = self._decoder.pair if self._step.number else self._input_decoder(positional_keys)
        caller = self._caller("mapper", mapper, lambda key, value: mapper(*decode(key, value)))
        for batch in batches:
            locate = partial(self._locate_encoded if self._step.number else with_record, batch)
            caller.run(batch.keys(), batch.values(), locate, self._task.reached)
            self.flush()

    def map_file(self, path: str, uri: str) -> None:
        caller = self._caller("mapper_raw", self._methods["mapper_raw"])
        caller.run(
            [path], [uri], lambda failure, _: replace(failure, file=self._task.input_file), self._task.reached
        )

    def reduce(self, batches: Iterable[Groups]) -> None:
        reducer, decode = (
            _pass_on if self._passes_on else self._methods[self._role] or _pass_on,
            self._decoder.group,
        )
        plain = self._caller(self._role, reducer)
        decoding = self._caller(self._role, reducer, lambda key, values: reducer(*decode(key, values)))
        for batch in batches:
            locate = partial(self._locate_encoded, batch)
            if self._passes_on:
                plain.run(columns.decode(batch.keys), values_of(batch), locate, self._task.reached)
            elif decoded := self._decoder.json_groups(batch):
                plain.run(*decoded, locate, self._task.reached)
            else:
                decoding.run(columns.decode(batch.keys), values_of(batch), locate, self._task.reached)

    def _caller(self, role: str, method: Function, through: Function | None = None) -> Caller:
        return Caller(_Wrapped(method, role, None, self._emitting(through or method)), self._sink, self._task)

    def _input_decoder(self, positional_keys: bool) -> Function:
        """Lines go through the input protocol. Any other record is a pair already."""
        read, is_text = self._read, protocol_name(self._read) == "TextValueProtocol"

        def decode(key: Any, value: Any) -> Pair:
            if positional_keys and type(value) is str:
                return (None, value) if is_text else read(value.encode())
            return read(value) if positional_keys and type(value) is bytes else (key, value)

        return decode

    def _locate_encoded(self, batch: Batch | Groups, failure: Failure, row: int) -> Failure:
        """Shows the pair as the method had it, and keeps the encoded one for a replay."""
        failure = with_record(batch, failure, row)
        with contextlib.suppress(Exception):  # decoding may be what failed
            if isinstance(batch, Groups):
                key, values = self._decoder.group(*failure.load_pair())
                decoded = key, list(values)
            else:
                decoded = self._decoder.pair(*failure.load_pair())
            return replace(with_pair(failure, *decoded), encoded_pair=failure.pair)
        return failure


def _add_with_lines(sink: Sink, keyed_by_line: pl.DataFrame) -> None:
    pairs = columns.pair_frame(*keyed_by_line["value"].struct.unnest())
    sink.add(pairs.with_columns(keyed_by_line["key"].alias(LINE)))


def _pass_on(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
    return ((key, value) for value in values)
