"""The user's own modules: telling them from installed ones, and finding their source for other machines."""

from __future__ import annotations

import ast
import contextlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    package = os.path.dirname(os.path.dirname(__file__))
    folders = [*standard, *site.getsitepackages(), site.getusersitepackages(), package]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@lru_cache(maxsize=20_000)
def is_installed(file: str) -> bool:
    """Whether this source file belongs to Python, to an installed package or to this one."""
    if file.startswith("<frozen ") or {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return True
    return os.path.isabs(file) and os.path.realpath(file).startswith(_library_folders())


def _location(name: str) -> str | None:
    # Through `__dict__`, as asking a lazy module for an attribute may import things.
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    if attributes.get("__name__") != name:  # another name for a module
        return None
    if file := attributes.get("__file__"):
        return str(file)
    return next(iter(getattr(attributes.get("__spec__"), "submodule_search_locations", None) or ()), None)


def own_modules(names: Iterable[str]) -> list[str]:
    """Those of these imported modules that are the user's own, and are plain Python throughout."""
    files = {name: file for name in names if name != "__main__" and (file := _location(name))}
    own = {name: file for name, file in files.items() if not is_installed(file)}
    native = {name.partition(".")[0] for name, file in own.items() if file.endswith((".so", ".pyd"))}
    return [name for name in own if name.partition(".")[0] not in native]


def is_own_source(module: str) -> bool:
    """Whether importing it would run a file of the user's."""
    return bool(_own_root(module))


def _own_root(module: str) -> Path | None:
    name = module.partition(".")[0]
    spec = PathFinder.find_spec(name) if name else None
    root = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(root) if root and not is_installed(root) else None


def own_sources(imports: Iterable[str]) -> dict[str, bytes]:
    """The user's own modules that functions import as they run, and those that these import."""
    sources: dict[str, bytes] = {}
    pending, seen = list(imports), set()
    while pending:
        name = pending.pop().partition(".")[0]
        root = None if name in seen else _own_root(name)
        seen.add(name)
        for file in (sorted(root.rglob("*.py")) or [root]) if root else []:
            if root and file.suffix == ".py":
                source = sources[file.relative_to(root.parent).as_posix()] = file.read_bytes()
                pending += _imported_by(source)
    return sources


def _imported_by(source: bytes) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(SyntaxError):  # the worker's import reports it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return names
