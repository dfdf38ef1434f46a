"""Everything about a job that is settled in the user's thread, so that mistakes raise there."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mr_magics.core import secrets
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import Snapshot, StepSnapshot, new_job_id
from mr_magics.engine.cluster.registry import warm_up
from mr_magics.engine.driver.output import Destination, Output, checked_output
from mr_magics.engine.driver.so_far import AnswerSoFar, preview_of
from mr_magics.engine.plan.graph import Node
from mr_magics.engine.plan.planner import make_plan
from mr_magics.engine.plan.stages import Build, Plan
from mr_magics.engine.reuse.cache import Cache
from mr_magics.engine.reuse.job import keeps_work
from mr_magics.engine.reuse.keys import JobKeys
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.engine.shipping.bundle import capture, pack
from mr_magics.engine.shipping.environment import kernel_environment
from mr_magics.engine.shipping.job_state import JobState
from mr_magics.engine.shipping.pickler import own_modules_by_value


@dataclass(frozen=True)
class Submission:
    plan: Plan
    settings: Settings
    output: Output | None
    code: ScratchFolder
    classes: frozenset[type]  # the notebook's, of which results may hold instances
    state: JobState
    environment: bytes = field(repr=False)
    first: Snapshot  # the job before anything has run
    keys: JobKeys | None  # if its work is kept
    preview: AnswerSoFar | None


def submit(
    node: Node,
    build: Build,
    settings: Settings,
    name: str | None,
    destination: Destination | None,
    source: str | None,
) -> Submission:
    started = time.time()
    plan = make_plan(node, settings, build)
    output = checked_output(destination, plan, settings) if destination else None
    warm_up(settings)
    classes = [cls for given in plan.inputs for cls in given.plan.classes]
    Cache(settings).shrink_if_disk_is_low()
    code = ScratchFolder(settings, "code")
    try:
        with own_modules_by_value():
            captures = capture(plan.built.values(), classes)
            shipped = pack(plan.programs, plan.built, captures, code.location, settings)
            environment = kernel_environment(for_own_workers=settings.scheduler is None)
        state = JobState(plan, captures, classes)
        keys = JobKeys(plan, settings, code.location, shipped) if keeps_work(settings) else None
    except BaseException:
        code.remove()
        raise
    for named in captures.named_values():
        secrets.remember(named)
    state.lend_generators()
    first = _first_snapshot(plan, settings, started)
    return Submission(
        plan,
        settings,
        output,
        code,
        shipped,
        state,
        environment,
        first=replace(
            first,
            name=str(name or first.name),
            output=destination.path if destination else None,
            source=source or first.source,
            steps=_with_obstacles(first.steps, keys) if keys and settings.reuse is not True else first.steps,
        ),
        keys=keys,
        preview=preview_of(plan, state, settings, shipped),
    )


def _first_snapshot(plan: Plan, settings: Settings, started: float) -> Snapshot:
    steps = list(plan.built.values())
    input_notes = [note for given in plan.inputs for note in given.plan.notes]
    return Snapshot(
        new_job_id(),
        next((built.job_name for built in steps if built.job_name), plan.inputs[0].name),
        "running",
        started,
        inputs=tuple(given.name for given in plan.inputs),
        cluster="local cluster" if settings.scheduler is None else "Dask cluster",
        source="\n".join(filter(None, dict.fromkeys(built.source for built in steps))),
        steps=tuple(plan.steps),
        notes=tuple(input_notes),
        log="".join(built.log for built in steps),
    )


def _with_obstacles(steps: Sequence[StepSnapshot], keys: JobKeys) -> tuple[StepSnapshot, ...]:
    obstacles = {stage.step: its.obstacle for stage, its in keys.stages.items()}
    return tuple(replace(step, not_reused=obstacles.get(step.number, "")) for step in steps)
