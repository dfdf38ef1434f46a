"""An output folder as a DataFrame."""

from __future__ import annotations

import ast
import datetime as dt
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.errors import TaskFailed, UsageError, brief
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.compression import inner_suffix
from mr_magics.formats.read.files import FileSplit, read_splits
from mr_magics.formats.read.jsonl import JsonBatch, parse_lines
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.text import LineBatch
from mr_magics.formats.records import TableBatch
from mr_magics.formats.schema.fields import CONTAINERS, PAIR, FieldType, Schema, parse_schema
from mr_magics.formats.schema.table import Refuse, to_pandas, to_table, typed_table
from mr_magics.storage.location import InputFile

if TYPE_CHECKING:
    import pandas as pd

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d\d?):(\d\d):(\d\d)(?:\.(\d{1,9}))?", re.ASCII)


def read_output(
    files: Sequence[InputFile], schema: Schema | None, encoding: str | None = None
) -> pd.DataFrame:
    """Without a schema, text output gives `key` and `value`, both as text."""
    tables, declared = [], set()
    try:
        for batch in _batches(files, encoding):
            tables.append(_table(batch, schema))
            declared.add(batch.declared if isinstance(batch, TableBatch) else None)
    except TaskFailed as failed:
        raise _refusal(failed.failure.file, failed.failure.line, failed.failure.reason) from None
    if schema is None and len(declared) == 1 and (text := declared.pop()):
        with suppress(UsageError):  # another program has changed the file, and kept its metadata
            stored = parse_schema(text)
            if all(tuple(table.columns) == stored.names for table in tables):
                refuse = lambda row, reason: UsageError(reason)  # noqa: E731
                return to_pandas([_typed(table.get_columns(), stored, refuse) for table in tables], stored)
    if schema is None and (names := tuple({name: None for table in tables for name in table.columns})):
        schema = Schema(names, (None,) * len(names))
        tables = [_with_columns(table, names) for table in tables]
    return to_pandas(tables, schema)


def _typed(fields: Sequence[pl.Series], schema: Schema, refuse: Refuse) -> pl.DataFrame:
    """A set is stored as a list."""
    fields = [
        columns.encode(list(map(_as_set, columns.decode(field)))) if kind and kind.name == "set" else field
        for field, kind in zip(fields, schema.types, strict=True)
    ]
    return typed_table(fields, schema, refuse)


def _as_set(value: Any) -> Any:
    with suppress(TypeError):
        if isinstance(value, list) and len(set(value)) == len(value):
            return set(value)
    return value


def _refusal(file: str | None, line: int | None, reason: str) -> UsageError:
    place = f"{file}, line {line}" if line else file
    return UsageError(f"{place}: {reason}" if place else reason)


def _batches(files: Sequence[InputFile], encoding: str | None) -> Iterator[Batch]:
    text, jsonl = ReadOptions(encoding=encoding, keep_bom=True), ReadOptions("jsonl", encoding)
    splits = [
        FileSplit(file, jsonl if inner_suffix(file.name) in _JSON_SUFFIXES else text, 0, file.size)
        for file in files
    ]
    for _, batches in read_splits(splits, TaskContext(limits=Limits(record=sys.maxsize))):
        for batch in batches:
            if isinstance(batch, LineBatch) and inner_suffix(batch.file or "") in _JSON_SUFFIXES:
                for parsed in parse_lines(batch.chunk):  # of a member of an archive
                    parsed.file = batch.file
                    yield parsed
            elif len(batch) or isinstance(batch, TableBatch):
                yield batch


def _with_columns(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """JSON objects may lack some."""
    absent = pl.repeat(None, table.height, dtype=pl.Null, eager=True)
    return pl.DataFrame({name: table.get_column(name, default=absent) for name in names})


def _table(batch: Batch, schema: Schema | None) -> pl.DataFrame:
    def refuse(row: int, reason: str) -> UsageError:
        return _refusal(batch.file, batch.line(row), f"{reason} The record is {brief(batch.pair(row)[1])}.")

    if isinstance(batch, LineBatch):
        return _text_table(batch.value_column(), schema or PAIR, refuse)
    if not isinstance(batch, TableBatch | JsonBatch):
        return to_table(columns.pair_frame(batch.key_column(), batch.value_column()), schema)
    stored = _stored_table(batch)
    if schema is None:
        return stored
    names, found = set(schema.names), set(stored.columns)
    if names <= found:
        return _typed([stored[name] for name in schema.names], schema, refuse)
    if tuple(stored.columns) == PAIR.names:
        return to_table(stored, schema)
    if stored.width != len(names) or any(
        name in found and name != at for name, at in zip(schema.names, stored.columns, strict=True)
    ):
        raise UsageError(
            f"{batch.file} has the columns {', '.join(stored.columns)}; the schema '{schema}' names others"
        )
    return _typed(stored.get_columns(), schema, refuse)


def _stored_table(batch: Batch) -> pl.DataFrame:
    column = batch.value_column()
    if columns.is_dict(column.dtype):
        fields = column.struct.unnest()
        return pl.DataFrame({field.name.removeprefix(columns.FIELD_PREFIX): field for field in fields})
    records = [value if isinstance(value, dict) and value else {"value": value} for value in batch.values()]
    names = {name: None for record in records for name in record}
    return pl.DataFrame({name: columns.encode([record.get(name) for record in records]) for name in names})


def _text_table(lines: pl.Series, schema: Schema, refuse: Refuse) -> pl.DataFrame:
    """The last field takes the rest of the line. It may be absent, as a `None` value is."""
    count = len(schema.names)
    fields = lines.str.splitn("\t", count).struct.unnest().get_columns()
    if count > 2 and fields[-2].has_nulls():
        row = fields[-2].is_null().arg_true()[0]
        found = lines[row].count("\t") + 1
        raise refuse(row, f"The schema '{schema}' names {count} fields, but the line has {found}.")
    for place, kind in enumerate(schema.types):
        if kind and kind.dtype != pl.String:
            fields[place] = _parsed(fields[place], kind)
    return typed_table(fields, schema, refuse)


def _parsed(field: pl.Series, kind: FieldType) -> pl.Series:
    """What `str` wrote, for the types that take no text. A `None` inside a tuple is written out."""
    if kind.dtype == pl.Binary:  # a command's output has its bytes as they are
        is_ours = field.str.contains(r"""^(b'.*'|b".*"|None)$""").all()
        return columns.encode(list(map(_literal, field))) if is_ours else field
    field = field.replace(["None", ""], None)
    if kind.name == "timedelta":
        return columns.encode(list(map(_duration, field)))
    return columns.encode(list(map(_literal, field))) if kind.name in CONTAINERS else field


def _literal(text: str | None) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text or "")
    return text


def _duration(text: str | None) -> Any:
    if not (found := _DURATION.fullmatch(text or "")):
        return text
    days, hours, minutes, seconds, nanoseconds = found.groups("0")
    whole = dt.timedelta(int(days), int(seconds), hours=int(hours), minutes=int(minutes))
    micro, nano = divmod(int(nanoseconds.ljust(9, "0")), 1000)
    if not nano:
        return whole + dt.timedelta(microseconds=micro)
    import pandas as pd

    return pd.Timedelta(text)  # type: ignore[arg-type]
