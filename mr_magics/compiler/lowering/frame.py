"""One call of a function that is being compiled."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from mr_magics.compiler.builder import Builder, Path
from mr_magics.compiler.ir import Const
from mr_magics.compiler.source import MISSING, Sources, Unsupported, free_value
from mr_magics.compiler.values import Unset, Value


@dataclass
class Exits:
    """The paths that have left a loop's body early. A loop over a column cannot be broken."""

    continued: list[Path] = field(default_factory=list)
    broken: list[Path] | None = None


@dataclass
class Frame:
    b: Builder
    sources: Sources
    function: FunctionType
    inline: Callable[[Frame, FunctionType, Sequence[Value], Mapping[str, Value]], Value]
    depth: int = 0
    emits: bool = True  # whether what it yields or returns are the pairs
    returned: list[Path] = field(default_factory=list)
    loops: list[Exits] = field(default_factory=list)

    def read(self, name: str) -> Value:
        code = self.function.__code__
        if name in self.b.variables or name in code.co_varnames + code.co_cellvars:
            value = self.b.variables.get(name, Unset("is read before it is assigned"))
            return self.b.read(value)
        if (found := free_value(self.function, name)) is MISSING:
            raise Unsupported("is not defined")
        return Const(found)


def static_attribute(owner: object, name: str) -> Any:
    """An attribute that can be read without running code, or `MISSING`."""
    if owner is str or type(owner) is ModuleType:
        return getattr(owner, name, MISSING)
    found = inspect.getattr_static(owner, name, MISSING)
    computed = hasattr(type(found), "__get__") or inspect.isfunction(type(owner).__getattribute__)
    return MISSING if computed else found


@contextmanager
def located(at: ast.AST) -> Iterator[None]:
    """Makes an obstacle point at the innermost piece of code that met it."""
    try:
        yield
    except Unsupported as obstacle:
        obstacle.at = obstacle.at or at
        raise


@contextmanager
def inside(helper: FunctionType) -> Iterator[None]:
    """Makes an obstacle name the helper, whose line numbers may be another cell's."""
    try:
        yield
    except Unsupported as obstacle:
        obstacle.function = obstacle.function or (helper.__code__.co_name if obstacle.at else "")
        raise
