"""Recognises a reducer that uses its values only through totals, which can then be taken in the map."""

from __future__ import annotations

import ast
import builtins
import copy
import ctypes
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from mr_magics.compiler.native.lowering.source import (
    INTROSPECTION,
    Sources,
    Unsupported,
    bound_names,
    compiled_like,
    free_value,
    parameters,
)
from mr_magics.compiler.native.runtime.shuffle import folds, table
from mr_magics.compiler.native.runtime.shuffle.folds import WHOLE

_OPERATIONS = {"sum": folds.SUM, "min": folds.MIN, "max": folds.MAX}
_MOST_TOTALS = 16


class Aggregate(NamedTuple):
    """The sum, min or max of the values, or of a field. With `length`, each must have that many."""

    operation: str
    field: int = WHOLE
    length: int = 0

    def __str__(self) -> str:
        return self.operation if self.field == WHOLE else f"{self.operation} of field {self.field}"


@dataclass(frozen=True)
class Fold:
    """The count is always kept. A combiner's one total becomes the key's one value."""

    totals: tuple[Aggregate, ...]
    is_combiner: bool = False

    @staticmethod
    def lend(fold: Fold | None, structure: Any) -> Any:
        """Describes it to a native table or merge, for as long as the result is kept."""
        described = (
            [folds.Total(_OPERATIONS[name], field, length) for name, field, length in fold.totals]
            if fold
            else []
        )
        totals = (folds.Total * len(described))(*described)
        structure.totals, structure.total_count = (
            ctypes.addressof(totals),
            len(totals) if fold else table.LOGS,
        )
        return totals


@dataclass(frozen=True)
class Residual:
    """The reducer rewritten to take, for its values, a tuple of their count and the `fold`'s totals."""

    fold: Fold
    counts: bool  # whether it uses the count
    definition: ast.FunctionDef
    code: CodeType
    key: int  # its place among the parameters
    is_derived_from_code = True  # so it is no part of a key for reuse

    def __str__(self) -> str:
        return ", ".join([*map(str, self.fold.totals), *["count"] * (self.counts or not self.fold.totals)])

    def function(self, original: Any) -> Any:
        if isinstance(original, MethodType):
            return MethodType(self.function(original.__func__), original.__self__)
        cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in self.code.co_freevars)
        made = FunctionType(self.code, original.__globals__, None, original.__defaults__, closure)
        made.__kwdefaults__ = original.__kwdefaults__
        return made

    @property
    def only_emits_total(self) -> bool:
        """Whether all that it does is to emit one total of the whole values under the key."""
        key, values, *rest = parameters(self.definition)[self.key :]
        pair = f"{key}, {values}[1]"
        forms = [f"yield {pair}", f"return [({pair})]", *(f"{name}.write({pair})" for name in rest[:1])]
        body = [ast.dump(statement) for statement in _effective(self.definition.body)]
        is_plain = any(body == [ast.dump(ast.parse(form).body[0])] for form in forms)
        return is_plain and self.fold.totals[0].field == WHOLE


def residual(function: Any, sources: Sources, takes_iterator: bool = False) -> Residual | None:
    """If it is a fold. With `takes_iterator`, its values are no list, and can be read only once."""
    key = int(isinstance(function, MethodType))
    function = function.__func__ if key else function
    try:
        return _residual(function, sources.of(function), key, takes_iterator)
    except (Unsupported, RecursionError):  # a very long chain of `elif` is too deep to rewrite
        return None


