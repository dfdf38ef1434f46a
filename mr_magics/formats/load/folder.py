"""The files of a folder as tables, and those as one DataFrame.

file ─► its fields ─► with the job's types ─► with those of its folders ─► picked by the user's schema
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import polars as pl
from xxhash import xxh3_64_hexdigest

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.errors import TaskFailed, UsageError, brief
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats import signatures
from mr_magics.formats.compression import inner_suffix
from mr_magics.formats.load import whole
from mr_magics.formats.read.archives import members_of
from mr_magics.formats.read.files import folder_types
from mr_magics.formats.read.jsonl import JsonBatch
from mr_magics.formats.read.options import BY_SUFFIX, DELIMITED, ReadOptions
from mr_magics.formats.read.source import Source
from mr_magics.formats.read.splits import FileSplit, folder_fields, format_of, is_archive, open_source
from mr_magics.formats.read.text import LineBatch
from mr_magics.formats.schema.fields import CONTAINERS, PAIR, FieldType, Schema, parse_schema
from mr_magics.formats.schema.parsing import declared_fields, plain_dtype, restored
from mr_magics.formats.schema.stored import StoredSchema, stored_schemas
from mr_magics.formats.schema.table import Refuse, named, to_series, to_table
from mr_magics.storage.location import CONCURRENT_REQUESTS, InputFile

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_WHOLE = 1 << 30  # bytes that are parsed at once
_SMALL_FILE = 8 << 20
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")
_UNEVEN = ("number", "object", *CONTAINERS)
_BY_SUFFIX = {**BY_SUFFIX, ".json": "jsonl", ".xml": None}  # Spark calls its JSON lines .json


@dataclass(frozen=True)
class _Table:
    """Some rows of one file. A field is an encoded column, or an Arrow array that pandas may take."""

    fields: dict[str, Any]
    file: str
    format: str
    refuse: Refuse
    declared: Schema | None = None  # by the job that wrote the file

    @property
    def height(self) -> int:
        return len(next(iter(self.fields.values())))


def read_output(
    files: Sequence[InputFile], schema: Schema | None, options: ReadOptions | None = None
) -> pd.DataFrame:
    stored = stored_schemas(files)
    options = replace(options or ReadOptions(), folder_types=folder_types(files, stored))
    task = TaskContext(limits=Limits(record=sys.maxsize))
    are_small = all(file.size < _SMALL_FILE and not file.location.is_local for file in files)
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS if are_small else min(4, pl.thread_pool_size()))
    try:
        read = pool.map(lambda file, its: _Loader(file, its, schema, options, task).tables(), files, stored)
        tables = [table for its_tables in read for table in its_tables]
        known = {name for table in tables for name in table.fields}  # some lines of JSON may lack some
        tables = [_picked(table, schema, known) for table in tables]
    except TaskFailed as failed:
        raise _refusal(failed.failure.file, failed.failure.line, failed.failure.reason) from None
    finally:
        task.cancelled.set()
        pool.shutdown(cancel_futures=True)
    return _frame(tables, schema)


def empty_output(stored: StoredSchema | None, schema: Schema | None) -> pd.DataFrame:
    """For a folder with no parts."""
    return _frame([], schema or (stored.schema if stored and stored.names else None))


def _refusal(file: str | None, line: int | None, reason: str) -> UsageError:
    place = f"{file}, line {line}" if line else file
    return UsageError(f"{place}: {reason}" if place else reason)


@dataclass(frozen=True)
class _Loader:
    """Of one file. `options` are the user's."""

    file: InputFile
    stored: StoredSchema | None
    schema: Schema | None
    options: ReadOptions
    task: TaskContext
    within: Source | None = None  # the archive

    def tables(self) -> list[_Table]:
        options = replace(
            self.options, format=self.options.format or _BY_SUFFIX.get(inner_suffix(self.file.name))
        )
        options = replace(options, keep_bom=not options.format)
        with open_source(self.file, options, self.task, self.within) as source:
            if is_archive(source, options):
                members = (replace(self, file=one, within=source.unpacked()) for one in members_of(source))
                return [table for member in members for table in member.tables()]
            if (
                inner_suffix(self.file.name) == ".json"
                and not self.options.format
                and _ARRAY.match(source.head)
            ):
                options = replace(options, format="json")
            format = format_of(options, source)
            is_usual = self.options == ReadOptions(folder_types=options.folder_types)
            tables = self._at_once(source, format) if is_usual else None
            if tables is None:
                batches = FileSplit(self.file, options, 0, self.file.size).batches(source)
                tables = [table for batch in batches if (table := self._of_batch(batch, format))]
        return list(map(self._as_the_job_had, tables))

    @cached_property
    def _folders(self) -> dict[str, Any]:
        return folder_fields(self.file.name, self.options)

    @cached_property
    def _text_fields(self) -> Schema:
        """The names of a line's fields. A tuple's items are fields of their own."""
        if self.schema:
            return self.schema.without(self._folders) if self._is_partitioned else self.schema
        spread = self.stored and self.stored.line_fields()
        return Schema.untyped(map(str, range(len(spread)))) if spread else PAIR

    @property
    def _is_partitioned(self) -> bool:
        return bool(self._folders and self.schema and set(self.schema.names) - self._folders.keys())

    def _at_once(self, source: Source, format: str) -> list[_Table] | None:
        known = self.stored.in_files if self.stored and self.stored.format == format else {}
        is_text = format == "text" and not source.kind and not signatures.marked_codec(source.head)
        if not (is_text or format in ("jsonl", "parquet") or (format == "csv" and known)):
            return None
        if source.size > _LARGEST_WHOLE or (data := _content(source)) is None:
            return None
        table = partial(
            _Table,
            file=self.file.name,
            format=format,
            refuse=lambda row, reason: _refusal(self.file.name, None, reason),
        )
        types = {name: plain_dtype(kind) for name, kind in known.items()}
        if format == "parquet":
            return self._of_arrow(whole.parse_parquet(data), table)
        if format == "jsonl":
            frames = whole.parse_json_lines(data, types, self._is_as_written(data))
            return None if frames is None else [table(dict(named(frame))) for frame in frames]
        if format == "csv":
            fields = whole.parse_csv(data, types) or whole.parse_csv(data, dict.fromkeys(types, pl.String()))
            return None if fields is None else [table(dict(zip(types, fields, strict=True)))]
        fields = self._text_at_once(data)
        return None if fields is None else [table(dict(zip(self._text_fields.names, fields, strict=True)))]

    def _is_as_written(self, data: bytes) -> bool:
        """And each column is of one type, which JSON spells in one way."""
        if not self.stored or any(kind.name in _UNEVEN for kind in self.stored.types):
            return False
        return xxh3_64_hexdigest(data) in self.stored.checksums

    def _of_arrow(self, arrow: Any, table: Callable[..., _Table]) -> list[_Table] | None:
        from mr_magics.formats.read.parquet import SCHEMA_KEY

        if arrow is None:
            return None
        declared = (arrow.schema.metadata or {}).get(SCHEMA_KEY, b"").decode(errors="replace")
        return [table(dict(zip(arrow.column_names, arrow.columns, strict=True)), declared=_parsed(declared))]

    def _text_at_once(self, data: bytes) -> list[pl.Series] | None:
        if not self.schema and self.stored and (spread := self.stored.line_fields()):
            return whole.parse_text(
                data, [pl.String() if kind.has_gaps else plain_dtype(kind) for kind in spread]
            )
        types = [kind.dtype if kind else pl.String() for kind in self._text_fields.types]
        plain = [dtype for dtype in types if dtype is not None and dtype != pl.Binary]
        fields = whole.parse_text(data, plain) if plain == types else None  # other types may refuse a line
        return None if fields is None or any(map(whole.may_be_rounded, fields)) else fields

    def _of_batch(self, batch: Batch, format: str) -> _Table | None:
        def refuse(row: int, reason: str) -> UsageError:
            return _refusal(
                self.file.name, batch.line(row), f"{reason} The record is {brief(batch.pair(row)[1])}."
            )

        if not len(batch) and format != "parquet":  # whose columns count
            return None
        if isinstance(batch, LineBatch):
            return _Table(
                _split_lines(batch.value_column(), self._text_fields, refuse), self.file.name, format, refuse
            )
        if format in (*DELIMITED, "jsonl", "json", "parquet"):
            declared = _parsed(getattr(batch, "declared", None))
            return _Table(
                _fields_of(batch), self.file.name, "csv" if format == "tsv" else format, refuse, declared
            )
        return _Table(
            {"key": batch.key_column(), "value": batch.value_column()}, self.file.name, "pairs", refuse
        )

    def _as_the_job_had(self, table: _Table) -> _Table:
        """With the stored types and the fields of its folders."""
        stored, fields = self.stored, table.fields
        if stored and stored.format == table.format == "text":
            fields = (
                _gathered(list(fields.values()), stored)
                if not self.schema and stored.line_fields()
                else fields
            )
        elif stored and stored.format == table.format and list(fields) == list(stored.in_files):
            if table.format == "csv" and len(fields) == 1 and next(iter(stored.in_files.values())).has_gaps:
                fields = {name: _without_empty_text(field) for name, field in fields.items()}
            fields = {
                name: restored(fields[name], kind, table.format) for name, kind in stored.in_files.items()
            }
        for name, value in self._folders.items():
            if name not in fields:
                fields = {**fields, name: columns.encode([value]).new_from_index(0, table.height)}
        if stored and fields.keys() >= set(stored.names) and not (self.schema and table.format == "text"):
            fields = {**{name: fields[name] for name in stored.names}, **fields}
            return replace(table, fields=fields, declared=stored.schema)
        return replace(table, fields=fields)


