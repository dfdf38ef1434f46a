"""A step written as Python functions."""

from __future__ import annotations

import contextlib
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from mr_magics import compiler
from mr_magics.engine.code.built import BuiltStep, with_options
from mr_magics.engine.code.step import Step
from mr_magics.formats.plan import Dtypes
from mr_magics.programs.combiner import PythonCombiner, PythonFunctions
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.program import Combiner, Mapper, Programs, Reducer
from mr_magics.programs.python import PythonMapper, PythonReducer
from mr_magics.programs.signature import Function
from mr_magics.settings import Settings


def python_step(step: Step, settings: Settings, dtypes: Dtypes | None) -> BuiltStep:
    reducer_hooks = step.reducer_init or step.reducer_final
    programs = Programs(
        _mapper(step, settings, dtypes),
        _combiner(step, settings),
        _reducer(step, settings),
        reducers=1 if reducer_hooks else None,
        combiner_check=_combiner_check(step),
    )
    functions = [*step.functions.values(), *filter(callable, [step.sort_values])]
    names = [
        _name(role, step.functions[role])
        for role in ("mapper", "combiner", "reducer")
        if role in step.functions
    ]
    title = " → ".join(names) or "pass through"
    return BuiltStep(step, with_options(programs, step), title, _source(functions), functions)


def _mapper(step: Step, settings: Settings, dtypes: Dtypes | None) -> Mapper | None:
    if step.mapper is None and not (step.mapper_init or step.mapper_final):
        return None
    function = _pass_record if step.mapper is None else step.mapper
    mapper = PythonMapper(function, step.mapper_init, step.mapper_final)
    mapper.per_split |= step.state == "split"
    if settings.compile == "all":
        return compiler.compile_mapper(mapper, dtypes)
    mapper.note = f"compile is {settings.compile!r}"
    return mapper


def _combiner(step: Step, settings: Settings) -> Combiner | None:
    if step.combiner is None:
        return None
    combiner = PythonCombiner(step.combiner)
    if settings.compile != "none":
        return compiler.compile_combiner(combiner)
    combiner.note = "compile is 'none'"
    return combiner


def _combiner_check(step: Step) -> CombinerCheck | None:
    if step.combiner is None:
        return None
    reducer = _pass_values if step.reducer is None else step.reducer
    functions = PythonFunctions(step.combiner, reducer, step.reducer_init, step.reducer_final)
    return CombinerCheck(functions, step.sort_values)


def _reducer(step: Step, settings: Settings) -> Reducer | None:
    if step.reducer is None and not (step.reducer_init or step.reducer_final):
        return None
    function = _pass_values if step.reducer is None else step.reducer
    reducer = PythonReducer(function, step.reducer_init, step.reducer_final)
    if settings.compile != "none":
        return compiler.compile_reducer(reducer)
    reducer.note = "compile is 'none'"
    return reducer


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
