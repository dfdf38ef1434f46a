"""Recognises a reducer that uses its values only through `sum`, `min`, `max`, `len` and running totals."""

from __future__ import annotations

import ast
import builtins
import copy
from dataclasses import dataclass
from types import CodeType, FunctionType

from mr_magics.compiler.source import (
    Unsupported,
    bound_names,
    compiled_like,
    free_value,
    parameters,
)

_TOTAL_OF = {"len": "count", "sum": "sum", "min": "min", "max": "max"}
_INTROSPECTION = {"locals", "vars", "eval", "exec", "f_locals"}


@dataclass(frozen=True)
class Residual:
    """The reducer rewritten to take, in place of its values, a tuple of the `totals` that it needs."""

    totals: tuple[str, ...]
    definition: ast.FunctionDef
    code: CodeType

    def function(self, original: FunctionType) -> FunctionType:
        cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in self.code.co_freevars)
        made = FunctionType(self.code, original.__globals__, None, original.__defaults__, closure)
        made.__kwdefaults__ = original.__kwdefaults__
        return made

    def only_total(self) -> str | None:
        """The total, if all that the reducer does is to emit it under the key."""
        key, values, *rest = parameters(self.definition)
        pair = f"{key}, {values}[0]"
        forms = [f"yield {pair}", f"return [({pair})]", *(f"{name}.write({pair})" for name in rest[:1])]
        body = [ast.dump(statement) for statement in _effective(self.definition.body)]
        plain = any(body == [ast.dump(ast.parse(form).body[0])] for form in forms)
        return self.totals[0] if plain else None


def residual(function: FunctionType, definition: ast.FunctionDef) -> Residual:
    """Raises `Unsupported` at the first other use of the values."""
    if len(parameters(definition)) < 2:
        raise Unsupported(at=definition)
    rewritten = copy.deepcopy(definition)
    rewriter = _Rewriter(function, rewritten)
    rewritten.body = rewriter.rewrite_body()
    code = _compile(rewritten, function.__code__)
    return Residual(tuple(rewriter.totals), rewritten, code)


def _effective(body: list[ast.stmt]) -> list[ast.stmt]:
    return [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]


def _compile(definition: ast.FunctionDef, original: CodeType) -> CodeType:
    outer = ast.parse(f"def _outer({', '.join(original.co_freevars)}): pass").body[0]
    assert isinstance(outer, ast.FunctionDef)
    inner = copy.copy(definition)
    inner.name = "<reducer>"  # so that its own name, if it uses that, still means the original
    outer.body = [inner]
    made = compiled_like(original, [ast.fix_missing_locations(outer)])
    code = next(code for code in made if code.co_name == inner.name)
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _uses(name: str, *nodes: ast.AST) -> int:
    return sum(isinstance(part, ast.Name) and part.id == name for node in nodes for part in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: FunctionType, definition: ast.FunctionDef) -> None:
        self.totals: list[str] = []
        self._function, self._definition = function, definition
        self._values = parameters(definition)[1]
        self._bound = bound_names(function.__code__)

    def rewrite_body(self) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        for statement in self._definition.body:
            if not self._only_copies_values(statement):
                body += self._running_totals(statement, body) or [self.visit(statement)]
        return body or [ast.Pass()]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        for name, total in _TOTAL_OF.items():
            if (argument := self._argument_of(name, node)) is None:
                continue
            if self._is_values(argument):
                return self._total(total, node)
            if name != "len" and (term := self._term_of(argument)):
                if isinstance(term, ast.Name):
                    return self._total(total, node)
                if name == "sum" and isinstance(term, ast.Constant) and repr(term.value) == "1":
                    return self._total("count", node)
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        names = {getattr(node, field, None) for field in ("id", "arg", "name", "asname", "attr", "rest")}
        if names & _INTROSPECTION or (self._values in names and not isinstance(node, ast.Attribute)):
            raise Unsupported("is used other than in sum, min, max or len", node)
        if isinstance(node, ast.Global) and _TOTAL_OF.keys() & set(node.names):
            raise Unsupported(at=node)
        return super().generic_visit(node)

    def _total(self, name: str, at: ast.AST) -> ast.expr:
        if name not in self.totals:
            self.totals.append(name)
        position = ast.Constant(self.totals.index(name))
        return ast.copy_location(ast.Subscript(ast.Name(self._values, ast.Load()), position, ast.Load()), at)

    def _argument_of(self, builtin: str, node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Call(ast.Name(name), [argument], []) if name == builtin and name not in self._bound:
                return argument if free_value(self._function, name) is getattr(builtins, name) else None
        return None

    def _is_values(self, node: ast.AST) -> bool:
        node = self._argument_of("list", node) or node
        return isinstance(node, ast.Name) and node.id == self._values

    def _only_copies_values(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name(self._values)], value):
                return self._is_values(value)
        return False

    def _term_of(self, node: ast.expr) -> ast.expr | None:
        """In `x for x in values` or `1 for x in values`, the `x` or the `1`."""
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            match node.generators:
                case [ast.comprehension(ast.Name(item), source, [], 0)] if self._is_values(source):
                    return node.elt if getattr(node.elt, "id", item) == item else None
        return None

    def _running_totals(self, loop: ast.stmt, before: list[ast.stmt]) -> list[ast.stmt] | None:
        """`for x in values: total += x` as `total += sum`, where the total is known to be an integer."""
        if not isinstance(loop, ast.For) or loop.orelse or not self._is_values(loop.iter):
            return None
        item = getattr(loop.target, "id", self._values)
        if item == self._values or _uses(item, self._definition) != _uses(item, loop):
            return None
        steps = []
        for statement in loop.body:
            name, term = increment(statement) or ("", None)
            if name == item or not self._is_integer(name, before):
                return None
            if getattr(term, "id", None) == item:
                steps.append((statement, name, "sum"))
            elif isinstance(term, ast.Constant) and repr(term.value) == "1":
                steps.append((statement, name, "count"))
            else:
                return None
        return [
            ast.copy_location(
                ast.AugAssign(ast.Name(name, ast.Store()), ast.Add(), self._total(total, at)), at
            )
            for at, name, total in steps
        ]

    def _is_integer(self, name: str, before: list[ast.stmt]) -> bool:
        last = next((statement for statement in reversed(before) if _uses(name, statement)), None)
        if name not in self._function.__code__.co_varnames or not isinstance(last, ast.Assign):
            return False
        targets = [part for target in last.targets for part in getattr(target, "elts", [target])]
        literals = getattr(last.value, "elts", [last.value])
        return (
            all(isinstance(target, ast.Name) for target in targets)
            and all(isinstance(target, type(last.targets[0])) for target in last.targets)
            and isinstance(last.value, ast.Tuple) == isinstance(last.targets[0], ast.Tuple)
            and all(isinstance(value, ast.Constant) and type(value.value) is int for value in literals)
        )


def increment(statement: ast.AST) -> tuple[str, ast.expr] | None:
    """The name and the term of `name += term` or `name = name + term`."""
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add(), term):
            return name, term
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(same), ast.Add(), term)) if same == name:
            return name, term
    return None
