"""Arithmetic. Integers are worked in 128 bits and must come back to 64; floats go through NumPy, which
takes no short cuts with a constant operand."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mr_magics.columns import EXACT_IN_A_FLOAT
from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import BOOL, FLOAT, INT, NULL, Const, Term, negate, node
from mr_magics.compiler.rules.table import FUNCTIONS, function
from mr_magics.compiler.runtime.kernels import expression
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Value, constant, dtype, term

NUMBERS = INT, FLOAT, BOOL
Operation = Callable[..., Any]


@expression
def cast(value: pl.Expr, *, to: pl.DataType) -> pl.Expr:
    return value.cast(to, strict=False)


@expression
def compare(left: pl.Expr, right: pl.Expr, *, test: Operation) -> pl.Expr:
    return test(left, right)  # type: ignore[no-any-return]


@expression
def _on_integers(*operands: pl.Expr, operation: Operation) -> pl.Expr:
    result: pl.Expr = operation(*(operand.cast(pl.Int128) for operand in operands))
    return result.cast(INT, strict=False)


@expression
def _fits_a_float(integer: pl.Expr) -> pl.Expr:
    return integer.is_between(-EXACT_IN_A_FLOAT, EXACT_IN_A_FLOAT)


def _on_floats(*operands: Any, operation: Operation) -> pl.Series:
    with np.errstate(all="ignore"):
        return pl.Series(operation(*(x.to_numpy() if isinstance(x, pl.Series) else x for x in operands)))


def integer(value: Value) -> Term:
    number = term(value, INT, BOOL)
    if isinstance(number, Const):
        return Const(int(number.value))
    return number if number.dtype == INT else node(cast, INT, number, to=INT)


def real(value: Value) -> Term:
    number = term(value, *NUMBERS)
    if isinstance(number, Const):
        return Const(float(number.value))
    return number if number.dtype == FLOAT else node(cast, FLOAT, number, to=FLOAT)


def _exact_real(b: Builder, value: Value) -> Term:
    if isinstance(value, Const) and value.dtype == INT:
        b.guard(Const(abs(value.value) <= EXACT_IN_A_FLOAT))
    elif dtype(value) == INT:
        b.guard(node(_fits_a_float, BOOL, term(value)))
    return real(value)


def compare_numbers(b: Builder, test: Operation, left: Value, right: Value) -> Term:
    if isinstance(left, Const) and isinstance(right, Const):
        return Const(test(left.value, right.value))
    if FLOAT in (dtype(left), dtype(right)):
        return node(_on_floats, BOOL, _exact_real(b, left), _exact_real(b, right), operation=test)
    return node(compare, BOOL, integer(left), integer(right), test=test)


def arithmetic(operation: Operation, b: Builder, /, *operands: Value) -> Term:
    if FLOAT not in map(dtype, operands):
        if operation is operator.neg:  # Polars has none for 128 bits
            operation, operands = operator.sub, (Const(0), *operands)
        return b.checked(node(_on_integers, INT, *map(integer, operands), operation=operation))
    if operation in (operator.floordiv, operator.mod):
        return b.in_python(operation, FLOAT, *map(real, operands))
    return node(_on_floats, FLOAT, *map(real, operands), operation=operation)


for _operation in (operator.sub, operator.floordiv, operator.neg, operator.pos, abs):
    FUNCTIONS[_operation] = partial(arithmetic, _operation)


@function(operator.truediv)
def _divide(b: Builder, left: Value, right: Value, /) -> Value:
    b.guard(negate(compare_numbers(b, operator.eq, term(right, *NUMBERS), Const(0))))
    return node(_on_floats, FLOAT, _exact_real(b, left), _exact_real(b, right), operation=operator.truediv)


@function(divmod)
def _divmod(b: Builder, left: Value, right: Value, /) -> Value:
    return Items(tuple, tuple(arithmetic(part, b, left, right) for part in (operator.floordiv, operator.mod)))


@function(operator.pow, pow)
def _power(b: Builder, base: Value, exponent: Value, /) -> Value:
    power = constant(exponent, int, float)
    if abs(power) > 64:
        raise Unsupported
    whole = dtype(base) != FLOAT and isinstance(power, int) and power >= 0
    return b.in_python(pow, INT if whole else FLOAT, term(base, *NUMBERS), term(exponent))


@function(round)
def _round(b: Builder, number: Value, /, ndigits: Value = NULL) -> Value:
    whole = constant(ndigits, int, type(None)) is None or dtype(number) != FLOAT
    return b.in_python(round, INT if whole else FLOAT, term(number, *NUMBERS), term(ndigits))


def _bitwise(operation: Operation, b: Builder, left: Value, right: Value, /) -> Value:
    if dtype(left) == dtype(right) == BOOL:
        return node(compare, BOOL, term(left), term(right), test=operation)
    return arithmetic(operation, b, integer(left), integer(right))


def _in_python(operation: Operation, gives: pl.DataType, b: Builder, /, *operands: Value) -> Value:
    return b.in_python(operation, gives, *(term(operand, *NUMBERS) for operand in operands))


for _operation in (operator.and_, operator.or_, operator.xor):
    FUNCTIONS[_operation] = partial(_bitwise, _operation)

for _gives, _operations in {
    INT: (operator.rshift, math.floor, math.ceil, math.trunc),
    FLOAT: (math.sqrt, math.exp, math.log, math.log2, math.log10, math.sin, math.cos, math.hypot),
    BOOL: (math.isnan, math.isinf, math.isfinite),
}.items():
    FUNCTIONS.update({operation: partial(_in_python, operation, _gives) for operation in _operations})
