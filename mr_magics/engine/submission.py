"""Everything about a job that is settled in the user's thread, so that mistakes raise there."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import dataclass, replace

from mr_magics.engine.cluster.choice import warm_up
from mr_magics.engine.cluster.processes import WORKER_ENVIRONMENT
from mr_magics.engine.code.packing import pack
from mr_magics.engine.code.variables import Uses, uses_of
from mr_magics.engine.graph import Node
from mr_magics.engine.messages import Surroundings
from mr_magics.engine.notes import variable_notes
from mr_magics.engine.plan import Plan
from mr_magics.engine.planner import make_plan
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.writers import WriteOptions
from mr_magics.job_ids import new_job_id
from mr_magics.settings import Settings
from mr_magics.snapshot import Snapshot
from mr_magics.storage.output import OutputFolder
from mr_magics.storage.paths import locate_new


@dataclass(frozen=True)
class Destination:
    path: str
    options: WriteOptions
    overwrite: bool = False


@dataclass(frozen=True)
class Output:
    folder: OutputFolder
    options: WriteOptions


@dataclass(frozen=True)
class Submission:
    plan: Plan
    settings: Settings
    output: Output | None
    code: ScratchFolder
    classes: frozenset[type]  # the notebook's, of which results may hold instances
    keeps_state: bool  # the answer may depend on which records share a task
    surroundings: Surroundings
    first: Snapshot


def submit(
    node: Node, settings: Settings, name: str | None, destination: Destination | None, source: str | None
) -> Submission:
    started = time.time()
    plan = make_plan(node, settings)
    output = _checked_output(destination, plan, settings) if destination else None
    warm_up(settings)
    uses = uses_of(root for built in plan.built.values() for root in built.roots)
    code = ScratchFolder(settings, "code")
    try:
        classes = [cls for given in plan.inputs for cls in given.plan.classes]
        files = [file for built in plan.built.values() for file in built.step.files or ()]
        shipped = pack(plan.programs, uses, classes, files, code.location, settings)
    except BaseException:
        code.remove()
        raise
    first = _first_snapshot(plan, uses, settings, started)
    return Submission(
        plan,
        settings,
        output,
        code,
        shipped,
        keeps_state=bool(uses.changes) or any(programs.combiner for programs in plan.programs),
        surroundings=Surroundings(tuple(map(os.path.abspath, sys.path)), os.environ | WORKER_ENVIRONMENT),
        first=replace(
            first,
            name=str(name or first.name),
            output=destination.path if destination else None,
            source=source or first.source,
        ),
    )


def _checked_output(destination: Destination, plan: Plan, settings: Settings) -> Output:
    location, options = locate_new(destination.path, settings), destination.options
    folder = OutputFolder(location, overwrite=destination.overwrite, inputs=plan.files)
    folder.check()
    last = plan.built.get(plan.stages[-1].step)
    if last and not last.step.schema and options.format == "text":
        if last.keep_lines:
            last.keep_lines()
        if last.emits_lines:
            options = replace(options, format="raw")
    return Output(folder, options)


def _first_snapshot(plan: Plan, uses: Uses, settings: Settings, started: float) -> Snapshot:
    steps = list(plan.built.values())
    input_notes = [note for given in plan.inputs for note in given.plan.notes]
    return Snapshot(
        new_job_id(),
        plan.inputs[0].name,
        "running",
        started,
        inputs=tuple(given.name for given in plan.inputs),
        cluster="local cluster" if settings.scheduler is None else "Dask cluster",
        source="\n".join(filter(None, dict.fromkeys(built.source for built in steps))),
        steps=tuple(plan.steps),
        notes=(*input_notes, *variable_notes(uses, steps)),
        log="".join(built.log for built in steps),
    )
