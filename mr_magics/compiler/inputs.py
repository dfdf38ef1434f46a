"""The shape of a batch's columns, which a plan is specialised to, and the values that stand for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics import columns
from mr_magics.compiler.ir import BOOL, NONE, NULL, OPAQUE, node
from mr_magics.compiler.runtime.kernels import is_null
from mr_magics.compiler.runtime.lists import Column, Lists
from mr_magics.compiler.values import SCALARS, Value, select, structure


@dataclass(frozen=True)
class Shape:
    dtype: Any
    has_nulls: bool = False
    fields: tuple[Shape, ...] = ()

    @classmethod
    def of(cls, column: Column) -> Shape:
        if isinstance(column, Lists):
            items = cls.of(column.items)
            return cls(pl.List(items.dtype) if items.is_uniform else OPAQUE)
        if isinstance(column.dtype, pl.List):
            return cls(cls.of(Lists.of(column)).dtype, column.has_nulls())
        if isinstance(column.dtype, pl.Struct) and column.dtype != columns.PICKLED:
            return cls(column.dtype, column.has_nulls(), tuple(map(cls.of, column.struct.unnest())))
        return cls(column.dtype, column.has_nulls()) if column.dtype in (*SCALARS, NONE) else cls(OPAQUE)

    @property
    def is_uniform(self) -> bool:
        typed = not self.has_nulls and self.dtype not in (OPAQUE, NONE)
        return typed and all(field.is_uniform for field in self.fields)

    def value(self, *path: str) -> Value:
        """What stands for the input at this path of field names."""
        if self.dtype == NONE:
            return NULL
        present: Value = node("source", self.dtype, path=path)
        if self.fields:
            names = [field.name for field in self.dtype.fields]
            parts = [field.value(*path, name) for name, field in zip(names, self.fields, strict=True)]
            present = structure(self.dtype, parts)
        if self.has_nulls and self.dtype != OPAQUE:
            return select(node(is_null, BOOL, node("source", OPAQUE, path=path)), NULL, present)
        return present
