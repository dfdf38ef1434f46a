"""A map task, whose output is either sorted runs or a part of a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mr_magics.engine.code.task_code import TaskCode
from mr_magics.engine.messages import Link
from mr_magics.engine.worker.attempt import Attempt
from mr_magics.engine.worker.capture import muted
from mr_magics.engine.worker.chain import Chain, MapInput, spool_for, step_by_step, to_frames
from mr_magics.engine.worker.part_output import Enough, Part, PartOutput, PartSpec
from mr_magics.engine.worker.shuffle_output import ShuffleOutput
from mr_magics.errors import Failure, TaskFailed
from mr_magics.programs.combiner_check import CHECK_SETTING
from mr_magics.programs.program import MapOutput, Programs
from mr_magics.shuffle.blocks import BlockWriter
from mr_magics.shuffle.runs import ABANDONED, CannotFold, Runs
from mr_magics.storage.location import Location


@dataclass(frozen=True)
class MapToRuns:
    inputs: Sequence[MapInput]  # several only if it runs in order
    shuffle: Link
    folder: Location
    may_fold: bool

    def run(self, attempt: Attempt) -> Runs:
        task = attempt.task(self.shuffle.step)
        with attempt.code() as code, BlockWriter(self.folder / f"run-{attempt.id}") as blocks:
            programs = code.programs[self.shuffle.programs]
            if code.in_order and programs.combiner_check and task.is_on(CHECK_SETTING):
                # The plain loop has no combiner, and when one ran would show in the state.
                programs = replace(programs, combiner=None, combiner_check=None)
            output: MapOutput = (
                programs.grouping.output(
                    programs.combiner, programs.combiner_check, self.may_fold, blocks, task
                )
                if programs.grouping
                else ShuffleOutput(programs, programs.fold if self.may_fold else None, blocks, task)
            )
            try:
                self._map(attempt, code, output, programs)
                runs = output.finish()
            except CannotFold:
                return Runs(None, [], ABANDONED)
            attempt.finish(code)
            if check := programs.combiner_check:
                with muted(), code.trial() as afresh:
                    check.run(lambda: afresh()[self.shuffle.programs].combiner_check, task)
            return runs

    def _map(self, attempt: Attempt, code: TaskCode, output: MapOutput, programs: Programs) -> None:
        # The key function of `sort_values` must see the variables as the mappers leave them.
        waits = code.in_order and code.has_role("sort_values")
        spool = spool_for(attempt.task(self.shuffle.step))
        for one in _last_steps(attempt, code, self.inputs):
            new_sink = to_frames(spool.append, programs.groups_by_key) if waits else output.new_sink
            Chain(attempt, code, one.links, new_sink).run(one.splits)
        for pairs in spool:
            assert isinstance(output, ShuffleOutput)
            output.add(pairs)


@dataclass(frozen=True)
class MapToPart:
    inputs: Sequence[MapInput]
    part: PartSpec
    stops_early: bool = False  # as soon as it has the rows that `take` wants

    def run(self, attempt: Attempt) -> Part:
        with attempt.code() as code, BlockWriter(self.part.folder / f"part-{attempt.id}") as blocks:
            output = PartOutput(self.part, blocks, attempt.task(self.inputs[0].links[-1].step))
            for one in _last_steps(attempt, code, self.inputs):
                chain = Chain(attempt, code, one.links, to_frames(output.add))
                if not self.stops_early:
                    chain.run(one.splits)
                elif (failure := _take(chain, one, output)) or output.is_full:
                    return replace(output.finish(), failure=failure)
            return output.finish()


def _last_steps(attempt: Attempt, code: TaskCode, inputs: Sequence[MapInput]) -> Sequence[MapInput]:
    return step_by_step(attempt, code, inputs) if code.in_order else inputs


def _take(chain: Chain, given: MapInput, output: PartOutput) -> Failure | None:
    def stop_if_full() -> None:
        chain.flush()
        if output.is_full:
            raise Enough

    try:
        chain.run(given.splits, stop_if_full)
    except Enough:
        pass
    except TaskFailed as failed:
        chain.salvage()
        return failed.failure
    return None
