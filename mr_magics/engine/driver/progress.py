"""All that is known of a running job. Only the job's own thread writes it, and nothing in it is masked.

A job has phases, a phase has tasks, and a task has attempts. Only one attempt of a task is accepted, and only
accepted attempts count. Until then, an attempt's last heartbeat stands in for it.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from mr_magics.core import counters
from mr_magics.core.errors import Failure
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import AttemptSnapshot, Phase, Snapshot, State, StepSnapshot
from mr_magics.core.text import counted
from mr_magics.engine.driver.notes import as_they_ran
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.engine.worker.messages import Heartbeat, Report, Skipped
from mr_magics.shuffle.runs import Runs
from mr_magics.storage.location import Location

_USER_STEPS = ("map/reduce", "map only")
_QUEUED_SECONDS = 1  # a task that has not been heard from for longer is waiting its turn


class Progress:
    """Of a job that has done nothing. Each way to run one adds its steps and logs."""

    def __init__(self, first: Snapshot) -> None:
        self._first, self._notes, self._cluster = first, list(first.notes), first.cluster

    def note(self, *notes: str) -> None:
        """For the card, each only once."""
        self._notes += [note for note in dict.fromkeys(notes) if note not in self._notes]

    def runs_on(self, cluster: str) -> None:
        self._cluster = cluster

    def halt(self) -> None:
        """The job has failed or been killed."""

    def steps(self) -> Sequence[StepSnapshot]:
        return self._first.steps

    def logs(self) -> list[str]:
        return [self._first.log]

    def bad_records(self) -> Iterable[Failure]:
        return ()

    def snapshot(self) -> Snapshot:
        """Without its log, which may be long."""
        steps, notes = tuple(self.steps()), tuple(self._notes)
        totals = counters.Counters(*(share_of_job(step.kind, step.counters) for step in steps))
        if skipped := totals.get(counters.SKIPPED_RECORDS):
            way = "import mr_magics as mr; mr.last_job().bad_records"  # a cell has neither `job` nor `mr`
            notes += (f"Skipped {counted(skipped, 'bad record')}; to see them: {way}",)
        return replace(self._first, cluster=self._cluster, steps=steps, counters=totals, notes=notes, log="")


def share_of_job(kind: str, counts: counters.Counters) -> counters.Counters:
    """A sort or a join adds to the job's counters, but not to its record counts."""
    if kind in _USER_STEPS:
        return counts
    return counters.Counters(
        {name: 0 if name in counters.RECORD_COUNTERS else n for name, n in counts.items()}
    )


@dataclass
class _Running:
    place: int  # in `_attempts`
    heartbeat: Heartbeat | None = None


