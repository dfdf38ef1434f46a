"""A trace: each sampled record through map, combine, shuffle and reduce, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from mr_magics.core import settings
from mr_magics.core.errors import brief
from mr_magics.core.secrets import mask
from mr_magics.core.text import and_more, counted, dotted, shortened
from mr_magics.display import markup as m
from mr_magics.display.view import bundle
from mr_magics.engine.tracer import Pair, TracedStep
from mr_magics.trace import Trace

_MOST_RECORDS, _MOST_EMITTED, _MOST_GROUPS, _MOST_REDUCERS, _MOST_ROWS = 10, 8, 15, 8, 10


@dataclass(frozen=True)
class _Item:
    text: str
    became: list[str] = field(default_factory=list)
    is_caption: bool = False


@dataclass(frozen=True)
class _Stage:
    name: str
    summary: str
    items: list[_Item]


def render(trace: Trace) -> dict[str, str]:
    steps = [(f"Step {step.number}", f"{step.kind}: {step.title}", _stages(step)) for step in trace.steps]
    frame = trace.df
    rows = [[_shown(cell) for cell in row] for row in frame.head(_MOST_ROWS).itertuples(index=False)]
    result = counted(len(frame), "row") + (f", the first {len(rows)}" if len(frame) > len(rows) else "")
    titles = [str(name) for name in frame.columns]
    html = m.frame(
        m.heading([m.titled("Trace", "a sample, run in this kernel")]),
        [
            [m.div(f"border-top:{m.RULE};padding-top:6px", m.titled(*top)), _drawn(stages)]
            for *top, stages in steps
        ],
        m.section("Result", result, m.table(titles, rows, "<" * len(titles), width="auto")),
    )
    lines = [line for name, title, stages in steps for line in (f"{name}, {title}", *_as_text(stages))]
    return bundle("\n".join([*lines, f"Result: {counted(len(frame), 'row')}, as .df"]), html)


def _shown(value: object) -> str:
    return shortened(mask(brief(value, 110, 10), settings.current()), 240)


def _stages(step: TracedStep) -> list[_Stage]:
    mapped = _command_items(step) if step.maps_by_command else _map_items(step)
    stages = [_Stage("Map", _change(step.map_input, "record", step.map_output), mapped)]
    if step.combine_input:
        taken = [value for _, values in step.combine_input for value in values]
        stages.append(_Stage("Combine", _change(taken, "pair", step.combine_output), _combine_items(step)))
    if step.reduce_input or step.kind == "map/reduce":
        keys, pairs = zip(*step.reducers, strict=True) if step.reducers else ((), ())
        stages += [
            _Stage("Shuffle", counted(len(step.reduce_input), "key"), _shares(step.reduce_input, keys, "to")),
            _Stage(
                "Reduce", counted(len(step.reduce_output), "pair"), _shares(step.reduce_output, pairs, "from")
            ),
        ]
    return stages


def _change(taken: Sequence[object], noun: str, given: Sequence[Pair]) -> str:
    return f"{counted(len(taken), noun)} → {counted(len(given), 'pair')}"


def _caption(text: str) -> list[_Item]:
    return [_Item(text, is_caption=True)] if text else []


def _first(things: Sequence[object], most: int) -> list[_Item]:
    return [*(_Item(_shown(thing)) for thing in things[:most]), *_caption(and_more(len(things) - most))]


def _map_items(step: TracedStep) -> list[_Item]:
    """Of many records, those that emitted something are the ones worth seeing."""
    output = iter(step.map_output)
    records = [(pair, list(islice(output, n))) for pair, n in zip(step.map_input, step.emitted, strict=False)]
    emitting = [record for record in records if record[1]]
    shown = (records if len(records) <= _MOST_RECORDS else emitting or records)[:_MOST_RECORDS]
    items = [_Item(_shown(record), _emitted(pairs)) for record, pairs in shown]
    if at_the_end := list(output):
        items.append(_Item("at the end", _emitted(at_the_end)))
    more = len(records) - len(shown)
    silent = len(records) - len(emitting) - sum(not pairs for _, pairs in shown)
    return items + _caption(
        dotted(more and f"and {counted(more, 'more record')}", silent and f"{silent:,} emitted nothing")
    )


def _command_items(step: TracedStep) -> list[_Item]:
    lines = [line for _, line in step.map_input]
    return [
        *_caption("The command reads"),
        *_first(lines, _MOST_RECORDS),
        _Item("and prints, as keys and values", _emitted(step.map_output, 3 * _MOST_EMITTED)),
    ]


def _combine_items(step: TracedStep) -> list[_Item]:
    """Keys that have several values come first: they show what a combiner is for."""
    groups = sorted(step.combine_input, key=lambda group: len(group[1]) == 1)[:_MOST_RECORDS]
    items = [
        _Item(_shown(group), _emitted([pair for pair in step.combine_output if pair[0] == group[0]]))
        for group in groups
    ]
    return items + _caption(and_more(len(step.combine_input) - len(groups)))


def _shares(pairs: Sequence[Pair], counts: Sequence[int], direction: str) -> list[_Item]:
    """The pairs, under the reducer whose they are if there are several."""
    if len(counts) < 2:
        return _first(pairs, _MOST_GROUPS)
    items, rest, shown = [], iter(pairs), counts[:_MOST_REDUCERS]
    for number, count in enumerate(shown):
        items += _caption(f"{direction} reducer {number}" + ("" if count else ": nothing"))
        items += _first(list(islice(rest, count)), max(3, _MOST_GROUPS // len(shown)))
    return items + _caption(and_more(len(counts) - len(shown), "more reducers"))


def _emitted(pairs: list[Pair], most: int = _MOST_EMITTED) -> list[str]:
    shown = [_shown(pair) for pair in pairs[:most]] or ["nothing"]
    return [*shown, and_more(len(pairs) - len(shown))] if len(pairs) > len(shown) else shown


def _as_text(stages: list[_Stage]) -> list[str]:
    lines = []
    for stage in stages:
        lines.append(f"  {stage.name}: {stage.summary}")
        for item in stage.items:
            lines += [f"    {item.text}", *([f"      → {'  '.join(item.became)}"] if item.became else [])]
    return lines


def _drawn(stages: list[_Stage]) -> m.Html:
    """Side by side. Four do not fit, so then the map's two are above the reducer's."""
    columns = [
        m.div(
            f"flex:{3 if stage.name in ('Map', 'Combine') else 2};min-width:0",
            m.titled([place > 0 and m.muted("→ "), stage.name], stage.summary),
            [_item(item) for item in stage.items],
        )
        for place, stage in enumerate(stages)
    ]
    rows = [columns] if len(columns) < 4 else [columns[:2], columns[2:]]
    return m.joined(m.div("display:flex;gap:14px;margin:6px 0 8px", row) for row in rows)


def _item(item: _Item) -> m.Html:
    if item.is_caption:
        return m.div("", m.muted(item.text))
    style = f"{m.MONOSPACE};white-space:pre-wrap;background-color:{m.TINT};"
    style += "border-radius:4px;padding:2px 8px;margin:3px 0"
    if not item.became:
        return m.div(style, item.text)
    pairs = [m.span("display:inline-block;max-width:100%;margin-right:10px", one) for one in item.became]
    became = m.div("display:flex;gap:6px", m.span(f"color:{m.BLUE}", "→"), m.div("min-width:0", pairs))
    return m.div(style, m.muted(item.text), became)
