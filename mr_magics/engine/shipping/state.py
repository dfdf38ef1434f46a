"""Notices that variables have changed, puts them back as they were, and carries them to another process."""

from __future__ import annotations

import contextlib
import decimal
import functools
import gc
import hashlib
import io
import operator
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from types import BuiltinMethodType, MethodType, SimpleNamespace
from typing import IO, Any

from mr_magics.engine.shipping.pickler import Reduced, ReferringPickler, Unsent, load, reduced
from mr_magics.engine.shipping.variables import ABSENT, ATOMS, Cell, Globals, Key, Variables, is_constant

Among = Callable[[Key], bool]
Fingerprint = dict[str, bytes]
"""A digest for each attribute of a user's object, so that a note can name it; else one, under ""."""

_CACHE = re.compile(r"(.*_)?(caches?|cached|memo|memoized?|lru|ufunc)(_.*)?", re.IGNORECASE)


class Fingerprints:
    """Digests of all that is in a value, but for caches. They compare only within one process."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._large: dict[Key, tuple[Any, Fingerprint]] = {}
        self._eager: defaultdict[type, set[str]] = defaultdict(set)

    def before(self, key: Key, value: Any) -> Fingerprint:
        """A large variable's is taken once: whoever finds it changed drops it."""
        if key not in self._variables.large:
            return self._of(value, learns=True)
        if key not in self._large or self._large[key][0] is not value:
            self._large[key] = value, self._of(value, learns=True)
        return self._large[key][1]

    def after(self, value: Any) -> Fingerprint:
        return self._of(value, learns=False)

    def _of(self, value: Any, learns: bool) -> Fingerprint:
        own = {id(code) for code in self._variables.code}
        owner = value.__self__ if isinstance(value, MethodType) else value
        parts = {"": value}
        if all(id(base) in own and "__slots__" not in vars(base) for base in type(owner).__mro__[:-1]):
            parts = {f".{name}": item for name, item in _own_attributes(owner).items()}
        return {name: _Digester(own, self._eager, learns).digest(part) for name, part in parts.items()}


class _Digester(pickle.Pickler):
    """`eager` has the private attributes that each library class had set before the user's code ran."""

    def __init__(self, own: Collection[int], eager: defaultdict[type, set[str]], learns: bool) -> None:
        self._hash = hashlib.sha1(usedforsecurity=False)
        super().__init__(SimpleNamespace(write=self._update), protocol=5)
        self._own, self._eager, self._learns = own, eager, learns

    def digest(self, value: Any) -> bytes:
        try:
            self.dump(value)
        except Exception:  # such as a structure that is too deep; what cannot be seen counts as changed
            return os.urandom(16)
        return self._hash.digest()

    def _update(self, data: Any) -> None:
        self._hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def reducer_override(self, value: Any) -> Reduced:
        kind = type(value)
        if value is int or value is tuple or kind in ATOMS:
            return NotImplemented
        if is_constant(value):
            return _holding(_identity(value))
        if id(kind) not in self._own:
            return _holding(id(kind), self._library_state(value))
        is_plain = all(id(base) in self._own for base in kind.__mro__[:-1])
        inherited = None if is_plain else self._library_state(value, is_own=True)
        slots = state[1] if isinstance(state := object.__getstate__(value), tuple) else None
        return _holding(id(kind), _own_attributes(value), slots, inherited)

    def _library_state(self, value: Any, is_own: bool = False) -> list[Any]:
        """What pickling would keep, since that is a library's own word on what its state is."""
        if isinstance(value, decimal.Context):
            return [decimal_rules(value)]
        try:
            parts = reduced(value)
        except Exception:
            return [id(value), _position(value)]
        if isinstance(parts, str):
            return [parts]
        _, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        if is_own and isinstance(state, dict):  # its attributes count by the rule for the user's objects
            state = None
        kept = (self._without_caches(value, part) for part in (state if type(state) is tuple else [state]))
        filled = [(i, part) for i, part in enumerate(kept) if not isinstance(part, dict | None) or part]
        return [arguments, filled, list(items or ()), list(pairs or ())]

    def _without_caches(self, owner: object, attributes: object) -> object:
        if not isinstance(attributes, dict) or isinstance(owner, SimpleNamespace):
            return attributes
        return {name: item for name, item in attributes.items() if self._is_state(owner, name, item)}

    def _is_state(self, owner: object, name: object, item: object) -> bool:
        """Not what is named as a cache, nor what is private and filled in on first use."""
        if not isinstance(name, str):
            return True
        if hasattr(descriptor := getattr(type(owner), name, None), "__get__") and not hasattr(
            descriptor, "__set__"
        ):
            return False
        if _CACHE.fullmatch(name) and not isinstance(owner, MutableMapping):
            return False
        if name.startswith("_") and self._learns and item is not None:
            self._eager[type(owner)].add(name)
        return not name.startswith("_") or (item is not None and name in self._eager[type(owner)])


def _holding(*parts: object) -> Reduced:
    """As state, which is pickled after its object is known, so that it may refer back to that."""
    return tuple, (), parts


def _identity(constant: Any) -> object:
    if isinstance(constant, BuiltinMethodType):  # each look-up makes a new one
        return id(constant.__self__), constant.__name__
    return id(constant)


