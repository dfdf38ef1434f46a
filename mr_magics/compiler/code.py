"""The code that a process keeps, so that a function is compiled once for all tasks and later jobs."""

from __future__ import annotations

import contextlib
import csv
import locale
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mr_magics.compiler.native import jit
from mr_magics.compiler.native.function import CompileRequest, Lowered, lower_function
from mr_magics.compiler.native.lowering.captures import Place
from mr_magics.compiler.native.lowering.source import Sources, Unsupported
from mr_magics.core.errors import brief

COMPILER_FAULT = "the compiler met"
_MOST_KEPT = 64

_kept: deque[Compiled] = deque(maxlen=_MOST_KEPT)
_compiling = threading.Lock()


@dataclass(frozen=True, eq=False)
class Compiled:
    """One function, for one shape of input and one set of the notebook's values."""

    request: CompileRequest
    surroundings: object
    lowered: Lowered
    linked: jit.Linked


def compiled(function: Any, sources: Sources, request: CompileRequest) -> tuple[Compiled, list[Place]]:
    """Also gives the places of this copy of the function's captures. Raises `Unsupported`."""
    surroundings = (
        request.setting,
        csv.field_size_limit(),
        locale.setlocale(locale.LC_TIME),
        time.tzname,
        time.timezone,
    )
    with _compiling:
        for code in reversed(_kept):
            places = code.surroundings == surroundings and code.lowered.captures.places(function)
            if places and code.request.widened(request.keys, request.values) is code.request:
                return code, places
        with _blamed_on_the_compiler():
            lowered = lower_function(function, sources, request)
            if not lowered.can_finish:
                found = lowered.obstacles or lowered.blames or [Unsupported("it never returns")]
                raise max(found, key=lambda obstacle: getattr(obstacle.at, "lineno", 0))  # the farthest
            if not (places := lowered.captures.places(function)):
                raise Unsupported("it reads something that is different each time")
            _kept.append(Compiled(request, surroundings, lowered, jit.compile_module(lowered.module, 1)))
        return _kept[-1], places


@contextlib.contextmanager
def _blamed_on_the_compiler() -> Iterator[None]:
    """A fault of ours must not fail a job that the interpreter can run."""
    try:
        yield
    except (Unsupported, MemoryError):
        raise
    except Exception as error:
        raise Unsupported(f"{COMPILER_FAULT} {brief(error)}") from error


def forget_large() -> None:
    """After a job: lets go of the code that holds one of its large tables."""
    with _compiling:
        for code in [code for code in _kept if code.lowered.captures.holds_large_table]:
            _kept.remove(code)
