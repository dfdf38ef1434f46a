"""The answer for the input read so far: the maps' totals, merged and reduced in the kernel, as streams."""

from __future__ import annotations

import contextlib
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from mr_magics.core.errors import TaskAbort
from mr_magics.core.limits import Limits
from mr_magics.core.pickling import freeze
from mr_magics.core.settings import Settings
from mr_magics.core.task import StopFlag, TaskContext
from mr_magics.engine.driver.progress import PhaseProgress
from mr_magics.engine.plan.stages import Plan, Stage
from mr_magics.engine.result import LimitReached, PartSpec, Result
from mr_magics.engine.reuse.fingerprint import fingerprint
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.shipping.job_state import JobState
from mr_magics.programs.program import Reducer
from mr_magics.programs.sorting import Limit
from mr_magics.shuffle.blocks import BlockFile, BlockWriter, DamagedFile
from mr_magics.shuffle.runs import KeyRange, Runs
from mr_magics.storage.location import Location

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 100_000
_LIMITS = Limits(buffer=16 << 20, memory=128 << 20)
_WORTH_MERGING = 8


class MapSoFar(NamedTuple):
    runs: Runs
    size: int  # of the input that they stand for
    is_final: bool


@dataclass(frozen=True)
class Mapped:
    """What the maps of a stage have written by now, in the order of the input."""

    outputs: Sequence[MapSoFar]
    total: int

    @classmethod
    def of(cls, maps: PhaseProgress, folder: Location) -> Mapped:
        sizes, finished, outputs = maps.sizes, maps.accepted.copy(), {}
        for task, (runs, size) in maps.peeks().items():
            file = runs.file and replace(runs.file, location=folder / runs.file.location.name)
            outputs[task] = MapSoFar(replace(runs, file=file), size, False)
        for task in finished.keys() & range(len(sizes)):  # the maps may be being planned anew
            outputs[task] = MapSoFar(finished[task].output, sizes[task], True)
        return cls([outputs[task] for task in sorted(outputs)], sum(sizes))


def preview_of(
    plan: Plan, state: JobState, settings: Settings, classes: frozenset[type]
) -> AnswerSoFar | None:
    """If the job ends in a reducer that folds, and perhaps a sort."""
    stage = last = plan.stages[-1]
    (read, *others), is_sort = last.inputs, last.shuffle and last.order and last.step not in plan.built
    if (
        is_sort
        and not others
        and not read.steps[1:]
        and isinstance(read.source, Stage)
        and not read.source.limit
    ):
        stage = read.source
    grouping = stage.shuffle and plan.programs_of(stage.shuffle).grouping
    if not (grouping and grouping.may_fold and state.reducer_stands_alone(stage)):
        return None
    count = min(last.limit.count, MOST_ROWS + 1) if last.limit else MOST_ROWS + 1
    with contextlib.suppress(Exception):  # it reads something that only an import can give
        return AnswerSoFar(stage, Limit(count, last.order), plan, settings, classes)
    return None


