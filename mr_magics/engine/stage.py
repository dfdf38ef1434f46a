"""Drives one stage, from its inputs' splits to its result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from mr_magics.engine import sizing
from mr_magics.engine.code.task_code import StateChanged
from mr_magics.engine.dispatch import Dispatcher
from mr_magics.engine.messages import Link, StepSpec
from mr_magics.engine.notes import hooks_note, order_note
from mr_magics.engine.phase_progress import PhaseProgress
from mr_magics.engine.plan import Feed, Input, Stage
from mr_magics.engine.result import Result
from mr_magics.engine.rows import Rows
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.chain import MapInput
from mr_magics.engine.worker.map_task import MapToPart
from mr_magics.engine.worker.part_output import Part, PartOutput, PartSpec
from mr_magics.engine.worker.scan_task import Scan
from mr_magics.errors import TaskFailed
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.task import Task

_STEADY_THREADS = 4  # where the answer may depend on which splits share a task, every cluster packs alike
_WHOLE = 1 << 62

Piece = TypeVar("Piece")


class StageRun(ABC):
    def __init__(self, stage: Stage, dispatcher: Dispatcher) -> None:
        self._stage, self._dispatcher = stage, dispatcher
        self._job, self._progress = dispatcher.job, dispatcher.progress
        self._maps = self._progress.add_phase("map", stage.step)
        self._inputs: list[MapInput] = []
        self._in_order: set[str] = set()  # the phases that are known to need that

    def run(self, results: Mapping[Stage, Result]) -> Result:
        stage, folder = self._stage, ScratchFolder(self._job.settings, f"step-{self._stage.step}")
        try:
            self._inputs = [task for feed in stage.feeds for task in self._map_inputs(feed, results)]
            spec = PartSpec(folder.location, stage.schema, stage.head)
            return self._result(self._parts(spec), spec, folder)
        except BaseException:
            folder.remove()
            raise

    @abstractmethod
    def _parts(self, spec: PartSpec) -> list[Part]: ...

    def _map_inputs(self, feed: Feed, results: Mapping[Stage, Result]) -> list[MapInput]:
        source = feed.source if isinstance(feed.source, Input) else Input("", results[feed.source])
        mapper = self._job.plan.programs[feed.links[0].programs].mapper
        is_cheap = bool(mapper and not mapper.per_split and source.plan.positional_keys)
        size = source.split_size or sizing.default_split_size(source.plan.size, is_cheap)
        if not source.split_size and self._has_hooks(feed.links[0]):
            size = _WHOLE
        splits = source.plan.splits(size, lambda calls: self._scan(calls, feed.links[0].step))
        threads = self._dispatcher.cluster.threads()
        if size == _WHOLE and max((split.size for split in splits), default=0) > sizing.fair_share(
            source.plan.size, threads
        ):
            self._note(hooks_note(feed.links[0].step.number))
        uses = self._job.state.uses(self._stage, "map")
        has_combiner = any(self._job.plan.programs[link.programs].combiner for link in feed.links)
        if has_combiner or any(use.reach.is_random for use in uses.uses):
            threads = _STEADY_THREADS
        tasks = sizing.pack(splits, threads, source.split_size, is_costly=uses.watches_large)
        return [MapInput(task, feed.links) for task in tasks]

    def _has_hooks(self, link: Link) -> bool:
        """Their state lasts for a split, so that is a whole file, unless the user allows for less."""
        uses = self._job.state.uses(self._stage, "map").uses
        return any(use.programs == link.programs and use.hooks and not use.is_split for use in uses)

    def _note(self, note: str) -> None:
        if note not in self._dispatcher.monitor.notes:
            self._dispatcher.monitor.notes.append(note)

    def _scan(self, calls: Sequence[Callable[[Task], Any]], step: StepSpec) -> list[Any]:
        phase = self._progress.add_phase("scan", self._stage.step, before=self._maps)
        phase.begin([1] * len(calls))
        self._dispatcher.run(phase, lambda task: Scan(calls[task], step, self._job.settings.compile == "all"))
        return phase.outputs()

    def _run_phase(
        self,
        phase: PhaseProgress,
        pieces: Sequence[Piece],
        sizes: Sequence[int],
        work: Callable[[Sequence[Piece]], Work],
        *,
        is_simple: bool = True,
        enough: Callable[[], bool] = lambda: False,
        input_of: Callable[[int], str | None] = lambda task: None,
    ) -> None:
        """A task for each piece; or one for them all, if the user's functions change state.

        A lone task that `is_simple` does the same either way, so it never has to run twice.
        """
        state, name = self._job.state, phase.name
        rules = state.rules(self._stage, name)
        if pieces and (changed := state.uses(self._stage, name).plain_changes):
            self._needs_order(name, changed)
        if name not in self._in_order:
            phase.begin(sizes)
            try:
                lone = replace(rules, in_order=len(pieces) == 1 and is_simple)
                self._dispatcher.run(
                    phase, lambda task: work([pieces[task]]), enough=enough, input_of=input_of, rules=lone
                )
            except StateChanged as found:
                phase.start_over(f"run again in order, as the step changes {found.args[0]}")
                self._needs_order(name, found.args)
        if name in self._in_order:
            phase.begin([sum(sizes)])
            rules = replace(rules, in_order=True)
            self._dispatcher.run(phase, lambda _: work(pieces), enough=enough, input_of=input_of, rules=rules)
        left = [report.state for report in phase.reports()]
        state.keep(self._stage, name, left)
        if left and left[0].changed:
            self._needs_order(name, left[0].changed)

    def _needs_order(self, phase: str, changed: Sequence[str]) -> None:
        if phase not in self._in_order:
            self._in_order.add(phase)
            self._note(order_note(self._stage.step, phase, changed))

    def _run_maps(
        self, work: Callable[[Sequence[MapInput]], Work], enough: Callable[[], bool] = lambda: False
    ) -> None:
        inputs = self._inputs
        links = [link for feed in self._stage.feeds for link in feed.links]
        self._run_phase(
            self._maps,
            inputs,
            [sum(split.size for split in task.splits) for task in inputs],
            lambda tasks: work(_joined(tasks)),
            is_simple=len(links) == 1 and not self._job.plan.programs[links[0].programs].combiner,
            enough=enough,
            input_of=lambda task: inputs[task].splits[0].file,
        )

    def _result(self, parts: list[Part], spec: PartSpec, folder: ScratchFolder) -> Result:
        stage = self._stage
        if stage.head and stage.head.order and len(parts) > 1:
            parts = [self._best_of(parts, spec)]
        rows = Rows.of(part.file for part in parts)
        rows = rows.between(0, stage.head.count) if stage.head else rows
        fixed = None
        if stage.parts:
            by_reducer = stage.shuffle and not stage.head
            fixed = [Rows.of([part.file]) for part in parts] if by_reducer else rows.cut(stage.parts)
        kinds = frozenset().union(*(part.kinds for part in parts))
        return Result(rows, folder, stage.schema, self._job.classes, kinds, fixed, stage.positional_keys)

    def _best_of(self, parts: list[Part], spec: PartSpec) -> Part:
        task = Task(
            step=self._stage.step,
            limits=self._dispatcher.spec.limits,
            temp_folder=str(private_folder(self._job.settings)),
            cancelled=self._dispatcher.stopping,
        )
        with BlockWriter(spec.folder / "part-best") as blocks:
            output = PartOutput(spec, blocks, task)
            for pairs in Rows.of(part.file for part in parts):
                task.check()
                output.add(pairs)
            return output.finish()


def _joined(tasks: Sequence[MapInput]) -> list[MapInput]:
    by_feed = groupby(tasks, lambda task: task.links)
    return [MapInput([split for task in same for split in task.splits], links) for links, same in by_feed]


class MapOnlyStage(StageRun):
    def _parts(self, spec: PartSpec) -> list[Part]:
        state = self._job.state
        reach, later = state.uses(self._stage, "map").reach, state.rules(self._stage, "map").later
        # A later step must see the variables as all the records leave them.
        if spec.head and not spec.head.order and not (reach.may_change and reach.meets(later)):
            self._run_maps(
                lambda inputs: MapToPart(inputs, spec, stops_early=True), lambda: self._first_parts(spec)[1]
            )
            return self._first_parts(spec)[0]
        self._run_maps(lambda inputs: MapToPart(inputs, spec))
        return self._maps.outputs()

    def _first_parts(self, spec: PartSpec) -> tuple[list[Part], bool]:
        """Those of the first maps, and whether they hold the rows that `take` wants."""
        assert spec.head
        parts, wanted = list[Part](), spec.head.count
        while wanted > 0 and len(parts) in self._maps.accepted:
            parts.append(self._maps.accepted[len(parts)].output)
            wanted -= parts[-1].file.rows
            if parts[-1].failure and wanted > 0:
                raise TaskFailed(parts[-1].failure)
        return parts, wanted <= 0
