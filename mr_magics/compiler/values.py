"""What a Python expression stands for while compiling: a term, or a structure of terms."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.compiler.ir import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    NONE,
    NULL,
    OPAQUE,
    STR,
    TRUE,
    Const,
    Node,
    Term,
    choose,
    node,
)
from mr_magics.compiler.runtime.kernels import field
from mr_magics.compiler.source import Unsupported

SCALARS = STR, INT, FLOAT, BOOL


@dataclass(frozen=True)
class Items:
    """A tuple or a list whose length is the same for every record."""

    kind: type
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Record:
    """A dict whose keys are the same for every record."""

    names: tuple[str, ...]
    items: tuple[Value, ...]


@dataclass(frozen=True)
class View:
    """Something to loop over that is no list: a set or a range, or an iterator, which is used up `once`."""

    sequence: Items | Node
    once: bool = True


@dataclass(frozen=True)
class Choice:
    """Values of different types, such as a match and `None`. Each row meets one of the conditions."""

    options: tuple[tuple[Term, Value], ...]


class Object:
    """A value with attributes and methods of its own, such as a match. It is always true."""

    def attribute(self, name: str) -> Value:
        raise Unsupported


@dataclass(frozen=True)
class Unset:
    """A variable that cannot be read. Without a `reason`, Python would raise too."""

    reason: str = ""


Value = Node | Const | Items | Record | View | Choice | Object | Unset


def dtype(value: Value) -> Any:
    return value.dtype if isinstance(value, Term) else None


def term(value: Value, *dtypes: pl.DataType) -> Term:
    """The value, which must be a scalar of one of these types, or of any."""
    if not isinstance(value, Term) or value.dtype not in (dtypes or (*SCALARS, NONE)):
        raise Unsupported("is not supported for these types")
    return value


def constant(value: Value, *kinds: type) -> Any:
    if not isinstance(value, Const):
        raise Unsupported("needs an argument that is the same for every record")
    if not isinstance(value.value, kinds) or (type(value.value) in (str, int) and value.dtype is None):
        raise Unsupported("is not supported for these types")
    return value.value


def is_list(value: Value) -> bool:
    return isinstance(dtype(value), pl.List)


def unpacked(packed: Node) -> Value:
    """A column in the encoding of `columns`, with its tuples and dicts opened."""
    if not isinstance(packed.dtype, pl.Struct):
        return NULL if packed.dtype == NONE else packed
    parts: list[Any] = packed.dtype.fields
    return structure(
        packed.dtype, [unpacked(node(field, part.dtype, packed, name=part.name)) for part in parts]
    )


def structure(struct: pl.Struct, items: list[Value]) -> Value:
    if columns.is_tuple(struct):
        return Items(tuple, tuple(items))
    return Record(tuple(part.name.removeprefix(columns.FIELD_PREFIX) for part in struct.fields), tuple(items))


def select(condition: Term, yes: Value, no: Value) -> Value:
    """`yes if condition else no`."""
    if yes == no:
        return yes
    if isinstance(condition, Const):
        return yes if condition.value else no
    left, right = _by_shape(yes), _by_shape(no)
    options = []
    for shape in {**left, **right}:
        (if_yes, one), (if_no, other) = left.get(shape, (FALSE, None)), right.get(shape, (FALSE, None))
        merged = _merge(condition, one, other) if shape in left and shape in right else one or other
        assert merged is not None
        options.append((choose(condition, if_yes, if_no), merged))
    return one_of(options)


def one_of(options: list[tuple[Term, Value]]) -> Value:
    return options[0][1] if len(options) == 1 else Choice(tuple(options))


def _by_shape(value: Value) -> dict[Hashable, tuple[Term, Value]]:
    options = value.options if isinstance(value, Choice) else ((TRUE, value),)
    return {_shape(option): (condition, option) for condition, option in options}


def _shape(value: Value) -> Hashable:
    if isinstance(value, Items):
        return value.kind, len(value.items)
    if isinstance(value, Record):
        return value.names
    return value if dtype(value) in (None, OPAQUE) else dtype(value)


def _merge(condition: Term, yes: Any, no: Any) -> Value:
    if yes == no:
        return yes  # type: ignore[no-any-return]
    if isinstance(yes, Term):
        return choose(condition, yes, no, dtype(yes))
    items = tuple(select(condition, *pair) for pair in zip(yes.items, no.items, strict=True))
    return Items(yes.kind, items) if isinstance(yes, Items) else Record(yes.names, items)
