"""Folders such as `year=2024/`, whose names hold a field of the rows in them, as in Hive."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch

MISSING = "__HIVE_DEFAULT_PARTITION__"

_LONGEST_NAME = 255  # bytes, on most disks
# Spark takes each escape for a character, so letters beyond ASCII stay as they are. Windows drops a last dot.
_UNSAFE = re.compile(r"[^-.\w\x80-\U0010ffff]|\.$", re.ASCII)
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def _escape(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"


def folder_name(field: str, text: str | None) -> str:
    """A `ValueError` if no folder can have it.

    >>> folder_name("town", "../Køge 2"), folder_name("_id", None)
    ('town=..%2FKøge%202', '%5Fid=__HIVE_DEFAULT_PARTITION__')
    """
    value = MISSING if text is None else _UNSAFE.sub(_escape, text)
    if text is not None and (text == MISSING or text.upper() == "NULL"):  # which DuckDB takes for missing
        value = re.sub("^.", _escape, value)
    name = f"{re.sub('^[._]', _escape, _UNSAFE.sub(_escape, field))}={value}"  # or it would be hidden
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"a folder's name has at most {_LONGEST_NAME} bytes")
    return name


def texts_in(path: str) -> dict[str, str | None]:
    """The fields that the folders of a file's path hold.

    >>> texts_in("sales/year=2024/town=New%20York/a=b.csv")
    {'year': '2024', 'town': 'New York'}
    """
    if "=" not in path:
        return {}
    named = (folder.partition("=") for folder in re.split(r"[/\\]", path)[:-1])
    return {
        unquote(name): None if text == MISSING else unquote(text)
        for name, equals, text in named
        if equals and name and columns.can_name_fields([unquote(name)])
    }


def inferred_types(paths: Iterable[str]) -> dict[str, str]:
    """As in pandas and Spark, a field is a number if every folder has one."""
    types: dict[str, str] = {}
    for path in paths:
        for name, text in texts_in(path).items():
            is_number = types.get(name) != "str" and (text is None or _INTEGER.fullmatch(text))
            types[name] = "int" if is_number else "str"
    return types


class PartitionBatch(Batch):
    """Adds the folders' fields to those of a batch's records that are dicts and lack them."""

    def __init__(self, batch: Batch, fields: Mapping[str, Any]) -> None:
        self.batch, self.fields, self.has_columns = batch, fields, batch.has_columns

    def __len__(self) -> int:
        return len(self.batch)

    def keys(self) -> Sequence[Any]:
        return self.batch.keys()

    def key_column(self) -> pl.Series:
        return self.batch.key_column()

    def values(self) -> list[Any]:
        return self._filled(self.batch.values())

    def value_column(self) -> pl.Series:
        column = self.batch.value_column()
        if not columns.is_dict(column.dtype) or not (found := columns.Dicts.of(column)):
            return columns.encode_nested(self._filled(columns.decode(column)))
        return columns.dicts(self._with_constants(found.fields))

    def field_columns(self) -> dict[str, Any] | None:
        fields = self.batch.field_columns()
        return fields and self._with_constants(fields)

    def _with_constants(self, fields: dict[str, Any]) -> dict[str, Any]:
        added = ((name, value) for name, value in self.fields.items() if name not in fields)
        return fields | {name: columns.encode([value]).new_from_index(0, len(self)) for name, value in added}

    def pair(self, row: int) -> tuple[Any, Any]:
        key, record = self.batch.pair(row)
        return key, self._filled([record])[0]

    def line(self, row: int) -> int | None:
        return self.batch.line(row)

    def _filled(self, records: list[Any]) -> list[Any]:
        for name, value in self.fields.items():
            for record in records:
                if type(record) is dict:
                    record.setdefault(name, value)
        return records