class AnswerSoFar:
    """Any thread may ask for `rows`. The reducer runs again each time, so it has to be proved pure."""

    def __init__(
        self, stage: Stage, limit: Limit, plan: Plan, settings: Settings, classes: frozenset[type]
    ) -> None:
        assert stage.shuffle
        self.stage = stage
        self.mapped: Callable[[], Mapped | None] = lambda: None
        self._shown = replace(stage, limit=limit, parts=None, order=None)
        self._step, self._settings, self._classes = stage.shuffle.step, settings, classes
        programs = plan.programs_of(stage.shuffle)
        self._grouping: Any = programs.grouping
        self._frozen = freeze(programs.reducer)  # the notebook may move on while the job runs
        self._lock, self._closed = threading.Lock(), StopFlag()
        self._last: pd.DataFrame | None = None
        self._read = 0
        self._merged: tuple[list[BlockFile], BlockFile] | None = None  # the first maps' files, as one

    def close(self) -> None:
        self._closed.set()
        self.mapped = lambda: None

    def rows(self) -> pd.DataFrame | None:
        with self._lock:
            if not (mapped := self.mapped()) or not self._reducer:
                return None
            outputs = _of_one_form(mapped.outputs)
            if (read := sum(one.size for one in outputs)) > self._read:
                # A file may go at any moment, and a reducer may fail on totals that are not yet whole.
                with contextlib.suppress(DamagedFile, OSError, TaskAbort):
                    self._last, self._read = self._frame(outputs, read / mapped.total), read
            return None if self._last is None else self._last.copy()

    @cached_property
    def _reducer(self) -> Reducer | None:
        reducer: Reducer = pickle.loads(self._frozen)
        proof = fingerprint(reducer, if_pure=True)
        return None if proof.obstacle or proof.prints else reducer

    @cached_property
    def _folder(self) -> ScratchFolder:
        return ScratchFolder(
            replace(self._settings, scratch=str(private_folder(self._settings).parent)), "so-far"
        )

    def _frame(self, outputs: Sequence[MapSoFar], share: float) -> pd.DataFrame:
        step, is_folded = self._step, any(one.runs.is_folded for one in outputs)
        task = TaskContext(
            step=step.number,
            conf=step.conf,
            limits=_LIMITS,
            temp_folder=self._folder.location.path,
            skip_bad_records=step.skip_bad_records,
            cancelled=self._closed,
        )
        with contextlib.ExitStack() as undo:
            files = self._files(outputs, is_folded, task, undo)
            result = self._reduced(self._grouping.groups(files, KeyRange(), is_folded, task)[0], task, undo)
            frame = result.head(MOST_ROWS)
        cut = f", first {MOST_ROWS:,} rows" if result.rows.count > MOST_ROWS else ""
        frame.attrs = {"share": share, "note": f"so far: {int(100 * share)}% of the input{cut}"}
        return frame

    def _files(
        self,
        outputs: Sequence[MapSoFar],
        is_folded: bool,
        task: TaskContext,
        undo: contextlib.ExitStack,
    ) -> list[BlockFile]:
        files, settled = list[BlockFile](), 0
        for runs, _, is_final in outputs:
            if file := runs.file:
                settled += is_final and settled == len(files)
                if not is_final and file.location.is_local:  # its map will soon replace it
                    file = file.linked_as(self._folder.location / uuid.uuid4().hex)
                    undo.callback(file.remove)
                files.append(file)
        sources, merged = self._merged or ([], None)
        first = [merged] if merged and files[: len(sources)] == sources else []
        rest = files[len(sources) * len(first) :]
        if is_folded and (new := settled - len(files) + len(rest)) >= _WORTH_MERGING:
            with BlockWriter(self._folder.location / uuid.uuid4().hex) as blocks:
                first, rest = [self._grouping.merged([*first, *rest[:new]], blocks, task)], rest[new:]
            self._merged = files[:settled], first[0]
            if merged:
                merged.remove()
        return [*first, *rest]

    def _reduced(self, groups: Any, task: TaskContext, undo: contextlib.ExitStack) -> Result:
        assert self._reducer
        spec = PartSpec(self._folder.location, self._shown.schema, self._shown.limit)
        with spec.output(uuid.uuid4().hex, task) as output:
            undo.callback(output.remove)

            def add(pairs: pl.DataFrame) -> None:
                output.add(pairs)
                if output.is_full:
                    raise LimitReached

            with contextlib.suppress(LimitReached):
                self._reducer.run(groups, sink := self._reducer.new_sink(add, task), task)
                sink.flush()
            return self._shown.result_of([output.finish()], self._folder, self._classes)


def _of_one_form(outputs: Sequence[MapSoFar]) -> list[MapSoFar]:
    """Totals and values cannot be merged. The job itself will soon run some maps again."""
    usable = [one for one in outputs if one.runs.file]
    form = next((one.runs.folded_as for one in reversed(usable) if one.runs.folded_as), None)
    return [one for one in usable if one.runs.folded_as in (None, form)]
