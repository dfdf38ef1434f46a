"""Pickles code as the notebook has it now: its own functions, classes and modules go by value."""

from __future__ import annotations

import contextlib
import functools
import io
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinMethodType, CodeType, MethodType, ModuleType
from typing import Any

import cloudpickle

from mr_magics.modules import is_own_cached_function, own_modules
from mr_magics.pickling import ClassNotingPickler

_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__", "__cached__")
_registering = threading.RLock()


@contextlib.contextmanager
def own_modules_by_value() -> Iterator[list[ModuleType]]:
    with _registering:
        names = set(own_modules(list(sys.modules))) - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield modules
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


@dataclass(eq=False)
class _Call:
    """Loads as the result of a call. Within one pickle, the same object loads as the same result."""

    function: Any
    argument: object

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, (self.argument,)


def _same(module: ModuleType) -> ModuleType:
    return module


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _module_exporting(value: object) -> ModuleType | None:
    """The module that offers this bound method as a function, as `random` does `choice`."""
    if not isinstance(value, MethodType | BuiltinMethodType) or isinstance(value.__self__, ModuleType):
        return None
    module = sys.modules.get(type(value.__self__).__module__)
    return module if getattr(module, "__dict__", {}).get(value.__name__) is value else None


def _fill(module: ModuleType, names: dict[str, Any]) -> None:
    vars(module).update(names)


class CodePickler(ClassNotingPickler):
    """Writes to `buffer`, and notes the `classes` that go by value."""

    def __init__(self, modules: list[ModuleType]) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        # A module's copy and the copies of its functions must share one set of globals.
        self._shells = {module: _Call(ModuleType, module.__name__) for module in modules}
        self.globals_ref.update(
            {id(vars(module)): _Call(vars, shell) for module, shell in self._shells.items()}
        )

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value in self._shells:
            names = {name: item for name, item in vars(value).items() if name not in _IMPORT_MACHINERY}
            return _same, (self._shells[value],), names, None, None, _fill
        if isinstance(value, CodeType):  # cloudpickle would drop the file name, which errors need
            return marshal.loads, (marshal.dumps(value),)
        if is_own_cached_function(value):  # it would go by name
            return _cached, (value.__wrapped__, value.cache_parameters())
        if home := _module_exporting(value):  # a copy of its object would give every task the same numbers
            return getattr, (home, value.__name__)
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            raise pickle.PicklingError("it is an open file")
        return super().reducer_override(value)


class SplittingPickler(CodePickler):
    """Leaves out the objects for which `set_aside` gives a number; `load` asks for them by it."""

    def __init__(self, modules: list[ModuleType], set_aside: Callable[[object], int | None]) -> None:
        self._set_aside = set_aside
        super().__init__(modules)

    def persistent_id(self, value: object) -> int | None:
        return self._set_aside(value)


def load(data: bytes, get_aside: Callable[[int], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return get_aside(number)

    return Unpickler(io.BytesIO(data)).load()
