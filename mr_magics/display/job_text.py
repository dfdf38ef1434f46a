"""A job as plain text."""

from __future__ import annotations

import textwrap

from mr_magics import counters
from mr_magics.display import job_facts as facts
from mr_magics.snapshot import Snapshot
from mr_magics.wording import columns, counted, dotted, printable, shortened


def status_line(job: Snapshot) -> str:
    step = facts.current_step(job)
    skipped = job.counters.get(counters.SKIPPED_RECORDS)
    details = dotted(facts.outcome(job), skipped and f"{counted(skipped, 'bad record')} skipped")
    if job.state == "running" and step:
        phase = next((phase for phase in step.phases if phase.ended is None), step.phases[-1])
        place = len(job.steps) > 1 and f"step {step.number} of {len(job.steps)}"
        details = dotted(place, f"{phase.name} {facts.progress(phase, job)}", details)
    return printable(" ".join(f"{shortened(job.name, 60)}: {dotted(job.state, details, job.id)}".split()))


def card_text(job: Snapshot, *, with_error: bool) -> str:
    how = dotted(facts.how_it_runs(job), job.cluster)
    parts = [status_line(job), how, *job.notes, facts.log_excerpt(job), with_error and job.error]
    return printable("\n".join(part for part in parts if part))


def report_text(job: Snapshot, *, whole_log: bool) -> str:
    steps = [
        line
        for step in job.steps
        for line in (f"{step.number}. {facts.described(step)}", *(f"   {one}" for one in step.functions))
    ]
    log = (job.log.rstrip("\n") or "The tasks printed nothing.") if whole_log else facts.log_excerpt(job)
    sections = {
        "Error": job.error,
        "Failed attempts": "\n".join(f"{name}: {error}" for name, error in facts.attempt_errors(job)),
        "Notes": "\n".join(job.notes),
        "Source": job.source.strip("\n"),
        "Steps": "\n".join([*steps, columns([facts.STEP_TITLES, *facts.step_rows(job)], facts.STEP_ALIGN)]),
        "Counters": repr(job.counters),
        "Log": log,
    }
    top = columns([("Name", job.name), ("Job", job.id), ("State", job.state), *facts.particulars(job)], "<<")
    rest = (f"{title}\n{textwrap.indent(text, '  ')}" for title, text in sections.items() if text)
    return printable("\n\n".join([top, *rest]))
