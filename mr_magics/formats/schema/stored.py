"""The schema that an output folder stores: the names and types that its job had, in any format."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from functools import cache, reduce
from operator import or_
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.core.columns.times import extremes, is_time
from mr_magics.formats.schema.fields import TYPES, Schema
from mr_magics.formats.schema.values import is_missing, pandas_type
from mr_magics.storage.commit.contents import SCHEMA
from mr_magics.storage.location import InputFile, Location

VERSION = 1
_NAMES: dict[type, str] = {
    int: "int",
    float: "double",
    str: "str",
    bytes: "bytes",
    bool: "boolean",
    Decimal: "decimal",
    dt.datetime: "datetime",
    dt.date: "date",
    dt.time: "time",
    dt.timedelta: "timedelta",
    tuple: "tuple",
    list: "list",
    set: "set",
    dict: "dict",
    np.ndarray: "list",
    np.bool_: "boolean",
}
_BY_DTYPE = {dtype: _NAMES.get(kind, "null") for kind, dtype in columns.PLAIN.items()}
_NUMBERS = {"int", "double", "number"}


@dataclass(frozen=True)
class StoredType:
    """`name` is a type of schemas, or "null" for no values, or "number" for integers among floats."""

    name: str = "null"
    has_gaps: bool = False
    items: tuple[StoredType, ...] = ()  # of tuples that have one length
    zone: str | None = None  # of datetimes that are all in one named zone

    @classmethod
    def of(cls, column: pl.Series) -> StoredType:
        dtype, has_gaps = column.dtype, column.has_nulls()
        if column.null_count() == len(column):
            return cls(has_gaps=has_gaps)
        if columns.is_tuple(dtype):
            return cls("tuple", has_gaps, tuple(map(cls.of, column.drop_nulls().struct.unnest())))
        if found := columns.Dicts.of(column):
            return cls("dict" if found.shapes_in_use() else "null", found.index.has_nulls())
        if isinstance(dtype, pl.List) or dtype in _BY_DTYPE:
            return cls(_BY_DTYPE.get(dtype, "list"), has_gaps)
        return _type_of(columns.decode(extremes(column) if is_time(dtype) else column))

    def __or__(self, other: StoredType) -> StoredType:
        has_gaps, names = self.has_gaps or other.has_gaps, {self.name, other.name}
        if "null" in names:
            return replace(other if self.name == "null" else self, has_gaps=has_gaps)
        if len(names) > 1:
            return StoredType("number" if names <= _NUMBERS else "object", has_gaps)
        items = tuple(map(or_, self.items, other.items)) if len(self.items) == len(other.items) else ()
        return StoredType(self.name, has_gaps, items, self.zone if self.zone == other.zone else None)

    @classmethod
    def parsed(cls, fields: dict[str, Any]) -> StoredType:
        return cls(**{**fields, "items": tuple(map(cls.parsed, fields.get("items", ())))})


def _type_of(values: Sequence[Any]) -> StoredType:
    alike = {(type(value), id(getattr(value, "tzinfo", None))): value for value in values}.values()
    found = reduce(or_, map(_type_of_one, alike), StoredType())
    if found.name == "tuple":
        present = [value for value in values if type(value) is tuple]
        if len(set(map(len, present))) == 1:
            return replace(found, items=tuple(map(_type_of, zip(*present, strict=True))))
    return found


def _type_of_one(value: Any) -> StoredType:
    if is_missing(value):
        return StoredType(has_gaps=True)
    if isinstance(value, np.integer | np.floating) and not isinstance(value, np.timedelta64):
        return StoredType("int" if isinstance(value, np.integer) else "double")
    name = _NAMES.get(type(value)) or {"Timestamp": "datetime", "Timedelta": "timedelta"}.get(
        pandas_type(value)
    )
    return StoredType(
        name or "object", zone=getattr(value.tzinfo, "key", None) if name == "datetime" else None
    )


@dataclass(frozen=True)
class StoredSchema:
    """With no `names` the columns are unknown: the folder has no rows, or some from before it had this."""

    format: str
    names: tuple[str, ...] = ()
    declared: tuple[str | None, ...] = ()
    types: tuple[StoredType, ...] = ()
    partition_by: tuple[str, ...] = ()
    has_rows: bool = False
    keeps_keys: bool = False  # text spells out a missing key
    parquet_types: str | None = None
    checksums: tuple[str, ...] = ()  # of parts of JSON lines; one that matches is known to have these types

    @property
    def schema(self) -> Schema:
        return Schema(self.names, tuple(TYPES[name or "object"] for name in self.declared))

    @property
    def in_files(self) -> dict[str, StoredType]:
        """The columns, but for those that the folders' names hold."""
        found = zip(self.names, self.types, strict=True)
        return {name: kind for name, kind in found if name not in self.partition_by}

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode() + b"\n"

    @classmethod
    def parsed(cls, data: bytes | None) -> StoredSchema | None:
        """`None` for a file that is missing or is not of this version: the parts can be read without it."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            fields: dict[str, Any] = {
                name: tuple(v) if isinstance(v, list) else v for name, v in json.loads(data or b"").items()
            }
            if fields.pop("version") == VERSION:
                found = cls(**{**fields, "types": tuple(map(StoredType.parsed, fields["types"]))})
                return found if len(found.schema.types) == len(found.names) == len(found.types) else None
        return None

    def check_columns(self, new: StoredSchema) -> None:
        """It raises `ValueError` unless the new parts are laid out like the old, as far as is known."""
        if (new.format, new.partition_by) != (self.format, self.partition_by):
            raise ValueError(f"it holds {self._layout}, and the new parts would be {new._layout}")
        if self.names and new.names and new.names != self.names:
            raise ValueError(f"it has the columns {', '.join(self.names)}, not {', '.join(new.names)}")

    def followed_by(self, new: StoredSchema) -> StoredSchema:
        """After an append. It raises `ValueError` unless the new parts are like the old."""
        self.check_columns(new)
        if not self.has_rows:
            return new
        if not new.has_rows:
            return self
        if new.parquet_types != self.parquet_types:
            raise ValueError(f"it has the types {self.parquet_types}, not {new.parquet_types}")
        types = tuple(map(or_, self.types, new.types))
        for name, old, added, both in zip(self.names, self.types, new.types, types, strict=True):
            if both.name == "object" and old.name not in ("object", "null"):
                raise ValueError(f"its column {name!r} holds {old.name}, and the new rows have {added.name}")
        if self.format == "text" and self.line_widths() != new.line_widths():
            raise ValueError("its lines have other fields than the new ones would")
        declared = (
            old if old == added else None for old, added in zip(self.declared, new.declared, strict=True)
        )
        return replace(self, types=types, declared=tuple(declared), checksums=self.checksums + new.checksums)

    @property
    def _layout(self) -> str:
        return self.format + (f" by {', '.join(self.partition_by)}" if self.partition_by else "")

    def line_widths(self) -> list[int | None]:
        """For each column of text output, `None` if it is one field, or else into how many it spreads."""
        kinds = list(self.in_files.values())
        if len(kinds) != 2 or self.partition_by:
            return [None] * len(kinds)
        widths: list[int | None] = [len(kind.items) or None for kind in kinds]
        return [0, widths[1]] if kinds[0].name == "null" and not self.keeps_keys else widths

    def line_fields(self) -> list[StoredType] | None:
        """The type of each field of a line, unless the lines differ in where their columns begin."""
        kinds = list(self.in_files.values())
        if len(kinds) == 2 and not self.partition_by:
            key, value = kinds
            drops_keys = key.has_gaps and key.name != "null" and not self.keeps_keys
            is_uneven = key.name == "list" or (key.name == "tuple" and not key.items)
            if drops_keys or is_uneven or any(kind.items and kind.has_gaps for kind in kinds):
                return None
            kinds = [
                key,
                StoredType("object", value.has_gaps) if value.name == "tuple" and not value.items else value,
            ]
        spread = zip(kinds, self.line_widths(), strict=True)
        return [item for kind, width in spread for item in ([kind] if width is None else kind.items)]


def stored_schemas(files: Iterable[InputFile]) -> list[StoredSchema | None]:
    """For each file, that of the output folder which it is a part of."""
    look_in, foreign = cache(stored_in), set[Location]()

    def of(part: Location) -> StoredSchema | None:
        folders = [part.parent]
        while "=" in folders[-1].name and folders[-1] != folders[-1].parent:
            folders.append(folders[-1].parent)
        # The output's own name may hold a "=". Another tool's may have thousands of folders to ask in.
        for depth in () if folders[-1] in foreign else reversed(range(len(folders))):
            if (found := look_in(folders[depth])) and len(found.partition_by) == depth:
                return found if found.names else None
        foreign.add(folders[-1])
        return None

    return [of(file.location) if file.location.name.startswith("part-") else None for file in files]


def stored_in(folder: Location) -> StoredSchema | None:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return StoredSchema.parsed((folder / SCHEMA).read())
    return None
