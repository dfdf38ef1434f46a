"""A whole file parsed at once by Polars or Arrow. Each function gives `None` where that might not be exact.

The job's own readers then go through the file, and word what is wrong with it.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from mr_magics.core import columns
from mr_magics.formats.write.csv import csv_header

_JSON_BLOCK, _JSON_SAMPLE = 8 << 20, 1 << 15
_JSON_VALUES = {  # Polars checks the syntax, but would take 1 for 1.0 or "1", and a lone surrogate for NUL
    pl.String(): r'"(?:[^"\\\n]|\\[^u\n]|\\u(?:[^dD]|[dD][0-7]|[dD][89abAB]..\\u[dD][c-fC-F]))*"',
    pl.Int64(): "-?[0-9]+",
    pl.Float64(): "-?[0-9]+[.eE][-+0-9eE]+",
    pl.Boolean(): "true|false",
    pl.Null(): "null",
}


def parse_json_lines(
    data: bytes, expected: Mapping[str, pl.DataType], is_sure: bool
) -> list[pl.DataFrame] | None:
    """Flat objects whose fields keep one order and one type.

    The first lines show those, with `expected`. Unless that `is_sure`, a pattern checks every line.
    """
    try:
        lines = data[: data.find(b"\n", _JSON_SAMPLE) + 1 or len(data)].splitlines()
        records = [json.loads(line.decode()) for line in lines]
    except (ValueError, RecursionError):
        return None
    sample = columns.Dicts.of(columns.encode_nested(records))
    if not sample or not (order := sample.common_order()):
        return None
    types = {name: sample.fields[name].dtype for name in sample.names()}
    types = {name: expected.get(name, kind) if kind == pl.Null else kind for name, kind in types.items()}
    if not set(types.values()) <= _JSON_VALUES.keys():
        return None
    members = (f"(?:{_json_name(name)} ?: ?(?:{_JSON_VALUES[types[name]]}|null)(?:, ?)?)?" for name in order)
    pattern = rf"\A(?:\{{{''.join(members)}\}}(?:\r?\n|\z))*\z"
    if is_sure and types == expected and b"\\ud" not in data:
        pattern = ""
    cuts = {0, len(data), *(data.find(b"\n", at) + 1 for at in range(_JSON_BLOCK, len(data), _JSON_BLOCK))}
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        tables = list(pool.map(partial(_json_block, data, pattern, types), pairwise(sorted(cuts))))
    return (
        None if any(table is None for table in tables) else [table for table in tables if table is not None]
    )


def _json_name(name: str) -> str:
    spellings = {json.dumps(name), json.dumps(name, ensure_ascii=False)}
    return f"(?:{'|'.join(map(pl.escape_regex, sorted(spellings)))})"


def _json_block(
    data: bytes, pattern: str, types: dict[str, pl.DataType], span: tuple[int, int]
) -> pl.DataFrame | None:
    block = data[slice(*span)]
    with suppress(pl.exceptions.PolarsError):
        if not pattern or pl.select(pl.lit(block).cast(pl.String).str.contains(pattern)).item():
            return pl.read_ndjson(block, schema=types)
    return None


def parse_csv(data: bytes, types: Mapping[str, pl.DataType]) -> list[pl.Series] | None:
    """As our own writer writes it."""
    header = csv_header(tuple(types))
    if not data.startswith(header):
        return None
    if data.startswith(codecs.BOM_UTF8, len(header)):  # which Polars would drop from the first row
        fields = parse_csv(header + b'""' + b"," * (len(types) - 1) + b"\n" + data[len(header) :], types)
        return fields and [field[1:] for field in fields]
    table = _parse_delimited(data, list(types.values()), header.count(b"\n"))
    if table is not None and table.to_series(-1).has_nulls():  # Polars fills up a row that is too short
        quoted = sum(int(one.str.count_matches(",").sum()) for one in table if one.dtype == pl.String)
        if _count(data, ",") != header.count(b",") + quoted + table.height * (table.width - 1):
            return None
    return None if table is None else table.get_columns()


def parse_text(data: bytes, types: Sequence[pl.DataType]) -> list[pl.Series] | None:
    """Lines that each have just these fields."""
    if b"\r" in data:
        return None
    table = _parse_delimited(data, types, 0, separator="\t", quote_char=None, empty_string_is_null=False)
    if table is None or any(column.has_nulls() for column in table):
        return None
    gaps, count = (table.width - 1, _count(data, "\t")) if table.width > 1 else (1, _count(data, "\n"))
    return table.get_columns() if count == gaps * table.height else None


def may_be_rounded(column: pl.Series) -> bool:
    """For floats from text that no float may have been written as."""
    return column.dtype == pl.Float64 and not (column.abs() < columns.EXACT_IN_A_FLOAT).all()


def _parse_delimited(
    data: bytes, types: Sequence[pl.DataType], skipped: int, **dialect: Any
) -> pl.DataFrame | None:
    if not data[:1].isalnum() or data[:1] == b"x":  # which Polars may take for a compressed file's start
        data, skipped = b"\n" + data, skipped + 1
    schema = {f"column_{place}": dtype for place, dtype in enumerate(types, 1)}
    with suppress(pl.exceptions.PolarsError):
        return pl.read_csv(data, has_header=False, schema=schema, skip_lines=skipped, **dialect)
    return None


def _count(data: bytes, character: str) -> int:
    codes, step = np.frombuffer(data, np.uint8), 1 << 18  # which stays in the processor's cache
    return sum(
        int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(data), step)
    )


def parse_parquet(data: bytes) -> Any:
    """An Arrow table of numbers, text and times."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    plain = pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.large_string(), pa.date32(), pa.null()
    narrow = dict.fromkeys((pa.int8(), pa.int16(), pa.int32()), pa.int64()) | {pa.float32(): pa.float64()}
    with suppress(pa.ArrowException, OSError, ValueError, OverflowError):
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        fields = [field.with_type(narrow.get(field.type, field.type)) for field in file.schema_arrow]
        are_simple = all(
            field.type in plain or (pa.types.is_timestamp(field.type) and field.type.unit in ("us", "ns"))
            for field in fields
        )
        has_int96 = any(column.physical_type == "INT96" for column in file.schema)
        if are_simple and not has_int96 and 0 < len(fields) == len({field.name for field in fields}):
            table = file.read()
            table.validate(full=True)
            for column in (column for column in table.columns if pa.types.is_temporal(column.type)):
                pc.min_max(column).as_py()  # which raises for a year that Python lacks
            return table.cast(pa.schema(fields, file.schema_arrow.metadata))
    return None
