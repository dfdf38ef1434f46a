"""`rows()`: dict values as rows, and the two sides of a join as one row.

Whether a right field needs `_right` depends on every left record, since fields may be optional. So it gets
a mark at first, and its name when the whole result is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from mr_magics.core import columns
from mr_magics.core.batch import Batch
from mr_magics.core.columns import Dicts
from mr_magics.core.errors import Failure
from mr_magics.core.task import TaskContext
from mr_magics.programs.failures import with_record
from mr_magics.programs.program import Mapper
from mr_magics.programs.sink import Sink

_MARK = " ⟨right⟩"


@dataclass
class RowMapper(Mapper):
    shared: tuple[str, ...] | None  # the fields on which both sides were joined, if there was a join

    def run(self, batches: Iterable[Batch], sink: Sink, task: TaskContext) -> None:
        for batch in filter(len, batches):
            values = batch.value_column()
            rows = self._whole(values)
            if rows is None:
                records = enumerate(columns.decode(values))
                rows = columns.encode_nested([self._row(value, batch, row, task) for row, value in records])
            sink.add(columns.pair_frame(columns.row_keys(len(rows)), rows))

    def explain(self) -> str:
        return "built-in"

    def _row(self, value: Any, batch: Batch, row: int, task: TaskContext) -> dict[Any, Any]:
        if isinstance(value, Mapping):
            return dict(value)
        is_joined = self.shared is not None and type(value) is tuple and len(value) == 2
        if is_joined and all(isinstance(side, Mapping | None) for side in value):
            left, right = (side or {} for side in value)
            return {
                **left,
                **{self._marked(name): v for name, v in right.items() if not self._repeats(name, left)},
            }
        what = "each side of a join" if is_joined else "each value"
        reason = (
            f"rows() needs {what} to be a dict. Make it one in a mapper, or read a format that gives dicts."
        )
        raise task.fail(with_record(batch, Failure(reason), row))

    def _marked(self, name: Any) -> Any:
        return name + _MARK if type(name) is str and name not in (self.shared or ()) else name

    def _repeats(self, name: Any, left: Iterable[Any]) -> bool:
        return name in (self.shared or ()) and name in left

    def _whole(self, values: pl.Series) -> pl.Series | None:
        """Column by column, where the dtype allows."""
        if found := Dicts.of(values):
            return None if found.index.has_nulls() else values
        if self.shared is None or not columns.is_tuple(values.dtype) or values.has_nulls():
            return None
        sides = [
            Dicts({}, [], side.cast(pl.UInt16)) if side.dtype == pl.Null else Dicts.of(side)
            for side in values.struct.unnest()
        ]
        return self._merged(sides[0], sides[1]) if len(sides) == 2 and sides[0] and sides[1] else None

    def _merged(self, left: Dicts, right: Dicts) -> pl.Series | None:
        lefts, rights = [*left.shapes, ()], [*right.shapes, ()]
        both = left.index.cast(pl.Int64).fill_null(len(left.shapes)) * len(rights)
        both += right.index.cast(pl.Int64).fill_null(len(right.shapes))
        if len(met := both.unique(maintain_order=True)) > columns.MOST_SHAPES:
            return None
        shapes = [
            (*ours, *(self._marked(name) for name in theirs if not self._repeats(name, ours)))
            for ours, theirs in ((lefts[n // len(rights)], rights[n % len(rights)]) for n in met)
        ]
        fields = dict(left.fields)
        for name, field in right.fields.items():
            if not self._repeats(name, fields):
                fields[self._marked(name)] = field
            elif not (has := left.has(name)).all():
                ours, theirs = columns.align([fields[name], field])
                fields[name] = ours.zip_with(has, theirs)
        index = both.replace_strict(met, range(len(met)), return_dtype=pl.UInt16)
        return Dicts(fields, shapes, index).column()


def final_names(names: Iterable[str]) -> dict[str, str]:
    """For the marked ones among all the fields of a result."""
    names = list(names)
    taken, renamed = {name.removesuffix(_MARK) for name in names}, {}
    for marked in (name for name in names if name.endswith(_MARK)):
        name = marked.removesuffix(_MARK)
        if name in names:
            while name in taken:
                name += "_right"
            taken.add(name)
        renamed[marked] = name
    return renamed


def renamed(rows: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    if found := Dicts.of(rows["value"]):
        used = found.names()  # one that no row has may have no new name, or the same as another
        fields = {names.get(name, name): found.fields[name] for name in used}
        shapes = [tuple(names.get(name, name) for name in shape if name in used) for shape in found.shapes]
        return rows.with_columns(value=Dicts(fields, shapes, found.index).column())
    records = [{names.get(name, name): v for name, v in row.items()} for row in columns.decode(rows["value"])]
    return rows.with_columns(value=columns.encode_nested(records))
