"""Turns LLVM IR into object code, keeps that on disk, and links it into this process.

Only this file uses llvmlite. Each module of the runtime is one unit, which is compiled on its first use.
"""

from __future__ import annotations

import contextlib
import ctypes
import ctypes.util
import hashlib
import itertools
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from mr_magics.compiler.native import library, stdlib  # noqa: F401  # they register their rules
from mr_magics.compiler.native.lowering import ir
from mr_magics.compiler.native.lowering.intrinsics import CSymbol
from mr_magics.compiler.native.lowering.rules import NATIVE, signature, symbol_of
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.statements import Lowering, lower
from mr_magics.compiler.native.lowering.values import Value
from mr_magics.core.settings import cache_folder, is_private

_LOCK_SECONDS = 5
MOST_CACHED = 2000
"""Files of object code. Beyond this number the older half goes."""

_DEEPEST_LOWERING = 8000  # Python frames: it takes a dozen for each call that it inlines

_lock = threading.RLock()
_libraries = itertools.count()
_units: dict[str, Linked] = {}


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Lowering and LLVM serve one thread at a time, with room to recurse."""
    with _lock:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(raised := max(before, _DEEPEST_LOWERING))
        try:
            yield
        finally:
            if sys.getrecursionlimit() == raised:
                sys.setrecursionlimit(before)


@dataclass(frozen=True)
class Linked:
    """Code that stays loaded for as long as this object lives."""

    tracker: Any
    imports: Sequence[object]

    def address(self, symbol: str) -> int:
        return int(self.tracker[symbol])


class _Llvm:
    def __init__(self) -> None:
        from llvmlite import __version__, binding

        with contextlib.suppress(RuntimeError):  # needed before 0.45, and refused since
            binding.initialize()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self.binding, self._target = binding, binding.Target.from_triple(binding.get_process_triple())
        self._cpu, self._features = binding.get_host_cpu_name(), ""
        with contextlib.suppress(RuntimeError):  # some systems do not tell
            self._features = binding.get_host_cpu_features().flatten()
        self.identity = f"{__version__} {self._target.triple} {self._cpu} {self._features}"
        self.engine = binding.create_lljit_compiler(self._machine(1), suppress_errors=True)

    def _machine(self, level: int) -> Any:
        return self._target.create_target_machine(self._cpu, self._features, level, "pic", "small", jit=True)

    def object_code(self, text: str, level: int) -> bytes:
        binding, machine = self.binding, self._machine(level)
        with binding.create_context() as context, binding.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            if level:
                options = binding.create_pipeline_tuning_options(speed_level=level)
                options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
                builder = binding.create_pass_builder(machine, options)
                builder.getModulePassManager().run(module, builder)
            return bytes(machine.emit_object(module))


@cache
def _llvm() -> _Llvm:
    return _Llvm()


@cache
def _version() -> str:
    """Changes with anything that the runtime's code depends on."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join([sys.version.encode(), *map(Path.read_bytes, files)])).hexdigest()


def _cached(name: str, make: Callable[[], bytes]) -> bytes:
    """A file begins with its digest, so a damaged one is made again."""
    if not (folder := _private_folder()):
        return make()
    file = folder / hashlib.sha256(f"{_llvm().identity}\n{name}".encode()).hexdigest()
    if content := _stored(file):
        return content
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):  # another worker may be making it
            held.enter_context(FileLock(file.with_suffix(".lock"), timeout=_LOCK_SECONDS))
        if content := _stored(file):
            return content
        content = make()
        with contextlib.suppress(OSError):
            draft = file.with_suffix(f".{os.getpid()}")
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(file)
            if len(files := list(folder.iterdir())) > MOST_CACHED:
                for old in sorted(files, key=os.path.getmtime)[: MOST_CACHED // 2]:
                    old.unlink()
    return content


def _stored(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            os.utime(file)
            return stored[32:]
    return None


def _private_folder() -> Path | None:
    with contextlib.suppress(OSError):
        for folder in (cache_folder(), cache_folder() / "compiled"):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if is_private(folder):
            return folder
    return None


def compile_module(module: ir.Module, level: int) -> Linked:
    with _lock:
        text = str(module)
        code = _cached(f"{level}\n{text}", lambda: _llvm().object_code(text, level))
        return _link(code, module.imports, [f.name for f in module.functions if not f.linkage])


def _link(code: bytes, imports: Mapping[str, object], exports: Sequence[str]) -> Linked:
    builder = _llvm().binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, meaning in imports.items():
        if symbol not in exports:
            builder.import_symbol(
                symbol, id(meaning) if symbol.startswith("object.") else _address(symbol, meaning)
            )
    for symbol in exports:
        builder.export_symbol(symbol)
    return Linked(builder.link(_llvm().engine, f"library-{next(_libraries)}"), list(imports.values()))


def _address(symbol: str, meaning: Any) -> int:
    if not isinstance(meaning, CSymbol):
        return _unit(meaning.__module__).address(symbol)
    owner = ctypes.pythonapi if meaning.name.startswith("Py") else _c_library()
    return ctypes.cast(getattr(owner, meaning.name), ctypes.c_void_p).value or 0


@cache
def _c_library() -> ctypes.CDLL:
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase")
    return ctypes.CDLL(None)


# The runtime


def load_runtime() -> None:
    """Each worker starts elsewhere, so that on a new installation they share the work."""
    names = list(dict.fromkeys(function.__module__ for function in NATIVE))
    for name in names if os.getpid() % 2 else reversed(names):
        _unit(name)


def _unit(name: str) -> Linked:
    with _lock:
        if name not in _units:
            _units[name] = _link(*pickle.loads(_cached(f"{name} {_version()}", lambda: _compile_unit(name))))
        return _units[name]


def _compile_unit(name: str) -> bytes:
    module = ir.Module()
    for function in [function for function in NATIVE if function.__module__ == name]:
        _lower_native(function, module)
    exports = [function.name for function in module.functions]
    return pickle.dumps((_llvm().object_code(str(module), 2), module.imports, exports))


def _lower_native(function: Any, module: ir.Module) -> None:
    (parameters, result), symbol = signature(function), symbol_of(function)
    count = 1 + sum(kind.width for kind in parameters)

    def start() -> ir.Function:
        module.functions[:] = [other for other in module.functions if other.name != symbol]
        return ir.Function(module, symbol, count, ir.result_type(result.width))

    def body(lowering: Lowering) -> Value | None:
        words = iter(lowering.code.parameters[1:])
        arguments = [lowering.value(kind, list(itertools.islice(words, kind.width))) for kind in parameters]
        return lowering.inline(lowering.closure_of(function), arguments, then=lowering.returning(result))

    for obstacle in lower(start, body).obstacles:
        raise Unsupported(f"{symbol} {obstacle}")
    if NATIVE[function]:  # for C, a failure is a negative result
        code = ir.Function(module, f"{symbol}.entry", count, "i64")
        status, *words = code.call(symbol, code.parameters, result.width)
        outcome = code.select(
            code.compare("eq", status, 0), words[0] if words else 0, code.binary("sub", 0, status)
        )
        code.block.end = f"ret i64 {outcome}"


@cache
def entry_point(function: Callable[..., Any], holds_gil: bool = False) -> Callable[..., int]:
    """An `@entry` function for Python to call, with the machine's address before its own arguments."""
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    words = [ctypes.c_int64] * (2 + len(signature(function)[0]))
    return prototype(*words)(_unit(function.__module__).address(f"{symbol_of(function)}.entry"))
