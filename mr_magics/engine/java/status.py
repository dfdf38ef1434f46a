"""What the JVM reports of the jobs that `main` submits, each shown as one step."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mr_magics import counters
from mr_magics.counters import Counters
from mr_magics.errors import Failure
from mr_magics.snapshot import Phase, StepSnapshot

_UNSEEN = StepSnapshot(0, "", "")


@dataclass(frozen=True)
class HadoopJob:
    """The fields are those of WatchedJob.java."""

    name: str
    state: str
    inputs: list[str]
    output: str
    separator: str
    classes: dict[str, str]  # by role
    bypassed: list[str]  # the roles whose method overrides nothing
    maps: int
    reduces: int
    size: int
    map_share: float
    reduce_share: float
    counts: list[tuple[str, str, int]]

    @property
    def succeeded(self) -> bool:
        return self.state == "SUCCEEDED"

    def notes(self) -> list[str]:
        reduce = "reduce(key, Iterable<...> values, Context context), with Iterable and not Iterator,"
        return [
            f"The {role} {self.classes[role]} overrides nothing, so Hadoop passes its records through "
            f"unchanged. Declare {'map(key, value, Context context)' if role == 'mapper' else reduce} "
            "and mark it @Override"
            for role in self.bypassed
        ]


def read_status(file: Path) -> list[HadoopJob]:
    return [HadoopJob(**job) for job in json.loads(file.read_bytes())] if file.exists() else []


class JavaProgress:
    def __init__(self, planned: Sequence[StepSnapshot]) -> None:
        self._steps, self._log = planned, ""

    def update(self, jobs: Sequence[HadoopJob], log: str) -> None:
        earlier = {step.number: step for step in self._steps}
        steps = [_as_step(number, jobs, earlier.get(number, _UNSEEN)) for number in range(1, len(jobs) + 1)]
        self._steps, self._log = steps or self._steps, log

    def steps(self) -> Sequence[StepSnapshot]:
        return self._steps

    def logs(self) -> list[str]:
        return [self._log]

    def bad_records(self) -> list[Failure]:
        return []


def _as_step(number: int, jobs: Sequence[HadoopJob], earlier: StepSnapshot) -> StepSnapshot:
    job = jobs[number - 1]
    # Hadoop ends the names of two of its groups with a space.
    counts = Counters(counters.NO_RECORDS, *({(group.rstrip(), name): n} for group, name, n in job.counts))
    sources = {other.output: place for place, other in enumerate(jobs[: number - 1], 1)}
    # Hadoop calls each map done for a moment as it ends, so only a reducer's start shows that all are.
    maps_done = job.succeeded or job.reduce_share > 0
    phases = [_phase("map", job.maps, job.size, job.map_share, maps_done, earlier.maps)]
    if job.reduces and maps_done:
        size, before = counts.get(counters.MAP_MATERIALIZED_BYTES, 0), earlier.reduces
        phases.append(_phase("reduce", job.reduces, size, job.reduce_share, job.succeeded, before))
    elif job.reduces:
        phases.append(Phase("reduce", job.reduces))
    return StepSnapshot(
        number,
        "map/reduce" if job.reduces else "map only",
        " → ".join(job.classes.values()) or job.name or "pass through",
        after=tuple(sources[path] for path in job.inputs if path in sources),
        inputs=tuple(path for path in job.inputs if path not in sources),
        functions=tuple(f"{role}: Java" for role in job.classes),
        phases=tuple(phases),
        counters=counts,
        records_in=counts[counters.MAP_INPUT_RECORDS],
        records_out=counts[counters.REDUCE_OUTPUT_RECORDS if job.reduces else counters.MAP_OUTPUT_RECORDS],
        bytes_in=counts[counters.BYTES_READ],
        bytes_out=counts[counters.BYTES_WRITTEN],
    )


def _phase(name: str, tasks: int, size: int, share: float, ended: bool, earlier: Phase | None) -> Phase:
    earlier, now = earlier or Phase(name), time.time()
    share = 1.0 if ended else min(share, 1.0) if share > 0 else 0.0  # it may be NaN
    return Phase(
        name,
        tasks,
        max(earlier.tasks_done, int(tasks * share + 1e-4)),  # Hadoop's share can go back
        size,
        max(earlier.bytes_done, int(size * share)),
        earlier.started or now,
        earlier.ended or (now if ended else None),
    )
