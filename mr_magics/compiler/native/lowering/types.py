"""The types of compiled values, and what lowering learns about them from one pass to the next.

A value is a fixed number of words. A list, set or dict is one word, its address, and the type of its items
is a `ItemCell`, which widens as the code stores more kinds of thing in it.
"""

from __future__ import annotations

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from types import NoneType
from typing import Annotated, Any

from mr_magics.compiler.native.lowering.source import Unsupported

LONGEST_TUPLE = 32
_DEEPEST, _MOST_SHAPES = 8, 4
_CONTAINERS = (list, tuple, set, frozenset, dict, Counter, defaultdict)


class StandIn(Any):  # type: ignore[misc]
    """Names a way to lay out values of the class that it `stands_for`. It has no instances."""


class LongTuple(StandIn):
    """A tuple whose length is not known, or is large. It is laid out as a list is."""

    stands_for = tuple


class Opaque:
    """A value that compiled code can only pass on, as its packed bytes."""


class Type:
    """`kind` tells the members of a union apart: a union has at most one member of each kind."""

    __slots__ = ("cls", "kind", "width")

    def __init__(self, cls: type, width: int, kind: Hashable = None) -> None:
        self.cls, self.width, self.kind = cls, width, kind or cls

    @property
    def python_class(self) -> type:
        """What `type` would say. A class of ours names the one that it `stands_for`."""
        return getattr(self.cls, "stands_for", self.cls)

    @property
    def members(self) -> tuple[Type, ...]:
        return (self,)

    @property
    def parts(self) -> Sequence[Type]:
        return ()

    @property
    def is_local(self) -> bool:
        """Whether it stands for something that exists at one point of the code, and so cannot be stored."""
        return False

    def __repr__(self) -> str:
        name = "tuple of" if self.cls is LongTuple else self.cls.__name__
        return f"{name}[{', '.join(map(repr, self.parts))}]" if self.parts else name


class Static(Type):
    """One object that is known while compiling, such as a function or a pattern."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any, cls: type | None = None) -> None:
        super().__init__(cls or type(thing), 0, id(thing))
        self.thing = thing

    @property
    def is_local(self) -> bool:
        return isinstance(self.thing, Local) and self.thing.is_local


class Foreign:
    """A constant of a built-in type or a subclass that compiled code cannot hold: no rule may take it."""

    stands_for = object


class Local:
    """A closure, a generator or the like, which lowering holds in place of a run-time object."""

    is_local = True


class Record(Type):
    """A tuple of known length, or any other immutable value with fields, such as a date or a match."""

    __slots__ = ("items",)

    def __init__(self, cls: type, items: Sequence[Type]) -> None:
        super().__init__(cls, sum(item.width for item in items), (cls, len(items)))
        self.items = tuple(items)

    @property
    def parts(self) -> Sequence[Type]:
        return self.items

    @property
    def is_local(self) -> bool:
        return any(item.is_local for item in self.items)


class ItemCell:
    """The type of a container's items or keys. Containers that meet in one variable come to share it.

    `traits` are things that the code does to such containers, such as "changed". A fixed cell never widens.
    """

    __slots__ = ("_parent", "is_fixed", "traits", "type")

    def __init__(self, type: Type | None = None, is_fixed: bool = False) -> None:
        self.type: Type = type or NEVER
        self.is_fixed = is_fixed
        self.traits: set[str] = {"changed"} if is_fixed else set()
        self._parent: ItemCell | None = None

    @property
    def root(self) -> ItemCell:
        return self._parent.root if self._parent else self

    def widen(self, other: Type) -> None:
        root = self.root
        if other.is_local:
            raise Unsupported("stores a function or an iterator")
        if not root.is_fixed and root in cells_in(other):
            raise Unsupported("nests a container in itself")
        if (wider := join(root.type, other)) is not root.type:
            if root.is_fixed:
                raise Unsupported(f"stores {other} where only {root.type} can be")
            root.root.type = wider

    def unify(self, other: ItemCell) -> None:
        keeper, merged = sorted((self.root, other.root), key=lambda cell: not cell.is_fixed)
        if keeper is merged:
            return
        if merged.is_fixed:
            if repr(keeper.type) != repr(merged.type):
                raise Unsupported(f"mixes containers of {keeper.type} and of {merged.type}")
            return
        if merged in cells_in(keeper.type):
            raise Unsupported("nests a container in itself")
        keeper.widen(merged.type)
        if not keeper.is_fixed:
            keeper.traits |= merged.traits
        merged._parent = keeper


class Container(Type):
    """A list or a set has one cell, and a dict two. `factory` is a `defaultdict`'s."""

    __slots__ = ("cells", "factory")

    def __init__(self, cls: type, cells: Sequence[ItemCell], factory: Any = None) -> None:
        super().__init__(cls, 1, (cls, id(factory)) if factory else cls)
        self.cells, self.factory = tuple(cells), factory

    @property
    def parts(self) -> Sequence[Type]:
        return [cell.root.type for cell in self.cells]

    @property
    def is_local(self) -> bool:
        return isinstance(self.factory, Local) and self.factory.is_local


