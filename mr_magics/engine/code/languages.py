"""Turns a step, in any language, into programs."""

from __future__ import annotations

import contextlib
import inspect
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from mr_magics import compiler
from mr_magics.engine.code.script import is_mrjob_class, run_script, steps_defined
from mr_magics.engine.code.step import ARGS, Step
from mr_magics.errors import UsageError, brief
from mr_magics.formats.plan import Dtypes
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.program import Combiner, Mapper, Programs, Reducer
from mr_magics.programs.python import PythonMapper, PythonReducer
from mr_magics.programs.signature import Function
from mr_magics.programs.value_order import ValueOrder
from mr_magics.settings import Settings
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource


@dataclass(frozen=True)
class BuiltStep:
    step: Step  # for its options
    programs: Programs
    title: str
    source: str = ""
    roots: Sequence[object] = ()  # the user's functions and classes, whose variables must travel
    attempts: Mapping[str, int] = field(default_factory=dict)  # by phase, in place of the setting
    log: str = ""  # the first lines of the job's log
    emits_lines: bool = False  # its pairs are a command's lines, which text output leaves as they are


@runtime_checkable
class Script(Protocol):
    """A step's `script` that builds its own programs."""

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]: ...


def build(step: Step, settings: Settings, dtypes: Dtypes | None) -> list[BuiltStep]:
    """One or more steps. `dtypes` are those of the first one's input, if known."""
    if is_mrjob_class(step.script):
        return _mrjob_steps(step, settings, None)
    if ARGS in (step.conf or {}) and not str(step.script).lower().endswith(".py"):
        raise UsageError("args are for an MRJob class; give other jobs their settings with conf= or -D")
    if step.script is None:
        return [_python_step(step, settings, dtypes)]
    if isinstance(step.script, str | os.PathLike):
        return _from_file(os.fspath(step.script), step, settings, dtypes)
    if isinstance(step.script, Script) and not isinstance(step.script, type):
        return step.script.build(step, settings)
    raise UsageError(f"a script is a .py or .js file or an MRJob class, not {brief(step.script)}")


def _from_file(name: str, step: Step, settings: Settings, dtypes: Dtypes | None) -> list[BuiltStep]:
    if name.lower().endswith(".js"):
        from mr_magics.engine.code.javascript import JavaScript  # which imports this module

        return JavaScript(_text_of(find_resource(name, settings)), name).build(step, settings)
    if not name.lower().endswith(".py"):
        raise UsageError(f"a script is a .py or .js file, not {name!r}")
    source, namespace = run_script(find_resource(name, settings))
    steps = steps_defined(source, namespace, replace(step, script=None))
    if not any(inner.functions or inner.script for inner in steps):
        raise UsageError(f"{name} defines no mapper, reducer, steps or MRJob class")
    built: list[BuiltStep] = []
    for inner in steps:
        if is_mrjob_class(inner.script) and inner.script.__module__ == namespace["__name__"]:
            built += _mrjob_steps(inner, settings, namespace["__file__"])
        else:
            built += build(inner, settings, None if built else dtypes)
    return [replace(one, source="" if i else source) for i, one in enumerate(built)]


def _mrjob_steps(step: Step, settings: Settings, file: str | None) -> list[BuiltStep]:
    from mr_magics.engine.code.mrjob_steps import MRJobClass  # which imports this module

    return MRJobClass(step.script, file).build(step, settings)


def _text_of(script: Location) -> str:
    try:
        return script.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{script} is not UTF-8 ({error}); save it as UTF-8") from None


def _python_step(step: Step, settings: Settings, dtypes: Dtypes | None) -> BuiltStep:
    reducer_hooks = step.reducer_init or step.reducer_final
    programs = Programs(
        _mapper(step, settings, dtypes),
        _combiner(step, settings),
        _reducer(step, settings),
        reducers=1 if reducer_hooks else None,
    )
    functions = [*step.functions.values(), *filter(callable, [step.sort_values])]
    names = [
        _name(role, step.functions[role])
        for role in ("mapper", "combiner", "reducer")
        if role in step.functions
    ]
    title = " → ".join(names) or "pass through"
    return BuiltStep(step, with_options(programs, step), title, _source(functions), functions)


def with_options(programs: Programs, step: Step) -> Programs:
    """Checks the options that need a reducer, and applies `sort_values`."""
    if programs.combiner and not programs.reducer:
        raise UsageError("a combiner needs a reducer; to use it as both, add: reducer = combiner")
    if step.sort_values and not programs.reducer:
        raise UsageError("sort_values orders a reducer's values, and this step has no reducer")
    if programs.reducer and step.reducers == 0:
        raise UsageError("reducers=0 leaves no task to run the reducer; remove one or the other")
    if not step.sort_values:
        return programs
    order = ValueOrder(step.sort_values if callable(step.sort_values) else None)
    return replace(programs, shuffle=order.shuffle, add_sort_columns=order.add_columns)


def _mapper(step: Step, settings: Settings, dtypes: Dtypes | None) -> Mapper | None:
    if step.mapper is None and not (step.mapper_init or step.mapper_final):
        return None
    mapper = PythonMapper(
        _pass_record if step.mapper is None else step.mapper, step.mapper_init, step.mapper_final
    )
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


def _reducer(step: Step, settings: Settings) -> Reducer | None:
    if step.reducer is None and not (step.reducer_init or step.reducer_final):
        return None
    reducer = PythonReducer(
        _pass_values if step.reducer is None else step.reducer, step.reducer_init, step.reducer_final
    )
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
        with contextlib.suppress(
            OSError, TypeError, SyntaxError
        ):  # it was typed at a prompt, or is no function
            texts.append(textwrap.dedent(inspect.getsource(function)))
    return "\n".join(dict.fromkeys(texts))
