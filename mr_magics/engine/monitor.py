"""Makes a job's snapshots, the one place where secrets are masked, and hands them to its watchers."""

from __future__ import annotations

import itertools
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mr_magics import counters
from mr_magics.counters import Counters
from mr_magics.engine.progress import PhaseProgress
from mr_magics.errors import Failure
from mr_magics.settings import Settings
from mr_magics.snapshot import Phase, Snapshot, State, StepSnapshot, Watcher
from mr_magics.storage.secrets import mask
from mr_magics.wording import counted

_PUBLISH_SECONDS = 0.25
_LOG_LIMIT = 100_000
_USER_STEPS = ("map/reduce", "map only")

_kernel_id = f"{time.strftime('%Y%m%d%H%M')}{secrets.randbelow(10**6):06}"
_job_numbers = itertools.count(1)


def new_job_id() -> str:
    """In Hadoop's form."""
    return f"job_{_kernel_id}_{next(_job_numbers):04}"


class Monitor:
    """Only the driver's thread changes it; any thread may read `latest`."""

    def __init__(self, first: Snapshot, settings: Settings) -> None:
        self.watchers: list[Watcher] = []
        self.phases: list[PhaseProgress] = []
        self.notes: list[str] = list(first.notes)
        self.cluster = first.cluster
        self.mask: Callable[[str], str] = partial(mask, settings=settings)
        self._steps = first.steps
        self._first = replace(
            first,
            name=self.mask(first.name),
            inputs=tuple(map(self.mask, first.inputs)),
            output=first.output and self.mask(first.output),
            source=self.mask(first.source),
        )
        self._published = time.monotonic()
        self.latest = self._snapshot()

    def add_phase(self, name: str, step: int, before: PhaseProgress | None = None) -> PhaseProgress:
        phase = PhaseProgress(name, step)
        self.phases.insert(self.phases.index(before) if before else len(self.phases), phase)
        return phase

    def bad_records(self) -> list[Failure]:
        return [
            failure for phase in self.phases for report in phase.reports() for failure in report.bad_records
        ]

    def publish_if_due(self) -> None:
        if time.monotonic() >= self._published + _PUBLISH_SECONDS:
            self._publish(self._snapshot())

    def finish(self, state: State, error: str | None = None, rows: int | None = None) -> None:
        final = replace(self._snapshot(), state=state, ended=time.time(), rows=rows)
        self._publish(replace(final, error=error and self.mask(error)))
        self.watchers.clear()

    def _publish(self, snapshot: Snapshot) -> None:
        self.latest = snapshot
        for watcher in list(self.watchers):
            try:
                watcher(snapshot)
            except Exception:  # a broken card or history must not fail the job
                logging.getLogger(__name__).exception("a view of %s stopped working", snapshot.id)
                self.watchers.remove(watcher)
        self._published = time.monotonic()

    def _snapshot(self) -> Snapshot:
        steps = tuple(map(self._step, self._steps))
        totals = Counters(*map(_share_of_job, steps))
        notes = list(self.notes)
        if skipped := totals.get(counters.SKIPPED_RECORDS):
            notes.append(f"Skipped {counted(skipped, 'bad record')}; see job.bad_records")
        logs = [self._first.log, *(log for phase in self.phases for log in phase.logs())]
        return replace(
            self._first,
            cluster=self.mask(self.cluster),
            steps=steps,
            counters=totals,
            notes=tuple(map(self.mask, notes)),
            log=_capped(self.mask("".join(map(_ended, logs)))),
        )

    def _step(self, step: StepSnapshot) -> StepSnapshot:
        zeros = dict.fromkeys(counters.RECORD_COUNTERS, 0)
        counts = Counters(zeros, *(phase.counts(step.number) for phase in self.phases))
        phases = tuple(self._phase(phase) for phase in self.phases if phase.step == step.number)
        reduces = any(phase.name == "reduce" for phase in phases)
        maps = [phase.bytes_done for phase in phases if phase.name == "map"]
        return replace(
            step,
            inputs=tuple(map(self.mask, step.inputs)),
            functions=tuple(map(self.mask, step.functions)),
            phases=phases,
            counters=self._masked(counts),
            records_in=counts[counters.MAP_INPUT_RECORDS],
            records_out=counts[counters.REDUCE_OUTPUT_RECORDS if reduces else counters.MAP_OUTPUT_RECORDS],
            bytes_in=counts.get(counters.BYTES_READ) or sum(maps),
            bytes_out=counts.get(counters.REDUCE_OUTPUT_BYTES if reduces else counters.MAP_OUTPUT_BYTES, 0),
        )

    def _masked(self, counts: Counters) -> Counters:
        names = "\n".join(part for name in counts for part in name)
        if self.mask(names) == names:
            return counts
        return Counters(*({(self.mask(group), self.mask(name)): n} for (group, name), n in counts.items()))

    def _phase(self, progress: PhaseProgress) -> Phase:
        phase = progress.snapshot()
        attempts = (replace(a, error=self.mask(a.error)) if a.error else a for a in phase.attempts)
        return replace(phase, attempts=tuple(attempts))


def _share_of_job(step: StepSnapshot) -> Counters:
    """A sort or a join adds to the job's counters, but not to its record counts."""
    if step.kind in _USER_STEPS:
        return step.counters
    return Counters({name: 0 if name in counters.RECORD_COUNTERS else n for name, n in step.counters.items()})


def _ended(log: str) -> str:
    return log if not log or log.endswith("\n") else f"{log}\n"


def _capped(log: str) -> str:
    dropped = len(log) - _LOG_LIMIT
    return f"{log[:_LOG_LIMIT]}\n[{dropped:,} more characters not kept]\n" if dropped > 0 else log
