"""A digest of code with all that it captures, the same in any kernel, and whether that code is pure.

It pickles a description of each object into a hash, so tables of plain values go at pickle's own speed.
"""

from __future__ import annotations

import os
import pickle
import sys
import types
from dataclasses import dataclass
from functools import reduce
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_hexdigest

from mr_magics.compiler.native.lowering.source import MISSING, free_value
from mr_magics.core.errors import brief
from mr_magics.core.modules import is_installed, is_own_source, own_modules, own_sources
from mr_magics.engine.reuse.bytecode import Mention, outline_of
from mr_magics.engine.reuse.purity import IMPURE_NAMES, PRINTING, is_pure
from mr_magics.engine.shipping.effects import as_table, facts_of
from mr_magics.engine.shipping.pickler import CachedFunction, Reduced, module_exporting, reduced
from mr_magics.engine.shipping.variables import is_special

_IMMUTABLE_TYPE = 1 << 8
_DESCRIPTORS = (
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_INERT_IN_A_CLASS = {
    *("__dict__", "__weakref__", "__orig_bases__", "__firstlineno__", "__slotnames__"),
    *("__static_attributes__", "__abstractmethods__", "_abc_impl"),
}


def digest(*facts: object) -> str:
    """Of plain values."""
    return xxh3_128_hexdigest(ascii(facts).encode())


def file_state(path: str | None) -> object:
    """It changes when a program's or a library's file does."""
    if not path or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Fingerprint:
    digest: str | None  # `None` if there is none that can be trusted
    obstacle: str = ""  # why it is not proved pure
    prints: bool = False


def fingerprint(value: object, *, if_pure: bool = False) -> Fingerprint:
    """With `if_pure` it gives up at the first obstacle, which saves going through a large model."""
    describer = _Describer(if_pure)
    try:
        describer.dump(value)
        if describer.obstacle or describer.may_catch_recursion:
            describer.dump(sys.getrecursionlimit())
        if describer.obstacle:
            describer.dump(describer.surroundings())
    except _Impure:
        return Fingerprint(None, describer.obstacle)
    except Exception as error:
        return Fingerprint(None, f"its variables cannot be compared: {brief(error)}")
    return Fingerprint(describer.hash.hexdigest(), describer.obstacle, describer.prints)


class _Impure(Exception):
    pass


class _Describer(pickle.Pickler):
    def __init__(self, if_pure: bool) -> None:
        self.hash = xxh3_128()
        super().__init__(types.SimpleNamespace(write=self._update), protocol=5)
        self.obstacle, self.prints, self.may_catch_recursion = "", False, False
        self._if_pure = if_pure
        self._libraries: set[str] = set()
        self._imports: set[str] = set()
        self._words: set[str] = set()
        self._sorted: dict[int, tuple[object, bytes]] = {}  # by a set's identity

    def surroundings(self) -> object:
        """What impure code evidently depends on: libraries, modules that it imports, and variables."""
        roots = sorted({name.partition(".")[0] for name in self._libraries | self._imports})
        specs = (PathFinder.find_spec(root) for root in roots if root and root not in sys.stdlib_module_names)
        return (
            [file_state(spec.origin) for spec in specs if spec],
            sorted(own_sources(self._imports).items()),
            [(name, os.environ[name]) for name in sorted(self._words & os.environ.keys())],
        )

    def reducer_override(self, value: Any) -> Reduced:
        """As state, which is pickled after its object is known, so that it may refer back to that."""
        return NotImplemented if value is tuple else (tuple, (), self._described(value))

    def _update(self, data: Any) -> None:
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def _described(self, value: Any) -> tuple[object, ...]:
        if value is MISSING or vars(type(value)).get("is_derived_from_code"):
            return ("nothing",)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type | FunctionType | CachedFunction):
            return self._by_name(value) or self._by_value(value)
        if isinstance(value, _BOUND):
            return self._bound(value)
        if isinstance(value, _DESCRIPTORS):
            return value.__objclass__, value.__name__
        if isinstance(value, CodeType):
            return (outline_of(value).text,)
        if isinstance(value, np.number | np.bool_ | np.str_):
            return "NumPy", value.dtype.str, value.tobytes()
        return self._instance(value)

    def _instance(self, value: Any) -> tuple[object, ...]:
        self._by_name(type(value))  # before any work, in case that gives up
        parts = reduced(value)
        if isinstance(parts, str):
            self._use(getattr(value, "__module__", None) or type(value).__module__, parts)
            return type(value), parts
        make, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        maker = getattr(make, "__qualname__", "")
        return type(value), maker, arguments, state, list(items or ()), list(pairs or ())

    def _module(self, module: ModuleType) -> tuple[object, ...]:
        """One that is passed around, so that any of its members may be used."""
        if _is_own(module.__name__):
            return module.__name__, [item for item in vars(module).items() if not is_special(item[0])]
        self._use(module.__name__)
        return (module.__name__,)

    def _bound(self, method: Any) -> tuple[object, ...]:
        owner, name = module_exporting(method) or method.__self__, getattr(method, "__name__", "")
        if isinstance(owner, ModuleType) or (owner is None and name != "maketrans"):
            self._use(module := str(getattr(owner, "__name__", method.__module__)), name)
            return module, name
        if name in IMPURE_NAMES:
            self._refuse(name)
        return owner, getattr(method, "__func__", None) or method.__qualname__

    def _by_name(self, code: Any) -> tuple[str, str] | None:
        """If a worker would import it."""
        module, name = str(code.__module__), code.__qualname__
        is_native = isinstance(code, type) and code.__flags__ & _IMMUTABLE_TYPE
        found = reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
        )
        if not is_native and (found is not code or _is_own(module)):
            return None
        if module == "builtins" and found is not code and code not in vars(types).values():
            module = "a library's"  # a class in C that names no module
        self._use(module, name)
        self.may_catch_recursion |= code in RecursionError.__mro__[:-1]
        return module, name

    def _by_value(self, code: Any) -> tuple[object, ...]:
        if isinstance(code, FunctionType):
            return self._function(code)
        if isinstance(code, type):
            if _has_native_methods(code):
                self._refuse(code.__qualname__)
            members = [item for item in vars(code).items() if item[0] not in _INERT_IN_A_CLASS]
            return code.__qualname__, type(code), code.__bases__, members
        return "cached", code.__wrapped__, code.cache_parameters()["typed"]

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        code, outline = function.__code__, outline_of(function.__code__)
        is_own = not is_installed(code.co_filename)
        # Of a library's wrapper, only what it wraps matters.
        mentions = [mention for mention in outline.mentions if is_own or mention.is_cell]
        if function.__name__ == "__hash__":  # it only finds its object's place in a table
            mentions = [mention for mention in mentions if _value_of(function, mention) is not hash]
        captured = [self._captured(function, mention) for mention in mentions]
        if is_own:
            self._check_names(code)
        else:
            self._use(function.__globals__.get("__name__") or "", code.co_qualname)
        names = function.__name__, function.__qualname__, function.__doc__
        defaults = function.__defaults__, function.__kwdefaults__
        return outline.text, ascii(names), defaults, vars(function), captured

    def _check_names(self, code: CodeType) -> None:
        outline = outline_of(code)
        self._imports |= facts_of(code).imports
        self._words |= outline.words
        self.may_catch_recursion |= outline.catches_all
        for module, member in outline.imports:
            self._use(module, member)
            if is_own_source(module):  # under the name of one of Python's
                self._refuse(module)
        for name in sorted(outline.attributes & IMPURE_NAMES):
            self._refuse(f".{name}")

    def _captured(self, function: FunctionType, mention: Mention) -> object:
        value, rest = _value_of(function, mention), list(mention.names[1:])
        while rest and isinstance(module := value, ModuleType):
            value = getattr(module, name := rest.pop(0), MISSING)
            if not _is_own(module.__name__) and not isinstance(value, ModuleType):
                self._use(module.__name__, name)
                return module.__name__, name, value if as_table(value) else None
        if mention.is_searched and not rest and type(value) in (set, frozenset) and as_table(value):
            return self._members(value)
        return value

    def _members(self, members: Any) -> bytes:
        """A set's order differs from kernel to kernel, which does not matter to `in`."""
        if id(members) not in self._sorted:
            hashes = map(xxh3_64_intdigest, map(str.encode, map(ascii, members)))
            in_order = np.sort(np.fromiter(hashes, np.uint64, len(members)))
            self._sorted[id(members)] = members, xxh3_128(in_order.tobytes()).digest()
        return self._sorted[id(members)][1]

    def _use(self, module: str, name: str | None = None) -> None:
        self._libraries.add(module)
        self.prints |= (module, name) in PRINTING
        if not is_pure(module, name):
            is_built_in = module in ("builtins", "io", "_io") and name
            self._refuse(str(name) if is_built_in else ".".join(filter(None, [module.lstrip("_"), name])))

    def _refuse(self, name: str) -> None:
        self.obstacle = self.obstacle or f"it uses {name}"
        if self._if_pure:
            raise _Impure


def _is_own(module: str) -> bool:
    """Its code goes to the workers as the notebook has it now."""
    return module == "__main__" or module not in sys.modules or bool(own_modules([module]))


def _has_native_methods(cls: type) -> bool:
    native = types.MethodDescriptorType, types.WrapperDescriptorType
    return any(isinstance(member, native) and member.__objclass__ is cls for member in vars(cls).values())


def _value_of(function: FunctionType, mention: Mention) -> Any:
    name = mention.names[0]
    if mention.is_cell or name not in function.__code__.co_freevars:
        return free_value(function, name)
    return function.__globals__.get(name, MISSING)  # an inner function has declared it global
