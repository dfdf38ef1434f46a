"""A step written as Python functions."""

from __future__ import annotations

import contextlib
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, cast

from mr_magics.compiler import host
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.languages.scripts import with_options
from mr_magics.programs.calls import Function
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.interpreted import (
    BatchMapper,
    Interpreted,
    PythonCombiner,
    PythonFunctions,
    PythonMapper,
    PythonReducer,
)
from mr_magics.programs.program import Mapper, Programs, Reducer
from mr_magics.step import BATCH_SIZE, Step


def python_step(step: Step, settings: Settings) -> BuiltStep:
    obstacle = "compile is 'none'" if settings.compile == "none" else host.obstacle()
    reducer, mapper_note = _reducer(step), obstacle or f"compile is {settings.compile!r}"
    programs = Programs(
        _mapper(step, is_needed=bool(reducer and not obstacle and not step.sort_values)),
        None if step.combiner is None else PythonCombiner(step.combiner),
        reducer,
        reducers=1 if step.reducer_init or step.reducer_final else None,
        combiner_check=_combiner_check(step),
    )
    for program in filter(None, (programs.mapper, programs.combiner, reducer)):
        cast(Interpreted, program).note = mapper_note
    programs = with_options(programs, step)
    if not obstacle:
        from mr_magics.compiler.programs import compile_programs

        programs = compile_programs(programs, with_mapper=settings.compile == "all")
    functions = [*step.functions.values(), *filter(callable, [step.sort_values])]
    names = [
        _name(role, step.functions[role])
        for role in ("mapper", "combiner", "reducer")
        if role in step.functions
    ]
    return BuiltStep(
        step, programs, " → ".join(names) or "pass through", _source(functions), functions, is_python=True
    )


def _mapper(step: Step, is_needed: bool) -> Mapper | None:
    """The grouped shuffle needs one to pack the records for it."""
    has_hooks = step.mapper_init or step.mapper_final
    if step.batch_mapper:
        in_batches = BatchMapper(
            step.batch_mapper, step.batch_size or BATCH_SIZE, step.mapper_init, step.mapper_final
        )
        in_batches.per_split |= step.state == "split"
        return in_batches
    if step.mapper is None and not (has_hooks or is_needed):
        return None
    mapper = PythonMapper(
        _pass_record if step.mapper is None else step.mapper, step.mapper_init, step.mapper_final
    )
    mapper.is_implicit = step.mapper is None and not has_hooks
    mapper.per_split |= step.state == "split" and not mapper.is_implicit
    return mapper


def _combiner_check(step: Step) -> CombinerCheck | None:
    if step.combiner is None:
        return None
    reducer = _pass_values if step.reducer is None else step.reducer
    functions = PythonFunctions(step.combiner, reducer, step.reducer_init, step.reducer_final)
    return CombinerCheck(functions, step.sort_values)


def _reducer(step: Step) -> Reducer | None:
    if step.reducer is None and not (step.reducer_init or step.reducer_final):
        return None
    return PythonReducer(
        _pass_values if step.reducer is None else step.reducer, step.reducer_init, step.reducer_final
    )


def _pass_record(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def _pass_values(key: Any, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value


def _name(role: str, function: Function) -> str:
    name = getattr(function, "__name__", role)
    return name if name.isidentifier() else role


def _source(functions: Sequence[Function]) -> str:
    texts = []
    for function in functions:
        # It may have been typed at a prompt, or be no function.
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            texts.append(textwrap.dedent(inspect.getsource(function)))
    return "\n".join(dict.fromkeys(texts))