def _residual(
    function: FunctionType, definition: ast.FunctionDef, key: int, takes_iterator: bool
) -> Residual:
    if len(names := parameters(definition)[key:]) < 2:
        raise Unsupported(at=definition)
    if takes_iterator and not _is_read_as_a_list_would_be(names[1], definition.body):
        raise Unsupported(at=definition)
    rewritten = ast.parse("def _(): pass").body[0]
    assert isinstance(rewritten, ast.FunctionDef)
    rewritten.name, rewritten.args, rewritten.body = (
        definition.name,
        *copy.deepcopy((definition.args, definition.body)),
    )
    rewriter = _Rewriter(function, ast.copy_location(rewritten, definition), names[1])
    rewritten.body = rewriter.rewrite_body()
    if len(rewriter.totals) > _MOST_TOTALS:
        raise Unsupported(at=definition)
    code = _compile(rewritten, function.__code__)
    return Residual(Fold(tuple(rewriter.totals)), rewriter.counts, rewritten, code, key)


def _is_read_as_a_list_would_be(name: str, body: list[ast.stmt]) -> bool:
    """Whether an iterator is made a list before all else, or is read in one place that runs once at most."""
    match next((statement for statement in body if _uses(name, statement)), None):
        case ast.Assign([ast.Name(target)], ast.Call(ast.Name("list"), [ast.Name(source)], [])):
            if target == source == name:
                return True
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case ast.Call(ast.Name("len"), [ast.Name(argument)]) if argument == name:
                return False
            case ast.For() | ast.GeneratorExp() | ast.ListComp() | ast.SetComp() | ast.DictComp():
                first = node if isinstance(node, ast.For) else node.generators[0]
                if _uses(name, node) > _uses(name, first.iter):
                    return False
            case ast.While() | ast.Lambda() | ast.FunctionDef():
                if _uses(name, node):
                    return False
    return _uses(name, *body) <= 1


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


def _field_of(term: ast.expr, target: ast.expr) -> tuple[int, int] | None:
    """Which part of each value the term is, where a loop binds each value to the target."""
    match target, term:
        case ast.Name(item), ast.Name(name) if name == item:
            return WHOLE, 0
        case ast.Name(item), ast.Subscript(ast.Name(name), ast.Constant(field)) if name == item:
            return (field, 0) if type(field) is int and field >= 0 else None
        case ast.Tuple(parts), ast.Name(name) if all(isinstance(part, ast.Name) for part in parts):
            fields = [field for field, part in enumerate(parts) if getattr(part, "id", None) == name]
            return (fields[-1], len(parts)) if fields else None
    return None


