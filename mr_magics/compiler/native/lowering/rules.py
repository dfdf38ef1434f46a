"""How the runtime and the library tell lowering what an operation means.

    @native               compiled once, cached, and called; its annotations are its signature
    @implements(len)      inlined wherever `len` is called with arguments that fit its annotations
    @comptime             run by Python while compiling, on arguments that are known by then
    @intrinsic(int)       run while compiling, to write instructions

Any other function is inlined too. In `runtime/`, integers are machine words: they wrap, and `//` and `%`
are unsigned. Everywhere else they are Python's, and a result beyond 64 bits fails a guard.
"""

from __future__ import annotations

import ctypes
import json
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from mr_magics.compiler.native.lowering.types import (
    JSON,
    SCALARS,
    TIMES,
    Container,
    ItemCell,
    Record,
    TaggedUnion,
    Type,
)

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
Result = TypeVar("Result")
Layout = TypeVar("Layout", bound=type[ctypes.Structure])

if TYPE_CHECKING:
    Member = Any
else:
    Member = object
"""In a rule's annotation: anything, but a union a member at a time, where `Any` takes it whole."""

BAIL = 1
"""The status of a failed guard: the interpreter must run this record. A higher status is an exception."""
EXCEPTIONS: dict[type[BaseException], int] = {
    exception: status
    for status, exception in enumerate(
        (
            *(ValueError, IndexError, KeyError, ZeroDivisionError, TypeError, AttributeError),
            *(OverflowError, StopIteration, UnicodeDecodeError, UnicodeEncodeError, json.JSONDecodeError),
        ),
        start=BAIL + 1,
    )
}


class Operation:
    """Something that Python has no function for. It has rules, or is an intrinsic."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.__name__} exists only in compiled code")


each = Operation("each")
"""`each(items)` is a generator of what `for` would find in them."""
iteration_stamp = Operation("iteration_stamp")
"""What `iter` would note: a number that changes if going on would be an error. It raises as `iter` does.

It is taken of a generator's arguments that are annotated `Iterable`, when it is made and when it begins.
"""
unpacked = Operation("unpacked")
"""`unpacked(items, before, after)` is a tuple for an assignment. `after` is `None` unless it has a star."""
interpolated = Operation("interpolated")
"""`interpolated(*pieces)` joins the texts of an f-string."""
converted = Operation("converted")
"""`converted(items, wider_type)` copies a list into one whose items may be of more types."""
transposed = Operation("transposed")
"""`transposed(rows)` is `zip(*rows)`."""
merged = Operation("merged")
"""`merged(entries, others)` is the `**others` of a dict display."""
in_python = Operation("in_python")
"""`in_python(function, result_type, arguments)` has Python make a pure call."""


@dataclass(frozen=True)
class Rule:
    function: Any
    takes_keywords: bool

    @cached_property
    def constraints(self) -> dict[str, tuple[type, ...] | Type]:
        """The classes that each parameter takes."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {name: _constraint(hint) for name, hint in hints.items() if hint not in (Any, Iterable)}


def _constraint(hint: Any) -> tuple[type, ...] | Type:
    if typing.get_origin(hint) is typing.Annotated:
        return JSON
    options = typing.get_args(hint) if _is_union(hint) else (hint,)
    return tuple(typing.get_origin(option) or option for option in options)


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (types.UnionType, typing.Union)


RULES: defaultdict[Any, list[Rule]] = defaultdict(list)
"""For each function, method or property, its rules. The first that fits is used."""
PURE: dict[Any, Any] = {}
"""Calls that Python makes where no rule fits, each with the type of its result, as an annotation."""
VOLATILE: set[Any] = set()
"""Calls whose result may differ from task to task, and so is never worked out while compiling."""
NATIVE: dict[Any, bool] = {}
"""Whether Python may call each one too."""
COMPTIME: set[Any] = set()
INTRINSICS: dict[Any, Callable[..., Any]] = {}


def implements(
    *targets: Any, keywords: bool = False, first: bool = False
) -> Callable[[Decorated], Decorated]:
    """With `keywords`, callers may name its parameters, which must then have Python's names.

    With `first`, it is tried before the rules that there are already.
    """

    def register(function: Decorated) -> Decorated:
        for target in targets:
            RULES[target].insert(0 if first else len(RULES[target]), Rule(function, keywords))
        return function

    return register


def pure(result: Any, *targets: Any) -> None:
    PURE.update(dict.fromkeys(targets, result))


def native(function: Decorated) -> Decorated:
    NATIVE[function] = False
    return function


def entry(function: Decorated) -> Decorated:
    """A native function of integers that Python calls. It returns an integer of 0 or more."""
    NATIVE[function] = True
    return function


def comptime(function: Decorated) -> Decorated:
    COMPTIME.add(function)
    return function


def intrinsic(returns: type[Result]) -> Callable[[Callable[..., Any]], Callable[..., Result]]:
    """The function gets the lowering and its arguments' `Value`s. `returns` is for the type checker."""

    def register(lower: Callable[..., Any]) -> Callable[..., Result]:
        INTRINSICS[operation := Operation(lower.__name__)] = lower
        return operation

    return register


def struct(cls: Layout) -> Layout:
    """Lays out the annotated fields. Compiled code holds such a structure by its address."""
    hints = typing.get_type_hints(cls)
    own = {name: hints[name] for name in cls.__annotations__}
    cls._fields_ = [(name, ctypes.c_int64 if hint is int else hint) for name, hint in own.items()]
    return cls


@struct
class MachineBase(ctypes.Structure):
    """What lowering itself needs of the structure that every compiled function gets."""

    stop: int  # the address of a word that is set when the job is stopped
    slots: int  # the address of the notebook's tables and of the state, `SLOT_BYTES` for each


SLOT_BYTES = 512


@cache
def declared_type(hint: Any) -> Type:
    """The type that an annotation stands for."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return JSON
    if _is_union(hint):
        return TaggedUnion(list(map(declared_type, arguments)))
    if origin is tuple:
        return Record(tuple, list(map(declared_type, arguments)))
    if origin:
        return Container(origin, [ItemCell(declared_type(item), is_fixed=True) for item in arguments])
    if isinstance(hint, Type):
        return hint
    return SCALARS.get(hint or types.NoneType) or TIMES.get(hint) or Type(hint, 1)


@cache
def signature(function: Any) -> tuple[list[Type], Type]:
    """The types of a native function's parameters, and of its result."""
    hints = typing.get_type_hints(function, include_extras=True)
    result = hints.pop("return")
    return list(map(declared_type, hints.values())), declared_type(result)


def symbol_of(function: Any) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
