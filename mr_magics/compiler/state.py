"""Hands a function's state to compiled code, and back whenever the interpreter or a hook needs it."""

from __future__ import annotations

import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mr_magics.compiler.native.lowering.captures import Place
from mr_magics.compiler.native.lowering.names import StateVariable
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.memory import Runtime, address_of
from mr_magics.compiler.native.runtime import python

_CHANGEABLE = (list, dict, set, Counter, defaultdict)
_SHARED = "its state holds one container in two places"


def containers_in(tables: Iterable[Any]) -> set[int]:
    """The identities of these, and of all that they hold."""
    found, parts = set[int](), list(tables)
    while parts := [
        part for part in parts if isinstance(part, (*_CHANGEABLE, tuple)) and id(part) not in found
    ]:
        found.update(map(id, parts))
        parts = gc.get_referents(*parts)
    return found


def pack_state(
    variables: Sequence[StateVariable],
    places: Sequence[Place],
    constants: Callable[[], set[int]],
    runtime: Runtime,
) -> bytes:
    """Raises `Unsupported` unless copies of the values would behave as they do."""
    values = [places[variable.read].get() for variable in variables]
    roots = [id(value) for value in values if isinstance(value, _CHANGEABLE)]
    if len(set(roots)) < len(roots) or (roots and constants().intersection(roots)):
        raise Unsupported(_SHARED)
    for variable, value in zip(variables, values, strict=True):
        if variable.is_assigned:
            _check_sets([value])
        _check_parts(value)
    return runtime.pack(values)


def _check_parts(value: Any) -> None:
    parts = gc.get_referents(value) if isinstance(value, (*_CHANGEABLE, tuple)) else []
    while parts := [part for part in parts if isinstance(part, (*_CHANGEABLE, tuple, frozenset))]:
        changeable = [part for part in parts if isinstance(part, _CHANGEABLE)]
        # One each for its container, the two lists and the count itself.
        if max(map(sys.getrefcount, changeable), default=0) > 4:
            raise Unsupported(_SHARED)
        _check_sets(parts)
        parts = gc.get_referents(*parts)


def _check_sets(values: Sequence[Any]) -> None:
    if any(isinstance(value, set | frozenset) and len(value) > 1 for value in values):
        raise Unsupported("its state holds a set, whose order a copy would not have")


def restore_state(
    variables: Sequence[StateVariable], places: Sequence[Place], packed: bytes, runtime: Runtime
) -> None:
    at = address_of(packed)
    for variable in variables:
        place, found = places[variable.read], list[Any]()
        target = None if variable.is_assigned else place.get()
        # A set's members are added in their order, to keep the set's own.
        at = runtime.call_with_gil(python.unpack_values, at + isinstance(target, set), 1, id(found))
        if target is None:
            place.set(found[0])
        else:
            _fill(target, found[0])


def _fill(target: Any, content: Any) -> None:
    if isinstance(target, list):
        target[:] = content
    elif isinstance(target, set):
        target.update(content)
    else:
        target.clear()
        dict.update(target, content)
