"""Turns a pipeline's graph into stages. Mappers wait in feeds, and fuse, until something needs a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mr_magics.core.batch import InputPlan
from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import StepSnapshot
from mr_magics.core.text import first_few
from mr_magics.engine.plan import graph
from mr_magics.engine.plan.stages import BuiltStep, Input, Plan, Stage, StageInput, StepRef, StepSpec
from mr_magics.engine.result import Result
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.schema.fields import Schema
from mr_magics.languages.registry import build
from mr_magics.programs.join import JoinReducer, JoinSide
from mr_magics.programs.program import IdentityReducer, Programs
from mr_magics.programs.sorting import Limit, RowOrder
from mr_magics.storage.listing import list_inputs

LARGEST_TOP = 100_000
"""Up to this many rows, `order_by` with `take` keeps the best in each task in place of sorting them all."""


@dataclass(frozen=True)
class _Flow:
    """Pairs on their way. If `shuffle` is set, the feeds still have to go through it."""

    feeds: tuple[StageInput, ...]
    schema: Schema | None = None
    shuffle: StepRef | None = None
    parts: int | None = None
    positional_keys: bool = False


def make_plan(node: graph.Node, settings: Settings) -> Plan:
    planner = _Planner(node, settings)
    planner.finish(planner.flow(node))
    return planner.plan


def _readers(node: graph.Node) -> Counter[graph.Node]:
    readers: Counter[graph.Node] = Counter()
    pending = [node]
    while pending:
        for source in pending.pop().sources:
            readers[source] += 1
            if readers[source] == 1:
                pending.append(source)
    return readers


class _Planner:
    def __init__(self, last: graph.Node, settings: Settings) -> None:
        self.plan = Plan()
        self._settings = settings
        self._readers = _readers(last)
        self._shared: dict[graph.Node, _Flow] = {}

    def flow(self, node: graph.Node) -> _Flow:
        if self._readers[node] < 2:
            return self._flow(node)
        if node not in self._shared:  # computed once, however many read it
            flow = self._flow(node)
            self._shared[node] = self._stored(flow) if any(feed.links for feed in flow.feeds) else flow
        return self._shared[node]

    def finish(self, flow: _Flow) -> None:
        if not self.plan.stages or flow.feeds != (StageInput(self.plan.stages[-1]),):
            self._stored(flow)

    def _flow(self, node: graph.Node) -> _Flow:
        match node:
            case graph.Apply():
                flow = self._readable(self.flow(node.sources[0]))
                for built in build(node.step, self._settings):
                    flow = self._apply(built, self._readable(flow))
                return flow
            case graph.Union():
                return _united([self._readable(self.flow(source)) for source in node.sources])
            case graph.Join():
                return self._join(node)
            case graph.OrderBy():
                return self._sort(node)
            case graph.Take():
                return self._take(node)
        source = self._open(node)
        self.plan.inputs.append(source)
        schema = source.plan.schema if isinstance(source.plan, Result) else None
        return _Flow((StageInput(source),), schema, positional_keys=source.plan.positional_keys)

    def _open(self, node: graph.Node) -> Input:
        if isinstance(node, graph.InMemory):
            return Input(node.name, node.plan(), node.split_size)
        assert isinstance(node, graph.Files)
        files = [file for pattern in node.patterns for file in list_inputs(pattern, self._settings)]
        self.plan.files += (file.location for file in files)
        return Input(first_few(node.patterns, 3), plan_files(files, node.options), node.options.split_size)

    def _apply(self, built: BuiltStep, flow: _Flow) -> _Flow:
        programs, step = built.programs, built.step
        starts_afresh = programs.mapper and programs.mapper.per_split
        earlier = [feed.links[-1] for feed in flow.feeds if feed.links]
        if earlier and (starts_afresh or (step.functions and any(map(self._has_split_state, earlier)))):
            flow = self._stored(flow)
        if built.adapt_input:
            flow = replace(flow, feeds=tuple(self._adapted(feed, built.adapt_input) for feed in flow.feeds))
        if programs.mapper:
            programs.mapper.positional_keys = flow.positional_keys
        kind = "map/reduce" if programs.reducer else "map only"
        number = self._add_step(kind, built.title, flow.feeds, programs.explain())
        self.plan.built[number] = built
        link = self._link(StepSpec(number, step.conf or {}, step.skip_bad_records or 0), programs)
        return _Flow(
            _through(flow.feeds, link),
            step.parsed_schema(),
            link if programs.reducer else None,
            step.reducers or None,
            flow.positional_keys and not programs.mapper and not programs.reducer,
        )

    def _has_split_state(self, link: StepRef) -> bool:
        """A later step must not see its variables half way through a split."""
        mapper, built = self.plan.programs[link.programs].mapper, self.plan.built.get(link.step.number)
        return bool(mapper and mapper.per_split and built and built.step.functions)

    def _adapted(self, feed: StageInput, adapt: Callable[[InputPlan], InputPlan]) -> StageInput:
        if feed.links or not isinstance(feed.source, Input):
            return feed
        adapted = replace(feed.source, plan=adapt(feed.source.plan))
        self.plan.inputs[:] = [adapted if given is feed.source else given for given in self.plan.inputs]
        return StageInput(adapted)

    def _join(self, node: graph.Join) -> _Flow:
        sides = [self._readable(self.flow(source)) for source in node.sources]
        for name, side, field in zip(("left", "right"), sides, node.fields, strict=True):
            if field is None and side.positional_keys:
                raise UsageError(
                    f"the join's {name} side is still keyed by offset or row number; "
                    "name a field with on=, or give it a mapper that emits the key to join on"
                )
        names = (", ".join(field) if isinstance(field, tuple) else field or "key" for field in node.fields)
        on = " = ".join(dict.fromkeys(names))
        step = StepSpec(self._add_step("join", f"{node.how} join on {on}", sides[0].feeds + sides[1].feeds))
        left, right = (
            _through(side.feeds, self._link(step, Programs(JoinSide(bool(i), node.fields[i]))))
            for i, side in enumerate(sides)
        )
        return _Flow(left + right, shuffle=self._link(step, Programs(reducer=JoinReducer(node.how))))

    def _sort(self, node: graph.OrderBy) -> _Flow:
        source = self.flow(node.sources[0])
        order = RowOrder.parse(node.terms, source.schema)
        flow = self._readable(source)
        programs = Programs(
            None, None, IdentityReducer(), order.shuffle, order.add_columns, groups_by_key=False
        )
        link = self._link(StepSpec(self._add_step("order by", f"order by {order}", flow.feeds)), programs)
        return replace(source, feeds=_through(flow.feeds, link), shuffle=link)

    def _take(self, node: graph.Take) -> _Flow:
        source = node.sources[0]
        if isinstance(source, graph.OrderBy) and node.count <= LARGEST_TOP and self._readers[source] == 1:
            flow = self.flow(source.sources[0])
            return self._stored(flow, Limit(node.count, RowOrder.parse(source.terms, flow.schema)))
        return self._stored(self.flow(source), Limit(node.count))

    def _readable(self, flow: _Flow) -> _Flow:
        return self._stored(flow) if flow.shuffle else flow

    def _stored(self, flow: _Flow, head: Limit | None = None) -> _Flow:
        """Add the stage that computes the flow."""
        feeds = flow.feeds
        last_steps = {feed.links[-1].step.number if feed.links else None for feed in feeds}
        number = last_steps.pop()
        if last_steps or number is None:
            title = "union" if len(feeds) > 1 else "pass through"
            number = self._add_step("copy" if self.plan.steps else "map only", title, feeds)
            feeds = _through(feeds, self._link(StepSpec(number), Programs()))
        stage = Stage(number, feeds, flow.schema, flow.shuffle, flow.parts, head, flow.positional_keys)
        self.plan.stages.append(stage)
        for fused in {link.step.number for feed in feeds for link in feed.links} - {number}:
            self.plan.steps[fused - 1] = replace(self.plan.steps[fused - 1], fused_into=number)
        if head:
            step = self.plan.steps[number - 1]
            self.plan.steps[number - 1] = replace(step, title=f"{step.title}; {head}")
        return _Flow((StageInput(stage),), flow.schema, positional_keys=flow.positional_keys)

    def _add_step(
        self, kind: str, title: str, feeds: Sequence[StageInput], functions: tuple[str, ...] = ()
    ) -> int:
        after: list[int] = []
        inputs: list[str] = []
        for feed in feeds:
            if feed.links:
                after.append(feed.links[-1].step.number)
            elif isinstance(feed.source, Stage):
                after.append(feed.source.step)
            else:
                inputs.append(feed.source.name)
        number = len(self.plan.steps) + 1
        self.plan.steps.append(
            StepSnapshot(number, kind, title, tuple(dict.fromkeys(after)), tuple(inputs), functions)
        )
        return number

    def _link(self, step: StepSpec, programs: Programs) -> StepRef:
        self.plan.programs.append(programs)
        return StepRef(step, len(self.plan.programs) - 1)


def _through(feeds: Sequence[StageInput], link: StepRef) -> tuple[StageInput, ...]:
    return tuple(StageInput(feed.source, (*feed.links, link)) for feed in feeds)


def _united(flows: Sequence[_Flow]) -> _Flow:
    feeds = tuple(feed for flow in flows for feed in flow.feeds)
    schema = flows[0].schema if all(flow.schema == flows[0].schema for flow in flows) else None
    return _Flow(feeds, schema, positional_keys=any(flow.positional_keys for flow in flows))