def _picked(table: _Table, schema: Schema | None, known: set[str]) -> _Table:
    """By the user's schema; or else with the types that Parquet alone does not keep."""
    fields, found = table.fields, list(table.fields)
    if not schema:
        is_own = table.format == "parquet" and table.declared and set(table.declared.names) <= set(found)
        return _typed(table, table.declared) if is_own and table.declared else table
    names = schema.names
    if known >= set(names):
        fields = {name: fields.get(name, columns.nulls(table.height)) for name in names}
    elif tuple(found) == PAIR.names:
        pairs = columns.pair_frame(*map(_encoded, fields.values()))
        return replace(table, fields=dict(named(to_table(pairs, schema))))
    elif len(found) != len(names) or any(
        name in found and name != at for name, at in zip(names, found, strict=True)
    ):
        raise UsageError(
            f"{table.file} has the columns {', '.join(found)}; the schema '{schema}' names others"
        )
    return _typed(replace(table, fields=dict(zip(names, fields.values(), strict=True))), schema)


def _typed(table: _Table, schema: Schema) -> _Table:
    fields = dict(table.fields)
    for name, kind in zip(schema.names, schema.types, strict=True):
        if kind and not _has_type(fields[name], kind):
            one = Schema((name,), (kind,))
            fields[name] = declared_fields(
                [_encoded(fields[name]).alias("")], one, table.format, table.refuse
            )[name]
    return replace(table, fields=fields)


