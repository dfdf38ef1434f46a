"""Files that are one document, streamed: the items of a JSON array, and the elements of an XML dump."""

from __future__ import annotations

import codecs
import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.errors import TaskFailed
from mr_magics.core.text import first_few
from mr_magics.formats.read.jsonl import DEEPEST, is_too_deep
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.text import PEEK, ChunkReader
from mr_magics.formats.records import RecordBatch

DEEPEST_XML = 150
"""Levels of nesting. Python cannot pickle many more."""

_JSON = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n]*(?:(,)[ \t\r\n]*|(\]))?")
_LONGEST_TOKEN = 16  # an error this near the end of what has been read may be no more than that end
_TOO_DEEP = f"The JSON is nested more than {DEEPEST} deep."
_DECLARED_CODEC = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_REFERENCE = re.compile(r"&([^\s#&;<>\"']+);")
_START_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")


def _texts(reader: ChunkReader, size: int) -> Iterator[str]:
    """The file in blocks of text, without a byte-order mark. A document may have no line ends at all."""
    source, line = reader.source, 1
    codec = "utf-8-sig" if reader.codec == "utf-8" else reader.codec
    try:
        for text in codecs.iterdecode(source.content(0, source.file.size, size), codec, reader.errors):
            yield text
            line += text.count("\n")
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(reader.codec, "replace").count("\n")
        raise source.fail(reader.not_its_codec(error.object[error.start]), line) from None


class _Items(Batch):
    """Items of an array, keyed by position, with the text that they were parsed from."""

    def __init__(self, first: int, values: list[Any], starts: Sequence[int], text: str, line: int) -> None:
        self._first, self._starts, self._text, self._line = first, starts, text, line
        self._untouched: list[Any] | None = values

    def __len__(self) -> int:
        return len(self._starts)

    def keys(self) -> range:
        return range(self._first, self._first + len(self))

    def values(self) -> list[Any]:
        """A mapper may change them, so only the first call gets those that the reader parsed."""
        values, self._untouched = self._untouched, None
        return values or [self.pair(row)[1] for row in range(len(self))]

    def value_column(self) -> pl.Series:
        return columns.encode_nested(self._untouched or self.values())

    def pair(self, row: int) -> tuple[Any, Any]:
        return self._first + row, _JSON.raw_decode(self._text, self._starts[row])[0]

    def line(self, row: int) -> int:
        return self._line + self._text.count("\n", 0, self._starts[row])

    def part(self, first: int, last: int) -> _Items:
        values = (self._untouched or [])[first:last]
        return _Items(self._first + first, values, self._starts[first:last], self._text, self._line)


def read_json(file_range: FileRange, source: Source) -> Iterator[Batch]:
    return _JsonReader(file_range, source).batches()


