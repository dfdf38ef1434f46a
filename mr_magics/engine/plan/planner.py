"""Turns a pipeline's graph into stages.

Walking the graph collects mappers, which will run fused in one task. A stage is cut only where something
needs the pairs stored: after a shuffle, at `take`, or where two branches read one node.
"""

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
from mr_magics.engine.plan.stages import Build, BuiltStep, Input, Plan, Stage, StageInput, StepRef, StepSpec
from mr_magics.engine.result import Result
from mr_magics.formats.read.files import FilePlan, plan_files
from mr_magics.formats.read.memory import RecordPlan
from mr_magics.formats.read.options import WHOLE_FILES
from mr_magics.formats.schema.fields import PAIR, Schema
from mr_magics.programs.join import JoinReducer, JoinSide
from mr_magics.programs.program import IdentityReducer, Programs
from mr_magics.programs.rows import RowMapper
from mr_magics.programs.selection import DistinctMapper, Draw, FirstOfEach, Sampler, Unwrapper
from mr_magics.programs.sorting import Limit, RowOrder
from mr_magics.storage.listing import list_inputs

LARGEST_TOP = 100_000
"""Up to this many rows, `order_by` with `take` keeps the best in each task in place of sorting them all."""
_LARGEST_STORED_TWICE = 2 * 10**9


@dataclass(frozen=True)
class _Flow:
    """Pairs on their way. If `shuffle` is set, the inputs still have to go through it."""

    inputs: tuple[StageInput, ...]
    schema: Schema | None = None
    shuffle: StepRef | None = None
    parts: int | None = None
    positional_keys: bool = False
    joined_on: tuple[str, ...] | None = None
    order: RowOrder | None = None  # of the shuffle
    are_pairs: bool = False  # for certain, and not rows


