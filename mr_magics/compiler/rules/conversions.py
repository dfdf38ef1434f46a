"""`int`, `float`, `str`, formatting, and the operators that serve both text and numbers."""

from __future__ import annotations

import operator
import re
from typing import Any

import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import DTYPE_OF, FLOAT, INT, STR, Const, node
from mr_magics.compiler.rules import text
from mr_magics.compiler.rules.numbers import arithmetic, cast, integer, real
from mr_magics.compiler.rules.packing import opened, pack
from mr_magics.compiler.rules.table import function, method
from mr_magics.compiler.runtime.kernels import expression
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Items, Value, constant, dtype, term

_EMPTY = Const("")
_MOST_DIGITS = 640  # Python may refuse more, even if they are leading zeros


@expression
def _read_numbers(digits: pl.Expr, *, to: pl.DataType) -> pl.Expr:
    return pl.when(digits.str.len_bytes() < _MOST_DIGITS).then(digits.cast(to, strict=False))


def _parse(digits: pl.Series, *, to: pl.DataType) -> pl.Series:
    """Polars reads a subset of what Python does, and reads it alike."""
    numbers = _read_numbers(digits, to=to)
    return _read_numbers(digits.str.strip_chars(" \t\r\n"), to=to) if numbers.has_nulls() else numbers


@function(int)
def _int(b: Builder, value: Value, /, base: Value | None = None) -> Value:
    if base is not None:
        return b.in_python(int, INT, text.text(value), term(base, INT))
    if dtype(value) in (STR, FLOAT):
        return b.checked(node(_parse if dtype(value) == STR else cast, INT, term(value), to=INT))
    return integer(value)


@function(float)
def _float(b: Builder, value: Value, /) -> Value:
    return b.checked(node(_parse, FLOAT, term(value), to=FLOAT)) if dtype(value) == STR else real(value)


@function(str)
def _str(b: Builder, value: Value, /) -> Value:
    if dtype(value) == STR:
        return value
    return node(cast, STR, term(value), to=STR) if dtype(value) == INT else b.in_python(str, STR, term(value))


@function(repr)
def _repr(b: Builder, value: Value, /) -> Value:
    return b.in_python(repr, STR, term(value))


@function(format)
def _format(b: Builder, value: Value, spec: Value = _EMPTY, /) -> Value:
    return b.in_python(format, STR, term(value), term(spec)) if constant(spec, str) else _str(b, value)


@method(str, "format")
def _format_method(b: Builder, template: Value, /, *args: Value, **named: Value) -> Value:
    pattern = constant(template, str)
    if re.search(r"\{[^{}]*\{[^{}]*\}[^{}]*\}", pattern):  # a record could choose any width
        raise Unsupported

    def fill(*values: Any) -> Any:
        return pattern.format(*values[: len(args)], **dict(zip(named, values[len(args) :], strict=True)))

    return b.in_python(fill, STR, *map(term, (*args, *named.values())))


@function(operator.mod)
def _modulo(b: Builder, left: Value, right: Value, /) -> Value:
    if dtype(left) != STR:
        return arithmetic(operator.mod, b, left, right)
    if "*" in constant(left, str):
        raise Unsupported
    filling = pack(right) if isinstance(right, Items) and right.kind is tuple else term(right)
    return b.in_python(operator.mod, STR, term(left), filling)


@function(operator.add)
def _add(b: Builder, left: Value, right: Value, /) -> Value:
    left, right = opened(left), opened(right)
    if isinstance(left, Items) and isinstance(right, Items) and left.kind is right.kind:
        return Items(left.kind, left.items + right.items)
    if dtype(left) == STR:
        return text.concatenate(text.text(left), text.text(right))
    return arithmetic(operator.add, b, left, right)


@function(operator.mul)
def _multiply(b: Builder, left: Value, right: Value, /) -> Value:
    if dtype(left) == STR and isinstance(right, Const):
        return b.in_python(operator.mul, STR, text.text(left), term(right, INT))
    return arithmetic(operator.mul, b, left, right)


@function(isinstance)
def _isinstance(b: Builder, value: Value, kinds: Value, /) -> Value:
    wanted = [constant(kind, type) for kind in (kinds.items if isinstance(kinds, Items) else [kinds])]
    actual = next(kind for kind, known in DTYPE_OF.items() if known == term(value).dtype)
    return Const(issubclass(actual, tuple(wanted)))


@function(re.compile, re.escape, str.maketrans, frozenset)
def _only_on_constants(b: Builder, /, *args: Value, **named: Value) -> Value:
    raise Unsupported("needs arguments that are the same for every record")
