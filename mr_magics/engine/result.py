"""A result: an ordered list of part files, which go when this object does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import TYPE_CHECKING, Any

import polars as pl
import psutil

from mr_magics.batch import Split
from mr_magics.engine.rows import Rows
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.errors import UsageError
from mr_magics.formats.dataframe_output import ColumnKinds, are_plain, kinds_in, to_pandas
from mr_magics.formats.plan import RunAll
from mr_magics.formats.schema import Schema
from mr_magics.formats.table import to_table
from mr_magics.pickling import register_class

if TYPE_CHECKING:
    import pandas as pd

_OUTPUT_PART_BYTES = 128 << 20
_PARTITION_BYTES = 64 << 20
_TYPED_GROWTH, _OBJECT_GROWTH = 2, 7  # while loading: bytes in pandas for each of ours


@dataclass(frozen=True, eq=False)
class Result:
    """It is also an `InputPlan`, for a later step or job."""

    rows: Rows
    folder: ScratchFolder
    schema: Schema | None
    classes: frozenset[type]
    kinds: ColumnKinds = frozenset()
    parts: Sequence[Rows] | None = None  # if the user fixed their number
    positional_keys: bool = False
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.rows.size

    def splits(self, split_size: int, run_all: RunAll) -> Sequence[Split]:
        return self.rows.cut_by_size(split_size)

    def output_parts(self) -> Sequence[Rows]:
        return self.parts or self.rows.cut_by_size(_OUTPUT_PART_BYTES)

    def to_pandas(self) -> pd.DataFrame:
        needed = self.size * (_TYPED_GROWTH if self._is_typed() else _OBJECT_GROWTH)
        if needed > _free_memory():
            raise UsageError(
                f"the result has {self.rows.count:,} rows and needs about {needed / 1e9:.1f} GB as a "
                "DataFrame, which is more than is free; keep fewer rows with take, write it to a folder with "
                "--output, or work on it in parts with job.to_dask()"
            )
        return to_pandas(_tables(self.rows, self.schema), self.schema)

    def to_dask(self) -> Any:
        import dask
        import dask.dataframe as dd

        pieces = self.rows.cut_by_size(_PARTITION_BYTES)
        kinds = self.kinds
        if len(pieces) == 1:  # `take` may have dropped the rows that some kinds came from
            kinds = frozenset(
                (column.name, kind)
                for table in _tables(self.rows, self.schema)
                for column in table
                for kind in kinds_in(column)
            )
        partitions = [_Partition(self, rows, kinds) for rows in pieces]
        meta = to_pandas([], self.schema, kinds)
        with dask.config.set({"dataframe.convert-string": False}):  # it would turn every object into text
            return dd.from_map(_Partition.load, partitions, meta=meta, enforce_metadata=False)

    def _is_typed(self) -> bool:
        return are_plain(self.kinds) and all(kind is not NoneType for _, kind in self.kinds)


class _Partition:
    """Keeps the result's files alive for as long as the Dask DataFrame is."""

    def __init__(self, result: Result, rows: Rows, kinds: ColumnKinds) -> None:
        self._folder, self._rows, self._schema = result.folder, rows, result.schema
        self._classes = {register_class(cls): cls for cls in result.classes}
        self._kinds = kinds

    def __dask_tokenize__(self) -> object:
        return self._folder.location.path, [(span.file.location.name, *span[1:]) for span in self._rows.spans]

    def load(self) -> pd.DataFrame:
        for token, cls in self._classes.items():
            register_class(cls, token)
        return to_pandas(_tables(self._rows, self._schema), self._schema, self._kinds)


def _free_memory() -> int:
    from mr_magics.engine.cluster.local import machine_memory

    return min(psutil.virtual_memory().available, machine_memory() - psutil.Process().memory_info().rss)


def _tables(rows: Rows, schema: Schema | None) -> Iterator[pl.DataFrame]:
    return (to_table(pairs, schema) for pairs in rows)
