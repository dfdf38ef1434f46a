"""What compiled code takes from the notebook. The code is reused while those things are the same."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import hashlib
import inspect
import pickle
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any

from mr_magics.compiler.native.lowering.source import MISSING, free_value
from mr_magics.compiler.native.lowering.types import Facts

LARGE_TABLE = 50_000
"""A table with more entries stays in Python, which is asked for those that the job needs."""

Getter = Callable[[Any, str], Any]
CACHED_FUNCTION = type(functools.cache(len))
_PLAIN = (NoneType, bool, int, float, str, bytes, re.Pattern, dt.date, dt.timedelta, dt.timezone, range)


def attribute(owner: Any, name: str) -> Any:
    """Without running any of the user's code. A property is returned as itself."""
    if isinstance(owner, ModuleType | type):
        return getattr(owner, name, MISSING)
    found = inspect.getattr_static(owner, name, MISSING)
    is_own = name in getattr(owner, "__dict__", ())
    if not is_own and isinstance(found, FunctionType | staticmethod | classmethod | MemberDescriptorType):
        return getattr(owner, name, MISSING)
    return found if is_own or isinstance(found, property) or not hasattr(found, "__get__") else MISSING


def default(function: FunctionType, name: str) -> Any:
    """Of the parameter with this name."""
    code = function.__code__
    positional = zip(
        code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
    )
    return (dict(positional) | (function.__kwdefaults__ or {})).get(name, MISSING)


@dataclass(frozen=True)
class Place:
    """A global, a closure's variable, a default or an attribute."""

    owner: Any
    getter: Getter
    name: str

    @property
    def identity(self) -> Hashable:
        """The same through every function that shares the variable."""
        return id(self._holder), self.name

    def get(self) -> Any:
        return self.getter(self.owner, self.name)

    def set(self, value: Any) -> None:
        holder = self._holder
        if self.getter is not free_value:
            setattr(holder, self.name, value)
        elif isinstance(holder, dict):
            holder[self.name] = value
        else:
            holder.cell_contents = value

    @property
    def _holder(self) -> Any:
        if self.getter is not free_value:
            return self.owner
        free = self.owner.__code__.co_freevars
        return self.owner.__closure__[free.index(self.name)] if self.name in free else self.owner.__globals__


@dataclass
class _Read:
    owner: int | Place  # the number of the read that found it, or a place that holds it for good
    getter: Getter
    name: str
    fingerprint: object = None
    twin: int | None = None  # an earlier read of the same object, which the code counts on


class NotebookReads:
    """Every read from the notebook, each starting from the function itself or from an earlier read."""

    def __init__(self, function: Any) -> None:
        self.state: set[int] = set()  # the reads whose values are free to change
        self._reads = [_Read(0, lambda owner, name: owner, "")]
        self._found = [function]
        self._numbers: dict[Hashable, int] = {}

    def read(self, place: Place) -> tuple[int, Any]:
        """The read's number, and what is there."""
        if (key := (id(place.owner), place.getter, place.name)) not in self._numbers:
            owners = (number for number, found in enumerate(self._found) if found is place.owner)
            self._numbers[key] = len(self._reads)
            self._reads.append(_Read(next(owners, place), place.getter, place.name))
            self._found.append(place.get())
        return self._numbers[key], self._found[self._numbers[key]]

    def numbers_of(self, thing: object) -> list[int]:
        return [number for number, found in enumerate(self._found) if found is thing]

    def seal(self) -> None:
        """Keep what it takes to compare, and let go of the objects."""
        for number, (read, found) in enumerate(zip(self._reads, self._found, strict=True)):
            read.fingerprint = (_shape if number in self.state else _fingerprint)(found)
            if not isinstance(found, _PLAIN) and (first := self.numbers_of(found)[0]) < number:
                read.twin = first
        self._found, self._numbers = [], {}

    @property
    def holds_large_table(self) -> bool:
        return any(isinstance(read.fingerprint, _Same) and read.fingerprint.length for read in self._reads)

    def places(self, function: Any, with_state: bool = True) -> list[Place] | None:
        """Where each read finds its value for this copy of the function; `None` if any value differs."""
        places, found = list[Place](), list[Any]()
        for number, read in enumerate(self._reads):
            place = read.owner
            if not isinstance(place, Place):
                place = Place(found[place] if found else function, read.getter, read.name)
            places.append(place)
            found.append(place.get())
            if read.twin is not None and found[read.twin] is not found[-1]:
                return None
            describe = _shape if number in self.state else _fingerprint
            if (with_state or describe is _fingerprint) and describe(found[-1]) != read.fingerprint:
                return None
        return places


def is_large(thing: object) -> bool:
    return isinstance(thing, dict | set | frozenset | list | tuple) and len(thing) > LARGE_TABLE


@dataclass(eq=False)
class _Same:
    thing: object
    length: int = 0  # of a large table

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing and other.length == self.length


def _shape(thing: Any) -> object:
    return repr(Facts().type_of([thing]))


def _fingerprint(thing: Any) -> object:
    """Equal for things that compile alike. What is read from inside them has fingerprints of its own."""
    if isinstance(thing, FunctionType):
        return thing.__code__
    if isinstance(thing, _PLAIN) or (
        isinstance(thing, dict | set | frozenset | list | tuple) and not is_large(thing)
    ):
        with contextlib.suppress(Exception):  # it holds something that only its identity tells
            return hashlib.sha256(pickle.dumps(thing)).digest()
    if is_large(thing):
        return _Same(thing, len(thing))
    if isinstance(thing, ModuleType):
        return ModuleType, thing.__name__
    if is_plain_object(thing) and not callable(thing):  # its class is new each time that its cell is run
        names = [(base.__module__, base.__qualname__) for base in type(thing).__mro__]
        return names, ["__setattr__" in vars(base) for base in type(thing).__mro__]
    if isinstance(thing, MethodType | functools.partial | CACHED_FUNCTION) or is_plain_object(thing):
        return type(thing)
    if getattr(thing, "__self__", None) is not None:  # a built-in method, which is made anew each time
        return thing.__name__, _fingerprint(thing.__self__)
    return _Same(thing)


def is_plain_object(thing: object) -> bool:
    """An instance that is no more than its attributes, which are looked up as usual."""
    bases = type(thing).__mro__[:-1]
    is_python = all(base.__flags__ & _HEAP_TYPE and "__getattribute__" not in vars(base) for base in bases)
    return (
        is_python
        and not isinstance(thing, type)
        and (hasattr(thing, "__dict__") or hasattr(thing, "__slots__"))
    )


_HEAP_TYPE = 1 << 9
