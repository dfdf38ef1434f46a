"""A job as HTML: the card under a cell, and the tracker's full report."""

from __future__ import annotations

from itertools import islice

from mr_magics.display import job_facts as facts
from mr_magics.display import markup as m
from mr_magics.display.step_graph import step_graph
from mr_magics.display.timeline import task_summary, timeline
from mr_magics.snapshot import Phase, Snapshot
from mr_magics.wording import counted, shortened

_MOST_COUNTERS = 25  # of each group, and groups, on a card
_MOST_ERRORS = 5


def card(job: Snapshot, *, with_error: bool, control: m.Html | None = None) -> m.Html:
    error = with_error and job.error and m.code(job.error, m.RED)
    return m.frame(_top(job, control), error or None, _sections(job, whole=False), _log(job, whole=False))


def report(job: Snapshot, *, whole_log: bool, control: m.Html | None = None) -> m.Html:
    """What a frame holds."""
    particulars = [m.row(m.div("width:76px;flex:none", m.muted(k)), v) for k, v in facts.particulars(job)]
    source = job.source.strip("\n")
    lines = counted(source.count("\n") + 1, "line")
    return m.joined(
        [
            _top(job, control),
            m.code(job.error, m.RED) if job.error else None,
            m.div("margin:6px 0", particulars),
            m.section("Source", lines, m.code(source)) if source else None,
            _sections(job, whole=True),
            _log(job, whole=whole_log),
        ]
    )


def _top(job: Snapshot, control: m.Html | None) -> m.Html:
    name = m.span("font-weight:600;margin-right:10px", shortened(job.name, 80))
    outcome = m.span("margin-left:10px", m.muted(facts.outcome(job)))
    job_id = m.span("opacity:0.55;font-size:11px;white-space:nowrap", job.id)
    step, several = facts.current_step(job), len(job.steps) > 1
    phases = step.phases if step and not (several and job.state == "succeeded") else ()
    return m.joined(
        [
            m.heading([name, m.state(job.state), outcome], [job_id, control]),
            several and step_graph(job),
            m.div("margin-bottom:4px", [_phase(phase, job) for phase in phases]),
            job.state == "running" and not step and m.div("", m.muted(f"Starting on the {job.cluster}…")),
            [m.note(note) for note in job.notes],
        ]
    )


def _phase(phase: Phase, job: Snapshot) -> m.Html:
    colour = m.GREEN if phase.ended else m.STATE_COLOURS[job.state]
    return m.row(
        m.div("width:76px;flex:none", phase.name),
        m.div("flex:1;min-width:60px", m.bar(phase.share, colour)),
        m.div("width:330px", m.muted(facts.progress(phase, job))),
    )


def _sections(job: Snapshot, *, whole: bool) -> m.Html:
    errors = facts.attempt_errors(job)
    if not whole:  # the job's own error is in sight already
        errors = [
            (name, error) for name, error in errors if error.partition("\n")[0] not in (job.error or "")
        ]
    shown = errors if whole else errors[:_MOST_ERRORS]
    failures = [[m.div("margin-top:6px", name), m.code(error, m.RED)] for name, error in shown]
    more = errors[len(shown) :] and m.muted(f"{len(errors) - len(shown):,} more errors: see %mr job {job.id}")
    return m.joined(
        [
            m.section("Steps", facts.how_it_runs(job), _steps(job)),
            m.section(
                "Counters", facts.main_counters(job), _counters(job, None if whole else _MOST_COUNTERS)
            ),
            m.section("Tasks", task_summary(job), timeline(job), failures, more, is_open=whole),
        ]
    )


def _steps(job: Snapshot) -> m.Html:
    described = [
        m.div(
            "margin-bottom:4px",
            m.strong(f"{step.number} "),
            facts.described(step),
            [m.div("margin-left:12px", m.muted(function)) for function in step.functions],
        )
        for step in job.steps
    ]
    return m.joined([described, m.table(facts.STEP_TITLES, facts.step_rows(job), facts.STEP_ALIGN)])


def _counters(job: Snapshot, most: int | None) -> m.Html:
    rows: list[list[object]] = []
    left = len(job.counters)
    for group, counts in job.counters.by_group().items():
        if most is None or len(rows) < 3 * most:
            for place, (name, count) in enumerate(islice(counts.items(), most)):
                rows.append(
                    [None if place else m.muted(shortened(group, 120)), shortened(name, 120), f"{count:,}"]
                )
                left -= 1
    more = left > 0 and m.muted(f"{counted(left, 'more counter')}: see %mr job {job.id}")
    return m.joined([m.table((), rows, "<<>", width="auto"), more])


def _log(job: Snapshot, *, whole: bool) -> m.Html | None:
    if not job.log:
        return m.section("Log", "the tasks printed nothing") if whole else None
    text = job.log if whole else facts.log_excerpt(job)
    return m.section("Log", counted(job.log.count("\n"), "line"), m.code(text), is_open=True)
