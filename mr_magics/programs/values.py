"""The values of one key, as a reducer sees them."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.batch import Groups
from mr_magics.errors import brief

_SHOWN = 100


class Values(Sequence[Any]):
    """A read-only sequence, which may be too large for memory. It pickles as a list."""

    __slots__ = ("_items",)

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values | list) and len(self) == len(other) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return repr(self._items) if isinstance(self._items, list) else brief(self[:_SHOWN])

    def __getattr__(self, name: str) -> Any:
        hint = "; use sorted(values) or list(values)" if hasattr(list, name) else ""
        raise AttributeError(f"a reducer's values are read-only and have no {name!r}{hint}")


class _StoredValues(Sequence[Any]):
    """Decodes one frame at a time."""

    def __init__(self, frames: Sequence[pl.DataFrame]) -> None:
        self._frames = frames
        heights = getattr(frames, "heights", None) or [frame.height for frame in frames]
        self._starts = [0, *accumulate(heights)]
        self._current: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(columns.decode(frame["value"]) for frame in self._frames)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        return [self._at(row) for row in rows] if isinstance(rows, range) else self._at(rows)

    def _at(self, row: int) -> Any:
        number = bisect.bisect_right(self._starts, row) - 1
        if number != self._current[0]:
            self._current = number, columns.decode(self._frames[number]["value"])
        return self._current[1][row - self._starts[number]]


def values_of(batch: Groups) -> list[Values]:
    """One for each group."""
    if len(batch.frames) > 2:
        return [Values(_StoredValues(batch.frames))]
    values = list(chain.from_iterable(columns.decode(frame["value"]) for frame in batch.frames))
    ends = batch.sizes.cum_sum().to_list()
    return [Values(values[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
