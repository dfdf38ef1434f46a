"""A stage's map tasks: each input is cut into splits, and those are packed, around any maps that are kept."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any

from mr_magics.core.batch import WHOLE_FILES, Split
from mr_magics.core.task import TaskContext
from mr_magics.engine.driver import sizing
from mr_magics.engine.driver.notes import hooks_note
from mr_magics.engine.driver.submission import Submission
from mr_magics.engine.plan.stages import Input, Stage, StepRef, StepSpec
from mr_magics.engine.reuse.inputs import Pieces, unknown_pieces
from mr_magics.engine.reuse.maps import KeptMap, MapFinder, Unmapped
from mr_magics.engine.worker.map_task import MapInput

RunScans = Callable[[StepSpec, Sequence[Callable[[TaskContext], Any]]], list[Any]]

_STEADY_THREADS = 4  # where the answer may depend on which splits share a task, every cluster packs alike


@dataclass(frozen=True)
class PlannedMap:
    place: int  # of its input, in the stage
    given: MapInput  # with no splits, if it is `kept`
    stretches: Sequence[Unmapped] = ()  # the same splits, if its work is to be kept
    kept: KeptMap | None = None

    @property
    def size(self) -> int:
        return self.kept.size if self.kept else self.given.size


@dataclass(frozen=True)
class MapPlanner:
    """For one input of a stage."""

    job: Submission
    stage: Stage
    place: int
    source: Input
    threads: int
    scan: RunScans
    note: Callable[..., None]

    def plan(self, finder: MapFinder | None) -> list[PlannedMap]:
        """Without a `finder`, nothing is taken from the cache or kept."""
        programs = [self.job.plan.programs_of(ref) for ref in self._steps]
        uses, combines = self.job.state.uses(self.stage, "map"), any(one.combiner for one in programs)
        threads = _STEADY_THREADS if combines or uses.reach.is_random else self.threads
        first = programs[0].mapper
        is_numbered = any(one.mapper and one.mapper.numbers_tasks for one in programs)
        if finder and (is_numbered or not any(finder.pieces.identities)):
            finder = None
        if not finder and not combines:
            size = self._split_size(self.source.plan.size)
            splits = self.source.plan.splits(size, *self._means())
            self._note_if_uneven(size, splits)
            packed = sizing.pack(splits, threads, self.source.split_size, is_costly=uses.watches_large)
            return [PlannedMap(self.place, MapInput(task, self._steps)) for task in packed]
        # A combiner sees which splits share a task, so it gets the same ones whether or not they are kept.
        finder = finder or MapFinder(unknown_pieces(self.source.plan), (), lambda coverage: None)
        found = finder.find(partial(self._cut, finder.pieces), cuts_matter=bool(first and first.per_split))
        unmapped = [split for one in found if isinstance(one, Unmapped) for split in one.splits]
        costs = sizing.costs_of(unmapped, is_size_chosen=False)
        kept = sum(one.size for one in found if isinstance(one, KeptMap))
        size = self.source.split_size or sizing.size_to_keep(costs, kept, threads, uses.watches_large)
        size = max(size, sum(split.size for split in unmapped) // sizing.MOST_MAPS)
        return list(self._packed(found, size))

    @property
    def _steps(self) -> tuple[StepRef, ...]:
        return self.stage.inputs[self.place].steps

    def _means(self) -> tuple[Any, Any]:
        """What an input needs to make its splits: a way to scan, and a folder."""
        limit = self.stage.limit
        may_stop_early = limit and not limit.order and not self.stage.shuffle
        folder = None if may_stop_early else self.job.code.location / f"input-{uuid.uuid4().hex[:8]}"
        return partial(self.scan, self._steps[0].step), folder

    def _cut(
        self, pieces: Pieces, wanted: Sequence[int], earlier_size: int | None
    ) -> tuple[int, list[Sequence[Split]]]:
        size = earlier_size or self._split_size(sum(map(pieces.size_of, wanted)))
        splits = pieces.splits(wanted, size, *self._means())
        self._note_if_uneven(size, [split for its in splits for split in its])
        return size, splits

    def _split_size(self, total: int) -> int:
        first, uses = self._steps[0], self.job.state.uses(self.stage, "map").uses
        if self.source.split_size:
            return self.source.split_size
        if any(use.programs == first.programs and use.hooks and not use.is_split for use in uses):
            return WHOLE_FILES  # the hooks' state lasts for a split, and the user has not allowed for less
        mapper = self.job.plan.programs_of(first).mapper
        if mapper and mapper.per_split:
            return sizing.steady_split_size(total, mapper.starts_slowly)
        return sizing.default_split_size(total, is_cheap=bool(mapper and self.source.plan.positional_keys))

    def _note_if_uneven(self, size: int, splits: Sequence[Split]) -> None:
        largest = max((split.size for split in splits), default=0)
        if size == WHOLE_FILES and largest > sizing.fair_share(self.source.plan.size, self.threads):
            self.note(hooks_note(self._steps[0].step.number))

    def _packed(self, found: Sequence[KeptMap | Unmapped], size: int) -> Iterator[PlannedMap]:
        """A task has whole pieces or a stretch of one, so that no other file's change can void it."""
        is_chosen = bool(self.source.split_size)

        def cost(one: Unmapped) -> int:
            return sum(sizing.costs_of(one.splits, is_chosen))

        def company(one: KeptMap | Unmapped) -> object:
            is_small = isinstance(one, Unmapped) and one.is_whole and cost(one) <= size
            return one.coverage is None if isinstance(one, Unmapped) and is_small else object()

        for _, group in groupby(found, company):
            alike: Any = list(group)
            if isinstance(first := alike[0], KeptMap):
                yield PlannedMap(self.place, MapInput((), self._steps), kept=first)
            elif alike[1:]:
                yield from (self._of(alike[a:b]) for a, b in sizing.shares(list(map(cost, alike)), size))
            else:
                even = size if is_chosen else sizing.evened(cost(first), size)
                shares = sizing.shares(sizing.costs_of(first.splits, is_chosen), even)
                yield from (self._of([first.between(*share)]) for share in shares)

    def _of(self, stretches: Sequence[Unmapped]) -> PlannedMap:
        splits = [split for one in stretches for split in one.splits]
        ends = accumulate(len(one.splits) for one in stretches) if stretches[1:] else range(1, len(splits))
        breaks = frozenset(ends if stretches[0].coverage else ())
        return PlannedMap(self.place, MapInput(splits, self._steps, breaks=breaks), stretches)
