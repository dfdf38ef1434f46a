"""Python's built-ins as rules, written in the Python that the compiler reads."""

from mr_magics.compiler.native.library import (
    comparing,
    dicts,
    emitting,
    formatting,
    iteration,
    lists,
    numbers,
    ordering,
    packed,
    sets,
    tables,
    text,
)

__all__ = [
    "comparing",
    "dicts",
    "emitting",
    "formatting",
    "iteration",
    "lists",
    "numbers",
    "ordering",
    "packed",
    "sets",
    "tables",
    "text",
]
