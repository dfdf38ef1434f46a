"""Finds a function's syntax tree, proves that it is the code that runs, and looks up its free names."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import inspect
import linecache
import pickle
import sys
import textwrap
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from mr_magics.core.modules import is_installed

MISSING: Any = object()
INTROSPECTION = {"locals", "vars", "eval", "exec", "f_locals", "breakpoint"}
"""Names through which code may reach a variable without spelling it."""
_MOST_SEARCHED = 200
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    type(cache(len)): ("__wrapped__",),
    **dict.fromkeys((staticmethod, classmethod), ("__func__",)),
}


class Unsupported(Exception):
    """The function does something that the compiler cannot reproduce exactly."""

    def __init__(self, reason: str = "", at: ast.AST | None = None, function: str = "") -> None:
        super().__init__(reason)
        self.reason, self.at = reason, at
        self.function = function  # the helper that `at` is in

    def __str__(self) -> str:
        if self.at is None:
            return self.reason
        head = copy.copy(self.at)
        if isinstance(head, ast.If):  # its chain of branches may be too long to print
            head.orelse = []
        code = ast.unparse(head).partition("\n")[0]
        code = code if len(code) <= 60 else code[:57] + "..."
        place = f"line {getattr(self.at, 'lineno', '?')}" + (f", in {self.function}" if self.function else "")
        return f"{place}: `{code}` {self.reason or 'is not supported'}"


class Sources:
    """The definitions found so far. They travel with a job, as a worker has no source for a cell."""

    is_derived_from_code = True  # so it is no part of a key for reuse

    def __init__(self) -> None:
        self._found: dict[CodeType, ast.FunctionDef | bytes] = {}

    def __getstate__(self) -> object:
        return {"_found": {code: _pickled(tree) for code, tree in self._found.items()}}

    def of(self, function: object) -> ast.FunctionDef:
        if not isinstance(function, FunctionType):
            raise Unsupported(f"it is a {type(function).__name__}, not a plain function")
        if function.__code__ not in self._found:
            self._found[function.__code__] = _definition(function)
        found = self._found[function.__code__]
        return _unpickled(found) if isinstance(found, bytes) else found

    def gather(self, root: object) -> None:
        """Finds those of all that it may call. Of an object, only the names that some code spells."""
        pending, names, owners, seen = [root], set[str](), list[Any](), set[int]()
        while pending:
            thing = pending.pop()
            if id(thing) not in seen:
                seen.add(id(thing))
                pending += self._parts(thing, names, owners)
            if not pending:
                members = (inspect.getattr_static(owner, name, None) for owner in owners for name in names)
                pending = [member for member in members if id(member) not in seen]

    def _parts(self, thing: Any, names: set[str], owners: list[Any]) -> list[Any]:
        if isinstance(thing, FunctionType):
            if self._found and is_installed(thing.__code__.co_filename):
                return []
            with contextlib.suppress(Unsupported):
                self.of(thing)
            names.update(own := {name for code in nested_code(thing.__code__) for name in code.co_names})
            free = [free_value(thing, name) for name in (*own, *thing.__code__.co_freevars)]
            return [*free, *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        if isinstance(thing, list | tuple | dict):
            items = islice(thing.values() if isinstance(thing, dict) else thing, _MOST_SEARCHED)
            return [*items, getattr(thing, "default_factory", None)]
        module = (
            thing
            if isinstance(thing, ModuleType)
            else sys.modules.get((thing if isinstance(thing, type) else type(thing)).__module__)
        )
        if ((file := getattr(module, "__file__", None)) and not is_installed(file)) or getattr(
            module, "__name__", "__main__"
        ) == "__main__":
            owners.append(thing)
            names.add("__call__")
            return []
        return [getattr(thing, name) for name in _WRAPPED.get(type(thing), ())]

    def replace(self, code: CodeType, equivalent: ast.FunctionDef) -> None:
        self._found[code] = equivalent


def _pickled(tree: ast.FunctionDef | bytes) -> bytes:
    """Leaves first, so that pickle need not recurse down a long chain of `elif`."""
    return tree if isinstance(tree, bytes) else pickle.dumps(list(ast.walk(tree))[::-1])


@lru_cache(maxsize=256)  # a job's programs may be loaded for each split
def _unpickled(data: bytes) -> ast.FunctionDef:
    return cast(ast.FunctionDef, pickle.loads(data)[-1])


@cache
def own_definition(function: FunctionType) -> ast.FunctionDef:
    """Of one of the compiler's own functions. Only its lines are parsed, as a job needs few of them."""
    code = function.__code__
    last = max(end or 0 for inner in nested_code(code) for _, end, _, _ in inner.co_positions())
    lines = linecache.getlines(code.co_filename)
    while last < len(lines) and lines[last].lstrip().startswith((")", "]", "}")):
        last += 1
    text = textwrap.dedent("".join(lines[code.co_firstlineno - 1 : last]))
    return cast(ast.FunctionDef, ast.parse(text).body[0])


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