class _JsonReader:
    """Python's `json` parses item after item, in a window that moves through the text."""

    def __init__(self, file_range: FileRange, source: Source) -> None:
        self._source = source
        self._blocks = _texts(ChunkReader(file_range, source), source.task.limits.chunk)
        self._text, self._at, self._line, self._count = "", 0, 1, 0

    def batches(self) -> Iterator[Batch]:
        if (first := self._next_character()) == "[":
            self._at += 1
            yield from self._array()
        elif first:
            yield from self._document()
        if self._next_character():
            reason = (
                "More follows the end of the JSON document. For a value on each line, give --format jsonl."
            )
            raise self._fail(reason, self._at)

    def _document(self) -> Iterator[Batch]:
        while True:
            try:
                value, end = _JSON.raw_decode(self._text, self._at)
                if len(self._text) - end > _LONGEST_TOKEN or not self._read_on():
                    break
            except (ValueError, RecursionError) as error:
                self._read_on_or_fail(error, "The document, which is one record as it is no array,")
        yield from self._checked([value], [self._at])
        self._at = end

    def _array(self) -> Iterator[Batch]:
        is_open = self._next_character() != "]"
        self._at += not is_open
        while is_open:
            self._next_character()
            text, at, values, starts, fault = self._text, self._at, list[Any](), list[int](), None
            try:
                while is_open:
                    value, end = _JSON.raw_decode(text, at)
                    gap: Any = _AFTER_ITEM.match(text, end)
                    if not gap.lastindex:
                        raise json.JSONDecodeError("Expecting ',' or ']'", text, gap.end())
                    values.append(value)
                    starts.append(at)
                    at, is_open = gap.end(), gap.lastindex == 1
            except (ValueError, RecursionError) as error:
                fault = error
            yield from self._checked(values, starts)
            self._at = at
            if fault:
                self._read_on_or_fail(fault, "The item")

    def _checked(self, values: list[Any], starts: list[int]) -> Iterator[Batch]:
        items, first = _Items(self._count, values, starts, self._text, self._line), 0
        self._count += len(values)
        deep = (
            [row for row, value in enumerate(values) if is_too_deep([value])] if is_too_deep(values) else []
        )
        for row in [*deep, len(values)]:
            if first < row:
                yield items.part(first, row)
            if row < len(values):
                shown = self._text[starts[row] : starts[row] + DEEPEST]
                self._source.reject(_TOO_DEEP, items.line(row), items.keys()[row], shown)
            first = row + 1

    def _next_character(self) -> str:
        """Goes past white space. It is empty at the end."""
        while True:
            space: Any = _SPACE.match(self._text, self._at)
            self._at = space.end()
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _read_on(self) -> bool:
        """It doubles what is unparsed, so that a long item is not parsed over and over."""
        blocks, wanted = [], len(self._text) - self._at
        while wanted >= 0 and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            wanted -= len(block)
        if blocks:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([self._text[self._at :], *blocks]), 0
        return bool(blocks)

    def _read_on_or_fail(self, error: Exception, what: str) -> None:
        if not isinstance(error, json.JSONDecodeError):
            raise self._fail(_TOO_DEEP if isinstance(error, RecursionError) else f"{error}.", self._at)
        may_go_on = len(self._text) - error.pos < _LONGEST_TOKEN or error.msg.startswith("Unterminated")
        if may_go_on and len(self._text) - self._at > self._source.task.limits.record:
            raise self._source.too_large(what, self._line_at(self._at))
        if not (may_go_on and self._read_on()):
            near = self._text[error.pos : error.pos + 40]
            place = f"at {near!r}" if near else "at its end; it may have been cut short"
            raise self._fail(f"The file is not JSON: {error.msg.removesuffix(' at')}, {place}.", error.pos)

    def _line_at(self, position: int) -> int:
        return self._line + self._text.count("\n", 0, position)

    def _fail(self, reason: str, position: int) -> TaskFailed:
        return self._source.fail(reason, self._line_at(position))


def read_xml(file_range: FileRange, source: Source) -> Iterator[Batch]:
    """A byte-order mark names the codec; else the options do, and else the document."""
    options, declared = file_range.options, _DECLARED_CODEC.match(source.head)
    if declared and not options.given_codec(file_range.input.path):
        try:
            codec = codecs.lookup(declared[1].decode()).name
        except LookupError:
            raise source.fail(f"Python has no codec {declared[1].decode()}; give --encoding.", 1) from None
        if not codec.startswith("utf-"):  # it could not have been read as ASCII in UTF-16
            file_range = replace(file_range, options=replace(options, encoding=codec))
    return _XmlReader(file_range, source).batches()


