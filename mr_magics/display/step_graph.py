"""A job's steps as boxes from left to right. Branches that meet, as in a join, are stacked."""

from __future__ import annotations

from mr_magics.display import markup as m
from mr_magics.snapshot import Snapshot, StepSnapshot
from mr_magics.wording import shortened

_ARROW = m.muted("→")
_BOX = "border-radius:5px;padding:2px 8px;max-width:230px;font-size:12px;line-height:1.4"


def step_graph(job: Snapshot) -> m.Html:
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
