"""One row of a column, read where it lies."""

from __future__ import annotations

from typing import Any

from mr_magics.compiler.native.library.comparing import places
from mr_magics.compiler.native.library.packed import unpack
from mr_magics.compiler.native.lowering.intrinsics import bail, float_of, type_of, widen
from mr_magics.compiler.native.lowering.rules import comptime
from mr_magics.compiler.native.lowering.types import Type
from mr_magics.compiler.native.runtime import columns, packing
from mr_magics.compiler.native.runtime.columns import Column


def cell(address: int, row: int, kind: Any, layout: Any) -> Any:
    """`layout` is a plain column's tag, a tuple of layouts, or else `None`. It bails for another type."""
    return _cell(Column.from_address(address), row, kind, layout)


def _cell(column: Column, row: int, kind: Any, layout: Any) -> Any:
    if _are_tuples(kind, layout):
        items: Any = ()
        for place in places(len(layout)):
            items = (*items, _cell(columns.field_of(column, place), row, kind.items[place], layout[place]))
        return items
    if not isinstance(layout, int):
        return unpack(columns.packed_in(column, row), kind)[0]
    if layout == packing.NONE or columns.is_null(column, row):
        return _as(None, kind)
    if layout == packing.TEXT:
        return _as(columns.text_in(column, row), kind)
    number = columns.number_in(column, row)
    if layout == packing.FLOAT:
        return _as(float_of(number), kind)
    return _as(number if layout == packing.INTEGER else number != 0, kind)


@comptime
def _are_tuples(kind: Type, layout: Any) -> bool:
    return isinstance(layout, tuple) and kind.cls is tuple and len(kind.parts) == len(layout)


@comptime
def _holds(kind: Type, member: Type) -> bool:
    return member in kind.members


def _as(value: Any, kind: Any) -> Any:
    return widen(value, kind) if _holds(kind, type_of(value)) else bail()
