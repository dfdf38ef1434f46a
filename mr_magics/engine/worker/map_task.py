"""A map task, whose output is either sorted runs or a part of a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mr_magics.batch import Split
from mr_magics.engine.messages import Link
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.engine.worker.capture import muted
from mr_magics.engine.worker.chain import Chain
from mr_magics.engine.worker.part_output import Enough, Part, PartOutput, PartSpec
from mr_magics.engine.worker.shuffle_output import ABANDONED, CannotFold, Runs, ShuffleOutput
from mr_magics.errors import TaskFailed
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.storage.location import Location


@dataclass(frozen=True)
class MapToRuns:
    splits: Sequence[Split]
    links: Sequence[Link]
    shuffle: Link
    folder: Location
    may_fold: bool

    def run(self, attempt: Attempt) -> Runs:
        code = attempt.load_code()
        programs = code.programs[self.shuffle.programs]
        fold = programs.fold if self.may_fold else None
        with BlockWriter(self.folder / f"run-{attempt.id}") as blocks:
            output = ShuffleOutput(programs, fold, blocks, attempt.task(self.shuffle.step))
            try:
                Chain(attempt, code, self.links, output.add, programs.groups_by_key).run(self.splits)
            except CannotFold:
                return Runs(None, [], ABANDONED)
            runs = output.finish()
        if check := programs.combiner_check:
            with muted():
                task = attempt.task(self.shuffle.step)
                check.run(lambda: attempt.load_code().programs[self.shuffle.programs].combiner_check, task)
        return runs


@dataclass(frozen=True)
class MapToPart:
    splits: Sequence[Split]
    links: Sequence[Link]
    part: PartSpec

    def run(self, attempt: Attempt) -> Part:
        code = attempt.load_code()
        with BlockWriter(self.part.folder / f"part-{attempt.id}") as blocks:
            output = PartOutput(self.part, blocks, attempt.task(self.links[-1].step))
            chain = Chain(attempt, code, self.links, output.add, grouped=False)
            if self.part.head and not self.part.head.order:
                return self._take(chain, output)
            chain.run(self.splits)
            return output.finish()

    def _take(self, chain: Chain, output: PartOutput) -> Part:
        def stop_if_full() -> None:
            chain.flush()
            if output.is_full:
                raise Enough

        try:
            chain.run(self.splits, stop_if_full)
        except Enough:
            pass
        except TaskFailed as failed:
            chain.salvage()
            return replace(output.finish(), failure=failed.failure)
        return output.finish()
