"""What there is to say about a job, as plain text. Its HTML uses the same words."""

from __future__ import annotations

import textwrap
import time

from mr_magics.core import counters
from mr_magics.core.snapshot import Phase, Snapshot, StepSnapshot
from mr_magics.core.text import (
    columns,
    counted,
    dotted,
    duration,
    first_few,
    moment,
    printable,
    shortened,
    size,
)

_TOTALS = ("Records in", "Records out", "Bytes in", "Bytes out")
STEP_TITLES = ("Step", "Tasks", "Least", "Mean", "Greatest", *_TOTALS)
STEP_ALIGN = "<<>>>>>>>"
_EXCERPT_LINES, _EXCERPT_WIDTH = 15, 200
_MOST_ERRORS = 20


def elapsed(job: Snapshot) -> float:
    return (job.ended or time.time()) - job.started


def outcome(job: Snapshot) -> str:
    rows = job.rows is not None and counted(job.rows, "row")
    if rows and job.output:
        rows += f" written to {job.output}"
    return dotted(duration(elapsed(job)), rows, is_map_only(job) and "map only")


def is_map_only(job: Snapshot) -> bool:
    kinds = {step.kind for step in job.steps}
    return "map only" in kinds and not kinds & {"map/reduce", "join", "distinct"}


def current_step(job: Snapshot) -> StepSnapshot | None:
    return next((step for step in reversed(job.steps) if step.phases), None)


def described(step: StepSnapshot) -> str:
    return step.title if step.kind in step.title else f"{step.kind}: {step.title}"


def progress(phase: Phase, job: Snapshot) -> str:
    if phase.started is None:
        return "waiting" if job.state == "running" else ""
    seconds = phase.busy_seconds(phase.ended or job.ended or time.time())
    tasks = counted(phase.tasks, "task")
    has_bytes = phase.name != "scan" and phase.bytes_total > 0
    worked = phase.bytes_done - phase.bytes_reused
    rate = has_bytes and seconds > 0 and worked > 0 and f"{size(worked / seconds)}/s"
    if phase.ended is not None:
        reused = phase.tasks_reused and f"{phase.tasks_reused:,} reused"
        return dotted(tasks, reused, has_bytes and size(phase.bytes_total), rate)
    done = f"{int(phase.share * 100)}%", f"{phase.tasks_done:,} of {tasks}"
    if phase.is_queued and job.state == "running":
        return dotted(*done, "waiting for a free worker")
    can_tell = job.state == "running" and seconds > 0.5 and worked > 0 and phase.share < 1
    left = can_tell and f"{_roughly(seconds * (phase.bytes_total - phase.bytes_done) / worked)} left"
    return dotted(*done, rate, left)


def _roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 59 else duration(seconds)


def what_was_reused(job: Snapshot) -> str:
    phases = [phase for step in job.steps for phase in step.phases if phase.name in ("map", "reduce")]
    reused, tasks = sum(phase.tasks_reused for phase in phases), sum(phase.tasks for phase in phases)
    unread = job.counters.get(counters.BYTES_REUSED)
    saved = f", so {size(unread)} of input was not read again" if unread else ""
    return f"Reused {reused:,} of {counted(tasks, 'task')} from earlier jobs{saved}" if reused else ""


def step_facts(step: StepSnapshot) -> list[str]:
    why = f"runs afresh each time, as {step.not_reused}; with --reuse its work is kept all the same"
    return [*step.functions, *[why] * bool(step.not_reused)]


def how_it_runs(job: Snapshot) -> str:
    """Such as "mapper compiled, reducer interpreted"; the steps have the reasons."""
    ways = [function.partition(": ") for step in job.steps for function in step.functions]
    ways = [way for way in ways if way[2] != counters.PENDING]
    brief = [f"{role} {way.split()[0].rstrip(',;:')}" if way else role for role, _, way in ways]
    if len(job.steps) > 1 and len(brief) > 3:
        kinds = [way.split()[-1] for way in brief]
        brief = [f"{counted(kinds.count(kind), 'function')} {kind}" for kind in dict.fromkeys(kinds)]
    if len(job.steps) == 1:
        return ", ".join(brief) or job.steps[0].title
    return dotted(counted(len(job.steps), "step"), ", ".join(brief))


def main_counters(job: Snapshot) -> str:
    own = [f"{name[1]} {n:,}" for name, n in job.counters.items() if name[0] not in counters.BUILT_IN_GROUPS]
    unmatched = [
        f"{name[1].lower()} {job.counters[name]:,}"
        for name in (counters.UNMATCHED_LEFT, counters.UNMATCHED_RIGHT)
        if name in job.counters
    ]
    has_mappers = any(step.kind in ("map/reduce", "map only") for step in job.steps)
    first = next((step.records_in for step in job.steps), 0)  # built-in steps add nothing to the job's count
    read = job.counters.get(counters.MAP_INPUT_RECORDS, 0) if has_mappers else first
    return dotted(
        f"{counted(read, 'record')} read",
        has_mappers and f"{job.counters.get(counters.MAP_OUTPUT_RECORDS, 0):,} emitted",
        *unmatched,
        *(shortened(counter, 60) for counter in own[:3]),
        own[3:] and f"{len(own) - 3:,} more",
    )


