"""A row of a table, which stands for a dict for as long as the code only reads its fields by name."""

from __future__ import annotations

import operator
from typing import Any

from mr_magics.compiler.native.library.dicts import Absent
from mr_magics.compiler.native.lowering.intrinsics import Anything
from mr_magics.compiler.native.lowering.rules import implements, intrinsic
from mr_magics.compiler.native.lowering.source import Unsupported
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.compiler.native.lowering.types import StandIn
from mr_magics.compiler.native.lowering.values import Value


class Row(StandIn):
    """Its fields are a dict from each name to its place, and a tuple or a list of the values.

    Code that needs more of it is compiled again, with a dict.
    """

    stands_for = dict
    is_provisional = True


@intrinsic(Anything)
def _place(lowering: Lowering, row: Value, name: Value) -> Value:
    if not isinstance(name.known, str):
        lowering.facts.mark(Row)
        raise Unsupported
    return lowering.constant(row.items[0].known.get(name.known))


@intrinsic(Anything)
def _field_at(lowering: Lowering, row: Value, place: Value) -> Value:
    values = row.items[1]
    return values.items[place.known] if values.items else lowering.apply(operator.getitem, values, place)


def as_dict(names: Any, values: Any) -> Any:
    return dict(zip(names, list(values)))  # noqa: B905


@implements(dict.get)
def _get(row: Row, name: Any, default: Any = None) -> Any:
    if _place(row, name) is not None:
        return _field_at(row, _place(row, name))
    if default is Absent:
        raise KeyError
    return default


@implements(operator.getitem)
def _field(row: Row, name: Any) -> Any:
    return _get(row, name, Absent)


@implements(operator.contains)
def _has(row: Row, name: Any) -> bool:
    return _place(row, name) is not None


@implements(operator.truth, bool)
def _is_filled(row: Row) -> bool:
    return True
