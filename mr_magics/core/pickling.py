"""Pickles single values, so that an instance of a notebook's class stays one in every process.

Such a class has no importable name. It travels once, with the job's code, and values name it by a token.
"""

from __future__ import annotations

import io
import threading
import types
import uuid
import weakref
from collections.abc import Iterable
from typing import Any

import cloudpickle

_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_LARGE = 1 << 16


def register_class(cls: type, token: str | None = None) -> str:
    token = token or _tokens.get(cls) or uuid.uuid4().hex[:16]
    _tokens[cls], _classes[token] = token, cls
    return token


def class_token(cls: type) -> str:
    return _tokens.get(cls, "")


def known_classes(tokens: Iterable[str]) -> list[type]:
    return [cls for token in tokens if (cls := _classes.get(token)) is not None]


def known_tokens() -> set[str]:
    return set(_classes)


def _registered_class(token: str) -> type:
    return _classes[token]


def _is_built_in(cls: type) -> bool:
    return cls.__module__ == "builtins" or vars(types).get(cls.__name__) is cls


class ClassNotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes in `classes` those that go by value, as they have no importable name."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.classes: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and not _is_built_in(value):
            self.classes.add(value)
        return reduced


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        self.dispatch_table = dict(cloudpickle.Pickler.dispatch_table)  # a ChainMap is slow for each object
        super().__init__(file, protocol=5)


def pickled_task(task: object) -> bytes:
    """It may name thousands of files."""
    _TaskPickler(buffer := io.BytesIO()).dump(task)
    return buffer.getvalue()


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _tokens:
            return _registered_class, (_tokens[value],)
        return super().reducer_override(value)


class _Freezer(threading.local):
    """One pickler for each thread: making it costs more than pickling a small value."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.chunks: list[bytes] = []
        self.pickler = _ValuePickler(types.SimpleNamespace(write=self.chunks.append), protocol=5)


_freezer = _Freezer()


def freeze(value: object) -> bytes:
    """The value as it is now; `pickle.loads` gives it back.

    >>> import pickle
    >>> frozen = freeze(value := [1])
    >>> value.append(2)
    >>> pickle.loads(frozen)
    [1]
    """
    chunks, pickler = _freezer.chunks, _freezer.pickler
    try:
        pickler.dump(value)
    except BaseException:
        _freezer.renew()
        raise
    frozen = b"".join(chunks)
    if len(frozen) > _LARGE:
        _freezer.renew()  # its memo has grown, and clearing that would slow every later call
    else:
        chunks.clear()
        pickler.clear_memo()
    return frozen