def step_rows(job: Snapshot) -> list[list[str]]:
    """A row for each phase, under `STEP_TITLES`. A step's first row has its totals."""
    rows = []
    for step in job.steps:
        totals = [f"{step.records_in:,}", f"{step.records_out:,}"]
        totals += [size(amount) if amount else "" for amount in (step.bytes_in, step.bytes_out)]
        phases = [
            [counted(phase.tasks, phase.name), *(map(duration, times) if times else [""] * 3)]
            for phase in step.phases
            for times in [phase.task_seconds]
        ]
        first, *others = phases or [[f"in step {step.fused_into}" if step.fused_into else "", "", "", ""]]
        rows.append([str(step.number), *first, *totals])
        rows += (["", *phase, "", "", "", ""] for phase in others)
    return rows


def attempt_errors(job: Snapshot) -> list[tuple[str, str]]:
    """For each distinct error: the attempts that ended with it, and the error."""
    attempts: dict[str, list[str]] = {}
    for step in job.steps:
        for phase in step.phases:
            for attempt in (attempt for attempt in phase.attempts if attempt.error):
                where = f" on {attempt.worker}" if attempt.worker else ""
                name = f"step {step.number}, {phase.name} {attempt.task}{where} ({attempt.state})"
                attempts.setdefault(str(attempt.error), []).append(name)
    return [(first_few(names, _MOST_ERRORS, "; "), error) for error, names in attempts.items()]


def particulars(job: Snapshot) -> list[tuple[str, str]]:
    facts = {
        "Started": moment(job.started),
        "Ended": moment(job.ended),
        "Input": ", ".join(job.inputs),
        "Output": job.output,
        "Cluster": job.cluster,
    }
    return [(name, fact) for name, fact in facts.items() if fact]


def log_excerpt(job: Snapshot) -> str:
    lines = job.log.splitlines()
    if (cut := len(lines) - 2 * _EXCERPT_LINES) > 1:
        lines[_EXCERPT_LINES:-_EXCERPT_LINES] = [f"[{cut:,} more lines: see %mr log {job.id}]"]
    return "\n".join(shortened(line, _EXCERPT_WIDTH) for line in lines)


def status_line(job: Snapshot, state: str = "") -> str:
    step = current_step(job)
    skipped = job.counters.get(counters.SKIPPED_RECORDS)
    details = dotted(outcome(job), skipped and f"{counted(skipped, 'bad record')} skipped")
    if job.state == "running" and step:
        phase = next((phase for phase in step.phases if phase.ended is None), step.phases[-1])
        place = len(job.steps) > 1 and f"step {step.number} of {len(job.steps)}"
        details = dotted(place, f"{phase.name} {progress(phase, job)}", details)
    return printable(
        " ".join(f"{shortened(job.name, 60)}: {dotted(state or job.status, details, job.id)}".split())
    )


def card_text(job: Snapshot, *, with_error: bool, state: str = "") -> str:
    how = dotted(how_it_runs(job), job.cluster)
    parts = [
        status_line(job, state),
        how,
        what_was_reused(job),
        *job.notes,
        log_excerpt(job),
        with_error and job.error,
    ]
    return printable("\n".join(part for part in parts if part))


def report_text(job: Snapshot, *, whole_log: bool) -> str:
    steps = [
        line
        for step in job.steps
        for line in (f"{step.number}. {described(step)}", *(f"   {one}" for one in step_facts(step)))
    ]
    log = (job.log.rstrip("\n") or "The tasks printed nothing.") if whole_log else log_excerpt(job)
    sections = {
        "Error": job.error,
        "Failed attempts": "\n".join(f"{name}: {error}" for name, error in attempt_errors(job)),
        "Notes": "\n".join(filter(None, [what_was_reused(job), *job.notes])),
        "Source": job.source.strip("\n"),
        "Steps": "\n".join([*steps, columns([STEP_TITLES, *step_rows(job)], STEP_ALIGN)]),
        "Counters": repr(job.counters),
        "Log": log,
    }
    top = columns([("Name", job.name), ("Job", job.id), ("State", job.status), *particulars(job)], "<<")
    rest = (f"{title}\n{textwrap.indent(text, '  ')}" for title, text in sections.items() if text)
    return printable("\n\n".join([top, *rest]))
