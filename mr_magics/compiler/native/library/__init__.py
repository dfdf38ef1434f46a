"""Python's built-ins and standard library as rules, written in the Python that the compiler reads."""

from mr_magics.compiler.native.library import (  # noqa: F401
    addresses,
    comparing,
    dates,
    dicts,
    formatting,
    iteration,
    lists,
    modules,
    numbers,
    ordering,
    packed,
    patterns,
    rows,
    sets,
    text,
)