def _content(source: Source) -> bytes | None:
    """`None` if it unpacks to more than is parsed at once."""
    blocks, size = [], 0
    for block in source.content(0, source.size, _LARGEST_WHOLE):
        blocks.append(block)
        if (size := size + len(block)) > _LARGEST_WHOLE:
            return None
    return b"".join(blocks)


def _parsed(declared: str | None) -> Schema | None:
    with suppress(UsageError):  # another program has changed the file, and kept its metadata
        return parse_schema(declared) if declared else None
    return None


def _without_empty_text(field: pl.Series) -> pl.Series:
    return field.replace("", None) if field.dtype == pl.String else field


def _fields_of(batch: Batch) -> dict[str, pl.Series]:
    is_table = not isinstance(batch, JsonBatch) and columns.is_dict((column := batch.value_column()).dtype)
    if is_table and (found := columns.Dicts.of(column)):
        return found.fields
    records = [value if isinstance(value, dict) and value else {"value": value} for value in batch.values()]
    names = {name: None for record in records for name in record}
    return {name: columns.encode_nested([record.get(name) for record in records]) for name in names}


def _split_lines(lines: pl.Series, schema: Schema, refuse: Refuse) -> dict[str, pl.Series]:
    """The last field takes the rest of the line. It may be absent, as a `None` value is."""
    count = len(schema.names)
    fields = lines.str.splitn("\t", count).struct.unnest().get_columns()
    if count > 2 and fields[-2].has_nulls():
        row = fields[-2].is_null().arg_true()[0]
        found = lines[row].count("\t") + 1
        raise refuse(row, f"The schema '{schema}' names {count} fields, but the line has {found}.")
    return dict(zip(schema.names, fields, strict=True))


