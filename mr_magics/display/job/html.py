"""A job as HTML: the card under a cell, and the tracker's report with its step graph and timeline."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from mr_magics.core.snapshot import Phase, Snapshot, StepSnapshot
from mr_magics.core.text import and_more, counted, dotted, duration, shortened
from mr_magics.display import markup as m
from mr_magics.display.job import text as facts

_MOST_COUNTERS = 25  # of each group, and groups, on a card
_MOST_ERRORS = 5
_MOST_LANES, _MOST_BLOCKS = 16, 120
_STRAGGLER_FACTOR, _STRAGGLER_SECONDS = 3, 1.0

_ARROW = m.muted("→")
_BOX = "border-radius:5px;padding:2px 8px;max-width:230px;font-size:12px;line-height:1.4"
_COLOURS = {
    "scan": "#7aa6c2",
    "map": m.BLUE,
    "reduce": "#8d6fd8",
    "write": "#2aa198",
    "straggler": m.AMBER,
    "failed": m.RED,
    "killed": m.GREY,
}


def card(job: Snapshot, *, with_error: bool, state: str = "", control: m.Html | None = None) -> m.Html:
    """`state` is what to call the job's, if not by its name."""
    error = m.code(job.error, m.RED) if with_error and job.error else None
    return m.joined([_top(job, control, state), error, _sections(job, whole=False), _log(job, whole=False)])


def report(job: Snapshot, *, whole_log: bool, control: m.Html | None = None) -> m.Html:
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


def _top(job: Snapshot, control: m.Html | None, state: str = "") -> m.Html:
    name = m.span("font-weight:600;margin-right:10px", shortened(job.name, 80))
    outcome = m.span("margin-left:10px", m.muted(facts.outcome(job)))
    step, several = facts.current_step(job), len(job.steps) > 1
    phases = step.phases if step and not (several and job.state == "succeeded") else ()
    return m.joined(
        [
            m.heading([name, m.state(job.status, state), outcome], [m.small(job.id), control]),
            several and _step_graph(job),
            m.div("margin-bottom:4px", [_phase(phase, job) for phase in phases]),
            job.state == "running" and not step and m.div("", m.muted(f"Starting on the {job.cluster}…")),
            m.note(reused, m.GREEN) if (reused := facts.what_was_reused(job)) else None,
            [m.note(note) for note in job.notes],
        ]
    )


def _phase(phase: Phase, job: Snapshot) -> m.Html:
    colour = m.GREEN if phase.ended else m.STATE_COLOURS[job.state]
    return m.row(
        m.div("width:76px;flex:none", phase.name),
        m.div("flex:1;min-width:60px", m.bar(phase.share, colour)),
        m.div("width:55%;max-width:340px", m.muted(facts.progress(phase, job))),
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
            m.section("Tasks", _task_summary(job), _timeline(job), failures, more, is_open=whole),
        ]
    )


