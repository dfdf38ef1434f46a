"""Finds what the user's functions take from the notebook: variables, and modules that they import."""

from __future__ import annotations

import ast
import contextlib
import dis
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from mr_magics.compiler.source import nested_code
from mr_magics.modules import is_installed, is_own_cached_function, own_modules

_CHANGING_METHODS = {
    *("add", "append", "appendleft", "extend", "insert", "setdefault", "subtract", "update"),
    *("clear", "discard", "pop", "popitem", "popleft", "remove", "reverse", "sort"),
}


@dataclass
class Uses:
    variables: dict[int, tuple[str, Any]] = field(default_factory=dict)  # by identity
    changes: dict[str, str] = field(default_factory=dict)  # a variable's name, to a function that changes it
    imports: set[str] = field(default_factory=set)


def uses_of(roots: Iterable[object]) -> Uses:
    uses, seen = Uses(), set()
    pending: list[tuple[str, Any]] = [("", root) for root in roots]
    while pending:
        name, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            pending += _function_parts(value, uses) if not is_installed(value.__code__.co_filename) else ()
        elif isinstance(value, MethodType | partial | type | ModuleType | staticmethod | classmethod):
            pending += _container_parts(value)
        elif is_own_cached_function(value):
            pending.append((name, inspect.unwrap(value)))
        elif name:
            uses.variables[id(value)] = name, value
    return uses


def _container_parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, MethodType):
        return [("", value.__func__), (f"the object of {value.__name__}", value.__self__)]
    if isinstance(value, staticmethod | classmethod):
        return [("", value.__func__)]
    if isinstance(value, partial):
        return [
            ("", value.func),
            *value.keywords.items(),
            *(("an argument of partial", a) for a in value.args),
        ]
    if isinstance(value, type):
        return [("", member) for member in vars(value).values()]
    if not own_modules([value.__name__]):
        return []
    return [
        (f"{value.__name__}.{name}", item) for name, item in vars(value).items() if not name.startswith("__")
    ]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for inner in nested_code(code) for step in dis.get_instructions(inner)]


def _function_parts(function: FunctionType, uses: Uses) -> list[tuple[str, Any]]:
    code, steps = function.__code__, _instructions(function.__code__)
    uses.imports.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
    names = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    outer = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            outer[name] = cell.cell_contents
    changed = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    changed |= {
        step.argval for step in steps if step.opname == "STORE_DEREF" and step.argval in code.co_freevars
    }
    data = {name for name, value in outer.items() if not isinstance(value, ModuleType | FunctionType)}
    if data:
        changed |= data & _changed_in_place(function)
    uses.changes.update(dict.fromkeys(sorted(changed), function.__name__))
    defaults = zip(
        reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
    )
    return [*outer.items(), *defaults, *(function.__kwdefaults__ or {}).items()]


def _changed_in_place(function: FunctionType) -> set[str]:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return set()
    targets: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets.append(node)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _CHANGING_METHODS:
            targets.append(node.func)
    return {_root_name(target) for target in targets}


def _root_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
