"""Applies a job's protocols. Between its functions, a pair is the two halves of the line that mrjob writes.

Those are bytes, split at the first tab. For the default JSON protocol no line is made: the key is its JSON
text, and the value is `carried`, unless values are to be sorted by their text.
"""

from __future__ import annotations

import contextlib
import json
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from mr_magics.core.pickling import freeze

Pair = tuple[Any, Any]
Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]
Method = Callable[..., Iterable[Any] | None]
Emitter = Callable[..., Iterator[Pair]]

JSON_PROTOCOL = "StandardJSONProtocol"
_SAME_AFTER_JSON = frozenset({int, float, bool, type(None)})
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON joins two halves
_to_json = json.JSONEncoder().encode
_parse = json.JSONDecoder().raw_decode


def protocol_name(method: object) -> str:
    """Which of mrjob's own protocols a `read` or `write` belongs to, if any."""
    kind = type(getattr(method, "__self__", None))
    return kind.__name__ if kind.__module__ == "mrjob.protocol" else ""


def after_json(value: Any) -> Any:
    is_same = type(value) in _SAME_AFTER_JSON or (type(value) is str and not _SURROGATE.search(value))
    return value if is_same else json.loads(_to_json(value))


def carried(value: Any) -> Any:
    """As `after_json`, but a tuple stays one until it is `received`, so its fields keep their own types."""
    return tuple(map(carried, value)) if type(value) is tuple else after_json(value)


def received(value: Any) -> Any:
    return list(map(received, value)) if type(value) is tuple else value


def encoding(write: Write, as_text: bool, method: Method) -> Emitter:
    """The method, emitting encoded pairs."""
    encode = _to_json if as_text else carried

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            yield (
                quoted(key) if type(key) is str else _to_json(key),
                value if type(value) is int and not as_text else encode(value),
            )

    def emit(*arguments: Any) -> Iterator[Pair]:
        for line in _lines(write, method(*arguments) or ()):
            key, tab, value = line.partition(b"\t")
            yield key, value if tab else None

    return emit_json if protocol_name(write) == JSON_PROTOCOL else emit


def finishing(write: Write, read: Read | None, method: Method) -> Emitter:
    """A job's last method, emitting what its output protocol would write and then read."""

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            yield after_json(key), after_json(value)

    def emit(*arguments: Any) -> Iterator[Pair]:
        for line in _lines(write, method(*arguments) or ()):
            yield _read_back(read, line)

    return emit_json if protocol_name(write) == protocol_name(read) == JSON_PROTOCOL else emit


def finishing_with_lines(write: Write, read: Read | None, method: Method) -> Emitter:
    """The same, as `line, (key, value)`. Writing a pair again need not give the same line."""

    def emit_json(*arguments: Any) -> Iterator[Pair]:
        for key, value in method(*arguments) or ():
            key_text = quoted(key) if type(key) is str else _to_json(key)
            value_text = f"{value}" if type(value) is int else _to_json(value)
            yield f"{key_text}\t{value_text}".encode(), (after_json(key), after_json(value))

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

    return emit_json if protocol_name(write) == protocol_name(read) == JSON_PROTOCOL else emit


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
    def __init__(self, read: Read, as_text: bool) -> None:
        self._read, self._is_json, self._as_text = read, protocol_name(read) == JSON_PROTOCOL, as_text
        self._value = _parsed if as_text else received

    def line(self, key: Any, value: Any) -> bytes:
        if type(key) is str:
            return f"{key}\t{value if self._as_text else _to_json(value)}".encode()
        line: bytes = key if value is None else key + b"\t" + value
        return line

    def pair(self, key: Any, value: Any) -> Pair:
        if self._is_json and type(key) is str:
            return _parsed(key), self._value(value)
        return self._read(self.line(key, value))

    def group(self, key: Any, values: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
        """The key, and an iterator that decodes the values as they are asked for."""
        if self._is_json and type(key) is str:
            return _parsed(key), map(self._value, values)
        remaining = iter(values)
        decoded_key, first = self.pair(key, next(remaining))
        return decoded_key, chain([first], (self.pair(key, value)[1] for value in remaining))

    def totals(self, key: Any, totals: Iterable[Any]) -> Pair:
        return _parsed(key), tuple(map(received, totals))


def _parsed(text: str) -> Any:
    return _parse(text)[0]
