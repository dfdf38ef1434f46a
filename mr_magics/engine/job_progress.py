"""The driver's record of a whole job: its phases, and what they add up to for each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from mr_magics import counters
from mr_magics.engine.messages import Skipped
from mr_magics.engine.notes import as_they_ran
from mr_magics.engine.phase_progress import PhaseProgress
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.errors import Failure
from mr_magics.snapshot import StepSnapshot


class JobProgress:
    def __init__(self, planned: Sequence[StepSnapshot]) -> None:
        self.skipped: ScratchFolder | None = None  # holds the bad records for as long as the job is held
        self._planned = planned
        self._phases: list[PhaseProgress] = []

    def add_phase(self, name: str, step: int, before: PhaseProgress | None = None) -> PhaseProgress:
        phase = PhaseProgress(name, step)
        self._phases.insert(self._phases.index(before) if before else len(self._phases), phase)
        return phase

    def steps(self) -> list[StepSnapshot]:
        return list(map(self._step, self._planned))

    def logs(self) -> list[str]:
        return [log for phase in self._phases for log in phase.logs()]

    def skipped_so_far(self) -> list[Skipped]:
        return [skipped for phase in self._phases for report in phase.reports() for skipped in report.skipped]

    def bad_records(self) -> Iterator[Failure]:
        return chain.from_iterable(self.skipped_so_far())

    def _step(self, step: StepSnapshot) -> StepSnapshot:
        by_phase = (phase.counts(step.number) for phase in self._phases)
        every = counters.Counters(counters.NO_RECORDS, *by_phase)
        counts = counters.Counters({name: n for name, n in every.items() if name[0] != counters.HOW_IT_RAN})
        phases = tuple(phase.snapshot() for phase in self._phases if phase.step == step.number)
        reduces = any(phase.name == "reduce" for phase in phases)
        mapped = sum(phase.bytes_done for phase in phases if phase.name == "map")
        return replace(
            step,
            phases=phases,
            counters=counts,
            functions=as_they_ran(step.functions, every),
            records_in=counts[counters.MAP_INPUT_RECORDS],
            records_out=counts[counters.REDUCE_OUTPUT_RECORDS if reduces else counters.MAP_OUTPUT_RECORDS],
            bytes_in=counts[counters.BYTES_READ] or mapped,
            bytes_out=counts[counters.REDUCE_OUTPUT_BYTES if reduces else counters.MAP_OUTPUT_BYTES],
        )
