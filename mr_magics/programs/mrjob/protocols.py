"""Applies a job's protocols. Between its functions, a pair is the two halves of the line that mrjob writes.

Those are bytes, split at the first tab. For the default JSON protocol they are text, made without the line.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from json.encoder import encode_basestring_ascii
from typing import Any

from mr_magics.pickling import freeze

Pair = tuple[Any, Any]
Read = Callable[[bytes], Pair]
Write = Callable[[Any, Any], bytes]
Convert = Callable[[Iterable[Any]], Iterator[Pair]]

_QUICK_JSON: dict[type, Callable[[Any], str]] = {str: encode_basestring_ascii, int: repr}
_SAME_AFTER_JSON = frozenset({str, int, float, bool, type(None)})
_VALUES_AT_ONCE = 1024
_parse = json.JSONDecoder().raw_decode


def protocol_name(method: object) -> str:
    """Which of mrjob's own protocols a `read` or `write` belongs to, if any."""
    kind = type(getattr(method, "__self__", None))
    return kind.__name__ if kind.__module__ == "mrjob.protocol" else ""


def encoder(write: Write) -> Convert:
    """From what a function emits to encoded pairs."""
    if protocol_name(write) == "StandardJSONProtocol":
        return _json_pairs

    def encode(pairs: Iterable[Any]) -> Iterator[Pair]:
        for line in _lines(write, pairs):
            key, tab, value = line.partition(b"\t")
            yield key, value if tab else None

    return encode


def finisher(write: Write, read: Read | None) -> Convert:
    """From what the last function emits to what mrjob's `parse_output` would give."""
    if protocol_name(write) == protocol_name(read) == "StandardJSONProtocol":
        return _through_json

    def parse(line: bytes) -> Pair:
        try:
            return read(line) if read else (None, line.decode())
        except NotImplementedError:  # a protocol meant only for writing
            return None, line.decode()

    return lambda pairs: map(parse, _lines(write, pairs))


def _json_pairs(pairs: Iterable[Any]) -> Iterator[Pair]:
    quick, dumps = _QUICK_JSON.get, json.dumps
    for key, value in pairs:
        yield quick(type(key), dumps)(key), quick(type(value), dumps)(value)


def _through_json(pairs: Iterable[Any]) -> Iterator[Pair]:
    for key, value in pairs:
        yield (
            key if type(key) in _SAME_AFTER_JSON else json.loads(json.dumps(key)),
            value if type(value) in _SAME_AFTER_JSON else json.loads(json.dumps(value)),
        )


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
        self._read, self._is_json = read, protocol_name(read) == "StandardJSONProtocol"

    def pair(self, key: Any, value: Any) -> Pair:
        if type(key) is not str:
            return self._read(key if value is None else key + b"\t" + value)
        if self._is_json:
            return _parse(key)[0], _parse(value)[0]
        return self._read(f"{key}\t{value}".encode())

    def group(self, key: Any, values: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
        """The key, and an iterator that decodes the values as they are asked for."""
        remaining = iter(values)
        if self._is_json and type(key) is str:
            return _parse(key)[0], _json_values(remaining)
        decoded_key, first = self.pair(key, next(remaining))
        return decoded_key, chain([first], (self.pair(key, value)[1] for value in remaining))


def _json_values(texts: Iterator[str]) -> Iterator[Any]:
    while joined := ",".join(islice(texts, _VALUES_AT_ONCE)):
        yield from _parse(f"[{joined}]")[0]
