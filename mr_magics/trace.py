"""Running the user's code in the kernel: a pipeline on a sample, or a failed function on its record."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from mr_magics.core import counters, settings
from mr_magics.core.batch import Groups, PairBatch
from mr_magics.core.errors import Failure, JobFailed, TaskFailed, describe
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import renderers
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.graph import Node
from mr_magics.engine.plan.planner import make_plan
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.engine.tracer import KernelCode, TracedStep, Tracer
from mr_magics.formats.schema.table import to_pandas, to_table
from mr_magics.languages.registry import build
from mr_magics.programs.program import Programs
from mr_magics.programs.sink import ColumnSink

if TYPE_CHECKING:
    import pandas as pd


class Trace:
    """What each step did with a sample, and the result as `df`."""

    def __init__(
        self, steps: list[TracedStep], totals: counters.Counters, load: Callable[[], pd.DataFrame]
    ) -> None:
        self.steps, self.counters, self._load = steps, totals, load

    @cached_property
    def df(self) -> pd.DataFrame:
        return self._load()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return renderers["trace"](self)

    def __repr__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]


def trace_plan(node: Node, settings: Settings, records: int | None) -> Trace:
    plan = make_plan(node, replace(settings, compile="none"))
    code = KernelCode(plan.programs, plan.built, settings)
    tracer = Tracer(plan, code, records)
    try:
        with code.entered():
            for stage in plan.stages:
                tracer.run(stage)
        last = plan.stages[-1]
        tables = [to_table(pairs, last.schema) for pairs in tracer.results[last]]
    except TaskFailed as failed:
        raise JobFailed(describe(failed.failure), failed.failure) from None
    return Trace(tracer.steps, tracer.totals(), lambda: to_pandas(tables, last.schema))


def can_replay(failure: Failure) -> bool:
    return failure.role.startswith(("mapper", "combiner", "reducer", "worker_init"))


def replay(step: BuiltStep, failure: Failure) -> None:
    """Raises the user's own exception, for a debugger. Returns if the record does not fail this time."""
    built, number = _interpreted(step), failure.step or 1
    kernel = KernelCode([built.programs], {number: built}, settings.current())
    with kernel.entered(), kernel.phase(number, 0, "map") as code:
        if failure.role != "worker_init":
            _call(code.programs[0], built, failure)


def _call(programs: Programs, step: BuiltStep, failure: Failure) -> None:
    key, record = replace(failure, pair=failure.encoded_pair or failure.pair).load_pair()
    task = TaskContext(step=failure.step, conf=step.step.conf or {}, input_file=failure.file, in_kernel=True)
    if failure.role.startswith("mapper") and programs.mapper:
        pairs = Groups.of(key, [record] if failure.pair else []).frames[0]  # a hook has no record
        sink = ColumnSink(lambda pairs: None, task, grouped=programs.reducer is not None)
        programs.mapper.run([PairBatch(pairs, file=failure.file)], sink, task)
    elif failure.role == "combiner" and programs.combiner:
        programs.combiner.combine(Groups.of(key, record or []).frames[0], task)
    elif programs.reducer:
        programs.reducer.run(
            [Groups.of(key, record)] if record else [], ColumnSink(lambda pairs: None, task), task
        )


def _interpreted(built: BuiltStep) -> BuiltStep:
    if built.step.script is not None:
        return built
    return build(built.step, Settings(compile="none"))[0]
