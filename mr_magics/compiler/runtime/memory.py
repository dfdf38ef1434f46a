"""Keeps a plan from making a column that is larger than its task may hold."""

from __future__ import annotations

from contextvars import ContextVar

import polars as pl

from mr_magics import columns

ROW_BYTES = 32  # a row of a loop: its item, its owner and its position
room: ContextVar[int] = ContextVar("room")


class TooLarge(Exception):
    """These records must be run in this many `parts`."""

    def __init__(self, parts: float) -> None:
        self.parts = parts


def reserve(size: float) -> None:
    if size > room.get():
        raise TooLarge(size / room.get())


def checked(column: pl.Series) -> pl.Series:
    """Repeated strings share their bytes, but whatever is made from them will not."""
    reserve(columns.size_of(column.to_frame()))
    return column
