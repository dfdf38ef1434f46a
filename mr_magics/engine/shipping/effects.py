"""What can be told from a function's code alone: that it plainly changes a table, or surely only reads it."""

from __future__ import annotations

import ast
import builtins
import dis
from collections import Counter, OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

from mr_magics.compiler.native.lowering.source import (
    Sources,
    Unsupported,
    bound_names,
    free_value,
    nested_code,
)
from mr_magics.engine.shipping.variables import ATOMS

_MAPPINGS = frozenset({dict, Counter, OrderedDict})
_FROZEN = frozenset({tuple, frozenset})
_CONTAINERS = _MAPPINGS | _FROZEN | {list, set}
_DEEPEST, _MOST_ITEMS = 6, 30_000_000
_CHANGING_METHODS = {
    *("add", "append", "appendleft", "extend", "insert", "setdefault", "subtract", "update"),
    *("clear", "discard", "pop", "popitem", "popleft", "remove", "reverse", "sort", "move_to_end"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}
_SUMMARIES = {
    "len",
    "str",
    "repr",
    "int",
    "float",
    "bool",
    "abs",
    "round",
    "any",
    "all",
    "isinstance",
    "print",
}
_VIEWS = {"sorted", "list", "tuple", "dict", "set", "min", "max", "sum", "reversed", "enumerate", "zip"}
_BY_NAME = {"globals", "locals", "vars", "eval", "exec", "getattr", "setattr", "delattr", "__dict__"}


@dataclass(frozen=True)
class CodeFacts:
    """Of a function, with those within it."""

    globals: frozenset[str]
    names: frozenset[str]  # globals, attributes and whatever else it spells out
    assigned: frozenset[str]  # with `global` or `nonlocal`
    imports: frozenset[str]
    sets_attributes: bool
    computes_names: bool  # as with `getattr`, so it may use any


@lru_cache(maxsize=2000)
def facts_of(code: CodeType) -> CodeFacts:
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]

    def arguments(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    names = frozenset(name for inner in nested_code(code) for name in inner.co_names)
    assigned = arguments("STORE_GLOBAL", "DELETE_GLOBAL")
    imports = arguments("IMPORT_NAME")
    if names & {"import_module", "__import__"}:
        texts = (text for inner in nested_code(code) for text in inner.co_consts if isinstance(text, str))
        imports |= {text for text in texts if all(map(str.isidentifier, text.split(".")))}
    return CodeFacts(
        assigned | arguments("LOAD_GLOBAL", "LOAD_NAME"),
        names,
        assigned | (arguments("STORE_DEREF", "DELETE_DEREF") & set(code.co_freevars)),
        imports,
        bool(arguments("STORE_ATTR", "DELETE_ATTR")),
        bool(names & _BY_NAME),
    )


@dataclass(frozen=True)
class LookupTable:
    """Built-in containers of plain values. `depth` look-ups down, nothing can be changed any more."""

    depth: int
    items: int


def as_table(value: Any) -> LookupTable | None:
    """It goes level by level, which is several times faster than pickling."""
    level, depth, items = [value], 0, 0
    for down in range(1, _DEEPEST + 1):
        kinds = set(map(type, level))
        if kinds <= ATOMS:
            return LookupTable(depth, items)
        if not kinds <= ATOMS | _CONTAINERS:
            return None
        if not kinds <= ATOMS | _FROZEN:
            depth = down
        if kinds & ATOMS:
            level = [item for item in level if type(item) in _CONTAINERS]
        if (items := items + sum(map(len, level))) > _MOST_ITEMS:  # it may hold itself
            return None
        mappings = (item.values() for item in level if type(item) in _MAPPINGS) if kinds & _MAPPINGS else ()
        level = list(chain.from_iterable(chain(level, mappings)))
    return None


def plainly_changed(function: FunctionType) -> set[str]:
    """The outer names that it assigns, and those of containers that it changes by that name."""
    changed, local = set(facts_of(function.__code__).assigned), bound_names(function.__code__)
    for node in ast.walk(_definition(function) or ast.Pass()):
        match node:
            case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
                pass
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _CHANGING_METHODS:
                pass
            case _:
                continue
        if name not in local and isinstance(free_value(function, name), dict | list | set):
            changed.add(name)
    return changed


def only_reads(function: FunctionType, name: str, table: LookupTable, *, is_step: bool) -> bool:
    """Whether it surely cannot change the table of this name, nor pass it to code that could.

    What the function of a step emits is copied at once, so that may be a part of the table.
    """
    code = function.__code__
    if name not in facts_of(code).names | {*code.co_freevars, *code.co_varnames}:
        return True
    definition = _definition(function)
    return bool(definition and _Aliases(function, definition, is_step).only_read(name, table.depth))


def _definition(function: FunctionType) -> ast.FunctionDef | None:
    try:
        return Sources().of(function)
    except Unsupported:
        return None


class _Aliases:
    """Follows a table, and the parts of it that could be changed, through expressions and local names."""

    def __init__(self, function: FunctionType, definition: ast.FunctionDef, is_step: bool) -> None:
        self._function, self._nodes = function, list(ast.walk(definition))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._local = bound_names(function.__code__) - facts_of(function.__code__).assigned
        inner = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
        self._emits = is_step and not any(isinstance(node, inner) for node in self._nodes[1:])
        self._depths: dict[str, int] = {}

    def only_read(self, name: str, depth: int) -> bool:
        self._depths, followed = {name: depth}, dict[str, int]()
        while followed != self._depths:
            followed = dict(self._depths)
            if not all(self._is_safe_mention(node, name) for node in self._nodes):
                return False
        return True

    def _is_safe_mention(self, node: ast.AST, table: str) -> bool:
        match node:
            case ast.Name(name, ast.Load()) if name in self._depths:
                return self._is_safe(node, self._depths[name])
            case ast.Attribute(_, name) if name == table:
                return self._is_safe(node, self._depths[name])
            case ast.AugAssign(ast.Name(name)):
                return name not in self._depths
            case ast.alias(name):
                return name != table
        return True

    def _is_safe(self, node: ast.AST, depth: int) -> bool:
        """Whether what happens to this expression's value leaves it as it is."""
        if not 0 < depth <= 2 * _DEEPEST:
            return depth <= 0
        match parent := self._parents[node]:
            case ast.Compare() | ast.If() | ast.While() | ast.Assert() | ast.UnaryOp() | ast.FormattedValue():
                return True
            case ast.Subscript(value, index, ast.Load()) if value is node:
                return self._is_safe(parent, depth - 1 + (depth > 1 and isinstance(index, ast.Slice)))
            case ast.Attribute(_, method) if isinstance(call := self._parents[parent], ast.Call):
                reads = call.func is parent and method not in _CHANGING_METHODS and method[0] != "_"
                inside = {"get": depth - 1, "values": depth}.get(method, depth + 1)
                return reads and (depth == 1 or self._is_safe(call, inside))
            case ast.Call(ast.Name(name), arguments, []) if node in arguments and self._is_built_in(name):
                is_copy = depth == 1 and (len(arguments) == 1 or name in ("enumerate", "zip"))
                return name in _SUMMARIES or is_copy or self._is_safe(parent, depth + 1)
            case ast.Call(ast.Attribute(_, "get"), [key, *_]) if key is node:
                return True
            case ast.Subscript(_, index) if index is node:
                return True
            case ast.BoolOp() | ast.IfExp() | ast.BinOp():
                return self._is_safe(parent, depth)
            case ast.Tuple() | ast.List() | ast.Dict() | ast.ListComp() | ast.GeneratorExp():
                return self._is_safe(parent, depth + 1)
            case ast.Assign(targets, value) if value is node:
                return all(self._binds(target, depth) for target in targets)
            case ast.NamedExpr(target):
                return self._binds(target, depth) and self._is_safe(parent, depth)
            case ast.For(target, source) | ast.comprehension(target, source):
                return source is not node or self._binds(target, depth - 1)
            case ast.Yield() | ast.YieldFrom() | ast.Return():
                return self._emits
        return False

    def _binds(self, target: ast.expr, depth: int) -> bool:
        if depth <= 0:
            return True
        if isinstance(target, ast.Tuple | ast.List):
            return all(self._binds(item, depth - 1) for item in target.elts)
        if not isinstance(target, ast.Name) or target.id not in self._local:
            return False
        self._depths[target.id] = max(depth, self._depths.get(target.id, 0))
        return True

    def _is_built_in(self, name: str) -> bool:
        is_known = name in _SUMMARIES | _VIEWS and name not in self._local
        return is_known and free_value(self._function, name) is getattr(builtins, name)
