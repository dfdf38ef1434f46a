"""Finds a function's syntax tree, proves that it is the code that runs, and looks up its free names."""

from __future__ import annotations
import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, cast

MISSING: Any = object()


class Unsupported(Exception):
    """The function does something that the compiler cannot reproduce exactly."""

    def __init__(self, reason: str = "", at: ast.AST | None = None) -> None:
        super().__init__(reason)
        self.reason, self.at = reason, at
        self.function = ""  # the helper that `at` is in

    def __str__(self) -> str:
        if self.at is None:
            return self.reason
        code = ast.unparse(self.at).partition("\n")[0]
        code = code if len(code) <= 60 else code[:57] + "..."
        place = f"line {getattr(self.at, 'lineno', '?')}" + (f", in {self.function}" if self.function else "")
        return f"{place}: `{code}` {self.reason or 'is not supported'}"


class Sources:
    """The definitions found so far. They travel with a job, as a worker has no source for a cell."""

    def __init__(self) -> None:
        self._found: dict[CodeType, ast.FunctionDef] = {}

    def of(self, function: object) -> ast.FunctionDef:
        if not isinstance(function, FunctionType):
            raise Unsupported(f"it is a {type(function).__name__}, not a plain function")
        if function.__code__ not in self._found:
            self._found[function.__code__] = _definition(function)
        return self._found[function.__code__]

    def mention(self, word: str) -> bool:
        return any(word in ast.dump(definition) for definition in self._found.values())

    def replace(self, function: FunctionType, equivalent: ast.FunctionDef) -> None:
        self._found[function.__code__] = equivalent


def free_value(function: FunctionType, name: str) -> Any:
    """What a name that is not local to the function stands for now, or `MISSING`."""
    code = function.__code__
    if name in code.co_freevars and function.__closure__:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:
            return MISSING
    if name in function.__globals__:
        return function.__globals__[name]
    return cast(Any, function).__builtins__.get(name, MISSING)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def bound_names(code: CodeType) -> set[str]:
    """The local names of this function and of those within it."""
    return {name for inner in nested_code(code) for name in inner.co_varnames + inner.co_cellvars}


def parameters(definition: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in definition.args.posonlyargs + definition.args.args]


def compiled_like(code: CodeType, statements: list[ast.stmt]) -> Iterator[CodeType]:
    """All the code in these statements, compiled as if they stood in the file of `code`."""
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # the user has seen them already
        module = compile(ast.Module(statements, []), code.co_filename, "exec", flags, dont_inherit=True)
    return nested_code(module)


@lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text:
        raise Unsupported(f"the source of {code.co_name} is not available")
    try:
        found = _find(code, _parse(text))
    except (SyntaxError, ValueError):
        found = None
    if found is None:
        raise Unsupported(f"the source of {code.co_name} differs from the code that runs")
    for node in ast.walk(found):
        if isinstance(node, ast.Name) and node.id.startswith("__") and not node.id.endswith("__"):
            raise Unsupported("is a private name, which a class may rename", node)
    if isinstance(found, ast.FunctionDef):
        return found
    blank = ast.parse("def _(): pass").body[0]
    assert isinstance(blank, ast.FunctionDef)
    blank.args, blank.body = found.args, [ast.copy_location(ast.Return(found.body), found.body)]
    return ast.copy_location(blank, found)


def _find(code: CodeType, module: ast.Module) -> ast.FunctionDef | ast.Lambda | None:
    found = [
        (statement, node)
        for statement in module.body
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
        for node in ast.walk(statement)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _may_be(node, code)
    ]
    if len(found) != 1:
        return None
    statement, node = found[0]
    # IPython compiles a cell statement by statement, and an import nearby changes how calls compile.
    return node if any(code in compiled_like(code, unit) for unit in ([statement], module.body)) else None


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _may_be(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if _first_line(node) != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Lambdas may share a line: this one's code must point into its body, and not only into an inner one's.
    spans = {
        ((line, start), (end_line, end))
        for line, end_line, start, end in code.co_positions()
        if end and (line, start, end_line, end) != _span(node)
    }
    inner = [other for other in ast.walk(node.body) if isinstance(other, ast.Lambda)]
    return bool(spans) and _covers(node.body, spans) and not any(_covers(o.body, spans) for o in inner)


def _span(node: ast.expr) -> tuple[Any, ...]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _covers(node: ast.expr, spans: set[Any]) -> bool:
    whole = _span(node)
    return all(whole[:2] <= start and end <= whole[2:] for start, end in spans)