def _gathered(fields: list[pl.Series], stored: StoredSchema) -> dict[str, pl.Series]:
    """The job's columns, from the fields of its lines."""
    spread = zip(fields, stored.line_fields() or (), strict=True)
    values, found = (restored(field, kind, "text") for field, kind in spread), {}
    for name, width in zip(stored.in_files, stored.line_widths(), strict=True):
        if width is None:
            found[name] = next(values)
        else:
            items = list(islice(values, width))
            found[name] = columns.tuples(items) if items else columns.nulls(len(fields[0]))
    return found


def _is_time(array: Any) -> bool:
    return str(array.type).startswith(("timestamp", "date"))


def _encoded(field: Any) -> pl.Series:
    if isinstance(field, pl.Series):
        return field
    return columns.encode(field.to_pylist()) if _is_time(field) else pl.Series(field)


def _has_type(field: Any, kind: FieldType) -> bool:
    """Whether an Arrow array needs no converting."""
    if isinstance(field, pl.Series):
        return False
    if _is_time(field):
        return kind.name == ("datetime" if hasattr(field.type, "unit") else "date")
    return pl.Series(field[:0]).dtype == kind.dtype


def _frame(tables: Sequence[_Table], schema: Schema | None) -> pd.DataFrame:
    import pandas as pd

    names = schema.names if schema else tuple({name: None for table in tables for name in table.fields})
    if not schema and len(found := {table.declared for table in tables}) == 1:
        schema = found.pop()
    declared = dict(zip(schema.names, schema.types, strict=True)) if schema else {}
    filled, series = [table for table in tables if table.height], {}
    for name in names or PAIR.names:
        parts = [
            table.fields[name] if name in table.fields else columns.nulls(table.height) for table in filled
        ]
        series[name] = _from_arrow(parts)
        if series[name] is None:
            series[name] = to_series(list(map(_encoded, parts)), declared.get(name))
        if zone := getattr(getattr(series[name].dtype, "tz", None), "zone", None):
            series[name] = series[name].dt.tz_convert(ZoneInfo(zone))  # older pyarrow gives pytz's zones
    return pd.DataFrame(series, copy=False)


def _from_arrow(parts: list[Any]) -> Any:
    """`None` unless all are Arrow arrays of one type, with no gaps."""
    if not parts or any(
        isinstance(part, pl.Series) or part.null_count or part.type != parts[0].type for part in parts
    ):
        return None
    import pandas as pd
    import pyarrow as pa

    column = pa.chunked_array([chunk for part in parts for chunk in part.chunks])
    text = pd.Series([""]).dtype
    if column.type in (pa.string(), pa.large_string()) and isinstance(text, pd.StringDtype):
        return pd.Series(text.__from_arrow__(column))  # type: ignore[attr-defined]
    series = column.to_pandas()
    # One chunk is not copied, and Arrow's own memory is read-only.
    return series.copy() if column.num_chunks == 1 else series
