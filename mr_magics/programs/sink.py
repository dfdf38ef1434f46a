"""Where a program's pairs go: checked, fixed as they are when emitted, and passed on as columns."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any, TypeAlias

import polars as pl

from mr_magics.core import columns
from mr_magics.core.errors import TaskAbort, brief
from mr_magics.core.pickling import freeze
from mr_magics.core.task import TaskContext
from mr_magics.shuffle.buffers import Spool
from mr_magics.shuffle.keys import normal_key

Layout: TypeAlias = "type | Optional | tuple[Layout, ...]"
"""A plain type, a tuple of layouts, or `object` for a value that is pickled as soon as it is seen."""

DONE, FULL = object(), object()
_ITEM_BYTES = 20
_DEEPEST = 4


@dataclass(frozen=True)
class Optional:
    """A plain type, or `None`."""

    kind: type


def _kind(leaf: type | Optional) -> type:
    return leaf.kind if isinstance(leaf, Optional) else leaf


def layout_of(value: object, depth: int = 0) -> Layout:
    if type(value) is tuple and 0 < len(value) <= columns.WIDEST_TUPLE and depth < _DEEPEST:
        return tuple(layout_of(item, depth + 1) for item in value)
    return type(value) if type(value) in columns.PLAIN or value is columns.ROW else object


def widen(one: Layout, other: Layout) -> Layout:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(map(widen, one, other))
    if one == other:
        return one
    if isinstance(one, tuple) or isinstance(other, tuple):
        return object
    kinds = {_kind(one), _kind(other)} - {NoneType}
    return Optional(*kinds) if len(kinds) == 1 and not kinds & {object, columns.RowKey} else object


def leaf_count(layout: Layout) -> int:
    return sum(map(leaf_count, layout)) if isinstance(layout, tuple) else 1


def to_column(layout: Layout, leaves: Iterator[list[Any]]) -> pl.Series:
    if isinstance(layout, tuple):
        return columns.tuples([to_column(item, leaves) for item in layout])
    values = next(leaves)
    return columns.from_pickles(values) if layout is object else columns.of_type(values, _kind(layout))


def _leaves(layout: Layout, name: str) -> Iterator[tuple[str, type | Optional]]:
    if isinstance(layout, tuple):
        for position, item in enumerate(layout):
            yield from _leaves(item, f"{name}_{position}")
    else:
        yield name, layout


def _checks(layout: Layout, name: str) -> Iterator[str]:
    if isinstance(layout, tuple):
        items = [f"{name}_{position}" for position in range(len(layout))]
        yield f"if type({name}) is not tuple: return room, pair"
        yield f"try: {', '.join(items)}, = {name}"
        yield "except ValueError: return room, pair"
        for item, item_name in zip(layout, items, strict=True):
            yield from _checks(item, item_name)
    elif isinstance(layout, Optional):
        yield f"if type({name}) is not {layout.kind.__name__} and {name} is not None: return room, pair"
    elif layout is not object:
        yield f"if type({name}) is not {layout.__name__}: return room, pair"


@lru_cache(maxsize=256)
def filler(layout: Layout, grouped: bool) -> Callable[..., tuple[int, Any]]:
    """`fill(pairs, room, *lists)` returns the room left and `DONE`, `FULL`, or a pair that does not fit."""
    leaves = list(_leaves(layout, "pair"))
    body = list(_checks(layout, "pair"))
    for name in (name for name, kind in leaves if kind is object):
        is_key = grouped and name.startswith("pair_0")
        body.append(f"{name} = freeze(normal_key({name}))" if is_key else f"{name} = freeze({name})")
    body += [f"{name}s.append({name})" for name, _ in leaves]
    sizes = [f"len({name})" for name, kind in leaves if kind in (str, bytes, object)]
    sizes += [f"len({name} or '')" for name, kind in leaves if kind in (Optional(str), Optional(bytes))]
    body.append(f"room -= {' + '.join([*sizes, str(_ITEM_BYTES * len(leaves))])}")
    body.append("if room < 0: return room, FULL")
    lines = [
        f"def fill(pairs, room, {', '.join(f'{name}s' for name, _ in leaves)}):",
        "    for pair in pairs:",
        *(f"        {line}" for line in body),
        "    return room, DONE",
    ]
    scope: dict[str, Any] = {"freeze": freeze, "normal_key": normal_key, "DONE": DONE, "FULL": FULL}
    scope.update(NoneType=NoneType, RowKey=columns.RowKey, __name__=__name__)
    exec(compile("\n".join(lines), "<mr_magics layout>", "exec"), scope)
    fill: Callable[..., tuple[int, Any]] = scope["fill"]
    return fill


class BadPair(TypeError):
    """Something was emitted that cannot be a pair."""


class SinkFault(TaskAbort):
    """What follows the sink raised its `__cause__`. The record that was being emitted is not to blame."""


def as_pair(pair: object) -> tuple[Any, Any]:
    """A dict alone is a row."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        if isinstance(pair, Mapping):
            return columns.ROW, pair if type(pair) is dict else dict(pair)
        raise BadPair(f"emitted {brief(pair)}, which is neither a pair nor a dict; write: yield key, value")
    return pair[0], pair[1]


