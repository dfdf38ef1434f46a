"""Finds the source of the user's own modules, for workers that cannot see the notebook's folder."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from mr_magics.modules import is_installed


def own_sources(imports: Iterable[str]) -> dict[str, bytes]:
    """The user's own modules that functions import as they run, and those that these import."""
    sources: dict[str, bytes] = {}
    pending, seen = list(imports), set()
    while pending:
        name = pending.pop().partition(".")[0]
        spec = PathFinder.find_spec(name) if name and name not in seen else None
        seen.add(name)
        if not spec or not (root := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            continue
        for file in [] if is_installed(root) else sorted(Path(root).rglob("*.py")) or [Path(root)]:
            if file.suffix == ".py":
                source = sources[file.relative_to(Path(root).parent).as_posix()] = file.read_bytes()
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
