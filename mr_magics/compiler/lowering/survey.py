"""Checks code by its syntax alone, for when its types are unknown or only the interpreter will run it.

The interpreter's part matters too: an `except` clause that changed a set would change later records' results.
"""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from mr_magics.compiler.lowering.calls import is_helper
from mr_magics.compiler.lowering.carried import CARRIED, other_carried
from mr_magics.compiler.lowering.frame import inside, static_attribute
from mr_magics.compiler.rules.table import METHODS, has_rule
from mr_magics.compiler.source import MISSING, Sources, Unsupported, bound_names, free_value

_PURE_MODULES = {"re", "math", "string", "os", "os.path", "sys"}
_NEVER = (
    *(ast.Global, ast.Nonlocal, ast.Delete, ast.While, ast.With, ast.Match, ast.TryStar),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.SetComp, ast.DictComp),
)


def imported(statement: ast.Import | ast.ImportFrom) -> dict[str, Any]:
    """The names that an import inside a function binds."""
    found = {}
    for alias in statement.names:
        module = statement.module if isinstance(statement, ast.ImportFrom) else alias.name
        if module not in _PURE_MODULES or (isinstance(statement, ast.ImportFrom) and statement.level):
            raise Unsupported(at=statement)
        value: Any = importlib.import_module(module)
        if isinstance(statement, ast.ImportFrom):
            value = getattr(value, alias.name, MISSING)
        elif not alias.asname:
            value = sys.modules[module.partition(".")[0]]
        if value is MISSING:
            raise Unsupported(at=statement)
        found[alias.asname or alias.name.partition(".")[0]] = value
    return found


def check_function(function: FunctionType, sources: Sources) -> None:
    _Survey(function, sources, {function}, is_fallback=False).visit_all(sources.of(function).body)


def check_fallback(function: FunctionType, sources: Sources, trees: Iterable[ast.AST]) -> None:
    _Survey(function, sources, {function}, is_fallback=True).visit_all(trees)


def gather_helpers(function: FunctionType, sources: Sources) -> None:
    """Find the source of every helper that the function names, while the kernel still has it."""
    pending, seen = [function], {function}
    while pending:
        caller = pending.pop()
        try:
            parts = [part for statement in sources.of(caller).body for part in ast.walk(statement)]
        except Unsupported:
            continue
        named = [_resolve(caller, part, {}) for part in parts] + list(caller.__defaults__ or ())
        helpers = {found for found in named if is_helper(found)} - seen
        pending += helpers
        seen |= helpers


def _resolve(function: FunctionType, expression: ast.AST, imports: dict[str, Any]) -> Any:
    match expression:
        case ast.Name(name) if name in bound_names(function.__code__):
            return imports.get(name, MISSING)
        case ast.Name(name):
            return free_value(function, name)
        case ast.Attribute(owner, name) if (found := _resolve(function, owner, imports)) is not MISSING:
            return static_attribute(found, name)
    return MISSING


class _Survey(ast.NodeVisitor):
    def __init__(
        self, function: FunctionType, sources: Sources, seen: set[Any], *, is_fallback: bool
    ) -> None:
        self._function, self._sources, self._seen, self._is_fallback = function, sources, seen, is_fallback
        self._imports: dict[str, Any] = {}
        for part in ast.walk(sources.of(function)):
            if isinstance(part, ast.Import | ast.ImportFrom):
                self._imports |= imported(part)

    def visit_all(self, trees: Iterable[ast.AST]) -> None:
        for tree in trees:
            self.visit(tree)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, _NEVER) or (isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Load)):
            raise Unsupported(at=node)
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            raise Unsupported("changes an object", node)
        if self._is_fallback and isinstance(node, ast.AugAssign) and not isinstance(node.value, ast.Constant):
            raise Unsupported("may change an object", node)
        super().generic_visit(node)

    def visit_For(self, node: ast.For) -> None:
        self.generic_visit(node)
        fixed = (
            isinstance(node.iter, ast.Tuple | ast.List | ast.Constant)
            or self._resolve(node.iter) is not MISSING
        )
        if fixed or self._is_fallback:
            return
        if use := other_carried(node):
            raise Unsupported(CARRIED, use)
        inner = {
            part
            for loop in ast.walk(node)
            if isinstance(loop, ast.For) and loop is not node
            for part in ast.walk(loop)
        }
        for part in ast.walk(node):
            if isinstance(part, ast.Return) or (isinstance(part, ast.Break) and part not in inner):
                raise Unsupported("leaves a loop early", part)

    def _resolve(self, expression: ast.expr) -> Any:
        return _resolve(self._function, expression, self._imports)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        before, self._is_fallback = self._is_fallback, True
        self.generic_visit(node)
        self._is_fallback = before

    def visit_Call(self, node: ast.Call) -> None:
        callee = self._resolve(node.func)
        if is_helper(callee) and not has_rule(callee):
            if callee not in self._seen:
                self._seen.add(callee)
                survey = _Survey(callee, self._sources, self._seen, is_fallback=self._is_fallback)
                with inside(callee):
                    survey.visit_all(self._sources.of(callee).body)
        elif not self._is_harmless(node.func, callee) or not self._is_keyed_plainly(node, callee):
            raise Unsupported(at=node)
        self.generic_visit(node)

    def _is_keyed_plainly(self, call: ast.Call, callee: Any) -> bool:
        keys = [self._resolve(part.value) for part in call.keywords if part.arg == "key"]
        return not keys or ((callee is min or callee is max) and has_rule(keys[0]))

    def _is_harmless(self, expression: ast.expr, callee: Any) -> bool:
        others = (map, filter, print, type) if self._is_fallback else (map, filter)
        if has_rule(callee) or any(callee is other for other in others):
            return True
        if isinstance(callee, type):
            return issubclass(callee, BaseException)
        name = (
            getattr(callee, "__name__", None) if callee is not MISSING else getattr(expression, "attr", None)
        )
        is_method = callee is MISSING or getattr(callee, "__module__", None) is None
        return is_method and any(name == known for _, known in METHODS)
