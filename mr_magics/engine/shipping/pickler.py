"""Pickles code as the notebook has it now: its own functions, classes and modules go by value.

All that we use of cloudpickle beyond its documentation is here, and `test_pickler.py` checks each assumption.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import io
import json
import marshal
import os
import pickle
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import cloudpickle

from mr_magics.core.modules import is_installed, own_modules
from mr_magics.core.pickling import ClassNotingPickler

Reduced = Any
"""What `__reduce__` gives, or `NotImplemented` for what goes by name."""

CachedFunction: Any = type(functools.cache(len))
LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}

_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__", "__cached__")
_registering = threading.RLock()
_by_value: list[list[ModuleType]] = []  # one entry while they are registered


@contextlib.contextmanager
def own_modules_by_value() -> Iterator[list[ModuleType]]:
    """Finding them takes milliseconds, so a caller that needs them several times enters this first."""
    with _registering, contextlib.ExitStack() as undo:
        if not _by_value:
            undo.callback(_by_value.clear)
            names = set(own_modules(list(sys.modules))) - cloudpickle.list_registry_pickle_by_value()
            _by_value.append([sys.modules[name] for name in names])
            for module in _by_value[0]:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield _by_value[0]


class CodePickler(ClassNotingPickler):
    """It also knows Python's own machinery that does not pickle, such as the lock of a `cached_property`."""

    def __init__(self, write: Callable[[Any], object], modules: list[ModuleType]) -> None:
        super().__init__(SimpleNamespace(write=write))
        # A module's copy and the copies of its functions must share one set of globals.
        self.shells = {module: _Call(ModuleType, (module.__name__,)) for module in modules}
        self.globals_ref.update(
            {id(vars(module)): _Call(vars, (shell,)) for module, shell in self.shells.items()}
        )
        self.cells: dict[int, object] = {}  # by the identity of a closure's cell, what loads as its copy

    def reducer_override(self, value: Any) -> Reduced:
        if isinstance(value, type):
            return super().reducer_override(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType) and value in self.shells:
            names = {name: item for name, item in vars(value).items() if name not in _IMPORT_MACHINERY}
            return _same, (self.shells[value],), names, None, None, _fill
        try:
            return reduced(value)
        except Exception as error:
            return self.unpicklable(value, error)

    def unpicklable(self, value: object, error: Exception) -> Reduced:
        raise error

    def _function(self, function: FunctionType) -> Reduced:
        """cloudpickle gives each function new cells, so two closures would no longer share a variable."""
        by_value = super().reducer_override(function)
        if by_value is NotImplemented or not function.__closure__:
            return by_value
        make, (*arguments, _), *rest = by_value
        cells = tuple(self.cells.setdefault(id(cell), _Call(_new_cell, ())) for cell in function.__closure__)
        return make, (*arguments, cells), *rest


class ReferringPickler(CodePickler):
    """Leaves out the objects whose identity has a reference. `load` asks for them by it."""

    def __init__(
        self, write: Callable[[Any], object], modules: list[ModuleType], references: Mapping[int, object]
    ) -> None:
        self._references = references
        super().__init__(write, modules)

    def keep_globals(self, names: dict[str, Any]) -> None:
        """Functions that have these globals load with the very same, if those have a reference."""
        self.globals_ref[id(names)] = names

    def persistent_id(self, value: object) -> object:
        return self._references.get(id(value))


def load(stream: Any, resolve: Callable[[Any], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> object:
            return resolve(reference)

    return Unpickler(stream).load()


class Unsent:
    """Stands for what could not be pickled, and says why to the code that uses it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(self._reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __call__ = __iter__ = __next__ = __getitem__ = __contains__ = __len__ = __enter__ = __exit__ = _refuse


def reduced(value: Any) -> Reduced:
    """For anything but a function or a class. Raises if it cannot be pickled."""
    kind = type(value)
    if reduce := _MACHINERY.get(kind):
        return reduce(value)
    if home := module_exporting(value):  # a copy of its object would be another generator
        return getattr, (home, value.__name__)
    if isinstance(value, io.IOBase):
        return _file(value)
    if value is os.environ:
        return getattr, (os, "environ")
    if reduce := cloudpickle.Pickler.dispatch_table.get(kind):
        return reduce(value)
    return value.__reduce_ex__(5)


def module_exporting(value: object) -> ModuleType | None:
    """The module that offers this bound method as a function, as `random` does `choice`."""
    if not isinstance(value, MethodType | BuiltinMethodType) or isinstance(value.__self__, ModuleType):
        return None
    module = sys.modules.get(type(value.__self__).__module__)
    return module if getattr(module, "__dict__", {}).get(value.__name__) is value else None


@dataclass(eq=False)
class _Call:
    """Loads as the result of a call. Within one pickle, the same object loads as the same result."""

    function: Any
    arguments: tuple[object, ...]

    def __reduce__(self) -> Reduced:
        return self.function, self.arguments


def _same(module: ModuleType) -> ModuleType:
    return module


def _fill(owner: object, names: dict[str, Any]) -> None:
    vars(owner).update(names)


def _new_cell() -> CellType:
    return CellType()


def _file(file: Any) -> Reduced:
    for name in ("stdout", "stderr"):
        if file is getattr(sys, name) or file is getattr(sys, f"__{name}__"):
            return getattr, (sys, name)
    if file.closed:  # as `with open(...) as file` leaves it
        return _closed_file, (getattr(file, "name", None),)
    if not isinstance(file, io.BytesIO | io.StringIO):
        raise pickle.PicklingError("it is an open file")
    return file.__reduce_ex__(5)


def _closed_file(name: object) -> io.StringIO:
    with io.StringIO() as file:
        vars(file)["name"] = name
    return file


def _cached_function(function: Any) -> Reduced:
    """It would go by name, which only an installed module's has on a worker. Its cache starts empty."""
    home = getattr(sys.modules.get(function.__module__), "__dict__", {})
    if home.get(name := function.__qualname__) is function and is_installed(home.get("__file__") or ""):
        return name
    names = {name: item for name, item in vars(function).items() if name != "cache_parameters"}
    return _cached, (function.__wrapped__, function.cache_parameters()), names, None, None, _fill


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _json_decoder(options: dict[str, Any]) -> json.JSONDecoder:
    return json.JSONDecoder(**options)


def _context_variable(name: str, value: list[Any]) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, default=value[0]) if value else contextvars.ContextVar(name)


def _value_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    with contextlib.suppress(LookupError):
        return [variable.get()]
    return []


def _lock(name: str) -> Any:
    return getattr(threading, name)()


_DECODER_OPTIONS = (
    "object_hook",
    "object_pairs_hook",
    "parse_float",
    "parse_int",
    "parse_constant",
    "strict",
)
_MACHINERY: dict[type, Callable[[Any], Reduced]] = {
    # cloudpickle would drop the file name, which errors need
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    CachedFunction: _cached_function,
    **dict.fromkeys(LOCKS, lambda lock: (_lock, (LOCKS[type(lock)],))),
    threading.local: lambda local: (threading.local, (), dict(vars(local)), None, None, _fill),
    contextvars.ContextVar: lambda variable: (_context_variable, (variable.name, _value_of(variable))),
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
    json.JSONDecoder: lambda decoder: (_json_decoder, ({n: getattr(decoder, n) for n in _DECODER_OPTIONS},)),
    **dict.fromkeys(
        (weakref.WeakKeyDictionary, weakref.WeakValueDictionary),
        lambda weak: (type(weak), (), None, None, iter(list(weak.items()))),
    ),
}
