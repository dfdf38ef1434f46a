"""A trace: each sampled record through map, shuffle and reduce, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from mr_magics.core import settings
from mr_magics.core.errors import brief
from mr_magics.core.secrets import mask
from mr_magics.core.text import and_more, counted, dotted, printable, shortened
from mr_magics.display import markup as m
from mr_magics.display.view import bundle
from mr_magics.engine.tracer import Pair, TracedStep
from mr_magics.trace import Trace

_MOST_RECORDS, _MOST_EMITTED, _MOST_GROUPS, _MOST_ROWS = 10, 8, 15, 10


@dataclass(frozen=True)
class _Stage:
    name: str
    summary: str
    items: list[tuple[str, list[str]]]  # a pair; and for a record, what it became
    cut: str


def render(trace: Trace) -> dict[str, str]:
    steps = [(f"Step {step.number}", f"{step.kind}: {step.title}", _stages(step)) for step in trace.steps]
    frame = trace.df
    rows = [[_shown(cell) for cell in row] for row in frame.head(_MOST_ROWS).itertuples(index=False)]
    result = counted(len(frame), "row") + (f", the first {len(rows)}" if len(frame) > len(rows) else "")
    titles = [str(name) for name in frame.columns]
    html = m.frame(
        m.heading([_titled("Trace", "a sample, run in this kernel")]),
        [
            [m.div(f"border-top:{m.RULE};padding-top:6px", _titled(*top)), _drawn(stages)]
            for *top, stages in steps
        ],
        m.section("Result", result, m.table(titles, rows, "<" * len(titles), width="auto")),
    )
    lines = [line for name, title, stages in steps for line in (f"{name}, {title}", *_as_text(stages))]
    return bundle(printable("\n".join([*lines, f"Result: {counted(len(frame), 'row')}, as .df"])), html)


def _shown(value: object) -> str:
    return shortened(mask(brief(value, 110, 10), settings.current()), 240)


def _stages(step: TracedStep) -> list[_Stage]:
    stages = [_map_stage(step)]
    if step.reduce_input or step.kind == "map/reduce":
        stages.append(_listing("Shuffle", counted(len(step.reduce_input), "key"), step.reduce_input))
        stages.append(_listing("Reduce", counted(len(step.reduce_output), "pair"), step.reduce_output))
    return stages


def _listing(name: str, summary: str, pairs: Sequence[Pair]) -> _Stage:
    items = [(_shown(pair), list[str]()) for pair in pairs[:_MOST_GROUPS]]
    return _Stage(name, summary, items, and_more(len(pairs) - _MOST_GROUPS))


def _map_stage(step: TracedStep) -> _Stage:
    """Of many records, those that emitted something are the ones worth seeing."""
    output = iter(step.map_output)
    records = [(pair, list(islice(output, n))) for pair, n in zip(step.map_input, step.emitted, strict=False)]
    emitting = [record for record in records if record[1]]
    shown = (records if len(records) <= _MOST_RECORDS else emitting or records)[:_MOST_RECORDS]
    items = [(_shown(record), _emitted(pairs)) for record, pairs in shown]
    if at_the_end := list(output):
        items.append(("at the end", _emitted(at_the_end)))
    more = len(records) - len(shown)
    silent = len(records) - len(emitting) - sum(not pairs for _, pairs in shown)
    cut = dotted(more and f"and {counted(more, 'more record')}", silent and f"{silent:,} emitted nothing")
    summary = f"{counted(len(step.map_input), 'record')} → {counted(len(step.map_output), 'pair')}"
    return _Stage("Map", summary, items, cut)


def _emitted(pairs: list[Pair]) -> list[str]:
    shown = [_shown(pair) for pair in pairs[:_MOST_EMITTED]] or ["nothing"]
    return [*shown, and_more(len(pairs) - len(shown))] if len(pairs) > len(shown) else shown


def _as_text(stages: list[_Stage]) -> list[str]:
    lines = []
    for stage in stages:
        lines.append(f"  {stage.name}: {stage.summary}")
        for pair, emitted in stage.items:
            lines += [f"    {pair}", f"      → {'  '.join(emitted)}"] if emitted else [f"    {pair}"]
        lines += [f"    {stage.cut}"] if stage.cut else []
    return lines


def _titled(name: str, summary: str) -> m.Html:
    return m.joined([m.span("margin-right:8px", m.strong(name)), m.muted(summary)])


def _drawn(stages: list[_Stage]) -> m.Html:
    parts: list[object] = []
    for stage in stages:
        items = [_item(*item) for item in stage.items]
        column = m.div(
            f"flex:{1 if parts else 2};min-width:0",
            _titled(stage.name, stage.summary),
            items,
            m.muted(stage.cut),
        )
        parts += [bool(parts) and m.div("padding-top:24px", m.muted("→")), column]
    return m.div("display:flex;gap:8px;margin:6px 0 8px", parts)


def _item(pair: str, emitted: list[str]) -> m.Html:
    style = f"{m.MONOSPACE};white-space:pre-wrap;background-color:{m.TINT};"
    style += "border-radius:4px;padding:2px 8px;margin:3px 0"
    if not emitted:
        return m.div(style, pair)
    pairs = [m.span("display:inline-block;max-width:100%;margin-right:10px", one) for one in emitted]
    became = m.div("display:flex;gap:6px", m.span(f"color:{m.BLUE}", "→"), m.div("min-width:0", pairs))
    return m.div(style, m.muted(pair), became)