class TaggedUnion(Type):
    """A word that names the member's kind, and then the member's words."""

    __slots__ = ("_members",)

    def __init__(self, members: Sequence[Type]) -> None:
        super().__init__(object, 1 + max((member.width for member in members), default=-1))
        self._members = tuple(members)

    @property
    def members(self) -> tuple[Type, ...]:
        return self._members

    def __repr__(self) -> str:
        return "JSON" if self is JSON else " | ".join(sorted(map(repr, self._members))) or "nothing"


NEVER = TaggedUnion(())
NONE, BOOL, INT, FLOAT = Type(NoneType, 0), Type(bool, 1), Type(int, 1), Type(float, 1)
STR, BYTES, OPAQUE = Type(str, 2), Type(bytes, 2), Type(Opaque, 2)
SCALARS = {scalar.cls: scalar for scalar in (NONE, BOOL, INT, FLOAT, STR, BYTES)}
TIMES: dict[type, Type] = {
    dt.date: Record(dt.date, [INT]),
    dt.datetime: Record(dt.datetime, [INT, INT]),
    dt.timedelta: Record(dt.timedelta, [INT]),
}

_ANY_JSON = ItemCell(is_fixed=True)
JSON_LIST, JSON_DICT = (
    Container(list, [_ANY_JSON]),
    Container(dict, [ItemCell(STR, is_fixed=True), _ANY_JSON]),
)
JSON = _ANY_JSON.type = TaggedUnion([NONE, BOOL, INT, FLOAT, STR, JSON_LIST, JSON_DICT])
"""The one type that contains itself."""
Json = Annotated[Any, JSON]

_JSON_KINDS = {member.kind for member in JSON.members}


def union_of(members: Sequence[Type]) -> Type:
    return members[0] if len(members) == 1 else TaggedUnion(members)


def join(a: Type, b: Type) -> Type:
    """A type for the values of both, which is `a` itself if that will do."""
    if a is b or b is NEVER:
        return a
    if a is NEVER:
        return b
    if b is JSON and all(member.kind in _JSON_KINDS for member in a.members):
        a, b = b, a
    merged = {member.kind: member for member in a.members}
    for member in b.members:
        known = merged.get(member.kind)
        merged[member.kind] = member if known is None else _join_alike(known, member)
    members = tuple(merged.values())
    if members == a.members:
        return a
    if len(members) > 1 and any(member.is_local for member in members):
        raise Unsupported("is a function or an iterator that depends on the path taken")
    return union_of(members)


def _join_alike(a: Type, b: Type) -> Type:
    if isinstance(a, Record) and isinstance(b, Record):
        items = tuple(map(join, a.items, b.items))
        if items == a.items:
            return a
        if _depth(wider := Record(a.cls, items)) > _DEEPEST:
            raise Unsupported("nests tuples without end")
        return wider
    if isinstance(a, Container) and isinstance(b, Container):
        for cell, other in zip(a.cells, b.cells, strict=True):
            cell.unify(other)
    return a


def _depth(kind: Type) -> int:
    records = [member for member in kind.members if isinstance(member, Record)]
    return max((1 + _depth(item) for record in records for item in record.items), default=0)


def cells_in(kind: Type) -> set[ItemCell]:
    """The cells of every container that such a value can hold, at any depth."""
    found: set[ItemCell] = set()
    pending = [kind]
    while pending:
        for member in pending.pop().members:
            if isinstance(member, Record):
                pending += member.items
            elif isinstance(member, Container):
                fresh = {cell.root for cell in member.cells} - found
                found |= fresh
                pending += (cell.type for cell in fresh)
    return found


@dataclass(frozen=True)
class _Look:
    cell: ItemCell
    trait: str | None
    answer: object

    def holds(self) -> bool:
        root = self.cell.root
        return root.type is self.answer if self.trait is None else (self.trait in root.traits) == self.answer


