"""Finds the fields that a mapper reads of a dict record, so that a reader can leave out the others."""

from __future__ import annotations

import ast
from functools import lru_cache
from types import MethodType
from typing import Any

from mr_magics.compiler.native.lowering.source import INTROSPECTION, Sources, Unsupported, parameters


def fields_read(mapper: Any, sources: Sources) -> frozenset[str] | None:
    """`None` unless each use of the record is `row["a"]`, `row.get("a")` or `"a" in row`."""
    is_method = isinstance(mapper, MethodType)
    try:
        definition = sources.of(mapper.__func__ if is_method else mapper)
    except Unsupported:
        return None
    return _fields_of(definition, 1 + is_method)


@lru_cache(maxsize=64)
def _fields_of(definition: ast.FunctionDef, place: int) -> frozenset[str] | None:
    record = parameters(definition)[place : place + 1]
    names, uses = [], 0
    for node in (node for statement in definition.body for node in ast.walk(statement)):
        if {getattr(node, "id", None), getattr(node, "attr", None)} & INTROSPECTION:
            return None
        uses += isinstance(node, ast.Name) and node.id in record
        match node:
            case (
                ast.Subscript(ast.Name(owner), ast.Constant(str(name)), ast.Load())
                | ast.Call(ast.Attribute(ast.Name(owner), "get"), [ast.Constant(str(name)), *_])
                | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [ast.Name(owner)])
            ) if owner in record:
                names.append(name)
    return frozenset(names) if record and len(names) == uses else None