def make_plan(node: graph.Node, settings: Settings, build: Build) -> Plan:
    planner = _Planner(node, settings, build)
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
    def __init__(self, last: graph.Node, settings: Settings, build: Build) -> None:
        self.plan = Plan()
        self._settings, self._build = settings, build
        self._readers = _readers(last)
        self._shared: dict[graph.Node, _Flow] = {}
        self._allowance = 0  # of bad records, in the nearest later step

    def flow(self, node: graph.Node) -> _Flow:
        if self._readers[node] < 2:
            return self._flow(node)
        if node not in self._shared:  # computed once, however many read it
            flow = self._flow(node)
            self._shared[node] = self._stored(flow) if any(one.steps for one in flow.inputs) else flow
        return self._shared[node]

    def finish(self, flow: _Flow) -> None:
        if not self.plan.stages or flow.inputs != (StageInput(self.plan.stages[-1]),):
            self._stored(flow)

    def _flow(self, node: graph.Node) -> _Flow:
        match node:
            case graph.Apply():
                later, self._allowance = self._allowance, node.step.skip_bad_records or 0
                flow = self._readable(self.flow(node.sources[0]))
                self._allowance = later
                for built in self._build(node.step, self._settings):
                    flow = self._apply(built, self._readable(flow))
                return flow
            case graph.Union():
                return _united([self._readable(self.flow(source)) for source in node.sources])
            case graph.Join():
                return self._join(node)
            case graph.AsRows():
                return self._rows(self._readable(self.flow(node.sources[0])))
            case graph.Sampling():
                return self._sample(node)
            case graph.Distinct():
                return self._distinct(self._readable(self.flow(node.sources[0])))
            case graph.OrderBy():
                return self._sort(node)
            case graph.Take():
                return self._take(node)
        source = self._open(node)
        self.plan.inputs.append(source)
        flow = _Flow((StageInput(source),), positional_keys=source.plan.positional_keys)
        if isinstance(source.plan, Result):
            return replace(flow, schema=source.plan.schema, joined_on=source.plan.joined_on)
        return flow

    def _open(self, node: graph.Node) -> Input:
        if isinstance(node, graph.InMemory):
            return Input(node.name, node.plan(), node.split_size)
        assert isinstance(node, graph.Files)
        files = [file for pattern in node.patterns for file in list_inputs(pattern, self._settings)]
        self.plan.files += (file.location for file in files)
        return Input(first_few(node.patterns, 3), plan_files(files, node.options), node.options.split_size)

    def _apply(self, built: BuiltStep, flow: _Flow) -> _Flow:
        programs, step = built.programs, built.step
        if step.batch_size and not step.batch_mapper:
            raise UsageError("batch_size is for a batch_mapper, and this step has none")
        starts_afresh = programs.mapper and programs.mapper.per_split
        earlier = [one.steps[-1] for one in flow.inputs if one.steps]
        if earlier and (starts_afresh or (step.functions and any(map(self._has_split_state, earlier)))):
            flow = self._stored(flow)
        if built.needs_files and not self.plan.built and not all(map(_is_read_first, flow.inputs)):
            raise UsageError(built.needs_files)
        if built.adapt_input:
            flow = replace(flow, inputs=tuple(self._adapted(one, built.adapt_input) for one in flow.inputs))
        if programs.mapper:
            programs.mapper.positional_keys = flow.positional_keys
        kind = "map/reduce" if programs.reducer else "map only"
        number = self._add_step(kind, built.title, flow.inputs, programs.explain())
        self.plan.built[number] = built
        ref = self._ref(StepSpec(number, step.conf or {}, step.skip_bad_records or 0), programs)
        return _Flow(
            _through(flow.inputs, ref),
            step.parsed_schema(),
            ref if programs.reducer else None,
            step.reducers or None,
            flow.positional_keys and not programs.mapper and not programs.reducer,
            flow.joined_on,
            are_pairs=step.script is not None or step.gives_pairs(False),
        )

    def _has_split_state(self, ref: StepRef) -> bool:
        """A later step must not see its variables half way through a split."""
        mapper, built = self.plan.programs_of(ref).mapper, self.plan.built.get(ref.step.number)
        return bool(mapper and mapper.per_split and built and built.step.functions)

    def _adapted(self, stage_input: StageInput, adapt: Callable[[InputPlan], InputPlan]) -> StageInput:
        if stage_input.steps or not isinstance(stage_input.source, Input):
            return stage_input
        adapted = replace(stage_input.source, plan=adapt(stage_input.source.plan))
        self.plan.inputs[:] = [
            adapted if given is stage_input.source else given for given in self.plan.inputs
        ]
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
        step = self._built_in("join", f"{node.how} join on {on}", sides[0].inputs + sides[1].inputs)
        left, right = (
            _through(side.inputs, self._ref(step, Programs(JoinSide(bool(i), node.fields[i]))))
            for i, side in enumerate(sides)
        )
        ours, theirs = ((field,) if isinstance(field, str) else field or () for field in node.fields)
        shared = tuple(name for name, other in zip(ours, theirs, strict=False) if name == other)
        reducer = self._ref(step, Programs(reducer=JoinReducer(node.how)))
        return _Flow(left + right, shuffle=reducer, joined_on=shared)

    def _rows(self, flow: _Flow) -> _Flow:
        """After a join, the fields get their names as the rows are stored."""
        step = self._built_in("rows", "rows", flow.inputs)
        rows = _Flow(
            _through(flow.inputs, self._ref(step, Programs(RowMapper(flow.joined_on)))), parts=flow.parts
        )
        return rows if flow.joined_on is None else self._stored(rows)

    def _sample(self, node: graph.Sampling) -> _Flow:
        """A record that its file and its key do not tell from all others first needs a place in a result."""
        flow, title = self._readable(self.flow(node.sources[0])), f"sample {node.fraction:g}"
        inputs = [one.source for one in flow.inputs if isinstance(one.source, Input) and _has_own_keys(one)]
        if len(inputs) == len(flow.inputs):
            draws = (
                Draw(node.fraction, f"{node.seed} {place} {len(one.draws)}")
                for place, one in enumerate(inputs)
            )
            sampled = (
                replace(one, name=f"{one.name}, {title}", draws=(*one.draws, draw))
                for one, draw in zip(inputs, draws, strict=True)
            )
            return replace(flow, inputs=tuple(map(StageInput, sampled)))
        flow = flow if len(flow.inputs) == 1 and _is_stored(flow.inputs[0]) else self._stored(flow)
        sampler = Programs(Sampler(Draw(node.fraction, node.seed)))
        ref = self._ref(self._built_in("sample", title, flow.inputs), sampler)
        return replace(flow, inputs=_through(flow.inputs, ref))

    def _distinct(self, flow: _Flow) -> _Flow:
        """One shuffle finds the first of each value, and another puts those back in order."""
        stages = (
            ("distinct", Programs(DistinctMapper(), reducer=FirstOfEach(), groups_by_key=False)),
            ("order by position", Programs(reducer=Unwrapper(), groups_by_key=False)),
        )
        found = _Flow(flow.inputs)
        for title, programs in stages:
            inputs = self._readable(found).inputs
            ref = self._ref(self._built_in(title.removesuffix(" position"), title, inputs), programs)
            found = _Flow(_through(inputs, ref), shuffle=ref)
        return replace(flow, inputs=found.inputs, shuffle=found.shuffle)

    def _sort(self, node: graph.OrderBy) -> _Flow:
        source = self.flow(node.sources[0])
        order = _order_of(source, node.terms)
        flow = self._stored(source) if self._is_worth_keeping(source) else self._readable(source)
        programs = Programs(
            None, None, IdentityReducer(), order.shuffle, order.add_columns, groups_by_key=False
        )
        ref = self._ref(self._built_in("order by", f"order by {order}", flow.inputs), programs)
        return replace(source, inputs=_through(flow.inputs, ref), shuffle=ref, order=order)

    def _is_worth_keeping(self, flow: _Flow) -> bool:
        """Whether to store what mappers emit before it is sorted, so that another order needs no input."""
        steps = (self.plan.built.get(ref.step.number) for one in flow.inputs for ref in one.steps)
        has_mapper = any(built and built.programs.mapper for built in steps)
        size = sum(given.plan.size for given in self.plan.inputs)
        return bool(self._settings.reuse) and has_mapper and size <= _LARGEST_STORED_TWICE

    def _take(self, node: graph.Take) -> _Flow:
        source = node.sources[0]
        if isinstance(source, graph.OrderBy) and node.count <= LARGEST_TOP and self._readers[source] == 1:
            flow = self.flow(source.sources[0])
            return self._stored(flow, Limit(node.count, _order_of(flow, source.terms)))
        return self._stored(self.flow(source), Limit(node.count))

    def _readable(self, flow: _Flow) -> _Flow:
        return self._stored(flow) if flow.shuffle else flow

    def _stored(self, flow: _Flow, limit: Limit | None = None) -> _Flow:
        """Add the stage that computes the flow."""
        inputs = flow.inputs
        last_steps = {one.steps[-1].step.number if one.steps else None for one in inputs}
        number = last_steps.pop()
        if last_steps or number is None:
            title = "union" if len(inputs) > 1 else "pass through"
            number = self._add_step("copy" if self.plan.steps else "map only", title, inputs)
            inputs = _through(inputs, self._ref(StepSpec(number), Programs()))
        order = (limit and limit.order) or flow.order
        stage = Stage(
            number,
            inputs,
            flow.schema,
            flow.shuffle,
            flow.parts,
            limit,
            flow.positional_keys,
            flow.joined_on,
            order,
        )
        self.plan.stages.append(stage)
        for fused in {ref.step.number for one in inputs for ref in one.steps} - {number}:
            self.plan.steps[fused - 1] = replace(self.plan.steps[fused - 1], fused_into=number)
        if limit:
            step = self.plan.steps[number - 1]
            self.plan.steps[number - 1] = replace(step, title=f"{step.title}; {limit}")
        return _Flow(
            (StageInput(stage),), flow.schema, positional_keys=flow.positional_keys, joined_on=flow.joined_on
        )

    def _built_in(self, kind: str, title: str, inputs: Sequence[StageInput]) -> StepSpec:
        """It may be the one that reads the files, so it skips bad records as the user's next step would."""
        return StepSpec(self._add_step(kind, title, inputs), skip_bad_records=self._allowance)

    def _add_step(
        self, kind: str, title: str, inputs: Sequence[StageInput], functions: tuple[str, ...] = ()
    ) -> int:
        after: list[int] = []
        names: list[str] = []
        for stage_input in inputs:
            if stage_input.steps:
                after.append(stage_input.steps[-1].step.number)
            elif isinstance(stage_input.source, Stage):
                after.append(stage_input.source.step)
            else:
                names.append(stage_input.source.name)
        number = len(self.plan.steps) + 1
        self.plan.steps.append(
            StepSnapshot(number, kind, title, tuple(dict.fromkeys(after)), tuple(names), functions)
        )
        return number

    def _ref(self, step: StepSpec, programs: Programs) -> StepRef:
        self.plan.programs.append(programs)
        return StepRef(step, len(self.plan.programs) - 1)


