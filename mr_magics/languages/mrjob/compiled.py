"""The methods of a job's instance as machine code, where its protocols are those that have rules."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mr_magics.compiler.executor import SourcedFunction
from mr_magics.compiler.folds import Residual, residual
from mr_magics.compiler.grouping.shuffle import GroupedShuffle
from mr_magics.compiler.native.function import Conversion
from mr_magics.compiler.native.lowering.source import Sources
from mr_magics.compiler.programs import CompiledMapper, CompiledProgram, CompiledReducer
from mr_magics.compiler.sink import packed_sink
from mr_magics.core.batch import Batch
from mr_magics.formats.read.text import LineBatch
from mr_magics.languages.mrjob.methods import MapperMethod, Method, method_of
from mr_magics.languages.mrjob.protocols import JSON_PROTOCOL, protocol_name
from mr_magics.programs.calls import UserFunction


@dataclass(frozen=True)
class MethodCompiler:
    """What a task needs to compile one role. Only the kernel can find it."""

    sources: Sources
    folds: Residual | None = None
    new_sink = staticmethod(packed_sink)

    @classmethod
    def of(cls, methods: Any, role: str) -> MethodCompiler:
        sources = Sources()
        sources.gather([methods[f"{role}_init"], method_of(methods, role)])
        return cls(sources)

    def program(self, method: Any) -> Any:
        program = (_Mapper if isinstance(method, MapperMethod) else _Reducer)(method, self.sources)
        program.folds = self.folds
        return program


def grouped_shuffle(job: Any, number: int, compiler: MethodCompiler) -> tuple[GroupedShuffle, MethodCompiler]:
    """Also the reducer's compiler, with its fold. Only values that JSON carries can be added up."""
    methods, fold = job.steps()[number], None
    role = "combiner" if methods.has_explicit_combiner else "reducer"
    read, write = job.pick_protocols(number, role)
    if protocol_name(read) == JSON_PROTOCOL:
        fold = residual(method_of(methods, role), Sources(), takes_iterator=True)
    if role == "reducer":
        return GroupedShuffle(fold.fold if fold else None), replace(compiler, folds=fold)
    has_hooks = methods["combiner_init"] or methods["combiner_final"]
    if fold and fold.only_emits_total and protocol_name(write) == JSON_PROTOCOL and not has_hooks:
        return GroupedShuffle(replace(fold.fold, is_combiner=True), keeps_keys=False), compiler
    return GroupedShuffle(None, keeps_keys=False), compiler


class _Converting(CompiledProgram):
    def sourced(self, of_totals: UserFunction | None = None) -> SourcedFunction:
        from mr_magics.languages.mrjob import rules  # it needs mrjob

        method, read, write = self.interpreter, None, None
        assert isinstance(method, Method)
        reading, writing = protocol_name(method.read), protocol_name(method.write)
        if method.is_first:
            read = rules.input_reader(reading, method.positional_keys)
        elif reading == JSON_PROTOCOL:
            read = rules.internal_reader(method.role, method.step.sorts_values, bool(of_totals))
        if method.is_last and writing == protocol_name(method.read_back):
            write = rules.output_writer(writing, method.keeps_lines)
        elif writing == JSON_PROTOCOL and not method.is_last:
            write = rules.internal_writer(method.step.sorts_values)
        new_caller = partial(method.new_caller, of_totals=of_totals.function if of_totals else None)
        function = replace(super().sourced(of_totals), new_caller=new_caller)
        if read and write:
            return replace(function, conversion=Conversion(read, write))
        protocol = getattr(method.write if read else method.read, "__self__", None)
        return replace(function, obstacle=f"its protocol is {type(protocol).__name__}")


class _Mapper(_Converting, CompiledMapper):
    def reads_key(self, batch: Batch) -> bool:
        return not isinstance(batch, LineBatch)


class _Reducer(_Converting, CompiledReducer):
    """Or a combiner."""
