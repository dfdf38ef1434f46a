"""The methods of a job's instance as the interpreter calls them: through the job's protocols."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.languages.mrjob.instances import JobStep
from mr_magics.languages.mrjob.protocols import (
    JSON_PROTOCOL,
    Decoder,
    Pair,
    encoding,
    finishing,
    finishing_with_lines,
    protocol_name,
)
from mr_magics.programs.calls import Caller, Context, Function, Locate, Progress, UserFunction
from mr_magics.programs.failures import with_pair
from mr_magics.programs.interpreted import Interpreted, PythonMapper, PythonReducer
from mr_magics.programs.sink import Sink


@dataclass(frozen=True)
class _Wrapped(UserFunction):
    """A failure names `function`, but `call` is what runs."""

    call: Function

    def bound(self, context: Context) -> Function:
        return self.call


class _DecodingCaller(Caller):
    """A failure shows the pair as the method had it, and keeps the encoded one for a replay."""

    def __init__(self, user: UserFunction, decode: Function, sink: Sink, task: TaskContext) -> None:
        super().__init__(user, sink, task)
        self._decode = decode

    def run(
        self, keys: Sequence[Any], values: Sequence[Any], locate: Locate, report: Progress | None
    ) -> None:
        super().run(keys, values, lambda failure, row: self._decoded(locate(failure, row)), report)

    def _decoded(self, failure: Failure) -> Failure:
        with contextlib.suppress(Exception):  # decoding may be what failed
            key, value = failure.load_pair()
            if failure.role == "mapper":
                shown = with_pair(failure, *self._decode(key, value))
            else:  # of a fold, the values are gone
                key, values = self._decode(key, value or ())
                shown = with_pair(failure, key, value and list(values))
            return replace(shown, encoded_pair=failure.pair)
        return failure


class Method(Interpreted):
    """One role of one instance, with its hooks and its protocols."""

    def __init__(self, job: Any, step: JobStep, role: str, keeps_lines: bool, positional_keys: bool) -> None:
        self.step, self.role, self.keeps_lines, self.positional_keys = (
            step,
            role,
            keeps_lines,
            positional_keys,
        )
        methods = job.steps()[step.number]
        self.function = method_of(methods, role)
        self.user, self.note = UserFunction(self.function, role, None), ""
        self._hooks = {when: methods[f"{role}_{when}"] for when in ("init", "final")}
        self.init, self.is_raw = self._hooks["init"], role == "mapper" and bool(methods["mapper_raw"])
        passes_on = role == "reducer" and not methods.has_explicit_reducer
        self.read, self.write = job.pick_protocols(step.number, "combiner" if passes_on else role)
        self._decoder = Decoder(self.read, step.sorts_values)
        self._passes_lines_on = passes_on and protocol_name(self.read) != JSON_PROTOCOL
        self.write = self._decoder.line if self._passes_lines_on else self.write
        shuffled = methods.has_explicit_combiner or methods.has_explicit_reducer
        self.is_first = role == "mapper" and not step.number
        self.is_last = step.is_last and role == ("reducer" if shuffled else "mapper")
        self.read_back = getattr(job.output_protocol(), "read", None)

    @contextlib.contextmanager
    def hooks(self, sink: Sink, task: TaskContext) -> Iterator[None]:
        self._run_hook("init", sink, task)
        yield
        self._run_hook("final", sink, task)

    def _run_hook(self, when: str, sink: Sink, task: TaskContext) -> None:
        if hook := self._hooks[when]:
            Caller(self._wrapped(f"{self.role}_{when}", hook, hook), sink, task).run_hook()

    def new_caller(self, sink: Sink, task: TaskContext, of_totals: Function | None = None) -> Caller:
        method, decode = of_totals or self.function, self._decode(bool(of_totals))
        call = method if self._passes_lines_on else lambda key, value: method(*decode(key, value))
        user = self._wrapped("mapper_raw" if self.is_raw else self.role, method, call)
        return Caller(user, sink, task) if self.is_first else _DecodingCaller(user, decode, sink, task)

    def _wrapped(self, role: str, method: Function, call: Function) -> UserFunction:
        if not self.is_last:
            return _Wrapped(method, role, None, encoding(self.write, self.step.sorts_values, call))
        finish = finishing_with_lines if self.keeps_lines else finishing
        return _Wrapped(method, role, None, finish(self.write, self.read_back, call))

    def _decode(self, of_totals: bool) -> Function:
        if self.role != "mapper":
            return self._decoder.totals if of_totals else self._decoder.group
        if not self.is_first:
            return self._decoder.pair
        read, is_text = self.read, protocol_name(self.read) == "TextValueProtocol"
        takes_lines = self.positional_keys and not self.is_raw

        def decode(key: Any, value: Any) -> Pair:
            """Lines go through the input protocol. Any other record is a pair already."""
            if takes_lines and type(value) is str:
                return (None, value) if is_text else read(value.encode())
            return read(value) if takes_lines and type(value) is bytes else (key, value)

        return decode


class MapperMethod(Method, PythonMapper):
    reads_key = True


class ReducerMethod(Method, PythonReducer):
    """Or a combiner."""


def method_of(methods: Any, role: str) -> Function:
    """In a step that ends with its combiner, the reducer passes that one's pairs on."""
    found: Function = (role == "mapper" and methods["mapper_raw"]) or methods[role] or _pass_on
    return found


def _pass_on(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
    for value in values:
        yield key, value
