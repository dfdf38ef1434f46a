"""Makes a job's snapshots, the one place where secrets are masked, and hands them to its watchers."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from mr_magics import counters
from mr_magics.counters import Counters
from mr_magics.errors import Failure
from mr_magics.settings import Settings
from mr_magics.snapshot import Phase, Snapshot, State, StepSnapshot, Watcher
from mr_magics.storage.secrets import mask
from mr_magics.task import cut_log
from mr_magics.wording import counted

_PUBLISH_SECONDS = 0.25
_LOG_LIMIT = 100_000
_USER_STEPS = ("map/reduce", "map only")


class Progress(Protocol):
    """What a job has done so far, with nothing masked."""

    def steps(self) -> Sequence[StepSnapshot]: ...

    def logs(self) -> Sequence[str]: ...

    def bad_records(self) -> Iterable[Failure]: ...


class Monitor:
    """Only the job's own thread changes it; any thread may read `latest`."""

    def __init__(self, first: Snapshot, progress: Progress, settings: Settings) -> None:
        self.progress = progress
        self.watchers: list[Watcher] = []
        self.notes: list[str] = list(first.notes)
        self.cluster = first.cluster
        self._mask: Callable[[str], str] = partial(mask, settings=settings)
        self._first = replace(
            first,
            name=self._mask(first.name),
            inputs=self._mask_all(first.inputs),
            output=first.output and self._mask(first.output),
            source=self._mask(first.source),
        )
        self._published = time.monotonic()
        self.latest = self._snapshot()

    def publish_if_due(self) -> None:
        if time.monotonic() >= self._published + _PUBLISH_SECONDS:
            self._publish(self._snapshot())

    def finish(self, state: State, error: str | None = None, rows: int | None = None) -> None:
        final = replace(self._snapshot(), state=state, ended=time.time(), rows=rows)
        self._publish(replace(final, error=error and self._mask(error)))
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
        steps = tuple(map(self._masked_step, self.progress.steps()))
        totals = Counters(*map(_share_of_job, steps))
        notes = list(self.notes)
        if skipped := totals.get(counters.SKIPPED_RECORDS):
            notes.append(f"Skipped {counted(skipped, 'bad record')}; see job.bad_records")
        return replace(
            self._first,
            cluster=self._mask(self.cluster),
            steps=steps,
            counters=totals,
            notes=self._mask_all(notes),
            log=self._masked_log([self._first.log, *self.progress.logs()]),
        )

    def _mask_all(self, texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(self._mask, texts))

    def _masked_step(self, step: StepSnapshot) -> StepSnapshot:
        return replace(
            step,
            inputs=self._mask_all(step.inputs),
            functions=self._mask_all(step.functions),
            phases=tuple(map(self._masked_phase, step.phases)),
            counters=self._masked_counters(step.counters),
        )

    def _masked_phase(self, phase: Phase) -> Phase:
        attempts = (replace(a, error=self._mask(a.error)) if a.error else a for a in phase.attempts)
        return replace(phase, attempts=tuple(attempts))

    def _masked_counters(self, counts: Counters) -> Counters:
        names = "\n".join(part for name in counts for part in name)
        if self._mask(names) == names:
            return counts
        return Counters(*({(self._mask(group), self._mask(name)): n} for (group, name), n in counts.items()))

    def _masked_log(self, logs: Sequence[str]) -> str:
        """Only the logs that reach into the part that is kept are masked, but each of those whole."""
        kept, size, dropped = [], 0, 0
        for log in filter(None, logs):
            if size < _LOG_LIMIT:
                kept.append(log if log.endswith("\n") else f"{log}\n")
                size += len(kept[-1])
            else:
                dropped += len(log)
        text = self._mask("".join(kept))
        return cut_log(text[:_LOG_LIMIT], dropped + len(text[_LOG_LIMIT:]))


def _share_of_job(step: StepSnapshot) -> Counters:
    """A sort or a join adds to the job's counters, but not to its record counts."""
    if step.kind in _USER_STEPS:
        return step.counters
    return Counters({name: 0 if name in counters.RECORD_COUNTERS else n for name, n in step.counters.items()})
