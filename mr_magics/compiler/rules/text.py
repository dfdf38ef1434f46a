"""The methods of `str`."""

from __future__ import annotations

from functools import partial
from typing import Any

import polars as pl

from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import (
    BOOL,
    INT,
    NULL,
    STR,
    Const,
    Node,
    Term,
    any_of,
    choose,
    column,
    negate,
    node,
)
from mr_magics.compiler.regex.charsets import WHITESPACE, characters
from mr_magics.compiler.rules.table import METHODS, as_constant, is_data, method
from mr_magics.compiler.runtime import memory
from mr_magics.compiler.runtime.kernels import expression, field, is_null, right_for_ascii
from mr_magics.compiler.runtime.lists import Lists, integers
from mr_magics.compiler.runtime.tokens import tokens
from mr_magics.compiler.values import Items, Value, constant, term

STRINGS = pl.List(STR)
_NO_LIMIT = Const(-1)
_MOST_FIELDS = 32
_NOT_SPACE = ~characters(WHITESPACE)
_ASCII_TESTS = {
    "isalpha": r"\A[a-zA-Z]+\z",
    "isalnum": r"\A[a-zA-Z0-9]+\z",
    "isdigit": r"\A[0-9]+\z",
    "isdecimal": r"\A[0-9]+\z",
    "isnumeric": r"\A[0-9]+\z",
    "isspace": r"\A[\t-\r\x1c- ]+\z",
    "islower": r"\A[^a-zA-Z]*[a-z][^A-Z]*\z",
    "isupper": r"\A[^a-zA-Z]*[A-Z][^a-z]*\z",
}
_IN_PYTHON = {
    STR: "title capitalize swapcase casefold zfill ljust rjust center expandtabs",
    INT: "rfind index rindex",
    BOOL: "istitle isascii isprintable isidentifier",
}


@expression
def native(text: pl.Expr, *args: pl.Expr, name: str, **options: Any) -> pl.Expr:
    """A method of Polars' own, by name."""
    return getattr(text.str, name)(*args, **options)  # type: ignore[no-any-return]


@expression
def _measure(text: pl.Expr, *args: pl.Expr, name: str, **options: Any) -> pl.Expr:
    return getattr(text.str, name)(*args, **options).cast(INT).fill_null(-1)  # type: ignore[no-any-return]


@expression
def _concat_str(*parts: pl.Expr) -> pl.Expr:
    return pl.concat_str(parts)


def _concatenate(*parts: pl.Series | str) -> pl.Series:
    height = next(len(part) for part in parts if isinstance(part, pl.Series))
    memory.reserve(
        sum(len(part) * height if isinstance(part, str) else part.estimated_size() for part in parts)
    )
    return _concat_str(*parts)


def change_case(text: pl.Series, *, case: str, ascii_done: bool = False) -> pl.Series:
    changed = text if ascii_done else getattr(text.str, f"to_{case}case")()
    return right_for_ascii(changed, text, function=getattr(str, case))


def _first_fields(fields: pl.Series) -> Lists:
    parts = fields.struct.unnest()
    return Lists.across(parts.get_columns(), integers(parts.select(pl.all().is_not_null()).sum_horizontal()))


def text(value: Value) -> Term:
    return term(value, STR)


def length(value: Value) -> Term:
    if isinstance(value, Const):
        return Const(len(value.value))
    return node(_measure, INT, text(value), name="len_chars")


def contains(haystack: Value, needle: Value) -> Term:
    return node(native, BOOL, text(haystack), text(needle), name="contains", literal=True)


def concatenate(*parts: Term) -> Term:
    parts = tuple(part for part in parts if part != Const(""))
    if all(isinstance(part, Const) for part in parts):
        return Const("".join(constant(part, str) for part in parts))
    return parts[0] if len(parts) == 1 else node(_concatenate, STR, *parts)


def _python_method(name: str, gives: pl.DataType, b: Builder, /, *args: Value) -> Node:
    """Widths and tables must be constants, so that no record can ask for a huge string."""
    fixed = [as_constant(arg) for arg in args[1:]]
    rest = [
        arg if isinstance(arg, Const) and is_data(arg) else term(arg, STR, INT if gives != STR else STR)
        for arg in fixed
    ]
    return b.in_python(getattr(str, name), gives, text(args[0] if args else NULL), *rest)


def _case(case: str, b: Builder, value: Value, /) -> Value:
    return node(change_case, STR, text(value), case=case)


def _test(name: str, b: Builder, value: Value, /) -> Value:
    if_ascii = node(native, BOOL, text(value), Const(_ASCII_TESTS[name]), name="contains")
    return node(right_for_ascii, BOOL, if_ascii, text(value), function=getattr(str, name))


def _strip(name: str, b: Builder, value: Value, chars: Value = NULL, /) -> Value:
    stripped = constant(chars, str, type(None))
    if stripped == "":
        return text(value)
    return node(native, STR, text(value), Const(stripped or WHITESPACE), name=name)


def _remove(name: str, b: Builder, value: Value, affix: Value, /) -> Value:
    return node(native, STR, column(text(value)), text(affix), name=name)


