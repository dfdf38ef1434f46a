"""What outlives a call: globals, closure cells, defaults, and the attributes of classes and functions."""

from __future__ import annotations

import datetime as dt
import functools
import logging
import re
import types
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import CellType, FunctionType, ModuleType
from typing import Any

from mr_magics.engine.shipping.pickler import CachedFunction, module_exporting

Key = tuple[int, str]
"""A variable, in any process: the number of its scope, and its name there."""

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, Decimal, Fraction, re.Pattern}
    | {dt.date, dt.datetime, dt.time, dt.timedelta}
)
_CODE = (
    *(type, FunctionType, CachedFunction, ModuleType, property, staticmethod, classmethod),
    *(functools.cached_property, types.MemberDescriptorType, types.GetSetDescriptorType),
)


class Absent(Enum):
    """The value of a variable that is not set."""

    ABSENT = 0


ABSENT = Absent.ABSENT


def is_constant(value: Any) -> bool:
    """Whether it has no state of its own. That of a function, a class or a module is in its scopes."""
    kind = type(value)
    if kind in ATOMS or kind is object or isinstance(value, (*_CODE, Enum, PurePath, logging.Logger)):
        return True
    if kind in (tuple, frozenset):
        return all(map(is_constant, value))
    if isinstance(value, types.BuiltinMethodType):
        return is_constant(value.__self__) or bool(module_exporting(value))
    return bool(module_exporting(value))


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


@dataclass(eq=False)
class Scope(ABC):
    owner: Any

    @abstractmethod
    def values(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def put(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def label(self, name: str) -> str:
        """What the user calls the variable."""


class Globals(Scope):
    """Of a module, or of a function."""

    @property
    def names(self) -> dict[str, Any]:
        return vars(self.owner) if isinstance(self.owner, ModuleType) else self.owner.__globals__

    def values(self) -> dict[str, Any]:
        inner = f"{self.names.get('__name__')}."  # an import adds a package's modules to it
        return {
            name: value
            for name, value in self.names.copy().items()
            if not is_special(name) and not (isinstance(value, ModuleType) and value.__name__ == inner + name)
        }

    def put(self, name: str, value: Any) -> None:
        if value is ABSENT:
            self.names.pop(name, None)
        else:
            self.names[name] = value

    def label(self, name: str) -> str:
        module = self.names.get("__name__") or "__main__"
        return name if is_special(module) else f"{module}.{name}"


@dataclass(eq=False)
class Cell(Scope):
    """One variable of a function's closure, which other functions may share."""

    name: str

    @property
    def cell(self) -> CellType:
        cell: CellType = self.owner.__closure__[self.owner.__code__.co_freevars.index(self.name)]
        return cell

    def values(self) -> dict[str, Any]:
        try:
            return {self.name: self.cell.cell_contents}
        except ValueError:
            return {}

    def put(self, name: str, value: Any) -> None:
        if value is ABSENT:
            del self.cell.cell_contents
        else:
            self.cell.cell_contents = value

    def label(self, name: str) -> str:
        return name


class Defaults(Scope):
    def values(self) -> dict[str, Any]:
        return self._positional() | dict(self.owner.__kwdefaults__ or {})

    def put(self, name: str, value: Any) -> None:
        if name in (positional := self._positional()):
            self.owner.__defaults__ = tuple((positional | {name: value}).values())
        else:
            self.owner.__kwdefaults__ = {**self.owner.__kwdefaults__, name: value}

    def label(self, name: str) -> str:
        return f"the default of {name} in {self.owner.__name__}"

    def _positional(self) -> dict[str, Any]:
        code, defaults = self.owner.__code__, self.owner.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount][-len(defaults) :]
        return dict(zip(names, defaults, strict=False))


class Attributes(Scope):
    """Of a class, or of a function."""

    def values(self) -> dict[str, Any]:
        is_enum = isinstance(self.owner, type) and issubclass(self.owner, Enum)
        return {
            name: value
            for name, value in vars(self.owner).copy().items()
            if not is_special(name) and name != "_abc_impl" and not (is_enum and name.endswith("_"))
        }

    def put(self, name: str, value: Any) -> None:
        if value is ABSENT:
            delattr(self.owner, name)
        else:
            setattr(self.owner, name, value)

    def label(self, name: str) -> str:
        return f"{getattr(self.owner, '__name__', 'a function')}.{name}"


class Callables(Scope):
    """The objects that steps have in place of functions, such as `Tokenizer()` or a `partial`."""

    def values(self) -> dict[str, Any]:
        return dict(self.owner)

    def put(self, name: str, value: Any) -> None:
        self.owner[name] = value

    def label(self, name: str) -> str:
        value = self.owner[name]
        if isinstance(value, functools.partial):
            return f"an argument of {getattr(value.func, '__name__', 'a partial')}"
        return type(getattr(value, "__self__", value)).__name__


@dataclass
class Variables:
    """All that a job's functions can reach. It travels as one pickle, so what is shared stays shared."""

    scopes: list[Scope] = field(default_factory=list)
    code: list[Any] = field(default_factory=list)  # the user's functions, classes and modules
    used: set[Key] = field(default_factory=set)  # a notebook has many other globals
    large: set[Key] = field(default_factory=set)  # slow to copy, or impossible
    read_only: set[Key] = field(default_factory=set)  # no function can change what these hold

    def values(self) -> dict[Key, Any]:
        scopes = enumerate(self.scopes)
        return {(number, name): value for number, scope in scopes for name, value in scope.values().items()}

    def put(self, values: Mapping[Key, Any]) -> None:
        now = self.values()
        for key, value in values.items():
            if now.get(key, ABSENT) is not value:
                self.scopes[key[0]].put(key[1], value)

    def label(self, key: Key) -> str:
        return self.scopes[key[0]].label(key[1])

    def parts(self) -> list[Any]:
        """What the code is made of, in the same order in every process."""
        cells = (scope.cell for scope in self.scopes if isinstance(scope, Cell))
        return [*self.code, *cells, *(scope.names for scope in self.scopes if isinstance(scope, Globals))]

    def clear_caches(self) -> None:
        for function in self.code:
            if isinstance(function, CachedFunction):
                function.cache_clear()


@dataclass(frozen=True)
class Reach:
    """The variables that some functions can get at."""

    keys: frozenset[Key] = frozenset()
    scopes: frozenset[int] = frozenset()  # any name in these
    imported_from: int | None = None  # every scope from this on: those of modules that tasks import
    may_change: bool = False  # False if they surely change none
    is_random: bool = False  # they name the global random generators

    def __contains__(self, key: Key) -> bool:
        is_imported = self.imported_from is not None and key[0] >= self.imported_from
        return key in self.keys or key[0] in self.scopes or is_imported

    def meets(self, other: Reach) -> bool:
        """Whether they have any variable in common."""
        both_import = None not in (self.imported_from, other.imported_from)
        return bool(self.keys & other.keys or self.scopes & other.scopes) or both_import

    def __or__(self, other: Reach) -> Reach:
        return Reach(
            self.keys | other.keys,
            self.scopes | other.scopes,
            other.imported_from if self.imported_from is None else self.imported_from,
            self.may_change or other.may_change,
            self.is_random or other.is_random,
        )