def _own_attributes(value: object) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", {}).items()
    kind, cached = type(value), functools.cached_property
    return {name: item for name, item in attributes if not isinstance(getattr(kind, name, None), cached)}


def _position(value: Any) -> object:
    """How far something has come that cannot be pickled: a generator, a hash or an SQLite database."""
    if isinstance(value, io.IOBase):
        with contextlib.suppress(OSError):
            return value.tell()
    elif isinstance(value, Iterator):
        return [part for part in gc.get_referents(value) if type(part) in ATOMS or isinstance(part, Iterator)]
    return value.hexdigest() if hasattr(value, "hexdigest") else getattr(value, "total_changes", None)


def decimal_rules(context: decimal.Context) -> object:
    """Without the flags, which every inexact operation sets."""
    traps = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return context.prec, context.rounding, context.Emin, context.Emax, context.capitals, context.clamp, traps


class Baseline:
    """Every variable's value as it is now, and what is in the `watched` ones."""

    def __init__(self, variables: Variables, fingerprints: Fingerprints, watched: Among) -> None:
        self._variables, self._fingerprints = variables, fingerprints
        self._values = variables.values()
        self._before = {
            key: fingerprints.before(key, value)
            for key, value in self._values.items()
            if watched(key) and not is_constant(value)
        }

    def changes(self, among: Among) -> Iterator[tuple[Key, str]]:
        """Each changed variable with its label, the quickest to find first."""
        now, label = self._variables.values(), self._variables.label
        for key in filter(among, now | self._values):
            if now.get(key, ABSENT) is not self._values.get(key, ABSENT):
                yield key, label(key)
        for key in filter(among, self._before):
            if now.get(key, ABSENT) is self._values[key]:
                before, after = self._before[key], self._fingerprints.after(now[key])
                if parts := [part for part in before | after if before.get(part) != after.get(part)]:
                    yield key, label(key) + parts[0]


class Backup:
    """Some variables as they are now. Those that are `copied` are also safe from changes inside them."""

    def __init__(self, variables: Variables, among: Among, copied: Among) -> None:
        self._variables, self._among = variables, among
        values = variables.values()
        self._values = {key: value for key, value in values.items() if among(key)}
        copies = {key: value for key, value in self._values.items() if copied(key) and not is_constant(value)}
        self._shared = [*variables.parts(), *(values[key] for key in _objects_beside(copies, values))]
        self._pickle = io.BytesIO()
        self._references = {id(shared): number for number, shared in enumerate(self._shared)}
        _StatePickler(self._pickle, variables, self._references, self._share).dump(copies)

    def restore(self) -> None:
        """With new copies."""
        self._pickle.seek(0)
        self._put(self._values | load(self._pickle, self._shared.__getitem__))

    def put_back(self) -> None:
        """The very objects that the variables had."""
        self._put(self._values)

    def _put(self, values: Mapping[Key, Any]) -> None:
        self._variables.put(
            {**dict.fromkeys(filter(self._among, self._variables.values()), ABSENT), **values}
        )

    def _share(self, value: object, error: Exception) -> Reduced:
        self._references[id(box := [value])] = len(self._shared)
        self._shared.append(box)
        return operator.getitem, (box, 0)


def save(variables: Variables, changed: Sequence[Key], wanted: Among, stream: IO[bytes]) -> None:
    """For a process that has the other variables. The small ones go along, since they may share parts."""
    values = variables.values()
    small = (key for key in values.keys() - variables.large if wanted(key) and not is_constant(values[key]))
    saved = {key: values.get(key, ABSENT) for key in (*changed, *small)}
    references: dict[int, object] = {id(values[key]): key for key in _objects_beside(saved, values)}
    references |= {id(part): number for number, part in enumerate(variables.parts())}

    def leave_out(value: object, error: Exception) -> Reduced:
        reason = f"an earlier phase left this {type(value).__name__}, which cannot be sent to other workers"
        return Unsent, (f"{reason} ({error}); create it in worker_init",)

    _StatePickler(stream, variables, references, leave_out).dump((changed, saved))


def take_up(variables: Variables, stream: IO[bytes]) -> list[Key]:
    """Sets the variables that `save` wrote, and returns those that had changed."""
    values, parts = variables.values(), variables.parts()
    changed, saved = load(stream, lambda name: parts[name] if isinstance(name, int) else values[name])
    variables.put(saved)
    return list(changed)


def _objects_beside(copied: Mapping[Key, Any], values: Mapping[Key, Any]) -> list[Key]:
    """The other variables, as far as their identity matters."""
    inside = {id(value) for value in copied.values()}
    others = ((key, value) for key, value in values.items() if key not in copied and id(value) not in inside)
    return [key for key, value in others if type(value) not in ATOMS]


class _StatePickler(ReferringPickler):
    """A function that the user's code has made keeps the globals and cells that it shares with the others."""

    def __init__(
        self,
        stream: IO[bytes],
        variables: Variables,
        references: Mapping[int, object],
        otherwise: Callable[[object, Exception], Reduced],
    ) -> None:
        super().__init__(stream.write, [], references)
        self._otherwise = otherwise
        for scope in variables.scopes:
            if isinstance(scope, Globals):
                self.keep_globals(scope.names)
            elif isinstance(scope, Cell):
                self.cells[id(scope.cell)] = scope.cell

    def unpicklable(self, value: object, error: Exception) -> Reduced:
        return self._otherwise(value, error)
