"""Whether this machine can run compiled code, and getting a worker ready for it."""

from __future__ import annotations

import contextlib
import importlib.util
import mmap
import sys
import threading
from functools import cache

from mr_magics.core.task import TaskContext


@cache
def obstacle() -> str:
    """Why nothing can be compiled here, or else nothing. It loads no part of the compiler."""
    if sys.byteorder != "little" or sys.maxsize < 2**62 or sys.implementation.name != "cpython":
        return "the compiler needs CPython on a little-endian 64-bit processor"
    if not importlib.util.find_spec("llvmlite"):
        return "llvmlite is not installed"
    if sys.platform == "linux":
        try:
            mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
        except OSError:
            return "this system allows no executable memory"
    return ""


def warm_up() -> None:
    """Loads the runtime in the background, which on a new installation compiles it."""

    def load() -> None:
        with contextlib.suppress(Exception):  # a task meets the same problem, and reports it
            importlib.import_module("mr_magics.compiler.programs")
            importlib.import_module("mr_magics.compiler.native.jit").load_runtime()

    if not obstacle():
        threading.Thread(target=load, name="mr-magics-runtime", daemon=True).start()


def lend_scanner(task: TaskContext) -> None:
    if not (task.scanner or task.follows_crash or obstacle()):
        task.scanner = importlib.import_module("mr_magics.compiler.scanner").NativeScanner(task)


def end_job() -> None:
    if code := sys.modules.get("mr_magics.compiler.code"):
        code.forget_large()