class _XmlReader:
    """Expat parses, and only the wanted elements are built. It fetches nothing, and limits entities."""

    def __init__(self, file_range: FileRange, source: Source) -> None:
        self._source, self._reader, self._tag = (
            source,
            ChunkReader(file_range, source),
            file_range.options.tag,
        )
        self._parser = parser = expat.ParserCreate(namespace_separator="}")
        parser.namespace_prefixes, parser.buffer_text = True, True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler, parser.StartDoctypeDeclHandler = self._declare, self._note_doctype
        parser.ExternalEntityRefHandler = lambda context, base, name, public: self._refuse_entity(name)
        parser.SkippedEntityHandler = lambda name, is_parameter: is_parameter or self._refuse_entity(name)
        self._names: dict[str, tuple[str, bool]] = {}  # ElementTree's for expat's, and whether it is wanted
        self._entities = {"lt", "gt", "amp", "quot", "apos"}
        self._has_own_entities = self._has_outer_dtd = False
        self._builder: TreeBuilder | None = None
        self._depth = self._builder_depth = self._count = self._grown = self._start_byte = 0
        self._open: list[tuple[Element, int]] = []  # the wanted one that is being built, and any inside it
        self._found: list[tuple[Element, int]] = []

    def batches(self) -> Iterator[Batch]:
        limits, fed, held = self._source.task.limits, 0, 0
        try:
            for text in _texts(self._reader, min(PEEK, limits.chunk)):
                self._parser.Parse(text, False)
                fed, held = fed + len(text), held + len(text)
                self._check_size(fed)
                if held + self._grown >= limits.chunk // 4:  # elements take many times their text
                    yield from self._take()
                    held = 0
            if fed:
                self._parser.Parse("", True)
        except expat.ExpatError as error:
            yield from self._take()
            reason = f"The file is not well-formed XML: {expat.ErrorString(error.code)}."
            if "amplification" in reason:
                reason = "Its entities expand to more than 100 times its size, which is the limit."
            raise self._source.fail(reason, error.lineno) from None
        yield from self._take()
        if not self._count and self._names:
            names = [name.rpartition("}")[2] for name, _ in self._names.values()]
            self._source.task.log.write(
                f"{self._source.file.name} has no <{self._tag}>, only {first_few(names, 12)}\n"
            )

    def _take(self) -> Iterator[Batch]:
        found, self._found = self._found, []
        self._grown *= bool(self._open)
        if found:
            first, self._count = self._count, self._count + len(found)
            elements, lines = zip(*found, strict=True)
            yield RecordBatch(list(range(first, self._count)), list(elements), lines.__getitem__)

    def _check_size(self, fed: int) -> None:
        """Expat also holds a tag or a comment until it has all of it."""
        start = self._start_byte if self._open else self._parser.CurrentByteIndex
        if max(fed, self._parser.CurrentByteIndex) - start > self._source.task.limits.record:
            line = self._open[0][1] if self._open else self._parser.CurrentLineNumber
            raise self._source.too_large("The element", line)

    def _name(self, name: str) -> tuple[str, bool]:
        """Expat gives "namespace}name}prefix", as far as there are those."""
        if name not in self._names:
            space, local, prefix = [*name.split("}"), ""][:3] if "}" in name else ("", name, "")
            tag = f"{{{space}}}{local}" if space else local
            self._names[name] = tag, self._tag in (tag, local, f"{prefix}:{local}")
        return self._names[name]

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag, is_wanted = self._names.get(name) or self._name(name)
        self._depth += 1
        if self._depth > DEEPEST_XML:
            raise self._fail(f"The XML is nested more than {DEEPEST_XML} deep.")
        if self._builder is None:
            if not is_wanted:
                return
            self._builder, self._builder_depth = TreeBuilder(), self._depth
            self._start_byte = self._parser.CurrentByteIndex
            self._parser.CharacterDataHandler = (
                self._counted if self._has_own_entities else self._builder.data
            )
        if attributes:
            attributes = self._attributes(attributes)
        element = self._builder.start(tag, attributes)
        if self._has_own_entities:
            self._grow(len(tag) + sum(map(len, attributes.values())))
        if is_wanted:
            self._open.append((element, self._parser.CurrentLineNumber))

    def _attributes(self, attributes: dict[str, str]) -> dict[str, str]:
        """Expat would silently drop from a value an entity that the outer DTD may define."""
        if self._has_outer_dtd and (tag := _START_TAG.match(self._parser.GetInputContext() or b"")):
            for name in sorted(set(_REFERENCE.findall(tag[0].decode())) - self._entities):
                self._refuse_entity(name)
        return {self._name(name)[0] if "}" in name else name: value for name, value in attributes.items()}

    def _end(self, name: str) -> None:
        self._depth -= 1
        if self._builder is not None:
            self._builder.end(self._names[name][0])
            if self._depth < self._builder_depth:
                outer, *inner = self._open
                self._found += [outer, *((_alone(element), line) for element, line in inner)]
                self._builder, self._open, self._parser.CharacterDataHandler = None, [], None

    def _counted(self, text: str) -> None:
        assert self._builder is not None
        self._grow(len(text))
        self._builder.data(text)

    def _grow(self, size: int) -> None:
        self._grown += size
        if self._grown > self._source.task.limits.record:
            raise self._source.too_large("The element, with its entities,", self._parser.CurrentLineNumber)

    def _declare(self, name: str, *_: object) -> None:
        self._entities.add(name)
        self._has_own_entities = True

    def _note_doctype(self, name: str, system_id: str | None, *_: object) -> None:
        self._has_outer_dtd = system_id is not None

    def _refuse_entity(self, name: str | None) -> NoReturn:
        reason = f"The entity {name!r} is outside the file, and nothing is fetched."
        raise self._fail(f"{reason} Expand it first, as `xmllint --noent --loaddtd` does.")

    def _fail(self, reason: str) -> TaskFailed:
        return self._source.fail(reason, self._parser.CurrentLineNumber)


def _alone(element: Element) -> Element:
    """A mapper may change the element that this one is in."""
    twin = copy.deepcopy(element)
    twin.tail = None
    return twin
