"""A result: an ordered list of part files, which go when this object does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from mr_magics.batch import Split
from mr_magics.engine.rows import Rows
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.errors import UsageError
from mr_magics.formats.dataframe_output import to_pandas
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
    kinds: frozenset[tuple[str, str]] = frozenset()  # see `ColumnKinds`
    parts: Sequence[Rows] | None = None  # if the user fixed their number
    positional_keys: bool = False
    notes: tuple[str, ...] = ()
    dtypes: None = None

    @property
    def size(self) -> int:
        return self.rows.size

    def splits(self, split_size: int, run_all: RunAll) -> Sequence[Split]:
        return self.rows.cut_by_size(split_size)

    def output_parts(self) -> Sequence[Rows]:
        return self.parts or self.rows.cut_by_size(_OUTPUT_PART_BYTES)

    def to_pandas(self) -> pd.DataFrame:
        needed = self.size * (_OBJECT_GROWTH if self.object_columns() else _TYPED_GROWTH)
        if needed > _free_memory():
            raise UsageError(
                f"the result has {self.rows.count:,} rows and needs about {needed / 1e9:.1f} GB as a "
                "DataFrame, which is more than is free; keep fewer rows with take, write it to a folder with "
                "--output, or work on it in parts with job.to_dask()"
            )
        return _load(self.rows, self.schema)

    def to_dask(self) -> Any:
        import dask
        import dask.dataframe as dd

        partitions = [_Partition(self, rows) for rows in self.rows.cut_by_size(_PARTITION_BYTES)]
        meta = _Partition(self, self.rows.between(0, 1)).load().iloc[:0]
        with dask.config.set({"dataframe.convert-string": False}):  # it would turn every object into text
            return dd.from_map(_Partition.load, partitions, meta=meta, enforce_metadata=False)

    def object_columns(self) -> list[str]:
        ways = Counter(name for name, _ in self.kinds)
        return sorted({name for name, kind in self.kinds if kind == "objects" or ways[name] > 1})


class _Partition:
    """Keeps the result's files alive for as long as the Dask DataFrame is."""

    def __init__(self, result: Result, rows: Rows) -> None:
        self._folder, self._rows, self._schema = result.folder, rows, result.schema
        self._classes = {register_class(cls): cls for cls in result.classes}
        self._objects = result.object_columns()

    def __dask_tokenize__(self) -> object:
        return self._folder.location.path, [(span.file.location.name, *span[1:]) for span in self._rows.spans]

    def load(self) -> pd.DataFrame:
        for token, cls in self._classes.items():
            register_class(cls, token)
        return _load(self._rows, self._schema).astype(dict.fromkeys(self._objects, object))


def _free_memory() -> int:
    from mr_magics.engine.cluster.local import machine_memory

    return min(psutil.virtual_memory().available, machine_memory() - psutil.Process().memory_info().rss)


def _load(rows: Rows, schema: Schema | None) -> pd.DataFrame:
    return to_pandas((to_table(pairs, schema) for pairs in rows), schema)
