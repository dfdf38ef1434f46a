"""What one stage takes from the cache and leaves in it.

    a map        under its code, and the pieces of input that it read
    a reducer    under its code, the content of the runs, and its range of keys
    the result   under all of the code and the input, and what the stage does with its rows

Each comes with its tasks' reports, so the counters and the bad records are those of a fresh run. A task's
part is kept with all its rows, whatever the schema and `take`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mr_magics.core import counters
from mr_magics.core.secrets import mask
from mr_magics.engine.plan.stages import Input, Stage
from mr_magics.engine.result import Part, Result
from mr_magics.engine.reuse.cache import Delivery
from mr_magics.engine.reuse.fingerprint import digest
from mr_magics.engine.reuse.inputs import Pieces, pieces_of, unknown_pieces
from mr_magics.engine.reuse.job import JobCache, detached
from mr_magics.engine.reuse.keys import JobKeys
from mr_magics.engine.reuse.maps import Coverage, Form, KeptMap, MapFinder
from mr_magics.engine.shipping.environment import DECIMAL
from mr_magics.engine.worker.messages import Report
from mr_magics.shuffle.runs import UNFOLDED, KeyRange, Runs

_LINE = re.compile(r"line \d+[:,] ")  # of the cell as it was then

Phases = Mapping[str, Sequence[tuple[int, Report]]]
"""By a phase's name, each task's size and report."""


@dataclass(frozen=True)
class KeptStage:
    result: Result
    phases: Phases
    notes: Sequence[str]
    changes_state: bool


class StageReuse:
    """`sources` are the stage's inputs, and `workers` is whatever about the cluster bears on its work."""

    def __init__(
        self, stage: Stage, sources: Sequence[Input], keys: JobKeys, kept: JobCache, workers: object
    ) -> None:
        self._stage, self._keys, self._kept = stage, keys.stages[stage], kept
        self._is_forced = kept.settings.reuse is True
        self._pieces = [
            pieces_of(source.plan, keys.classes, not self._is_forced) if code else unknown_pieces(source.plan)
            for source, code in zip(sources, self._keys.maps, strict=True)
        ]
        self._families = [
            digest(code, pieces.reading, source.split_size, workers, pieces.is_inert or keys.outside)
            for source, code, pieces in zip(sources, self._keys.maps, self._pieces, strict=True)
        ]

    @property
    def is_proved(self) -> bool:
        """Whether all that it emits is made by pure code, from values that cannot reach outside."""
        return not self._keys.obstacle and all(pieces.is_inert for pieces in self._pieces)

    @cached_property
    def _whole(self) -> str | None:
        """Of all the stage's code and input."""
        identities = [pieces.identities for pieces in self._pieces]
        is_known = self._keys.reducer is not None and all(self._keys.maps) and all(map(all, identities))
        return digest(self._families, self._keys.reducer, identities) if is_known else None

    def room_for_whole_parts(self) -> int:
        """The bytes that its tasks may write together, beside the rows that `take` leaves."""
        return self._kept.cache.limit() // 2 if self._stage.limit and self._may_reduce else 0

    @property
    def _may_reduce(self) -> bool:
        return self._keys.reducer is not None and all(any(pieces.identities) for pieces in self._pieces)

    # The result

    def result(self, delivery: Delivery) -> KeptStage | None:
        kept: KeptStage | None = (
            self._kept.cache.take(self._whole, self._keys.result, delivery) if self._whole else None
        )
        return kept if kept and self._allows(kept) else None

    def keep_result(self, result: Result, phases: Phases, notes: Sequence[str]) -> None:
        reports = [report for tasks in phases.values() for _, report in tasks]
        kept = KeptStage(detached(result), phases, notes, any(report.state.changed for report in reports))
        if not self._whole or not self._allows(kept) or any(DECIMAL in one.state.process for one in reports):
            return
        unread = Counter[int]()
        for one in self._stage.inputs:
            unread[one.steps[0].step.number] += one.source.plan.size if isinstance(one.source, Input) else 0
        for step in unread:  # an archive's members, or the start of the input, may be less than that
            counts = counters.Counters(*(report.counters.get(step, {}) for report in reports))
            unread[step] = counts[counters.BYTES_READ] + counts[counters.BYTES_REUSED] or unread[step]
        replayed = {
            name: [
                (size, self._replay(report, None, unread if (name, task) == ("map", 0) else {}))
                for task, (size, report) in enumerate(tasks)
            ]
            for name, tasks in phases.items()
        }
        self._kept.put(self._whole, self._keys.result, replace(kept, phases=replayed))

    def _allows(self, kept: KeptStage) -> bool:
        """Changing state and printing are effects, which pure code has not."""
        prints = any(report.log for tasks in kept.phases.values() for _, report in tasks)
        return self._is_forced or not (prints or kept.changes_state)

    # Maps

    def map_finders(self, folds: bool, delivery: Delivery) -> list[MapFinder]:
        """For each input. All give maps of one form, since totals and values cannot be reduced together."""
        listed = [
            list(map(Coverage.parse, self._kept.cache.covers_in(family))) if any(pieces.identities) else []
            for family, pieces in zip(self._families, self._pieces, strict=True)
        ]

        def serving(form: Form) -> list[list[Coverage]]:
            return [[one for one in kept if _serves(one.form, form)] for kept in listed]

        def covered(form: Form) -> int:
            found = ({piece for one in kept for piece in one.pieces} for kept in serving(form))
            return sum(
                len(ids.intersection(its.identities)) for ids, its in zip(found, self._pieces, strict=True)
            )

        best = serving(max(self._forms(folds), key=covered))
        return [
            self._finder(*each, delivery) for each in zip(self._families, self._pieces, best, strict=True)
        ]

    def keep_map(self, place: int, coverage: Coverage, size: int, report: Report) -> None:
        """`place` is its input's, and `size` the bytes that it read."""
        one, output = self._stage.inputs[place], report.output
        form: Form = None
        if isinstance(output, Runs):
            kept: Any = output.file and output
            form = output.folded_as and (self._keys.fold if output.is_folded else UNFOLDED)
        elif (kept := self._with_all_rows(output)) and self._first_rows is not None:
            form = kept.file.rows if output.file.rows >= self._first_rows else None
        if kept and self._may_keep(report):
            unread = {one.steps[0].step.number: size} if isinstance(one.source, Input) else {}
            value = KeptMap(self._replay(report, kept, unread), size), self._keys.fit
            self._kept.put(self._families[place], str(replace(coverage, form=form)), value)

    @property
    def _first_rows(self) -> int | None:
        """If its maps stop when they have so many."""
        limit = self._stage.limit
        return limit.count if limit and not limit.order and not self._stage.shuffle else None

    def _forms(self, folds: bool) -> list[Form]:
        return [*[self._keys.fold] * folds, UNFOLDED] if self._stage.shuffle else [self._first_rows]

    def _finder(self, family: str, pieces: Pieces, kept: list[Coverage], delivery: Delivery) -> MapFinder:
        def take(coverage: Coverage) -> KeptMap | None:
            if not (found := self._kept.cache.take(family, str(coverage), delivery)):
                return None
            (report, size), fit = found
            if not self._may_keep(report):
                return None
            output = report.output if self._stage.shuffle else self._as_it_fits(report.output, fit)
            return KeptMap(replace(report, output=output), size)

        return MapFinder(pieces, kept, take)

    # Reducers

    def reducer_family(self, runs: Sequence[Runs]) -> str | None:
        files = [(run.file.content, run.is_folded) for run in runs if run.file]
        return digest(self._families, self._keys.reducer, files) if self._may_reduce else None

    def reduced(self, family: str, keys: KeyRange, delivery: Delivery) -> Report | None:
        if not (found := self._kept.cache.take(family, repr(keys), delivery)) or not self._may_keep(found[0]):
            return None
        report: Report = found[0]
        return replace(report, output=[self._as_it_fits(report.output, found[1])])

    def keep_reduced(self, family: str, keys: KeyRange, report: Report) -> None:
        if (part := self._with_all_rows(report.output[0])) and self._may_keep(report):
            self._kept.put(family, repr(keys), (self._replay(report, part, {}), self._keys.fit))

    def _may_keep(self, report: Report) -> bool:
        """A task's work stands alone only if it has left no state."""
        state = report.state
        is_alone = not (state.changed or state.saved or DECIMAL in state.process)
        return is_alone and (self._is_forced or not report.log)

    def _with_all_rows(self, part: Part) -> Part | None:
        if not self._stage.limit:
            return part
        if not part.whole or part.failure:
            return None
        return replace(part, file=part.whole, whole=None, is_loose=True)

    def _as_it_fits(self, part: Part, fit: str) -> Part:
        return replace(part, is_loose=part.is_loose or fit != self._keys.fit or bool(self._stage.limit))

    def _replay(self, report: Report, output: object, unread: Mapping[int, int]) -> Report:
        """As a later job will count it. `unread` has the bytes of input, by step."""
        counts = {step: Counter[counters.Name]() for step in (*report.counters, *unread)}
        for step, named in report.counters.items():
            for (group, name), count in named.items():
                lasting = _LINE.sub("", name) if group == counters.HOW_IT_RAN else name
                if (group, name) not in (counters.BYTES_READ, counters.BYTES_REUSED):
                    counts[step][group, lasting] += count
        for step in filter(unread.get, unread):
            counts[step][counters.BYTES_REUSED] = unread[step]
        log = report.log and mask(report.log, self._kept.settings)
        return Report("", output=output, counters=counts, skipped=report.skipped, log=log)


def _serves(kept: Form, wanted: Form) -> bool:
    return kept in (None, wanted) or (isinstance(kept, int) and isinstance(wanted, int) and kept > wanted)