def _is_one(term: ast.expr) -> bool:
    return isinstance(term, ast.Constant) and repr(term.value) == "1"


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: FunctionType, definition: ast.FunctionDef, values: str) -> None:
        self.totals: list[Aggregate] = []
        self.counts = False
        self._function, self._definition = function, definition
        self._values = values
        self._bound = bound_names(function.__code__)

    def rewrite_body(self) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        for statement in self._definition.body:
            if not (copy_name := self._name_of_copy(statement)):
                body += self._running_totals(statement, body) or [self.visit(statement)]
            elif copy_name != self._values:  # the totals take its name
                assert isinstance(statement, ast.Assign)
                statement.value, self._values = ast.Name(self._values, ast.Load()), copy_name
                body.append(statement)
        return body or [ast.Pass()]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (argument := self._argument_of("len", node)) and self._is_values(argument):
            return self._total(None, node)
        for name in _OPERATIONS:
            match self._argument_of(name, node):
                case ast.GeneratorExp(term, [clause]) | ast.ListComp(term, [clause]) if not clause.ifs:
                    if self._is_values(clause.iter) and (field := _field_of(term, clause.target)):
                        return self._total(Aggregate(name, *field), node)
                    if (
                        self._is_values(clause.iter)
                        and name == "sum"
                        and _is_one(term)
                        and isinstance(clause.target, ast.Name)
                    ):
                        return self._total(None, node)
                case argument if argument and self._is_values(argument):
                    return self._total(Aggregate(name), node)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """`a, b = map(sum, zip(*values))`, or the same as a comprehension."""
        match node.targets, node.value:
            case [ast.Tuple(parts)], ast.Call(ast.Name("map"), [ast.Name("sum"), rows], []):
                pass
            case [ast.Tuple(parts)], ast.ListComp(term, [clause]) | ast.GeneratorExp(term, [clause]) if (
                not clause.ifs
                and (summed := self._argument_of("sum", term))
                and _field_of(summed, clause.target) == (WHOLE, 0)
            ):
                rows = clause.iter
            case _:
                return self.generic_visit(node)
        spread = self._argument_of("zip", rows)
        is_plain = all(map(self._is_built_in, ("map", "sum"))) and not any(
            isinstance(part, ast.Starred) for part in parts
        )
        if is_plain and isinstance(spread, ast.Starred) and self._is_values(spread.value):
            sums = [self._total(Aggregate("sum", field, len(parts)), node) for field in range(len(parts))]
            node.value = ast.copy_location(ast.Tuple(sums, ast.Load()), node)
            node.targets = [self.visit(target) for target in node.targets]
            return node
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        names = {getattr(node, field, None) for field in ("id", "arg", "name", "asname", "attr", "rest")}
        if names & INTROSPECTION or (self._values in names and not isinstance(node, ast.Attribute)):
            raise Unsupported("is used other than in sum, min, max or len", node)
        if isinstance(node, ast.Global) and {*_OPERATIONS, "len", "list", "map", "zip"} & set(node.names):
            raise Unsupported(at=node)
        return super().generic_visit(node)

    def _total(self, total: Aggregate | None, at: ast.AST) -> ast.expr:
        """`None` is the count."""
        self.counts |= total is None
        if total and total not in self.totals:
            self.totals.append(total)
        position = ast.Constant(self.totals.index(total) + 1 if total else 0)
        return ast.copy_location(ast.Subscript(ast.Name(self._values, ast.Load()), position, ast.Load()), at)

    def _is_built_in(self, name: str) -> bool:
        return name not in self._bound and free_value(self._function, name) is getattr(builtins, name)

    def _argument_of(self, builtin: str, node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Call(ast.Name(name), [argument], []) if name == builtin and self._is_built_in(name):
                return argument
        return None

    def _is_values(self, node: ast.AST) -> bool:
        node = self._argument_of("list", node) or node
        return isinstance(node, ast.Name) and node.id == self._values

    def _name_of_copy(self, statement: ast.stmt) -> str | None:
        """For `name = list(values)`, where that name then stands for the values and nothing else does."""
        match statement:
            case ast.Assign([ast.Name(name)], value) if self._is_values(value):
                body, is_local = self._definition.body, name in self._function.__code__.co_varnames
                is_new = is_local and not _uses(name, *body[: body.index(statement)])
                is_only_name = isinstance(value, ast.Call) and _uses(self._values, *body) == 1
                if name == self._values or (is_new and is_only_name):
                    return name
        return None

    def _running_totals(self, loop: ast.stmt, before: list[ast.stmt]) -> list[ast.stmt] | None:
        """`for x in values: total += x` as `total += sum`, where the total is known to be an integer."""
        if not isinstance(loop, ast.For) or loop.orelse or not self._is_values(loop.iter):
            return None
        items = {part.id for part in ast.walk(loop.target) if isinstance(part, ast.Name)}
        if self._values in items or any(_uses(item, self._definition) != _uses(item, loop) for item in items):
            return None
        steps = []
        for statement in loop.body:
            name, term = _increment(statement) or ("", loop.iter)
            field = _field_of(term, loop.target)
            if name in items or not self._is_integer(name, before) or not (field or _is_one(term)):
                return None
            steps.append((statement, name, field and Aggregate("sum", *field)))
        if not isinstance(loop.target, ast.Name) and not any(total for _, _, total in steps):
            return None  # nothing would check that the values can be unpacked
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


def _increment(statement: ast.AST) -> tuple[str, ast.expr] | None:
    """The name and the term of `name += term` or `name = name + term`."""
    match statement:
        case ast.AugAssign(ast.Name(name), ast.Add(), term):
            return name, term
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(same), ast.Add(), term)) if same == name:
            return name, term
    return None
