"""Tells the user's own modules from installed ones."""

from __future__ import annotations

import os
import site
import sysconfig
from functools import cache


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders = [*standard, *site.getsitepackages(), site.getusersitepackages(), os.path.dirname(__file__)]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def is_installed(file: str) -> bool:
    """Whether this source file belongs to Python, to an installed package or to this one."""
    if file.startswith("<frozen ") or {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return True
    return os.path.isabs(file) and os.path.realpath(file).startswith(_library_folders())