class Sink(ABC):
    """Takes a program's pairs, and fixes each as it is when it is emitted."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._fault: BaseException | None = None

    @property
    @abstractmethod
    def count(self) -> int: ...

    def write(self, key: Any, value: Any) -> None:
        self.extend(((key, value),))

    @abstractmethod
    def extend(self, pairs: Iterable[Any]) -> None:
        """Take pairs, whose iterator must not itself write to this sink."""

    @abstractmethod
    def add(self, pairs: pl.DataFrame) -> None:
        """Take pairs that are columns already."""

    @abstractmethod
    def mark(self) -> None:
        """Begin a record whose pairs `rollback` may drop."""

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    def _raise_fault(self) -> None:
        if self._fault:  # a bare `except` in the user's code swallowed it
            raise self._fault

    @contextlib.contextmanager
    def _passing(self) -> Iterator[None]:
        """Around what follows the sink."""
        try:
            self._task.check()
            yield
        except TaskAbort as abort:
            self._fault = abort
            raise
        except Exception as error:
            self._fault = SinkFault()
            raise self._fault from error


class ColumnSink(Sink):
    """Gives `consume` frames of pairs. If they are `grouped` later, keys must be of the allowed types."""

    def __init__(
        self, consume: Callable[[pl.DataFrame], None], task: TaskContext, grouped: bool = False
    ) -> None:
        super().__init__(task)
        self._consume, self.grouped = consume, grouped
        self._sealed = 0  # pairs that have become columns
        self._passed = 0  # pairs that `consume` has had
        self._mark: int | None = None
        self._held: Spool | None = None  # sealed since the mark
        self._tidying = False
        self._start(None)

    @property
    def count(self) -> int:
        return self._sealed + len(self._leaves[0])

    def extend(self, pairs: Iterable[Any]) -> None:
        remaining = map(self._tidy, pairs) if self._tidying else iter(pairs)
        while (stop := self._append(remaining)) is not DONE:
            if stop is not FULL:
                pair = self._tidy(stop)
                if self._append(iter((pair,))) not in (DONE, FULL):
                    self._adopt(pair)
                elif not self._tidying:  # rows, lists as pairs or keys, or NumPy scalars: expect more
                    self._tidying, remaining = True, map(self._tidy, remaining)
            if self._room < 0:
                self._seal_full()

    def add(self, pairs: pl.DataFrame) -> None:
        self._seal()
        if self.grouped and pairs["key"].dtype == columns.ROW_KEYS:
            pairs = pairs.with_columns(key=columns.nulls(pairs.height))
        elif self.grouped and not columns.is_plain(pairs["key"].dtype):
            keys = columns.encode(list(map(normal_key, columns.decode(pairs["key"]))))
            pairs = pairs.with_columns(key=keys)
        self._emit(pairs)

    def mark(self) -> None:
        if self._held:
            self._release(self._sealed)
        self._mark = self.count

    def rollback(self) -> None:
        assert self._mark is not None
        for leaf in self._leaves:
            del leaf[max(0, self._mark - self._sealed) :]
        self._sealed = min(self._sealed, self._mark)
        self._release(self._sealed)

    def flush(self) -> None:
        self._raise_fault()
        self._seal()
        self._release(self._sealed)
        self._mark = None

    def _start(self, layout: Layout | None) -> None:
        self._layout = layout
        self._fill = _fit_nothing if layout is None else filler(layout, self.grouped)
        self._leaves: list[list[Any]] = [[] for _ in range(leaf_count(layout) if layout else 1)]
        limits = self._task.limits
        self._room = min(limits.chunk, limits.record)  # so that a pair that is too large fills it

    def _append(self, pairs: Iterator[Any]) -> Any:
        self._room, stop = self._fill(pairs, self._room, *self._leaves)
        return stop

    def _tidy(self, emitted: object) -> tuple[Any, Any]:
        key, value = as_pair(emitted)
        return normal_key(key) if self.grouped else key, value

    def _adopt(self, pair: tuple[Any, Any]) -> None:
        layout = widen(self._layout, layout_of(pair)) if self._layout else layout_of(pair)
        self._seal()
        self._start(layout)
        self._append(iter((pair,)))

    def _seal_full(self) -> None:
        last = (leaf[-1] for leaf in self._leaves if leaf)
        if sum(len(item) for item in last if isinstance(item, str | bytes)) > self._task.limits.record:
            for leaf in self._leaves:
                leaf.pop()
            raise BadPair(self._task.limits.too_large("an emitted pair"))
        self._seal()
        self._start(None)  # one odd pair should not keep the rest from being typed

    def _seal(self) -> None:
        if self._leaves[0] and isinstance(self._layout, tuple):
            leaves = iter(self._leaves)
            frame = columns.pair_frame(*(to_column(side, leaves) for side in self._layout))
            self._start(self._layout)
            self._emit(frame)

    def _emit(self, frame: pl.DataFrame) -> None:
        self._sealed += frame.height
        if self._mark is None:
            self._pass(frame)
            return
        if self._held is None:
            self._held = Spool(self._task.limits.buffer // 4, self._task.temp_folder)
        self._held.append(frame)

    def _release(self, up_to: int) -> None:
        held, self._held = self._held, None
        for frame in held or ():
            self._pass(frame[: up_to - self._passed])

    def _pass(self, frame: pl.DataFrame) -> None:
        self._passed += frame.height
        with self._passing():
            if frame.height:
                self._consume(frame)


def _fit_nothing(pairs: Iterator[Any], room: int, *_: list[Any]) -> tuple[int, Any]:
    return room, next(pairs, DONE)