class Facts:
    """What the passes over one function have learned. A pass that learns nothing new is the last.

    A site is a number for a place in the code, as reached through one chain of calls.
    """

    def __init__(self) -> None:
        self.carried: defaultdict[int, set[Any]] = defaultdict(set)  # the variables that each loop changes
        self.loop_types: dict[Hashable, Type | Unsupported] = {}
        self.kept: dict[Hashable, Any] = {}  # things that must be the same object in every pass
        self._marks: set[Hashable] = set()
        self._sites: dict[Hashable, int] = {}
        self._cells: defaultdict[Hashable, ItemCell] = defaultdict(ItemCell)
        self._looks: list[_Look] = []
        self._has_learned = False

    def site(self, within: int, label: Hashable) -> int:
        return self._sites.setdefault((within, label), len(self._sites) + 1)

    def cell(self, *place: Hashable) -> ItemCell:
        return self._cells[place]

    def type_in(self, cell: ItemCell) -> Type:
        self._looks.append(_Look(cell, None, cell.root.type))
        return cell.root.type

    def has_trait(self, cell: ItemCell, trait: str) -> bool:
        self._looks.append(_Look(cell, trait, trait in cell.root.traits))
        return trait in cell.root.traits

    def is_marked(self, *mark: Hashable) -> bool:
        return mark in self._marks

    def mark(self, *mark: Hashable) -> None:
        self._has_learned |= mark not in self._marks
        self._marks.add(mark)

    def learned(self) -> None:
        self._has_learned = True

    def end_pass(self) -> bool:
        """Whether all that the pass assumed has stayed true."""
        settled = not self._has_learned and all(look.holds() for look in self._looks)
        self._looks, self._has_learned = [], False
        return settled

    def type_of(self, examples: Sequence[Any], *place: Hashable) -> Type:
        """A type that holds all these Python values.

        >>> Facts().type_of([("a", 1), ("b", 0.5), None, [1]])
        NoneType | list[int] | tuple[str, float | int]
        """
        members: list[Type] = []
        classes = dict.fromkeys(map(type, examples))
        for cls in classes:
            alike = examples if len(classes) == 1 else [value for value in examples if type(value) is cls]
            members += self._types_of_class(cls, alike, (*place, cls))
        return union_of(list({member.kind: member for member in members}.values())) if members else NEVER

    def _types_of_class(self, cls: type, examples: Sequence[Any], place: tuple[Hashable, ...]) -> list[Type]:
        if plain := SCALARS.get(cls) or TIMES.get(cls):
            return [plain]
        if len(place) > 3 * _DEEPEST:
            return [JSON_DICT if cls is dict else JSON_LIST if cls is list else OPAQUE]
        if cls is tuple or is_named_tuple(cls):
            lengths = sorted(set(map(len, examples)))
            if len(lengths) <= _MOST_SHAPES and lengths[-1] <= LONGEST_TUPLE:
                return [
                    self._record_of(cls, [t for t in examples if len(t) == n], (*place, n)) for n in lengths
                ]
        factories = {example.default_factory for example in examples} if cls is defaultdict else {None}
        if cls not in _CONTAINERS or len(factories) > 1:
            return [OPAQUE]
        parts = [list(chain.from_iterable(examples))]
        if issubclass(cls, dict):
            parts.append(list(chain.from_iterable(map(dict.values, examples))))
        cells = [self.cell(*place, number) for number in range(len(parts))]
        for number, (cell, part) in enumerate(zip(cells, parts, strict=True)):
            cell.widen(self.type_of(part, *place, number))
        return [Container(LongTuple if cls is tuple else cls, cells, factories.pop())]

    def _record_of(self, cls: type, examples: Sequence[Any], place: tuple[Hashable, ...]) -> Type:
        fields = enumerate(zip(*examples, strict=True))
        return Record(cls, [self.type_of(field, *place, number) for number, field in fields])


def is_named_tuple(cls: type) -> bool:
    """Made by `namedtuple` or `NamedTuple`, with no special method of its own."""
    special = {name for name in vars(cls) if name.startswith("__") and callable(vars(cls)[name])}
    usual = {"__new__", "__repr__", "__getnewargs__", "__replace__", "__annotate_func__"}
    return cls.__bases__ == (tuple,) and hasattr(cls, "_fields") and special <= usual