def _through(inputs: Sequence[StageInput], ref: StepRef) -> tuple[StageInput, ...]:
    def extended(one: StageInput) -> StageInput:
        draws = one.source.draws if isinstance(one.source, Input) and not one.steps else ()
        return StageInput(one.source, (*one.steps, replace(ref, draws=draws) if draws else ref))

    return tuple(map(extended, inputs))


def _order_of(flow: _Flow, terms: str) -> RowOrder:
    order = RowOrder.parse(terms, flow.schema)
    if flow.are_pairs and not flow.schema:
        order.check_among(PAIR.names)
    return order


def _is_stored(one: StageInput) -> bool:
    return not one.steps and (isinstance(one.source, Stage) or isinstance(one.source.plan, Result))


def _is_read_first(one: StageInput) -> bool:
    return not one.steps and isinstance(one.source, Input)


def _has_own_keys(one: StageInput) -> bool:
    plan = one.source.plan if isinstance(one.source, Input) and not one.steps else None
    if isinstance(plan, FilePlan):
        return plan.positional_keys or plan.options.format in WHOLE_FILES
    return isinstance(plan, RecordPlan)


def _united(flows: Sequence[_Flow]) -> _Flow:
    inputs = tuple(one for flow in flows for one in flow.inputs)
    schema = flows[0].schema if all(flow.schema == flows[0].schema for flow in flows) else None
    joined_on = flows[0].joined_on if all(flow.joined_on == flows[0].joined_on for flow in flows) else None
    return _Flow(
        inputs, schema, positional_keys=any(flow.positional_keys for flow in flows), joined_on=joined_on
    )