def _steps(job: Snapshot) -> m.Html:
    described = [
        m.div(
            "margin-bottom:4px",
            m.strong(f"{step.number} "),
            facts.described(step),
            [m.div("margin-left:12px", m.muted(function)) for function in facts.step_facts(step)],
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


# The graph of the steps


def _step_graph(job: Snapshot) -> m.Html:
    steps = {step.number: step for step in job.steps}
    drawn: set[int] = set()

    def chain(number: int) -> list[m.Html]:
        """The boxes up to this step. One that feeds several is drawn once, and named after that."""
        boxes: list[m.Html] = []
        while number not in drawn:
            drawn.add(number)
            step = steps[number]
            boxes[:0] = [_ARROW, _box(step, steps.get(step.fused_into or 0, step), job)]
            if step.inputs or len(step.after) != 1:
                branches = [[_input(name)] for name in step.inputs] + [chain(one) for one in step.after]
                return [*branches[0], *boxes] if len(branches) == 1 else [_stacked(branches), *boxes]
            number = step.after[0]
        return [_input(f"step {number}"), *boxes]

    return _flow(chain(job.steps[-1].number), "margin:6px 0")


def _flow(boxes: list[m.Html], style: str) -> m.Html:
    return m.div(f"display:flex;flex-wrap:wrap;align-items:center;gap:6px;{style}", boxes)


def _stacked(branches: list[list[m.Html]]) -> m.Html:
    rows = [_flow(boxes, "justify-content:flex-end;margin:3px 0") for boxes in branches]
    return m.div(f"border-right:{m.RULE};padding-right:6px", rows)


def _input(name: str) -> m.Html:
    return m.div(f"{_BOX};background-color:{m.TINT}", shortened(name, 60))


def _box(step: StepSnapshot, host: StepSnapshot, job: Snapshot) -> m.Html:
    is_done = job.state == "succeeded" or (host.phases and all(phase.ended for phase in host.phases))
    colour = m.GREEN if is_done else m.STATE_COLOURS[job.state] if host.phases else None
    edge = f"1px solid {colour}" if colour else m.RULE
    title = m.div("", m.muted(shortened(step.title.removeprefix(step.kind), 70)))
    return m.div(f"{_BOX};border:{edge}", m.strong(f"{step.number} "), step.kind, title)


# The timeline of the tasks


@dataclass(frozen=True)
class _Block:
    worker: str
    kind: str
    start: float
    end: float
    label: str
    count: int = 1


def _task_summary(job: Snapshot) -> str:
    tasks: Counter[str] = Counter()
    retries = 0
    for phase in (phase for step in job.steps for phase in step.phases if phase.tasks):
        tasks[phase.name] += phase.tasks
        retries += len(phase.attempts) - len({attempt.task for attempt in phase.attempts})
    kinds = Counter(block.kind for block in _blocks(job))
    return dotted(
        ", ".join(counted(count, name) for name, count in tasks.items()),
        kinds["failed"] and counted(kinds["failed"], "failed attempt"),
        retries and f"{retries:,} retried",
        kinds["straggler"] and counted(kinds["straggler"], "straggler"),
        job.cluster,
    )


def _timeline(job: Snapshot) -> m.Html:
    lanes: dict[str, list[_Block]] = {}
    for block in sorted(_blocks(job), key=lambda block: block.start):
        lanes.setdefault(block.worker, []).append(block)
    if not lanes:
        return m.muted("No task has started.")
    total = max(facts.elapsed(job), 1e-3)
    workers = sorted(lanes, key=lambda name: (len(name), name))
    shown = workers[:_MOST_LANES]
    room = _MOST_BLOCKS // len(shown)
    kinds = {block.kind for blocks in lanes.values() for block in blocks}
    legend = [
        [m.span(f"color:{colour}", "■ "), m.muted(kind)] for kind, colour in _COLOURS.items() if kind in kinds
    ]
    scale = m.row(
        m.muted("0 s"),
        m.div("flex:1"),
        [m.span("", key) for key in legend],
        m.div("flex:1"),
        m.muted(duration(total)),
    )
    return m.joined(
        [
            *(_labelled(worker, _lane(_merged(lanes[worker], total, room), total)) for worker in shown),
            _labelled("", scale),
            m.muted(and_more(len(workers) - _MOST_LANES, "more workers")),
        ]
    )


def _blocks(job: Snapshot) -> list[_Block]:
    now = job.started + facts.elapsed(job)
    blocks = []
    for step in job.steps:
        for phase in step.phases:
            slow, tries = _slow_seconds(phase), Counter[int]()
            for attempt in phase.attempts:
                tries[attempt.task] += 1
                end = attempt.ended or now
                usual = "straggler" if end - attempt.started > slow else phase.name
                kind = attempt.state if attempt.state in _COLOURS else usual
                again = f", attempt {tries[attempt.task]}" if tries[attempt.task] > 1 else ""
                label = f"step {step.number}, {phase.name} {attempt.task}{again}"
                if attempt.worker:
                    blocks.append(
                        _Block(attempt.worker, kind, attempt.started - job.started, end - job.started, label)
                    )
    return blocks


def _slow_seconds(phase: Phase) -> float:
    times = phase.durations
    return max(_STRAGGLER_SECONDS, _STRAGGLER_FACTOR * statistics.median(times)) if times else float("inf")


def _merged(blocks: list[_Block], total: float, room: int) -> list[_Block]:
    """If there are too many to draw, neighbours of one kind become one block."""
    if len(blocks) <= room:
        return blocks
    merged: list[_Block] = []
    latest: dict[str, int] = {}
    for block in blocks:
        last = merged[latest[block.kind]] if block.kind in latest else None
        if last and block.start - last.end < total / room:
            merged[latest[block.kind]] = replace(last, end=max(last.end, block.end), count=last.count + 1)
        else:
            latest[block.kind] = len(merged)
            merged.append(block)
    return sorted(merged, key=lambda block: list(_COLOURS).index(block.kind))


def _lane(blocks: list[_Block], total: float) -> m.Html:
    drawn = []
    for block in blocks:
        left = min(99.6, max(0, 100 * block.start / total))
        width = max(0.4, 100 * (block.end - block.start) / total - 0.2)
        label = block.label if block.count == 1 else f"{block.count:,} × {block.kind}"
        style = f"position:absolute;left:{left:.1f}%;width:{width:.1f}%;height:12px;"
        style += f"background-color:{_COLOURS.get(block.kind, m.BLUE)}"
        drawn.append(m.tag("div", style=style, title=f"{label}: {duration(block.end - block.start)}"))
    return m.div(f"position:relative;height:12px;background-color:{m.TINT}", drawn)


def _labelled(label: str, content: m.Html) -> m.Html:
    return m.row(m.div("width:110px", m.muted(label)), m.div("flex:1", content))
