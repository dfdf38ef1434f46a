"""Turns plain Python functions into column code, where that gives exactly the interpreter's result.

Each entry point returns a faster program, or the interpreter that it was given with a note of why.
"""

from __future__ import annotations

from types import FunctionType
from typing import cast

import polars as pl

from mr_magics.compiler.folds import residual
from mr_magics.compiler.reducer import FoldingCombiner, FoldingReducer
from mr_magics.compiler.source import Sources, Unsupported
from mr_magics.programs.combiner import PythonCombiner
from mr_magics.programs.program import Combiner, Mapper, Reducer
from mr_magics.programs.python import PythonMapper, PythonReducer


def compile_mapper(mapper: PythonMapper, dtypes: tuple[pl.DataType, pl.DataType] | None) -> Mapper:
    return mapper


def compile_reducer(reducer: PythonReducer) -> Reducer:
    function = cast(FunctionType, reducer.function)
    try:
        return FoldingReducer(reducer, residual(function, Sources().of(function)))
    except Unsupported as obstacle:
        reducer.note = str(obstacle)
        return reducer


def compile_combiner(combiner: PythonCombiner) -> Combiner:
    function = cast(FunctionType, combiner.function)
    try:
        total = residual(function, Sources().of(function)).only_total()
        if total is None or total == "count":
            raise Unsupported("it is not a plain sum, min or max")
    except Unsupported as obstacle:
        combiner.note = str(obstacle)
        return combiner
    return FoldingCombiner(combiner, total)
