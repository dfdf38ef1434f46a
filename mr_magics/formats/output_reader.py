"""An output folder as a DataFrame."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.errors import TaskFailed, UsageError, brief
from mr_magics.formats.compression import inner_suffix
from mr_magics.formats.dataframe_output import to_pandas
from mr_magics.formats.jsonl import JsonBatch
from mr_magics.formats.options import ReadOptions
from mr_magics.formats.records import TableBatch
from mr_magics.formats.schema import PAIR, Schema
from mr_magics.formats.splits import FileSplit, read_splits
from mr_magics.formats.table import Refuse, to_table, typed_table
from mr_magics.formats.text import LineBatch
from mr_magics.limits import Limits
from mr_magics.storage.location import InputFile
from mr_magics.task import Task

if TYPE_CHECKING:
    import pandas as pd

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_output(
    files: Sequence[InputFile], schema: Schema | None, encoding: str | None = None
) -> pd.DataFrame:
    """Without a schema, text output gives `key` and `value`, both as text."""
    try:
        tables = [_table(batch, schema) for batch in _batches(files, encoding)]
    except TaskFailed as failed:
        raise _refusal(failed.failure.file, failed.failure.line, failed.failure.reason) from None
    if schema is None and (names := tuple({name: None for table in tables for name in table.columns})):
        schema = Schema(names, (None,) * len(names))
        tables = [_with_columns(table, names) for table in tables]
    return to_pandas(tables, schema)


def _refusal(file: str | None, line: int | None, reason: str) -> UsageError:
    place = f"{file}, line {line}" if line else file
    return UsageError(f"{place}: {reason}" if place else reason)


def _batches(files: Sequence[InputFile], encoding: str | None) -> Iterator[Batch]:
    text, jsonl = ReadOptions(encoding=encoding, keep_bom=True), ReadOptions("jsonl", encoding)
    splits = [
        FileSplit(file, jsonl if inner_suffix(file.name) in _JSON_SUFFIXES else text, 0, file.size)
        for file in files
    ]
    for _, batches in read_splits(splits, Task(limits=Limits(record=sys.maxsize))):
        yield from (batch for batch in batches if len(batch) or isinstance(batch, TableBatch))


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
        return typed_table([stored[name] for name in schema.names], schema, refuse)
    if tuple(stored.columns) == PAIR.names:
        return to_table(stored, schema)
    if stored.width != len(names) or any(
        name in found and name != at for name, at in zip(schema.names, stored.columns, strict=True)
    ):
        raise UsageError(
            f"{batch.file} has the columns {', '.join(stored.columns)}; the schema '{schema}' names others"
        )
    return typed_table(stored.get_columns(), schema, refuse)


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
        if kind and kind.dtype not in (pl.String, pl.Binary):  # a `None` inside a tuple is written out
            fields[place] = fields[place].replace(["None", ""], None)
    return typed_table(fields, schema, refuse)
