"""Finds the source of the user's own modules, for workers that cannot see the notebook's folder."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from mr_magics.modules import is_installed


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
