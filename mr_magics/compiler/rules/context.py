"""Emitting, and the context."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.compiler.builder import Builder
from mr_magics.compiler.ir import NULL, OPAQUE, Const, Count, Emit, made_by
from mr_magics.compiler.rules.numbers import integer
from mr_magics.compiler.rules.packing import opened, pack
from mr_magics.compiler.rules.subscripts import unpack
from mr_magics.compiler.rules.table import method, owner_of, perform
from mr_magics.compiler.rules.text import text
from mr_magics.compiler.source import Unsupported
from mr_magics.compiler.values import Choice, Items, Object, Record, Value, dtype, is_list

_ONE = Const(1)


@dataclass(eq=False)
class Context(Object):
    input_file: Value | None
    conf: Mapping[str, str]

    def attribute(self, name: str) -> Value:
        if name == "input_file" and self.input_file is not None:
            return self.input_file
        return Const(dict(self.conf)) if name == "conf" else super().attribute(name)


def _holds_dict(kind: Any) -> bool:
    if isinstance(kind, pl.Struct):
        return columns.is_dict(kind) or any(_holds_dict(part.dtype) for part in kind.fields)
    return _holds_dict(kind.inner) if isinstance(kind, pl.List) else bool(kind == OPAQUE)


def _is_key(value: Value) -> bool:
    """Any other key may be refused, and only the interpreter can name the record then."""
    if isinstance(value, Choice):
        return all(_is_key(option) for _, option in value.options)
    if isinstance(value := opened(value), Items):
        return all(map(_is_key, value.items))
    if is_list(value) and made_by(value, "source"):  # a reducer's values only look like a list
        return False
    return not isinstance(value, Record) and not _holds_dict(dtype(value))


def _write(b: Builder, key: Value, value: Value) -> Value:
    if not _is_key(key):
        raise Unsupported("emits a key that is not text, a number or a tuple of them")
    b.effect(Emit, pack(key), pack(value))
    return NULL


def emit(b: Builder, pair: Value) -> Value:
    def emit_one(option: Value) -> Value:
        if owner_of(opened(option)) is not list or made_by(option, "source"):
            raise Unsupported("emits something that is not a pair")
        return _write(b, *unpack(b, option, 2).items)

    return b.cases(pair, emit_one)


@method(Context, "write")
def _context_write(b: Builder, context: Value, /, key: Value, value: Value) -> Value:
    return _write(b, key, value)


@method(Context, "count")
def _count(b: Builder, context: Value, /, group: Value, name: Value, n: Value = _ONE) -> Value:
    b.effect(Count, text(perform(b, str, group)), text(perform(b, str, name)), integer(n))
    return NULL
