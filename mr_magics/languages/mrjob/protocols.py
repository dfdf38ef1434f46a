"""Applies a job's protocols. Between its functions, a pair is the two halves of the line that mrjob writes.

Those are bytes, split at the first tab. For the default JSON protocol they are text, made without the line.
"""

from __future__ import annotations

import contextlib
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

import polars as pl

from mr_magics.core.batch import Groups
from mr_magics.core.pickling import freeze

Pair = tuple[Any, Any]
Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]
Method = Callable[..., Iterable[Any] | None]
Emitter = Callable[..., Iterator[Pair]]

_JSON = "StandardJSONProtocol"
_SAME_AFTER_JSON = frozenset({str, int, float, bool, type(None)})
_to_json = json.JSONEncoder().encode
_parse = json.JSONDecoder().raw_decode


def protocol_name(method: object) -> str:
    """Which of mrjob's own protocols a `read` or `write` belongs to, if any."""
    kind = type(getattr(method, "__self__", None))
    return kind.__name__ if kind.__module__ == "mrjob.protocol" else ""


def encoding(write: Write, method: Method) -> Emitter:
    """The method, emitting encoded pairs."""

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            yield (
                quoted(key) if type(key) is str else _to_json(key),
                f"{value}" if type(value) is int else _to_json(value),
            )

    def emit(*arguments: Any) -> Iterator[Pair]:
        for line in _lines(write, method(*arguments) or ()):
            key, tab, value = line.partition(b"\t")
            yield key, value if tab else None

    return emit_json if protocol_name(write) == _JSON else emit


def finishing(write: Write, read: Read | None, method: Method) -> Emitter:
    """A job's last method, emitting what its output protocol would write and then read."""

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            yield (
                key if type(key) in _SAME_AFTER_JSON else _after_json(key),
                value if type(value) in _SAME_AFTER_JSON else _after_json(value),
            )

    def emit(*arguments: Any) -> Iterator[Pair]:
        for line in _lines(write, method(*arguments) or ()):
            yield _read_back(read, line)

    return emit_json if protocol_name(write) == protocol_name(read) == _JSON else emit


def finishing_with_lines(write: Write, read: Read | None, method: Method) -> Emitter:
    """The same, as `line, (key, value)`. Writing a pair again need not give the same line."""

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            key_text = quoted(key) if type(key) is str else _to_json(key)
            value_text = f"{value}" if type(value) is int else _to_json(value)
            yield f"{key_text}\t{value_text}".encode(), (_after_json(key), _after_json(value))

    def emit(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            try:
                text = write(key, value)
            except (pickle.PicklingError, AttributeError):
                if protocol_name(write) not in _OWN_WRITERS:
                    raise
                text = _OWN_WRITERS[protocol_name(write)](key, value)
            for line in text.split(b"\n"):
                yield line, _read_back(read, line.rstrip(b"\r"))

    return emit_json if protocol_name(write) == protocol_name(read) == _JSON else emit


def _after_json(value: Any) -> Any:
    return value if type(value) in _SAME_AFTER_JSON else json.loads(_to_json(value))


def _read_back(read: Read | None, line: bytes) -> Pair:
    """mrjob never reads a job's output, so a protocol may well be unable to."""
    if read:
        with contextlib.suppress(Exception):
            key, value = read(line)
            return key, value
    try:
        return None, line.decode()
    except UnicodeDecodeError:
        return None, line


def line_of(key: Any, value: Any) -> bytes:
    """Of a pair that is encoded already."""
    if type(key) is str:
        return f"{key}\t{value}".encode()
    line: bytes = key if value is None else key + b"\t" + value
    return line


def _pickled(value: Any) -> bytes:
    return freeze(value).decode("latin-1").encode("unicode_escape")


# The same text as mrjob's, except that a class of the notebook or the script can be in it.
_OWN_WRITERS: dict[str, Write] = {
    "PickleProtocol": lambda key, value: _pickled(key) + b"\t" + _pickled(value),
    "PickleValueProtocol": lambda key, value: _pickled(value),
}


def _lines(write: Write, pairs: Iterable[Any]) -> Iterator[bytes]:
    write = _OWN_WRITERS.get(protocol_name(write), write)
    for key, value in pairs:
        for line in write(key, value).split(b"\n"):
            yield line.rstrip(b"\r")


class Decoder:
    def __init__(self, read: Read) -> None:
        self._read, self._is_json = read, protocol_name(read) == _JSON

    def pair(self, key: Any, value: Any) -> Pair:
        if self._is_json and type(key) is str:
            return _parse(key)[0], _parse(value)[0]
        return self._read(line_of(key, value))

    def group(self, key: Any, values: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
        """The key, and an iterator that decodes the values as they are asked for."""
        remaining = iter(values)
        decoded_key, first = self.pair(key, next(remaining))
        return decoded_key, chain([first], (self.pair(key, value)[1] for value in remaining))

    def json_groups(self, batch: Groups) -> tuple[list[Any], list[Iterator[Any]]] | None:
        """The same for a whole batch, a column at a time, if it is JSON."""
        if not self._is_json or batch.keys.dtype != pl.String:
            return None
        frames = (_parse_column(frame["value"]) for frame in batch.frames)
        if len(batch) == 1:
            return _parse_column(batch.keys), [chain.from_iterable(frames)]
        (values,) = frames
        bounds = pairwise([0, *batch.sizes.cum_sum().to_list()])
        return _parse_column(batch.keys), [iter(values[start:end]) for start, end in bounds]


def _parse_column(texts: pl.Series) -> list[Any]:
    values: list[Any] = json.loads(f"[{texts.str.join(',').item()}]")
    return values