class PhaseProgress:
    def __init__(self, name: str, step: int) -> None:
        self.name, self.step = name, step
        self.sizes: Sequence[int] = ()
        self.accepted: dict[int, Report] = {}
        self.failures: Counter[int] = Counter()  # by task
        self.crashed: set[int] = set()  # tasks whose worker has died under them
        self._failed_logs: list[str] = []
        self._attempts: list[AttemptSnapshot] = []
        self._places: dict[int, int] = {}  # of each task's accepted attempt
        self._running: dict[str, _Running] = {}
        self._cut_short: dict[int, Heartbeat] = {}  # by task, how far its last attempt came
        self._is_halted = False
        self._totals: defaultdict[int, Counter[counters.Name]] = defaultdict(Counter)
        self._started: float | None = None
        self._ended: float | None = None

    def begin(self, sizes: Sequence[int]) -> None:
        self.sizes, self._started, self._ended = sizes, self._started or time.time(), None

    def end(self) -> None:
        self._ended = time.time()

    def halt(self) -> None:
        """No attempt will take the place of those that were cut short, so what they did stands."""
        self._is_halted = self._ended is None

    def launched(self, launch_id: str, task: int) -> None:
        self._attempts.append(AttemptSnapshot(task, "", "running", time.time()))
        self._running[launch_id] = _Running(len(self._attempts) - 1)
        self._totals[self.step].update(
            {counters.launched_tasks(self.name): 1, counters.failed_tasks(self.name): 0}
        )

    def heard(self, heartbeat: Heartbeat) -> None:
        if running := self._running.get(heartbeat.launch_id):
            running.heartbeat = heartbeat
            self._attempts[running.place] = replace(self._attempts[running.place], worker=heartbeat.worker)

    def last_heard(self, launch_id: str) -> Heartbeat | None:
        return self._running[launch_id].heartbeat

    def accept(self, report: Report) -> None:
        place = self._close(report, "succeeded")
        task = self._attempts[place].task
        self._places[task] = place
        self._cut_short.pop(task, None)
        self.take_as_done(task, report)

    def take_as_done(self, task: int, report: Report) -> None:
        """Without an attempt, this is an earlier job's work."""
        self.accepted[task] = report
        for step, counts in report.counters.items():
            self._totals[step].update(counts)

    def is_reused(self, task: int) -> bool:
        return task in self.accepted and task not in self._places

    def reject(self, report: Report, state: State, error: str | None) -> None:
        heard = self.last_heard(report.launch_id)
        self._failed_logs.append(report.log or (heard.log if heard else ""))
        task = self._attempts[self._close(report, state, error)].task
        last = heard or Heartbeat("", report.launch_id, report.worker, 0, {}, "", None)
        self._cut_short[task] = replace(last, counters=report.counters or last.counters, log="")
        self._totals[self.step][counters.failed_tasks(self.name)] += state == "failed"

    def charge(self, task: int, report: Report) -> int:
        """For an error that is worth a retry. Returns how many attempts the task has used up."""
        self.failures[task] += not report.blameless
        if report.may_be_crash:
            self.crashed.add(task)
        return self.failures[task]

    def retract(self, task: int, why: str) -> None:
        """Take back an accepted attempt, so that the task runs again."""
        if (place := self._places.pop(task, None)) is not None:
            self._attempts[place] = replace(self._attempts[place], state="killed", error=why)
        for step, counts in self.accepted.pop(task).counters.items():
            self._totals[step].subtract(counts)
            # A counter that only this attempt knew must not linger as a zero.
            for name in (name for name in counts if not self._totals[step][name]):
                if not any(name in other.counters.get(step, ()) for other in self.accepted.values()):
                    del self._totals[step][name]

    def start_over(self, why: str) -> None:
        """Nothing that its attempts did or printed counts, and it may be cut into other tasks."""
        for task in list(self.accepted):
            self.retract(task, why)
        for place, attempt in enumerate(self._attempts):
            self._attempts[place] = replace(attempt, state="killed", error=why)
        self._totals[self.step][counters.failed_tasks(self.name)] = 0
        self.failures.clear()
        self._failed_logs.clear()
        self._cut_short.clear()

    def reports(self) -> list[Report]:
        return [self.accepted[task] for task in sorted(self.accepted)]

    def outputs(self) -> list[Any]:
        return [report.output for report in self.reports()]

    def peeks(self) -> dict[int, tuple[Runs, int]]:
        """By task, what the running maps have copied of their totals. Any thread may ask."""
        heard = ((self._attempts[one.place].task, one.heartbeat) for one in self._running.copy().values())
        return {task: heartbeat.so_far for task, heartbeat in heard if heartbeat and heartbeat.so_far}

    def counts(self, step: int) -> counters.Counters:
        live = (heartbeat.counters.get(step, {}) for heartbeat in self._heartbeats().values())
        return counters.Counters(self._totals.get(step, {}), *live)

    def logs(self) -> list[str]:
        return [
            *(r.log for r in self.reports()),
            *self._failed_logs,
            *(h.log for h in self._heartbeats().values()),
        ]

    def snapshot(self) -> Phase:
        done = sum(self.sizes[task] for task in self.accepted)
        done += sum(min(heard.bytes_done, self.sizes[task]) for task, heard in self._heartbeats().items())
        amounts = len(self.sizes), len(self.accepted), sum(self.sizes), done
        reused = [self.sizes[task] for task in filter(self.is_reused, self.accepted)]
        times = self._started, self._ended
        return Phase(
            self.name, *amounts, *times, tuple(self._attempts), self._is_queued(), len(reused), sum(reused)
        )

    def _is_queued(self) -> bool:
        if not self._started or self._ended or self._is_halted or self._heartbeats():
            return False
        latest = max((attempt.ended or attempt.started for attempt in self._attempts), default=0)
        return time.time() > latest + _QUEUED_SECONDS

    def _heartbeats(self) -> dict[int, Heartbeat]:
        """By task."""
        if self._is_halted:
            return self._cut_short
        running = self._running.values()
        return {self._attempts[one.place].task: one.heartbeat for one in running if one.heartbeat}

    def _close(self, report: Report, state: State, error: str | None = None) -> int:
        place = self._running.pop(report.launch_id).place
        attempt, now = self._attempts[place], time.time()
        started = max(attempt.started, now - report.seconds) if report.seconds else attempt.started
        self._attempts[place] = AttemptSnapshot(
            attempt.task, report.worker or attempt.worker, state, started, now, error
        )
        self._totals[self.step][counters.time_spent(self.name)] += round((now - started) * 1000)
        return place


class JobProgress(Progress):
    """Of a job on the cluster."""

    def __init__(self, first: Snapshot) -> None:
        super().__init__(first)
        self._phases: list[PhaseProgress] = []

    def open_bad_records(self, settings: Settings) -> Location:
        """The folder for them, which lasts for as long as the job is held."""
        self._bad_records = ScratchFolder(settings, "skipped")
        return self._bad_records.location

    def add_phase(self, name: str, step: int, before: PhaseProgress | None = None) -> PhaseProgress:
        phase = PhaseProgress(name, step)
        self._phases.insert(self._phases.index(before) if before else len(self._phases), phase)
        return phase

    def start_over(self, steps: Container[int], why: str) -> None:
        """These steps run again, and add their scans and writes anew."""
        again = [phase for phase in self._phases if phase.step in steps]
        for phase in again:
            phase.start_over(why)
        self._phases = [
            phase for phase in self._phases if phase not in again or phase.name in ("map", "reduce")
        ]

    def halt(self) -> None:
        for phase in self._phases:
            phase.halt()

    def steps(self) -> list[StepSnapshot]:
        return list(map(self._step, self._first.steps))

    def logs(self) -> list[str]:
        return [*super().logs(), *(log for phase in self._phases for log in phase.logs())]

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
            bytes_in=counts[counters.BYTES_READ] + counts[counters.BYTES_REUSED] or mapped,
            bytes_out=counts[counters.REDUCE_OUTPUT_BYTES if reduces else counters.MAP_OUTPUT_BYTES],
        )
