"""Parquet rows as dicts. A piece reads the row groups that start in its share of the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mr_magics import columns
from mr_magics.batch import Batch
from mr_magics.errors import brief
from mr_magics.formats.compression import Damaged
from mr_magics.formats.options import repeated
from mr_magics.formats.piece import Piece
from mr_magics.formats.plan import Dtypes
from mr_magics.formats.records import TableBatch, dict_dtype
from mr_magics.formats.source import Source, SourceFile

_MOST_ROWS = 1 << 15  # in a batch: a dictionary hides how large the rows are
_READ_BYTES = 1 << 20


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    stream = SourceFile(source)
    try:
        file = pq.ParquetFile(
            stream, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        if (twice := repeated(file.schema_arrow.names)) is not None:
            raise source.fail(f"The file has two columns named {brief(twice)}. Rename one.")
        yield file
    except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        if stream.faulted or isinstance(error, MemoryError):
            raise
        raise Damaged(f"it is damaged, or is not Parquet ({str(error).strip()})") from None


def parquet_dtypes(source: Source) -> Dtypes:
    with _opened(source) as file:
        plain = {field.name: _plain_type(field.type) for field in file.schema_arrow}
    fields = {
        name: pl.Series(pa.array([], kind)).dtype if kind else columns.PICKLED for name, kind in plain.items()
    }
    return pl.Int64(), dict_dtype(fields)


def read_parquet(piece: Piece, source: Source) -> Iterator[Batch]:
    size = piece.input.size
    with _opened(source) as file:
        total, first = file.metadata.num_rows, 0
        if not total and not piece.start and (names := file.schema_arrow.names):
            yield TableBatch(0, names, [()] * len(names))  # for `mr.read`, which keeps the columns
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            row, first = first, first + group.num_rows
            if not group.num_rows or not piece.start <= size * row // total < piece.end:
                continue
            rows = source.task.limits.chunk * group.num_rows // max(1, group.total_byte_size)
            for batch in file.iter_batches(max(1, min(rows, _MOST_ROWS)), [index], use_threads=False):
                batch.validate(full=True)
                source.reached = size * (row + batch.num_rows) // total
                yield TableBatch(row, batch.schema.names, list(map(_field, batch.columns)))
                row += batch.num_rows


def _plain_type(kind: Any) -> Any:
    """The Arrow type that holds this one's values as a plain column, if there is one."""
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if types.is_floating(kind):
        return pa.float64()
    text = pa.string(), pa.large_string(), pa.string_view()
    binary = pa.binary(), pa.large_binary(), pa.binary_view()
    return kind if kind in (*text, *binary, pa.bool_(), pa.null()) else None


def _field(array: Any) -> pl.Series | list[Any]:
    if plain := _plain_type(array.type):
        return pl.Series(array.cast(plain))
    values: list[Any] = array.to_pylist(maps_as_pydicts="strict")
    if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type):
        return values
    restore = _tuple_maker(array.type)
    return columns.encode(list(map(restore, values)) if restore else values)


def holds_tuple(kind: Any) -> bool:
    """Our output stores a tuple as a struct with the fields "0", "1", ..."""
    return bool(pa.types.is_struct(kind) and kind.names == list(map(str, range(kind.num_fields))))


def _tuple_maker(kind: Any) -> Callable[[Any], Any] | None:
    """What turns those structs in a value back into tuples, if the type has any."""
    if pa.types.is_struct(kind):
        inner = {field.name: _tuple_maker(field.type) for field in kind}
        if not holds_tuple(kind) and not any(inner.values()):
            return None
        makers = {name: make or _unchanged for name, make in inner.items()}
        if holds_tuple(kind):
            return lambda value: value and tuple(make(value[name]) for name, make in makers.items())
        return lambda value: value and {name: make(value[name]) for name, make in makers.items()}
    if pa.types.is_map(kind) and (make_entry := _tuple_maker(kind.item_type)):
        return lambda value: value and {key: make_entry(entry) for key, entry in value.items()}
    if pa.types.is_list(kind) and (item := _tuple_maker(kind.value_type)):
        return lambda value: value and list(map(item, value))
    return None


def _unchanged(value: Any) -> Any:
    return value
