"""Tells the user's own modules from installed ones."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, lru_cache


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders = [*standard, *site.getsitepackages(), site.getusersitepackages(), os.path.dirname(__file__)]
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
