"""Parquet rows as dicts. A split reads the row groups that start in its share of the rows."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.columns import times
from mr_magics.core.errors import brief
from mr_magics.core.text import repeated
from mr_magics.formats.compression import Damaged
from mr_magics.formats.read.options import FileRange
from mr_magics.formats.read.source import Source, SourceFile
from mr_magics.formats.records import TableBatch

SCHEMA_KEY = b"mr_magics.schema"
_MOST_ROWS = 1 << 16  # in a batch: a dictionary hides how large the rows are
_READ_BYTES = 1 << 20


@contextmanager
def _opened(source: Source, int96_unit: str = "us") -> Iterator[Any]:
    """Spark's INT96 times reach the year 9999, and in nanoseconds would wrap around."""
    stream = SourceFile(source)
    try:
        file = pq.ParquetFile(
            stream,
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
        if (twice := repeated(file.schema_arrow.names)) is not None:
            raise source.fail(f"The file has two columns named {brief(twice)}. Rename one.")
        yield file
    except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        if stream.fault or isinstance(error, MemoryError):
            raise
        raise Damaged(f"it is damaged, or is not Parquet ({str(error).strip()})") from None


def read_parquet(file_range: FileRange, source: Source) -> Iterator[Batch]:
    with _opened(source) as file:
        declared = (file.schema_arrow.metadata or {}).get(SCHEMA_KEY, b"").decode(errors="replace") or None
        for batch in _batches(file_range, source, file):
            batch.declared = declared
            yield batch


def _batches(file_range: FileRange, source: Source, file: Any) -> Iterator[TableBatch]:
    size, names, total, first = source.size, file.schema_arrow.names, file.metadata.num_rows, 0
    if not total and not file_range.start and names:
        yield TableBatch(0, names, [()] * len(names))  # for `mr.read`, which keeps the columns
    wanted = source.task.fields
    read = names if wanted is None else [name for name in names if name in wanted] or names[:1]
    with ExitStack() as stack:
        has_int96 = any(column.physical_type == "INT96" for column in file.schema)
        fine = stack.enter_context(_opened(source, "ns")) if has_int96 else file
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            row, first = first, first + group.num_rows
            if not group.num_rows or not file_range.start <= size * row // total < file_range.end:
                continue
            rows = source.task.limits.chunk * group.num_rows // max(1, _size_of(group, read))
            batches = partial(_row_group, file, fine, index, row, max(1, min(rows, _MOST_ROWS)), source)
            wholes = batches(names)  # read only for a failure
            for batch in batches(read):
                source.reached = size * batch.rows.stop // total
                batch.wholes = None if read == names else wholes
                yield batch


def _size_of(group: Any, names: list[str]) -> int:
    if len(names) == group.num_columns:
        return int(group.total_byte_size)
    chunks, starts = map(group.column, range(group.num_columns)), tuple(names)
    return sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema.startswith(starts))


def _row_group(
    file: Any, fine: Any, index: int, row: int, rows: int, source: Source, names: list[str]
) -> Iterator[_RowBatch]:
    """These columns, so many `rows` at a time. `fine` is the file with its INT96 times in nanoseconds."""
    int96 = (
        [] if fine is file else [n for n in names if fine.schema_arrow.field(n) != file.schema_arrow.field(n)]
    )
    finer: Any = fine.iter_batches(rows, [index], int96, use_threads=False) if int96 else repeat({})
    for batch, nanos in zip(file.iter_batches(rows, [index], names, use_threads=False), finer, strict=False):
        batch.validate(full=True)
        fields = {
            name: _field(name, batch[name], nanos[name] if name in int96 else None, source) for name in names
        }
        yield _RowBatch(range(row, row := row + batch.num_rows), fields)


class _RowBatch(TableBatch):
    """Plain fields stay in Arrow's arrays until more is asked for, as compiled code can read those."""

    has_columns = True
    wholes: Iterator[_RowBatch] | None = None  # if it lacks columns: its row group's batches with all of them
    _whole: _RowBatch | None = None

    def __init__(self, rows: range, arrays: dict[str, Any]) -> None:
        self.rows, self.names, self._arrays, self.line_of = rows, list(arrays), arrays, lambda row: None

    @cached_property
    def fields(self) -> list[Any]:  # type: ignore[override]
        return [pl.Series(one) if isinstance(one, pa.Array) else one for one in self._arrays.values()]

    def field_columns(self) -> dict[str, Any] | None:
        return {name: columns.encode(one) if type(one) is list else one for name, one in self._arrays.items()}

    def pair(self, row: int) -> tuple[Any, Any]:
        if self.wholes is None:
            return super().pair(row)
        while not (self._whole and self.rows[row] in self._whole.rows):
            self._whole = next(self.wholes)
        return self._whole.pair(self.rows[row] - self._whole.rows.start)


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


def _field(name: str, array: Any, in_nanoseconds: Any, source: Source) -> Any:
    if plain := _plain_type(array.type):
        return array.cast(plain)
    if in_nanoseconds is None and (column := _times(array)) is not None:
        return column
    try:
        exact = array.cast(pa.time64("us")) if array.type == pa.time64("ns") else array
        values: list[Any] = exact.to_pylist(maps_as_pydicts="strict")
        if in_nanoseconds is not None and array.cast(in_nanoseconds.type, safe=False) != in_nanoseconds:
            values = _with_nanoseconds(values, in_nanoseconds.to_pylist(maps_as_pydicts="strict"))
    except (OverflowError, ValueError, KeyError) as error:
        reason = f"The column {brief(name)} has a value that Python's types cannot hold ({error})."
        raise source.fail(f"{reason} Write that column as text or numbers.") from None
    if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type):
        return values
    restore = _tuple_maker(array.type)
    return columns.encode_nested(list(map(restore, values)) if restore else values)


def _times(array: Any) -> pl.Series | None:
    """Of dates, or of datetimes with no zone, if Python's types hold them."""
    if array.type not in (pa.date32(), pa.timestamp("ms"), pa.timestamp("us")):
        return None
    column = pl.Series(array)
    if not column.cast(pl.Date).is_between(dt.date.min, dt.date.max).all():
        return None
    if array.type == pa.date32():
        return times.column_of(times.DATE, column.to_physical())
    return times.column_of(times.NAIVE, column.dt.epoch("us"))


def _with_nanoseconds(value: Any, fine: Any) -> Any:
    """Hive and Impala do store them. `fine` is the value as read in nanoseconds, perhaps wrapped around."""
    if isinstance(value, list):
        return list(map(_with_nanoseconds, value, fine))
    if isinstance(value, dict):
        return dict(zip(value, map(_with_nanoseconds, value.values(), fine.values()), strict=True))
    if not isinstance(value, dt.datetime) or not hasattr(fine, "nanosecond"):
        return value
    gap = fine.value - (value.replace(tzinfo=None) - times.EPOCH) // dt.timedelta(microseconds=1) * 1000
    # Older pyarrow stores a negative time of day before 1970, which reads right only in nanoseconds.
    return fine if 0 < gap < 1000 or 0 < gap + 2**64 < 1000 else value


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
