"""Drives one stage, from its inputs' splits to its result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mr_magics.batch import Split
from mr_magics.engine import sizing
from mr_magics.engine.dispatch import Dispatcher
from mr_magics.engine.messages import Link, StepSpec
from mr_magics.engine.plan import Feed, Input, Stage
from mr_magics.engine.result import Result
from mr_magics.engine.rows import Rows
from mr_magics.engine.scratch import ScratchFolder, private_folder
from mr_magics.engine.worker.attempt import Work
from mr_magics.engine.worker.map_task import MapToPart
from mr_magics.engine.worker.part_output import Part, PartOutput, PartSpec
from mr_magics.engine.worker.scan_task import Scan
from mr_magics.errors import TaskFailed
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.task import Task

_STEADY_THREADS = 4  # a job that keeps state is packed alike on every cluster


@dataclass(frozen=True)
class MapInput:
    splits: Sequence[Split]
    links: Sequence[Link]


class StageRun(ABC):
    def __init__(self, stage: Stage, dispatcher: Dispatcher) -> None:
        self._stage, self._dispatcher = stage, dispatcher
        self._job, self._progress = dispatcher.job, dispatcher.progress
        self._maps = self._progress.add_phase("map", stage.step)
        self._inputs: list[MapInput] = []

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
        size = source.split_size or sizing.default_split_size(source.plan.size)
        splits = source.plan.splits(size, lambda calls: self._scan(calls, feed.links[0].step))
        threads = _STEADY_THREADS if self._job.keeps_state else self._dispatcher.cluster.threads()
        return [MapInput(task, feed.links) for task in sizing.pack(splits, threads, source.split_size)]

    def _scan(self, calls: Sequence[Callable[[Task], Any]], step: StepSpec) -> list[Any]:
        phase = self._progress.add_phase("scan", self._stage.step, before=self._maps)
        phase.begin([1] * len(calls))
        self._dispatcher.run(phase, lambda task: Scan(calls[task], step))
        return phase.outputs()

    def _run_maps(self, work: Callable[[MapInput], Work], enough: Callable[[], bool] = lambda: False) -> None:
        inputs = self._inputs
        self._maps.begin([sum(split.size for split in task.splits) for task in inputs])
        self._dispatcher.run(
            self._maps,
            lambda task: work(inputs[task]),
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
            temp_folder=str(private_folder()),
            cancelled=self._dispatcher.stopping,
        )
        with BlockWriter(spec.folder / "part-best") as blocks:
            output = PartOutput(spec, blocks, task)
            for pairs in Rows.of(part.file for part in parts):
                task.check()
                output.add(pairs)
            return output.finish()


class MapOnlyStage(StageRun):
    def _parts(self, spec: PartSpec) -> list[Part]:
        def work(task: MapInput) -> Work:
            return MapToPart(task.splits, task.links, spec)

        if spec.head and not spec.head.order:
            return self._first_parts(work, spec.head.count)
        self._run_maps(work)
        return self._maps.outputs()

    def _first_parts(self, work: Callable[[MapInput], Work], wanted: int) -> list[Part]:
        """Runs maps only until the first ones hold the rows that `take` wants."""
        parts: list[Part] = []

        def has_enough() -> bool:
            nonlocal wanted
            while wanted > 0 and len(parts) in self._maps.accepted:
                parts.append(self._maps.accepted[len(parts)].output)
                wanted -= parts[-1].file.rows
                if parts[-1].failure and wanted > 0:
                    raise TaskFailed(parts[-1].failure)
            return wanted <= 0

        self._run_maps(work, has_enough)
        has_enough()
        return parts
