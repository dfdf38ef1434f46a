"""Turns plain Python functions into column code, where that gives exactly the interpreter's result.

Each entry point returns a faster program, or the interpreter that it was given with a note of why.
"""

from __future__ import annotations

import contextlib
from types import FunctionType
from typing import cast

import polars as pl

from mr_magics.compiler.folds import Residual, residual
from mr_magics.compiler.function import CompiledFunction
from mr_magics.compiler.inputs import Shape
from mr_magics.compiler.mapper import CompiledMapper
from mr_magics.compiler.reducer import CompiledReducer, FoldingCombiner, FoldingReducer
from mr_magics.compiler.source import Sources, Unsupported
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.python import Interpreted, PythonMapper, PythonReducer


def compile_mapper(mapper: PythonMapper, dtypes: tuple[pl.DataType, pl.DataType] | None) -> Mapper:
    """`dtypes` are those of the key and the value, if they are known before the job runs."""
    shapes = None
    if dtypes:
        known = {"key": dtypes[0], "value": dtypes[1], "file": pl.String()}
        shapes = {name: Shape.of(pl.Series(dtype=dtype)) for name, dtype in known.items()}
    try:
        return CompiledMapper(mapper, _compiled(mapper, shapes))
    except Unsupported as obstacle:
        mapper.note = str(obstacle)
        return mapper


def compile_reducer(reducer: PythonReducer) -> Reducer:
    with contextlib.suppress(Unsupported):
        return FoldingReducer(reducer, _residual(reducer))
    try:
        return CompiledReducer(reducer, _compiled(reducer, None))
    except Unsupported as obstacle:
        reducer.note = str(obstacle)
        return reducer


def compile_combiner(combiner: PythonCombiner) -> Combiner:
    with contextlib.suppress(Unsupported):
        if (total := _residual(combiner).only_total()) and total != "count":
            return FoldingCombiner(combiner, total)
    combiner.note = "it is not a plain sum, min or max"
    return combiner


def _residual(program: Interpreted) -> Residual:
    return residual(cast(FunctionType, program.function), Sources().of(program.function))


def _compiled(program: Interpreted, shapes: dict[str, Shape] | None) -> CompiledFunction:
    if program.has_hooks:
        raise Unsupported("it has hooks")
    return CompiledFunction(program.user, shapes)
