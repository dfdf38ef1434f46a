"""A job's attempts over time, one lane for each worker."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import dataclass, replace

from mr_magics.display import markup as m
from mr_magics.display.job_facts import elapsed
from mr_magics.snapshot import Phase, Snapshot
from mr_magics.wording import and_more, counted, dotted, duration

_COLOURS = {
    "scan": "#7aa6c2",
    "map": m.BLUE,
    "reduce": "#8d6fd8",
    "write": "#2aa198",
    "straggler": m.AMBER,
    "failed": m.RED,
    "killed": m.GREY,
}
_MOST_LANES, _MOST_BLOCKS = 16, 120
_STRAGGLER_FACTOR, _STRAGGLER_SECONDS = 3, 1.0


@dataclass(frozen=True)
class _Block:
    worker: str
    kind: str
    start: float
    end: float
    label: str
    count: int = 1


def task_summary(job: Snapshot) -> str:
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


def timeline(job: Snapshot) -> m.Html:
    lanes: dict[str, list[_Block]] = {}
    for block in sorted(_blocks(job), key=lambda block: block.start):
        lanes.setdefault(block.worker, []).append(block)
    if not lanes:
        return m.muted("No task has started.")
    total = max(elapsed(job), 1e-3)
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
    now = job.started + elapsed(job)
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
