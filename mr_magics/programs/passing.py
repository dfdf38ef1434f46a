"""Programs that pass records through unchanged, as columns."""

from __future__ import annotations

from collections.abc import Iterable

from mr_magics import columns
from mr_magics.batch import Batch, Groups
from mr_magics.errors import Failure
from mr_magics.programs.program import Mapper, Reducer
from mr_magics.programs.sink import Sink
from mr_magics.shuffle.keys import BadKey
from mr_magics.task import Task


class PassingMapper(Mapper):
    def run(self, batches: Iterable[Batch], sink: Sink, task: Task) -> None:
        for batch in batches:
            try:
                sink.add(columns.pair_frame(batch.key_column(), batch.value_column()))
            except BadKey as error:
                raise task.fail(Failure(str(error), file=batch.file)) from None

    def explain(self) -> str:
        return "built-in"


class PassingReducer(Reducer):
    def run(self, batches: Iterable[Groups], sink: Sink, task: Task) -> None:
        for batch in batches:
            for frame in batch.frames:
                sink.add(frame.select("key", "value"))

    def explain(self) -> str:
        return "built-in"