def _has_affix(real: str, name: str, b: Builder, value: Value, affix: Value, /, *bounds: Value) -> Value:
    if bounds:
        return _python_method(real, BOOL, b, value, affix, *bounds)
    known = as_constant(affix)
    several = isinstance(known, Const) and type(known.value) is tuple
    affixes = map(Const, constant(known, tuple)) if several else [affix]
    return any_of(*(node(native, BOOL, column(text(value)), text(one), name=name) for one in affixes))


for _gives, _names in _IN_PYTHON.items():
    METHODS.update({(str, name): partial(_python_method, name, _gives) for name in _names.split()})
METHODS.update({(str, name): partial(_test, name) for name in _ASCII_TESTS})
METHODS.update(
    {
        (str, "lower"): partial(_case, "lower"),
        (str, "upper"): partial(_case, "upper"),
        (str, "strip"): partial(_strip, "strip_chars"),
        (str, "lstrip"): partial(_strip, "strip_chars_start"),
        (str, "rstrip"): partial(_strip, "strip_chars_end"),
        (str, "removeprefix"): partial(_remove, "strip_prefix"),
        (str, "removesuffix"): partial(_remove, "strip_suffix"),
        (str, "startswith"): partial(_has_affix, "startswith", "starts_with"),
        (str, "endswith"): partial(_has_affix, "endswith", "ends_with"),
    }
)


def _is_literal(value: Value) -> bool:
    return isinstance(value, Const) and value.dtype == STR and bool(value.value)


@method(str, "replace")
def _replace(b: Builder, value: Value, old: Value, new: Value, /, *count: Value) -> Value:
    if count or not _is_literal(old) or not isinstance(new, Const):
        return _python_method("replace", STR, b, value, old, new, *count)
    return node(native, STR, text(value), text(old), text(new), name="replace_all", literal=True)


@expression
def _replace_characters(text: pl.Expr, *, pairs: tuple[tuple[str, str], ...]) -> pl.Expr:
    return text.str.replace_many(dict(pairs))


@method(str, "translate")
def _translate(b: Builder, value: Value, table: Value, /) -> Value:
    entries = constant(table, dict)
    codes = [*entries, *(new for new in entries.values() if new is not None)]
    if type(entries) is not dict or not codes or not all(type(c) is int and 0 <= c < 0xD800 for c in codes):
        return _python_method("translate", STR, b, value, table)
    pairs = tuple((chr(old), "" if new is None else chr(new)) for old, new in entries.items())
    return node(_replace_characters, STR, text(value), pairs=pairs)


@method(str, "count")
def _count(b: Builder, value: Value, part: Value, /, *bounds: Value) -> Value:
    if bounds or not _is_literal(part):
        return _python_method("count", INT, b, value, part, *bounds)
    return node(_measure, INT, text(value), text(part), name="count_matches", literal=True)


@method(str, "find")
def _find(b: Builder, value: Value, part: Value, /, *bounds: Value) -> Value:
    if bounds or not _is_literal(part):
        return _python_method("find", INT, b, value, part, *bounds)
    in_bytes = node(_measure, INT, text(value), text(part), name="find", literal=True)
    return node(right_for_ascii, INT, in_bytes, text(value), text(part), function=str.find)


def _fields(value: Value, separator: Term, count: int) -> Node:
    struct = pl.Struct({f"field_{i}": STR for i in range(count)})
    return node(native, struct, text(value), separator, name="splitn", n=count)


def _separator(b: Builder, value: Value) -> Term:
    b.guard(Const(constant(value, str) != ""))
    return text(value)


def _split(name: str, b: Builder, value: Value, /, sep: Value = NULL, maxsplit: Value = _NO_LIMIT) -> Value:
    separator, most = NULL if sep == NULL else _separator(b, sep), constant(maxsplit, int)
    if most < 0 and sep == NULL:
        return node(tokens, STRINGS, text(value), chars=_NOT_SPACE)
    if name == "split" and most < 0:
        return node(native, STRINGS, text(value), separator, name="split")
    if name == "split" and sep != NULL and most < _MOST_FIELDS:
        return node(_first_fields, STRINGS, _fields(value, separator, most + 1))
    return _python_method(name, STRINGS, b, value, separator, maxsplit)


METHODS.update({(str, name): partial(_split, name) for name in ("split", "rsplit")})


@method(str, "splitlines")
def _splitlines(b: Builder, value: Value, /) -> Value:
    return _python_method("splitlines", STRINGS, b, value)


@method(str, "partition")
def _partition(b: Builder, value: Value, sep: Value, /) -> Value:
    separator, empty = _separator(b, sep), Const("")
    head, tail = (node(field, STR, _fields(value, separator, 2), name=f"field_{i}") for i in range(2))
    found = negate(node(is_null, BOOL, tail))
    return Items(tuple, (head, choose(found, separator, empty, STR), choose(found, tail, empty, STR)))


def several_strings(count: int, whole: Node) -> Value:
    return Items(tuple, tuple(node(field, STR, whole, name=str(i)) for i in range(count)))


@method(str, "rpartition")
def _rpartition(b: Builder, value: Value, sep: Value, /) -> Value:
    struct = pl.Struct(dict.fromkeys("012", STR))
    return several_strings(3, _python_method("rpartition", struct, b, value, _separator(b, sep)))
