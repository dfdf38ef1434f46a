"""Values while they are lowered, and their words."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from mr_magics.compiler.native.lowering import ir
from mr_magics.compiler.native.lowering.ir import Word
from mr_magics.compiler.native.lowering.rules import SLOT_BYTES, MachineBase
from mr_magics.compiler.native.lowering.source import MISSING, Unsupported
from mr_magics.compiler.native.lowering.types import (
    BOOL,
    BYTES,
    FLOAT,
    INT,
    JSON,
    NONE,
    STR,
    Container,
    Facts,
    Record,
    Static,
    TaggedUnion,
    Type,
)


@dataclass(slots=True, eq=False)
class Value:
    """A record has `items` in place of words. `known` is the Python object, if that is certain by now."""

    type: Type
    words: Sequence[Word] | None = None
    items: Sequence[Value] = ()
    known: Any = MISSING

    @property
    def is_known(self) -> bool:
        return self.known is not MISSING


def static(thing: Any) -> Value:
    return Value(Static(thing), (), known=thing)


def integer(word: Word) -> Value:
    return Value(INT, (word,), known=word if isinstance(word, int) else MISSING)


def boolean(word: Word) -> Value:
    return Value(BOOL, (word,), known=bool(word) if isinstance(word, int) else MISSING)


def floating(word: Word) -> Value:
    return Value(FLOAT, (word,))


def record(items: Sequence[Value], cls: type = tuple) -> Value:
    is_known = cls is tuple and all(item.is_known for item in items)
    known = tuple(item.known for item in items) if is_known else MISSING
    return Value(Record(cls, [item.type for item in items]), None, tuple(items), known)


NOTHING, FALSE, TRUE = Value(NONE, (), known=None), boolean(0), boolean(1)
UNBOUND = static(object())
"""A variable that has not been assigned."""


@dataclass
class Slot:
    """A place in the machine for a table or for state. `content` is the object, or where to find it."""

    type: Type
    content: Any


class ValueBuilder:
    """Turns values into words and back, with no branch, so that it can add to a block that has ended."""

    def __init__(self, code: ir.Function, facts: Facts) -> None:
        self.code, self.facts = code, facts
        self.machine = code.parameters[0]
        self.slots: dict[Hashable, Slot] = {}
        self.tags = code.module.tags
        for member in (*JSON.members, BYTES):  # the runtime's functions know these
            self.tag(member)

    def tag(self, member: Type) -> int:
        return self.tags.setdefault(member.kind, len(self.tags))

    def load_field(self, structure: Word, field: Any) -> Word:
        return self.code.load(self.code.binary("add", structure, field.offset))

    def word(self, value: Value) -> Word:
        return self.words(value)[0]

    def words(self, value: Value) -> Sequence[Word]:
        if value.words is not None:
            return value.words
        if isinstance(value.type, Record):
            return [word for item in value.items for word in self.words(item)]
        if isinstance(value.type, Container):
            return [self.code.load(self.slot_address(id(value.known), value.type, value.known))]
        # Text is its address, and then twice its size, plus 1 if a character may take several bytes.
        data = value.known.encode() if value.type is STR else value.known
        return self.code.module.data(data), 2 * len(data) + (len(data) != len(value.known))

    def slot_address(self, key: Hashable, kind: Type, content: Any) -> Word:
        if kind.width * 8 > SLOT_BYTES:
            raise Unsupported("is too wide a tuple")
        self.slots.setdefault(key, Slot(kind, content))
        first = self.load_field(self.machine, MachineBase.slots)
        return self.code.binary("add", first, list(self.slots).index(key) * SLOT_BYTES)

    def value(self, kind: Type, words: Sequence[Word]) -> Value:
        if kind is INT or kind is BOOL:
            return (integer if kind is INT else boolean)(words[0])
        if isinstance(kind, Record):
            items, start = [], 0
            for item in kind.items:
                items.append(self.value(item, words[start : start + item.width]))
                start += item.width
            return record(items, kind.cls)
        if isinstance(kind, Static):
            return Value(kind, (), known=kind.thing)
        return NOTHING if kind is NONE else Value(kind, words[: kind.width])

    def member(self, union: Value, member: Type) -> Value:
        """Only right where the union's tag is that member's."""
        return self.value(member, self.words(union)[1:])

    def widened(self, value: Value, kind: Type) -> Sequence[Word]:
        """Its words in a type that holds it. In a pass that will be repeated, the type may not yet."""
        own = value.type
        if own is kind:
            return self.words(value)
        if isinstance(kind, TaggedUnion):
            words = self._as_union(value, kind)
        elif isinstance(kind, Record) and own.kind == kind.kind:
            pairs = zip(value.items, kind.items, strict=True)
            words = [word for item, item_type in pairs for word in self.widened(item, item_type)]
        else:
            words = list(self.words(value))
        return [*words, *[0] * kind.width][: kind.width]

    def _as_union(self, value: Value, kind: TaggedUnion) -> list[Word]:
        targets = {member.kind: member for member in kind.members}
        if not isinstance(value.type, TaggedUnion):
            return [self.tag(value.type), *self.widened(value, targets.get(value.type.kind, value.type))]
        tag, *payload = self.words(value)
        payload += [0] * kind.width
        for member in value.type.members:
            if isinstance(member, Record) and (target := targets.get(member.kind, member)) is not member:
                is_this = self.code.compare("eq", tag, self.tag(member))
                for place, word in enumerate(self.widened(self.member(value, member), target)):
                    payload[place] = self.code.select(is_this, word, payload[place])
        return [tag, *payload]

    def load(self, kind: Type, address: Word) -> Value:
        code = self.code
        return self.value(kind, [code.load(code.binary("add", address, 8 * i)) for i in range(kind.width)])

    def store(self, address: Word, words: Sequence[Word]) -> None:
        for place, word in enumerate(words):
            self.code.store(self.code.binary("add", address, 8 * place), word)
